//! The settings of an endpoint.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::Endpoint;
use crate::engine::{Clock, Engine, Settings};
use crate::iwarp::mpa::MpaSettings;
use crate::iwarp::rdmap::Timeouts;
use crate::limits::MAX_ENGINES;
use crate::memory::RegionTable;
use crate::net::warnings::Warnings;
use crate::net::{Network, NetworkSettings, assess_mptcp, assess_sctp, interface_named, record_to};
use crate::{Dpdk, Error, Result, Subnet, Transport, tcp};

const TCP_BUFFERS: std::ops::RangeInclusive<usize> = 64 << 10..=16 << 20;

/// The settings of an [`Endpoint`]. [`EndpointBuilder::open`] checks them.
#[derive(Clone, Debug)]
#[must_use]
pub struct EndpointBuilder {
    settings: Settings,
    transport: Transport,
    interface: Option<String>,
    dpdk: Option<Dpdk>,
    allow: Vec<Subnet>,
    sctp_addresses: Vec<Subnet>,
    mpa_revision: u8,
    busy_poll: bool,
    tcp_buffer: Option<usize>,
    max_regions: usize,
    engines: usize,
    pcap: Option<PathBuf>,
    warnings: Warnings,
}

impl Default for EndpointBuilder {
    fn default() -> Self {
        Self {
            settings: Settings {
                mpa: MpaSettings { crc: true, markers: false },
                enhanced: true,
                peer_to_peer: true,
                timeouts: Timeouts::default(),
                max_connections: 65_536,
                #[cfg(feature = "tokio")]
                max_message: 64 << 20,
                backlog: 4096,
                background: true,
            },
            transport: Transport::Auto,
            interface: None,
            dpdk: None,
            allow: Vec::new(),
            sctp_addresses: Vec::new(),
            mpa_revision: 2,
            busy_poll: false,
            tcp_buffer: None,
            max_regions: 1 << 20,
            engines: 1,
            pcap: None,
            warnings: Warnings::default(),
        }
    }
}

impl EndpointBuilder {
    /// The way to the wire. One that is named works or fails, except that a bypass reaches a peer
    /// on the same host by kernel TCP. Default: [`Transport::Auto`].
    ///
    /// [`Transport::Packet`] and [`Transport::Xdp`] are tried only when something connects or listens.
    /// That call then fails, mostly with [`PermissionDenied`](crate::ErrorKind::PermissionDenied),
    /// [`Unsupported`](crate::ErrorKind::Unsupported) or [`InUse`](crate::ErrorKind::InUse).
    ///
    /// The kernel frees a closed XDP port's queues and locked memory late. While either is taken, that
    /// call tries for up to 3 s, and the endpoint's other calls wait for it.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// The interface to connect through, and the only one from which listeners take peers. With
    /// MPTCP that holds for a connection's first path. Default: the one that each address routes
    /// through, and peers from any.
    pub fn interface(self, name: impl Into<String>) -> Self {
        Self { interface: Some(name.into()), ..self }
    }

    /// The DPDK port for [`Transport::Dpdk`], which [`Transport::Auto`] then stands for too. It is
    /// opened with the endpoint.
    pub fn dpdk(self, dpdk: Dpdk) -> Self {
        Self { dpdk: Some(dpdk), ..self }
    }

    /// Adds peers that listeners take, and so shuts out all others. Default: any peer.
    pub fn allow(mut self, subnet: Subnet) -> Self {
        self.allow.push(subnet);
        self
    }

    /// Adds this host's addresses in `subnet` to those that [`Transport::Sctp`] uses, and so leaves
    /// out all others. A subnet may be one address. Default: all usable addresses.
    pub fn sctp_address(mut self, subnet: Subnet) -> Self {
        self.sctp_addresses.push(subnet);
        self
    }

    /// Whether to ask for the MPA CRC. It is off only if neither end asks. Default: true.
    pub fn crc(mut self, crc: bool) -> Self {
        self.settings.mpa.crc = crc;
        self
    }

    /// Whether to ask the peer for MPA markers. A peer that asks gets them anyway. Default: false.
    pub fn markers(mut self, markers: bool) -> Self {
        self.settings.mpa.markers = markers;
        self
    }

    /// The MPA revision to connect with: 1, or 2 with a second try at 1 if the peer does not know
    /// it. Listeners take both. Default: 2.
    pub fn mpa_revision(self, mpa_revision: u8) -> Self {
        Self { mpa_revision, ..self }
    }

    /// Whether to connect in peer-to-peer mode at revision 2. Without it, work that the accepting
    /// end posts waits until the connecting end has sent something. Default: true.
    pub fn peer_to_peer(mut self, peer_to_peer: bool) -> Self {
        self.settings.peer_to_peer = peer_to_peer;
        self
    }

    /// The limit for connecting, for answering a request, for closing, and for a peer that has
    /// stopped answering. A peer that takes and answers none of the work that waits for it counts
    /// as that too: after a Send, only once [`receive_wait`](Self::receive_wait) has also passed.
    /// At least a millisecond. Default: 10 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeouts.peer = timeout;
        self
    }

    /// Whether an open connection outlasts the [timeout](Self::timeout), as a socket does, for a
    /// peer that may sit in a debugger. It then waits without limit while it is idle or the peer's
    /// host answers, and for 15 minutes while bytes go unanswered. Default: false.
    pub fn wait_for_stopped_peers(mut self, wait: bool) -> Self {
        self.settings.timeouts.limits_stalls = !wait;
        self
    }

    /// How long a Send that finds no receive posted holds its connection back, before that is
    /// terminated. A disconnect of ours cuts it to half a second. Once the peer has left, the Send
    /// waits until this end disconnects too. Default: 5 seconds.
    pub fn receive_wait(mut self, wait: Duration) -> Self {
        self.settings.timeouts.receive = wait;
        self
    }

    /// Whether a thread drives the connections while the program neither polls nor waits. It
    /// takes over within 6 ms. Without it, nothing happens between polls and waits, so an armed
    /// descriptor stays silent. Default: true.
    pub fn background(mut self, background: bool) -> Self {
        self.settings.background = background;
        self
    }

    /// How many engines there are, up to [`MAX_ENGINES`](crate::limits::MAX_ENGINES). Each has its own
    /// lock, connections, regions, queues and limits, so threads that keep to one each never wait for
    /// each other. [`Endpoint::engines`] gives them. Default: 1.
    ///
    /// Over `auto`, `kernel` and `xdp`, several may listen on one address, and share its peers.
    ///
    /// `xdp` needs an [`interface`](Self::interface) with at least as many queues, and attaches as the
    /// endpoint opens. The engines deal its queues out, and hand on what arrives for another. So
    /// without [`background`](Self::background) threads, keep polling them all. `dpdk` has one engine.
    pub fn engines(self, engines: usize) -> Self {
        Self { engines, ..self }
    }

    /// Whether AF_XDP asks for preferred busy polling, which is meant for adapters and slows veth
    /// down. Default: false.
    pub fn busy_poll(self, busy_poll: bool) -> Self {
        Self { busy_poll, ..self }
    }

    /// The size of each send and receive buffer of our own TCP, from 64 KiB, which is raised to
    /// 128, to 16 MiB. A connection moves at most this much in a round trip. Default: 1 MiB.
    pub fn tcp_buffer(self, bytes: usize) -> Self {
        Self { tcp_buffer: Some(bytes), ..self }
    }

    /// The most connections, those that are starting or closing included. Default: 65,536.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.settings.max_connections = limit;
        self
    }

    /// The longest message that a [`Connection`](crate::Connection) receives, and the longest span that
    /// it [reads](crate::Connection::read) into memory of its own. A peer that sends more loses its
    /// connection. Default: 64 MiB.
    #[cfg(feature = "tokio")]
    pub fn max_message(mut self, bytes: usize) -> Self {
        self.settings.max_message = bytes.min(crate::limits::MAX_MESSAGE);
        self
    }

    /// The most regions and windows together. Default: 1,048,576.
    pub fn max_regions(self, max_regions: usize) -> Self {
        Self { max_regions, ..self }
    }

    /// The most connections that a listener holds until the program takes them. Past it, the
    /// longest silent one is reset, or else the new one. Default: 4,096.
    pub fn backlog(mut self, limit: usize) -> Self {
        self.settings.backlog = limit;
        self
    }

    /// Records all of the endpoint's traffic to a pcap file, which only its owner can read. The
    /// kernel's TCP and MPTCP show us no frames, so their bytes are recorded in made-up segments.
    /// Writing holds the endpoint up. If it fails, or a pipe stays full for half the
    /// [timeout](Self::timeout), the recording ends with a warning.
    ///
    /// [`open`](Self::open) fails if the file exists and is not a capture, if it is another
    /// user's or is being recorded to, if it is a pipe that gets no reader in that time, or if the
    /// transport is SCTP. Default: no recording.
    pub fn pcap(self, path: impl Into<PathBuf>) -> Self {
        Self { pcap: Some(path.into()), ..self }
    }

    /// Calls `handler` with a sentence when something works less well than was asked, such as an
    /// MPTCP connection that has only one path. The sentence has the cure, and is not repeated.
    /// The endpoint is locked meanwhile, so `handler` must not use it. Default: nobody is told.
    pub fn on_warning(self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warnings: Warnings::to(handler), ..self }
    }

    /// Opens the endpoint. It blocks while a DPDK port starts, or a pcap pipe has no reader.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput): a setting is out of range or does not
    ///   suit the transport, or the interface does not exist.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported): the kernel lacks MPTCP or SCTP, or the
    ///   build lacks DPDK.
    /// - [`System`](crate::ErrorKind::System): the process is out of descriptors or threads.
    /// - The kind that is nearest to the cause, if the DPDK port or the pcap file does not open.
    pub fn open(self) -> Result<Endpoint> {
        let origin = Instant::now();
        let mut engines = self.build(|| Clock::Real(origin), random()?)?;
        for engine in &mut engines {
            engine.listen_for_stat(u64::from_ne_bytes(random()?));
        }
        Endpoint::start(engines)
    }

    pub(crate) fn build(
        self,
        mut clock: impl FnMut() -> Clock,
        seed: [u8; 32],
    ) -> Result<Vec<Engine>> {
        let Self { mut settings, transport, allow, sctp_addresses, busy_poll, .. } = self;
        if !(1..=2).contains(&self.mpa_revision) {
            return Err(Error::invalid(format!(
                "the MPA revision must be 1 or 2, not {}",
                self.mpa_revision
            )));
        }
        if settings.timeouts.peer < Duration::from_millis(1) {
            return Err(Error::invalid("the timeout must be at least a millisecond"));
        }
        if let Some(bytes) = self.tcp_buffer.filter(|bytes| !TCP_BUFFERS.contains(bytes)) {
            return Err(Error::invalid(format!(
                "a TCP buffer must have 64 KiB to 16 MiB, not {bytes} bytes"
            )));
        }
        if !(1..=MAX_ENGINES).contains(&self.engines) {
            return Err(Error::invalid(format!(
                "an endpoint has 1 to {MAX_ENGINES} engines, not {}",
                self.engines
            )));
        }
        if self.engines > 1 && self.dpdk.is_some() {
            return Err(Error::invalid("a DPDK port has one queue, and so one engine"));
        }
        if transport != Transport::Sctp && !sctp_addresses.is_empty() {
            return Err(Error::invalid(format!(
                "an SCTP address is of no use to the {transport} transport"
            )));
        }
        if transport == Transport::Sctp && self.pcap.is_some() {
            return Err(Error::invalid(
                "SCTP's packets are the kernel's, so record them with `tcpdump -i any -w FILE sctp`",
            ));
        }
        if transport == Transport::Mptcp {
            assess_mptcp()?;
        }
        if transport == Transport::Sctp {
            assess_sctp()?;
        }
        settings.enhanced = self.mpa_revision == 2;
        let mut tcp = tcp::Settings { timeout: settings.timeouts.peer, ..tcp::Settings::default() };
        tcp.outlasts_timeout = !settings.timeouts.limits_stalls;
        tcp.buffer_size = self.tcp_buffer.unwrap_or(tcp.buffer_size);
        // The engine keeps the limit itself, and can then tell of it.
        tcp.max_flows = settings.max_connections.saturating_add(settings.backlog);
        let interface = self.interface.as_deref().map(interface_named).transpose()?;
        let warnings = self.warnings;
        // Peers must not give this end up while it waits for a pipe.
        let record = |path| record_to(path, tcp.timeout / 2, warnings.clone());
        let recorder = self.pcap.as_deref().map(record).transpose()?;
        let mut random = ChaCha12Rng::from_seed(seed);
        let mut seed = || std::array::from_fn(|_| random.next_u32() as u8);
        let shares_ports = self.engines > 1
            && matches!(transport, Transport::Auto | Transport::Kernel | Transport::Xdp);
        let siblings = shares_ports.then(Default::default);
        let network = NetworkSettings {
            transport,
            interface,
            allow,
            sctp_addresses,
            busy_poll,
            tcp,
            warnings,
            recorder,
        };
        let networks =
            (0..self.engines).map(|_| Network::new(network.clone(), siblings.clone(), seed()));
        let mut networks = networks.collect::<Result<Vec<_>>>()?;
        if transport == Transport::Xdp && self.engines > 1 {
            Network::share_interface(&mut networks)?;
        }
        match (transport, &self.dpdk) {
            (Transport::Auto | Transport::Dpdk, Some(dpdk)) => networks[0].use_dpdk(dpdk)?,
            (Transport::Dpdk, None) => return Err(Dpdk::missing()),
            (_, Some(_)) => {
                return Err(Error::invalid(format!(
                    "a DPDK port is of no use to the {transport} transport"
                )));
            }
            (_, None) => {}
        }
        let engine = |network| {
            Engine::new(settings, RegionTable::new(seed(), self.max_regions), network, clock())
        };
        Ok(networks.into_iter().map(engine).collect())
    }
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes[..], rustix::rand::GetRandomFlags::empty())
        .map_err(|error| Error::system("get random numbers", error))?;
    Ok(bytes)
}
