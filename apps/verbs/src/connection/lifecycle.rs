//! What the start and the end of a queue pair's connection mean for the objects around it.

use crate::objects::cm_id::Id;
use crate::{check, settings};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use placewire::ErrorKind;

use super::{datagram, direct, disconnect, outage};
use crate::abi::call::lock;
use crate::abi::events::Pointer;
use crate::log::log_once;
use crate::objects::queue_pair::{DEFAULT_ACCESS, Qp};
use crate::objects::registry::Registry;
use crate::objects::status::{QpRecord, event_for};
use crate::sys::*;

pub fn register(registry: &mut Registry, qp: &Arc<Qp>) {
    let id = qp.queue_pair().id();
    if qp.completes_once_sent {
        qp.queue_pair().complete_once_sent();
    }
    lock(&qp.link).attributes =
        ibv_qp_attr { qp_access_flags: DEFAULT_ACCESS, ..Default::default() };
    registry.pairs.insert(id, Arc::downgrade(qp));
    for cq in [&qp.send_cq, &qp.receive_cq] {
        lock(&cq.records).insert(id, QpRecord { number: qp.number, ..QpRecord::default() });
    }
}

/// Ends its connection, with no completion and no asynchronous event.
pub fn unregister(registry: &mut Registry, qp: &Qp) {
    check_held_send(qp, "ibv_destroy_qp");
    datagram::forget_links(registry, qp);
    for end in qp.queue_pair().both() {
        registry.pairs.remove(&end.id());
        registry.statistics.add(end);
        for cq in [&qp.send_cq, &qp.receive_cq] {
            lock(&cq.records).remove(&end.id());
        }
    }
    for mut late in
        [&qp.send_cq, &qp.receive_cq].into_iter().filter_map(|cq| cq.late.as_deref().map(lock))
    {
        late.held.retain(|held| held.1.wc.qp_num != qp.number);
        late.due.retain(|due| due.wc.qp_num != qp.number);
    }
    direct::stop_connecting(registry, qp);
    registry.deferred_flushes.remove(&qp.number);
    registry.deferred_disconnects.remove(&qp.number);
    if let Some(id) = registry.cm_ids.get(qp) {
        id.on_closed(None);
    }
}

/// Moves it to the error state, as the program or a fault has asked.
pub fn fail(registry: &mut Registry, qp: &Qp) {
    qp.set_state(IBV_QPS_ERR);
    qp.update_records(&qp.queue_pair(), |record| record.counts_retries = false);
    direct::release_flushes(qp);
    datagram::close_links(registry, qp, false);
    qp.queue_pair().both().for_each(|end| end.abort());
    if let Some(datagrams) = &qp.datagrams {
        let receives = qp.srq.is_none().then(|| datagrams.receives.take_all());
        receives.into_iter().flatten().for_each(|id| drop(qp.queue_pair().post_receive(id, ())));
        qp.owes_last_wqe.store(qp.srq.is_some(), Ordering::Relaxed);
    }
    qp.report_last_wqe();
}

/// An iWARP adapter would have ended the connection. RoCE tries again, so there it is no misuse.
pub fn check_held_send(qp: &Qp, call: &str) {
    if settings::is_checking() && !settings::is_roce() && qp.queue_pair().holds_a_send() {
        check::report(call, format_args!("a Send found no receive on queue pair {}", qp.number));
    }
}

pub fn on_bare_connected(id: &Id) {
    let info = id.state().bare.as_ref().and_then(|bare| bare.info());
    info.inspect(|info| id.on_connected(info));
}

pub fn on_bare_closed(id: &Id) {
    let error = id.state().bare.as_ref().and_then(|bare| bare.error());
    id.on_closed(error.as_ref());
}

pub fn on_connected(registry: &mut Registry, qp: &Qp) {
    let Some(info) = qp.queue_pair().info() else { return };
    if outage::is_on() {
        return qp.queue_pair().abort();
    }
    registry.statistics.note_connection(&info);
    direct::stop_connecting(registry, qp);
    if let Some(id) = registry.cm_ids.get(qp) {
        id.on_connected(&info);
    }
}

pub fn on_closed(registry: &mut Registry, qp: &Arc<Qp>) {
    let error = qp.queue_pair().error();
    let is_direct = qp.is_direct.load(Ordering::Relaxed);
    if is_direct {
        direct::on_closed(registry, qp);
    }
    let raise = |event| qp.pd.events.push(&qp.owner, (event, Pointer(qp.public().cast())));
    let was_asked = qp.state.load(Ordering::Relaxed) == IBV_QPS_ERR;
    let id = registry.cm_ids.get(qp);
    if let Some(error) = error.as_ref().filter(|_| !was_asked) {
        // Peers that reset, and rejections, are part of normal running.
        if !matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::Rejected) {
            log_once(error.to_string());
        }
        event_for(error, is_direct).inspect(|&event| raise(event));
    }
    qp.owes_last_wqe.store(qp.srq.is_some(), Ordering::Relaxed);
    if !is_direct {
        qp.report_last_wqe();
    }
    direct::stop_connecting(registry, qp);
    if let Some(id) = id
        && (was_asked || !disconnect::defer(registry, qp))
    {
        id.on_closed(error.as_ref());
    }
}
