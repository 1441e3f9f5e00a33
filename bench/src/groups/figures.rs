//! The figures that several groups use.

use placewire::Transport;

use crate::format::{KIB, MIB};
use crate::plan::{Figure, Measurement};
use crate::programs::iperf3::{self, Writes};
use crate::programs::placewire::Perf;
use crate::sample::Metric;

/// The share of iperf3 that `packet` and `auto` have to reach.
pub(super) const PACKET_TARGET: f64 = 0.8;

pub(super) fn bulk_perf(transport: Transport, operation: &'static str) -> Perf {
    Perf { operation, ..Perf::writes(transport, 64 * KIB) }
}

pub(super) fn bulk_tcp(writes: Writes) -> Measurement {
    iperf3::throughput(MIB, writes)
}

pub(super) fn write_latency(transport: Transport) -> Figure {
    let label = format!("`{transport}`: 64 B Write latency");
    Figure::new(label, Perf::writes(transport, 64).latency(), Metric::Latency)
}
