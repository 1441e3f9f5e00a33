//! Ethernet, IP and ICMP round a TCP segment.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

pub(super) use placewire_nic::Checksum as Checksums;
use placewire_nic::Mac;

use super::checksum::Sum;
use super::header::{Header, be16, be32};

pub(super) const ETHERNET_LEN: usize = 14;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const DONT_FRAGMENT: u8 = 0x40;

/// What names a flow. An IPv6 scope is no part of it, since a port is one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Ends {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl Ends {
    pub(super) fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let (local_port, remote_port) = (local.port(), remote.port());
        Self { local: local.ip(), remote: remote.ip(), local_port, remote_port }
    }

    pub(super) fn local(&self) -> SocketAddr {
        SocketAddr::new(self.local, self.local_port)
    }

    pub(super) fn remote(&self) -> SocketAddr {
        SocketAddr::new(self.remote, self.remote_port)
    }

    pub(super) fn reversed(&self) -> Self {
        Self::new(self.remote(), self.local())
    }

    pub(super) fn ip_header_len(&self) -> usize {
        if self.local.is_ipv4() { IPV4_LEN } else { IPV6_LEN }
    }
}

pub(super) struct Segment {
    pub ends: Ends,
    pub source_mac: Mac,
    pub header: Header,
    /// Where the payload is in the frame.
    pub payload: Range<usize>,
    /// The sender left the checksum unfinished.
    pub unchecked: bool,
}

/// What an ICMP error says of one of our segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Complaint {
    TooBig { mtu: usize },
    NoRoute,
    NoHost,
    Refused,
}

pub(super) enum Parsed {
    Segment(Segment),
    Icmp { ends: Ends, seq: u32, complaint: Complaint },
    BadChecksum,
}

struct Ip {
    source: IpAddr,
    destination: IpAddr,
    protocol: u8,
    header_len: usize,
    total_len: usize,
    /// Where the two addresses are in the header.
    addresses: Range<usize>,
}

impl Ip {
    /// Refuses fragments. IPv6 extension headers show as an unknown protocol.
    #[inline]
    fn parse(packet: &[u8]) -> Option<Self> {
        match packet.first()? >> 4 {
            4 => {
                let header = packet.first_chunk::<IPV4_LEN>()?;
                let header_len = usize::from(header[0] & 0xf) * 4;
                (header_len >= IPV4_LEN && be16(header, 6) & 0x3fff == 0).then(|| Self {
                    source: IpAddr::V4(be32(header, 12).into()),
                    destination: IpAddr::V4(be32(header, 16).into()),
                    protocol: header[9],
                    header_len,
                    total_len: usize::from(be16(header, 2)),
                    addresses: 12..20,
                })
            }
            6 => {
                let header = packet.first_chunk::<IPV6_LEN>()?;
                Some(Self {
                    source: IpAddr::from(*header[8..].first_chunk::<16>()?),
                    destination: IpAddr::from(*header[24..].first_chunk::<16>()?),
                    protocol: header[6],
                    header_len: IPV6_LEN,
                    total_len: IPV6_LEN + usize::from(be16(header, 4)),
                    addresses: 8..40,
                })
            }
            _ => None,
        }
    }
}

#[inline]
fn pseudo_header(addresses: &[u8], protocol: u8, len: usize) -> Sum {
    Sum::default().bytes(addresses).number(protocol.into()).number(len as u16)
}

pub(super) fn is_unicast(address: IpAddr) -> bool {
    let broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    !(broadcast || address.is_multicast() || address.is_unspecified())
}

/// `None` for a frame that is malformed, or neither TCP nor an ICMP error about it.
#[inline]
pub(super) fn parse(frame: &[u8], checksums: Checksums) -> Option<Parsed> {
    let (ethernet, packet) = frame.split_first_chunk::<ETHERNET_LEN>()?;
    let ip = Ip::parse(packet)?;
    let body = packet.get(ip.header_len..ip.total_len)?;
    let is_ipv4 = ip.source.is_ipv4();
    if be16(ethernet, 12) != if is_ipv4 { IPV4 } else { IPV6 } {
        return None;
    }
    if is_ipv4 && !Sum::default().bytes(&packet[..ip.header_len]).is_valid() {
        return Some(Parsed::BadChecksum);
    }
    let pseudo = pseudo_header(&packet[ip.addresses], ip.protocol, body.len());
    match (ip.protocol, is_ipv4) {
        (TCP, _) => {}
        (ICMP, true) => return parse_icmp(body, Sum::default(), true),
        (ICMPV6, false) => return parse_icmp(body, pseudo, false),
        _ => return None,
    }
    let field = be16(body.get(..18)?, 16);
    let unchecked = checksums != Checksums::Verified && !pseudo.bytes(body).is_valid();
    if unchecked && !(checksums == Checksums::MayBeUnfinished && field == pseudo.fold()) {
        return Some(Parsed::BadChecksum);
    }
    let (header, header_len) = Header::parse(body)?;
    Some(Parsed::Segment(Segment {
        ends: Ends {
            local: ip.destination,
            remote: ip.source,
            local_port: be16(body, 2),
            remote_port: be16(body, 0),
        },
        source_mac: *ethernet[6..].first_chunk()?,
        header,
        payload: ETHERNET_LEN + ip.header_len + header_len..ETHERNET_LEN + ip.total_len,
        unchecked,
    }))
}

/// RFC 792, RFC 1191 §4 and RFC 4443 §3.
#[cold]
fn parse_icmp(message: &[u8], pseudo: Sum, is_ipv4: bool) -> Option<Parsed> {
    if !pseudo.bytes(message).is_valid() {
        return Some(Parsed::BadChecksum);
    }
    let (icmp, quoted) = message.split_first_chunk::<8>()?;
    let complaint = match (is_ipv4, icmp[0], icmp[1]) {
        (true, 3, 4) => Complaint::TooBig { mtu: be16(icmp, 6).into() },
        (false, 2, _) => Complaint::TooBig { mtu: be32(icmp, 4) as usize },
        (true, 3, 2 | 3) | (false, 1, 4) => Complaint::Refused,
        (true, 3, 1) | (false, 1, 3) => Complaint::NoHost,
        (true, 3, _) | (false, 1, _) => Complaint::NoRoute,
        _ => return None,
    };
    let ip = Ip::parse(quoted).filter(|ip| ip.protocol == TCP)?;
    let tcp = quoted.get(ip.header_len..)?.first_chunk::<8>()?;
    let (local_port, remote_port) = (be16(tcp, 0), be16(tcp, 2));
    let ends = Ends { local: ip.source, remote: ip.destination, local_port, remote_port };
    Some(Parsed::Icmp { ends, seq: be32(tcp, 4), complaint })
}

/// The fields of an IP header that a host's settings choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    hop_limit: u8,
    /// The DSCP, in its place. Our TCP leaves the ECN bits clear.
    traffic_class: u8,
}

impl Marks {
    pub(super) const DEFAULT: Self = Self { hop_limit: 64, traffic_class: 0 };

    /// Those of a sound frame. `None` if its IP header has options, which ours never has.
    pub(super) fn of(frame: &[u8]) -> Option<Self> {
        let (class, hop_limit) = match *frame.get(ETHERNET_LEN..)?.first_chunk::<9>()? {
            [0x45, class, .., hop_limit] => (class, hop_limit),
            [high @ 0x60..=0x6f, low, .., hop_limit, _] => (high << 4 | low >> 4, hop_limit),
            _ => return None,
        };
        Some(Self { hop_limit, traffic_class: class & !3 })
    }
}

/// Where an outgoing frame goes next, and how it is marked.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub mac: Mac,
    pub marks: Marks,
}

impl From<Mac> for Hop {
    fn from(mac: Mac) -> Self {
        Self { mac, marks: Marks::DEFAULT }
    }
}

/// Everything that addresses an outgoing frame.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub ends: Ends,
    pub source_mac: Mac,
    pub hop: Hop,
}

impl Envelope {
    /// Where the payload starts in a frame with this header.
    #[inline]
    pub(super) fn payload_at(&self, header: &Header) -> usize {
        ETHERNET_LEN + self.ends.ip_header_len() + header.len()
    }

    /// Writes the headers and checksums of a frame whose payload is in place.
    #[inline]
    pub(super) fn seal(&self, header: &Header, frame: &mut [u8]) {
        let (addresses, segment) = self.address(header, frame);
        let checksum = pseudo_header(addresses, TCP, segment.len()).bytes(segment).field();
        segment[16..18].copy_from_slice(&checksum);
    }

    /// Writes a whole frame, less the TCP checksum if the port fills that in.
    #[inline(always)]
    pub(super) fn fill(
        &self,
        port_offloads: bool,
        header: &Header,
        [first, second]: [&[u8]; 2],
        frame: &mut [u8],
    ) {
        let at = self.payload_at(header);
        if !port_offloads && second.is_empty() {
            let payload = Sum::default().copying(first, &mut frame[at..]);
            let (addresses, segment) = self.address(header, frame);
            let pseudo = pseudo_header(addresses, TCP, segment.len());
            let checksum = pseudo.plus(payload).bytes(&segment[..header.len()]).field();
            return segment[16..18].copy_from_slice(&checksum);
        }
        frame[at..at + first.len()].copy_from_slice(first);
        frame[at + first.len()..].copy_from_slice(second);
        if port_offloads {
            self.address(header, frame);
        } else {
            self.seal(header, frame);
        }
    }

    /// Writes all but the TCP checksum. Returns the two IP addresses, and the segment.
    #[inline(always)]
    fn address<'a>(&self, header: &Header, frame: &'a mut [u8]) -> (&'a [u8], &'a mut [u8]) {
        let (ethernet, packet) = frame.split_at_mut(ETHERNET_LEN);
        let Hop { mac, marks: Marks { hop_limit, traffic_class: class } } = self.hop;
        ethernet[..6].copy_from_slice(&mac);
        ethernet[6..12].copy_from_slice(&self.source_mac);
        let (ip, segment) = packet.split_at_mut(self.ends.ip_header_len());
        let addresses = match (self.ends.local, self.ends.remote) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                ethernet[12..].copy_from_slice(&IPV4.to_be_bytes());
                let [high, low] = ((IPV4_LEN + segment.len()) as u16).to_be_bytes();
                let fixed = [0x45, class, high, low, 0, 0, DONT_FRAGMENT, 0, hop_limit, TCP, 0, 0];
                ip[..12].copy_from_slice(&fixed);
                ip[12..16].copy_from_slice(&source.octets());
                ip[16..20].copy_from_slice(&destination.octets());
                let checksum = Sum::default().bytes(&ip[..IPV4_LEN]).field();
                ip[10..12].copy_from_slice(&checksum);
                &ip[12..]
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                ethernet[12..].copy_from_slice(&IPV6.to_be_bytes());
                let [high, low] = (segment.len() as u16).to_be_bytes();
                ip[..8].copy_from_slice(&[
                    0x60 | class >> 4,
                    class << 4,
                    0,
                    0,
                    high,
                    low,
                    TCP,
                    hop_limit,
                ]);
                ip[8..24].copy_from_slice(&source.octets());
                ip[24..40].copy_from_slice(&destination.octets());
                &ip[8..]
            }
            _ => unreachable!("both ends of a flow are of one family"),
        };
        header.emit(self.ends.local_port, self.ends.remote_port, segment);
        (addresses, segment)
    }
}
