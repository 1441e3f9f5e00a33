//! Messages of 64 KiB on each transport, beside kernel TCP and the raw links.

use placewire::Transport::{self, Auto, Dpdk, Kernel, Packet, Xdp};

use super::figures::{PACKET_TARGET, bulk_perf, bulk_tcp};
use crate::plan::Target::AtLeast;
use crate::plan::{Figure, Plan};
use crate::programs::iperf3::Writes;
use crate::programs::placewire::Perf;
use crate::programs::raw::Raw;
use crate::sample::Metric::Bandwidth;

pub(super) fn add(plan: &mut Plan) {
    let tcp = Figure::new("iperf3", bulk_tcp(Writes::Ordinary), Bandwidth);
    let zero_copy = Figure::new("`iperf3 --zerocopy`", bulk_tcp(Writes::ZeroCopy), Bandwidth);
    let to_packet = Figure::new("raw packet socket", Raw::Packet.throughput(), Bandwidth);
    let to_xdp = Figure::new("raw packet socket to AF_XDP", Raw::Xdp.throughput(), Bandwidth);
    for (transport, share, ceiling) in [
        (Packet, PACKET_TARGET, Some(&to_packet)),
        (Auto, PACKET_TARGET, Some(&to_packet)),
        (Xdp, 0.6, Some(&to_xdp)),
        (Kernel, 0.85, None),
    ] {
        for operation in ["Write", "Read", "Send"] {
            let name = format!("{transport}-{}", operation.to_lowercase());
            plan.row(&name, &ours(transport, operation), &tcp, AtLeast(share));
        }
        let writes = ours(transport, "Write");
        plan.row(&format!("{transport}-zerocopy"), &writes, &zero_copy, None);
        add_connections(plan, transport);
        if let Some(raw) = ceiling {
            plan.ceiling(&format!("{transport}-ceiling"), &writes, raw);
        }
    }

    let writes = ours(Dpdk, "Write");
    let memif = Figure::new("raw memif", Raw::Memif.throughput(), Bandwidth);
    // Where the host puts the two cores sways memif most, so its measurements come together.
    add_connections(plan, Dpdk);
    plan.row("dpdk-write-raw", &writes, &memif, AtLeast(0.6));
    plan.row(
        "dpdk-write-tcp",
        &writes,
        &Figure { label: "iperf3 on veth".into(), ..tcp },
        AtLeast(0.6),
    );
    plan.ceiling("dpdk-ceiling", &writes, &memif);
}

fn ours(transport: Transport, operation: &'static str) -> Figure {
    let label = format!("`{transport}`: 64 KiB {operation}s");
    Figure::new(label, bulk_perf(transport, operation).throughput(), Bandwidth)
}

fn add_connections(plan: &mut Plan, transport: Transport) {
    let one = ours(transport, "Write");
    let writes = Perf { connections: 100, ..bulk_perf(transport, "Write") }.throughput();
    let many = Figure::new(format!("{}, 100 connections", one.label), writes, Bandwidth);
    let one = Figure { label: "one connection".into(), ..one };
    plan.row(&format!("{transport}-connections"), &many, &one, AtLeast(0.9));
}
