//! The socket calls that rustix lacks, and the reading of the bytes that they return.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;

/// The length of `struct sockaddr_storage`.
pub(crate) const ADDRESS_LEN: usize = 128;
pub(crate) const V4_LEN: usize = size_of::<libc::sockaddr_in>();
pub(crate) const V6_LEN: usize = size_of::<libc::sockaddr_in6>();

/// How much of what was written, a FIN included, the peer has not acknowledged.
pub fn unacknowledged(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut count: c_int = 0;
    // SAFETY: this request, which sockets know as SIOCOUTQ, writes one int through the pointer.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut count) } {
        0 => Ok(count.unsigned_abs() as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A number that tells the socket's network namespace from every other.
pub fn namespace_of(socket: BorrowedFd<'_>) -> io::Result<u64> {
    const SO_NETNS_COOKIE: c_int = 71;
    let mut cookie = [0; 8];
    get_option(socket, libc::SOL_SOCKET, SO_NETNS_COOKIE, &mut cookie)?;
    Ok(u64::from_ne_bytes(cookie))
}

/// Lets [`ASK_FOR_ACK_REPORT`] work on a TCP socket. A report is an empty entry of its error queue.
pub fn allow_ack_reports(socket: BorrowedFd<'_>) -> io::Result<()> {
    let flags = libc::SOF_TIMESTAMPING_OPT_TSONLY.to_ne_bytes();
    set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPING, &flags)
}

/// The control message that asks for a report when the last byte of its call is acknowledged.
pub static ASK_FOR_ACK_REPORT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let flags = libc::SOF_TIMESTAMPING_TX_ACK.to_ne_bytes();
    let len = (size_of::<libc::cmsghdr>() + flags.len()).to_ne_bytes();
    let (level, kind) = (libc::SOL_SOCKET.to_ne_bytes(), libc::SO_TIMESTAMPING.to_ne_bytes());
    [&len[..], &level, &kind, &flags].concat()
});

/// The kernel may read `value` before it writes its answer there. Returns the answer's length.
pub(crate) fn get_option(
    socket: BorrowedFd<'_>,
    level: c_int,
    option: c_int,
    value: &mut [u8],
) -> io::Result<usize> {
    let (mut len, bytes) = (value.len() as libc::socklen_t, value.as_mut_ptr().cast());
    // SAFETY: the kernel uses at most `len` bytes, and no option of this crate holds a pointer.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, bytes, &raw mut len) } {
        0 => Ok(len as usize),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Sets a socket option from its bytes.
pub fn set_option(
    socket: BorrowedFd<'_>,
    level: c_int,
    option: c_int,
    value: &[u8],
) -> io::Result<()> {
    let (len, bytes) = (value.len() as libc::socklen_t, value.as_ptr().cast());
    // SAFETY: the kernel reads at most `len` bytes, and no option of this crate holds a pointer.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, bytes, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

pub(crate) fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_ne_bytes(field(bytes, at))
}

pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(field(bytes, at))
}

/// The address that starts `bytes`, with a mapped one read as IPv4, and the bytes after it.
pub(crate) fn address_at(bytes: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (head, _) = bytes.split_at_checked(V4_LEN)?;
    let port = u16::from_be_bytes(field(head, 2));
    match c_int::from(u16_at(head, 0)) {
        libc::AF_INET => Some(((field::<4>(head, 4), port).into(), &bytes[V4_LEN..])),
        libc::AF_INET6 => {
            let (whole, rest) = bytes.split_at_checked(V6_LEN)?;
            let ip = Ipv6Addr::from(field::<16>(whole, 8));
            let scope = if ip.is_unicast_link_local() { u32_at(whole, 24) } else { 0 };
            let v6 = SocketAddrV6::new(ip, port, 0, scope).into();
            Some((ip.to_ipv4_mapped().map_or(v6, |v4| (v4, port).into()), rest))
        }
        _ => None,
    }
}
