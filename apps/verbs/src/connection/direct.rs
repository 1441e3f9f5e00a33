//! Connections without rdma_cm, between two ends of ours.
//!
//! A GID is an IP address, and a queue pair's number is a TCP port that it holds. When
//! `ibv_modify_qp` names the peer, the end with the lower number listens on its port, and the other
//! connects, again and again until that listener is there. It is an ordinary MPA connection, whose
//! private data names both queue pairs.
//!
//! These programs are written for InfiniBand or RoCE, and count on two things that iWARP does not
//! give. A Write that has completed has been placed, so an empty Read follows each signalled one.
//! And a peer that leaves goes unnoticed, so the receives that its close flushes are withheld,
//! until a send fails or the program seems to be waiting for that peer.

use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use placewire::{Endpoint, Error, Handshake};

use crate::abi::call::{Failure, Result, lock};
use crate::addresses::with_scope;
use crate::log::log_once;
use crate::objects::device::{MAX_READ_DEPTH, PORT, gid_at};
use crate::objects::queue_pair::{PendingConnection, Qp};
use crate::objects::registry::{DeferredFlush, Registry};
use crate::objects::status::SendError;
use crate::sys::*;
use crate::timing::{PEER_CHECK, PEER_TIMEOUT};

fn private_data(from: u32, to: u32) -> Vec<u8> {
    [*b"pwqp", from.to_be_bytes(), to.to_be_bytes()].concat()
}

fn handshake() -> Handshake {
    Handshake::new().read_depths(MAX_READ_DEPTH.into(), MAX_READ_DEPTH.into())
}

/// Our address and the peer's.
fn ends(qp: &Qp, attributes: &ibv_qp_attr) -> Result<(SocketAddr, SocketAddr)> {
    let invalid = |note: String| Failure::noted(libc::EINVAL, note);
    let ibv_ah_attr { grh, is_global, .. } = attributes.ah_attr;
    // SAFETY: both forms of a GID are plain bytes.
    let gid = Ipv6Addr::from(unsafe { grh.dgid.raw });
    if is_global == 0 || gid.is_unspecified() {
        return Err(invalid(
            "Ethernet has no LIDs, so name the peer by its GID (often -g 0)".into(),
        ));
    }
    let port = |number: u32| {
        let note = || format!("queue pair {number} was not made by placewire's ibv_create_qp");
        u16::try_from(number).ok().filter(|&port| port != 0).ok_or_else(|| invalid(note()))
    };
    let empty = || invalid(format!("GID {} is empty; see `ibv_devinfo -v`", grh.sgid_index));
    let local = gid_at(PORT.into(), grh.sgid_index.into())?.ok_or_else(empty)?;
    let mut ours = local.address;
    ours.set_port(port(qp.number)?);
    let peer = SocketAddr::new(gid.to_canonical(), port(attributes.dest_qp_num)?);
    if peer.is_ipv4() != ours.is_ipv4() {
        return Err(invalid(format!("our GID {} cannot reach {}", ours.ip(), peer.ip())));
    }
    Ok((ours, with_scope(peer, local.interface)))
}

pub fn connect(
    endpoint: &Endpoint,
    registry: &mut Registry,
    qp: &Arc<Qp>,
    attributes: &ibv_qp_attr,
) -> Result {
    let (ours, peer) = ends(qp, attributes)?;
    for cq in [&qp.send_cq, &qp.receive_cq] {
        if let Some(record) = lock(&cq.records).get_mut(&qp.queue_pair().id()) {
            record.withheld = Some(Vec::new());
        }
    }
    let listener = match (ours.port(), ours.ip()).cmp(&(peer.port(), peer.ip())) {
        std::cmp::Ordering::Equal => {
            return Err(Failure::unsupported("a queue pair that is its own peer"));
        }
        std::cmp::Ordering::Less => {
            let listener = endpoint.listen(ours)?;
            registry.direct_listeners.insert(listener.id(), Arc::downgrade(qp));
            Some(listener)
        }
        std::cmp::Ordering::Greater => {
            let mut source = ours;
            source.set_port(0);
            let handshake = handshake()
                .private_data(private_data(qp.number, peer.port().into()))
                .source(source)
                .retry_refused(Duration::MAX);
            qp.queue_pair().start_connect(peer, handshake)?;
            None
        }
    };
    qp.is_direct.store(true, Ordering::Relaxed);
    lock(&qp.link).pending = Some(PendingConnection { peer, listener, sending_since: None });
    registry.connecting.insert(qp.number, Arc::downgrade(qp));
    Ok(())
}

/// Accepts the peer that the program named, and rejects anyone else.
pub fn take_requests(registry: &mut Registry, qp: &Qp) {
    let link = lock(&qp.link);
    let Some(PendingConnection { peer, listener: Some(listener), .. }) = &link.pending else {
        return;
    };
    let expected = private_data(peer.port().into(), qp.number);
    let has_accepted = std::iter::from_fn(|| listener.poll()).any(|request| {
        let info = request.info();
        info.remote.ip() == peer.ip()
            && info.private_data == expected
            && request.accept(&qp.queue_pair(), handshake()).is_ok()
    });
    drop(link);
    if has_accepted {
        stop_connecting(registry, qp);
    }
}

pub fn stop_connecting(registry: &mut Registry, qp: &Qp) {
    let Some(pending) = lock(&qp.link).pending.take() else { return };
    registry.connecting.remove(&qp.number);
    if let Some(listener) = pending.listener {
        registry.direct_listeners.remove(&listener.id());
    }
}

pub fn on_closed(registry: &mut Registry, qp: &Arc<Qp>, error: Option<&Error>) {
    if error.is_some() {
        return release_flushes(qp);
    }
    let delivered = (qp.receive_cq.delivered.load(Ordering::Relaxed), Instant::now());
    registry
        .deferred_flushes
        .insert(qp.number, DeferredFlush { qp: Arc::downgrade(qp), delivered });
}

pub fn withholds_flushes(qp: &Qp) -> bool {
    let queue_pair = qp.queue_pair();
    let records = lock(&qp.send_cq.records);
    let record = records.get(&queue_pair.id()).filter(|_| queue_pair.error().is_none());
    record.is_some_and(|record| record.withheld.is_some() && !record.has_failed_a_send)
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
        let stays_withheld = withholds_flushes(&qp) && delivered.1.elapsed() < PEER_TIMEOUT;
        if !stays_withheld {
            release_flushes(&qp);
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
            let (ip, number) = (pending.peer.ip(), pending.peer.port());
            log_once(format!("queue pair {number} at {ip} never became ready for ours"));
            qp.abort_with(&qp.queue_pair(), SendError { work: None, status: IBV_WC_RETRY_EXC_ERR });
        }
    }
}
