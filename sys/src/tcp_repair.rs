//! Reading a TCP socket's state, for another TCP to carry its connection on.

use std::ffi::c_int;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::net::sockopt;

use crate::socket::{get_option, set_option, u32_at};
use crate::tcp_info::{TCPI_OPT_SACK, TCPI_OPT_TIMESTAMPS};

const TCP_ESTABLISHED: u8 = 1;
const TCPI_OPT_WSCALE: u8 = 4;
const TCPI_OPT_ECN: u8 = 8;
const TCPI_OPT_USEC_TS: u8 = 64;
const TCP_REPAIR_OFF_NO_WP: c_int = -1;
const TCP_RECV_QUEUE: c_int = 1;
const TCP_SEND_QUEUE: c_int = 2;

/// The state of an established socket that has sent no byte.
#[derive(Clone, Copy, Debug)]
pub struct SocketState {
    /// The next sequence number to send.
    pub send_next: u32,
    /// The next one to receive.
    pub receive_next: u32,
    /// The peer's window, in bytes.
    pub send_window: u32,
    /// Where the window that the peer was offered ends.
    pub receive_edge: u32,
    /// The largest segment that the peer takes, options included.
    pub peer_mss: u16,
    /// The peer's window scale and ours, if both offered one.
    pub window_scales: Option<(u8, u8)>,
    /// Whether both offered SACK.
    pub has_sack: bool,
    /// Whether both agreed on ECN, of any kind.
    pub has_ecn: bool,
    /// Our timestamp clock, in milliseconds, if both offered timestamps.
    pub timestamp: Option<u32>,
    /// The handshake's round trip in microseconds, or 0.
    pub rtt: u32,
}

impl SocketState {
    /// Reads it in repair mode, which needs `CAP_NET_ADMIN`, and leaves the connection as it was.
    /// Fails with a sentence if the connection cannot be carried on.
    pub fn of(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let set = |option, value: c_int| {
            set_option(socket, libc::IPPROTO_TCP, option, &value.to_ne_bytes())
        };
        // Leaving repair mode clears this, and a closed listener's port would then stay taken.
        let reuses_address = sockopt::socket_reuseaddr(socket)?;
        set(libc::TCP_REPAIR, 1)?;
        let read = || {
            let next = |queue| {
                set(libc::TCP_REPAIR_QUEUE, queue)?;
                get(socket, libc::TCP_QUEUE_SEQ).map(u32::from_ne_bytes)
            };
            let (send_next, receive_next) = (next(TCP_SEND_QUEUE)?, next(TCP_RECV_QUEUE)?);
            let (info, windows): ([u8; 72], [u8; 20]) =
                (get(socket, libc::TCP_INFO)?, get(socket, libc::TCP_REPAIR_WINDOW)?);
            let (has, scales) = (|option| info[5] & option != 0, info[6]);
            if info[0] != TCP_ESTABLISHED {
                return Err(io::Error::other("the connection was already ending"));
            }
            if has(TCPI_OPT_USEC_TS) {
                return Err(io::Error::other("our TCP has no microsecond timestamps"));
            }
            let (first, second) = (scales & 0xf, scales >> 4);
            let scales =
                if cfg!(target_endian = "little") { (first, second) } else { (second, first) };
            let timestamp = u32::from_ne_bytes(get(socket, libc::TCP_TIMESTAMP)?);
            let peer_mss = u32::from_ne_bytes(get(socket, libc::TCP_MAXSEG)?);
            Ok(Self {
                send_next,
                receive_next,
                send_window: u32_at(&windows, 4),
                receive_edge: u32_at(&windows, 16).wrapping_add(u32_at(&windows, 12)),
                peer_mss: u16::try_from(peer_mss).unwrap_or(u16::MAX),
                window_scales: has(TCPI_OPT_WSCALE).then_some(scales),
                has_sack: has(TCPI_OPT_SACK),
                has_ecn: has(TCPI_OPT_ECN),
                timestamp: has(TCPI_OPT_TIMESTAMPS).then_some(timestamp),
                rtt: u32_at(&info, 68),
            })
        };
        let state = read();
        set(libc::TCP_REPAIR, TCP_REPAIR_OFF_NO_WP)?;
        sockopt::set_socket_reuseaddr(socket, reuses_address)?;
        state
    }
}

fn get<const N: usize>(socket: BorrowedFd<'_>, option: c_int) -> io::Result<[u8; N]> {
    let mut value = [0; N];
    get_option(socket, libc::IPPROTO_TCP, option, &mut value).map(|_| value)
}
