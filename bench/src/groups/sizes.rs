//! The charts against message size.

use placewire::Transport;

use crate::format::{KIB, MIB};
use crate::plan::{Chart, Measurement, Plan, Role, Series};
use crate::programs::iperf3::{self, Writes};
use crate::programs::placewire::Perf;
use crate::programs::raw::Raw;
use crate::programs::sockperf;
use crate::sample::Metric;

const LATENCY_SIZES: &[usize] = &[64, KIB, 8 * KIB, 64 * KIB];
const THROUGHPUT_SIZES: &[usize] = &[64, KIB, 8 * KIB, 64 * KIB, MIB];

// Colours that colour-blind readers can tell apart.
const AMBER: &str = "#e69f00";
const BLUE: &str = "#0072b2";
const RED: &str = "#d55e00";
const GREEN: &str = "#009e73";
const GREY: &str = "#555555";

pub(super) fn add(plan: &mut Plan) {
    let mut latency = ours(LATENCY_SIZES, Perf::latency);
    latency.extend([
        series("spinning kernel TCP", GREY, Role::Peer, LATENCY_SIZES, sockperf::latency),
        ceiling("raw packet, 150 B", BLUE, Raw::Packet.latency()),
        ceiling("raw AF_XDP, 150 B", AMBER, Raw::Xdp.latency()),
        ceiling("raw memif, 150 B", RED, Raw::Memif.latency()),
    ]);
    let tcp = |size| iperf3::throughput(size, Writes::Ordinary);
    let mut bandwidth = ours(THROUGHPUT_SIZES, Perf::throughput);
    bandwidth.extend([
        series("iperf3", GREY, Role::Peer, THROUGHPUT_SIZES, tcp),
        ceiling("raw packet", BLUE, Raw::Packet.throughput()),
        ceiling("raw packet to AF_XDP", AMBER, Raw::Xdp.throughput()),
        ceiling("raw memif", RED, Raw::Memif.throughput()),
    ]);
    let footnote = "dpdk runs on memif and all else on veth, at MTU 1500.";
    plan.charts.extend([
        Chart {
            name: "chart-latency",
            title: "Write latency, half a round trip (lower is better)",
            footnote,
            metric: Metric::Latency,
            series: latency,
        },
        Chart {
            name: "chart-bandwidth",
            title: "Write bandwidth (higher is better)",
            footnote,
            metric: Metric::Bandwidth,
            series: bandwidth,
        },
    ]);
}

fn ours(sizes: &[usize], test: fn(Perf) -> Measurement) -> Vec<Series> {
    let over = |label, colour, transport| {
        series(label, colour, Role::Ours, sizes, |size| test(Perf::writes(transport, size)))
    };
    vec![
        over("placewire auto", BLUE, Transport::Auto),
        over("placewire xdp", AMBER, Transport::Xdp),
        over("placewire dpdk", RED, Transport::Dpdk),
        over("placewire kernel", GREEN, Transport::Kernel),
    ]
}

fn ceiling(label: &'static str, colour: &'static str, measurement: Measurement) -> Series {
    series(label, colour, Role::Ceiling, &[64], |_| measurement.clone())
}

fn series(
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
