//! AF_XDP on veth.

use super::baselines::{MTUS, bulk_tcp, spinning_tcp};
use crate::format::KIB;
use crate::plan::Target::{AtLeast, AtMost, Below};
use crate::plan::{Figure, Plan};
use crate::programs::iperf3::Offloads;
use crate::programs::placewire::{Perf, Transport};
use crate::programs::raw::Raw;
use crate::programs::{libfabric, ucx};
use crate::sample::Metric::{Bandwidth, Latency, MessageRate, TailLatency};

pub(super) fn add(plan: &mut Plan) {
    add_small_writes(plan);
    for mtu in MTUS {
        add_bulk(plan, mtu);
    }
}

fn add_small_writes(plan: &mut Plan) {
    let writes = Perf::writes(Transport::Xdp, 64);
    let ours = Figure::new("`xdp`: 64 B Write latency", writes.latency(), Latency);
    let peer = |label, measurement| Figure::new(label, measurement, Latency);
    plan.row("xdp-latency-raw", &ours, &peer("raw AF_XDP", Raw::Xdp.latency()), AtMost(1.35));
    plan.row("xdp-latency-tcp", &ours, &spinning_tcp(), AtMost(0.5));
    plan.row("xdp-latency-floor", &ours, &spinning_tcp(), Below(1.0));
    plan.row("xdp-latency-ucx", &ours, &peer("UCX put", ucx::put_latency(64)), AtMost(0.3));
    plan.row("xdp-latency-tagged", &ours, &peer("UCX tagged send", ucx::tagged_latency(64)), None);
    plan.row("xdp-latency-libfabric", &ours, &peer("libfabric tcp", libfabric::latency(64)), None);

    let tail = Figure::new("`xdp`: 64 B Write latency, p99", writes.latency(), TailLatency);
    let median = Figure { label: "spinning kernel TCP's median".into(), ..spinning_tcp() };
    plan.row("xdp-p99-tcp", &tail, &median, Below(1.0));

    let rate = Figure::new("`xdp`: 64 B Writes a second", writes.throughput(), MessageRate);
    let puts = Figure::new("UCX put", ucx::put_throughput(64), MessageRate);
    plan.row("xdp-rate-ucx", &rate, &puts, AtLeast(20.0));
}

fn add_bulk(plan: &mut Plan, mtu: u32) {
    let writes = Perf { mtu, ..Perf::writes(Transport::Xdp, 64 * KIB) };
    let bulk = |operation| {
        let label = format!("`xdp`: 64 KiB {operation}s, MTU {mtu}");
        Figure::new(label, Perf { operation, ..writes }.throughput(), Bandwidth)
    };
    let raw = Figure::new("raw AF_XDP", Raw::Xdp.throughput(mtu), Bandwidth);

    let label = format!("`xdp`: 64 KiB Writes, 100 connections, MTU {mtu}");
    let many = Figure::new(label, Perf { connections: 100, ..writes }.throughput(), Bandwidth);
    let one = Figure { label: "one connection".into(), ..bulk("Write") };
    plan.row(&format!("xdp-connections-{mtu}"), &many, &one, AtLeast(0.9));

    for operation in ["Write", "Read", "Send"] {
        let name = format!("xdp-{}-{mtu}-raw", operation.to_lowercase());
        plan.row(&name, &bulk(operation), &raw, AtLeast(0.8));
    }
    plan.row(&format!("xdp-write-{mtu}-floor"), &bulk("Write"), &raw, AtLeast(0.6));
    for (peer, offloads) in [("tcp", Offloads::On), ("no-offloads", Offloads::Off)] {
        plan.row(
            &format!("xdp-write-{mtu}-{peer}"),
            &bulk("Write"),
            &bulk_tcp(mtu, offloads),
            None,
        );
    }
}
