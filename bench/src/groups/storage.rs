//! The SRP target and the NFS gateway: what it costs to join a file to the network.

use placewire::Transport;

use super::figures::{PACKET_TARGET, bulk_perf, bulk_tcp};
use crate::plan::Target::AtLeast;
use crate::plan::{Figure, Plan};
use crate::programs::iperf3::Writes;
use crate::programs::load::Direction::{self, Read, Write};
use crate::programs::{nfs, srp};
use crate::rig::Cores;
use crate::sample::Metric::Bandwidth;

pub(super) fn add(plan: &mut Plan) {
    for direction in [Read, Write] {
        let ours = |cores: Cores| {
            let label = format!("SRP: 1 MiB {direction}s{}", cores.suffix());
            Figure::new(label, srp::throughput(direction, cores), Bandwidth)
        };
        let theirs = disk_or_network(direction);
        plan.row(&format!("srp-{direction}"), &ours(Cores::One), &theirs, AtLeast(0.9));
        plan.other_row(&format!("srp-two-cores-{direction}"), &ours(Cores::Two), &theirs, None);
    }
    for direction in [Read, Write] {
        let label = format!("NFS gateway: 1 MiB {}s", direction.to_string().to_uppercase());
        let ours = Figure::new(label, nfs::through_gateway(direction), Bandwidth);
        let theirs = Figure::new("the server over TCP", nfs::over_tcp(direction), Bandwidth);
        plan.row(&format!("nfs-{direction}"), &ours, &theirs, AtLeast(0.7));
    }
}

/// A `perf` that misses its own target must not make this one easier.
fn disk_or_network(direction: Direction) -> Figure {
    // A disk's read is an RDMA Write, and its write an RDMA Read.
    let operation = match direction {
        Read => "Write",
        Write => "Read",
    };
    let perf = bulk_perf(Transport::Auto, operation).throughput();
    let measurements = vec![srp::dd(direction), perf, bulk_tcp(Writes::Ordinary)];
    Figure::derived("the lesser of `dd` and `perf`", measurements, Bandwidth, |values| {
        let (dd, perf, iperf3) = (values[0], values[1], values[2]);
        dd.min(perf.max(PACKET_TARGET * iperf3))
    })
}
