//! The comparisons. To add a group, write a module with an `add` function and list it here.

mod bulk;
mod figures;
mod futures;
mod loss;
mod mpi;
mod multipath;
mod one_host;
mod sizes;
mod small;
mod storage;
mod verbs;

use crate::plan::Plan;

pub(crate) fn everything() -> Plan {
    let mut plan = Plan::default();
    for add in [
        bulk::add,
        storage::add,
        small::add,
        one_host::add,
        futures::add,
        verbs::add,
        mpi::add,
        loss::add,
        multipath::add,
        sizes::add,
    ] {
        add(&mut plan);
    }
    plan
}
