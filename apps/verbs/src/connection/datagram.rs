//! UD queue pairs, between two ends of ours. docs/extensions.md has the format.
//!
//! A sender keeps a connection, a link, to each queue pair that it sends to, and each datagram is a
//! Send on it. Whatever goes wrong with a link only loses datagrams, and the next one makes a new link.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use placewire::{Access, Buffer, ConnectionRequest, Endpoint, ErrorKind, Handshake};
use placewire::{QueuePair, QueuePairOptions, State, Work};

use crate::abi::call::{INVALID, Result, lock};
use crate::log::log_once;
use crate::objects::address::Path;
use crate::objects::datagrams::{Datagrams, Destination, Link};
use crate::objects::numbers::address_of;
use crate::objects::queue_pair::Qp;
use crate::objects::registry::Registry;
use crate::objects::status::{QpRecord, Source};
use crate::sys::*;
use crate::timing::{DATAGRAM_DRAIN, DATAGRAM_WAIT, SHORT_CHECK};

pub const KEY: [u8; 4] = *b"pwud";
pub const HEADER_LEN: usize = size_of::<ibv_grh>();

/// How many datagrams wait for one link.
const DEPTH: usize = 1024;

/// What RoCE v2 leaves at the start of a receive: an IPv6 header, or zeros and an IPv4 header.
pub fn header(Path { ours, peer, traffic_class }: Path, payload_len: usize) -> [u8; HEADER_LEN] {
    const UDP: u8 = 17;
    const HOPS: u8 = 64;
    // With the headers of UDP and InfiniBand, and the invariant CRC.
    let (mut header, len) = ([0; HEADER_LEN], payload_len.next_multiple_of(4) as u16 + 32);
    match (ours.ip(), peer.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let ([high, low], ip) = ((len + 20).to_be_bytes(), &mut header[20..]);
            let fields = [0x45, traffic_class, high, low, 0, 0, 0x40, 0, HOPS, UDP, 0, 0];
            ip.copy_from_slice(&[&fields[..], &from.octets(), &to.octets()].concat());
            let sum: u32 =
                ip.as_chunks().0.iter().map(|&it| u32::from(u16::from_be_bytes(it))).sum();
            ip[10..12].copy_from_slice(&(!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes());
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let first = (6 << 28 | u32::from(traffic_class) << 20).to_be_bytes();
            let fields =
                [&first[..], &len.to_be_bytes(), &[UDP, HOPS], &from.octets(), &to.octets()];
            header.copy_from_slice(&fields.concat());
        }
        _ => {}
    }
    header
}

fn add_link(
    registry: &mut Registry,
    (qp, datagrams): (&Arc<Qp>, &Datagrams),
    queue_pair: QueuePair,
    destination: Option<Destination>,
) -> Arc<Link> {
    let (id, mut links) = (queue_pair.id(), lock(&datagrams.links));
    let link = Arc::new(Link { queue_pair, destination, is_congested: AtomicBool::new(false) });
    registry.pairs.insert(id, Arc::downgrade(qp));
    links.by_id.insert(id, Arc::clone(&link));
    links.by_destination.extend(destination.map(|to| (to, Arc::clone(&link))));
    link
}

fn new_queue_pair(qp: &Qp, options: QueuePairOptions) -> Result<QueuePair> {
    let queue_pair = qp.pd.domain.queue_pair(options)?;
    queue_pair.restrict_peer(Access::NONE);
    Ok(queue_pair)
}

/// The link that is open or opening to `destination`, if there is one.
pub fn link_to(datagrams: &Datagrams, destination: &Destination) -> Option<Arc<Link>> {
    let link = lock(&datagrams.links).by_destination.get(destination).cloned();
    link.filter(|link| link.queue_pair.state() != State::Closed)
}

pub fn dial(registry: &mut Registry, number: u32, to: Destination) -> Result<Arc<Link>> {
    let qp = registry.numbers.get(number).ok_or(INVALID)?;
    let datagrams = qp.datagrams.as_ref().ok_or(INVALID)?;
    if let Some(link) = link_to(datagrams, &to) {
        return Ok(link);
    }
    let options = QueuePairOptions::new(&datagrams.lost).send_depth(DEPTH).receive_depth(1);
    let queue_pair = new_queue_pair(&qp, options)?;
    let words = [KEY, number.to_be_bytes(), to.number.to_be_bytes(), to.qkey.to_be_bytes()];
    let handshake = Handshake::new().extensions().read_depths(0, 0).private_data(words.concat());
    let handshake = handshake.source(to.path.ours).traffic_class(to.path.traffic_class);
    queue_pair.start_connect(address_of(to.path.peer, to.number)?, handshake)?;
    Ok(add_link(registry, (&qp, datagrams), queue_pair, Some(to)))
}

/// Waits a little for room, so that a receiver which keeps up loses nothing.
pub fn send(endpoint: &Endpoint, link: &Link, datagram: Vec<u8>, make: impl Fn(Buffer) -> Work) {
    let has_room = || link.queue_pair.send_room() > 0;
    if !has_room() && !link.is_congested.load(Ordering::Relaxed) {
        let until = Instant::now() + DATAGRAM_WAIT;
        while !has_room() && Instant::now() < until {
            if !endpoint.progress() {
                std::thread::yield_now();
            }
        }
    }
    let refusal = link.queue_pair.post(make(datagram.into()).signalled(false)).err();
    link.is_congested.store(refusal.is_some(), Ordering::Relaxed);
    if let Some(refusal) = refusal.filter(|it| it.error().kind() != ErrorKind::QueueFull) {
        log_once(format!("a datagram was dropped: {refusal}"));
    }
    drop(link.queue_pair.reclaim());
}

/// Takes a link from the queue pair `from`, if ours is ready and the Q_Key is right.
pub fn accept(
    registry: &mut Registry,
    qp: &Arc<Qp>,
    request: ConnectionRequest,
    (from, qkey): (u32, u32),
) -> Result {
    let is_ready = matches!(qp.state.load(Ordering::Relaxed), IBV_QPS_RTR..IBV_QPS_ERR);
    let is_right = is_ready && qkey == lock(&qp.link).attributes.qkey;
    let datagrams = qp.datagrams.as_ref().filter(|_| is_right).ok_or(INVALID)?;
    let options = QueuePairOptions::new(&qp.receive_cq.queue).shared_receives(&datagrams.receives);
    let queue_pair = new_queue_pair(qp, options.send_depth(1))?;
    queue_pair.set_receive_wait(DATAGRAM_WAIT);
    queue_pair.take_datagrams();
    let (id, is_ipv4) = (queue_pair.id(), request.info().remote.is_ipv4());
    let source = Some(Source { number: from & 0xff_ffff, is_ipv4, polled: 0, total: None });
    let record = QpRecord { number: qp.number, source, ..QpRecord::default() };
    lock(&qp.receive_cq.records).insert(id, record);
    let link = add_link(registry, (qp, datagrams), queue_pair, None);
    let accepted =
        request.accept(&link.queue_pair, Handshake::new().extensions().read_depths(0, 0));
    Ok(accepted.inspect_err(|_| on_closed(registry, qp, id))?)
}

pub fn on_connected(registry: &mut Registry, qp: &Qp, id: u64) {
    let link = qp.datagrams.as_ref().and_then(|it| lock(&it.links).by_id.get(&id).cloned());
    if let Some(info) = link.and_then(|link| link.queue_pair.info()) {
        registry.statistics.note_connection(&info);
    }
}

pub fn on_closed(registry: &mut Registry, qp: &Qp, id: u64) {
    let Some(datagrams) = &qp.datagrams else { return };
    let mut links = lock(&datagrams.links);
    let Some(link) = links.by_id.remove(&id) else { return };
    registry.pairs.remove(&id);
    registry.statistics.add(&link.queue_pair);
    // A newer link may have taken its place.
    if let Some(to) = link.destination
        && links.by_destination.get(&to).is_some_and(|it| Arc::ptr_eq(it, &link))
    {
        links.by_destination.remove(&to);
    }
    // After this it takes no more receives, so their number is final.
    link.queue_pair.abort();
    while datagrams.lost.poll().is_some() {}
    let total = link.queue_pair.info().map_or(0, |info| info.receives_used);
    let mut records = lock(&qp.receive_cq.records);
    if let Some(record) = records.get_mut(&id) {
        record.source.iter_mut().for_each(|source| source.total = Some(total));
        if record.is_spent() {
            records.remove(&id);
        }
    }
}

/// Ends the links that lead here, or all of them.
pub fn close_links(registry: &mut Registry, qp: &Qp, only_incoming: bool) {
    let Some(datagrams) = &qp.datagrams else { return };
    let links = Vec::from_iter(lock(&datagrams.links).by_id.values().cloned());
    for link in links.iter().filter(|link| link.destination.is_none() || !only_incoming) {
        on_closed(registry, qp, link.queue_pair.id());
    }
}

/// Ends all links, and drops the receives that the program has not polled.
pub fn forget_links(registry: &mut Registry, qp: &Qp) {
    close_links(registry, qp, false);
    if qp.datagrams.is_some() {
        lock(&qp.receive_cq.records).retain(|_, it| it.source.is_none() || it.number != qp.number);
    }
}

/// Gives datagrams whose sends have completed the time to leave.
pub fn drain<'a>(endpoint: &Endpoint, pairs: impl IntoIterator<Item = &'a Qp>) {
    let of_pair = |it: &Datagrams| Vec::from_iter(lock(&it.links).by_destination.values().cloned());
    let links = Vec::from_iter(pairs.into_iter().flat_map(|qp| &qp.datagrams).flat_map(of_pair));
    let until = Instant::now() + DATAGRAM_DRAIN;
    while links.iter().any(|link| link.queue_pair.send_room() < DEPTH) && Instant::now() < until {
        endpoint.progress();
        endpoint.hand_over();
        std::thread::sleep(SHORT_CHECK);
    }
}
