//! Writes of 64 bytes: their latency and their rate.

use placewire::Transport::{Auto, Dpdk, Packet, Xdp};

use super::figures::write_latency;
use crate::plan::Target::{AtLeast, AtMost};
use crate::plan::{Figure, Plan};
use crate::programs::placewire::Perf;
use crate::programs::raw::Raw;
use crate::programs::{sockperf, ucx};
use crate::sample::Metric::{Latency, MessageRate};

pub(super) fn add(plan: &mut Plan) {
    let rate = Perf::writes(Auto, 64).throughput();
    let rate = Figure::new("`auto`: 64 B Writes a second", rate, MessageRate);
    let puts = Figure::new("UCX put over TCP", ucx::put_throughput(64), MessageRate);
    plan.row("auto-rate", &rate, &puts, AtLeast(30.0));

    let tcp = Figure::new("sockperf", sockperf::latency(64), Latency);
    let raw_xdp = Figure::new("raw AF_XDP", Raw::Xdp.latency(), Latency);
    let raw_packet = Figure::new("raw packet socket", Raw::Packet.latency(), Latency);
    let raw_memif = Figure::new("raw memif", Raw::Memif.latency(), Latency);
    plan.row("xdp-latency-raw", &write_latency(Xdp), &raw_xdp, AtMost(1.3));
    plan.row("xdp-latency-tcp", &write_latency(Xdp), &tcp, AtMost(0.65));
    plan.row("auto-latency-tcp", &write_latency(Auto), &tcp, AtMost(0.85));
    for (transport, raw) in
        [(Xdp, &raw_xdp), (Auto, &raw_packet), (Packet, &raw_packet), (Dpdk, &raw_memif)]
    {
        plan.ceiling(&format!("{transport}-latency-ceiling"), &write_latency(transport), raw);
    }
}
