//! Requests and notifications on routing netlink sockets (RFC 3549).
//!
//! Attributes are decoded only when asked for, so one that a newer kernel adds or extends cannot
//! spoil the message round it.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, iter};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LEN: usize = 16;
const ATTRIBUTE_HEADER_LEN: usize = 4;
/// The kernel sends no longer datagram.
const BUFFER_LEN: usize = 32 << 10;
const DUMP_ATTEMPTS: usize = 8;
/// Keeps a storm of notifications from starving the caller.
const NOTIFICATIONS_PER_DRAIN: usize = 1024;

pub(super) fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned()
}

pub(super) fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

/// The value at the end of `path`, in a run of attributes that may hold further ones.
pub(super) fn attribute<'a>(mut bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    let Some((&wanted, rest)) = path.split_first() else { return Some(bytes) };
    loop {
        let len = usize::from(u16_at(bytes, 0)?);
        let value = bytes.get(ATTRIBUTE_HEADER_LEN..len)?;
        if u16_at(bytes, 2)? & libc::NLA_TYPE_MASK as u16 == wanted {
            return attribute(value, rest);
        }
        bytes = bytes.get(len.next_multiple_of(4)..)?;
    }
}

pub(super) fn number(bytes: &[u8], path: &[u16]) -> Option<u32> {
    u32_at(attribute(bytes, path)?, 0)
}

pub(super) struct Message<'a> {
    pub kind: u16,
    pub body: &'a [u8],
    flags: u16,
    sequence: u32,
}

fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    iter::from_fn(move || {
        let len = u32_at(datagram, 0)? as usize;
        let message = Message {
            body: datagram.get(HEADER_LEN..len)?,
            kind: u16_at(datagram, 4)?,
            flags: u16_at(datagram, 6)?,
            sequence: u32_at(datagram, 8)?,
        };
        datagram = datagram.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    })
}

pub(super) struct Request {
    kind: u16,
    flags: i32,
    body: Vec<u8>,
}

impl Request {
    pub fn new(kind: u16, flags: i32, fixed_part: &[u8]) -> Self {
        Self { kind, flags, body: fixed_part.to_vec() }
    }

    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.body.extend(((ATTRIBUTE_HEADER_LEN + value.len()) as u16).to_ne_bytes());
        self.body.extend(kind.to_ne_bytes());
        self.body.extend(value);
        self.body.resize(self.body.len().next_multiple_of(4), 0);
        self
    }

    pub fn with_ip(self, kind: u16, address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => self.with(kind, &address.octets()),
            IpAddr::V6(address) => self.with(kind, &address.octets()),
        }
    }

    fn encode(&self, sequence: u32) -> Vec<u8> {
        let len = (HEADER_LEN + self.body.len()) as u32;
        let flags = (self.flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let (kind, flags) = (self.kind.to_ne_bytes(), flags.to_ne_bytes());
        [&len.to_ne_bytes()[..], &kind, &flags, &sequence.to_ne_bytes(), &[0; 4], &self.body]
            .concat()
    }
}

/// A socket that stays in the network namespace where it was opened.
pub(super) struct Netlink {
    socket: OwnedFd,
    buffer: Box<[u8]>,
    sequence: u32,
}

impl Netlink {
    /// A socket for requests. The kernel answers each before `send` returns, so none waits.
    pub fn open() -> io::Result<Self> {
        Self::subscribe(&[])
    }

    /// A socket for the notifications of `groups`, numbered from 1 to 32.
    pub fn subscribe(groups: &[u32]) -> io::Result<Self> {
        Self::join(None, groups)
    }

    /// The same for the IPsec tables.
    pub fn subscribe_xfrm(groups: &[u32]) -> io::Result<Self> {
        Self::join(Some(net::netlink::XFRM), groups)
    }

    /// A socket for requests about other sockets.
    pub fn open_sock_diag() -> io::Result<Self> {
        Self::join(Some(net::netlink::SOCK_DIAG), &[])
    }

    /// A socket for requests about the firewall.
    #[cfg(feature = "xdp")]
    pub fn open_netfilter() -> io::Result<Self> {
        Self::join(Some(net::netlink::NETFILTER), &[])
    }

    fn join(protocol: Option<net::Protocol>, groups: &[u32]) -> io::Result<Self> {
        let socket = net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?;
        let mask = groups.iter().fold(0, |mask, group| mask | 1 << (group - 1));
        net::bind(&socket, &SocketAddrNetlink::new(0, mask))?;
        Ok(Self { socket, buffer: vec![0; BUFFER_LEN].into(), sequence: 0 })
    }

    /// Sends `request`, and returns what `parse` makes of the answers.
    pub fn query<T>(
        &mut self,
        request: &Request,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let mut answers = Vec::new();
        for _ in 0..DUMP_ATTEMPTS {
            answers.clear();
            if self.exchange(request, |body| answers.extend(parse(body)))? {
                break;
            }
        }
        Ok(answers)
    }

    /// Sends a request that has no answer but its outcome.
    pub fn execute(&mut self, request: &Request) -> io::Result<()> {
        self.exchange(request, |_| {}).map(drop)
    }

    /// False if a table changed while it was being listed.
    fn exchange(&mut self, request: &Request, mut answer: impl FnMut(&[u8])) -> io::Result<bool> {
        self.sequence = self.sequence.wrapping_add(1);
        let encoded = request.encode(self.sequence);
        retry_on_intr(|| net::send(&self.socket, &encoded, SendFlags::empty()))?;
        let mut is_consistent = true;
        loop {
            let (len, _) = retry_on_intr(|| {
                net::recv(&self.socket, &mut self.buffer[..], RecvFlags::empty())
            })?;
            for message in messages(&self.buffer[..len]).filter(|m| m.sequence == self.sequence) {
                is_consistent &= i32::from(message.flags) & libc::NLM_F_DUMP_INTR == 0;
                if !matches!(i32::from(message.kind), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                    answer(message.body);
                    continue;
                }
                return match u32_at(message.body, 0).unwrap_or(0).cast_signed() {
                    error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
                    _ => Ok(is_consistent),
                };
            }
        }
    }

    /// Shows the waiting notifications to `notified`. False if the kernel had to drop some.
    pub fn drain(&mut self, mut notified: impl FnMut(Message<'_>)) -> bool {
        let mut is_complete = true;
        for _ in 0..NOTIFICATIONS_PER_DRAIN {
            match net::recv(&self.socket, &mut self.buffer[..], RecvFlags::DONTWAIT) {
                Ok((len, _)) => messages(&self.buffer[..len]).for_each(&mut notified),
                Err(Errno::AGAIN) => break,
                Err(_) => is_complete = false,
            }
        }
        is_complete
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
