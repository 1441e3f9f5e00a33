//! Open MPI under `placewire run`, beside its own transports.

use crate::format::MIB;
use crate::plan::Target::{AtLeast, AtMost, Below};
use crate::plan::{Figure, Plan};
use crate::programs::mpi::Job;
use crate::sample::Metric::{Bandwidth, Latency, Memory, WallTime};

const TCP: &str = "Open MPI over TCP";

pub(super) fn add(plan: &mut Plan) {
    let ours = Figure::new("NetPIPE, one host: 64 B latency", Job::OursLocal.netpipe(64), Latency);
    let plain = Figure::new("plain `mpirun`", Job::PlainLocal.netpipe(64), Latency);
    plan.other_row("mpi-local", &ours, &plain, AtMost(1.3));

    let ours = Figure::new("NetPIPE, two hosts: 64 B latency", Job::Ours.netpipe(64), Latency);
    let tcp = Figure::new(TCP, Job::Tcp.netpipe(64), Latency);
    plan.other_row("mpi-latency", &ours, &tcp, AtMost(0.65));

    let ours = Figure::new("NetPIPE, two hosts: 1 MiB", Job::Ours.netpipe(MIB), Bandwidth);
    let tcp = Figure::new(TCP, Job::Tcp.netpipe(MIB), Bandwidth);
    plan.other_row("mpi-bandwidth", &ours, &tcp, AtLeast(0.8));

    let ours = Figure::new("OpenFOAM, two hosts: wall time", Job::Ours.openfoam(), WallTime);
    plan.other_row(
        "openfoam-time",
        &ours,
        &Figure::new(TCP, Job::Tcp.openfoam(), WallTime),
        Below(1.0),
    );

    let ours = Figure::new("OpenFOAM: resident memory of a rank", Job::Ours.openfoam(), Memory);
    let label = "that over TCP, and 32 MiB";
    let limit = Figure::derived(label, vec![Job::Tcp.openfoam()], Memory, |tcp| tcp[0] + 32.0);
    plan.other_row("openfoam-memory", &ours, &limit, AtMost(1.0));
}
