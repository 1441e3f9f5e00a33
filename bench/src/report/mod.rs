//! The results as JSON, as Markdown and as charts.

mod chart;
mod json;
mod markdown;
mod setup;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

pub(crate) use self::markdown::summary;
pub(crate) use self::setup::Setup;
use crate::Result;
use crate::plan::{Plan, Row};
use crate::programs::{KIB, MIB};
use crate::rounds::Results;
use crate::statistics::Summary;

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

/// What the median of a row's ratios makes of its target. `None` if it has no target.
fn verdict(row: &Row, results: &Results) -> Option<&'static str> {
    let ratio = Summary::of(&results.ratios(row));
    row.target.map(|target| match ratio {
        Some(ratio) if target.is_met_by(ratio.median) => "met",
        Some(_) => "missed",
        None => "not measured",
    })
}

/// A positive number to three significant digits, or whole if it has more.
pub(crate) fn number(value: f64) -> String {
    // Rounding comes first, since it may add a digit.
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    let decimals = (2.0 - rounded.log10().floor()).clamp(0.0, 9.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn size(bytes: usize) -> String {
    let unit = [(MIB, "MiB"), (KIB, "KiB")].into_iter().find(|(n, _)| bytes.is_multiple_of(*n));
    let (divisor, name) = unit.unwrap_or((1, "B"));
    format!("{} {name}", bytes / divisor)
}

/// Another program's output, safe for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}
