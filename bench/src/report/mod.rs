//! The results as JSON, as Markdown and as charts.

mod chart;
mod json;
mod markdown;
mod setup;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

pub(crate) use self::markdown::{summary, tally};
pub(crate) use self::setup::Setup;
use crate::Result;
use crate::plan::Plan;
use crate::rounds::Results;

pub(crate) const MARKDOWN: &str = "results.md";

pub(crate) fn write(directory: &Path, setup: &Setup, plan: &Plan, results: &Results) -> Result<()> {
    let save = |name: &str, text: String| {
        let path = directory.join(name);
        let saved = fs::create_dir_all(directory).and_then(|()| fs::write(&path, text));
        saved.map_err(|e| format!("cannot write {}: {e}", path.display()))
    };
    save("results.json", format!("{:#}\n", json::document(setup, plan, results)))?;
    save(MARKDOWN, markdown::document(setup, plan, results))?;
    let draw = |chart| chart::draw(chart, results);
    plan.charts.iter().try_for_each(|chart| save(&format!("{}.svg", chart.name), draw(chart)))
}
