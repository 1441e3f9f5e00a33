//! Kernel TCP, which several groups compare with, and the MTUs at which they do.

use crate::format::MIB;
use crate::plan::Figure;
use crate::programs::iperf3::{self, Offloads};
use crate::programs::sockperf;
use crate::sample::Metric;

pub(super) const MTUS: [u32; 2] = [1500, 9000];

pub(super) fn spinning_tcp() -> Figure {
    Figure::new("spinning kernel TCP", sockperf::latency(64), Metric::Latency)
}

pub(super) fn bulk_tcp(mtu: u32, offloads: Offloads) -> Figure {
    let label = format!("iperf3, offloads {}", if offloads == Offloads::On { "on" } else { "off" });
    Figure::new(label, iperf3::throughput(MIB, mtu, offloads), Metric::Bandwidth)
}
