//! Unmodified programs, on the stand-in for libibverbs.

use placewire::Transport;

use super::figures::write_latency;
use crate::plan::Target::{AtMost, Below};
use crate::plan::{Figure, Plan};
use crate::programs::verbs;
use crate::rig::Cores;
use crate::sample::Metric::{Latency, TailLatency};

pub(super) fn add(plan: &mut Plan) {
    let median =
        Figure::new("`ib_write_lat`: 64 B, two cores", verbs::write_latency(Cores::Two), Latency);
    let perf = Figure { label: "`perf` over `auto`".into(), ..write_latency(Transport::Auto) };
    plan.row("verbs-two-cores", &median, &perf, AtMost(1.5));

    let label = "`ib_write_lat`: 64 B, one core, 99th percentile";
    let tail = Figure::new(label, verbs::write_latency(Cores::One), TailLatency);
    let limit = Figure::derived("a fixed limit", Vec::new(), TailLatency, |_| 100.0);
    plan.row("verbs-one-core", &tail, &limit, Below(1.0));
}
