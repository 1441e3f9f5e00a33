//! All of an engine's connections over shared memory: which to poll, and when to wake a peer.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};

use placewire_sys::Time;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use slab::Slab;

use super::layer::ShmLayer;
use super::rendezvous::{Destination, Doorbell, Offers, offer};
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::wire::startup::Side;
use crate::memory::rings::Rings;
use crate::net::channel::Signal;
use crate::net::kernel::Socket;
use crate::net::poller::{Poller, Source};
use crate::net::timing::{RING_IDLE, RING_PAGES_IDLE};
use crate::stream::StreamStatus;
use crate::tcp::capture::{Sender, SyntheticCapture};

/// Looking at so many rings costs less than asking the kernel once for their doorbells.
const ALWAYS_POLLED: usize = 32;

struct Connection {
    layer: ShmLayer,
    doorbell: Doorbell,
    /// A responder's TCP connection, which stays until the initiator has seen where it led.
    tcp: Option<Socket>,
    destination: Option<Box<Destination>>,
    token: u64,
    /// The lists that it is on.
    is_polled: bool,
    is_touched: bool,
    is_using_pages: bool,
    /// It has been touched since idle rings were last looked for.
    is_active: bool,
}

#[derive(Default)]
pub(in crate::net) struct Shm {
    connections: Slab<Connection>,
    /// The others have asked their peers to ring the doorbell.
    polled: Vec<usize>,
    /// Those that may have to wake their peers.
    touched: Vec<usize>,
    /// Each with how much it had written at the last look.
    using_pages: Vec<(usize, u64)>,
    look_for_idle_at: Time,
    free_pages_at: Time,
}

impl Shm {
    #[inline]
    pub(in crate::net) fn is_in_use(&self) -> bool {
        !self.connections.is_empty()
    }

    /// Whether some connection's news shows only by its doorbell.
    #[inline]
    pub(in crate::net) fn needs_doorbells(&self) -> bool {
        self.polled.len() < self.connections.len()
    }

    fn add(
        &mut self,
        (rings, doorbell): (Rings, Doorbell),
        side: Side,
        token: u64,
        poller: &Poller,
    ) -> io::Result<usize> {
        poller.add(doorbell.as_fd(), Source::Doorbell(self.connections.vacant_key()))?;
        let (layer, [is_polled, is_touched, is_using_pages, is_active]) =
            (ShmLayer::new(rings, side), [false; 4]);
        let connection = Connection {
            layer,
            doorbell,
            tcp: None,
            destination: None,
            token,
            is_polled,
            is_touched,
            is_using_pages,
            is_active,
        };
        let key = self.connections.insert(connection);
        self.layer(key);
        Ok(key)
    }

    pub(in crate::net) fn set_token(&mut self, key: usize, token: u64) {
        self.connections[key].token = token;
    }

    /// The connection, which is listed for [`Shm::transmit`].
    #[inline(always)]
    pub(in crate::net) fn layer(&mut self, key: usize) -> &mut ShmLayer {
        let connection = &mut self.connections[key];
        if !std::mem::replace(&mut connection.is_touched, true) {
            self.touched.push(key);
        }
        if !std::mem::replace(&mut connection.is_polled, true) {
            self.polled.push(key);
        }
        &mut connection.layer
    }

    /// The peer sees the doorbell hang up, and can still read all that is in its ring.
    pub(in crate::net) fn remove(&mut self, key: usize, is_graceful: bool, poller: &Poller) {
        let Connection { mut layer, doorbell, is_polled, is_touched, is_using_pages, .. } =
            self.connections.remove(key);
        if is_graceful {
            layer.shutdown();
        } else {
            let is_ours = layer.status() == StreamStatus::Open;
            layer.record_reset(if is_ours { Sender::Us } else { Sender::Peer });
        }
        poller.remove(doorbell.as_fd());
        for (is_listed, list) in [(is_polled, &mut self.polled), (is_touched, &mut self.touched)] {
            if is_listed {
                list.retain(|&other| other != key);
            }
        }
        if is_using_pages {
            self.using_pages.retain(|other| other.0 != key);
        }
    }

    pub(in crate::net) fn answer_doorbell(
        &mut self,
        key: usize,
        poller: &Poller,
        signals: &mut VecDeque<Signal>,
    ) {
        let Some(Connection { layer, doorbell, token, .. }) = self.connections.get_mut(key) else {
            return;
        };
        let heard = net::recv(&**doorbell, &mut [0; 64], RecvFlags::empty());
        let has_hung_up = !matches!(heard, Ok((1.., _)) | Err(Errno::AGAIN));
        if has_hung_up {
            poller.remove(doorbell.as_fd());
        }
        layer.note_doorbell(has_hung_up);
        signals.push_back(Signal::Ready(*token));
        // The peer has taken our request for a wake-up, which only a polled ring can do without.
        self.layer(key);
    }

    /// Signals the connections that have news.
    #[inline]
    pub(in crate::net) fn receive(&mut self, now: Time, signals: &mut VecDeque<Signal>) {
        let looks_for_idle = self.polled.len() > ALWAYS_POLLED && now >= self.look_for_idle_at;
        if looks_for_idle {
            self.look_for_idle_at = now + RING_IDLE;
        }
        self.polled.retain(|&key| {
            let connection = &mut self.connections[key];
            let is_idle = looks_for_idle && !std::mem::take(&mut connection.is_active);
            if is_idle {
                connection.layer.ask_for_wake();
                connection.is_polled = false;
            }
            if connection.layer.take_news() {
                signals.push_back(Signal::Ready(connection.token));
            }
            !is_idle
        });
        if !self.using_pages.is_empty() && now >= self.free_pages_at {
            self.free_idle_pages(now);
        }
    }

    #[cold]
    fn free_idle_pages(&mut self, now: Time) {
        self.free_pages_at = now + RING_PAGES_IDLE;
        self.using_pages.retain_mut(|(key, written)| {
            let Connection { layer: ShmLayer { rings, .. }, is_using_pages, .. } =
                &mut self.connections[*key];
            if std::mem::replace(written, rings.written()) == rings.written() {
                rings.free_pages();
            }
            *is_using_pages = rings.has_used_pages();
            *is_using_pages
        });
    }

    /// Whether it shows, with no system call, that no connection has news.
    #[inline]
    pub(in crate::net) fn is_silent(&mut self) -> bool {
        !self.needs_doorbells()
            && !self.polled.iter().any(|&key| self.connections[key].layer.has_news())
    }

    /// Has each peer ring its doorbell for the next news. False if there is news already.
    #[inline]
    pub(in crate::net) fn prepare_to_sleep(&mut self) -> bool {
        self.polled.iter().all(|&key| {
            let layer = &mut self.connections[key].layer;
            layer.ask_for_wake();
            !layer.has_news()
        })
    }

    /// Wakes the peers that wait for what has been done.
    #[inline]
    pub(in crate::net) fn transmit(&mut self) {
        for key in self.touched.drain(..) {
            let connection = &mut self.connections[key];
            (connection.is_touched, connection.is_active) = (false, true);
            if connection.layer.take_wake() {
                // It fails for a peer that has gone, or that has bytes to wake it already.
                let _ = net::send(&*connection.doorbell, &[0], SendFlags::NOSIGNAL);
            }
            connection.tcp.take_if(|_| connection.layer.rings.consumed() > 0);
            if !connection.is_using_pages && connection.layer.rings.has_used_pages() {
                connection.is_using_pages = true;
                self.using_pages.push((key, 0));
            }
        }
    }

    #[inline]
    pub(in crate::net) fn deadline(&self) -> Time {
        if self.using_pages.is_empty() { Time::NEVER } else { self.free_pages_at }
    }

    pub(in crate::net) fn free_spare_memory(&mut self) {
        self.connections.shrink_to_fit();
        self.polled.shrink_to_fit();
        self.touched.shrink_to_fit();
        self.using_pages.shrink_to_fit();
    }

    pub(in crate::net) fn start_capture(
        &mut self,
        key: usize,
        capture: Option<Box<SyntheticCapture>>,
    ) {
        self.layer(key).capture = capture;
    }

    /// Offers rings to the listener that `tcp` is about to connect to. `None` if there is none.
    pub(in crate::net) fn offer(
        &mut self,
        (tcp, remote): (BorrowedFd<'_>, SocketAddr),
        token: u64,
        poller: &Poller,
    ) -> io::Result<Option<usize>> {
        let Some((parts, destination)) = offer(tcp, remote)? else { return Ok(None) };
        let key = self.add(parts, Side::Initiator, token, poller)?;
        self.connections[key].destination = Some(Box::new(destination));
        Ok(Some(key))
    }

    /// See [`Destination::has_arrived`]. It can be asked once.
    pub(in crate::net) fn has_arrived(
        &mut self,
        key: usize,
        ends: (SocketAddr, SocketAddr),
    ) -> bool {
        self.connections[key].destination.take().is_some_and(|it| it.has_arrived(ends))
    }

    /// Takes the rings that the peer of an accepted connection has offered, if it has.
    pub(in crate::net) fn take_offer(
        &mut self,
        offers: &mut Offers,
        ends: (SocketAddr, SocketAddr),
        poller: &Poller,
    ) -> io::Result<Option<usize>> {
        offers.take(ends)?.map(|parts| self.add(parts, Side::Responder, 0, poller)).transpose()
    }

    pub(in crate::net) fn hold_tcp(&mut self, key: usize, socket: Socket) {
        self.connections[key].tcp = Some(socket);
    }

    /// Whether the listener has taken an offer, once that is known.
    pub(in crate::net) fn answer_to_offer(&self, key: usize) -> Option<bool> {
        let layer = &self.connections[key].layer;
        let is_taken = layer.rings.is_taken();
        (is_taken || layer.status() != StreamStatus::Open).then_some(is_taken)
    }
}
