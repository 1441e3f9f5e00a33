//! Reading the SCTP sockets, and passing each message to its association.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

use placewire_sys::Time;
use placewire_sys::sctp::{AssociationId, Message};

use super::addresses::nearest;
use super::{Peer, Port, Purpose, Sctp, SessionId};
use crate::error::Violation;
use crate::iwarp::sctp::Association;
use crate::iwarp::wire::chunk::ADAPTATION;
use crate::iwarp::wire::startup::Side;
use crate::net::Signal;
use crate::stream::StreamError;

/// How much one round reads from a socket, so that the sessions deliver in between.
const BATCH_MESSAGES: usize = 64;
const BATCH_BYTES: usize = 128 << 10;

/// The most user data in one chunk, which is all that a DDP segment may take (RFC 5043 §4).
const MAX_MESSAGE: usize = 65_535;

/// It also holds any notification, which may quote a chunk.
const BUFFER_LEN: usize = 2 * MAX_MESSAGE;

/// How many of a peer's addresses get heartbeats, and so may carry data.
const MAX_PATHS: usize = 16;

impl Sctp {
    /// Takes in an edge that epoll reported.
    pub(in crate::net) fn note_readable(&mut self, key: usize) {
        let port = self.ports.get_mut(key);
        if port.is_some_and(|port| !std::mem::replace(&mut port.is_readable, true)) {
            self.readable.push_back(key);
        }
    }

    /// Takes in one batch from each socket. True if anything came.
    pub(in crate::net) fn receive(&mut self, now: Time, signals: &mut VecDeque<Signal>) -> bool {
        let busy = !self.readable.is_empty();
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.resize(BUFFER_LEN, 0);
        for _ in 0..self.readable.len() {
            let Some(key) = self.readable.pop_front() else { break };
            if self.lets_catch_up(now, key) || self.read(key, &mut buffer, signals) {
                self.readable.push_back(key);
            } else {
                self.ports[key].is_readable = false;
            }
        }
        self.buffer = buffer;
        if self.look_at == Time::NEVER && !self.peers.is_empty() {
            self.look_at = now + self.look_interval();
        } else if now >= self.look_at {
            self.look(now);
        }
        for at in 0..self.touched.len() {
            self.signal_news(self.touched[at], signals);
        }
        busy
    }

    fn lets_catch_up(&mut self, now: Time, key: usize) -> bool {
        let Port { pause, peers, socket, .. } = &mut self.ports[key];
        // The news of a new peer waits behind the data, so the kernel is asked.
        pause.holds(now, || {
            peers.len() == 1
                && peers.values().all(|&peer| !self.peers[peer].association.is_shared())
                && socket.association_count().is_ok_and(|count| count <= 1)
        })
    }

    /// True if the socket may hold more.
    fn read(&mut self, port: usize, buffer: &mut [u8], signals: &mut VecDeque<Signal>) -> bool {
        let (mut bytes, mut failures) = (0, 0);
        for _ in 0..BATCH_MESSAGES {
            let received = self.ports[port].socket.receive(buffer);
            let is_empty = matches!(&received, Err(e) if e.kind() == io::ErrorKind::WouldBlock);
            if let Some((key, streams)) = self.ports[port].newcomer.take() {
                let announcement = self.peers[key].id.zip(Some(Message::Adaptation(ADAPTATION)));
                if received.as_ref().ok() == announcement.as_ref() {
                    self.establish(key, streams);
                } else {
                    self.break_off(key, StreamError::Sctp(Violation::NoAdaptation));
                }
            }
            match received {
                Ok((id, Message::Data { stream, protocol, len, is_whole })) => {
                    if let Some(&key) = self.ports[port].peers.get(&id) {
                        let data = &buffer[..len];
                        signals.extend(self.take_data(key, (stream, protocol), data, is_whole));
                    }
                    bytes += len;
                }
                Ok((id, notification)) => self.take_notification(port, id, notification),
                Err(_) if is_empty => {
                    self.ports[port].emptied += 1;
                    return false;
                }
                Err(_) => failures += 1,
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        failures < BATCH_MESSAGES
    }

    fn take_data(
        &mut self,
        key: usize,
        (stream, protocol): (u16, u32),
        data: &[u8],
        is_whole: bool,
    ) -> Option<Signal> {
        self.touch(key);
        let Peer { association, partial, port, .. } = &mut self.peers[key];
        let port = (*port)?;
        if partial.len() + data.len() > MAX_MESSAGE {
            self.break_off(key, StreamError::Sctp(Violation::Length));
            return None;
        }
        if !is_whole || !partial.is_empty() {
            partial.extend_from_slice(data);
        }
        let session = match (is_whole, partial.is_empty()) {
            (false, _) => None,
            (true, true) => association.receive(stream, protocol, data),
            (true, false) => association.receive(stream, protocol, &std::mem::take(partial)),
        }?;
        let Some(listener) = self.listener_of(port) else {
            self.peers[key].association.release(session);
            return None;
        };
        self.set_idle(key, None);
        Some(Signal::Accepted { listener, channel: self.channel(SessionId { peer: key, session }) })
    }

    /// A peer knows nothing of a listener that has taken the place of the one that it came by.
    fn listener_of(&self, key: usize) -> Option<usize> {
        let port = &self.ports[key];
        std::iter::once(port).chain(self.ports.iter().map(|(_, other)| other)).find_map(|other| {
            match other.purpose {
                Purpose::Listening(listener) if other.local == port.local => Some(listener),
                _ => None,
            }
        })
    }

    fn take_notification(&mut self, port: usize, id: AssociationId, message: Message) {
        let known = self.ports[port].peers.get(&id).copied();
        let key = match (known, self.ports[port].purpose, message) {
            (None, Purpose::Dialled(key), _) => Some(key),
            (None, _, Message::Up { peer, .. }) => self.admit(port, id, peer),
            _ => known,
        };
        let Some(key) = key else { return };
        match message {
            Message::Up { streams, .. } if known.is_none() => {
                self.peers[key].id = Some(id);
                self.ports[port].peers.insert(id, key);
                self.ports[port].newcomer = Some((key, streams));
            }
            Message::Dry => self.take_dry(key),
            Message::ShutDown => {
                self.detach(key);
                self.peers[key].association.shut_down();
            }
            Message::Refused => self.break_off(key, StreamError::Refused),
            // A second handshake has replaced the first (RFC 9260 §5.2.4).
            Message::Lost | Message::Up { .. } => self.break_off(key, StreamError::Reset),
            Message::Data { .. } | Message::Adaptation(_) | Message::Other => {}
        }
    }

    /// The allow-list is held against the one address that the peer has proved to be its own.
    fn admit(&mut self, key: usize, id: AssociationId, remote: SocketAddr) -> Option<usize> {
        let port = &self.ports[key];
        if port.purpose == Purpose::Retired || !(self.allows)(remote.ip()) {
            let _ = port.socket.close(id, false);
            return None;
        }
        let association = Association::new(Side::Responder, self.budget.clone());
        let mut peer = Peer::new(association, key, remote, port);
        if peer.local.ip().is_unspecified() {
            let ours = port.socket.local_addresses(id).unwrap_or_default();
            peer.local = nearest(&ours, remote).unwrap_or(peer.local);
        }
        Some(self.peers.insert(peer))
    }

    fn establish(&mut self, key: usize, streams: u16) {
        self.touch(key).establish(streams);
        self.read_status(key);
        let Peer { port: Some(port), id: Some(id), remote, .. } = self.peers[key] else { return };
        let port = &self.ports[port];
        // Two hosts may share an address, such as a container bridge's. A heartbeat to it would
        // reach our own kernel, whose answer is an ABORT.
        let ours = port.socket.local_addresses(id).unwrap_or_default();
        let is_ours = |ip| port.host.contains(&ip) || ours.iter().any(|own| own.ip() == ip);
        let theirs = port.socket.peer_addresses(id).unwrap_or_default();
        let others = theirs.into_iter().filter(|&other| other != remote && !is_ours(other.ip()));
        for address in std::iter::once(remote).chain(others).take(MAX_PATHS) {
            // It fails only if the association is gone already.
            let _ = port.socket.probe(id, address);
        }
    }
}
