//! The little that the simulated switch and kernels know of IP.

use std::net::{IpAddr, SocketAddr};

pub(super) const ETHERNET_LEN: usize = 14;
const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

struct Ip<'a> {
    /// The source's bytes, then the destination's.
    addresses: &'a [u8],
    protocol: u8,
    body: &'a [u8],
}

impl<'a> Ip<'a> {
    #[inline(always)]
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let (addresses, protocol) = match packet.first()? >> 4 {
            4 => (12..20, 9),
            6 => (8..40, 6),
            _ => return None,
        };
        let body = packet.get(addresses.end..)?;
        Some(Self { addresses: &packet[addresses], protocol: packet[protocol], body })
    }

    /// The source (0) or the destination (1) of a TCP segment.
    #[inline(always)]
    fn end(&self, which: usize) -> Option<SocketAddr> {
        let bytes = self.addresses.chunks(self.addresses.len() / 2).nth(which)?;
        let address = match <[u8; 4]>::try_from(bytes) {
            Ok(bytes) => IpAddr::from(bytes),
            Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
        };
        let port = u16::from_be_bytes(*self.body.get(2 * which..)?.first_chunk()?);
        (self.protocol == TCP).then(|| SocketAddr::new(address, port))
    }
}

fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut sum: u64 = parts.iter().flat_map(|part| part.chunks(2)).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!(sum as u16)).to_be_bytes()
}

fn transport_checksum(addresses: &[u8], protocol: u8, body: &[u8]) -> [u8; 2] {
    checksum(&[addresses, &[0, protocol], &(body.len() as u16).to_be_bytes(), body])
}

/// The local and the remote end of the TCP flow that an incoming frame belongs to, or complains of.
#[inline(always)]
pub(super) fn ends(frame: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    let ip = Ip::parse(frame.get(ETHERNET_LEN..)?)?;
    match ip.protocol {
        ICMP | ICMPV6 => Ip::parse(ip.body.get(8..)?).and_then(|it| it.end(0).zip(it.end(1))),
        _ => ip.end(1).zip(ip.end(0)),
    }
}

/// Makes `reply` a frame with `parts` as its body, back to where `frame` came from.
fn answer(frame: &[u8], protocol: u8, parts: [&[u8]; 2], reply: &mut Vec<u8>) -> Option<()> {
    let addresses = Ip::parse(frame.get(ETHERNET_LEN..)?)?.addresses;
    let (source, destination) = addresses.split_at(addresses.len() / 2);
    let len = (parts[0].len() + parts[1].len()) as u16;
    reply.extend([&frame[6..12], &frame[..6], &frame[12..14]].into_iter().flatten());
    if source.len() == 4 {
        let [high, low] = (len + 20).to_be_bytes();
        let fixed = [0x45, 0, high, low, 0, 0, 0, 0, 64, protocol];
        reply.extend(fixed.into_iter().chain(checksum(&[&fixed, addresses])));
    } else {
        let [high, low] = len.to_be_bytes();
        reply.extend([0x60, 0, 0, 0, high, low, protocol, 64]);
    }
    reply.extend(destination.iter().chain(source));
    let start = reply.len();
    reply.extend(parts.into_iter().flatten());
    let body = &mut reply[start..];
    let sum = match protocol {
        ICMP => checksum(&[body]),
        _ => transport_checksum(addresses, protocol, body),
    };
    let at = if protocol == TCP { 16 } else { 2 };
    body[at..at + 2].copy_from_slice(&sum);
    Some(())
}

/// A router's answer to a frame that is too big (RFC 1191 §4, RFC 4443 §3.2).
pub(super) fn too_big(frame: &[u8], mtu: usize, reply: &mut Vec<u8>) -> Option<()> {
    let quoted = frame.get(ETHERNET_LEN..ETHERNET_LEN + 64)?;
    let [high, low] = (mtu as u16).to_be_bytes();
    let (protocol, kind, code) = if quoted[0] >> 4 == 4 { (ICMP, 3, 4) } else { (ICMPV6, 2, 0) };
    answer(frame, protocol, [&[kind, code, 0, 0, 0, 0, high, low], quoted], reply)
}

/// A kernel's answer to a segment for a closed port (RFC 9293 §3.10.7.1).
pub(super) fn reset(frame: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    let ip = Ip::parse(frame.get(ETHERNET_LEN..)?).filter(|ip| ip.protocol == TCP)?;
    let tcp = ip.body.first_chunk::<20>().filter(|tcp| tcp[13] & RST == 0)?;
    if transport_checksum(ip.addresses, TCP, ip.body) != [0, 0] {
        return None;
    }
    let mut reset = [0; 20];
    reset[..4].copy_from_slice(&[tcp[2], tcp[3], tcp[0], tcp[1]]);
    (reset[12], reset[13]) = (0x50, RST);
    if tcp[13] & ACK != 0 {
        reset[4..8].copy_from_slice(&tcp[8..12]);
    } else {
        let payload = ip.body.len().checked_sub(usize::from(tcp[12] >> 4) * 4)? as u32;
        let len = payload + (tcp[13] & (SYN | FIN)).count_ones();
        let ack = u32::from_be_bytes(*tcp[4..].first_chunk()?).wrapping_add(len);
        reset[8..12].copy_from_slice(&ack.to_be_bytes());
        reset[13] |= ACK;
    }
    answer(frame, TCP, [&reset, &[]], reply)
}
