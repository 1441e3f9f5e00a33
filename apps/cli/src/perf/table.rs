//! Several results side by side: as a table, and as a chart of bars.

use super::report::Report;
use crate::units::show_size;

/// The longest bar, in characters. With its label and figure it fits 80 columns.
const BAR_WIDTH: usize = 50;

/// The blocks that fill from none to seven eighths of a character.
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

fn columns([size, depth, transport, crc, first, second, errors]: [&str; 7]) -> String {
    format!("{size:>10} {depth:>6}  {transport:9}  {crc:3} {first:>12} {second:>12} {errors:>7}")
}

pub fn heading(latency: bool) -> String {
    let (first, second) = if latency { ("median µs", "99th µs") } else { ("Gb/s", "messages/s") };
    columns(["size", "depth", "transport", "CRC", first, second, "errors"])
}

pub fn row(report: &Report) -> String {
    let (first, second) = if report.plan.latency {
        (format!("{:.2}", report.latency(0.5)), format!("{:.2}", report.latency(0.99)))
    } else {
        (format!("{:.3}", report.gbps()), format!("{:.0}", report.messages_per_second()))
    };
    columns([
        &show_size(report.plan.size),
        &report.plan.depth.to_string(),
        &report.transport().to_string(),
        if report.has_crc() { "on" } else { "off" },
        &first,
        &second,
        &report.errors().to_string(),
    ])
}

/// A bar for each test that has no error, after an empty line. The scale is linear, and starts at 0.
pub fn chart(reports: &[Report], label: impl Fn(&Report) -> String) -> Vec<String> {
    let sound = Vec::from_iter(reports.iter().filter(|report| report.errors() == 0));
    let (title, decimals, figure): (_, _, fn(&Report) -> f64) = match sound.last() {
        None => return Vec::new(),
        Some(last) if last.plan.latency => {
            ("median µs, shorter is better", 2, |it| it.latency(0.5))
        }
        Some(last) if last.plan.size == 0 => {
            ("messages/s, longer is better", 0, Report::messages_per_second)
        }
        Some(_) => ("Gb/s, longer is better", 3, Report::gbps),
    };
    let most = sound.iter().map(|report| figure(report)).fold(0.0, f64::max);
    let bars = sound.iter().map(|report| {
        let figure = figure(report);
        format!("{:>10} │{} {figure:.decimals$}", label(report), bar(figure, most))
    });
    [String::new(), format!("{:10}  {title}", "")].into_iter().chain(bars).collect()
}

fn bar(figure: f64, most: f64) -> String {
    let eighths = if most > 0.0 { (figure / most * (BAR_WIDTH * 8) as f64).ceil() } else { 0.0 };
    "█".repeat(eighths as usize / 8) + EIGHTHS[eighths as usize % 8]
}

#[test]
fn a_bar_is_to_scale_and_only_nothing_has_none() {
    assert_eq!(bar(8.0, 8.0), "█".repeat(50));
    assert_eq!(bar(2.0, 8.0), "█".repeat(12) + "▌");
    assert_eq!([bar(1e-9, 8.0), bar(0.0, 8.0), bar(0.0, 0.0)], ["▏", "", ""]);
}
