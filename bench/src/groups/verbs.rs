//! Unmodified programs, on the stand-in for libibverbs.

use crate::plan::Target::AtMost;
use crate::plan::{Figure, Plan};
use crate::programs::placewire::{Perf, Transport};
use crate::programs::verbs::{mpi_latency, perftest_latency};
use crate::sample::Metric::Latency;

pub(super) fn add(plan: &mut Plan) {
    let writes = Perf::writes(Transport::Xdp, 64);
    let native = |perf: Perf| Figure::new("`placewire perf`", perf.latency(), Latency);
    let perftest =
        |program| Figure::new(format!("`{program}`: 64 B"), perftest_latency(program), Latency);
    let sends = Perf { operation: "Send", ..writes };
    plan.row("verbs-send-latency", &perftest("ib_send_lat"), &native(sends), AtMost(1.3));
    plan.row("verbs-write-latency", &perftest("ib_write_lat"), &native(writes), None);

    let ours = Figure::new("Open MPI over `xdp`: 64 B latency", mpi_latency(true), Latency);
    let theirs = Figure::new("Open MPI over TCP", mpi_latency(false), Latency);
    plan.row("verbs-mpi-latency", &ours, &theirs, AtMost(0.75));
}
