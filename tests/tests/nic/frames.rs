//! Builds and reads Ethernet frames by hand.

use std::net::{IpAddr, SocketAddr};

use placewire_nic::Mac;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;
pub const ETHERNET_HEADER: usize = 14;

/// The ones' complement sum of RFC 1071.
pub fn sum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    let mut sum: u64 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

fn pseudo_header(from: IpAddr, to: IpAddr, len: usize) -> Vec<u8> {
    [octets(from), octets(to), vec![0, TCP], (len as u16).to_be_bytes().into()].concat()
}

pub fn ip(from: IpAddr, to: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let addresses = [octets(from), octets(to)].concat();
    if from.is_ipv6() {
        let [high, low] = (payload.len() as u16).to_be_bytes();
        return [&[0x60, 0, 0, 0, high, low, protocol, 64][..], &addresses, payload].concat();
    }
    let [high, low] = (20 + payload.len() as u16).to_be_bytes();
    let mut header =
        [&[0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0], &*addresses].concat();
    let checksum = !sum(&header);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    [&header, payload].concat()
}

pub fn ethernet(from: Mac, to: Mac, packet: &[u8]) -> Vec<u8> {
    let kind = if packet[0] >> 4 == 4 { [0x08, 0x00] } else { [0x86, 0xdd] };
    [&to[..], &from, &kind, packet].concat()
}

/// An ICMP or ICMPv6 message that quotes `packet`. Its checksum is not filled in.
pub fn icmp(from: IpAddr, to: IpAddr, kind: u8, packet: &[u8]) -> Vec<u8> {
    let message = [&[kind, 0, 0, 0, 0, 0, 0, 0], packet].concat();
    ip(from, to, if from.is_ipv4() { 1 } else { 58 }, &message)
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub sequence: u32,
    pub acknowledged: u32,
    pub flags: u8,
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
}

impl Segment {
    pub fn new(from: impl Into<SocketAddr>, to: impl Into<SocketAddr>) -> Self {
        let (from, to, options, payload) = (from.into(), to.into(), Vec::new(), Vec::new());
        Self { from, to, sequence: 0, acknowledged: 0, flags: ACK, options, payload }
    }

    pub fn packet(&self) -> Vec<u8> {
        let words = 5 + self.options.len() as u8 / 4;
        let mut tcp = [
            &self.from.port().to_be_bytes()[..],
            &self.to.port().to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &self.acknowledged.to_be_bytes(),
            &[words << 4, self.flags, 0xff, 0xff, 0, 0, 0, 0],
            &self.options,
            &self.payload,
        ]
        .concat();
        let pseudo = pseudo_header(self.from.ip(), self.to.ip(), tcp.len());
        let checksum = !sum(&[&pseudo[..], &tcp].concat());
        tcp[16..18].copy_from_slice(&checksum.to_be_bytes());
        ip(self.from.ip(), self.to.ip(), TCP, &tcp)
    }

    /// Panics unless the frame is whole and its checksum right, or unfinished if that is allowed.
    pub fn parse(frame: &[u8], may_be_unfinished: bool) -> Self {
        let packet = &frame[ETHERNET_HEADER..];
        let half = |bytes: &[u8], at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        let word =
            |bytes: &[u8], at: usize| u32::from_be_bytes(*bytes[at..].first_chunk().unwrap());
        let v4 = |at| IpAddr::from(word(packet, at).to_be_bytes());
        let v6 = |at: usize| IpAddr::from(*packet[at..].first_chunk::<16>().unwrap());
        let (from, to, tcp) = match packet[0] {
            0x45 => (v4(12), v4(16), &packet[20..half(packet, 2).into()]),
            _ => (v6(8), v6(24), &packet[40..][..half(packet, 4).into()]),
        };
        let pseudo = pseudo_header(from, to, tcp.len());
        let is_unfinished = may_be_unfinished && half(tcp, 16) == sum(&pseudo);
        assert!(is_unfinished || sum(&[&pseudo, tcp].concat()) == 0xffff, "a wrong checksum");
        let (header, payload) = tcp.split_at(usize::from(tcp[12] >> 4) * 4);
        Self {
            from: (from, half(tcp, 0)).into(),
            to: (to, half(tcp, 2)).into(),
            sequence: word(tcp, 4),
            acknowledged: word(tcp, 8),
            flags: tcp[13],
            options: header[20..].into(),
            payload: payload.into(),
        }
    }
}

/// Bytes that differ with `seed`, and do not repeat at any power of two.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed) % 251 + seed / 251) as u8).collect()
}
