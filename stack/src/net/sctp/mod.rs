//! The kernel's SCTP sockets under [`crate::iwarp::sctp`].
//!
//! A listener has one socket for all its peers. An outgoing association has a socket of its own,
//! and carries every connection to its peer.

mod addresses;
mod input;
mod open;
mod output;

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use placewire_sys::Time;
use placewire_sys::sctp::{self, AssociationId, HEARTBEAT_PERIOD};
use rustc_hash::FxHashMap;
use slab::Slab;

pub(crate) use self::open::{assess, is_loaded};
use super::channel::{SessionId, Signal};
use crate::iwarp::sctp::{Association, Budget, Flight, Pause, SctpLayer};
use crate::stream::StreamError;
use crate::{ConnectionInfo, PathInfo, TransportChoice};

/// How many looks the timeout is cut into.
const LOOKS: u32 = 8;

/// A socket.
struct Port {
    socket: sctp::Socket,
    /// What it was bound to, or made for.
    local: SocketAddr,
    choice: TransportChoice,
    purpose: Purpose,
    /// The host's addresses when it was opened.
    host: Vec<IpAddr>,
    peers: FxHashMap<AssociationId, usize>,
    /// The association that has just come up, and its streams. Its adaptation has to come next.
    newcomer: Option<(usize, u16)>,
    /// It is on the list of sockets to read.
    is_readable: bool,
    /// How often it has been read to its end.
    emptied: u64,
    pause: Pause,
    /// The free part of its send buffer, and how much may be sent before that is read again.
    free_space: usize,
    unchecked_space: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// For the listener with this key.
    Listening(usize),
    /// Its listener is gone, and it serves the connections that remain.
    Retired,
    /// For the one association with this key.
    Dialled(usize),
}

/// An association, and its place in the kernel.
struct Peer {
    association: Association,
    /// Its socket, until it has ended.
    port: Option<usize>,
    /// An outgoing association has none before it is up.
    id: Option<AssociationId>,
    local: SocketAddr,
    remote: SocketAddr,
    choice: TransportChoice,
    flight: Flight,
    /// The start of a message that the kernel delivers in parts.
    partial: Vec<u8>,
    /// It is on the list of associations to attend to.
    is_touched: bool,
    idle_since: Option<Time>,
    /// The kernel's count of its packets, and for how many looks that has stood still.
    packets: u64,
    silent_looks: u32,
}

impl Peer {
    fn new(association: Association, port: usize, remote: SocketAddr, of: &Port) -> Self {
        Self {
            association,
            port: Some(port),
            id: None,
            local: of.local,
            remote,
            choice: of.choice.clone(),
            flight: Flight::default(),
            partial: Vec::new(),
            is_touched: false,
            idle_since: None,
            packets: 0,
            silent_looks: 0,
        }
    }
}

pub(super) struct Sctp {
    timeout: Duration,
    allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    ports: Slab<Port>,
    peers: Slab<Peer>,
    /// The outgoing associations, by the peer's address and the source that they are held to.
    dialled: FxHashMap<(SocketAddr, Option<IpAddr>), Vec<usize>>,
    /// Sockets that may have become useless.
    spent: Vec<usize>,
    readable: VecDeque<usize>,
    touched: Vec<usize>,
    /// Associations to attend to again at `retry_at`, since no event will ask for it.
    deferred: Vec<usize>,
    retry_at: Time,
    /// Listeners' associations that have no connection, oldest first.
    idle: BTreeSet<(Time, usize)>,
    look_at: Time,
    budget: Budget,
    buffer: Vec<u8>,
}

impl Sctp {
    pub(super) fn new(
        timeout: Duration,
        allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    ) -> Self {
        Self {
            timeout,
            allows,
            ports: Slab::new(),
            peers: Slab::new(),
            dialled: FxHashMap::default(),
            spent: Vec::new(),
            readable: VecDeque::new(),
            touched: Vec::new(),
            deferred: Vec::new(),
            retry_at: Time::NEVER,
            idle: BTreeSet::new(),
            look_at: Time::NEVER,
            budget: Budget::default(),
            buffer: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        !(self.ports.is_empty() && self.peers.is_empty())
    }

    #[inline(never)]
    pub(super) fn layer(&mut self, id: SessionId) -> SctpLayer<'_> {
        self.touch(id.peer).layer(id.session)
    }

    pub(super) fn set_token(&mut self, id: SessionId, token: u64) {
        self.peers[id.peer].association.set_token(id.session, token);
    }

    pub(super) fn release(&mut self, id: SessionId) {
        self.touch(id.peer).release(id.session);
    }

    pub(super) fn abort(&mut self, id: SessionId) {
        self.touch(id.peer).abort(id.session);
    }

    pub(super) fn describe(&self, id: SessionId, info: &mut ConnectionInfo) {
        let Peer { port: Some(port), id: Some(id), .. } = self.peers[id.peer] else { return };
        let socket = &self.ports[port].socket;
        info.retransmissions = socket.statistics(id).map_or(0, |counts| counts.retransmissions);
        let path = |remote| PathInfo { local: None, remote, is_up: socket.is_path_up(id, remote) };
        info.paths = socket.peer_addresses(id).into_iter().flatten().map(path).collect();
    }

    pub(super) fn free_spare_memory(&mut self) {
        for (_, peer) in &mut self.peers {
            peer.association.free_spare_memory();
            peer.partial.shrink_to_fit();
        }
    }

    /// When there is something to do even if nothing arrives.
    #[inline]
    pub(super) fn deadline(&self) -> Time {
        match (self.is_in_use(), self.readable.is_empty()) {
            (false, _) => Time::NEVER,
            (true, true) => self.look_at.min(self.retry_at),
            (true, false) => Time::default(),
        }
    }

    /// Has the next [`Sctp::transmit`] attend to the association.
    fn touch(&mut self, key: usize) -> &mut Association {
        let peer = &mut self.peers[key];
        if !std::mem::replace(&mut peer.is_touched, true) {
            self.touched.push(key);
        }
        &mut peer.association
    }

    fn signal_news(&mut self, key: usize, signals: &mut VecDeque<Signal>) {
        signals.extend(self.peers[key].association.take_woken().map(Signal::Ready));
    }

    /// Even an idle peer answers heartbeats, so a shorter limit would end healthy associations.
    fn look_interval(&self) -> Duration {
        self.timeout.max(2 * HEARTBEAT_PERIOD) / LOOKS
    }

    /// Ends the associations that have been silent, or have had no connection, for the timeout.
    /// The kernel's own limit is a count of errors, which passes faster the more paths there are.
    fn look(&mut self, now: Time) {
        self.look_at = if self.peers.is_empty() { Time::NEVER } else { now + self.look_interval() };
        let mut silent = Vec::new();
        for (key, peer) in &mut self.peers {
            peer.association.free_idle_inboxes();
            let (Some(port), Some(id)) = (peer.port, peer.id) else { continue };
            let counts = self.ports[port].socket.statistics(id);
            // The association is gone, but its last data and the news of its end may still wait.
            if counts.is_err() && self.ports[port].is_readable {
                continue;
            }
            let packets = counts.map_or(peer.packets, |counts| counts.packets_received);
            let is_silent = std::mem::replace(&mut peer.packets, packets) == packets;
            peer.silent_looks = if is_silent { peer.silent_looks + 1 } else { 0 };
            // The last packet came up to a look before the count began.
            if peer.silent_looks >= LOOKS - 1 {
                silent.push(key);
            }
        }
        silent.into_iter().for_each(|key| self.break_off(key, StreamError::TimedOut));
        while let Some(&(_, key)) = self.idle.first().filter(|idle| now >= idle.0 + self.timeout) {
            self.break_off(key, StreamError::TimedOut);
        }
    }

    /// Sends an ABORT, and fails the association's sessions with `error`.
    fn break_off(&mut self, key: usize, error: StreamError) {
        self.close(key, false);
        self.peers[key].association.lose(error);
    }

    fn close(&mut self, key: usize, is_graceful: bool) {
        if let Peer { port: Some(port), id: Some(id), .. } = self.peers[key] {
            // It fails only if the association is gone already.
            let _ = self.ports[port].socket.close(id, is_graceful);
        }
        self.detach(key);
    }

    /// Takes an association that has ended from its socket. Its sessions' owners may outlive it.
    fn detach(&mut self, key: usize) {
        self.touch(key);
        self.set_idle(key, None);
        let peer = &mut self.peers[key];
        let Some(port_key) = peer.port.take() else { return };
        let port = &mut self.ports[port_key];
        if let Some(id) = peer.id {
            port.peers.remove(&id);
        }
        port.newcomer.take_if(|newcomer| newcomer.0 == key);
        if let Purpose::Dialled(_) = port.purpose {
            port.purpose = Purpose::Retired;
            self.dialled.retain(|_, keys| {
                keys.retain(|&other| other != key);
                !keys.is_empty()
            });
        }
        self.spent.push(port_key);
    }

    fn set_idle(&mut self, key: usize, since: Option<Time>) {
        if let Some(before) = std::mem::replace(&mut self.peers[key].idle_since, since) {
            self.idle.remove(&(before, key));
        }
        self.idle.extend(since.map(|since| (since, key)));
    }
}
