//! What the start and the end of a queue pair's connection mean for the objects around it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use placewire::ErrorKind;

use super::{direct, disconnect};
use crate::abi::call::lock;
use crate::abi::events::Pointer;
use crate::log::log_once;
use crate::objects::queue_pair::{DEFAULT_ACCESS, Qp};
use crate::objects::registry::Registry;
use crate::objects::status::{QpRecord, event_for};
use crate::sys::*;

pub fn register(registry: &mut Registry, qp: &Arc<Qp>) {
    let id = qp.queue_pair().id();
    lock(&qp.link).attributes.qp_access_flags = DEFAULT_ACCESS;
    registry.pairs.insert(id, Arc::downgrade(qp));
    for cq in [&qp.send_cq, &qp.receive_cq] {
        lock(&cq.records).insert(id, QpRecord { number: qp.number, ..QpRecord::default() });
    }
}

/// Ends its connection, with no completion and no asynchronous event.
pub fn unregister(registry: &mut Registry, qp: &Qp) {
    let queue_pair = qp.queue_pair();
    registry.pairs.remove(&queue_pair.id());
    for cq in [&qp.send_cq, &qp.receive_cq] {
        lock(&cq.records).remove(&queue_pair.id());
    }
    direct::stop_connecting(registry, qp);
    registry.deferred_flushes.remove(&qp.number);
    registry.deferred_disconnects.remove(&qp.number);
    registry.statistics.add(&queue_pair);
    if let Some(id) = registry.cm_ids.get(qp) {
        id.on_closed(None);
    }
}

pub fn on_connected(registry: &mut Registry, qp: &Qp) {
    let Some(info) = qp.queue_pair().info() else { return };
    registry.statistics.note_connection(&info);
    direct::stop_connecting(registry, qp);
    if let Some(id) = registry.cm_ids.get(qp) {
        id.on_connected(&info);
    }
}

pub fn on_closed(registry: &mut Registry, qp: &Arc<Qp>) {
    let error = qp.queue_pair().error();
    if qp.is_direct.load(Ordering::Relaxed) {
        direct::on_closed(registry, qp, error.as_ref());
    }
    let raise = |event| qp.pd.events.push(&qp.owner, (event, Pointer(qp.public().cast())));
    let was_asked = qp.state.load(Ordering::Relaxed) == IBV_QPS_ERR;
    let id = registry.cm_ids.get(qp);
    if let Some(error) = error.as_ref().filter(|_| !was_asked) {
        // Peers that reset, and rejections, are part of normal running.
        if !matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::Rejected) {
            log_once(error.to_string());
        }
        if error.terminate().is_some() {
            raise(event_for(error));
        }
    }
    qp.owes_last_wqe.store(qp.srq.is_some(), Ordering::Relaxed);
    qp.report_last_wqe();
    direct::stop_connecting(registry, qp);
    if let Some(id) = id
        && (was_asked || !disconnect::defer(registry, qp))
    {
        id.on_closed(error.as_ref());
    }
}
