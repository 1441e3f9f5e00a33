//! Multipath TCP on two links of one rate, beside kernel TCP on one of them.

use placewire::Transport;

use crate::format::KIB;
use crate::plan::{Figure, Plan, Target};
use crate::programs::placewire::Perf;
use crate::sample::Metric::Bandwidth;

/// Low enough that the links are the limit, and not the two cores.
const MBPS: u32 = 200;

pub(super) fn add(plan: &mut Plan) {
    let shaped = |label, transport| {
        let writes = Perf { two_links_at: Some(MBPS), ..Perf::writes(transport, 64 * KIB) };
        Figure::new(label, writes.throughput(), Bandwidth)
    };
    let ours = shaped("`mptcp`: 64 KiB Writes on two links of 200 Mb/s", Transport::Mptcp);
    let theirs = shaped("`kernel` on one of them", Transport::Kernel);
    plan.other_row("mptcp-one-link", &ours, &theirs, Target::AtLeast(1.7));
}
