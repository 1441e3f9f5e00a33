//! One round over all transports, and the sleep between two.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use placewire_sys::Time;
use rustix::event::epoll::EventFlags;
use rustix::net::sockopt::socket_error;

use super::Network;
use crate::Error;
use crate::net::bypass::Bypass;
use crate::net::channel::Signal;
use crate::net::poller::Source;
use crate::net::timing::KERNEL_CHECK;
use crate::tcp;

/// A watched port makes the kernel run a wake-up for every frame, even with nobody asleep. So the
/// ports are watched only for a sleeper, and no longer once a program has polled this often.
const POLLS_BEFORE_IGNORING_PORTS: u32 = 4096;

impl Network {
    /// Takes in one batch from every transport, for [`Network::next_signal`]. `woken` says that
    /// the descriptor may be readable. True if anything came.
    #[inline(always)]
    pub(crate) fn receive(&mut self, now: Time, woken: bool) -> bool {
        match &mut self.ports_watched_for {
            Some(0) => self.ignore_ports(),
            Some(polls) => *polls -= 1,
            None => {}
        }
        let mut busy = false;
        for bypass in &mut self.bypasses {
            if self.simulated.is_some() {
                bypass.tcp.follow_routes(now);
            }
            busy |= bypass.receive(now);
        }
        if self.simulated.is_none()
            && (woken
                || !self.streams.is_empty()
                || self.sctp.is_in_use()
                || self.shm.needs_doorbells()
                || now
                    >= self
                        .kernel_check_at
                        .min(self.accept_again_at)
                        .min(self.ack_timers.deadline()))
        {
            self.check_kernel(now);
            busy |= self.sctp.is_in_use() && self.sctp.receive(now, &mut self.signals);
        }
        if self.shm.is_in_use() {
            self.shm.receive(now, &mut self.signals);
        }
        busy
    }

    /// Whether it shows, with no system call, that no connection has anything coming in.
    #[inline]
    pub(crate) fn is_silent(&mut self) -> bool {
        self.streams.is_empty()
            && !self.sctp.is_in_use()
            && (!self.bypasses.is_empty() || self.shm.is_in_use())
            && self.shm.is_silent()
            && self.bypasses.iter().all(|bypass| bypass.tcp.port().is_silent())
    }

    fn check_kernel(&mut self, now: Time) {
        let more = self.poller.fetch();
        self.kernel_check_at = if more { now } else { now + KERNEL_CHECK };
        while let Some((source, flags)) = self.poller.next() {
            match source {
                Source::Stream(key) => {
                    if let Some(stream) = self.streams.get_mut(key) {
                        stream.note(flags);
                        self.stirred.push(key);
                        stream.shrink(&mut self.stream_pool);
                        self.signals.push_back(Signal::Ready(stream.token));
                    }
                }
                Source::Acceptor(key) => self.accept_from_kernel(key, now),
                Source::PortMapper(key) => {
                    let mappers =
                        self.acceptors.get(key).into_iter().flat_map(|it| &it.port_mappers);
                    mappers.for_each(|mapper| mapper.answer(self.allows.as_ref()));
                }
                Source::PortQuery(token) => self.signals.push_back(Signal::Ready(token as u64)),
                Source::Routes(index) => self.bypasses[index].tcp.follow_routes(now),
                Source::Ipsec => self.follow_ipsec(now),
                Source::Stat => self.signals.push_back(Signal::Stat),
                Source::Doorbell(key) => {
                    self.shm.answer_doorbell(key, &self.poller, &mut self.signals)
                }
                Source::Sctp(key) => self.sctp.note_readable(key),
                // A packet socket stays ready until it has told that its link went down.
                Source::Port if flags.contains(EventFlags::ERR) => {
                    self.port_descriptors().for_each(|port| _ = socket_error(port))
                }
                Source::Port | Source::Alarm => {}
            }
        }
        self.batch.receive(&self.stirred, &mut self.streams, &mut self.stream_pool);
        self.stirred.clear();
        if now >= self.ack_timers.deadline() {
            let wake = |token| self.signals.push_back(Signal::Ready(token));
            self.ack_timers.on_timer(now, &mut self.streams, wake);
        }
        if now >= self.multipath.deadline() {
            let wake = |token| self.signals.push_back(Signal::Ready(token));
            self.multipath.on_timer(now, &mut self.streams, &self.settings, wake);
        }
        if now >= self.accept_again_at {
            self.accept_again_at = Time::NEVER;
            self.signals.push_back(Signal::Stat);
            let keys: Vec<usize> = self.acceptors.iter().map(|(key, _)| key).collect();
            keys.into_iter().for_each(|key| self.accept_from_kernel(key, now));
        }
    }

    #[inline]
    pub(crate) fn next_signal(&mut self) -> Option<Signal> {
        self.signals.pop_front().or_else(|| {
            let mut bypasses = self.bypasses.iter_mut().enumerate();
            Some(
                match bypasses
                    .find_map(|(index, bypass)| Some((index, bypass.tcp.next_event()?)))?
                {
                    (_, tcp::Event::Ready { token }) => Signal::Ready(token),
                    (index, tcp::Event::Accepted { token, flow }) => {
                        self.accept_from_bypass(token as usize, index, flow)
                    }
                },
            )
        })
    }

    /// Sends what the streams have queued.
    #[inline(always)]
    pub(crate) fn transmit(&mut self, now: Time) {
        self.shm.transmit();
        self.batch.send(&self.touched, &mut self.streams);
        for key in self.touched.drain(..) {
            let Some(stream) = self.streams.get_mut(key) else { continue };
            stream.listed = false;
            let before = stream.status();
            stream.flush();
            stream.shrink(&mut self.stream_pool);
            if self.ack_timers.review(now, key, stream) || stream.status() != before {
                self.signals.push_back(Signal::Ready(stream.token));
            }
        }
        for bypass in &mut self.bypasses {
            bypass.tcp.transmit(now);
        }
        if self.sctp.is_in_use() {
            self.sctp.transmit(now, &self.poller, &mut self.signals);
        }
    }

    /// When there is something to do even if nothing arrives.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        let own = if self.signals.is_empty() { self.accept_again_at } else { Time::default() };
        let own = own.min(self.multipath.deadline()).min(self.sctp.deadline());
        let own = own.min(self.ack_timers.deadline()).min(self.shm.deadline());
        self.bypasses.iter().map(Bypass::deadline).fold(own, Time::min)
    }

    /// Makes [`Signal::Stat`] follow each connection to this socket.
    pub(crate) fn watch_stat(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.poller.add(socket, Source::Stat)
    }

    pub(crate) fn warn(&self, warning: Error) {
        self.settings.warnings.say(warning);
    }

    /// Readable when something has arrived, or the time of [`Network::wake_by`] has come.
    pub(crate) fn descriptor(&self) -> Arc<OwnedFd> {
        self.poller.descriptor()
    }

    /// Call it whenever the engine is let go of while a thread sleeps on the descriptor.
    pub(crate) fn wake_by(&mut self, now: Time, mut deadline: Time) {
        if self.ports_watched_for.replace(POLLS_BEFORE_IGNORING_PORTS).is_none()
            && self
                .port_descriptors()
                .try_for_each(|port| self.poller.add(port, Source::Port))
                .is_err()
        {
            self.ignore_ports();
            deadline = deadline.min(now + KERNEL_CHECK);
        }
        if !self.shm.prepare_to_sleep() {
            deadline = now;
        }
        self.poller.wake_by(now, deadline);
    }

    #[cold]
    pub(super) fn ignore_ports(&mut self) {
        self.ports_watched_for = None;
        self.port_descriptors().for_each(|port| self.poller.remove(port));
    }

    fn port_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let ports = self.bypasses.iter().map(|bypass| bypass.tcp.port());
        ports.flat_map(|port| (0..).map_while(|queue| port.descriptor(queue)))
    }
}
