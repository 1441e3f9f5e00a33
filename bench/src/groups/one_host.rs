//! Two processes of one host, with default settings.

use placewire::Transport::{Auto, Kernel};

use super::figures::bulk_perf;
use crate::plan::Target::{AtLeast, AtMost};
use crate::plan::{Figure, Plan};
use crate::programs::placewire::Perf;
use crate::programs::raw::ring_throughput;
use crate::sample::Metric::{Bandwidth, Latency};

pub(super) fn add(plan: &mut Plan) {
    let [ours, kernel] = [Auto, Kernel]
        .map(|it| Perf { operation: "Send", is_local: true, ..Perf::writes(it, 64) }.latency());
    let ours = Figure::new("`shm`: 64 B Send latency", ours, Latency);
    plan.row(
        "shm-latency",
        &ours,
        &Figure::new("`kernel`, one host", kernel, Latency),
        AtMost(0.15),
    );

    let writes = Perf { is_local: true, ..bulk_perf(Auto, "Write") }.throughput();
    let writes = Figure::new("`shm`: 64 KiB Writes", writes, Bandwidth);
    let ring = Figure::new("the bare ring", ring_throughput(), Bandwidth);
    plan.row("shm-write", &writes, &ring, AtLeast(0.6));
}
