//! The comparisons. To add a group, write a module with an `add` function and list it here.

mod baselines;
mod dpdk;
mod kernel;
mod loss;
mod multipath;
mod sizes;
mod srp;
mod verbs;
mod xdp;

use crate::plan::Plan;

pub(crate) fn everything() -> Plan {
    let mut plan = Plan::default();
    for add in [
        xdp::add,
        dpdk::add,
        kernel::add,
        loss::add,
        multipath::add,
        verbs::add,
        sizes::add,
        srp::add,
    ] {
        add(&mut plan);
    }
    plan
}
