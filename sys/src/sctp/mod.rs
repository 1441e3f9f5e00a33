//! The kernel's one-to-many SCTP sockets (RFC 6458), tuned to leave a failed path quickly.

mod raw;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use libc::{
    SCTP_ADAPTATION_LAYER, SCTP_ASSOCINFO, SCTP_DELAYED_SACK, SCTP_FRAGMENT_INTERLEAVE,
    SCTP_GET_ASSOC_NUMBER, SCTP_GET_PEER_ADDR_INFO, SCTP_INITMSG, SCTP_NODELAY,
    SCTP_PEER_ADDR_PARAMS, SCTP_PEER_ADDR_THLDS, SCTP_RECVRCVINFO, SCTP_RTOINFO, SCTP_STATUS,
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, sockopt};

use self::raw::Fields;
use crate::Private;
use crate::socket::{ADDRESS_LEN, address_at, u16_at, u32_at};
pub use crate::timing::HEARTBEAT_PERIOD;
use crate::timing::{HEARTBEAT_INTERVAL, RTO_MAX, RTO_MIN, SACK_DELAY};

/// The options of linux/sctp.h that libc lacks.
const BINDX_ADD: i32 = 100;
const GET_PEER_ADDRS: i32 = 108;
const GET_LOCAL_ADDRS: i32 = 109;
const GET_ASSOC_STATS: i32 = 112;
const EVENT: i32 = 127;
const ASCONF_SUPPORTED: i32 = 128;

/// Its notifications.
const ASSOC_CHANGE: u16 = 0x8001;
const ADAPTATION_INDICATION: u16 = 0x8007;
const SENDER_DRY: u16 = 0x8009;

/// Its flags for sending.
const UNORDERED: u16 = 1;
const ABORT: u16 = 4;
const SACK_IMMEDIATELY: u16 = 8;
const EOF: u16 = 0x200;

const HEARTBEATS_ON: u32 = 1;
const HEARTBEATS_OFF: u32 = 2;
const HEARTBEAT_NOW: u32 = 4;
const PATH_ACTIVE: u32 = 2;

/// Stands for the socket's future associations.
const FUTURE: AssociationId = 0;

const PATH_RETRANSMISSIONS: u16 = 2;

/// All associations of a socket share these. Without privilege, `net.core.wmem_max` and
/// `net.core.rmem_max` cap them.
const SEND_BUFFER: usize = 16 << 20;
const RECEIVE_BUFFER: usize = 1 << 20;

/// The kernel's name for an association.
pub type AssociationId = u32;

/// What the associations of a socket ask for.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// The adaptation layer indication (RFC 5061 §4.2.7).
    pub adaptation: u32,
    /// The number of streams in each direction.
    pub streams: u16,
    /// The kernel bears with a silent peer for longer than this.
    pub timeout: Duration,
}

/// What [`Socket::receive`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    /// User data, at the start of the buffer.
    Data {
        /// Its stream.
        stream: u16,
        /// Its payload protocol identifier.
        protocol: u32,
        /// How many bytes came.
        len: usize,
        /// False if the association's next data continues it.
        is_whole: bool,
    },
    /// The association has started. The peer's adaptation, if it has one, is the very next message.
    Up {
        /// The address that the handshake went to.
        peer: SocketAddr,
        /// How many streams it has in both directions.
        streams: u16,
    },
    /// The peer's adaptation layer indication.
    Adaptation(u32),
    /// The peer had acknowledged all data. See [`Socket::watch_dry`].
    Dry,
    /// The peer would not start the association.
    Refused,
    /// The association has closed in good order.
    ShutDown,
    /// The association was aborted or given up, or the peer has restarted it.
    Lost,
    /// A notification of no interest.
    Other,
}

/// When a chunk should leave, and be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// Another follows at once, and may share its packet.
    Bundle,
    /// It leaves now.
    Send,
    /// It leaves now, and the peer does not delay its SACK (RFC 7053).
    Confirm,
}

/// What limits an association's sending.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// How many more bytes the peer has room for.
    pub peer_window: usize,
    /// The most user data in a chunk that fits every path.
    pub chunk_limit: usize,
    /// How many chunks have left and are not acknowledged. Those that wait to leave do not count.
    pub unacknowledged: u16,
}

/// An association's counts.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    /// Packets received, those with heartbeats included.
    pub packets_received: u64,
    /// Chunks sent again.
    pub retransmissions: u64,
}

/// A socket that never blocks. Dropping it closes its associations.
pub struct Socket(Private<OwnedFd>);

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Socket {
    /// Opens a socket for the family of `address`. It sends no heartbeat on a path before
    /// [`Socket::probe`].
    pub fn open(address: IpAddr, profile: Profile) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC);
        let open = || rustix::net::socket_with(family, kind, flags, Some(ipproto::SCTP));
        let socket = Self(Private::open(|| open().map_err(io::Error::from))?);
        sockopt::set_socket_send_buffer_size_force(&socket, SEND_BUFFER)
            .or_else(|_| sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER))?;
        sockopt::set_socket_recv_buffer_size_force(&socket, RECEIVE_BUFFER)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, RECEIVE_BUFFER))?;

        let Profile { adaptation, streams, timeout } = profile;
        // Each path counts an error in every RTO, so this leaves room for several.
        let errors = (timeout.as_millis() / RTO_MIN.as_millis()).saturating_mul(4).max(100);
        let errors = u16::try_from(errors).unwrap_or(u16::MAX);
        let init_timeout = 2 * RTO_MAX.as_millis() as u16;
        let future = || Fields::default().u32(FUTURE);
        for (option, value) in [
            (SCTP_ADAPTATION_LAYER, Fields::default().u32(adaptation)),
            (
                SCTP_INITMSG,
                Fields::default().u16(streams).u16(streams).u16(u16::MAX).u16(init_timeout),
            ),
            (SCTP_NODELAY, Fields::default().u32(1)),
            (SCTP_RECVRCVINFO, Fields::default().u32(1)),
            // Half a message from one peer must not hold up the messages of the others.
            (SCTP_FRAGMENT_INTERLEAVE, Fields::default().u32(1)),
            (SCTP_RTOINFO, future().millis(RTO_MAX).millis(RTO_MAX).millis(RTO_MIN)),
            (SCTP_ASSOCINFO, future().u16(errors).zeros(14)),
            (SCTP_DELAYED_SACK, future().millis(SACK_DELAY).u32(2)),
            (SCTP_PEER_ADDR_PARAMS, heartbeats(future().zeros(ADDRESS_LEN), HEARTBEATS_OFF)),
            // A path is left at its first timeout (RFC 7829). The address is aligned as a pointer.
            (
                SCTP_PEER_ADDR_THLDS,
                future().align().zeros(ADDRESS_LEN).u16(PATH_RETRANSMISSIONS).u16(0).align(),
            ),
            (EVENT, future().u16(ASSOC_CHANGE).switch(true)),
            (EVENT, future().u16(ADAPTATION_INDICATION).switch(true)),
        ] {
            raw::set(socket.as_fd(), option, &value)?;
        }
        // With RFC 5061 a peer can make any address its primary one, which `Message::Up` reports.
        match raw::set(socket.as_fd(), ASCONF_SUPPORTED, &future().u32(0)) {
            Err(error) if error.raw_os_error() != Some(libc::ENOPROTOOPT) => Err(error),
            _ => Ok(socket),
        }
    }

    /// Binds to all of `addresses`, on `port` or on a free one if that is 0. Returns the port.
    pub fn bind(&self, addresses: &[SocketAddr], port: u16) -> io::Result<u16> {
        for &(mut address) in addresses {
            address.set_port(port);
            raw::set(self.as_fd(), BINDX_ADD, &Fields::default().short_address(address))?;
        }
        Ok(SocketAddr::try_from(rustix::net::getsockname(self)?)?.port())
    }

    /// Starts or stops taking new associations. Those that exist go on.
    pub fn listen(&self, is_on: bool) -> io::Result<()> {
        Ok(rustix::net::listen(self, if is_on { i32::MAX } else { 0 })?)
    }

    /// Starts an association, whose outcome [`Socket::receive`] tells.
    pub fn connect(&self, peer: SocketAddr) -> io::Result<()> {
        match rustix::net::connect(self, &peer) {
            Ok(()) | Err(rustix::io::Errno::INPROGRESS) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Sends one unordered message.
    pub fn send(
        &self,
        id: AssociationId,
        (stream, protocol): (u16, u32),
        bytes: &[u8],
        send_mode: SendMode,
    ) -> io::Result<()> {
        let flags = UNORDERED | if send_mode == SendMode::Confirm { SACK_IMMEDIATELY } else { 0 };
        let info = raw::send_info(id, stream, protocol, flags);
        raw::send(self.as_fd(), &info, bytes, send_mode == SendMode::Bundle)
    }

    /// Ends an association: after what has been sent, or at once with an ABORT.
    pub fn close(&self, id: AssociationId, is_graceful: bool) -> io::Result<()> {
        let info = raw::send_info(id, 0, 0, if is_graceful { EOF } else { ABORT });
        raw::send(self.as_fd(), &info, &[], false)
    }

    /// The next message of any association. `buffer` should hold the longest chunk and more.
    pub fn receive(&self, buffer: &mut [u8]) -> io::Result<(AssociationId, Message)> {
        let raw::Received { len, is_whole, from, info } = raw::receive(self.as_fd(), buffer)?;
        if let Some(info) = info {
            let (stream, protocol) = (u16_at(&info, 0), u32::from_be(u32_at(&info, 8)));
            return Ok((u32_at(&info, 24), Message::Data { stream, protocol, len, is_whole }));
        }
        let event = &buffer[..len];
        Ok(match (event.first_chunk().copied().map(u16::from_ne_bytes), len) {
            (Some(ASSOC_CHANGE), 20..) => {
                let streams = u16_at(event, 12).min(u16_at(event, 14));
                let message = match (u16_at(event, 8), from) {
                    (0, Some(peer)) => Message::Up { peer, streams },
                    (3, _) => Message::ShutDown,
                    (4, _) => Message::Refused,
                    _ => Message::Lost,
                };
                (u32_at(event, 16), message)
            }
            (Some(ADAPTATION_INDICATION), 16..) => {
                (u32_at(event, 12), Message::Adaptation(u32_at(event, 8)))
            }
            (Some(SENDER_DRY), 12..) => (u32_at(event, 8), Message::Dry),
            _ => (FUTURE, Message::Other),
        })
    }

    /// While this is on, [`Message::Dry`] comes whenever the association has nothing outstanding:
    /// at once if that is so, and again with each SACK.
    pub fn watch_dry(&self, id: AssociationId, is_on: bool) -> io::Result<()> {
        raw::set(self.as_fd(), EVENT, &Fields::default().u32(id).u16(SENDER_DRY).switch(is_on))
    }

    /// Starts heartbeats to one of the peer's addresses. It carries data only once it answers.
    pub fn probe(&self, id: AssociationId, address: SocketAddr) -> io::Result<()> {
        let path = Fields::default().u32(id).address(address);
        raw::set(
            self.as_fd(),
            SCTP_PEER_ADDR_PARAMS,
            &heartbeats(path, HEARTBEATS_ON | HEARTBEAT_NOW),
        )
    }

    /// Whether the path to one of the peer's addresses answers.
    pub fn is_path_up(&self, id: AssociationId, address: SocketAddr) -> bool {
        let query = Fields::default().u32(id).address(address).zeros(20);
        raw::get(self.as_fd(), SCTP_GET_PEER_ADDR_INFO, query)
            .is_ok_and(|info| u32_at(&info, 4 + ADDRESS_LEN) == PATH_ACTIVE)
    }

    /// The peer's addresses. It fails if there are hundreds.
    pub fn peer_addresses(&self, id: AssociationId) -> io::Result<Vec<SocketAddr>> {
        self.addresses(GET_PEER_ADDRS, id)
    }

    /// This end's addresses. It fails if there are hundreds.
    pub fn local_addresses(&self, id: AssociationId) -> io::Result<Vec<SocketAddr>> {
        self.addresses(GET_LOCAL_ADDRS, id)
    }

    fn addresses(&self, option: i32, id: AssociationId) -> io::Result<Vec<SocketAddr>> {
        let list = raw::get(self.as_fd(), option, Fields::default().u32(id).zeros(4096))?;
        let mut rest = &list[8..];
        let next = || {
            let address;
            (address, rest) = address_at(rest)?;
            Some(address)
        };
        Ok(std::iter::from_fn(next).take(u32_at(&list, 4) as usize).collect())
    }

    /// Fails if the association is gone.
    pub fn status(&self, id: AssociationId) -> io::Result<Status> {
        let status = raw::get(self.as_fd(), SCTP_STATUS, Fields::default().u32(id).zeros(172))?;
        let [peer_window, chunk_limit] = [8, 20].map(|at| u32_at(&status, at) as usize);
        Ok(Status { peer_window, chunk_limit, unacknowledged: u16_at(&status, 12) })
    }

    /// Fails if the association is gone.
    pub fn statistics(&self, id: AssociationId) -> io::Result<Statistics> {
        let head = Fields::default().u32(id).align().zeros(ADDRESS_LEN);
        let start = head.len();
        let all = raw::get(self.as_fd(), GET_ASSOC_STATS, head.zeros(6 * 8))?;
        let (counts, _) = all[start..].as_chunks();
        let [packets_received, retransmissions] = [4, 5].map(|at| u64::from_ne_bytes(counts[at]));
        Ok(Statistics { packets_received, retransmissions })
    }

    /// How many associations it has, those that [`Socket::receive`] has yet to tell of included.
    pub fn association_count(&self) -> io::Result<u32> {
        Ok(u32_at(&raw::get(self.as_fd(), SCTP_GET_ASSOC_NUMBER, Fields::default().u32(0))?, 0))
    }

    /// How much of the send buffer is free. A chunk takes up much more than its length.
    pub fn free_space(&self) -> io::Result<usize> {
        let (limit, used) = raw::send_memory(self.as_fd())?;
        Ok(limit.saturating_sub(used))
    }
}

/// Completes a `struct sctp_paddrparams`.
fn heartbeats(path: Fields, flags: u32) -> Fields {
    path.millis(HEARTBEAT_INTERVAL).zeros(10).u32(flags).zeros(6)
}
