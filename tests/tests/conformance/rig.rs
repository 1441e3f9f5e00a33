//! The library on one host and the scripted peer on another.
//!
//! [`Rig::open`] yields any [`Carrier`], so a test that uses it does not depend on MPA.

use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::LazyLock;
use std::time::Duration;

use lab::peer::{Carrier, Peer, PeerListener, ReadRequest, RingPeer, Segment, Session, Startup};
use lab::{Link, Node, PATIENCE, Pair};
use placewire::{
    Buffer, Completion, CompletionQueue, ConnectionRequest, Endpoint, EndpointBuilder, Error,
    ErrorKind, Grant, Handshake, Listener, Operation, ProtectionDomain, QueuePair,
    QueuePairOptions, Span, Transport, Work,
};

use crate::guards::Guarded;

/// Memory of the scripted peer, with an offset that needs all 64 bits.
pub const THEIRS: Span = Span { stag: 0xabcd_ef01, offset: 0xffff_8000_1234_0000, len: 1 << 32 };

/// For tests that wait a timeout out. A busy machine still connects within it.
pub const SHORT: Duration = Duration::from_secs(5);

/// The variable that names another lower layer than MPA over AF_XDP.
pub const LOWER_LAYER: &str = "CONFORMANCE_OVER";

fn transport() -> Transport {
    std::env::var(LOWER_LAYER).map_or(Transport::Xdp, |name| name.parse().unwrap())
}

/// That lower layer, with timeouts that a busy machine does not reach.
pub fn settings() -> EndpointBuilder {
    Endpoint::builder().transport(transport()).timeout(PATIENCE * 2).receive_wait(PATIENCE * 2)
}

/// An endpoint that listens.
pub struct Station {
    pub listener: Listener,
    pub domain: ProtectionDomain,
    pub endpoint: Endpoint,
}

impl Station {
    pub fn new(node: &Node, settings: EndpointBuilder) -> Self {
        node.run(|| {
            let endpoint = settings.open().unwrap();
            let listener = endpoint.listen((node.v4, 0).into()).unwrap();
            Self { listener, domain: endpoint.protection_domain(), endpoint }
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// An idle queue pair with its own completion queue.
    pub fn pair(&self) -> Ours {
        self.pair_with(|options| options)
    }

    pub fn pair_with(&self, adjust: impl FnOnce(QueuePairOptions) -> QueuePairOptions) -> Ours {
        let completions = self.endpoint.completion_queue(4096).unwrap();
        let options = adjust(QueuePairOptions::new(&completions));
        Ours { queue_pair: self.domain.queue_pair(options).unwrap(), completions }
    }

    pub fn region(&self, len: usize, grant: impl Into<Grant>) -> Guarded {
        Guarded::new(&self.domain, len, grant)
    }

    #[track_caller]
    pub fn next_request(&self) -> ConnectionRequest {
        self.listener.wait(PATIENCE).expect("a connection request")
    }

    /// Why the listener dropped a connection.
    #[track_caller]
    pub fn next_failure(&self) -> Error {
        lab::wait_for("the listener's report", || self.listener.take_failure())
    }
}

/// The library at 192.0.2.1, where the test's thread also moves, and the peer at 192.0.2.2.
pub struct Rig {
    station: Station,
    pub net: Pair,
}

impl Deref for Rig {
    type Target = Station;

    fn deref(&self) -> &Station {
        &self.station
    }
}

impl Rig {
    pub fn new() -> Self {
        Self::with(settings())
    }

    pub fn with(settings: EndpointBuilder) -> Self {
        // SCTP runs in the emulated guest, where making hosts takes seconds.
        static SHARED: LazyLock<Pair> = LazyLock::new(|| Pair::new(Link::default()));
        let net = match transport() {
            Transport::Sctp => SHARED.clone(),
            Transport::Shm => {
                // Both ends are at the peer's address, which lasts as long as the link's other host.
                let Pair { b, .. } = Box::leak(Box::new(Pair::new(Link::default())));
                Pair { a: b.clone(), b: b.clone() }
            }
            _ => Pair::new(Link::default()),
        };
        let rig = Self::on(net, settings);
        assert_eq!(rig.listener.transport().transport(), transport());
        rig
    }

    pub fn on(net: Pair, settings: EndpointBuilder) -> Self {
        net.a.enter();
        Self { station: Station::new(&net.a, settings), net }
    }

    /// A running connection, on which either end may send.
    pub fn open(&self) -> (Ours, impl Carrier + use<>) {
        let ours = self.pair();
        let peer = self.join(&ours, ());
        (ours, peer)
    }

    /// Connects a peer to `ours`, with any read depths that the handshake likes.
    pub fn join<H: Into<Handshake>>(&self, ours: &QueuePair, terms: H) -> impl Carrier + use<H> {
        let request = Startup::request().crc().enhanced(0x3fff, 0x3fff);
        let peer: Box<dyn Carrier> = match transport() {
            Transport::Sctp => Box::new(self.join_sctp(ours, terms.into())),
            Transport::Shm => Box::new(self.join_shm(ours, &request, terms.into())),
            _ => Box::new(self.join_mpa(ours, &request, terms.into())),
        };
        peer
    }

    fn join_sctp(&self, ours: &QueuePair, terms: Handshake) -> Session {
        let mut peer = Session::initiate(&self.net.b, self.address(), 5, &[0x3f, 0xff, 0x3f, 0xff]);
        self.next_request().accept(ours, terms).unwrap();
        let (protocol, accept) = peer.next_in_turn();
        assert_eq!((protocol, &accept[..2]), (17, &[0, 6][..]));
        peer.send(Segment::write(1, 0, b""));
        peer
    }

    fn join_shm(&self, ours: &QueuePair, request: &Startup, terms: Handshake) -> RingPeer {
        let mut peer = RingPeer::connect(&self.net.b, self.address());
        peer.send_startup(request);
        self.next_request().accept(ours, terms).unwrap();
        assert!(!peer.recv_startup().is_reject());
        peer.send(Segment::write(1, 0, b""));
        peer
    }

    /// [`Rig::open`] for tests about MPA.
    pub fn open_mpa(&self, request: &Startup) -> (Ours, Peer) {
        let ours = self.pair();
        let peer = self.join_mpa(&ours, request, Handshake::new());
        (ours, peer)
    }

    fn join_mpa(&self, ours: &QueuePair, request: &Startup, terms: Handshake) -> Peer {
        let mut peer = self.request(request);
        self.next_request().accept(ours, terms).unwrap();
        assert!(!peer.recv_startup().is_reject());
        peer.send(Segment::write(1, 0, b""));
        peer
    }

    /// A TCP connection to the listener.
    pub fn dial(&self) -> Peer {
        Peer::connect(&self.net.b, self.address())
    }

    /// A peer that has sent this Request.
    pub fn request(&self, request: &Startup) -> Peer {
        let mut peer = self.dial();
        peer.send_startup(request);
        peer
    }

    /// Accepts this Request. Returns the Reply too. The peer has sent no FPDU.
    pub fn accept(&self, request: &Startup, terms: impl Into<Handshake>) -> (Ours, Peer, Startup) {
        let (ours, mut peer) = (self.pair(), self.request(request));
        self.next_request().accept(&ours, terms).unwrap();
        let reply = peer.recv_startup();
        (ours, peer, reply)
    }

    pub fn peer_listener(&self) -> PeerListener {
        PeerListener::bind(&self.net.b, self.net.b.v4)
    }

    /// Connects to a scripted responder. Returns our Request too. The peer has not replied.
    pub fn connect(&self, terms: impl Into<Handshake>) -> (Ours, Peer, Startup) {
        let (ours, listener) = (self.pair(), self.peer_listener());
        ours.start_connect(listener.address(), terms).unwrap();
        let mut peer = listener.accept();
        let request = peer.recv_startup();
        (ours, peer, request)
    }

    /// Shows that a new connection is served.
    pub fn assert_serves(&self) {
        let (ours, mut peer) = self.open();
        assert_works(&ours, &mut peer, 1);
    }
}

/// The library's end of a connection.
pub struct Ours {
    pub queue_pair: QueuePair,
    pub completions: CompletionQueue,
}

impl Deref for Ours {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.queue_pair
    }
}

impl Ours {
    #[track_caller]
    pub fn submit(&self, work: Work) {
        self.post(work).unwrap();
    }

    /// Posts a receive of `len` bytes.
    #[track_caller]
    pub fn offer(&self, id: u64, len: usize) {
        self.post_receive(id, Buffer::zeroed(len)).unwrap();
    }

    #[track_caller]
    pub fn next(&self) -> Completion {
        match self.completions.wait(PATIENCE) {
            Some(completion) => completion,
            None => panic!("no completion in state {:?}: {:?}", self.state(), self.error()),
        }
    }

    /// The next completion, which must be this success.
    #[track_caller]
    pub fn done(&self, id: u64, operation: Operation) -> Completion {
        let completion = self.next();
        completion.result().unwrap();
        assert_eq!((completion.id(), completion.operation()), (id, operation));
        assert_eq!(completion.queue_pair(), self.id());
        completion
    }

    /// The message in the next completion, which must be for this receive.
    #[track_caller]
    pub fn received(&self, id: u64) -> Vec<u8> {
        contents(self.done(id, Operation::Receive))
    }

    /// The error in the next completion, which must be for this work.
    #[track_caller]
    pub fn failed(&self, id: u64) -> Error {
        let completion = self.next();
        assert_eq!(completion.id(), id);
        completion.result().expect_err("a failure")
    }

    #[track_caller]
    pub fn flushed(&self, id: u64) {
        assert_eq!(self.failed(id).kind(), ErrorKind::Flushed);
    }

    #[track_caller]
    pub fn assert_no_completion(&self) {
        let completion = self.completions.poll();
        assert!(completion.is_none(), "unexpected {completion:?}");
    }

    /// Waits for the end of the connection.
    #[track_caller]
    pub fn closed(&self) -> Result<(), Error> {
        self.wait_closed(PATIENCE).expect("the end of the connection")
    }
}

/// The bytes that a receive or a Read brought.
pub fn contents(completion: Completion) -> Vec<u8> {
    let len = completion.byte_len();
    completion.into_buffers().flat_map(|buffer| buffer.to_vec()).take(len).collect()
}

/// Bytes that show any shift or repeat.
pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at as u32 + 1).wrapping_mul(0x9e37_79b1) >> 24) as u8).collect()
}

pub fn at(span: Span) -> (u32, u64) {
    (span.stag, span.offset)
}

/// A Write to the start of `span`.
pub fn write_to(span: Span, payload: &[u8]) -> Segment {
    Segment::write(span.stag, span.offset, payload)
}

/// A Read Request for all of `span`, into [`THEIRS`].
pub fn read_of(msn: u32, span: Span) -> Segment {
    let read = ReadRequest { sink: at(THEIRS), size: span.len as u32, source: at(span) };
    Segment::read_request(msn, read)
}

/// The Response to [`read_of`].
pub fn response(payload: &[u8]) -> Segment {
    Segment::read_response(THEIRS.stag, THEIRS.offset, payload)
}

/// The Response to one of the library's Reads.
pub fn answer(read: ReadRequest, payload: &[u8]) -> Segment {
    Segment::read_response(read.sink.0, read.sink.1, payload)
}

/// Returns once all that the peer sent is placed, by an empty Read (RFC 5040 §5.5).
#[track_caller]
pub fn barrier(peer: &mut impl Carrier, msn: u32) {
    peer.send(Segment::read_request(msn, ReadRequest::EMPTY));
    peer.expect(Segment::read_response(1, 0, b""));
}

/// Passes a Send each way, with this MSN.
#[track_caller]
pub fn assert_works(ours: &Ours, peer: &mut impl Carrier, msn: u32) {
    ours.offer(900, 4);
    peer.send(Segment::send(msn, b"ping"));
    assert_eq!(ours.received(900), b"ping");
    ours.submit(Work::send(Buffer::from("pong")).id(901));
    peer.expect(Segment::send(msn, b"pong"));
    ours.done(901, Operation::Send);
}

/// Sends `fault`, and expects a Terminate with this code that quotes it, and then the close.
#[track_caller]
pub fn assert_refused(peer: &mut impl Carrier, fault: Segment, (layer, kind, code): (u8, u8, u8)) {
    let terminate = Segment::terminate(layer, kind, code);
    let echoes_body = (layer, kind) == (0, 1) && fault.opcode() == lab::peer::opcode::READ_REQUEST;
    peer.send(fault.clone());
    peer.expect(if echoes_body {
        terminate.quoting_read(&fault)
    } else {
        terminate.quoting(&fault)
    });
    peer.expect_close();
}

/// Panics unless the error has this kind and its one line has all these words.
#[track_caller]
pub fn assert_says(error: &Error, kind: ErrorKind, words: &[&str]) {
    let text = error.to_string();
    assert_eq!(error.kind(), kind, "{text}");
    assert!(!text.contains(char::is_control), "{text:?}");
    for word in words {
        assert!(text.contains(word), "no {word:?} in {text:?}");
    }
}
