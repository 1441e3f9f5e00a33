//! Just enough of IP to tell whose frame it is, and to deal with its TCP checksum.

use std::net::{IpAddr, SocketAddr};

pub(super) const ETHERNET_HEADER: usize = 14;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const ICMP_HEADER: usize = 8;
const TCP_CHECKSUM: std::ops::Range<usize> = 16..18;
const MORE_FRAGMENTS: u16 = 0x2000;
const FRAGMENT_OFFSET: u16 = 0x1fff;

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub(super) struct Packet<'a> {
    source: IpAddr,
    destination: IpAddr,
    /// Both addresses, as they are on the wire.
    addresses: &'a [u8],
    protocol: u8,
    fragment: u16,
    header_len: usize,
    /// Shorter than the header says in a packet that is quoted or cut.
    payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// The unfragmented IP packet in a frame.
    #[inline]
    pub fn in_frame(frame: &'a [u8]) -> Option<Self> {
        let is_ipv6 = match u16_at(frame, 12)? {
            0x0800 => false,
            0x86dd => true,
            _ => return None,
        };
        Self::parse(&frame[ETHERNET_HEADER..], is_ipv6)
            .filter(|packet| packet.fragment & (MORE_FRAGMENTS | FRAGMENT_OFFSET) == 0)
    }

    #[inline]
    fn parse(bytes: &'a [u8], is_ipv6: bool) -> Option<Self> {
        let payload = |start, end: usize| bytes.get(start..end.min(bytes.len()));
        if is_ipv6 {
            let addresses = bytes.get(8..40)?;
            return Some(Self {
                source: IpAddr::from(*addresses.first_chunk::<16>()?),
                destination: IpAddr::from(*addresses.last_chunk::<16>()?),
                addresses,
                protocol: bytes[6],
                fragment: 0,
                header_len: 40,
                payload: payload(40, 40 + usize::from(u16_at(bytes, 4)?))?,
            });
        }
        let addresses = bytes.get(12..20)?;
        let header_len = Some(usize::from(bytes[0] & 0xf) * 4).filter(|&len| len >= 20)?;
        Some(Self {
            source: IpAddr::from(*addresses.first_chunk::<4>()?),
            destination: IpAddr::from(*addresses.last_chunk::<4>()?),
            addresses,
            protocol: bytes[9],
            fragment: u16_at(bytes, 6)?,
            header_len,
            payload: payload(header_len, u16_at(bytes, 2)?.into())?,
        })
    }

    /// Our end and the peer's, of an incoming TCP segment or of one that an error quotes
    /// (RFC 792, RFC 4443 section 2.1).
    #[inline]
    pub fn ends(&self) -> Option<(SocketAddr, SocketAddr)> {
        let is_ipv6 = self.source.is_ipv6();
        match (self.protocol, is_ipv6, self.payload.first()?) {
            (TCP, ..) => self.source_and_destination().map(|(from, to)| (to, from)),
            (ICMP, false, 3 | 11 | 12) | (ICMPV6, true, 1..=4) => {
                let quoted = Self::parse(self.payload.get(ICMP_HEADER..)?, is_ipv6)?;
                let is_ours = quoted.protocol == TCP
                    && quoted.fragment & FRAGMENT_OFFSET == 0
                    && quoted.source == self.destination;
                quoted.source_and_destination().filter(|_| is_ours)
            }
            _ => None,
        }
    }

    #[inline]
    fn source_and_destination(&self) -> Option<(SocketAddr, SocketAddr)> {
        let (from, to) = (u16_at(self.payload, 0)?, u16_at(self.payload, 2)?);
        Some(((self.source, from).into(), (self.destination, to).into()))
    }

    fn pseudo_header_sum(&self) -> u16 {
        sum(u64::from(TCP) + self.payload.len() as u64, self.addresses)
    }

    pub fn has_bad_tcp_checksum(&self, may_be_unfinished: bool) -> bool {
        let seed = self.pseudo_header_sum();
        let is_unfinished = u16_at(self.payload, TCP_CHECKSUM.start) == Some(seed);
        self.protocol == TCP
            && !(may_be_unfinished && is_unfinished)
            && sum(seed.into(), self.payload) != 0xffff
    }
}

/// Puts the pseudo-header's sum in a TCP segment's checksum, for the device to finish. Returns the
/// length of the IP header, and whether it is IPv6.
pub(super) fn seed_checksum(frame: &mut [u8]) -> Option<(u16, bool)> {
    let packet = Packet::in_frame(frame).filter(|packet| packet.protocol == TCP)?;
    let (seed, len, is_ipv6) =
        (packet.pseudo_header_sum(), packet.header_len, packet.source.is_ipv6());
    frame[ETHERNET_HEADER + len..].get_mut(TCP_CHECKSUM)?.copy_from_slice(&seed.to_be_bytes());
    Some((len as u16, is_ipv6))
}

/// The ones' complement sum of RFC 1071.
fn sum(start: u64, bytes: &[u8]) -> u16 {
    let (words, rest) = bytes.as_chunks::<4>();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let value = |word: &[u8; 4]| u64::from(u32::from_be_bytes(*word));
    let mut sum = start + words.iter().map(value).sum::<u64>() + value(&last);
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// af_packet joins fragments itself, so no test on a link shows this.
    #[test]
    fn a_fragment_is_not_ours() {
        let end_of = |fragment: u16| {
            let [high, low] = fragment.to_be_bytes();
            let ip = [0x45, 0, 0, 24, 0, 0, high, low, 64, TCP, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
            let frame = [&[0; 12][..], &[0x08, 0], &ip, &[0, 1, 0, 7]].concat();
            Packet::in_frame(&frame).and_then(|packet| Some(packet.ends()?.0))
        };
        assert_eq!(end_of(0x4000), Some(([192, 0, 2, 2], 7).into()));
        assert_eq!((end_of(MORE_FRAGMENTS), end_of(1)), (None, None));
    }

    #[test]
    fn the_sum_is_that_of_rfc_1071_section_3() {
        assert_eq!(sum(0, &[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), 0xddf2);
    }
}
