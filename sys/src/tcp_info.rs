//! What the kernel tells of a TCP or multipath TCP connection (`linux/tcp.h`, `linux/mptcp.h`).

use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use crate::socket::{ADDRESS_LEN, address_at, get_option, u32_at};

const SOL_MPTCP: c_int = 284;
const MPTCP_INFO: c_int = 1;
const MPTCP_TCPINFO: c_int = 2;
const MPTCP_SUBFLOW_ADDRS: c_int = 3;

/// As much of `struct tcp_info` as is read here.
const TCP_INFO_LEN: usize = 104;
/// `struct mptcp_subflow_data`, which leads a list.
const LIST_HEADER_LEN: usize = 16;
/// More than the kernel lets a connection have.
const MAX_SUBFLOWS: usize = 128;

pub(crate) const TCPI_OPT_TIMESTAMPS: u8 = 1;
pub(crate) const TCPI_OPT_SACK: u8 = 2;

const TCP_SYN_SENT: u8 = 2;
const TCP_SYN_RECV: u8 = 3;
const TCP_CLOSE: u8 = 7;

/// The state of one TCP connection or subflow.
#[derive(Clone, Copy, Debug)]
pub struct TcpInfo {
    /// Its handshake is not over.
    pub is_connecting: bool,
    /// How often the oldest unacknowledged segment has timed out.
    pub timeouts: u8,
    /// How many keep-alive or window probes have had no answer yet.
    pub probes: u8,
    /// Both ends offered SACK.
    pub has_sack: bool,
    /// Both ends offered timestamps.
    pub has_timestamps: bool,
    /// The payload of a full segment.
    pub mss: u32,
    /// How long ago the peer last sent data or an acknowledgement.
    pub silence: Duration,
    /// All segments that it has sent again.
    pub retransmissions: u32,
}

impl TcpInfo {
    /// Reads that of a TCP socket.
    pub fn of(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let mut bytes = [0; TCP_INFO_LEN];
        get_option(socket, libc::IPPROTO_TCP, libc::TCP_INFO, &mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    fn parse(bytes: &[u8]) -> Self {
        let (last_data_recv, last_ack_recv) = (u32_at(bytes, 52), u32_at(bytes, 56));
        Self {
            is_connecting: matches!(bytes[0], TCP_SYN_SENT | TCP_SYN_RECV),
            timeouts: bytes[2],
            probes: bytes[3],
            has_sack: bytes[5] & TCPI_OPT_SACK != 0,
            has_timestamps: bytes[5] & TCPI_OPT_TIMESTAMPS != 0,
            mss: u32_at(bytes, 16),
            silence: Duration::from_millis(last_data_recv.min(last_ack_recv).into()),
            retransmissions: u32_at(bytes, 100),
        }
    }
}

/// One TCP connection of those that make up a multipath one.
#[derive(Clone, Copy, Debug)]
pub struct Subflow {
    /// This end's address.
    pub local: SocketAddr,
    /// The peer's address.
    pub remote: SocketAddr,
    /// Its state.
    pub tcp: TcpInfo,
}

/// What `ip mptcp` has set for the namespace of a socket.
#[derive(Clone, Copy, Debug)]
pub struct MptcpLimits {
    /// How many subflows a connection may have beside its first.
    pub subflows: u8,
    /// How many of the peer's addresses it may connect to.
    pub accepted_addresses: u8,
    /// How many own addresses it may connect from.
    pub subflow_endpoints: u8,
}

impl MptcpLimits {
    /// Reads those of a multipath socket. `None` if it has fallen back to plain TCP.
    pub fn of(socket: BorrowedFd<'_>) -> Option<Self> {
        let mut info = [0; 48];
        get_option(socket, SOL_MPTCP, MPTCP_INFO, &mut info).ok()?;
        Some(Self { subflows: info[3], accepted_addresses: info[5], subflow_endpoints: info[41] })
    }
}

/// The subflows of a multipath socket that have not ended. Fails if it has fallen back to plain TCP.
pub fn subflows(socket: BorrowedFd<'_>) -> io::Result<Vec<Subflow>> {
    let mut addresses = list(socket, MPTCP_SUBFLOW_ADDRS, 2 * ADDRESS_LEN)?;
    let mut states = Vec::new();
    // The two lists match only if no subflow came or went between the calls.
    for _ in 0..3 {
        states = list(socket, MPTCP_TCPINFO, TCP_INFO_LEN)?;
        let again = list(socket, MPTCP_SUBFLOW_ADDRS, 2 * ADDRESS_LEN)?;
        if std::mem::replace(&mut addresses, again) == addresses {
            break;
        }
    }
    let both = addresses.chunks_exact(2 * ADDRESS_LEN).zip(states.chunks_exact(TCP_INFO_LEN));
    let subflow = |(ends, state): (&[u8], &[u8])| {
        let (local, remote) = (address_at(ends)?.0, address_at(&ends[ADDRESS_LEN..])?.0);
        Some(Subflow { local, remote, tcp: TcpInfo::parse(state) })
    };
    // The first one stays on the list after its end, with its counts of retries cleared.
    Ok(both.filter(|(_, state)| state[0] != TCP_CLOSE).filter_map(subflow).collect())
}

/// An entry of `entry_len` bytes for each subflow.
fn list(socket: BorrowedFd<'_>, option: c_int, entry_len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; LIST_HEADER_LEN + MAX_SUBFLOWS * entry_len];
    let header = [LIST_HEADER_LEN as u32, 0, 0, entry_len as u32].map(u32::to_ne_bytes);
    bytes[..LIST_HEADER_LEN].copy_from_slice(header.as_flattened());
    let len = get_option(socket, SOL_MPTCP, option, &mut bytes)?;
    Ok(bytes.get(LIST_HEADER_LEN..len).unwrap_or_default().to_vec())
}
