//! All of an engine's transports behind one face: channels, receive, transmit.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use placewire_nic::host::{Interface, IpsecPolicies};
use placewire_nic::{Capture, Recorder};
use placewire_sys::Time;
use placewire_sys::tcp_info::TcpInfo;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use slab::Slab;

use super::any_lower::AnyLower;
use super::bypass::{Attachment, Bypass};
use super::connect::SimulatedSource;
use super::kernel::{KernelStream, Socket, keep_alive};
use super::kernel_acks::AckTimers;
use super::listen::{Acceptor, allow_list};
use super::mptcp::Multipath;
use super::poller::{Poller, Source};
use super::sctp::{Sctp, SessionId};
use super::select::KernelPlan;
use super::{AnyStream, Transport, TransportChoice};
use crate::address::canonical;
use crate::iwarp::mpa::Mpa;
use crate::net::warnings::Warnings;
use crate::stream::{ByteStream, StreamStatus};
use crate::tcp::transcript::{Sender, Transcript};
use crate::tcp::{self, FlowId};
use crate::{ConnectionInfo, Counters, Error, Result, Subnet};

/// While only bypasses carry traffic, the kernel's descriptors are looked at this often, so that
/// a poll makes no system call.
const KERNEL_CHECK_INTERVAL: Duration = Duration::from_millis(1);

/// A watched port makes the kernel run a wake-up for every frame, even with nobody asleep. So the
/// ports are watched only for a sleeper, and no longer once a program has polled this often.
const POLLS_BEFORE_IGNORING_PORTS: u32 = 4096;

pub(crate) struct NetworkSettings {
    pub(crate) transport: Transport,
    pub(crate) interface: Option<Interface>,
    pub(crate) allow: Vec<Subnet>,
    pub(crate) sctp_addresses: Vec<Subnet>,
    pub(crate) busy_poll: bool,
    pub(crate) tcp: tcp::Settings,
    pub(crate) warnings: Warnings,
    pub(crate) recorder: Option<Recorder>,
}

impl NetworkSettings {
    /// The interface that a listener is kept to. No other host can reach one on loopback.
    pub(super) fn device_for(&self, local: SocketAddr) -> Option<&str> {
        self.interface.as_ref().filter(|_| !local.ip().is_loopback()).map(|named| &*named.name)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Carrier {
    Kernel(usize),
    Bypass(usize, FlowId),
    Sctp(SessionId),
}

/// One TCP connection or SCTP session. Give it back with [`Network::release`] or
/// [`Network::abort`].
pub(crate) struct Channel {
    pub(super) carrier: Carrier,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) choice: TransportChoice,
    /// The bypass that may yet take it over, and who opened it.
    pub(super) candidate: Option<(usize, Sender)>,
}

impl Channel {
    pub(super) fn new(
        carrier: Carrier,
        (local, remote): (SocketAddr, SocketAddr),
        choice: TransportChoice,
    ) -> Self {
        Self { carrier, local, remote, choice, candidate: None }
    }

    /// If so, call [`Network::settle`] before each use.
    #[inline]
    pub(crate) fn is_unsettled(&self) -> bool {
        self.candidate.is_some()
    }
}

pub(crate) enum Signal {
    /// Something changed on the channel that has this token.
    Ready(u64),
    /// `placewire stat` may be waiting for an answer.
    Question,
    /// A connection waits that the process has no descriptor or memory for.
    Exhausted {
        listener: usize,
        error: Error,
    },
    Accepted {
        listener: usize,
        channel: Channel,
    },
}

pub(crate) struct Network {
    pub(super) settings: NetworkSettings,
    pub(super) poller: Poller,
    pub(super) bypasses: Vec<Bypass>,
    pub(super) failed_attachments: Vec<(u32, Error)>,
    /// Followed from the first takeover on.
    pub(super) ipsec: Option<IpsecPolicies>,
    pub(super) acceptors: Slab<Acceptor>,
    pub(super) allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    pub(super) accept_again_at: Time,
    pub(super) signals: VecDeque<Signal>,
    pub(super) simulated: Option<SimulatedSource>,
    pub(super) multipath: Multipath,
    pub(super) sctp: Sctp,
    pub(super) streams: Slab<KernelStream>,
    /// The kernel streams that may have bytes to flush.
    touched: Vec<usize>,
    ack_timers: AckTimers,
    kernel_check_at: Time,
    /// While the ports' descriptors are watched: how many more polls, with no sleeper, end that.
    ports_watched_for: Option<u32>,
    random: ChaCha12Rng,
}

pub(super) fn bound_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().map(canonical).ok_or(io::ErrorKind::InvalidData.into())
}

impl Network {
    pub(crate) fn new(settings: NetworkSettings, seed: [u8; 32]) -> Result<Self> {
        let allows = allow_list(settings.allow.clone());
        Ok(Self {
            sctp: Sctp::new(settings.tcp.timeout, Arc::clone(&allows)),
            allows,
            settings,
            poller: Poller::new().map_err(|error| Error::system("open an endpoint", error))?,
            bypasses: Vec::new(),
            failed_attachments: Vec::new(),
            ipsec: None,
            acceptors: Slab::new(),
            accept_again_at: Time::NEVER,
            signals: VecDeque::with_capacity(128),
            simulated: None,
            multipath: Multipath::default(),
            streams: Slab::new(),
            touched: Vec::new(),
            ack_timers: AckTimers::new(),
            kernel_check_at: Time::default(),
            ports_watched_for: None,
            random: ChaCha12Rng::from_seed(seed),
        })
    }

    /// Makes a simulated link the only transport.
    #[cfg(feature = "internals")]
    pub(crate) fn simulate(
        &mut self,
        port: Box<dyn placewire_nic::Port>,
        routes: Box<dyn placewire_nic::Routes>,
        address: IpAddr,
    ) -> Result<()> {
        self.simulated = Some(SimulatedSource::new(address));
        let choice = TransportChoice::new(Transport::Simulated, "for tests");
        let name = String::new();
        self.attach(Attachment { port, routes, witness: None, interface: 0, name, choice })
            .map(drop)
    }

    pub(super) fn attach(&mut self, mut attachment: Attachment) -> Result<usize> {
        if let Some(recorder) = &self.settings.recorder {
            attachment.port = Box::new(Capture::new(attachment.port, recorder.clone()));
        }
        let index = self.bypasses.len();
        if let Some(descriptor) = attachment.routes.descriptor() {
            self.poller
                .add(descriptor, Source::Routes(index))
                .map_err(|error| Error::system("watch the routes", error))?;
        }
        // The next sleeper watches all ports afresh, the new one too.
        self.ignore_ports();
        let mut seed = [0; 32];
        self.random.fill_bytes(&mut seed);
        self.bypasses.push(Bypass::new(attachment, self.settings.tcp, seed));
        Ok(index)
    }

    /// A channel on a socket that `opener` has begun to connect.
    pub(super) fn add_stream(
        &mut self,
        socket: Socket,
        (ends, opener): ((SocketAddr, SocketAddr), Sender),
        plan: &KernelPlan,
        token: u64,
    ) -> io::Result<Channel> {
        let NetworkSettings { transport, tcp, .. } = &self.settings;
        let status = match opener {
            Sender::Us => StreamStatus::Connecting,
            Sender::Peer => StreamStatus::Open,
        };
        let (key, stream) =
            (self.streams.vacant_key(), KernelStream::new(socket, *transport, status, token)?);
        self.poller.add(stream.socket.as_fd(), Source::Stream(key))?;
        match transport {
            Transport::Mptcp => self.multipath.watch(key, &stream, ends.1.ip(), tcp.timeout),
            _ => keep_alive(&stream.socket, tcp)?,
        }
        let mut channel =
            Channel::new(Carrier::Kernel(self.streams.insert(stream)), ends, plan.choice.clone());
        match plan.takeover {
            Some(bypass) => channel.candidate = Some((bypass, opener)),
            None => self.transcribe(key, &channel, opener),
        }
        Ok(channel)
    }

    /// Records a connection that stays with the kernel, if the endpoint records.
    pub(super) fn transcribe(&mut self, key: usize, channel: &Channel, opener: Sender) {
        let (stream, ends) = (&mut self.streams[key], (channel.local, channel.remote));
        let transcribe = |recorder| Box::new(Transcript::new(recorder, ends, opener));
        stream.transcript = self.settings.recorder.clone().map(transcribe);
        if stream.was_reset() {
            stream.record(|transcript| transcript.reset(Sender::Peer));
        }
    }

    pub(super) fn bypass_channel(&self, index: usize, flow: FlowId) -> Channel {
        let Bypass { tcp, interface, choice, .. } = &self.bypasses[index];
        let [local, remote] = <[SocketAddr; 2]>::from(tcp.ends(flow)).map(|mut address| {
            if let SocketAddr::V6(address) = &mut address {
                address.set_scope_id(if address.ip().is_unicast_link_local() {
                    *interface
                } else {
                    0
                });
            }
            address
        });
        Channel::new(Carrier::Bypass(index, flow), (local, remote), choice.clone())
    }

    /// Sets what [`Signal::Ready`] carries for an accepted channel.
    pub(crate) fn set_token(&mut self, channel: &Channel, token: u64) {
        match channel.carrier {
            Carrier::Kernel(key) => self.streams[key].token = token,
            Carrier::Bypass(index, flow) => self.bypasses[index].tcp.set_token(flow, token),
            Carrier::Sctp(session) => self.sctp.set_token(session, token),
        }
    }

    /// The channel as a carrier of DDP segments. One of TCP needs `mpa` for that.
    #[inline]
    pub(crate) fn lower<'a>(&'a mut self, channel: &Channel, mpa: &'a mut Mpa) -> AnyLower<'a> {
        match channel.carrier {
            Carrier::Sctp(session) => AnyLower::Sctp(self.sctp.layer(session)),
            _ => AnyLower::Mpa(mpa.over(self.stream(channel))),
        }
    }

    /// Call it before making a channel that is to be used as a [`Network::stream`].
    pub(crate) fn require_streams(&self) -> Result<()> {
        if self.settings.transport == Transport::Sctp {
            let text = "a plain stream is TCP, which the sctp transport does not carry";
            return Err(Error::fixed(crate::ErrorKind::Unsupported, text));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn stream(&mut self, channel: &Channel) -> AnyStream<'_> {
        match channel.carrier {
            Carrier::Kernel(key) => {
                let stream = &mut self.streams[key];
                if !std::mem::replace(&mut stream.listed, true) {
                    self.touched.push(key);
                }
                AnyStream::Kernel(stream)
            }
            Carrier::Bypass(index, flow) => {
                AnyStream::Bypass(self.bypasses[index].tcp.stream(flow))
            }
            Carrier::Sctp(_) => unreachable!("an SCTP session is no byte stream"),
        }
    }

    /// Fills in what only the transport knows.
    pub(crate) fn describe(&self, channel: &Channel, info: &mut ConnectionInfo) {
        match channel.carrier {
            Carrier::Kernel(key) => {
                let tcp = TcpInfo::of(self.streams[key].socket.as_fd());
                info.retransmissions = tcp.map_or(0, |tcp| tcp.retransmissions.into());
                if self.settings.transport == Transport::Mptcp {
                    self.describe_paths(key, info);
                }
            }
            Carrier::Bypass(index, flow) => {
                info.retransmissions = self.bypasses[index].tcp.retransmissions(flow);
            }
            Carrier::Sctp(session) => self.sctp.describe(session, info),
        }
    }

    /// Closes in good order.
    pub(crate) fn release(&mut self, now: Time, channel: Channel) {
        match channel.carrier {
            Carrier::Kernel(key) => self.remove_stream(key).shutdown(),
            Carrier::Bypass(index, flow) => self.bypasses[index].tcp.release(now, flow),
            Carrier::Sctp(session) => self.sctp.release(session),
        }
    }

    /// Closes with a reset.
    pub(crate) fn abort(&mut self, channel: Channel) {
        match channel.carrier {
            Carrier::Kernel(key) => {
                let mut stream = self.remove_stream(key);
                let _ = stream.socket.set_linger(Some(Duration::ZERO));
                if stream.status() == StreamStatus::Open {
                    stream.record(|transcript| transcript.reset(Sender::Us));
                }
            }
            Carrier::Bypass(index, flow) => self.bypasses[index].tcp.abort(flow),
            Carrier::Sctp(session) => self.sctp.abort(session),
        }
    }

    pub(super) fn remove_stream(&mut self, key: usize) -> KernelStream {
        let stream = self.streams.remove(key);
        self.poller.remove(stream.socket.as_fd());
        self.multipath.forget(key);
        stream
    }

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
                || now
                    >= self
                        .kernel_check_at
                        .min(self.accept_again_at)
                        .min(self.ack_timers.deadline()))
        {
            self.check_kernel(now);
            busy |= self.sctp.is_in_use() && self.sctp.receive(now, &mut self.signals);
        }
        busy
    }

    /// Whether it shows, with no system call, that no connection has anything coming in.
    #[inline]
    pub(crate) fn is_silent(&self) -> bool {
        self.streams.is_empty()
            && !self.sctp.is_in_use()
            && !self.bypasses.is_empty()
            && self.bypasses.iter().all(|bypass| bypass.tcp.port().is_silent())
    }

    fn check_kernel(&mut self, now: Time) {
        let more = self.poller.fetch();
        self.kernel_check_at = if more { now } else { now + KERNEL_CHECK_INTERVAL };
        while let Some((source, flags)) = self.poller.next() {
            match source {
                Source::Stream(key) => {
                    if let Some(stream) = self.streams.get_mut(key) {
                        stream.note(flags);
                        self.signals.push_back(Signal::Ready(stream.token));
                    }
                }
                Source::Acceptor(key) => self.accept_from_kernel(key, now),
                Source::Routes(index) => self.bypasses[index].tcp.follow_routes(now),
                Source::Ipsec => self.follow_ipsec(now),
                Source::Questions => self.signals.push_back(Signal::Question),
                Source::Sctp(key) => self.sctp.note_readable(key),
                Source::Port | Source::Alarm => {}
            }
        }
        if now >= self.ack_timers.deadline() {
            let wake = |token| self.signals.push_back(Signal::Ready(token));
            self.ack_timers.on_timer(now, &mut self.streams, wake);
        }
        if now >= self.multipath.deadline() {
            self.watch_paths(now);
        }
        if now >= self.accept_again_at {
            self.accept_again_at = Time::NEVER;
            self.signals.push_back(Signal::Question);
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
        for key in self.touched.drain(..) {
            let Some(stream) = self.streams.get_mut(key) else { continue };
            stream.listed = false;
            let before = stream.status();
            stream.flush();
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
        let own = own.min(self.ack_timers.deadline());
        self.bypasses.iter().map(Bypass::deadline).fold(own, Time::min)
    }

    /// Makes [`Signal::Question`] follow each connection to this socket.
    pub(crate) fn watch_questions(&self, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.poller.add(socket, Source::Questions)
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
            deadline = deadline.min(now + KERNEL_CHECK_INTERVAL);
        }
        self.poller.wake_by(now, deadline);
    }

    #[cold]
    fn ignore_ports(&mut self) {
        self.ports_watched_for = None;
        self.port_descriptors().for_each(|port| self.poller.remove(port));
    }

    fn port_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let ports = self.bypasses.iter().map(|bypass| bypass.tcp.port());
        ports.flat_map(|port| (0..).map_while(|queue| port.descriptor(queue)))
    }

    /// Whether a released channel has bytes that would be lost with this process.
    pub(crate) fn is_lingering(&self) -> bool {
        self.bypasses.iter().any(|bypass| bypass.tcp.is_lingering())
    }

    pub(crate) fn count(&self, counters: &mut Counters) {
        for Bypass { tcp, .. } in &self.bypasses {
            let (port, tcp) = (tcp.port().counters(), tcp.counters());
            counters.frames_sent += port.sent;
            counters.frames_received += port.received;
            counters.frames_dropped += port.dropped;
            counters.bad_checksums += tcp.bad_checksums;
            counters.unfinished_checksums += tcp.skipped_checksums;
            counters.retransmissions += tcp.retransmissions;
        }
    }
}
