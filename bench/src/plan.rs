//! What to measure, and what to compare it with.

use std::fmt::{self, Display};
use std::rc::Rc;

use crate::Result;
use crate::rig::Rig;
use crate::sample::{Metric, Sample};

/// Sets up a lab, and measures in it for about so many seconds.
type Run = Rc<dyn Fn(&Rig, f64) -> Result<Sample>>;

/// One program doing one thing. Measurements of the same name are one, and are shared.
#[derive(Clone)]
pub(crate) struct Measurement {
    pub name: String,
    /// A paragraph for the report: how the program is run, and what its figures count.
    pub method: &'static str,
    /// The ways to run it, of which the best counts.
    pub settings: Vec<(String, Run)>,
}

impl Measurement {
    pub fn new(
        name: String,
        method: &'static str,
        run: impl Fn(&Rig, f64) -> Result<Sample> + 'static,
    ) -> Self {
        Self { name, method, settings: vec![(String::new(), Rc::new(run))] }
    }

    pub fn best_of<S: Display + 'static>(
        name: String,
        method: &'static str,
        settings: impl IntoIterator<Item = S>,
        run: impl Fn(&Rig, f64, &S) -> Result<Sample> + Copy + 'static,
    ) -> Self {
        let bind = |setting: S| -> (String, Run) {
            (setting.to_string(), Rc::new(move |rig, seconds| run(rig, seconds, &setting)))
        };
        Self { name, method, settings: settings.into_iter().map(bind).collect() }
    }
}

/// One side of a comparison.
#[derive(Clone)]
pub(crate) struct Figure {
    /// What the table calls it.
    pub label: String,
    pub measurements: Vec<Measurement>,
    pub metric: Metric,
    /// Makes a round's figure of what those measured in that round.
    pub formula: fn(&[f64]) -> f64,
}

impl Figure {
    pub fn new(label: impl Into<String>, measurement: Measurement, metric: Metric) -> Self {
        Self::derived(label, vec![measurement], metric, |values| values[0])
    }

    pub fn derived(
        label: impl Into<String>,
        measurements: Vec<Measurement>,
        metric: Metric,
        formula: fn(&[f64]) -> f64,
    ) -> Self {
        Self { label: label.into(), measurements, metric, formula }
    }
}

/// A bound on the ratio of our figure to theirs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Target {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(bound) => ratio >= bound,
            Self::AtMost(bound) => ratio <= bound,
            Self::Below(bound) => ratio < bound,
        }
    }
}

impl Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "≥ {bound}"),
            Self::AtMost(bound) => write!(f, "≤ {bound}"),
            Self::Below(bound) => write!(f, "< {bound}"),
        }
    }
}

/// The share of a raw link's speed to aim for.
const GOAL: f64 = 0.9;

/// The table of the report that a row is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Section {
    Targets,
    Ceilings,
    Others,
}

/// How much of a run's time a measurement deserves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    Chart,
    OtherRow,
    Essential,
}

pub(crate) struct Row {
    pub name: String,
    pub section: Section,
    pub ours: Figure,
    pub theirs: Figure,
    pub target: Option<Target>,
}

impl Row {
    pub fn measurements(&self) -> impl Iterator<Item = &Measurement> {
        self.ours.measurements.iter().chain(&self.theirs.measurements)
    }
}

/// How a series is drawn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Ours,
    Peer,
    /// A level line, from its one point.
    Ceiling,
}

pub(crate) struct Series {
    pub label: &'static str,
    pub colour: &'static str,
    pub role: Role,
    /// Message sizes in rising order, and what measures each.
    pub points: Vec<(usize, Measurement)>,
}

/// A metric against the size of the messages.
pub(crate) struct Chart {
    /// Also the name of its file.
    pub name: &'static str,
    pub title: &'static str,
    pub footnote: &'static str,
    pub metric: Metric,
    pub series: Vec<Series>,
}

#[derive(Default)]
pub(crate) struct Plan {
    pub rows: Vec<Row>,
    pub charts: Vec<Chart>,
}

impl Plan {
    /// Adds one of the project's targets, or with `None` a figure to show beside them.
    pub fn row(
        &mut self,
        name: &str,
        ours: &Figure,
        theirs: &Figure,
        target: impl Into<Option<Target>>,
    ) {
        self.push(Section::Targets, name, [ours, theirs], target.into());
    }

    /// Adds a comparison with a raw link.
    pub fn ceiling(&mut self, name: &str, ours: &Figure, raw: &Figure) {
        let goal = match ours.metric {
            Metric::Latency => Target::AtMost((100.0 / GOAL).floor() / 100.0),
            _ => Target::AtLeast(GOAL),
        };
        self.push(Section::Ceilings, name, [ours, raw], Some(goal));
    }

    /// Adds a row that a quick run leaves out.
    pub fn other_row(
        &mut self,
        name: &str,
        ours: &Figure,
        theirs: &Figure,
        target: impl Into<Option<Target>>,
    ) {
        self.push(Section::Others, name, [ours, theirs], target.into());
    }

    fn push(&mut self, section: Section, name: &str, sides: [&Figure; 2], target: Option<Target>) {
        let [ours, theirs] = sides.map(Figure::clone);
        self.rows.push(Row { name: name.into(), section, ours, theirs, target });
    }

    /// Keeps the targets and the ceilings.
    pub fn essentials(mut self) -> Self {
        self.rows.retain(|row| row.section != Section::Others);
        Self { rows: self.rows, charts: Vec::new() }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let charts = self.charts.iter().map(|chart| chart.name);
        self.rows.iter().map(|row| row.name.as_str()).chain(charts)
    }

    /// Keeps the names that start with one of `wanted`, or all if that is empty.
    pub fn select(mut self, wanted: &[String]) -> Result<Self> {
        if let Some(unknown) = wanted.iter().find(|w| !self.names().any(|n| n.starts_with(*w))) {
            return Err(format!("no row or chart starts with {unknown:?}: --list names them"));
        }
        let keeps = |name: &str| wanted.is_empty() || wanted.iter().any(|w| name.starts_with(w));
        self.rows.retain(|row| keeps(&row.name));
        self.charts.retain(|chart| keeps(chart.name));
        Ok(self)
    }

    /// Each measurement once, next to those that it is first compared with.
    pub fn measurements(&self) -> Vec<(&Measurement, Weight)> {
        let of_rows = self.rows.iter().flat_map(|row| {
            let weight =
                if row.section == Section::Others { Weight::OtherRow } else { Weight::Essential };
            row.measurements().map(move |measurement| (measurement, weight))
        });
        let points = self.charts.iter().flat_map(|chart| &chart.series).flat_map(|it| &it.points);
        let of_charts = points.map(|(_, point)| (point, Weight::Chart));
        let mut unique: Vec<(&Measurement, Weight)> = Vec::new();
        for (measurement, weight) in of_rows.chain(of_charts) {
            match unique.iter_mut().find(|(known, _)| known.name == measurement.name) {
                Some((_, most)) => *most = weight.max(*most),
                None => unique.push((measurement, weight)),
            }
        }
        unique
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::groups::everything;

    #[test]
    fn a_ratio_on_the_bound_meets_all_but_a_strict_target() {
        let verdicts = |target: Target| [0.9, 1.0, 1.1].map(|ratio| target.is_met_by(ratio));
        assert_eq!(verdicts(Target::AtLeast(1.0)), [false, true, true]);
        assert_eq!(verdicts(Target::AtMost(1.0)), [true, true, false]);
        assert_eq!(verdicts(Target::Below(1.0)), [true, false, false]);
    }

    #[test]
    fn each_name_selects_only_itself() {
        for name in everything().names() {
            let plan = everything().select(&[name.into()]).unwrap();
            assert_eq!(Vec::from_iter(plan.names()), [name]);
        }
    }

    #[test]
    fn rows_share_their_measurements() {
        let plan = everything().select(&["xdp".into()]).unwrap();
        assert!(plan.measurements().len() < 2 * plan.rows.len());
    }

    #[test]
    fn a_quick_run_has_every_target() {
        let targets =
            |plan: Plan| plan.rows.iter().filter(|it| it.section == Section::Targets).count();
        assert_eq!(targets(everything().essentials()), targets(everything()));
        assert!(everything().essentials().names().count() < everything().names().count());
    }

    #[test]
    fn an_unknown_name_is_refused() {
        let refusal = everything().select(&["xdp".into(), "xpd".into()]).err().unwrap();
        assert!(refusal.contains("\"xpd\""), "{refusal}");
    }
}
