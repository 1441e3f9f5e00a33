//! The report for people. Its tables are aligned, so that they read in a terminal too.

use super::Setup;
use crate::format::number;
use crate::plan::{Chart, Figure, Plan, Row, Section};
use crate::rounds::{MET, Record, Results};
use crate::sample::Metric;
use crate::statistics::Summary;

const METHOD: &str = "Each end runs in a network namespace of its own, pinned to one core. `dpdk` \
    runs on a memif link and all else on a veth pair, at MTU 1500. The programs take turns, on a new \
    link each time. A ratio is placewire's figure over the other's in the same round. Every figure is \
    the median of the rounds, with the lowest and the highest in brackets. The goal is 0.9 of each \
    raw link's speed, which for latency is a ratio of 1.11. A full run gives the other comparisons \
    and the charts a third of the rounds, and the charts get a quarter of the time. CPU time is all \
    the busy time of both cores, the kernel's and spinning included, for each byte counted. Where a \
    program has several settings, the first rounds try them all and count the best, and the rest \
    keep to the winner. Kernel TCP uses CUBIC unless another congestion control is named. A \
    measurement over `auto` fails unless both ends of every connection have bypassed the kernel.";

pub(super) fn document(setup: &Setup, plan: &Plan, results: &Results) -> String {
    let picture = |chart: &Chart| format!("![{}]({}.svg)\n", chart.title, chart.name);
    let sections = [
        ("Targets", comparisons(plan, results, Section::Targets)),
        ("Ceilings", comparisons(plan, results, Section::Ceilings)),
        ("Other comparisons", comparisons(plan, results, Section::Others)),
        ("By message size", Vec::from_iter(plan.charts.iter().map(picture)).join("\n")),
        ("Latency", latencies(results)),
        ("Throughput", throughputs(results)),
        ("Whole jobs", jobs(results)),
        ("Settings tried", trials(results)),
        ("Failed measurements", failures(results)),
        ("Method", method(setup, results)),
    ];
    let filled = sections.into_iter().filter(|(_, body)| !body.is_empty());
    let body = String::from_iter(filled.map(|(title, body)| format!("\n## {title}\n\n{body}")));
    format!("# Benchmark results\n\n{}\n{body}", introduction(setup, results))
}

/// Every row by its name, narrow enough for a terminal.
pub(crate) fn summary(plan: &Plan, results: &Results) -> String {
    let cells = |row: &Row| {
        let [ours, theirs, ratio] = figures(row, results);
        let [target, result] = target_cells(row, results);
        vec![row.name.clone(), ours, theirs, ratio, target, result]
    };
    table(&["Row", "placewire", "Other", "Ratio", "Target", "Result"], plan.rows.iter().map(cells))
}

/// How many of the targets were met, and which were not.
pub(crate) fn tally(plan: &Plan, results: &Results) -> String {
    let has_target = |row: &&Row| row.section != Section::Ceilings && row.target.is_some();
    let (met, others): (Vec<_>, Vec<_>) =
        plan.rows.iter().filter(has_target).partition(|row| results.outcome(row) == Some(MET));
    let mut text = format!("Targets met: {} of {}.", met.len(), met.len() + others.len());
    if !others.is_empty() {
        text += " Not met:";
        text.extend(others.iter().map(|row| format!(" {}", row.name)));
    }
    text
}

fn introduction(setup: &Setup, results: &Results) -> String {
    let Setup { processor, kernel, seconds, .. } = setup;
    let machine = if setup.is_virtual { " (a virtual machine)" } else { "" };
    let rounds = results.finished_rounds;
    let mut text = format!(
        "Measured by `make bench` on {processor}{machine} with Linux {kernel}, one core for each \
         end, in {rounds} round{} of {seconds} s.",
        if rounds == 1 { "" } else { "s" }
    );
    if !setup.packages.is_empty() {
        text += &format!(" Versions: {}.", setup.packages.join(", "));
    }
    if !setup.perf_arguments.is_empty() {
        text += &format!(" `placewire perf` was also given `{}`.", setup.perf_arguments.join(" "));
    }
    text.extend(setup.warning().map(|warning| format!("\n\n**{warning}**")));
    text
}

fn comparisons(plan: &Plan, results: &Results, section: Section) -> String {
    let cells = |row: &Row| {
        let [ours, theirs, ratio] = figures(row, results);
        let [target, result] = target_cells(row, results);
        let (measure, peer) = (row.ours.label.clone(), row.theirs.label.clone());
        vec![measure, ours, peer, theirs, ratio, target, result, format!("`{}`", row.name)]
    };
    let bound = if section == Section::Ceilings { "Goal" } else { "Target" };
    let headings =
        ["Measure", "placewire", "Beside", "Its figure", "Ratio", bound, "Result", "Row"];
    table(&headings, plan.rows.iter().filter(|row| row.section == section).map(cells))
}

fn figures(row: &Row, results: &Results) -> [String; 3] {
    let median = |figure: &Figure| match Summary::of(&results.values(figure)) {
        Some(summary) => format!("{} {}", number(summary.median), figure.metric.unit()),
        None => String::new(),
    };
    [median(&row.ours), median(&row.theirs), spread(Summary::of(&results.ratios(row)))]
}

fn target_cells(row: &Row, results: &Results) -> [String; 2] {
    let target = row.target.map(|target| target.to_string());
    [target.unwrap_or_default(), results.outcome(row).unwrap_or_default().into()]
}

fn latencies(results: &Results) -> String {
    let headings = ["Measurement", "Median, µs", "99th percentile, µs"];
    measurements(results, &headings, &[Metric::Latency, Metric::TailLatency])
}

fn throughputs(results: &Results) -> String {
    let headings = ["Measurement", "Gb/s", "Million messages a second", "CPU time, ns a byte"];
    measurements(results, &headings, &[Metric::Bandwidth, Metric::MessageRate, Metric::CpuPerByte])
}

fn jobs(results: &Results) -> String {
    let headings = ["Measurement", "Wall time, s", "Resident memory, MiB"];
    measurements(results, &headings, &[Metric::WallTime, Metric::Memory])
}

fn measurements(results: &Results, headings: &[&str], metrics: &[Metric]) -> String {
    let cells = |record: &Record| {
        let name = record.measurement.name.trim_end_matches(", latency").to_owned();
        [name].into_iter().chain(metrics.iter().map(|&m| spread(record.summary(m)))).collect()
    };
    let having = |record: &&Record| record.summary(metrics[0]).is_some();
    table(headings, by_program(results).into_iter().filter(having).map(cells))
}

/// Sorted by the program, and then by the size that follows it in the name.
fn by_program(results: &Results) -> Vec<&Record> {
    let mut records = Vec::from_iter(&results.records);
    records.sort_by_key(|record| {
        let name = record.measurement.name.to_lowercase();
        let (program, rest) = name.split_once(", ").unwrap_or((&name, ""));
        let mut words = rest.split([' ', ',']);
        let count = words.next().and_then(|count| count.parse::<usize>().ok());
        let unit =
            words.next().and_then(|unit| ["b", "kib", "mib"].iter().position(|u| *u == unit));
        (program.to_owned(), unit, count, rest.to_owned())
    });
    records
}

fn trials(results: &Results) -> String {
    let cells = |record: &Record| {
        let settings = record.measurement.settings.iter().zip(&record.trials).enumerate();
        let tried = settings.map(|(index, ((setting, _), samples))| {
            let values = Vec::from_iter(samples.iter().map(|sample| sample.headline().1));
            let median = number(Summary::of(&values)?.median);
            let emphasis = if index == record.best_setting() { "**" } else { "" };
            Some(format!("{emphasis}{setting}: {median}{emphasis}"))
        });
        let unit = record.trials[0].first()?.headline().0.unit();
        let tried = tried.collect::<Option<Vec<_>>>()?.join("; ");
        Some(vec![record.measurement.name.clone(), unit.into(), tried])
    };
    let having = by_program(results).into_iter().filter(|record| record.trials.len() > 1);
    table(&["Measurement", "Unit", "Settings, with the winner in bold"], having.filter_map(cells))
}

fn failures(results: &Results) -> String {
    let failed = results.records.iter().filter(|record| record.failure.is_some());
    failed.map(|record| format!("- {}\n", record.measurement.name)).collect()
}

fn method(setup: &Setup, results: &Results) -> String {
    let two_cores = if setup.second_cores.contains(&setup.cores[0]) {
        "This machine has fewer than four cores, so with \"two cores\" both ends may use the same two."
    } else {
        "With \"two cores\", each end has two of its own."
    };
    let mut text = format!("{METHOD} {two_cores}\n\n");
    for record in &results.records {
        if !text.contains(record.measurement.method) {
            text += &format!("- {}\n", record.measurement.method);
        }
    }
    text
}

fn spread(summary: Option<Summary>) -> String {
    match summary {
        Some(Summary { median, min, max }) if min < max => {
            format!("{} ({}–{})", number(median), number(min), number(max))
        }
        Some(Summary { median, .. }) => number(median),
        None => String::new(),
    }
}

/// Empty if there are no rows.
fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows = Vec::from_iter(rows);
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, headings.iter().map(|&heading| heading.into()).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..headings.len()).filter_map(width));
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        String::from_iter(cells) + "|\n"
    };
    rows.iter().map(line).collect()
}
