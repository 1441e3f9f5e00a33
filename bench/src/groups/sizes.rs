//! The charts against message size.

use crate::format::{KIB, MIB};
use crate::plan::{Chart, Measurement, Plan, Role, Series};
use crate::programs::iperf3::{self, Offloads};
use crate::programs::placewire::{Perf, Transport};
use crate::programs::raw::Raw;
use crate::programs::{libfabric, sockperf, ucx};
use crate::sample::Metric;

const LATENCY_SIZES: &[usize] = &[64, KIB, 8 * KIB, 64 * KIB];
const THROUGHPUT_SIZES: &[usize] = &[64, KIB, 8 * KIB, 64 * KIB, MIB];

// Colours that colour-blind readers can tell apart.
pub(super) const BLUE: &str = "#0072b2";
pub(super) const RED: &str = "#d55e00";
pub(super) const GREEN: &str = "#009e73";
pub(super) const GREY: &str = "#555555";
const PINK: &str = "#cc79a7";
const AMBER: &str = "#e69f00";

const BULK_FOOTNOTE: &str = "dpdk runs on memif, all else on veth, where AF_XDP has no zero-copy \
    mode and kernel TCP neither cuts nor checksums segments.";

pub(super) fn add(plan: &mut Plan) {
    let mut latency = ours(LATENCY_SIZES, Perf::latency);
    latency.extend([
        series("spinning kernel TCP", GREY, Role::Peer, LATENCY_SIZES, sockperf::latency),
        series("UCX put", PINK, Role::Peer, LATENCY_SIZES, ucx::put_latency),
        series("libfabric tcp (mean)", AMBER, Role::Peer, LATENCY_SIZES, libfabric::latency),
        ceiling("raw AF_XDP, 150 B", BLUE, Raw::Xdp.latency()),
        ceiling("raw memif, 150 B", RED, Raw::Memif.latency()),
    ]);
    let mut bandwidth = throughput();
    bandwidth.extend([
        ceiling("raw AF_XDP", BLUE, Raw::Xdp.throughput(1500)),
        ceiling("raw memif", RED, Raw::Memif.throughput(1500)),
    ]);
    plan.charts.extend([
        Chart {
            name: "chart-latency",
            title: "Write latency, half a round trip (lower is better)",
            footnote: "dpdk runs on memif, all else on veth.",
            metric: Metric::Latency,
            series: latency,
        },
        Chart {
            name: "chart-bandwidth",
            title: "Write bandwidth at MTU 1500 (higher is better)",
            footnote: BULK_FOOTNOTE,
            metric: Metric::Bandwidth,
            series: bandwidth,
        },
        Chart {
            name: "chart-message-rate",
            title: "Writes a second at MTU 1500 (higher is better)",
            footnote: BULK_FOOTNOTE,
            metric: Metric::MessageRate,
            series: throughput(),
        },
    ]);
}

fn throughput() -> Vec<Series> {
    let tcp = |size| iperf3::throughput(size, 1500, Offloads::On);
    let mut all = ours(THROUGHPUT_SIZES, Perf::throughput);
    all.push(series("iperf3, offloads on", GREY, Role::Peer, THROUGHPUT_SIZES, tcp));
    all.push(series("UCX put", PINK, Role::Peer, THROUGHPUT_SIZES, ucx::put_throughput));
    all
}

fn ours(sizes: &[usize], test: fn(Perf) -> Measurement) -> Vec<Series> {
    let over = |label, colour, transport| {
        series(label, colour, Role::Ours, sizes, |size| test(Perf::writes(transport, size)))
    };
    vec![
        over("placewire xdp", BLUE, Transport::Xdp),
        over("placewire dpdk", RED, Transport::Dpdk),
        over("placewire kernel", GREEN, Transport::Kernel),
    ]
}

fn ceiling(label: &'static str, colour: &'static str, measurement: Measurement) -> Series {
    series(label, colour, Role::Ceiling, &[64], |_| measurement.clone())
}

pub(super) fn series(
    label: &'static str,
    colour: &'static str,
    role: Role,
    sizes: &[usize],
    measure: impl Fn(usize) -> Measurement,
) -> Series {
    Series {
        label,
        colour,
        role,
        points: sizes.iter().map(|&size| (size, measure(size))).collect(),
    }
}
