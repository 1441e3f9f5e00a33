//! A request and reply service on the futures, beside the same on `tokio::net`.

use placewire::Transport::{Auto, Kernel, Xdp};

use crate::plan::Target::AtLeast;
use crate::plan::{Figure, Plan};
use crate::programs::requests::Requests;
use crate::sample::Metric::MessageRate;

pub(super) fn add(plan: &mut Plan) {
    for (name, transport, is_local, target) in
        [("kernel", Kernel, false, 1.0), ("auto", Auto, false, 2.0), ("shm", Auto, true, 2.0)]
    {
        let figures = |tasks, who: &str| {
            let rate = |transport| Requests { transport, is_local, tasks }.rate();
            let theirs = if is_local { "`tokio::net`, one host" } else { "`tokio::net`" };
            let ours = format!("`{name}`: requests a second, {who}");
            [
                Figure::new(ours, rate(Some(transport)), MessageRate),
                Figure::new(theirs, rate(None), MessageRate),
            ]
        };
        let [ours, theirs] = figures(64, "64 tasks");
        plan.row(&format!("async-{name}"), &ours, &theirs, AtLeast(target));
        let [ours, theirs] = figures(1, "one task");
        plan.other_row(&format!("async-alone-{name}"), &ours, &theirs, None);
    }
    let [ours, theirs] = [Some(Xdp), None]
        .map(|transport| Requests { transport, is_local: false, tasks: 64 }.rate());
    let ours = Figure::new("`xdp`: requests a second, 64 tasks", ours, MessageRate);
    plan.row("async-xdp", &ours, &Figure::new("`tokio::net`", theirs, MessageRate), None);
}
