//! All of an engine's transports behind one face, and the channels that they carry.

mod round;

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use placewire_nic::Capture;
use placewire_nic::host::IpsecPolicies;
use placewire_sys::Time;
use placewire_sys::tcp_info::TcpInfo;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use slab::Slab;

use super::bypass::{Attachment, Bypass};
use super::channel::{Backend, Candidate, Channel, Families, Service, Signal};
use super::dispatch::{AnyLower, AnyStream};
use super::kernel::mptcp::Multipath;
use super::kernel::{AckTimers, Batch, KernelIo, KernelStream, Socket, keep_alive};
use super::poller::{Poller, Source};
use super::port_mapper::Answerer;
use super::sctp::Sctp;
use super::settings::NetworkSettings;
use super::shm::{Offers, Shm};
use super::siblings::Siblings;
use crate::iwarp::mpa::Mpa;
use crate::memory::Lender;
use crate::memory::pool::Pool;
use crate::stream::StreamStatus;
use crate::tcp::FlowId;
use crate::tcp::capture::{Sender, SyntheticCapture};
use crate::{ConnectionInfo, Counters, Error, Result, Transport, TransportChoice};

/// What becomes of a connection that a kernel socket makes.
#[derive(Clone)]
pub(super) struct KernelPlan {
    pub(super) choice: TransportChoice,
    pub(super) candidate: Option<Candidate>,
}

impl From<TransportChoice> for KernelPlan {
    fn from(choice: TransportChoice) -> Self {
        Self { choice, candidate: None }
    }
}

pub(super) struct Acceptor {
    /// Reserves the port, and takes the connections that never reach a bypass.
    pub(super) socket: Option<Arc<Socket>>,
    pub(super) local: SocketAddr,
    pub(super) families: Families,
    pub(super) bypass: Option<usize>,
    /// For the connections that arrive on the socket.
    pub(super) plan: KernelPlan,
    /// Of shared memory, if it takes any.
    pub(super) offers: Option<Arc<Mutex<Offers>>>,
    pub(super) port_mappers: Vec<Answerer>,
}

pub(crate) struct Network {
    pub(super) settings: NetworkSettings,
    /// If engines may listen on one address.
    pub(super) siblings: Option<Siblings>,
    pub(super) poller: Poller,
    pub(super) bypasses: Vec<Bypass>,
    pub(super) failed_attachments: Vec<(u32, Error)>,
    /// Followed from the first takeover on.
    pub(super) ipsec: Option<IpsecPolicies>,
    pub(super) acceptors: Slab<Acceptor>,
    /// Those of a packet port, whose sockets keep their addresses for the next listeners there.
    pub(super) closed_listeners: Vec<(SocketAddr, Weak<Socket>)>,
    pub(super) allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    pub(super) accept_again_at: Time,
    pub(super) signals: VecDeque<Signal>,
    /// In a simulation, which has no kernel to give them out: the last local address.
    pub(super) simulated: Option<SocketAddr>,
    pub(super) multipath: Multipath,
    pub(super) sctp: Sctp,
    pub(super) shm: Shm,
    pub(super) streams: Slab<KernelStream>,
    /// The kernel streams that may have bytes to flush.
    touched: Vec<usize>,
    /// For the kernel streams, and for MPA.
    stream_pool: Pool,
    mpa_pool: Pool,
    ack_timers: AckTimers,
    batch: Batch,
    /// The kernel streams of the latest events.
    stirred: Vec<usize>,
    kernel_check_at: Time,
    /// While the ports' descriptors are watched: how many more polls, with no sleeper, end that.
    ports_watched_for: Option<u32>,
    /// The network namespace of the outgoing connections, once there has been one.
    pub(super) namespace: Option<u64>,
    pub(super) random: ChaCha12Rng,
}

impl Network {
    pub(crate) fn new(
        settings: NetworkSettings,
        siblings: Option<Siblings>,
        seed: [u8; 32],
    ) -> Result<Self> {
        let subnets = settings.allow.clone();
        let allows: Arc<dyn Fn(IpAddr) -> bool + Send + Sync> =
            Arc::new(move |peer| subnets.is_empty() || subnets.iter().any(|it| it.contains(peer)));
        Ok(Self {
            sctp: Sctp::new(settings.tcp.timeout, Arc::clone(&allows)),
            allows,
            settings,
            siblings,
            poller: Poller::new().map_err(|error| Error::system("open an endpoint", error))?,
            bypasses: Vec::new(),
            failed_attachments: Vec::new(),
            ipsec: None,
            acceptors: Slab::new(),
            closed_listeners: Vec::new(),
            accept_again_at: Time::NEVER,
            signals: VecDeque::with_capacity(128),
            simulated: None,
            multipath: Multipath::default(),
            shm: Shm::default(),
            streams: Slab::new(),
            touched: Vec::new(),
            stream_pool: Pool::default(),
            mpa_pool: Pool::default(),
            ack_timers: AckTimers::new(),
            batch: Batch::default(),
            stirred: Vec::with_capacity(64),
            kernel_check_at: Time::default(),
            ports_watched_for: None,
            namespace: None,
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
        self.simulated = Some((address, 0).into());
        let choice = TransportChoice::new(Transport::Simulated, "for tests");
        let name = String::new();
        self.attach(Attachment { port, routes, monitor: None, interface: 0, name, choice })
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
            Channel::new(Backend::Kernel(self.streams.insert(stream)), ends, plan.choice.clone());
        channel.candidate = plan.candidate.map(|candidate| (candidate, opener));
        match plan.candidate {
            Some(Candidate::Takeover(_)) => {}
            Some(Candidate::Shm(_)) => {
                self.streams[key].capture = self.new_capture(&channel, opener)
            }
            None => self.start_capture(key, &channel, opener),
        }
        Ok(channel)
    }

    /// Records a connection that stays with the kernel, if the endpoint records.
    pub(super) fn start_capture(&mut self, key: usize, channel: &Channel, opener: Sender) {
        self.streams[key].capture = self.new_capture(channel, opener);
        let stream = &mut self.streams[key];
        stream.record(SyntheticCapture::release);
        if stream.was_reset() {
            stream.record(|capture| capture.reset(Sender::Peer));
        }
    }

    pub(super) fn new_capture(
        &self,
        channel: &Channel,
        opener: Sender,
    ) -> Option<Box<SyntheticCapture>> {
        let ends = (channel.local, channel.remote);
        Some(Box::new(SyntheticCapture::held(self.settings.recorder.clone()?, ends, opener)))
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
        Channel::new(Backend::Bypass(index, flow), (local, remote), choice.clone())
    }

    /// Sets what [`Signal::Ready`] carries for an accepted channel.
    pub(crate) fn set_token(&mut self, channel: &Channel, token: u64) {
        match channel.backend {
            Backend::Kernel(key) => self.streams[key].token = token,
            Backend::Bypass(index, flow) => self.bypasses[index].tcp.set_token(flow, token),
            Backend::Sctp(session) => self.sctp.set_token(session, token),
            Backend::Shm(key) => self.shm.set_token(key, token),
        }
    }

    /// The channel as a carrier of DDP segments. One of TCP needs `mpa` for that.
    #[inline]
    pub(crate) fn lower<'a>(&'a mut self, channel: &Channel, mpa: &'a mut Mpa) -> AnyLower<'a> {
        let stream = match channel.backend {
            Backend::Kernel(key) => {
                kernel_io(&mut self.streams, key, &mut self.touched, &mut self.stream_pool)
            }
            Backend::Bypass(index, flow) => {
                AnyStream::Bypass(self.bypasses[index].tcp.stream(flow))
            }
            Backend::Sctp(session) => return AnyLower::Sctp(self.sctp.layer(session)),
            Backend::Shm(key) => return AnyLower::Shm(self.shm.layer(key)),
        };
        AnyLower::Mpa(mpa.over(stream, &mut self.mpa_pool))
    }

    pub(super) fn require_service(&self, service: Service) -> Result<()> {
        if let (Service::Plain, transport @ (Transport::Sctp | Transport::Shm)) =
            (service, self.settings.transport)
        {
            let text =
                format!("a plain stream is TCP, which the {transport} transport does not carry");
            return Err(Error::new(crate::ErrorKind::Unsupported, text));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn stream(&mut self, channel: &Channel) -> AnyStream<'_> {
        match channel.backend {
            Backend::Kernel(key) => {
                kernel_io(&mut self.streams, key, &mut self.touched, &mut self.stream_pool)
            }
            Backend::Bypass(index, flow) => {
                AnyStream::Bypass(self.bypasses[index].tcp.stream(flow))
            }
            Backend::Sctp(_) | Backend::Shm(_) => unreachable!("only TCP is a byte stream"),
        }
    }

    /// Fills in what only the transport knows.
    pub(crate) fn describe(&self, channel: &Channel, info: &mut ConnectionInfo) {
        match channel.backend {
            Backend::Kernel(key) => {
                let tcp = TcpInfo::of(self.streams[key].socket.as_fd());
                info.retransmissions = tcp.map_or(0, |tcp| tcp.retransmissions.into());
                if self.settings.transport == Transport::Mptcp {
                    self.multipath.describe(
                        (key, &self.streams[key]),
                        info,
                        &self.settings.warnings,
                    );
                }
            }
            Backend::Bypass(index, flow) => {
                info.retransmissions = self.bypasses[index].tcp.retransmissions(flow);
            }
            Backend::Sctp(session) => self.sctp.describe(session, info),
            Backend::Shm(_) => {}
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn batch_system_calls(&mut self) {
        self.batch.is_wanted = true;
    }

    /// Whether work has completed on the kernel's word, which a reset would break.
    pub(crate) fn delivers_alone(&self, channel: &Channel) -> bool {
        matches!(channel.backend, Backend::Kernel(key) if self.streams[key].is_trusted)
    }

    /// Closes in good order.
    pub(crate) fn release(&mut self, now: Time, channel: Channel) {
        self.withdraw_offer(&channel);
        match channel.backend {
            Backend::Kernel(key) => self.remove_stream(key).shutdown(),
            Backend::Bypass(index, flow) => self.bypasses[index].tcp.release(now, flow),
            Backend::Sctp(session) => self.sctp.release(session),
            Backend::Shm(key) => self.shm.remove(key, true, &self.poller),
        }
    }

    /// Closes with a reset.
    pub(crate) fn abort(&mut self, channel: Channel) {
        self.withdraw_offer(&channel);
        match channel.backend {
            Backend::Kernel(key) => {
                let mut stream = self.remove_stream(key);
                let _ = stream.socket.set_linger(Some(Duration::ZERO));
                if stream.status() == StreamStatus::Open {
                    stream.record(|capture| capture.reset(Sender::Us));
                }
            }
            Backend::Bypass(index, flow) => self.bypasses[index].tcp.abort(flow),
            Backend::Sctp(session) => self.sctp.abort(session),
            Backend::Shm(key) => self.shm.remove(key, false, &self.poller),
        }
    }

    fn withdraw_offer(&mut self, channel: &Channel) {
        if let Some((Candidate::Shm(offer), _)) = channel.candidate {
            self.shm.remove(offer, false, &self.poller);
        }
    }

    pub(super) fn remove_stream(&mut self, key: usize) -> KernelStream {
        let stream = self.streams.remove(key);
        self.poller.remove(stream.socket.as_fd());
        self.multipath.forget(key);
        stream
    }

    /// Copies all that was borrowed from one buffer.
    pub(crate) fn return_loans(&mut self, now: Time, lender: &Arc<Lender>) {
        self.bypasses.iter_mut().for_each(|bypass| bypass.tcp.return_loans(now, lender));
    }

    /// Frees what is kept for the next messages and connections.
    pub(crate) fn free_spare_memory(&mut self) {
        (self.stream_pool, self.mpa_pool) = Default::default();
        self.streams.shrink_to_fit();
        self.bypasses.iter_mut().for_each(|bypass| bypass.tcp.free_spare_memory());
        self.sctp.free_spare_memory();
        self.shm.free_spare_memory();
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

/// The stream, which is listed to be flushed.
#[inline(always)]
fn kernel_io<'a>(
    streams: &'a mut Slab<KernelStream>,
    key: usize,
    touched: &mut Vec<usize>,
    pool: &'a mut Pool,
) -> AnyStream<'a> {
    let stream = &mut streams[key];
    if !std::mem::replace(&mut stream.listed, true) {
        touched.push(key);
    }
    AnyStream::Kernel(KernelIo { stream, pool })
}
