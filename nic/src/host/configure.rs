//! Sets up an interface that this process has made.

use std::io;
use std::net::IpAddr;

use super::interface::{Mac, link_header};
use super::netlink::{Netlink, Request, family};
use super::route::ROUTE_HEADER_LEN;

/// High enough that every default route of the host's own is preferred.
const GATEWAY_METRIC: u32 = 1 << 20;

pub(crate) fn set_link(index: u32, mac: Mac, mtu: usize) -> io::Result<()> {
    let request = Request::new(libc::RTM_SETLINK, 0, &link_header(index))
        .with(libc::IFLA_ADDRESS, &mac)
        .with(libc::IFLA_MTU, &(mtu as u32).to_ne_bytes());
    Netlink::open()?.execute(&request)
}

pub(crate) fn set_up(index: u32) -> io::Result<()> {
    let (mut header, up) = (link_header(index), libc::IFF_UP.to_ne_bytes());
    header[8..].copy_from_slice(&[up, up].concat());
    Netlink::open()?.execute(&Request::new(libc::RTM_SETLINK, 0, &header))
}

pub(crate) fn add_address(index: u32, address: IpAddr, prefix: u8) -> io::Result<()> {
    let flags = if address.is_ipv6() { libc::IFA_F_NODAD as u8 } else { 0 };
    let header = [[family(address), prefix, flags, 0], index.to_ne_bytes()].concat();
    let request = Request::new(libc::RTM_NEWADDR, libc::NLM_F_CREATE, &header);
    Netlink::open()?.execute(&request.with_ip(libc::IFA_LOCAL, address))
}

pub(crate) fn add_gateway(index: u32, gateway: IpAddr) -> io::Result<()> {
    let mut header = [0; ROUTE_HEADER_LEN];
    header[0] = family(gateway);
    header[4..8].copy_from_slice(&[
        libc::RT_TABLE_MAIN,
        libc::RTPROT_STATIC,
        libc::RT_SCOPE_UNIVERSE,
        libc::RTN_UNICAST,
    ]);
    // A metric of its own keeps IPv6 from merging the routes of two such interfaces.
    let request = Request::new(libc::RTM_NEWROUTE, libc::NLM_F_CREATE, &header)
        .with_ip(libc::RTA_GATEWAY, gateway)
        .with(libc::RTA_OIF, &index.to_ne_bytes())
        .with(libc::RTA_PRIORITY, &(GATEWAY_METRIC + index).to_ne_bytes());
    Netlink::open()?.execute(&request)
}
