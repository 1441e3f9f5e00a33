//! A chart as SVG, with logarithmic axes.

use crate::format::size;
use crate::plan::{Chart, Role, Series};
use crate::rounds::Results;
use crate::statistics::Summary;

const WIDTH: f64 = 820.0;
const HEIGHT: f64 = 470.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 380.0;
/// Keeps the outermost points off the frame.
const INSET: f64 = 20.0;
const MOST_TICKS: usize = 12;

/// Maps values to pixels.
struct Axis {
    values: (f64, f64),
    pixels: (f64, f64),
}

impl Axis {
    fn at(&self, value: f64) -> f64 {
        let ((low, high), (start, end)) = (self.values, self.pixels);
        let share = if low < high { (value / low).ln() / (high / low).ln() } else { 0.5 };
        start + share * (end - start)
    }
}

pub(super) fn draw(chart: &Chart, results: &Results) -> String {
    let measured = |series: &Series| {
        let points = series.points.iter();
        Vec::from_iter(points.filter_map(|(size, measurement)| {
            Some((*size as f64, results.of(measurement).summary(chart.metric)?))
        }))
    };
    let lines = Vec::from_iter(chart.series.iter().map(|series| (series, measured(series))));
    let values = lines.iter().flat_map(|(_, points)| points).flat_map(|(_, at)| [at.min, at.max]);
    let range = Summary::of(&Vec::from_iter(values));
    let ticks = range.map_or(vec![1.0, 10.0], |range| ticks(range.min, range.max));
    let mut sizes = Vec::from_iter(chart.series.iter().flat_map(|s| &s.points).map(|p| p.0));
    sizes.sort_unstable();
    sizes.dedup();
    let x = Axis {
        values: (sizes[0] as f64, sizes[sizes.len() - 1] as f64),
        pixels: (LEFT + INSET, RIGHT - INSET),
    };
    let y = Axis { values: (ticks[0], ticks[ticks.len() - 1]), pixels: (BOTTOM, TOP) };

    let mut svg = frame(chart);
    for tick in ticks {
        svg += &line([LEFT, y.at(tick), RIGHT, y.at(tick)], r##"stroke="#e2e2e2""##);
        svg += &text(LEFT - 8.0, y.at(tick) + 4.0, r#"text-anchor="end""#, &tick.to_string());
    }
    for bytes in sizes {
        let at = x.at(bytes as f64);
        svg += &line([at, TOP, at, BOTTOM], r##"stroke="#e2e2e2""##);
        svg += &text(at, BOTTOM + 18.0, r#"text-anchor="middle""#, &size(bytes));
    }
    for (index, (series, points)) in lines.iter().enumerate() {
        svg += &plot(series, points, &x, &y);
        svg += &legend(series, TOP + 10.0 + 24.0 * index as f64);
    }
    svg + "</svg>\n"
}

fn frame(chart: &Chart) -> String {
    let (middle, small) = (TOP.midpoint(BOTTOM), r##"font-size="11" fill="#555555""##);
    let upright = format!(r#"text-anchor="middle" transform="rotate(-90 18 {middle})""#);
    let legend =
        "Medians of the rounds; bars span the lowest to the highest. One core for each end.";
    [
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">"#
        ),
        format!("\n<title>{}</title>\n", escape(chart.title)),
        "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n".into(),
        text(LEFT, 30.0, r#"font-size="16" font-weight="bold""#, chart.title),
        text(18.0, middle, &upright, chart.metric.unit()),
        text(LEFT.midpoint(RIGHT), BOTTOM + 40.0, r#"text-anchor="middle""#, "message size"),
        text(18.0, HEIGHT - 28.0, small, legend),
        text(18.0, HEIGHT - 12.0, small, chart.footnote),
    ]
    .concat()
}

fn plot(series: &Series, points: &[(f64, Summary)], x: &Axis, y: &Axis) -> String {
    if series.role == Role::Ceiling {
        let level = |at: f64| line([LEFT, at, RIGHT, at], &stroke(series));
        return points.iter().map(|(_, value)| level(y.at(value.median))).collect();
    }
    let corners =
        points.iter().map(|(size, v)| format!("{:.1},{:.1}", x.at(*size), y.at(v.median)));
    let corners = Vec::from_iter(corners).join(" ");
    let mut svg = format!("<polyline points=\"{corners}\" fill=\"none\" {}/>\n", stroke(series));
    let thin = format!(r#"stroke="{}""#, series.colour);
    for (size, value) in points {
        let (at, low, high) = (x.at(*size), y.at(value.min), y.at(value.max));
        svg += &line([at, low, at, high], &thin);
        svg.extend([low, high].map(|end| line([at - 4.0, end, at + 4.0, end], &thin)));
        svg += &marker(series, at, y.at(value.median));
    }
    svg
}

fn legend(series: &Series, at: f64) -> String {
    line([RIGHT + 14.0, at, RIGHT + 46.0, at], &stroke(series))
        + &marker(series, RIGHT + 30.0, at)
        + &text(RIGHT + 53.0, at + 4.0, "", series.label)
}

fn stroke(series: &Series) -> String {
    let (width, dashes) = match series.role {
        Role::Ours => (2.5, "none"),
        Role::Peer => (1.5, "6 3"),
        Role::Ceiling => (1.5, "2 3"),
    };
    format!(r#"stroke="{}" stroke-width="{width}" stroke-dasharray="{dashes}""#, series.colour)
}

fn marker(&Series { colour, role, .. }: &Series, x: f64, y: f64) -> String {
    let fill = match role {
        Role::Ours => colour,
        Role::Peer => "white",
        Role::Ceiling => return String::new(),
    };
    format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"3.5\" fill=\"{fill}\" stroke=\"{colour}\"/>\n")
}

fn line([x1, y1, x2, y2]: [f64; 4], style: &str) -> String {
    format!("<line x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\" {style}/>\n")
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n", escape(words))
}

fn escape(words: &str) -> String {
    words.replace('&', "&amp;").replace('<', "&lt;")
}

/// Round values that enclose the range: 1, 2 and 5 in each decade, or fewer if that is crowded.
pub(super) fn ticks(low: f64, high: f64) -> Vec<f64> {
    let with = |steps: &[u8]| {
        let decades = low.log10().floor() as i32 - 1..=high.log10().ceil() as i32 + 1;
        // Parsed, since a product such as 3 × 0.1 would print with all its error.
        let written = decades.flat_map(|power| steps.iter().map(move |s| format!("{s}e{power}")));
        let mut all: Vec<f64> = written.filter_map(|tick| tick.parse().ok()).collect();
        all.truncate(all.partition_point(|&tick| tick < high) + 1);
        all.split_off(all.partition_point(|&tick| tick <= low) - 1)
    };
    let mut fine = [with(&[1, 2, 5]), with(&[1, 3])].into_iter();
    fine.find(|ticks| ticks.len() <= MOST_TICKS).unwrap_or_else(|| with(&[1]))
}
