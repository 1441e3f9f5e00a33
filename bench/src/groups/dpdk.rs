//! DPDK on memif, a link that costs little, so that the stack's own limit shows.

use super::baselines::{MTUS, bulk_tcp, spinning_tcp};
use crate::format::KIB;
use crate::plan::Target::{AtLeast, AtMost};
use crate::plan::{Figure, Plan};
use crate::programs::iperf3::Offloads;
use crate::programs::placewire::{Perf, Transport};
use crate::programs::raw::Raw;
use crate::sample::Metric::{Bandwidth, Latency};

pub(super) fn add(plan: &mut Plan) {
    for mtu in MTUS {
        let writes = Perf { mtu, ..Perf::writes(Transport::Dpdk, 64 * KIB) }.throughput();
        let ours = Figure::new(format!("`dpdk`: 64 KiB Writes, MTU {mtu}"), writes, Bandwidth);
        let raw = Figure::new("raw memif", Raw::Memif.throughput(mtu), Bandwidth);
        let copying =
            Figure::new("raw memif, copying", Raw::CopyingMemif.throughput(mtu), Bandwidth);
        let name = |peer| format!("dpdk-write-{mtu}-{peer}");
        plan.row(&name("raw"), &ours, &raw, AtLeast(0.6));
        plan.row(&name("tcp"), &ours, &bulk_tcp(mtu, Offloads::On), AtLeast(2.0));
        plan.row(&name("copying"), &ours, &copying, None);
    }
    let latency = Perf::writes(Transport::Dpdk, 64).latency();
    let ours = Figure::new("`dpdk`: 64 B Write latency", latency, Latency);
    plan.row("dpdk-latency-tcp", &ours, &spinning_tcp(), AtMost(0.2));
    let raw = Figure::new("raw memif", Raw::Memif.latency(), Latency);
    plan.row("dpdk-latency-raw", &ours, &raw, None);
}
