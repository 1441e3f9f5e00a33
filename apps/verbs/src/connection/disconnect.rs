//! Tells of a disconnection only once the program has polled the work that succeeded before it.
//!
//! A peer's last message and its close can come in one batch. libfabric destroys the queue pair as
//! soon as it hears of the close, and with that go the completions that it has not polled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::objects::queue_pair::Qp;
use crate::objects::registry::{CmIds, DeferredDisconnect, Registry};
use crate::timing::{DISCONNECT_CHECK, DISCONNECT_DELAY};

fn has_to_wait(cm_ids: &CmIds, qp: &Qp) -> bool {
    let id = qp.queue_pair().id();
    cm_ids.get(qp).is_some_and(|id| !id.state().has_disconnected)
        && [&qp.receive_cq, &qp.send_cq].iter().any(|cq| cq.queue.holds_success_of(id))
}

/// True if the event is left to [`tick`].
pub fn defer(registry: &mut Registry, qp: &Arc<Qp>) -> bool {
    let waits = has_to_wait(&registry.cm_ids, qp);
    if waits {
        let deferred = DeferredDisconnect { qp: Arc::downgrade(qp), since: Instant::now() };
        registry.deferred_disconnects.insert(qp.number, deferred);
    }
    waits
}

/// Tells those that are due, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    registry.deferred_disconnects.retain(|_, DeferredDisconnect { qp, since }| {
        let Some(qp) = qp.upgrade() else { return false };
        let waits = since.elapsed() < DISCONNECT_DELAY && has_to_wait(&registry.cm_ids, &qp);
        if let Some(id) = registry.cm_ids.get(&qp).filter(|_| !waits) {
            id.on_closed(None);
        }
        waits
    });
    (!registry.deferred_disconnects.is_empty()).then_some(DISCONNECT_CHECK)
}
