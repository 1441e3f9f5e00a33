//! `--sweep`: the same test at one size after another.

use serde_json::{Value, json};

use super::outcome::Outcome;
use super::plan::{Plan, Side, memory_limit};
use super::report::Report;
use super::runner::Runner;
use super::table;
use crate::failure::{Failure, Result};
use crate::output::note;
use crate::units::show_size;

/// A failure or a signal ends it early, and what was measured until then is shown.
pub fn run(runner: &Runner, plans: &[Plan], outcome: &mut Outcome) -> Result<()> {
    let limit = memory_limit() / runner.arguments.threads;
    for plan in plans {
        plan.check_memory(Side::Client, limit, limit)
            .map_err(|cause| at(plan, Failure::new(cause)))?;
    }
    let measured = measure_each(runner, plans, outcome);
    if !outcome.reports.is_empty() {
        let tests = Value::from_iter(outcome.reports.iter().map(Report::to_json));
        outcome.json = Some(json!({"errors": outcome.errors(), "tests": tests}));
        let chart = table::chart(&outcome.reports, |report| show_size(report.plan.size));
        runner.show(outcome, chart)?;
    }
    measured
}

fn measure_each(runner: &Runner, plans: &[Plan], outcome: &mut Outcome) -> Result<()> {
    let endpoint = runner.open(outcome)?;
    for (done, plan) in plans.iter().enumerate() {
        let clients = runner.connect(&endpoint, *plan);
        let clients = clients.map_err(|it| if done == 0 { it } else { at(plan, it) })?;
        if done == 0 {
            runner.note_connected(&clients);
        }
        let place = format!(" ({} of {})", done + 1, plans.len());
        let report = runner.measure(&endpoint, clients, *plan, &place);
        let has_failed = report.errors() > 0;
        // An interrupted warm-up has measured nothing, which is no rate of 0.
        if has_failed || report.totals.messages > 0 || done == 0 {
            let head = (done == 0).then(|| [report.title(), table::heading(plan.latency)]);
            let lines = head.into_iter().flatten().chain([table::row(&report)]).collect();
            outcome.reports.push(report);
            runner.show(outcome, lines)?;
        }
        if has_failed {
            break;
        }
        // The listener frees a test's memory only once that has closed.
        endpoint.drain();
        if runner.is_interrupted() {
            note(format_args!(
                "interrupted after {} of {} sizes",
                outcome.reports.len(),
                plans.len()
            ));
            break;
        }
    }
    Ok(())
}

fn at(plan: &Plan, failure: Failure) -> Failure {
    Failure { cause: format!("at {}: {failure}", show_size(plan.size)), ..failure }
}
