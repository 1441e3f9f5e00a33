//! Reading a frame: Ethernet, IP, and a TCP segment or an ICMP error about one.

use std::net::IpAddr;

use placewire_nic::{Checksum, Frame, Mac};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN, IPV6_HEADER_LEN,
    Icmpv4Message, Icmpv4Packet, Icmpv6Message, Icmpv6Packet, IpProtocol, Ipv4Packet, Ipv6Packet,
    TcpPacket, TcpSeqNumber,
};

use super::addresses::{FourTuple, IpFields};
use super::checksum::Sum;
use super::header::{BASE_LEN, Header, TIMESTAMPS_LEN};
use crate::memory::sums::crc_and_sum;

/// An ICMP error's own header, and as much of a segment as it has to quote (RFC 792).
const ICMP_LEN: usize = 8;
const QUOTED_LEN: usize = 8;

/// The ECN field of a packet that has met congestion.
const CE: u8 = 0b11;

/// The CRC32c of any bytes that end in their own.
const CRC_RESIDUE: u32 = 0x4867_4bc7;

pub(super) struct Segment<'a> {
    pub ends: FourTuple,
    pub source_mac: Mac,
    pub header: Header,
    pub payload: &'a [u8],
    /// The frame's bytes before the TCP header, and that header.
    pub headers: [&'a [u8]; 2],
    pseudo: Sum,
    /// The payload ends in the CRC32c of the rest, as one that is a whole FPDU does.
    pub has_sound_crc: bool,
    /// The sender left the checksum unfinished.
    pub unchecked: bool,
    /// A router has marked it Congestion Experienced.
    pub is_marked: bool,
}

impl<'a> Segment<'a> {
    /// Where the payload starts in the frame.
    #[inline]
    pub(super) fn payload_at(&self) -> usize {
        self.headers[0].len() + self.headers[1].len()
    }

    /// Becomes the segment in `frame`, if that differs only in bringing the next bytes. Most of a
    /// long message does, and is so spared the parser (RFC 7323 Appendix A, header prediction).
    #[inline(always)]
    pub(super) fn move_on_to(&mut self, Frame { bytes, checksum }: Frame<'a>) -> Option<()> {
        let ([lower, tcp], len) = (self.headers, self.payload.len());
        let (start, rest) = bytes.split_at_checked(lower.len())?;
        let (next, payload) = rest.split_at_checked(tcp.len())?;
        let ((old, options), (new, next_options)) =
            (tcp.split_first_chunk::<BASE_LEN>()?, next.split_first_chunk::<BASE_LEN>()?);
        let (seq, mut predicted) =
            (self.header.seq.wrapping_add(len as u32), TcpPacket::new_unchecked(*old));
        predicted.set_seq_number(TcpSeqNumber(seq as i32));
        predicted.set_checksum(TcpPacket::new_unchecked(new).checksum());
        if predicted.into_inner() != *new
            || !is_same::<TIMESTAMPS_LEN>(options, next_options)
            || !is_same::<{ ETHERNET_HEADER_LEN + IPV4_HEADER_LEN }>(lower, start)
            || payload.len() != len
        {
            return None;
        }
        let (is_sound, has_sound_crc) = check(self.pseudo, next, payload, checksum);
        is_sound.then(|| {
            (self.header.seq, self.payload, self.has_sound_crc) = (seq, payload, has_sound_crc)
        })
    }
}

/// It needs no call for slices of the usual length.
#[inline(always)]
fn is_same<const USUAL: usize>(a: &[u8], b: &[u8]) -> bool {
    a.as_array::<USUAL>().zip(b.as_array::<USUAL>()).map_or_else(|| a == b, |(a, b)| a == b)
}

/// Whether the TCP checksum is right, and whether the payload was seen to end in its own CRC. That
/// comes at little cost in a pass that has to be made anyway.
#[inline(always)]
fn check(pseudo: Sum, header: &[u8], payload: &[u8], checksum: Checksum) -> (bool, bool) {
    match (checksum != Checksum::Verified).then(|| crc_and_sum(payload)) {
        Some(Some((crc, sum))) => (pseudo.bytes(header).words(sum).is_valid(), crc == CRC_RESIDUE),
        Some(None) => (pseudo.bytes(header).bytes(payload).is_valid(), false),
        None => (true, false),
    }
}

/// What an ICMP error says of one of our segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IcmpError {
    TooBig { mtu: usize },
    NoRoute,
    NoHost,
    Refused,
}

pub(super) enum Parsed<'a> {
    Segment(Segment<'a>),
    Icmp { ends: FourTuple, seq: u32, error: IcmpError },
    BadChecksum,
}

struct Ip {
    source: IpAddr,
    destination: IpAddr,
    protocol: IpProtocol,
    header_len: usize,
    total_len: usize,
    ip_fields: IpFields,
    is_marked: bool,
}

impl Ip {
    /// The packet may be cut short. Refuses fragments, and IPv6 extension headers show as an
    /// unknown protocol.
    #[inline(always)]
    fn parse(packet: &[u8], is_ipv4: bool) -> Option<Self> {
        if is_ipv4 {
            let ip = Ipv4Packet::new_unchecked(packet.first_chunk::<IPV4_HEADER_LEN>()?);
            let is_whole = !ip.more_frags() && ip.frag_offset() == 0;
            let header_len = usize::from(ip.header_len());
            return (ip.version() == 4 && header_len >= IPV4_HEADER_LEN && is_whole).then(|| {
                Self {
                    source: ip.src_addr().into(),
                    destination: ip.dst_addr().into(),
                    protocol: ip.next_header(),
                    header_len,
                    total_len: ip.total_len().into(),
                    ip_fields: IpFields { hop_limit: ip.hop_limit(), dscp: ip.dscp() },
                    is_marked: ip.ecn() == CE,
                }
            });
        }
        let ip = Ipv6Packet::new_unchecked(packet.first_chunk::<IPV6_HEADER_LEN>()?);
        // With BIG TCP, older kernels put a jumbo payload option before the segment.
        let (protocol, header_len) = match (ip.next_header(), ip.payload_len()) {
            (IpProtocol::HopByHop, 0) => {
                ((*packet.get(IPV6_HEADER_LEN)?).into(), IPV6_HEADER_LEN + 8)
            }
            (protocol, _) => (protocol, IPV6_HEADER_LEN),
        };
        (ip.version() == 6).then(|| Self {
            source: ip.src_addr().into(),
            destination: ip.dst_addr().into(),
            protocol,
            header_len,
            total_len: ip.total_len(),
            ip_fields: IpFields { hop_limit: ip.hop_limit(), dscp: ip.traffic_class() >> 2 },
            is_marked: ip.traffic_class() & CE == CE,
        })
    }

    #[inline(always)]
    fn in_frame(ethernet: &EthernetFrame<&[u8]>) -> Option<Self> {
        match ethernet.ethertype() {
            EthernetProtocol::Ipv4 => Self::parse(ethernet.payload(), true),
            EthernetProtocol::Ipv6 => Self::parse(ethernet.payload(), false),
            _ => None,
        }
    }
}

/// Where a frame was sent, and what the host chose in its IP header. `None` if its IP header has options, as ours never has.
pub(super) fn destination_and_fields(frame: &[u8]) -> Option<(Mac, IpFields)> {
    let ethernet = EthernetFrame::new_checked(frame).ok()?;
    let ip = Ip::in_frame(&ethernet)?;
    (ip.source.is_ipv6() || ip.header_len == IPV4_HEADER_LEN)
        .then_some((ethernet.dst_addr().0, ip.ip_fields))
}

/// `None` for a frame that is malformed, or neither TCP nor an ICMP error about it.
#[inline(always)]
pub(super) fn parse(Frame { bytes, checksum }: Frame<'_>) -> Option<Parsed<'_>> {
    let ethernet = EthernetFrame::new_checked(bytes).ok()?;
    let (ip, packet) = (Ip::in_frame(&ethernet)?, ethernet.payload());
    // With BIG TCP the kernel leaves a length that does not fit its field at 0.
    let is_big = packet.len() > usize::from(u16::MAX) && ip.total_len <= ip.header_len;
    let body = packet.get(ip.header_len..if is_big { packet.len() } else { ip.total_len })?;
    let is_ipv4 = ip.source.is_ipv4();
    if is_ipv4 && !Sum::default().bytes(&packet[..ip.header_len]).is_valid() {
        return Some(Parsed::BadChecksum);
    }
    let pseudo = Sum::pseudo_header([ip.source, ip.destination], ip.protocol, body.len());
    match (ip.protocol, is_ipv4) {
        (IpProtocol::Tcp, _) => {}
        (IpProtocol::Icmp, true) => return parse_icmp(body, Sum::default(), true),
        (IpProtocol::Icmpv6, false) => return parse_icmp(body, pseudo, false),
        _ => return None,
    }
    let tcp = TcpPacket::new_unchecked(body);
    let field = (body.len() >= BASE_LEN).then(|| tcp.checksum())?;
    let (header, payload) = body.split_at(body.len().min(usize::from(tcp.header_len())));
    let unchecked = checksum == Checksum::MayBeUnfinished && field == pseudo.fold();
    let (is_sound, has_sound_crc) =
        check(pseudo, header, payload, if unchecked { Checksum::Verified } else { checksum });
    if !is_sound {
        return Some(Parsed::BadChecksum);
    }
    tcp.check_len().ok()?;
    Some(Parsed::Segment(Segment {
        ends: FourTuple {
            local: ip.destination,
            remote: ip.source,
            local_port: tcp.dst_port(),
            remote_port: tcp.src_port(),
        },
        source_mac: ethernet.src_addr().0,
        header: Header::parse(&tcp)?,
        payload,
        headers: [&bytes[..ETHERNET_HEADER_LEN + ip.header_len], header],
        pseudo,
        has_sound_crc,
        unchecked,
        is_marked: ip.is_marked,
    }))
}

/// RFC 792, RFC 1191 §4 and RFC 4443 §3.
#[cold]
fn parse_icmp(message: &[u8], pseudo: Sum, is_ipv4: bool) -> Option<Parsed<'_>> {
    if !pseudo.bytes(message).is_valid() {
        return Some(Parsed::BadChecksum);
    }
    let (header, quoted) = message.split_first_chunk::<ICMP_LEN>()?;
    let (v4, v6) = (Icmpv4Packet::new_unchecked(header), Icmpv6Packet::new_unchecked(header));
    let error = match (is_ipv4, v4.msg_type(), v6.msg_type(), v4.msg_code()) {
        // The MTU lies where an echo has its sequence number.
        (true, Icmpv4Message::DstUnreachable, _, 4) => {
            IcmpError::TooBig { mtu: v4.echo_seq_no().into() }
        }
        (false, _, Icmpv6Message::PktTooBig, _) => {
            IcmpError::TooBig { mtu: v6.pkt_too_big_mtu() as usize }
        }
        (true, Icmpv4Message::DstUnreachable, _, 2 | 3)
        | (false, _, Icmpv6Message::DstUnreachable, 4) => IcmpError::Refused,
        (true, Icmpv4Message::DstUnreachable, _, 1)
        | (false, _, Icmpv6Message::DstUnreachable, 3) => IcmpError::NoHost,
        (true, Icmpv4Message::DstUnreachable, ..)
        | (false, _, Icmpv6Message::DstUnreachable, _) => IcmpError::NoRoute,
        _ => return None,
    };
    let ip = Ip::parse(quoted, is_ipv4).filter(|ip| ip.protocol == IpProtocol::Tcp)?;
    let tcp = TcpPacket::new_unchecked(quoted.get(ip.header_len..)?.first_chunk::<QUOTED_LEN>()?);
    let (local_port, remote_port) = (tcp.src_port(), tcp.dst_port());
    let ends = FourTuple { local: ip.source, remote: ip.destination, local_port, remote_port };
    Some(Parsed::Icmp { ends, seq: tcp.seq_number().0 as u32, error })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_big_segment_is_read_past_a_jumbo_option() {
        let (ip, option) =
            ([0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, 0, 64], [6, 0, 0xc2, 4, 0, 1, 0x11, 0x8c]);
        let mut bytes = [&[0; 12][..], &ip, &[1; 32], &option, &[0; BASE_LEN + 70_000]].concat();
        bytes[62 + 12] = 0x50;
        let parsed = parse(Frame { bytes: &bytes, checksum: Checksum::Verified });
        assert!(matches!(parsed, Some(Parsed::Segment(it)) if it.payload.len() == 70_000));
    }
}
