//! The SRP target: what it costs to join a file to the network.

use super::sizes::{BLUE, GREEN, GREY, RED, series};
use crate::format::{KIB, MIB};
use crate::plan::{Chart, Figure, Measurement, Plan, Role, Target};
use crate::programs::srp::Direction::{Read, Write};
use crate::sample::Metric::Bandwidth;

const SIZES: &[usize] = &[4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB];

pub(super) fn add(plan: &mut Plan) {
    for direction in [Read, Write] {
        let name = direction.name();
        let ours = Figure::new(format!("SRP: 1 MiB {name}s"), direction.throughput(MIB), Bandwidth);
        let theirs = Figure::new("the lesser of `dd` and `perf`", direction.ceiling(), Bandwidth);
        plan.row(&format!("srp-{name}"), &ours, &theirs, Target::AtLeast(0.9));
    }
    let ceiling = |label, colour, measurement: Measurement| {
        series(label, colour, Role::Ceiling, &[MIB], |_| measurement.clone())
    };
    plan.charts.push(Chart {
        name: "srp-chart",
        title: "SRP over AF_XDP at MTU 1500, 32 commands in flight (higher is better)",
        footnote: "SRP's two ends share both cores. The image is in the page cache.",
        metric: Bandwidth,
        series: vec![
            series("SRP reads", BLUE, Role::Ours, SIZES, |size| Read.throughput(size)),
            series("SRP writes", RED, Role::Ours, SIZES, |size| Write.throughput(size)),
            ceiling("dd reads", BLUE, Read.dd()),
            ceiling("dd writes", RED, Write.dd()),
            ceiling("perf, 1 MiB Writes", GREY, Read.perf()),
            ceiling("perf, 1 MiB Reads", GREEN, Write.perf()),
        ],
    });
}
