//! Takes the measurements in turns, and keeps their samples.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use crate::Result;
use crate::format::{number, printable};
use crate::plan::{Figure, Measurement, Plan, Row, Section, Weight};
use crate::rig::Rig;
use crate::sample::{Metric, Sample};
use crate::statistics::{Summary, ratios};

/// The part of the time that a measurement gets if only a chart shows it.
const CHART_SHARE: f64 = 0.25;
/// A full run takes what is not essential in one round of this many.
const SPARING: usize = 3;
const LEAST_SECONDS: f64 = 0.05;

pub(crate) const MET: &str = "met";

/// One measurement, and what has come of it so far.
pub(crate) struct Record {
    pub measurement: Measurement,
    rounds: usize,
    pub seconds: f64,
    /// The best of each round.
    samples: Vec<Sample>,
    /// For each setting, its samples in the rounds that tried them all.
    pub trials: Vec<Vec<Sample>>,
    /// It is not run again after this.
    pub failure: Option<String>,
}

impl Record {
    fn new(measurement: Measurement, rounds: usize, seconds: f64) -> Self {
        let trials = vec![Vec::new(); measurement.settings.len()];
        Self { measurement, rounds, seconds, samples: Vec::new(), trials, failure: None }
    }

    /// The index of the setting that did best in the trials.
    pub fn best_setting(&self) -> usize {
        let score = |&setting: &usize| self.trials[setting].iter().map(Sample::score).sum::<f64>();
        (0..self.trials.len()).max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(0)
    }

    /// The first half of the rounds try every setting, and the rest keep to the best.
    fn take_turn(&mut self, mut run: impl FnMut(usize) -> Result<Sample>) -> Result<&Sample> {
        let sample = if self.samples.len() < (self.rounds / 2).max(1) {
            let tried = (0..self.trials.len()).map(run).collect::<Result<Vec<_>>>()?;
            self.trials.iter_mut().zip(&tried).for_each(|(all, new)| all.push(new.clone()));
            tried.into_iter().max_by(|a, b| a.score().total_cmp(&b.score())).ok_or("no setting")?
        } else {
            run(self.best_setting())?
        };
        self.samples.push(sample);
        Ok(&self.samples[self.samples.len() - 1])
    }

    pub fn values(&self, metric: Metric) -> Vec<f64> {
        self.samples.iter().filter_map(|sample| sample.get(metric)).collect()
    }

    pub fn summary(&self, metric: Metric) -> Option<Summary> {
        Summary::of(&self.values(metric))
    }
}

pub(crate) struct Results {
    pub records: Vec<Record>,
    pub finished_rounds: usize,
    rounds: usize,
    start: Instant,
}

impl Results {
    pub fn new(plan: &Plan, rounds: usize, seconds: f64, is_full_run: bool) -> Self {
        let few = if is_full_run { rounds.div_ceil(SPARING) } else { rounds };
        let record = |(measurement, weight): (&Measurement, Weight)| {
            let (rounds, seconds) = match weight {
                Weight::Essential => (rounds, seconds),
                Weight::OtherRow => (few, seconds),
                Weight::Chart => (few, (seconds * CHART_SHARE).max(LEAST_SECONDS)),
            };
            Record::new(measurement.clone(), rounds, seconds)
        };
        let records = plan.measurements().into_iter().map(record).collect();
        Self { records, finished_rounds: 0, rounds, start: Instant::now() }
    }

    pub fn run_round(&mut self, rig: &Rig, round: usize) {
        let is_due = |record: &&mut Record| round < record.rounds && record.failure.is_none();
        let mut due = Vec::from_iter(self.records.iter_mut().filter(is_due));
        // Neither side of a comparison always goes first.
        if round % 2 == 1 {
            due.reverse();
        }
        // A panic of the lab is reported below, as the measurement's failure.
        let panic_hook = panic::take_hook();
        panic::set_hook(Box::new(|_| {}));
        let (count, rounds) = (due.len(), self.rounds);
        for (turn, record) in (1..).zip(due) {
            let (Measurement { name, settings, .. }, seconds) =
                (record.measurement.clone(), record.seconds);
            let elapsed = self.start.elapsed().as_secs();
            eprint!("{elapsed:3} s  round {}/{rounds}  {turn:2}/{count}  {name}: ", round + 1);
            let run = |setting: usize| catching_panics(|| settings[setting].1(rig, seconds));
            match record.take_turn(run).map(Sample::headline) {
                Ok((metric, value)) => eprintln!("{} {}", number(value), metric.unit()),
                Err(why) => {
                    eprintln!("FAILED: {}", printable(&why));
                    record.failure = Some(why);
                }
            }
        }
        panic::set_hook(panic_hook);
        self.finished_rounds += 1;
    }

    pub fn of(&self, measurement: &Measurement) -> &Record {
        let record = self.records.iter().find(|record| record.measurement.name == measurement.name);
        record.expect("the results were made for this plan")
    }

    pub fn values(&self, figure: &Figure) -> Vec<f64> {
        let measured = figure.measurements.iter().map(|each| self.of(each).values(figure.metric));
        let measured = Vec::from_iter(measured);
        let of_round = |round: usize| {
            let values: Option<Vec<_>> =
                measured.iter().map(|all| all.get(round).copied()).collect();
            Some((figure.formula)(&values?))
        };
        (0..self.finished_rounds).map_while(of_round).collect()
    }

    /// The row's ratio in each round. There are none if either side has failed in any.
    pub fn ratios(&self, row: &Row) -> Vec<f64> {
        if row.measurements().any(|measurement| self.of(measurement).failure.is_some()) {
            return Vec::new();
        }
        ratios(&self.values(&row.ours), &self.values(&row.theirs))
    }

    /// What the median of a row's ratios makes of its target. `None` if it has no target.
    pub fn outcome(&self, row: &Row) -> Option<&'static str> {
        let ratio = Summary::of(&self.ratios(row));
        let is_goal = row.section == Section::Ceilings;
        row.target.map(|target| match ratio {
            Some(ratio) if target.is_met_by(ratio.median) => {
                if is_goal {
                    "reached"
                } else {
                    MET
                }
            }
            Some(_) => {
                if is_goal {
                    "short"
                } else {
                    "missed"
                }
            }
            None => "not measured",
        })
    }

    /// Fails if any measurement did.
    pub fn check(&self) -> Result<()> {
        let describe = |record: &Record| {
            let why = printable(record.failure.as_ref()?.lines().next().unwrap_or_default());
            Some(format!("\n  {}: {why}", record.measurement.name))
        };
        let failures = String::from_iter(self.records.iter().filter_map(describe));
        if failures.is_empty() { Ok(()) } else { Err(format!("these failed:{failures}")) }
    }
}

/// The lab panics about what it cannot do, which must not cost the other measurements.
fn catching_panics(run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        Err(literal.or(panic.downcast_ref::<String>().cloned()).unwrap_or("a panic".into()))
    })
}

#[cfg(test)]
impl Results {
    /// Makes up every round from `sample`, which gets the measurement's name and the round.
    pub fn invented(plan: &Plan, sample: impl Fn(&str, usize) -> Result<Sample>) -> Self {
        let mut results = Self::new(plan, 3, 1.0, false);
        for record in &mut results.records {
            let name = record.measurement.name.clone();
            record.failure = (0..record.rounds)
                .find_map(|round| record.take_turn(|_| sample(&name, round)).err());
        }
        Self { finished_rounds: 3, ..results }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_setting_of_the_trials_runs_alone_afterwards() {
        let unused = |_: &Rig, _, _: &&str| Err(String::new());
        let mut record =
            Record::new(Measurement::best_of("x".into(), "", ["a", "b"], unused), 5, 1.0);
        let (mut order, mut speeds) = (Vec::new(), [9.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0].into_iter());
        for _ in 0..5 {
            let run = |setting| {
                order.push(setting);
                Sample::throughput(speeds.next().unwrap(), 1.0, 1.0)
            };
            record.take_turn(run).unwrap();
        }
        assert_eq!(order, [0, 1, 0, 1, 0, 0, 0]);
        assert_eq!(record.values(Metric::Bandwidth), [9.0, 4.0, 5.0, 6.0, 7.0]);
    }

    #[test]
    fn a_panic_of_the_lab_becomes_the_reason() {
        let tool = "iperf3";
        assert_eq!(catching_panics(|| panic!("no {tool}")).unwrap_err(), "no iperf3");
    }
}
