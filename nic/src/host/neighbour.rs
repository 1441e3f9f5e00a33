//! The kernel's ARP and neighbour discovery, put to work for frames that it never sees.

use std::io;
use std::net::{IpAddr, SocketAddrV6};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};

use super::interface::Mac;
use super::netlink::{Netlink, Request, attribute, family, ip, number, u16_at};

/// The length of `struct ndmsg`.
const HEADER_LEN: usize = 12;
const NDA_FLAGS_EXT: u16 = 15;
pub(super) const DISCARD_PORT: u16 = 9;

/// What the kernel knows of a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It has no entry, or one that nobody is resolving.
    Unknown,
    Resolving,
    /// The address is confirmed, is being confirmed, or was set by an administrator.
    Current(Mac),
    /// The address may be used, and is confirmed only on request (RFC 4861 section 7.3.2).
    Stale(Mac),
    Failed,
}

impl State {
    pub fn mac(self) -> Option<Mac> {
        match self {
            Self::Current(mac) | Self::Stale(mac) => Some(mac),
            _ => None,
        }
    }
}

pub(super) fn read(netlink: &mut Netlink, interface: u32, address: IpAddr) -> State {
    let answers = netlink.query(&request(libc::RTM_GETNEIGH, 0, interface, address, 0), parse);
    answers.ok().and_then(|mut states| states.pop()).unwrap_or(State::Unknown)
}

/// Makes the kernel act as if it had a packet for `address`. Needs `CAP_NET_ADMIN`.
///
/// Not for a [`State::Current`] neighbour: it would turn a permanent entry into an ordinary one.
pub(super) fn solicit(netlink: &mut Netlink, interface: u32, address: IpAddr) -> io::Result<()> {
    let create = request(libc::RTM_NEWNEIGH, libc::NLM_F_CREATE, interface, address, libc::NTF_USE);
    netlink.execute(&create)
}

/// Gives the kernel a real packet for an IPv6 neighbour: an empty datagram to discard (RFC 863).
///
/// A solicitation takes its source from the waiting packet, or else from a link-local address.
/// With neither, the kernel sends none.
pub(super) struct DiscardSocket(Option<OwnedFd>);

impl DiscardSocket {
    /// It does nothing on a host without IPv6.
    pub fn open() -> Self {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        Self(net::socket_with(AddressFamily::INET6, SocketType::DGRAM, flags, None).ok())
    }

    /// A failure shows as the neighbour's.
    pub fn send(&self, interface: u32, address: IpAddr) {
        if let (Some(socket), IpAddr::V6(address)) = (&self.0, address) {
            let to = SocketAddrV6::new(address, DISCARD_PORT, 0, interface);
            let _ = net::sendto(socket, &[], SendFlags::empty(), &to);
        }
    }
}

/// The neighbour that a notification concerns.
pub(super) fn address_in(body: &[u8]) -> Option<IpAddr> {
    ip(attribute(body.get(HEADER_LEN..)?, &[libc::NDA_DST])?)
}

fn request(kind: u16, flags: i32, interface: u32, address: IpAddr, entry_flags: u8) -> Request {
    let mut header = [0; HEADER_LEN];
    header[0] = family(address);
    header[4..8].copy_from_slice(&interface.to_ne_bytes());
    header[10] = entry_flags;
    Request::new(kind, flags, &header).with_ip(libc::NDA_DST, address)
}

fn parse(body: &[u8]) -> Option<State> {
    let (header, attributes) = body.split_at_checked(HEADER_LEN)?;
    let mac = attribute(attributes, &[libc::NDA_LLADDR]).and_then(|mac| Mac::try_from(mac).ok());
    // Soliciting would take such an entry away from the daemon that keeps it.
    let is_managed = header[10] & libc::NTF_EXT_LEARNED != 0
        || number(attributes, &[NDA_FLAGS_EXT]).is_some_and(|flags| flags != 0);
    Some(match (u16_at(header, 8)?, mac) {
        (libc::NUD_STALE, Some(mac)) if !is_managed => State::Stale(mac),
        (_, Some(mac)) => State::Current(mac),
        (libc::NUD_INCOMPLETE, None) => State::Resolving,
        (_, None) if is_managed => State::Resolving,
        (libc::NUD_FAILED, None) => State::Failed,
        (_, None) => State::Unknown,
    })
}
