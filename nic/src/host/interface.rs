//! Interfaces and their addresses.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;

use super::ethtool::{Ethtool, Features};
use super::netlink::{Netlink, Request, attribute, ip, number, text, u16_at, u32_at};

/// The lengths of `struct ifinfomsg` and `struct ifaddrmsg`.
const LINK_HEADER_LEN: usize = 16;
const ADDRESS_HEADER_LEN: usize = 8;
const IFLA_XDP_ATTACHED: u16 = 2;
/// `IFLA_GSO_MAX_SIZE`, `IFLA_GRO_MAX_SIZE`, and their forms for IPv4.
const IFLA_FRAME_SIZES: [u16; 4] = [41, 58, 63, 64];
/// `IFLA_BR_NF_CALL_IPTABLES` and `IFLA_BR_NF_CALL_IP6TABLES`.
const IFLA_BR_NF_CALLS: [u16; 2] = [36, 37];
const IFLA_INET6_CONF: u16 = 2;
const DEVCONF_MTU6: usize = 2;

/// An Ethernet address.
pub type Mac = [u8; 6];

/// A network interface, as it was when it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// Its number in its network namespace.
    pub index: u32,
    /// Its name, such as `eth0`.
    pub name: String,
    /// Its Ethernet address, or zeroes if it has none.
    pub mac: Mac,
    /// The largest IP packet that it carries.
    pub mtu: usize,
    /// The largest IPv6 packet, which a router or a setting may have made smaller.
    pub ipv6_mtu: usize,
    /// Whether it is set up, with or without a carrier.
    pub is_up: bool,
    /// Whether it is up and something is at the other end.
    pub has_carrier: bool,
    /// Whether it is the loopback interface.
    pub is_loopback: bool,
    /// Whether it carries Ethernet frames.
    pub is_ethernet: bool,
    /// Its own addresses.
    pub addresses: Vec<IpAddr>,
    /// The kind of a virtual interface, such as `veth` or `bridge`. An adapter has none.
    pub kind: Option<String>,
    /// How many receive queues are in use.
    pub receive_queues: u32,
    /// The most that it can be given.
    pub most_queues: u32,
    /// How many buffers the driver keeps in each queue's ring, or 0 if it does not tell.
    pub receive_ring: u32,
    /// The largest MTU that it can be given.
    pub most_mtu: usize,
    /// Such as `virtio_net`.
    pub driver: Option<String>,
    /// Its offloads.
    pub features: Features,
    /// The index of the interface in this namespace that a VLAN or a macvlan is on.
    pub parent: Option<u32>,
    /// Whether it is a bridge that is itself set to show its frames to the IP firewall.
    pub calls_ip_firewall: bool,
    /// The speed of its link in Mb/s, if that is known.
    pub speed: Option<u32>,
    /// The index of the bond, bridge or other device that it is a member of.
    pub master: Option<u32>,
    /// Whether an XDP program is attached.
    pub has_xdp_program: bool,
    /// Whether it is set to make or to merge frames above 64 KiB.
    pub has_big_tcp: bool,
}

impl Interface {
    /// Whether it is one end of a virtual pair, which hands each frame on before the call returns.
    pub fn is_veth(&self) -> bool {
        self.kind.as_deref() == Some("veth")
    }
}

/// The interface with this index and all that carry its frames, without what only drivers tell.
#[cfg(feature = "xdp")]
pub(super) fn with_lower_interfaces(
    netlink: &mut Netlink,
    index: u32,
) -> io::Result<Vec<Interface>> {
    let mut found = Vec::from_iter(link(netlink, index)?);
    let mut next = 0;
    while let Some(upper) = found.get(next).cloned() {
        next += 1;
        found.extend(upper.parent.map(|parent| link(netlink, parent)).transpose()?.flatten());
        if matches!(upper.kind.as_deref(), Some("bond" | "bridge")) {
            let members = Request::new(libc::RTM_GETLINK, libc::NLM_F_DUMP, &link_header(0))
                .with(libc::IFLA_MASTER, &upper.index.to_ne_bytes());
            found.extend(netlink.query(&members, parse_link)?);
        }
    }
    Ok(found)
}

/// Every interface of the calling thread's network namespace, in the order of their indexes.
pub fn interfaces() -> io::Result<Vec<Interface>> {
    let mut netlink = Netlink::open()?;
    let request = Request::new(libc::RTM_GETLINK, libc::NLM_F_DUMP, &link_header(0));
    let mut interfaces = netlink.query(&request, parse_link)?;
    interfaces.sort_by_key(|interface| interface.index);
    let addresses = addresses(&mut netlink)?;
    for interface in &mut interfaces {
        complete(interface, &netlink, &addresses);
    }
    Ok(interfaces)
}

/// The interface with this index. Fails with [`io::ErrorKind::NotFound`] if there is none.
pub fn interface(index: u32) -> io::Result<Interface> {
    let mut netlink = Netlink::open()?;
    let mut interface = link(&mut netlink, index)?.ok_or_else(|| no_such_interface(index))?;
    let addresses = addresses(&mut netlink)?;
    complete(&mut interface, &netlink, &addresses);
    Ok(interface)
}

pub(super) fn no_such_interface(index: u32) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("no interface has the index {index}"))
}

fn complete(interface: &mut Interface, netlink: &Netlink, addresses: &[Address]) {
    let own = addresses.iter().filter(|address| address.interface == interface.index);
    interface.addresses = own.map(|address| address.ip).collect();
    let ethtool = Ethtool(netlink.as_fd(), &interface.name);
    if let Some(queues) = ethtool.receive_queues() {
        (interface.receive_queues, interface.most_queues) = queues;
    }
    interface.driver = ethtool.driver();
    interface.receive_ring = ethtool.receive_ring().unwrap_or(0);
    interface.features = ethtool.features().unwrap_or_default();
    // These have no link, and report a made-up speed.
    if !matches!(interface.kind.as_deref(), Some("veth" | "tun")) {
        interface.speed = ethtool.speed();
    }
}

/// An interface without its addresses, or `None` if it is gone.
pub(super) fn link(netlink: &mut Netlink, index: u32) -> io::Result<Option<Interface>> {
    match netlink.query(&Request::new(libc::RTM_GETLINK, 0, &link_header(index)), parse_link) {
        Ok(mut links) => Ok(links.pop()),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EINVAL)) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) struct Address {
    pub interface: u32,
    pub ip: IpAddr,
    /// Still being checked for duplicates (RFC 4862 section 5.4).
    pub is_tentative: bool,
}

/// The addresses of the whole host.
pub(super) fn addresses(netlink: &mut Netlink) -> io::Result<Vec<Address>> {
    let request = Request::new(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; ADDRESS_HEADER_LEN]);
    netlink.query(&request, |body| {
        let (header, attributes) = body.split_at_checked(ADDRESS_HEADER_LEN)?;
        let has = |flag| u32::from(header[2]) & flag != 0;
        // On a point-to-point link IFA_ADDRESS is the far end's.
        let address = attribute(attributes, &[libc::IFA_LOCAL])
            .or_else(|| attribute(attributes, &[libc::IFA_ADDRESS]))?;
        let (interface, is_tentative) = (index_in(header)?, has(libc::IFA_F_TENTATIVE));
        (!has(libc::IFA_F_DADFAILED)).then_some(Address {
            interface,
            ip: ip(address)?,
            is_tentative,
        })
    })
}

/// The interface that a message about a link, an address or a neighbour concerns.
pub(super) fn index_in(body: &[u8]) -> Option<u32> {
    u32_at(body, 4)
}

pub(super) fn link_header(index: u32) -> [u8; LINK_HEADER_LEN] {
    let mut header = [0; LINK_HEADER_LEN];
    header[4..8].copy_from_slice(&index.to_ne_bytes());
    header
}

fn parse_link(body: &[u8]) -> Option<Interface> {
    let (header, attributes) = body.split_at_checked(LINK_HEADER_LEN)?;
    let flags = u32_at(header, 8)?.cast_signed();
    let find = |path: &[u16]| attribute(attributes, path);
    let mtu = number(attributes, &[libc::IFLA_MTU])?;
    let ipv6_mtu = find(&[libc::IFLA_AF_SPEC, libc::AF_INET6 as u16, IFLA_INET6_CONF])
        .and_then(|settings| u32_at(settings, 4 * DEVCONF_MTU6));
    let kind = find(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND]).map(text);
    let is_on = |setting| find(&[libc::IFLA_LINKINFO, libc::IFLA_INFO_DATA, setting]) == Some(&[1]);
    let has_parent = matches!(kind.as_deref(), Some("vlan" | "macvlan"))
        && find(&[libc::IFLA_LINK_NETNSID]).is_none();
    Some(Interface {
        parent: number(attributes, &[libc::IFLA_LINK]).filter(|_| has_parent),
        calls_ip_firewall: kind.as_deref() == Some("bridge")
            && IFLA_BR_NF_CALLS.into_iter().any(is_on),
        most_queues: 0,
        receive_ring: 0,
        most_mtu: number(attributes, &[libc::IFLA_MAX_MTU]).unwrap_or(0) as usize,
        driver: None,
        features: Features::default(),
        index: index_in(header)?,
        name: text(find(&[libc::IFLA_IFNAME])?),
        mac: find(&[libc::IFLA_ADDRESS]).and_then(|mac| mac.try_into().ok()).unwrap_or_default(),
        mtu: mtu as usize,
        ipv6_mtu: ipv6_mtu.unwrap_or(mtu) as usize,
        is_up: flags & libc::IFF_UP != 0,
        has_carrier: flags & libc::IFF_LOWER_UP != 0,
        is_loopback: flags & libc::IFF_LOOPBACK != 0,
        is_ethernet: u16_at(header, 2)? == libc::ARPHRD_ETHER,
        addresses: Vec::new(),
        kind,
        receive_queues: number(attributes, &[libc::IFLA_NUM_RX_QUEUES]).unwrap_or(1),
        speed: None,
        master: number(attributes, &[libc::IFLA_MASTER]),
        has_big_tcp: IFLA_FRAME_SIZES
            .iter()
            .any(|&kind| number(attributes, &[kind]) > Some(1 << 16)),
        has_xdp_program: find(&[libc::IFLA_XDP, IFLA_XDP_ATTACHED]).is_some_and(|how| how != [0]),
    })
}
