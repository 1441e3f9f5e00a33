//! The little that the simulated switch and kernels know of IP.

use crate::LargeFrame;
use crate::port::ETHERNET_HEADER;

const ICMP: u8 = 1;
const TCP: u8 = 6;
const ICMPV6: u8 = 58;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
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

/// Makes `reply` a frame with `parts` as its body, back to where `frame` came from.
fn answer(frame: &[u8], protocol: u8, parts: [&[u8]; 2], reply: &mut Vec<u8>) -> Option<()> {
    let addresses = Ip::parse(frame.get(ETHERNET_HEADER..)?)?.addresses;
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

/// Sets Congestion Experienced in a frame that is ECN-capable (RFC 3168 §5).
pub(super) fn mark(frame: &mut [u8]) {
    let Some(ip) = frame.get_mut(ETHERNET_HEADER..ETHERNET_HEADER + 20) else { return };
    let is_ipv4 = ip[0] >> 4 == 4;
    let field = if is_ipv4 { 0x03 } else { 0x30 };
    if ip[1] & field != 0 {
        ip[1] |= field;
        if is_ipv4 {
            let sum = checksum(&[&ip[..10], &ip[12..]]);
            ip[10..12].copy_from_slice(&sum);
        }
    }
}

/// A router's answer to a frame that is too big (RFC 1191 §4, RFC 4443 §3.2).
pub(super) fn too_big(frame: &[u8], mtu: usize, reply: &mut Vec<u8>) -> Option<()> {
    let quoted = frame.get(ETHERNET_HEADER..ETHERNET_HEADER + 64)?;
    let [high, low] = (mtu as u16).to_be_bytes();
    let (protocol, kind, code) = if quoted[0] >> 4 == 4 { (ICMP, 3, 4) } else { (ICMPV6, 2, 0) };
    answer(frame, protocol, [&[kind, code, 0, 0, 0, 0, high, low], quoted], reply)
}

/// A kernel's answer to a segment for a closed port (RFC 9293 §3.10.7.1).
pub(super) fn reset(frame: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    let ip = Ip::parse(frame.get(ETHERNET_HEADER..)?).filter(|ip| ip.protocol == TCP)?;
    let tcp = ip.body.first_chunk::<20>().filter(|tcp| tcp[13] & RST == 0)?;
    let is_sound = ip.addresses.len() > 8 || checksum(&[&frame[ETHERNET_HEADER..][..20]]) == [0, 0];
    if !is_sound || transport_checksum(ip.addresses, TCP, ip.body) != [0, 0] {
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

/// Makes `out` the segment of `large` that starts `at` bytes into its payload, as an adapter would.
/// Like one, it trusts the sum of the pseudo-header, and only corrects its length.
pub(super) fn cut(large: LargeFrame<'_>, at: usize, out: &mut Vec<u8>) {
    let LargeFrame { headers, tcp_at, payload: [first, second], segment } = large;
    let (total, end) = (first.len() + second.len(), at + segment);
    out.extend(headers);
    out.extend(&first[at.min(first.len())..end.min(first.len())]);
    out.extend(&second[at.saturating_sub(first.len())..end.min(total).saturating_sub(first.len())]);
    let (ip, tcp) = out[ETHERNET_HEADER..].split_at_mut(tcp_at - ETHERNET_HEADER);
    if ip.len() == 20 {
        ip[2..4].copy_from_slice(&(20 + tcp.len() as u16).to_be_bytes());
        ip[10..12].fill(0);
        let sum = checksum(&[ip]);
        ip[10..12].copy_from_slice(&sum);
    } else {
        ip[4..6].copy_from_slice(&(tcp.len() as u16).to_be_bytes());
    }
    let seq = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]).wrapping_add(at as u32);
    tcp[4..8].copy_from_slice(&seq.to_be_bytes());
    tcp[13] &= if end < total { !PSH } else { !0 };
    let lengths =
        [!((headers.len() - tcp_at + total) as u16), tcp.len() as u16].map(u16::to_be_bytes);
    let sum = checksum(&[lengths.as_flattened(), tcp]);
    tcp[16..18].copy_from_slice(&sum);
}
