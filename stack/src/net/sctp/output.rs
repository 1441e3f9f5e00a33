//! Handing chunks to the kernel, and closing what is no longer needed.

use std::collections::VecDeque;
use std::os::fd::AsFd;

use placewire_sys::Time;
use placewire_sys::sctp::SendMode;

use super::{Peer, Port, Purpose, Sctp};
use crate::iwarp::sctp::cost;
use crate::iwarp::wire::chunk::SEGMENT;
use crate::net::Signal;
use crate::net::poller::Poller;
use crate::net::timing::RETRY;
use crate::stream::StreamError;

/// How many associations without a connection the listeners keep. Then the oldest makes way.
const MAX_IDLE: usize = 4096;

impl Port {
    /// The most of the send buffer that one association may hold. A stalled peer leaves the others
    /// three quarters of what it found.
    fn share(&mut self) -> usize {
        if self.unchecked_space == 0 {
            self.free_space = self.socket.free_space().unwrap_or(0);
            self.unchecked_space = self.free_space / 16;
        }
        match self.purpose {
            Purpose::Dialled(_) => self.free_space,
            _ => self.free_space / 3,
        }
    }
}

impl Sctp {
    /// Sends what the sessions have queued.
    pub(in crate::net) fn transmit(
        &mut self,
        now: Time,
        poller: &Poller,
        signals: &mut VecDeque<Signal>,
    ) {
        if now >= self.retry_at {
            self.retry_at = Time::NEVER;
            while let Some(key) = self.deferred.pop() {
                if self.peers.contains(key) {
                    self.touch(key);
                }
            }
        }
        while let Some(key) = self.touched.pop() {
            if !self.flush(key) {
                self.retry_at = self.retry_at.min(now + RETRY);
                self.deferred.extend(Some(key).filter(|key| !self.deferred.contains(key)));
            }
            self.settle(now, key);
            self.signal_news(key, signals);
            let peer = &mut self.peers[key];
            peer.is_touched = false;
            if peer.port.is_none() && peer.association.is_idle() {
                self.peers.remove(key);
            }
        }
        while let Some(key) = self.spent.pop() {
            let is_spent = |port: &Port| port.purpose == Purpose::Retired && port.peers.is_empty();
            if self.ports.get(key).is_some_and(is_spent) {
                poller.remove(self.ports.remove(key).socket.as_fd());
                self.readable.retain(|&other| other != key);
            }
        }
    }

    /// False if something is left that no event will ask for.
    fn flush(&mut self, key: usize) -> bool {
        let Peer { association, flight, port: Some(port), id: Some(id), .. } = &mut self.peers[key]
        else {
            return true;
        };
        let (port, id) = (&mut self.ports[*port], *id);
        port.pause.is_wanted |= association.take_catching_up();
        // Room was promised to the chunk after one that waits to share its packet.
        let (mut is_promised, mut is_full) = (false, false);
        while let Some((chunk, has_next)) = association.next_chunk() {
            let (len, share) = (chunk.bytes.len(), port.share());
            is_full = !is_promised && !flight.has_room_after(&[], share);
            if is_full {
                break;
            }
            let send_mode = match (flight.has_room_after(&[len], share), has_next) {
                (true, true) if chunk.protocol == SEGMENT => SendMode::Bundle,
                (true, false) if chunk.protocol == SEGMENT => SendMode::Send,
                _ => SendMode::Confirm,
            };
            if let Err(error) =
                port.socket.send(id, (chunk.stream, chunk.protocol), chunk.bytes, send_mode)
            {
                port.unchecked_space = 0;
                match error.raw_os_error() {
                    Some(libc::EAGAIN | libc::ENOMEM | libc::ENOBUFS) => return false,
                    // It is ending, which a notification will tell after the data that waits.
                    Some(libc::EPIPE | libc::ESRCH | libc::ESHUTDOWN) => {}
                    _ => self.break_off(key, StreamError::Other(error.kind())),
                }
                return true;
            }
            is_promised = send_mode == SendMode::Bundle;
            port.unchecked_space = port.unchecked_space.saturating_sub(cost(len));
            flight.add(len);
            flight.is_corked = is_promised;
            association.chunk_taken();
        }
        if flight.is_asking() || !is_full && !association.awaits_acknowledgement() {
            return true;
        }
        let asked = port.socket.watch_dry(id, true);
        asked.map(|()| flight.ask(association.chunks_taken(), port.emptied)).is_ok()
    }

    /// At some time the peer had acknowledged all that was sent.
    pub(super) fn take_dry(&mut self, key: usize) {
        self.touch(key);
        let Peer { association, flight, port: Some(port), id: Some(id), .. } = &mut self.peers[key]
        else {
            return;
        };
        let port = &mut self.ports[*port];
        let is_quiet = flight.is_asking()
            && port.socket.status(*id).is_ok_and(|status| status.unacknowledged == 0);
        if let Some(count) = flight.answer(association.chunks_taken(), is_quiet, port.emptied) {
            let _ = port.socket.watch_dry(*id, false);
            port.unchecked_space = 0;
            association.acknowledge(count);
            self.read_status(key);
        }
    }

    pub(super) fn read_status(&mut self, key: usize) {
        if let Peer { association, flight, port: Some(port), id: Some(id), .. } =
            &mut self.peers[key]
            && let Ok(status) = self.ports[*port].socket.status(*id)
        {
            flight.peer_window = status.peer_window;
            association.set_chunk_limit(status.chunk_limit);
        }
    }

    /// Closes an association that has no connection left. A listener leaves that to the peer, which
    /// may be starting another.
    fn settle(&mut self, now: Time, key: usize) {
        let peer = &self.peers[key];
        let Some(port) = peer.port.filter(|_| peer.association.is_idle()) else { return };
        let is_listening = matches!(self.ports[port].purpose, Purpose::Listening(_));
        if peer.association.carries_abandoned_chunks() {
            self.close(key, false);
        } else if !is_listening {
            self.close(key, true);
        } else if peer.idle_since.is_none() {
            if let Some(&(_, oldest)) = self.idle.first().filter(|_| self.idle.len() >= MAX_IDLE) {
                self.break_off(oldest, StreamError::TimedOut);
            }
            self.set_idle(key, Some(now));
        }
    }
}
