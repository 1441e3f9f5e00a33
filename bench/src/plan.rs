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
    pub measurement: Measurement,
    pub metric: Metric,
}

impl Figure {
    pub fn new(label: impl Into<String>, measurement: Measurement, metric: Metric) -> Self {
        Self { label: label.into(), measurement, metric }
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

pub(crate) struct Row {
    pub name: String,
    pub ours: Figure,
    pub theirs: Figure,
    pub target: Option<Target>,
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
    /// Adds a row, with a target or `None`.
    pub fn row(
        &mut self,
        name: &str,
        ours: &Figure,
        theirs: &Figure,
        target: impl Into<Option<Target>>,
    ) {
        let (name, ours, theirs) = (name.to_owned(), ours.clone(), theirs.clone());
        self.rows.push(Row { name, ours, theirs, target: target.into() });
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

    /// Each measurement once, next to those that it is compared with, and whether a target
    /// depends on it.
    pub fn measurements(&self) -> Vec<(&Measurement, bool)> {
        let of_rows = self.rows.iter().flat_map(|row| {
            [&row.ours, &row.theirs].map(|figure| (&figure.measurement, row.target.is_some()))
        });
        let series = self.charts.iter().flat_map(|chart| &chart.series);
        let of_charts = series.flat_map(|series| &series.points).map(|(_, point)| (point, false));
        let mut unique: Vec<(&Measurement, bool)> = Vec::new();
        for (measurement, has_target) in of_rows.chain(of_charts) {
            match unique.iter_mut().find(|(known, _)| known.name == measurement.name) {
                Some((_, any_target)) => *any_target |= has_target,
                None => unique.push((measurement, has_target)),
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
        let plan = everything().select(&["xdp-write-1500".into()]).unwrap();
        assert!(plan.measurements().len() < 2 * plan.rows.len());
    }

    #[test]
    fn an_unknown_name_is_refused() {
        let refusal = everything().select(&["xdp".into(), "xpd".into()]).err().unwrap();
        assert!(refusal.contains("\"xpd\""), "{refusal}");
    }
}
