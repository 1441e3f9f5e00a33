//! The links between objects, and the objects that wait for a timer.

use super::completions::Cq;
use super::numbers::Numbers;
use crate::faults::Schedule;
use placewire::verbs::NextHopProbe;
use std::sync::{Arc, Weak};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::cm_id::Id;
use super::queue_pair::Qp;
use super::shared_receives::Srq;
use crate::report::Statistics;

/// Leads from the numbers in the endpoint's events to our objects. Its lock also puts all changes
/// of connections into one order.
#[derive(Default)]
pub struct Registry {
    pub pairs: FxHashMap<u64, Weak<Qp>>,
    pub shared_receives: FxHashMap<u64, Weak<Srq>>,
    pub listeners: FxHashMap<u64, Weak<Id>>,
    pub cm_ids: CmIds,
    pub numbers: Numbers,
    /// The identifiers whose connection carries no work, by its id.
    pub bare_ids: FxHashMap<u64, Weak<Id>>,
    pub resolutions: Vec<Resolution>,
    /// The queue pairs that `ibv_modify_qp` has given a peer, and that are not connected yet.
    pub connecting: FxHashMap<u32, Weak<Qp>>,
    /// Those whose peer has left, and that have not told the program.
    pub deferred_flushes: FxHashMap<u32, DeferredFlush>,
    /// Those whose identifier has yet to tell that they are disconnected.
    pub deferred_disconnects: FxHashMap<u32, DeferredDisconnect>,
    /// What `--fault` keeps for the whole process.
    pub late_queues: Vec<Weak<Cq>>,
    pub sends: Option<Schedule>,
    pub registrations: Option<Schedule>,
    pub port_up_at: Option<Instant>,
    pub statistics: Statistics,
}

/// An identifier that waits for its first hop to answer.
pub struct Resolution {
    pub id: Weak<Id>,
    pub probe: NextHopProbe,
    pub until: Instant,
}

/// A queue pair whose peer has left.
pub struct DeferredFlush {
    pub qp: Weak<Qp>,
    /// How many completions its receives' queue had delivered, and since when.
    pub delivered: (usize, Instant),
}

/// A queue pair that has closed, with completions that the program has yet to poll.
pub struct DeferredDisconnect {
    pub qp: Weak<Qp>,
    pub since: Instant,
}

/// The rdma_cm identifier of each queue pair that has one. The key is the queue pair's address,
/// since its id changes at a reset and its number comes round again.
#[derive(Default)]
pub struct CmIds(FxHashMap<usize, Weak<Id>>);

impl CmIds {
    pub fn get(&self, qp: &Qp) -> Option<Arc<Id>> {
        self.0.get(&qp.public().addr())?.upgrade()
    }

    pub fn insert(&mut self, qp: &Qp, id: &Arc<Id>) {
        self.0.insert(qp.public().addr(), Arc::downgrade(id));
    }

    pub fn remove(&mut self, qp: &Qp) -> Option<Arc<Id>> {
        self.0.remove(&qp.public().addr())?.upgrade()
    }
}
