//! Connections without rdma_cm, between two ends of ours.
//!
//! A GID is an IP address, and a queue pair's number names a TCP port. When `ibv_modify_qp` names the
//! peer, the end with the lower number listens, and the other connects, again and again until it is
//! accepted. It is an ordinary MPA connection, whose private data names both queue pairs.
//!
//! These programs are written for InfiniBand or RoCE, and count on two things that iWARP does not
//! give. Work that has completed has been placed, so the peer confirms each that is signalled. And a
//! peer that leaves goes unnoticed, so the receives that its close flushes are withheld, until a send
//! fails or the program seems to be waiting for that peer.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use placewire::{ConnectionRequest, Endpoint, Handshake};

use crate::abi::call::{Result, lock};
use crate::log::log_once;
use crate::objects::address::Path;
use crate::objects::device::MAX_READ_DEPTH;
use crate::objects::numbers::address_of;
use crate::objects::queue_pair::{PendingConnection, Qp};
use crate::objects::registry::{DeferredFlush, Registry};
use crate::objects::status::{QpRecord, is_the_peers};
use crate::sys::*;
use crate::timing::{PEER_CHECK, PEER_TIMEOUT};

pub const KEY: [u8; 4] = *b"pwqp";

fn handshake(path: Path) -> Handshake {
    let depth = MAX_READ_DEPTH.into();
    Handshake::new().extensions().read_depths(depth, depth).traffic_class(path.traffic_class)
}

pub fn connect(
    endpoint: &Endpoint,
    registry: &mut Registry,
    qp: &Arc<Qp>,
    attributes: &ibv_qp_attr,
) -> Result {
    let (path, number) = (Path::new(&attributes.ah_attr)?, attributes.dest_qp_num);
    let peer = address_of(path.peer, number)
        .and_then(|peer| address_of(path.ours, qp.number).map(|_| peer))?;
    let order = (qp.number, path.ours.ip()).cmp(&(number, path.peer.ip()));
    if order.is_le() {
        registry.numbers.listen(endpoint, qp.number, Some(path.ours))?;
    }
    if order.is_eq() {
        let twin = qp.pd.domain.queue_pair(qp.options.clone())?;
        lock(&qp.send_cq.records).insert(twin.id(), QpRecord { number, ..QpRecord::default() });
        qp.queue_pair.write().unwrap_or_else(PoisonError::into_inner).twin = Some(twin);
    }
    let ends = qp.queue_pair();
    if order.is_ge() {
        let names = [KEY, qp.number.to_be_bytes(), number.to_be_bytes()].concat();
        let handshake = handshake(path).private_data(names).source(path.ours);
        ends.sender().start_connect(peer, handshake.retry_until_accepted())?;
    }
    qp.update_records(&ends, |it| (it.withheld, it.counts_retries) = (Some(Vec::new()), true));
    qp.is_direct.store(true, Ordering::Relaxed);
    qp.confirms.store(true, Ordering::Relaxed);
    lock(&qp.link).pending = Some(PendingConnection { path, number, sending_since: None });
    registry.connecting.insert(qp.number, Arc::downgrade(qp));
    Ok(())
}

/// Accepts the peer that the program named, and rejects anyone else.
pub fn accept(registry: &mut Registry, qp: &Qp, request: ConnectionRequest, from: u32) {
    let named = lock(&qp.link).pending.as_ref().map(|pending| (pending.path, pending.number));
    let Some((path, number)) = named else { return };
    let info = request.info();
    if (info.local.ip(), info.remote.ip(), from) == (path.ours.ip(), path.peer.ip(), number)
        && request.accept(&qp.queue_pair(), handshake(path)).is_ok()
    {
        stop_connecting(registry, qp);
    }
}

pub fn stop_connecting(registry: &mut Registry, qp: &Qp) {
    lock(&qp.link).pending = None;
    registry.connecting.remove(&qp.number);
}

pub fn on_closed(registry: &mut Registry, qp: &Arc<Qp>) {
    let delivered = (qp.receive_cq.delivered.load(Ordering::Relaxed), Instant::now());
    registry
        .deferred_flushes
        .insert(qp.number, DeferredFlush { qp: Arc::downgrade(qp), delivered });
}

/// Whether on InfiniBand it would not be in error yet, though its connection may have ended.
pub fn withholds_flushes(qp: &Qp) -> bool {
    let ends = qp.queue_pair();
    let records = lock(&qp.send_cq.records);
    let is_sound = |record: &QpRecord| record.withheld.is_some() && !record.has_failed_a_send;
    ends.both().all(|end| {
        records.get(&end.id()).is_some_and(is_sound)
            && end.error().as_ref().is_none_or(is_the_peers)
    })
}

/// Posts the withheld receives again, which flushes them and wakes whoever waits.
pub fn release_flushes(qp: &Qp) {
    let queue_pair = qp.queue_pair();
    for cq in [&qp.send_cq, &qp.receive_cq] {
        let mut records = lock(&cq.records);
        let withheld = records.get_mut(&queue_pair.id()).and_then(|record| record.withheld.take());
        for id in withheld.into_iter().flatten() {
            // A closed queue pair takes any number.
            let _ = queue_pair.post_receive(id, ());
        }
    }
}

/// Does what is due, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    time_out_sends(registry);
    registry.deferred_flushes.retain(|_, DeferredFlush { qp, delivered }| {
        let Some(qp) = qp.upgrade() else { return false };
        let count = qp.receive_cq.delivered.load(Ordering::Relaxed);
        if count != delivered.0 {
            *delivered = (count, Instant::now());
        }
        // Shared receives are never flushed, so no wait for them can be ended.
        let may_wait = qp.srq.is_some() || delivered.1.elapsed() < PEER_TIMEOUT;
        let stays_withheld = may_wait && withholds_flushes(&qp);
        if !stays_withheld {
            release_flushes(&qp);
            qp.report_last_wqe();
        }
        stays_withheld
    });
    (!registry.connecting.is_empty() || !registry.deferred_flushes.is_empty()).then_some(PEER_CHECK)
}

/// Fails sends that have waited too long, as an adapter's retries would.
fn time_out_sends(registry: &Registry) {
    for qp in registry.connecting.values().filter_map(|qp| qp.upgrade()) {
        if let Some(pending) = &mut lock(&qp.link).pending
            && qp.has_sent.load(Ordering::Relaxed)
            && pending.sending_since.get_or_insert_with(Instant::now).elapsed() > PEER_TIMEOUT
        {
            let (ip, number) = (pending.path.peer.ip(), pending.number);
            log_once(format!("queue pair {number} at {ip} never became ready for ours"));
            qp.queue_pair().both().for_each(|end| end.abort());
        }
    }
}
