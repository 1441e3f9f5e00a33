//! One connection with no I/O and no engine: the caller plays the peer, byte by byte.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use placewire_sys::Time;

use crate::iwarp::lower::LowerLayer;
use crate::iwarp::mpa::{Mpa, MpaSettings};
use crate::iwarp::rdmap::{Connection, Linger, Offer, Requester, Step, Timeouts};
use crate::iwarp::wire::startup::Side;
use crate::memory::pool::Pool;
use crate::memory::{RegionTable, Scope};
use crate::queues::{NotifyQueue, Receive, ReceiveQueue, ReceiveSource, Resources};
use crate::stream::{ByteStream, StreamStatus, TcpTraits};
use crate::{
    Access, Buffer, Completion, Error, ErrorKind, ReadDepths, Result, ScatterList, Span, State,
    Work,
};

const SCOPE: Scope = Scope { domain: 1, queue_pair: 2 };
const PEER: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 7174);
const DEPTH: usize = 256;

/// What the connection asks for. The same settings give the same STags.
#[derive(Clone, Copy, Debug)]
pub struct LoopbackSettings {
    /// Whether it sends the Request. If not, it accepts the first that is valid.
    pub initiator: bool,
    /// Whether an initiator uses revision 2.
    pub enhanced: bool,
    /// Whether an initiator asks for peer-to-peer mode.
    pub peer_to_peer: bool,
    /// Whether it asks for the CRC.
    pub crc: bool,
    /// Whether it asks for markers.
    pub markers: bool,
    /// Its IRD and ORD.
    pub read_depths: ReadDepths,
    /// The payload of a TCP segment.
    pub segment_size: usize,
    /// How much output may wait to be taken.
    pub output_limit: usize,
}

impl Default for LoopbackSettings {
    fn default() -> Self {
        Self {
            initiator: false,
            enhanced: true,
            peer_to_peer: true,
            crc: true,
            markers: false,
            read_depths: ReadDepths { incoming: 16, outgoing: 16 },
            segment_size: 1448,
            output_limit: 1 << 20,
        }
    }
}

#[derive(Default)]
struct MemoryStream {
    input: Vec<u8>,
    consumed: usize,
    output: Vec<u8>,
    committed: usize,
    output_limit: usize,
    segment_size: usize,
    peer_closed: bool,
    shut_down: bool,
}

impl ByteStream for &mut MemoryStream {
    fn status(&self) -> StreamStatus {
        StreamStatus::Open
    }

    fn segment_size(&self) -> usize {
        self.segment_size
    }

    fn segment_room(&self) -> usize {
        self.segment_size
    }

    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        assert!(!self.shut_down, "a record was sent after the FIN");
        let end = self.committed + len;
        if self.committed > 0 && end > self.output_limit {
            return None;
        }
        // Not zeros, so that a byte that the sender forgets to write shows.
        self.output.resize(end.max(self.output.len()), 0xa5);
        Some(&mut self.output[self.committed..end])
    }

    fn commit(&mut self, len: usize) {
        self.committed += len;
    }

    fn write(&mut self, _: &[u8]) -> usize {
        unreachable!("MPA sends only records");
    }

    fn received(&mut self) -> &[u8] {
        &self.input[self.consumed..]
    }

    fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.consumed == self.input.len() {
            self.input.clear();
            self.consumed = 0;
        }
    }

    fn peer_closed(&self) -> bool {
        self.peer_closed
    }

    fn shutdown(&mut self) {
        self.shut_down = true;
    }

    fn request_ack(&mut self) -> u64 {
        0
    }

    fn acknowledged(&mut self) -> u64 {
        0
    }

    fn tcp_traits(&self) -> TcpTraits {
        TcpTraits { peer_is_a_host: true, ..TcpTraits::default() }
    }

    fn backlog(&self) -> usize {
        0
    }

    fn is_drained(&self) -> bool {
        true
    }
}

/// One connection over memory. Every call does all that can be done before it returns.
pub struct Loopback {
    connection: Connection,
    resources: Resources,
    mpa: Mpa,
    pool: Pool,
    settings: LoopbackSettings,
    stream: MemoryStream,
    linger: Option<Linger>,
    regions: Vec<(usize, Span)>,
    now: Time,
}

impl Loopback {
    /// An initiator's Request is in the output at once.
    pub fn new(settings: LoopbackSettings) -> Result<Self> {
        let mut resources = Resources::new(RegionTable::new([7; 32], DEPTH));
        let completions = resources.completions.insert(NotifyQueue::new(4 * DEPTH));
        let requester = Requester::new(SCOPE, completions, DEPTH, resources.regions.unused_stag());
        let receives = (completions, ReceiveSource::Own(ReceiveQueue::new(DEPTH, false)));
        let timeouts = Timeouts::default();
        let mut connection = Connection::new(&mut resources, requester, receives, timeouts);
        if settings.initiator {
            connection.connect(PEER, settings.offer(), settings.offer().request()?, Time(0));
        }
        let (mpa, stream) = settings.lower_layer();
        let (linger, regions, now) = (None, Vec::new(), Time(0));
        let mut loopback = Self {
            connection,
            resources,
            mpa,
            pool: Pool::default(),
            settings,
            stream,
            linger,
            regions,
            now,
        };
        loopback.run();
        Ok(loopback)
    }

    /// Registers memory until the end.
    pub fn register(&mut self, buffer: Buffer, access: Access) -> Span {
        let (key, span) = self.resources.regions.register(SCOPE.domain, buffer, access.into());
        self.regions.push((key, span));
        span
    }

    /// The bytes of the region that [`Loopback::register`] gave this span.
    pub fn memory(&mut self, span: Span) -> &[u8] {
        let region =
            self.regions.iter().find(|region| region.1 == span).expect("a span of `register`");
        self.resources.regions.buffer(region.0)
    }

    /// As [`QueuePair::post`](crate::QueuePair::post).
    pub fn post(&mut self, mut work: Work) -> Result<()> {
        self.connection.admit(&mut self.resources, &mut work)?;
        self.connection.post(&mut self.resources, work);
        self.run();
        Ok(())
    }

    /// As [`QueuePair::post_receive`](crate::QueuePair::post_receive).
    pub fn post_receive(&mut self, id: u64, memory: impl Into<ScatterList>) -> Result<()> {
        self.connection.post_receive(&mut self.resources, Receive { id, memory: memory.into() })?;
        self.run();
        Ok(())
    }

    /// As [`QueuePair::disconnect`](crate::QueuePair::disconnect), on a running connection.
    pub fn disconnect(&mut self) {
        self.connection.disconnect(&mut self.resources, self.now);
        self.run();
    }

    /// The oldest completion.
    pub fn poll(&mut self) -> Option<Completion> {
        self.resources.completions[0].items.pop_front()
    }

    /// Bytes arrive from the peer.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.stream.input.extend_from_slice(bytes);
        self.run();
    }

    /// The peer's FIN arrives.
    pub fn hang_up(&mut self) {
        self.stream.peer_closed = true;
        self.run();
    }

    /// Time passes.
    pub fn advance(&mut self, span: Duration) {
        self.now = self.now + span;
        self.run();
    }

    /// Shows `take` what was sent since the last call, which makes room for more.
    pub fn take_output<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> T {
        let len = std::mem::take(&mut self.stream.committed);
        let taken = take(&self.stream.output[..len]);
        self.run();
        taken
    }

    /// Where the connection is in its life.
    pub fn state(&self) -> State {
        self.connection.state()
    }

    /// Why it failed, if it has.
    pub fn error(&self) -> Option<&Error> {
        self.connection.error()
    }

    fn run(&mut self) {
        loop {
            let (mut lower, resources) =
                (self.mpa.over(&mut self.stream, &mut self.pool), &mut self.resources);
            let step = match (&mut self.linger, self.connection.state()) {
                (Some(linger), _) => match linger.drive(&mut lower, self.now) {
                    Step::Again => Step::Again,
                    _ => Step::Wait,
                },
                (None, State::Idle) => match lower.take_startup() {
                    Ok(None) => Step::Wait,
                    Ok(Some(request)) => {
                        let accepted = self.connection.accept(
                            &mut lower,
                            resources,
                            (PEER, &request),
                            &self.settings.offer(),
                        );
                        accepted.expect("an offer with no private data suits every request");
                        Step::Again
                    }
                    Err(error) => {
                        self.connection.end(
                            resources,
                            Some(Error::new(ErrorKind::Protocol, error.to_string())),
                        );
                        Step::Ended(None)
                    }
                },
                (None, _) => self.connection.drive(&mut lower, resources, self.now),
            };
            match step {
                Step::Wait => return,
                Step::Again => {}
                Step::Redial => (self.mpa, self.stream) = self.settings.lower_layer(),
                Step::Abandoned => self.linger = Some(Linger::new(None)),
                Step::Ended(terminate_message) => {
                    self.linger = Some(Linger::new(terminate_message))
                }
            }
        }
    }
}

impl LoopbackSettings {
    fn offer(&self) -> Offer {
        let Self { enhanced, peer_to_peer, read_depths, .. } = *self;
        Offer {
            private_data: Vec::new(),
            depths: read_depths,
            enhanced,
            peer_to_peer,
            extensions: true,
        }
    }

    fn lower_layer(&self) -> (Mpa, MemoryStream) {
        let Self { crc, markers, segment_size, output_limit, .. } = *self;
        let side = if self.initiator { Side::Initiator } else { Side::Responder };
        (
            Mpa::new(side, MpaSettings { crc, markers }),
            MemoryStream { segment_size, output_limit, ..<_>::default() },
        )
    }
}
