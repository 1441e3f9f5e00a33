//! Kernel TCP on veth: what iWARP costs on top of the socket.

use super::baselines::bulk_tcp;
use crate::format::MIB;
use crate::plan::{Figure, Plan, Target};
use crate::programs::iperf3::Offloads;
use crate::programs::placewire::{Perf, Transport};
use crate::sample::Metric::Bandwidth;

pub(super) fn add(plan: &mut Plan) {
    let writes = Perf::writes(Transport::Kernel, MIB).throughput();
    let ours = Figure::new("`kernel`: 1 MiB Writes, MTU 1500", writes, Bandwidth);
    plan.row("kernel-write-tcp", &ours, &bulk_tcp(1500, Offloads::On), Target::AtLeast(0.85));
}
