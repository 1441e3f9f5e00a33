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
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use placewire::{Error, Handshake, Listener};

use crate::addresses::with_scope;
use crate::call::{Failure, Result, lock};
use crate::device::{MAX_READ_DEPTH, PORT, gid_at};
use crate::queue_pair::Qp;
use crate::report;
use crate::runtime::{self, Registry};
use crate::status::Verdict;
use crate::sys::*;

/// How long a posted send waits for a peer that has not named us in turn, and a completion queue
/// stays empty before it tells of a peer that has left.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// A queue pair's wait for its peer.
pub struct Meeting {
    peer: SocketAddr,
    listener: Option<Listener>,
    sending_since: Option<Instant>,
}

/// A queue pair whose peer has left.
pub struct Bereft {
    qp: Weak<Qp>,
    /// How many completions its receives' queue had delivered, and since when.
    delivered: (usize, Instant),
}

fn introduction(from: u32, to: u32) -> Vec<u8> {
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

pub fn meet(registry: &mut Registry, qp: &Arc<Qp>, attributes: &ibv_qp_attr) -> Result {
    let (ours, peer) = ends(qp, attributes)?;
    for cq in [&qp.send_cq, &qp.receive_cq] {
        if let Some(source) = lock(&cq.sources).get_mut(&qp.queue_pair().id()) {
            source.withheld = Some(Vec::new());
        }
    }
    let listener = match (ours.port(), ours.ip()).cmp(&(peer.port(), peer.ip())) {
        std::cmp::Ordering::Equal => {
            return Err(Failure::unsupported("a queue pair that is its own peer"));
        }
        std::cmp::Ordering::Less => {
            let listener = runtime::get()?.endpoint.listen(ours)?;
            registry.expectant.insert(listener.id(), Arc::downgrade(qp));
            Some(listener)
        }
        std::cmp::Ordering::Greater => {
            let mut source = ours;
            source.set_port(0);
            let handshake = handshake()
                .private_data(introduction(qp.number, peer.port().into()))
                .source(source)
                .retry_refused(Duration::MAX);
            qp.queue_pair().start_connect(peer, handshake)?;
            None
        }
    };
    qp.is_direct.store(true, Ordering::Relaxed);
    lock(&qp.link).meeting = Some(Meeting { peer, listener, sending_since: None });
    registry.unmet.insert(qp.number, Arc::downgrade(qp));
    Ok(())
}

/// Accepts the peer that the program named, and rejects anyone else.
pub fn take_requests(registry: &mut Registry, qp: &Qp) {
    let link = lock(&qp.link);
    let Some(Meeting { peer, listener: Some(listener), .. }) = &link.meeting else { return };
    let expected = introduction(peer.port().into(), qp.number);
    let has_met = std::iter::from_fn(|| listener.poll()).any(|request| {
        let info = request.info();
        info.remote.ip() == peer.ip()
            && info.private_data == expected
            && request.accept(&qp.queue_pair(), handshake()).is_ok()
    });
    drop(link);
    if has_met {
        end_meeting(registry, qp);
    }
}

pub fn end_meeting(registry: &mut Registry, qp: &Qp) {
    let Some(meeting) = lock(&qp.link).meeting.take() else { return };
    registry.unmet.remove(&qp.number);
    if let Some(listener) = meeting.listener {
        registry.expectant.remove(&listener.id());
    }
}

pub fn on_closed(registry: &mut Registry, qp: &Arc<Qp>, error: Option<&Error>) {
    if error.is_some() {
        return show_flushes(qp);
    }
    let delivered = (qp.receive_cq.delivered.load(Ordering::Relaxed), Instant::now());
    registry.bereft.insert(qp.number, Bereft { qp: Arc::downgrade(qp), delivered });
}

pub fn hides_its_end(qp: &Qp) -> bool {
    let queue_pair = qp.queue_pair();
    let sources = lock(&qp.send_cq.sources);
    let source = sources.get(&queue_pair.id()).filter(|_| queue_pair.error().is_none());
    source.is_some_and(|source| source.withheld.is_some() && !source.misses_peer)
}

/// Posts the withheld receives again, which flushes them and wakes whoever waits.
pub fn show_flushes(qp: &Qp) {
    let queue_pair = qp.queue_pair();
    for cq in [&qp.send_cq, &qp.receive_cq] {
        let mut sources = lock(&cq.sources);
        let withheld = sources.get_mut(&queue_pair.id()).and_then(|source| source.withheld.take());
        for id in withheld.into_iter().flatten() {
            // A closed queue pair takes any number.
            let _ = queue_pair.post_receive(id, ());
        }
    }
}

/// Does what is due, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    give_up_on_absent_peers(registry);
    registry.bereft.retain(|_, Bereft { qp, delivered }| {
        let Some(qp) = qp.upgrade() else { return false };
        let count = qp.receive_cq.delivered.load(Ordering::Relaxed);
        if count != delivered.0 {
            *delivered = (count, Instant::now());
        }
        let stays_hidden = hides_its_end(&qp) && delivered.1.elapsed() < PATIENCE;
        if !stays_hidden {
            show_flushes(&qp);
        }
        stays_hidden
    });
    (!registry.unmet.is_empty() || !registry.bereft.is_empty()).then_some(LOOK_INTERVAL)
}

/// Fails sends that have waited too long, as an adapter's retries would.
fn give_up_on_absent_peers(registry: &Registry) {
    for qp in registry.unmet.values().filter_map(|qp| qp.upgrade()) {
        if let Some(meeting) = &mut lock(&qp.link).meeting
            && qp.has_sent.load(Ordering::Relaxed)
            && meeting.sending_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
        {
            let (ip, number) = (meeting.peer.ip(), meeting.peer.port());
            report::say_once(format!("queue pair {number} at {ip} never became ready for ours"));
            qp.condemn(&qp.queue_pair(), Verdict { work: None, status: IBV_WC_RETRY_EXC_ERR });
        }
    }
}
