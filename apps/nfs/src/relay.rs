//! The protocol between one client and its server. It does no I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use placewire::{Buffer, Span};

use crate::backchannel::Backchannel;
use crate::call::{self, Piece};
use crate::header::{Header, Message, Refusal};
use crate::limits::{
    BACKLOG, BUFFER_OVERHEAD, INLINE, MAX_BACKLOG, MAX_CALLS, MAX_SHARED_CALL, MOST_SPARE,
};
use crate::monitor::Counts;
use crate::private_data::PeerSettings;
use crate::record::{self, Record};
use crate::reply;
use crate::rpc::{self, Direction, Procedure};
use crate::xdr::{Malformed, Parsed};

/// Work for the client's queue pair.
pub(crate) enum Transfer {
    Read(Buffer, Span),
    Write(Buffer, Span),
    Send { message: Buffer, invalidate: Option<u32> },
}

/// A call for the connection that the client shares with its host's others.
pub(crate) struct SharedCall {
    pub(crate) xid: u32,
    /// With its mark.
    pub(crate) record: Buffer,
}

/// A call whose Reads are in flight. Each has a gap to come back to.
struct Fetch {
    header: Header,
    parts: Vec<Option<Buffer>>,
}

/// A call waits for room, is fetched, and is then with the server until the reply comes.
///
/// Any error that a method returns ends the connection.
pub(crate) struct Relay {
    peer: PeerSettings,
    waiting: VecDeque<(Header, Vec<Piece>)>,
    fetching: VecDeque<Fetch>,
    with_server: HashMap<u32, (Header, Procedure)>,
    backchannel: Backchannel,
    pub(crate) to_client: VecDeque<Transfer>,
    pub(crate) to_server: VecDeque<Buffer>,
    pub(crate) to_shared: Vec<SharedCall>,
    /// The cost of the Writes and Sends that have not completed.
    client_backlog: usize,
    /// The cost of what is being fetched or has not been written.
    server_backlog: usize,
    /// Long buffers that the server has had, for the calls that wait. Reads fill them whole.
    spare: Vec<Buffer>,
    pub(crate) first_refusal: Option<Refusal>,
    pub(crate) counts: Arc<Counts>,
}

fn cost(len: usize) -> usize {
    len + BUFFER_OVERHEAD
}

impl Relay {
    pub(crate) fn new(peer: PeerSettings) -> Self {
        Self {
            peer,
            waiting: VecDeque::new(),
            fetching: VecDeque::new(),
            with_server: HashMap::new(),
            backchannel: Backchannel::default(),
            to_client: VecDeque::new(),
            to_server: VecDeque::new(),
            to_shared: Vec::new(),
            client_backlog: 0,
            server_backlog: 0,
            spare: Vec::new(),
            first_refusal: None,
            counts: Arc::default(),
        }
    }

    pub(crate) fn take_send(&mut self, bytes: &[u8]) -> Parsed<()> {
        match Message::parse(bytes) {
            Message::Rpc(header, body)
                if matches!(rpc::identify(body), Ok((_, Direction::Reply))) =>
            {
                let sound = !header.long
                    && header.segments().next().is_none()
                    && body.starts_with(&header.xid.to_be_bytes());
                if sound && self.backchannel.answered(header.xid, Some(header.credits)) {
                    self.tell_server(body.to_vec());
                }
            }
            Message::Rpc(header, body) => {
                if self.waiting.len() + self.fetching.len() + self.with_server.len() >= MAX_CALLS {
                    return Err(Malformed(
                        "it sent more than twice the calls that its 64 credits allow",
                    ));
                }
                match call::lay_out(&header, body) {
                    Ok(pieces) => self.waiting.push_back((header, pieces)),
                    Err(why) => self.refuse(Refusal::new(header.xid, why)),
                }
            }
            Message::Error(xid) if self.backchannel.answered(xid, None) => {
                self.tell_server(rpc::system_error(xid));
            }
            Message::Error(_) | Message::Void => {}
            Message::Refused(refusal) => self.refuse(refusal),
        }
        self.advance()
    }

    /// Takes back the buffer of the oldest Read.
    pub(crate) fn take_read(&mut self, buffer: Buffer) -> Parsed<()> {
        let parts = self.fetching.front_mut().map(|fetch| &mut fetch.parts);
        if let Some(gap) = parts.into_iter().flatten().find(|part| part.is_none()) {
            *gap = Some(buffer);
        }
        if let Some(fetch) = self.fetching.pop_front_if(|fetch| fetch.is_whole()) {
            self.forward(fetch);
        }
        self.advance()
    }

    /// Whether the client keeps up, so that the server's next record may be taken.
    pub(crate) fn wants_record(&self) -> bool {
        self.client_backlog < BACKLOG
    }

    pub(crate) fn take_record(&mut self, record: Record) -> Parsed<()> {
        let identity = rpc::identify(&record.bytes);
        match identity.map_err(|_| Malformed("the server sent something that is not RPC"))? {
            (xid, Direction::Reply) => self.answer(xid, record),
            (xid, Direction::Call) => {
                if !self.backchannel.queue(xid, &record.bytes, self.peer.inline) {
                    self.tell_server(rpc::system_error(xid));
                }
            }
        }
        self.advance()
    }

    /// A Write or Send of `len` bytes has completed.
    pub(crate) fn note_delivered(&mut self, len: usize) {
        self.client_backlog -= cost(len);
    }

    /// A buffer from [`Relay::to_server`] has been written.
    pub(crate) fn note_written(&mut self, buffer: Buffer) -> Parsed<()> {
        self.server_backlog -= cost(buffer.len());
        if self.server_backlog == 0 && self.waiting.is_empty() {
            self.spare.clear();
        } else if buffer.len() > INLINE && self.spare.len() < MOST_SPARE {
            self.spare.push(buffer);
        }
        self.advance()
    }

    fn advance(&mut self) -> Parsed<()> {
        while let Some(call) = self.waiting.pop_front_if(|_| self.server_backlog < BACKLOG) {
            self.fetch(call);
        }
        while let Some(callback) = self.backchannel.next_send() {
            self.send(callback, None);
        }
        if self.client_backlog > MAX_BACKLOG {
            return Err(Malformed("it does not take its replies"));
        }
        if self.server_backlog > MAX_BACKLOG {
            return Err(Malformed("the server does not take the replies to its callbacks"));
        }
        Ok(())
    }

    fn fetch(&mut self, (header, pieces): (Header, Vec<Piece>)) {
        let start = |piece: Piece| {
            self.server_backlog += cost(piece.len() as usize);
            match piece {
                Piece::Here(bytes) => Some(bytes.into()),
                Piece::Remote(span) => {
                    let len = span.len as usize;
                    let spare = self.spare.pop_if(|buffer| buffer.len() == len);
                    self.to_client.push_back(Transfer::Read(
                        spare.unwrap_or_else(|| Buffer::zeroed(len)),
                        span,
                    ));
                    None
                }
            }
        };
        let fetch = Fetch { header, parts: pieces.into_iter().map(start).collect() };
        if fetch.is_whole() { self.forward(fetch) } else { self.fetching.push_back(fetch) }
    }

    fn forward(&mut self, Fetch { header, parts }: Fetch) {
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let bytes = parts.iter().flat_map(|part| part.iter().copied());
        let start: Vec<_> = bytes.take(rpc::MAX_CALL_HEADER).collect();
        let len = parts.iter().map(|part| part.len()).sum();
        let procedure = match Procedure::of_call(header.xid, &start) {
            Ok(procedure) => procedure,
            Err(why) => {
                self.release(&parts);
                return self.refuse(Refusal::new(header.xid, why));
            }
        };
        self.counts.note_call(len);
        // A retransmission replaces its first try, and that one's chunks.
        self.to_shared.retain(|call| call.xid != header.xid);
        if procedure.is_non_idempotent() && len <= MAX_SHARED_CALL {
            self.release(&parts);
            let mut record = record::mark(len).to_vec();
            parts.iter().for_each(|part| record.extend_from_slice(part));
            self.to_shared.push(SharedCall { xid: header.xid, record: record.into() });
        } else {
            self.put(record::mark(len).to_vec());
            self.to_server.extend(parts);
        }
        self.with_server.insert(header.xid, (header, procedure));
    }

    /// Takes fetched parts that will not go to [`Relay::to_server`] off its backlog.
    fn release(&mut self, parts: &[Buffer]) {
        self.server_backlog -= parts.iter().map(|part| cost(part.len())).sum::<usize>();
    }

    fn answer(&mut self, xid: u32, record: Record) {
        let Some((call, procedure)) = self.with_server.remove(&xid) else { return };
        self.to_shared.retain(|repeat| repeat.xid != xid);
        if record.truncated {
            return self.refuse(Refusal::new(xid, Malformed("the reply is longer than 2 MiB")));
        }
        let invalidate = call.sole_stag().filter(|_| self.peer.remote_invalidation);
        let len = record.bytes.len();
        match reply::deliver(call, procedure, record.bytes, self.peer.inline) {
            Ok(delivery) => {
                self.counts.note_reply(len);
                for (bytes, segment) in delivery.writes {
                    self.client_backlog += cost(bytes.len());
                    self.to_client.push_back(Transfer::Write(bytes, segment));
                }
                self.send(delivery.send, invalidate);
            }
            Err(why) => self.refuse(Refusal::new(xid, why)),
        }
    }

    fn refuse(&mut self, refusal: Refusal) {
        self.first_refusal.get_or_insert(refusal);
        self.counts.note_refusal();
        self.send(refusal.to_bytes(), None);
    }

    fn send(&mut self, message: Vec<u8>, invalidate: Option<u32>) {
        self.client_backlog += cost(message.len());
        self.to_client.push_back(Transfer::Send { message: message.into(), invalidate });
    }

    fn tell_server(&mut self, message: Vec<u8>) {
        self.put([&record::mark(message.len())[..], &message].concat());
    }

    fn put(&mut self, bytes: Vec<u8>) {
        self.server_backlog += cost(bytes.len());
        self.to_server.push_back(bytes.into());
    }
}

impl Fetch {
    fn is_whole(&self) -> bool {
        self.parts.iter().all(Option::is_some)
    }
}
