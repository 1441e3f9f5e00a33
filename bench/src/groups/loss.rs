//! Our TCP's recovery beside the kernel's.

use placewire::Transport;

use crate::format::KIB;
use crate::plan::{Figure, Plan, Target};
use crate::programs::placewire::Perf;
use crate::sample::Metric::Bandwidth;

pub(super) fn add(plan: &mut Plan) {
    let lossy = |label, transport| {
        let writes = Perf { loss: Some(1.0), ..Perf::writes(transport, 64 * KIB) };
        Figure::new(label, writes.throughput(), Bandwidth)
    };
    let ours = lossy("`xdp`: 64 KiB Writes at 1% loss", Transport::Xdp);
    let theirs = lossy("`kernel`, offloads off", Transport::Kernel);
    plan.other_row("loss-kernel", &ours, &theirs, Target::AtLeast(0.5));
}
