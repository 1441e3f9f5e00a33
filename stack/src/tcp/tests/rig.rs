//! Engines on a simulated network, each running a program that sends and checks a pattern.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use placewire_nic::sim::{Host, Interface, Link, Network};
use placewire_nic::{Checksum, Frame};
use placewire_sys::Time;

use crate::stream::{ByteStream, MAX_RECORD, StreamStatus};
use crate::tcp::addresses::{FourTuple, FrameAddresses};
use crate::tcp::frame::{self, Parsed, Segment};
use crate::tcp::header::{ACK, Header, Offer, SYN, Stamps};
use crate::tcp::{Event, FlowId, Settings, Stream, Tcp};

pub(super) const PORT: u16 = 7471;
pub(super) const SERVER: usize = 0;
pub(super) const CLIENT: usize = 1;
/// A prime, so that no size of ring or segment hides a slip.
const PERIOD: usize = 65_537;

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let byte = |at: usize| (((at % PERIOD) as u64).pow(2).wrapping_mul(0x9e37_79b9) >> 19) as u8;
    (0..PERIOD + MAX_RECORD).map(byte).collect()
});

pub(super) fn pattern(position: u64, len: usize) -> &'static [u8] {
    &PATTERN[(position % PERIOD as u64) as usize..][..len]
}

pub(super) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// How a program hands its bytes over.
#[derive(Clone, Copy, Debug)]
pub(super) enum Records {
    None,
    Of(usize),
    FullSegments,
}

/// The program at one end of a flow.
pub(super) struct End {
    pub flow: FlowId,
    pub to_send: u64,
    pub records: Records,
    pub sent: u64,
    pub received: u64,
    /// How far it will read.
    pub read_limit: u64,
    /// It sends as many bytes as it has received.
    pub echoes: bool,
    pub closes: bool,
    pub gone: bool,
}

impl End {
    fn run(&mut self, mut stream: Stream<'_>) {
        loop {
            let bytes = stream.received();
            let len = bytes.len().min(MAX_RECORD).min((self.read_limit - self.received) as usize);
            if len == 0 {
                break;
            }
            assert!(bytes[..len] == *pattern(self.received, len), "wrong byte");
            stream.consume(len);
            self.received += len as u64;
        }
        if self.echoes {
            self.to_send = self.received;
        }
        while self.sent < self.to_send && stream.status() == StreamStatus::Open {
            let left = (self.to_send - self.sent).min(MAX_RECORD as u64) as usize;
            let record = match self.records {
                Records::None => None,
                Records::Of(len) => Some(len.min(left)),
                Records::FullSegments => Some(stream.segment_size().min(left)),
            };
            let taken = match record {
                None => stream.write(pattern(self.sent, left)),
                Some(len) => {
                    let Some(room) = stream.reserve(len) else { return };
                    room.copy_from_slice(pattern(self.sent, len));
                    stream.commit(len);
                    len
                }
            };
            if taken == 0 {
                return;
            }
            self.sent += taken as u64;
        }
        if self.closes && self.sent == self.to_send {
            stream.shutdown();
        }
    }
}

pub(super) struct Node {
    pub host: Host,
    pub tcp: Tcp,
    /// A flow's token is its index here.
    pub ends: Vec<End>,
    pub polls: u64,
}

impl Node {
    fn add(&mut self, flow: FlowId) {
        self.tcp.set_token(flow, self.ends.len() as u64);
        self.ends.push(End {
            flow,
            to_send: 0,
            records: Records::FullSegments,
            sent: 0,
            received: 0,
            read_limit: u64::MAX,
            echoes: false,
            closes: false,
            gone: false,
        });
    }

    /// Programs run only on events, so a missing event shows as a hang.
    fn poll(&mut self, now: Time) {
        self.tcp.follow_routes(now);
        self.polls += u64::from(self.tcp.receive(now) || self.tcp.deadline() <= now);
        while let Some(event) = self.tcp.next_event() {
            match event {
                Event::Accepted { flow, .. } => self.add(flow),
                Event::Ready { token } => {
                    let end = &mut self.ends[token as usize];
                    assert!(!end.gone, "an event for a flow that has no owner");
                    end.run(self.tcp.stream(end.flow));
                }
            }
        }
        self.tcp.transmit(now);
    }
}

/// A segment that the tap saw.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seen {
    pub at: Time,
    pub from: usize,
    pub header: Header,
    pub len: usize,
}

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Vec<Seen>>>);

impl Log {
    pub(super) fn from(&self, node: usize) -> Vec<Seen> {
        self.0.lock().unwrap().iter().filter(|seen| seen.from == node).copied().collect()
    }
}

pub(super) fn segment(frame: &[u8]) -> Segment<'_> {
    match frame::parse(Frame { bytes: frame, checksum: Checksum::Unverified }) {
        Some(Parsed::Segment(segment)) => segment,
        _ => panic!("not a sound TCP segment"),
    }
}

pub(super) struct Rig {
    pub network: Network,
    pub nodes: Vec<Node>,
    pub ipv6: bool,
    next_port: u16,
}

impl Rig {
    /// The first host listens.
    pub(super) fn with(seed: u64, interfaces: &[Interface], settings: Settings) -> Self {
        let network = Network::new(seed);
        let node = |(index, interface): (usize, &Interface)| {
            let host = network.add_host(*interface);
            let mut secret = [index as u8; 32];
            secret[..8].copy_from_slice(&seed.to_le_bytes());
            let (port, routes) = (Box::new(network.port(host)), Box::new(network.routes(host)));
            Node { host, tcp: Tcp::new(port, routes, settings, secret), ends: Vec::new(), polls: 0 }
        };
        let mut nodes: Vec<Node> = interfaces.iter().enumerate().map(node).collect();
        for any in [SocketAddr::from(([0; 4], PORT)), SocketAddr::from(([0u16; 8], PORT))] {
            nodes[SERVER].tcp.listen(any, 0, Arc::new(|_| true)).unwrap();
        }
        Self { network, nodes, ipv6: false, next_port: 10_000 }
    }

    pub(super) fn new() -> Self {
        Self::with(1, &[Interface::default(); 2], Settings::default())
    }

    /// [`Rig::new`], with one flow open.
    pub(super) fn connected() -> Self {
        Self::new().opened()
    }

    pub(super) fn opened(mut self) -> Self {
        self.open(CLIENT);
        self
    }

    pub(super) fn now(&self) -> Time {
        self.network.now()
    }

    pub(super) fn address(&self, node: usize, port: u16) -> SocketAddr {
        let host = self.nodes[node].host;
        SocketAddr::new(if self.ipv6 { host.ipv6() } else { host.ipv4() }, port)
    }

    pub(super) fn connect_to(&mut self, node: usize, remote: SocketAddr) {
        self.next_port += 1;
        let (now, local) = (self.now(), self.address(node, self.next_port));
        let flow = self.nodes[node].tcp.connect(now, local, remote, 0).unwrap();
        self.nodes[node].add(flow);
    }

    pub(super) fn connect(&mut self, node: usize) {
        self.connect_to(node, self.address(SERVER, PORT));
    }

    pub(super) fn open(&mut self, node: usize) {
        let accepted = self.nodes[SERVER].ends.len();
        self.connect(node);
        self.run_until(ms(60_000), |rig| rig.nodes[SERVER].ends.len() > accepted);
    }

    /// The node's latest flow.
    pub(super) fn end(&self, node: usize) -> &End {
        self.nodes[node].ends.last().unwrap()
    }

    pub(super) fn stream(&mut self, node: usize) -> Stream<'_> {
        let flow = self.end(node).flow;
        self.nodes[node].tcp.stream(flow)
    }

    pub(super) fn status(&mut self, node: usize) -> StreamStatus {
        self.stream(node).status()
    }

    /// Changes the program of the node's latest flow, and runs it.
    pub(super) fn program(&mut self, node: usize, change: impl FnOnce(&mut End)) {
        let Node { tcp, ends, .. } = &mut self.nodes[node];
        let end = ends.last_mut().unwrap();
        change(end);
        end.run(tcp.stream(end.flow));
    }

    pub(super) fn send(&mut self, node: usize, len: u64) {
        self.program(node, |end| end.to_send += len);
    }

    pub(super) fn release(&mut self, node: usize) {
        let (now, flow) = (self.now(), self.end(node).flow);
        self.nodes[node].ends.last_mut().unwrap().gone = true;
        self.nodes[node].tcp.release(now, flow);
    }

    pub(super) fn flows(&self, node: usize) -> usize {
        self.nodes[node].tcp.demux.table.flows.len()
    }

    pub(super) fn counters(&self, node: usize) -> crate::tcp::settings::Counters {
        self.nodes[node].tcp.counters()
    }

    pub(super) fn set_uplinks(&self, change: impl Fn(&mut Link)) {
        for node in &self.nodes {
            self.network.configure(node.host, |interface| change(&mut interface.uplink));
        }
    }

    /// Whether `done` came true within `limit`.
    fn run(&mut self, limit: Duration, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        let end = self.now() + limit;
        let mut spins = 0;
        loop {
            let now = self.now();
            let mut next = Time::NEVER;
            for node in self.nodes.iter_mut().filter(|node| !self.network.is_paused(node.host)) {
                node.poll(now);
                next = next.min(node.tcp.deadline());
            }
            if done(self) {
                return true;
            }
            if now >= end {
                return false;
            }
            next = next.min(self.network.next_event_time()).min(end);
            spins = if next <= now { spins + 1 } else { 0 };
            assert!(spins < 10_000, "a busy loop at {now:?}");
            self.network.advance_to(next);
        }
    }

    #[track_caller]
    pub(super) fn run_until(&mut self, limit: Duration, done: impl FnMut(&mut Self) -> bool) {
        assert!(self.run(limit, done), "not done within {limit:?}");
    }

    pub(super) fn run_for(&mut self, span: Duration) {
        self.run(span, |_| false);
    }

    /// Runs until each end of the latest flow has all that the other is to send. Returns how long
    /// that took.
    #[track_caller]
    pub(super) fn deliver(&mut self, limit: Duration) -> Duration {
        let start = self.now();
        self.run_until(limit, |rig| {
            let (server, client) = (rig.end(SERVER), rig.end(CLIENT));
            server.received == client.to_send && client.received == server.to_send
        });
        self.now() - start
    }

    /// Logs every segment from here on, and drops those for which `keep` is false.
    pub(super) fn filter(&self, mut keep: impl FnMut(&Seen) -> bool + Send + 'static) -> Log {
        let (log, hosts) = (Log::default(), self.nodes.iter().map(|node| node.host));
        let (entries, hosts) = (log.clone(), hosts.collect::<Vec<_>>());
        self.network.set_tap(Some(Box::new(move |at, host, frame| {
            let Segment { header, payload, .. } = segment(frame);
            let from = hosts.iter().position(|&other| other == host).unwrap();
            let seen = Seen { at, from, header, len: payload.len() };
            entries.0.lock().unwrap().push(seen);
            keep(&seen)
        })));
        log
    }

    pub(super) fn watch(&self) -> Log {
        self.filter(|_| true)
    }

    /// Drops the client's segments with payload whose numbers, from 0, are listed.
    pub(super) fn drop_data(&self, numbers: &'static [usize]) -> Log {
        let mut count = 0;
        self.filter(move |seen| {
            let counted = seen.from == CLIENT && seen.len > 0;
            count += usize::from(counted);
            !(counted && numbers.contains(&(count - 1)))
        })
    }

    /// Gives the server a segment that claims to come from `remote`.
    pub(super) fn forge_from(&self, remote: SocketAddr, header: &Header, payload: &[u8]) {
        let ends = FourTuple::new(remote, self.address(SERVER, PORT));
        let (server, client) = (self.nodes[SERVER].host, self.nodes[CLIENT].host);
        let addresses = FrameAddresses {
            ends,
            source_mac: client.mac(),
            hop: server.mac().into(),
            is_ecn_capable: false,
        };
        self.network.inject(server, &addresses.frame(header, payload));
    }

    /// Gives the server a segment of the client's latest flow.
    pub(super) fn forge(&self, header: &Header, payload: &[u8]) {
        self.forge_from(self.address(CLIENT, self.next_port), header, payload);
    }
}

/// A client played by hand, so that it can do what ours never does.
pub(super) struct Scripted {
    pub rig: Rig,
    /// All that the server sends. None of it arrives anywhere.
    pub log: Log,
    /// The next segment: an ACK at the start of both streams.
    pub header: Header,
}

impl Scripted {
    /// `syn` gives the options, and the sequence number.
    pub(super) fn new(mut rig: Rig, syn: Header) -> Self {
        let log = rig.filter(|_| false);
        rig.forge(&Header { flags: SYN, ..syn }, &[]);
        rig.run_for(us(50));
        let header = Header {
            seq: syn.seq.wrapping_add(1),
            ack: log.from(SERVER)[0].header.seq.wrapping_add(1),
            flags: ACK,
            window: u16::MAX,
            stamps: syn.stamps,
            ..Header::default()
        };
        rig.forge(&header, &[]);
        rig.run_for(us(1));
        Self { rig, log, header }
    }

    /// With all of Linux's options, and sequence numbers that are about to wrap.
    pub(super) fn modern() -> Self {
        let offer = Offer { mss: Some(1460), window_scale: Some(7), sack: true };
        let stamps = Some(Stamps { value: 1000, echo: 0 });
        Self::new(Rig::new(), Header { seq: u32::MAX - 100, offer, stamps, ..Header::default() })
    }

    /// [`Scripted::header`], moved on in the client's stream and in the server's.
    pub(super) fn at(&self, seq: u32, ack: u32) -> Header {
        let (seq, ack) = (self.header.seq.wrapping_add(seq), self.header.ack.wrapping_add(ack));
        Header { seq, ack, ..self.header }
    }

    /// Sends `len` bytes of the pattern, and returns what the server sends at once.
    pub(super) fn play(&mut self, header: Header, len: usize) -> Vec<Seen> {
        let before = self.log.from(SERVER).len();
        self.rig.forge(&header, pattern(header.seq.wrapping_sub(self.header.seq).into(), len));
        self.rig.run_for(us(1));
        self.log.from(SERVER).split_off(before)
    }
}
