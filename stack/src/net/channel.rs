//! A connection of whichever transport, and the news of one.

use std::net::SocketAddr;

use crate::tcp::FlowId;
use crate::tcp::capture::Sender;
use crate::{Error, TransportChoice};

/// Names an SCTP session.
#[derive(Clone, Copy)]
pub(super) struct SessionId {
    pub(super) peer: usize,
    pub(super) session: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Backend {
    Kernel(usize),
    Bypass(usize, FlowId),
    Sctp(SessionId),
    Shm(usize),
}

/// Where a connection of the kernel's may yet move to.
#[derive(Clone, Copy)]
pub(super) enum Candidate {
    /// The bypass with this index.
    Takeover(usize),
    /// The rings with this key, which have been offered to the listener.
    Shm(usize),
}

/// What a connection speaks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Rdma,
    Plain,
}

/// Whom a listener on `::` takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Families {
    Both,
    Own,
}

/// What the program has asked of a connection's own end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub(crate) address: Option<SocketAddr>,
    /// 0 leaves it to the host.
    pub(crate) traffic_class: u8,
}

/// One TCP connection, SCTP session or pair of rings. Give it back with `Network::release` or
/// `Network::abort`.
pub(crate) struct Channel {
    pub(super) backend: Backend,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) choice: TransportChoice,
    /// With the end that opened it.
    pub(super) candidate: Option<(Candidate, Sender)>,
}

impl Channel {
    pub(super) fn new(
        backend: Backend,
        (local, remote): (SocketAddr, SocketAddr),
        choice: TransportChoice,
    ) -> Self {
        Self { backend, local, remote, choice, candidate: None }
    }

    /// If so, call `Network::settle` before each use.
    #[inline]
    pub(crate) fn is_unsettled(&self) -> bool {
        self.candidate.is_some()
    }
}

pub(crate) enum Signal {
    /// Something changed on the channel that has this token.
    Ready(u64),
    /// `placewire stat` may be waiting for an answer.
    Stat,
    /// A connection waits that the process has no descriptor or memory for.
    Exhausted {
        listener: usize,
        error: Error,
    },
    /// A connection came that the listener's transport cannot carry.
    Refused {
        listener: usize,
        error: Error,
    },
    Accepted {
        listener: usize,
        channel: Channel,
    },
}
