//! Packet sockets (packet(7)).
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use socket2::{Domain, Socket, Type};

use crate::Private;
use crate::socket::set_option;

/// The length of `struct virtio_net_hdr`.
pub const VNET_HEADER_LEN: usize = 10;

/// A socket that receives nothing until it is bound.
pub fn open() -> io::Result<Private<Socket>> {
    Private::open(|| Socket::new(Domain::PACKET, Type::from(libc::SOCK_RAW).nonblocking(), None))
}

/// A socket that only sends, each frame behind a virtio header.
pub fn open_sender(interface: u32, buffer: usize) -> io::Result<Private<Socket>> {
    let socket = open()?;
    set(&socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, 1)?;
    set_buffer(&socket, [libc::SO_SNDBUFFORCE, libc::SO_SNDBUF], buffer)?;
    bind(&socket, interface, 0)?;
    Ok(socket)
}

/// Gives the socket a receive ring of `TPACKET_V2`, for the caller to map. A frame that is too long
/// for its slot also waits whole in the socket's queue, while that holds less than `buffer`.
pub fn add_ring(
    socket: &Socket,
    (slots, slot_len): (usize, usize),
    buffer: usize,
) -> io::Result<()> {
    set(
        socket,
        libc::SOL_PACKET,
        libc::PACKET_VERSION,
        libc::tpacket_versions::TPACKET_V2 as c_int,
    )?;
    set(socket, libc::SOL_PACKET, libc::PACKET_COPY_THRESH, 1)?;
    set(socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, 1)?;
    set_buffer(socket, [libc::SO_RCVBUFFORCE, libc::SO_RCVBUF], buffer)?;
    // A block is a page at least, and lies in one piece of physical memory.
    let block = 64 << 10;
    let request =
        [block, slots * slot_len / block, slot_len, slots].map(|it| (it as u32).to_ne_bytes());
    set_option(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_RX_RING, request.as_flattened())
}

/// From here on it receives the interface's frames of this protocol.
pub fn bind(socket: &Socket, interface: u32, protocol: c_int) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (protocol as u16).to_be(),
        sll_ifindex: interface.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; _],
    };
    // SAFETY: the length is that of the address.
    match unsafe {
        libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// How many frames found the ring full since the last call.
pub fn take_drops(socket: &Socket) -> u32 {
    let mut statistics = [0; size_of::<libc::tpacket_stats>()];
    let read = crate::socket::get_option(
        socket.as_fd(),
        libc::SOL_PACKET,
        libc::PACKET_STATISTICS,
        &mut statistics,
    );
    read.map_or(0, |_| crate::socket::u32_at(&statistics, 4))
}

/// In a user namespace it gets no more than the host's limit.
fn set_buffer(socket: &Socket, [forced, limited]: [c_int; 2], len: usize) -> io::Result<()> {
    let set = |option| set(socket, libc::SOL_SOCKET, option, len as c_int);
    set(forced).or_else(|_| set(limited))
}

fn set(socket: &Socket, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
    set_option(socket.as_fd(), level, option, &value.to_ne_bytes())
}
