//! The system calls that SCTP needs, and the kernel's structures as bytes.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use socket2::{MsgHdr, SockRef};

use crate::socket::{ADDRESS_LEN, V4_LEN, V6_LEN, address_at, get_option, set_option, u32_at};

/// A structure that is written field by field, with no padding but what is asked for.
#[derive(Default)]
pub(super) struct Fields(smallvec::SmallVec<[u8; 256]>);

impl Fields {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub(super) fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub(super) fn millis(self, span: Duration) -> Self {
        self.u32(span.as_millis() as u32)
    }

    /// A byte, and one of padding.
    pub(super) fn switch(self, is_on: bool) -> Self {
        self.bytes(&[is_on.into(), 0])
    }

    pub(super) fn zeros(mut self, len: usize) -> Self {
        self.0.resize(self.len() + len, 0);
        self
    }

    /// Pads to the alignment of a pointer.
    pub(super) fn align(self) -> Self {
        let padding = self.len().next_multiple_of(align_of::<usize>()) - self.len();
        self.zeros(padding)
    }

    /// A `struct sockaddr_in` or `struct sockaddr_in6`.
    pub(super) fn short_address(self, address: SocketAddr) -> Self {
        let start = |family: c_int| self.u16(family as u16).bytes(&address.port().to_be_bytes());
        match address {
            SocketAddr::V4(v4) => start(libc::AF_INET).bytes(&v4.ip().octets()).zeros(8),
            SocketAddr::V6(v6) => {
                start(libc::AF_INET6).u32(0).bytes(&v6.ip().octets()).u32(v6.scope_id())
            }
        }
    }

    /// A `struct sockaddr_storage`.
    pub(super) fn address(self, address: SocketAddr) -> Self {
        let len = if address.is_ipv4() { V4_LEN } else { V6_LEN };
        self.short_address(address).zeros(ADDRESS_LEN - len)
    }
}

impl Deref for Fields {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) fn set(socket: BorrowedFd<'_>, option: c_int, value: &[u8]) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_SCTP, option, value)
}

/// The kernel reads `query`, and writes its answer over it.
pub(super) fn get(socket: BorrowedFd<'_>, option: c_int, mut query: Fields) -> io::Result<Fields> {
    get_option(socket, libc::IPPROTO_SCTP, option, &mut query.0).map(|_| query)
}

/// The size of the send buffer, and how much of it is in use.
pub(super) fn send_memory(socket: BorrowedFd<'_>) -> io::Result<(usize, usize)> {
    let mut info = [0; 6 * 4];
    get_option(socket, libc::SOL_SOCKET, libc::SO_MEMINFO, &mut info)?;
    Ok((u32_at(&info, 3 * 4) as usize, u32_at(&info, 5 * 4) as usize))
}

/// `info` is a `struct sctp_sndinfo`.
pub(super) fn send(
    socket: BorrowedFd<'_>,
    info: &[u8],
    bytes: &[u8],
    more: bool,
) -> io::Result<()> {
    let len = size_of::<libc::cmsghdr>() + info.len();
    let header = Fields::default().bytes(&len.to_ne_bytes()).u32(libc::IPPROTO_SCTP as u32);
    let (control, data) =
        (header.u32(libc::SCTP_SNDINFO as u32).bytes(info), [IoSlice::new(bytes)]);
    let message = MsgHdr::new().with_buffers(&data).with_control(&control);
    let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
    SockRef::from(&socket).sendmsg(&message, flags).map(drop)
}

pub(super) fn send_info(association: u32, stream: u16, protocol: u32, flags: u16) -> Fields {
    // The kernel copies the identifier to the wire as it is.
    Fields::default().u16(stream).u16(flags).u32(protocol.to_be()).u32(0).u32(association)
}

/// One control message. Its data starts where the header ends, which is aligned as `CMSG_DATA` is.
#[repr(C)]
struct Control {
    header: libc::cmsghdr,
    data: [u8; 28],
}

pub(super) struct Received {
    pub(super) len: usize,
    pub(super) is_whole: bool,
    pub(super) from: Option<SocketAddr>,
    /// The `struct sctp_rcvinfo` of user data. A notification has none.
    pub(super) info: Option<[u8; 28]>,
}

pub(super) fn receive(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<Received> {
    // SAFETY: both hold only numbers and pointers, for which zero is valid.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
    let mut from = [0; ADDRESS_LEN];
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_name, message.msg_namelen) = (from.as_mut_ptr().cast(), ADDRESS_LEN as _);
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: each pointer is to a live value of the stated length, for which any bytes are valid.
    let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, 0) };
    let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
    let is_data = message.msg_flags & libc::MSG_NOTIFICATION == 0;
    if is_data && control.header.cmsg_type != libc::SCTP_RCVINFO {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(Received {
        len,
        is_whole: message.msg_flags & libc::MSG_EOR != 0,
        from: address_at(&from).map(|(address, _)| address),
        info: is_data.then_some(control.data),
    })
}
