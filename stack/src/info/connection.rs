//! What connections and endpoints report about themselves.

use std::fmt;
use std::net::SocketAddr;

use super::TransportChoice;

/// Where a queue pair is in its life. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// New. Work may be posted, and waits.
    Idle,
    /// Waiting for the peer to accept.
    Connecting,
    /// Carrying work.
    Connected,
    /// One end has disconnected, and what was posted before that is going out.
    Closing,
    /// Over. All work has been flushed, and so is any that is posted.
    Closed,
}

/// How many Reads and atomics may be in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadDepths {
    /// IRD: how many this end holds from its peer.
    pub incoming: u16,
    /// ORD: how many this end has outstanding.
    pub outgoing: u16,
}

/// The empty message by which an initiator lets the responder send (RFC 6581 §9.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadyToReceive {
    /// An empty Send.
    Send,
    /// An empty Write.
    Write,
    /// An empty Read.
    Read,
}

/// What a connection negotiated and has moved, at the moment of asking.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// This end's address.
    pub local: SocketAddr,
    /// The peer's address.
    pub remote: SocketAddr,
    /// The transport in use, and why.
    pub transport: TransportChoice,
    /// The revision of the peer's MPA start-up frame: 1 or 2. Over SCTP, 2 stands for an enhanced
    /// session.
    pub mpa_revision: u8,
    /// Whether FPDUs carry a CRC, in both directions. True over SCTP, which has its own, and
    /// false over shared memory, which has no wire to damage a byte.
    pub crc: bool,
    /// Whether the peer asked for markers.
    pub sends_markers: bool,
    /// Whether this end asked for markers.
    pub receives_markers: bool,
    /// Whether the peer's start-up frame chose peer-to-peer mode, in which either end may send first.
    pub peer_to_peer: bool,
    /// The first message of peer-to-peer mode, once it is known.
    pub ready_to_receive: Option<ReadyToReceive>,
    /// This end's IRD and ORD, once connected.
    pub read_depths: Option<ReadDepths>,
    /// The peer's IRD, if it told.
    pub peer_ird: Option<u16>,
    /// The peer's ORD, if it told.
    pub peer_ord: Option<u16>,
    /// What the peer sent with its request, acceptance or rejection.
    pub private_data: Vec<u8>,
    /// Payload bytes of Sends, Writes and Read Responses that have gone to the transport, and 8
    /// for each atomic that was answered.
    pub bytes_sent: u64,
    /// Payload bytes of Sends, Writes and Read Responses that have been placed, and 8 for each
    /// answer to an atomic.
    pub bytes_received: u64,
    /// How many receives the peer has used, which shows who drains a shared queue.
    pub receives_used: u64,
    /// TCP segments sent again.
    pub retransmissions: u64,
    /// The paths of an MPTCP or SCTP connection. Empty on the other transports.
    pub paths: Vec<PathInfo>,
}

/// One of the ways by which a multipath connection reaches its peer. It displays as all of this.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathInfo {
    /// This end's address on the path, if the kernel tells it.
    pub local: Option<SocketAddr>,
    /// The peer's address on the path.
    pub remote: SocketAddr,
    /// False while the path is not confirmed yet, or leaves what is sent on it unanswered.
    pub is_up: bool,
}

impl fmt::Display for PathInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(local) = self.local {
            write!(f, "{local} ")?;
        }
        write!(f, "to {}, {}", self.remote, if self.is_up { "up" } else { "down" })
    }
}

impl ConnectionInfo {
    pub(crate) fn new(local: SocketAddr, remote: SocketAddr, transport: TransportChoice) -> Self {
        Self {
            local,
            remote,
            transport,
            mpa_revision: 1,
            crc: false,
            sends_markers: false,
            receives_markers: false,
            peer_to_peer: false,
            ready_to_receive: None,
            read_depths: None,
            peer_ird: None,
            peer_ord: None,
            private_data: Vec::new(),
            bytes_sent: 0,
            bytes_received: 0,
            receives_used: 0,
            retransmissions: 0,
            paths: Vec::new(),
        }
    }
}

/// What an endpoint holds, and what its bypass transports have counted since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Connections, those that are starting or closing included.
    pub connections: usize,
    /// Queue pairs.
    pub queue_pairs: usize,
    /// Memory regions and windows.
    pub regions: usize,
    /// Ethernet frames sent.
    pub frames_sent: u64,
    /// Ethernet frames received.
    pub frames_received: u64,
    /// Frames lost on the way in, because a ring was full.
    pub frames_dropped: u64,
    /// Frames dropped for a wrong checksum.
    pub bad_checksums: u64,
    /// Frames taken from a kernel peer on veth, which leaves its checksums unfinished.
    pub unfinished_checksums: u64,
    /// TCP segments sent again.
    pub retransmissions: u64,
}
