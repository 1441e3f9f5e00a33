//! One client: its relay, joined to a queue pair and to a TCP connection.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use placewire::{
    Buffer, Completion, CompletionQueue, ConnectionRequest, Endpoint, ErrorKind, Handshake,
    Operation, QueuePair, QueuePairOptions, Work,
};
use rustix::event::{PollFd, PollFlags};

use crate::header::Refusal;
use crate::limits::{CREDITS, INLINE, REVERSE_CREDITS};
use crate::monitor::Counts;
use crate::private_data::{self, PeerSettings};
use crate::record::Record;
use crate::relay::{Relay, SharedCall, Transfer};
use crate::server::Origin;
use crate::upstream::{READ_BUDGET, Upstream};
use crate::xdr::Malformed;

const SEND_DEPTH: usize = 256;
const RECEIVE_DEPTH: usize = CREDITS + REVERSE_CREDITS;

/// The most completions that one client can have waiting.
pub(crate) const COMPLETIONS: usize = SEND_DEPTH + RECEIVE_DEPTH;

/// Low enough for adapters that do not tell their IRD, at MPA revision 1.
const READS_IN_FLIGHT: u16 = 16;

/// Why the gateway ends a connection.
pub(crate) enum Failure {
    Protocol(Malformed),
    Rdma(placewire::Error),
    Server(io::Error),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Protocol(Malformed(why)) => f.write_str(why),
            Self::Rdma(error) => error.fmt(f),
            Self::Server(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                f.write_str("the NFS server closed its connection")
            }
            Self::Server(error) => write!(f, "the connection to the NFS server failed: {error}"),
        }
    }
}

pub(crate) struct Client {
    pub(crate) address: SocketAddr,
    pub(crate) origin: Origin,
    pub(crate) queue_pair: QueuePair,
    relay: Relay,
    /// `None` once the gateway has ended the connection, while the last replies go out.
    upstream: Option<Upstream>,
    /// What the send queue has no room for yet.
    unposted: VecDeque<Work>,
    refusal_told: bool,
}

impl Client {
    pub(crate) fn accept(
        request: ConnectionRequest,
        upstream: Upstream,
        endpoint: &Endpoint,
        completions: &CompletionQueue,
    ) -> placewire::Result<Self> {
        let options =
            QueuePairOptions::new(completions).send_depth(SEND_DEPTH).receive_depth(RECEIVE_DEPTH);
        let queue_pair = endpoint.protection_domain().queue_pair(options)?;
        for _ in 0..RECEIVE_DEPTH {
            queue_pair.post_receive(0, Buffer::zeroed(INLINE))?;
        }
        let (address, origin) = (request.info().remote, Origin::of(request.info()));
        let relay = Relay::new(PeerSettings::from_private_data(&request.info().private_data));
        let handshake =
            Handshake::from(private_data::our_private_data()).read_depths(0, READS_IN_FLIGHT);
        request.accept(&queue_pair, handshake)?;
        Ok(Self {
            address,
            origin,
            queue_pair,
            relay,
            upstream: Some(upstream),
            unposted: VecDeque::new(),
            refusal_told: false,
        })
    }

    pub(crate) fn counts(&self) -> Arc<Counts> {
        Arc::clone(&self.relay.counts)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.upstream.is_some()
    }

    /// The client sees the connection end, connects again, and repeats what is unanswered.
    pub(crate) fn close(&mut self) {
        self.upstream = None;
        self.relay.to_shared.clear();
        // Whatever does not go out, the client asks for again.
        let _ = self.post();
        self.queue_pair.disconnect();
    }

    /// The first refusal, once. A client could fill the log with the others.
    pub(crate) fn take_refusal(&mut self) -> Option<Refusal> {
        let refusal = self.relay.first_refusal.filter(|_| !self.refusal_told)?;
        self.refusal_told = true;
        Some(refusal)
    }

    /// What to wait for on the server's socket.
    pub(crate) fn interest(&self) -> Option<PollFd<'_>> {
        self.upstream.as_ref()?.interest()
    }

    pub(crate) fn note_ready(&mut self, flags: PollFlags) {
        if let Some(upstream) = &mut self.upstream {
            upstream.note_ready(flags);
        }
    }

    pub(crate) fn shared_calls(&mut self) -> &mut Vec<SharedCall> {
        &mut self.relay.to_shared
    }

    pub(crate) fn take_shared_reply(&mut self, reply: Record) -> Result<(), Failure> {
        self.relay.take_record(reply).map_err(Failure::Protocol)
    }

    pub(crate) fn complete(&mut self, completion: Completion) -> Result<(), Failure> {
        // Work fails only with its connection, whose event tells why.
        if !self.is_open() || completion.result().is_err() {
            return Ok(());
        }
        let (operation, len) = (completion.operation(), completion.byte_len());
        let Some(buffer) = completion.into_buffers().next() else { return Ok(()) };
        match operation {
            Operation::Read => self.relay.take_read(buffer).map_err(Failure::Protocol),
            Operation::Send | Operation::Write => {
                self.relay.note_delivered(len);
                Ok(())
            }
            Operation::Receive => {
                self.relay.take_send(&buffer[..len]).map_err(Failure::Protocol)?;
                self.queue_pair.post_receive(0, buffer).map_err(|error| Failure::Rdma(error.into()))
            }
            _ => Err(Failure::Protocol(Malformed("it sent immediate data"))),
        }
    }

    /// Moves what can move. True if there is more to do without waiting.
    pub(crate) fn advance(&mut self) -> Result<bool, Failure> {
        let Self { upstream: Some(upstream), relay, .. } = self else { return Ok(false) };
        for _ in 0..READ_BUDGET {
            if !(upstream.readable && relay.wants_record()) {
                break;
            }
            if let Some(record) = upstream.read().map_err(Failure::Server)? {
                relay.take_record(record).map_err(Failure::Protocol)?;
            }
        }
        if upstream.writable && !relay.to_server.is_empty() {
            for buffer in upstream.write(&mut relay.to_server).map_err(Failure::Server)? {
                relay.note_written(buffer).map_err(Failure::Protocol)?;
            }
        }
        let more = upstream.readable && relay.wants_record()
            || upstream.writable && !relay.to_server.is_empty();
        self.post().map_err(Failure::Rdma)?;
        Ok(more)
    }

    fn post(&mut self) -> placewire::Result<()> {
        self.unposted.extend(self.relay.to_client.drain(..).map(|transfer| match transfer {
            Transfer::Read(buffer, span) => Work::read(buffer, span),
            Transfer::Write(buffer, span) => Work::write(buffer, span),
            Transfer::Send { message, invalidate: None } => Work::send(message),
            Transfer::Send { message, invalidate: Some(stag) } => {
                Work::send(message).with_invalidate(stag)
            }
        }));
        if self.unposted.is_empty() {
            return Ok(());
        }
        match self.queue_pair.post_all(&mut self.unposted) {
            Err(error) if error.kind() != ErrorKind::QueueFull => Err(error),
            _ => Ok(()),
        }
    }
}
