//! Just enough of IP to tell whose frame it is.

use std::net::{IpAddr, SocketAddr};

pub(crate) const ETHERNET_HEADER: usize = 14;
const HOP_BY_HOP: u8 = 0;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const ICMP_HEADER: usize = 8;
const MORE_FRAGMENTS: u16 = 0x2000;
const FRAGMENT_OFFSET: u16 = 0x1fff;

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Our end and the peer's, of an incoming TCP segment or of one that an error quotes (RFC 792,
/// RFC 4443 section 2.1). A fragment has none.
#[inline(always)]
pub(crate) fn ends(frame: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    let is_ipv6 = match u16_at(frame, 12)? {
        0x0800 => false,
        0x86dd => true,
        _ => return None,
    };
    let packet = Packet::parse(&frame[ETHERNET_HEADER..], is_ipv6)
        .filter(|packet| packet.fragment & (MORE_FRAGMENTS | FRAGMENT_OFFSET) == 0)?;
    match (packet.protocol, is_ipv6, packet.payload.first()?) {
        (TCP, ..) => packet.source_and_destination().map(|(from, to)| (to, from)),
        (ICMP, false, 3 | 11 | 12) | (ICMPV6, true, 1..=4) => {
            let quoted = Packet::parse(packet.payload.get(ICMP_HEADER..)?, is_ipv6)?;
            let is_ours = quoted.protocol == TCP
                && quoted.fragment & FRAGMENT_OFFSET == 0
                && quoted.source == packet.destination;
            quoted.source_and_destination().filter(|_| is_ours)
        }
        _ => None,
    }
}

struct Packet<'a> {
    source: IpAddr,
    destination: IpAddr,
    protocol: u8,
    fragment: u16,
    /// Shorter than the header says in a packet that is quoted or cut.
    payload: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline(always)]
    fn parse(bytes: &'a [u8], is_ipv6: bool) -> Option<Self> {
        // With BIG TCP the length is 0.
        let payload = |start, end: usize| {
            bytes.get(start..if end <= start { bytes.len() } else { end.min(bytes.len()) })
        };
        if is_ipv6 {
            let (addresses, len) = (bytes.get(8..40)?, usize::from(u16_at(bytes, 4)?));
            // Older kernels then add a jumbo payload option.
            let (protocol, start) = if (bytes[6], len) == (HOP_BY_HOP, 0) {
                (*bytes.get(40)?, 48)
            } else {
                (bytes[6], 40)
            };
            return Some(Self {
                source: IpAddr::from(*addresses.first_chunk::<16>()?),
                destination: IpAddr::from(*addresses.last_chunk::<16>()?),
                protocol,
                fragment: 0,
                payload: payload(start, 40 + len)?,
            });
        }
        let addresses = bytes.get(12..20)?;
        let header_len = Some(usize::from(bytes[0] & 0xf) * 4).filter(|&len| len >= 20)?;
        Some(Self {
            source: IpAddr::from(*addresses.first_chunk::<4>()?),
            destination: IpAddr::from(*addresses.last_chunk::<4>()?),
            protocol: bytes[9],
            fragment: u16_at(bytes, 6)?,
            payload: payload(header_len, u16_at(bytes, 2)?.into())?,
        })
    }

    #[inline(always)]
    fn source_and_destination(&self) -> Option<(SocketAddr, SocketAddr)> {
        let (from, to) = (u16_at(self.payload, 0)?, u16_at(self.payload, 2)?);
        Some(((self.source, from).into(), (self.destination, to).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_big_segment_has_its_ends_with_or_without_a_jumbo_option() {
        for (next, option) in [(TCP, &[][..]), (HOP_BY_HOP, &[TCP, 0, 0xc2, 4, 0, 2, 0, 0])] {
            let frame = [
                &[0; 12][..],
                &[0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, next, 64],
                &[1; 32],
                option,
                &[0, 1, 0, 7],
            ]
            .concat();
            assert_eq!(ends(&frame).map(|(local, _)| local.port()), Some(7));
        }
    }

    /// af_packet joins fragments itself, so no test on a link shows this.
    #[test]
    fn a_fragment_is_not_ours() {
        let end_of = |fragment: u16| {
            let [high, low] = fragment.to_be_bytes();
            let ip = [0x45, 0, 0, 24, 0, 0, high, low, 64, TCP, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
            let frame = [&[0; 12][..], &[0x08, 0], &ip, &[0, 1, 0, 7]].concat();
            ends(&frame).map(|(local, _)| local)
        };
        assert_eq!(end_of(0x4000), Some(([192, 0, 2, 2], 7).into()));
        assert_eq!((end_of(MORE_FRAGMENTS), end_of(1)), (None, None));
    }
}
