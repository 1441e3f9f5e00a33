//! Writing frames. The headers are made once for a run of segments that differ only in their
//! sequence numbers.

use std::convert::Infallible;
use std::net::IpAddr;

use placewire_nic::{LargeFrame, Port};
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN,
    IPV6_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv6Packet, TcpPacket, TcpSeqNumber,
};

use super::addresses::{FrameAddresses, IpFields};
use super::checksum::Sum;
use super::header::Header;

const ECT_0: u8 = 0b10;
const MAX_TCP_HEADER: usize = 60;
/// With IPv4 and timestamps. A copy of a fixed length needs no call.
const USUAL_HEADERS: usize = 66;

/// The Ethernet, IP and TCP headers for a payload of one length.
pub(super) struct Headers {
    bytes: [u8; ETHERNET_HEADER_LEN + IPV6_HEADER_LEN + MAX_TCP_HEADER],
    tcp_at: usize,
    len: usize,
    payload_len: usize,
    pseudo: Sum,
    /// Of the pseudo-header and the TCP header, less the sequence number.
    sum: Sum,
    seq: u32,
}

impl Headers {
    #[inline(always)]
    pub(super) fn new(addresses: &FrameAddresses, header: &Header, payload_len: usize) -> Self {
        let FrameAddresses { ends, source_mac, hop, is_ecn_capable } = *addresses;
        let ecn = if is_ecn_capable { ECT_0 } else { 0 };
        let IpFields { hop_limit, dscp } = hop.ip_fields;
        let (tcp_at, segment_len) =
            (ETHERNET_HEADER_LEN + ends.ip_header_len(), header.len() + payload_len);
        let mut bytes = [0; _];
        let (lower, tcp) = bytes[..tcp_at + header.len()].split_at_mut(tcp_at);
        let mut ethernet = EthernetFrame::new_unchecked(lower);
        ethernet.set_dst_addr(EthernetAddress(hop.mac));
        ethernet.set_src_addr(EthernetAddress(source_mac));
        match (ends.local, ends.remote) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                ethernet.set_ethertype(EthernetProtocol::Ipv4);
                let mut ip = Ipv4Packet::new_unchecked(ethernet.payload_mut());
                ip.set_version(4);
                ip.set_header_len(IPV4_HEADER_LEN as u8);
                ip.set_dscp(dscp);
                ip.set_ecn(ecn);
                ip.set_total_len((IPV4_HEADER_LEN + segment_len) as u16);
                ip.set_dont_frag(true);
                ip.set_hop_limit(hop_limit);
                ip.set_next_header(IpProtocol::Tcp);
                ip.set_src_addr(source);
                ip.set_dst_addr(destination);
                ip.set_checksum(!Sum::default().bytes(&ip.as_ref()[..IPV4_HEADER_LEN]).fold());
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                ethernet.set_ethertype(EthernetProtocol::Ipv6);
                let mut ip = Ipv6Packet::new_unchecked(ethernet.payload_mut());
                ip.set_version(6);
                ip.set_traffic_class(dscp << 2 | ecn);
                ip.set_payload_len(segment_len as u16);
                ip.set_next_header(IpProtocol::Tcp);
                ip.set_hop_limit(hop_limit);
                ip.set_src_addr(source);
                ip.set_dst_addr(destination);
            }
            _ => unreachable!("both ends of a flow are of one family"),
        }
        let mut packet = TcpPacket::new_unchecked(&mut *tcp);
        packet.set_src_port(ends.local_port);
        packet.set_dst_port(ends.remote_port);
        Header { seq: 0, ..*header }.emit(&mut packet);
        let pseudo = Sum::pseudo_header([ends.local, ends.remote], IpProtocol::Tcp, segment_len);
        let sum = pseudo.bytes(tcp);
        Self {
            bytes,
            tcp_at,
            len: tcp_at + header.len(),
            payload_len,
            pseudo,
            sum,
            seq: header.seq,
        }
    }

    /// Sends the run's next segment, whose payload `fill` writes and sums. False, with nothing
    /// done, if the port is full.
    #[inline(always)]
    pub(super) fn send_with<E>(
        &mut self,
        port: &mut dyn Port,
        fill: impl FnOnce(&mut [u8]) -> Result<Sum, E>,
    ) -> Result<bool, E> {
        let len = self.len + self.payload_len;
        let Some(frame) = port.reserve(len) else { return Ok(false) };
        let (headers, payload) = frame[..len].split_at_mut(self.len);
        self.write(fill(payload)?, headers);
        port.commit(len);
        Ok(true)
    }

    /// The payload is copied and summed in one pass, unless the port fills checksums in.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        port: &mut dyn Port,
        has_offload: bool,
        [first, second]: [&[u8]; 2],
    ) -> bool {
        let Ok(went) = self.send_with(port, |payload| {
            if !has_offload && second.is_empty() {
                return Ok::<_, Infallible>(Sum::default().copying(first, payload));
            }
            payload[..first.len()].copy_from_slice(first);
            payload[first.len()..].copy_from_slice(second);
            Ok(Sum::default().bytes(if has_offload { &[] } else { payload }))
        });
        went
    }

    /// Sends all the payload as one frame, for the port to cut into segments of `segment` bytes.
    #[inline]
    pub(super) fn send_large(
        mut self,
        port: &mut dyn Port,
        payload: [&[u8]; 2],
        segment: usize,
    ) -> bool {
        let mut tcp = TcpPacket::new_unchecked(&mut self.bytes[self.tcp_at..]);
        tcp.set_seq_number(TcpSeqNumber(self.seq as i32));
        tcp.set_checksum(self.pseudo.fold());
        port.send_large(LargeFrame {
            headers: &self.bytes[..self.len],
            tcp_at: self.tcp_at,
            payload,
            segment,
        })
    }

    #[inline(always)]
    fn write(&mut self, payload: Sum, out: &mut [u8]) {
        match out.as_mut_array::<USUAL_HEADERS>() {
            Some(out) => out.copy_from_slice(&self.bytes[..USUAL_HEADERS]),
            None => out.copy_from_slice(&self.bytes[..self.len]),
        }
        let mut tcp = TcpPacket::new_unchecked(&mut out[self.tcp_at..]);
        tcp.set_seq_number(TcpSeqNumber(self.seq as i32));
        tcp.set_checksum(!self.sum.plus(payload).bytes(&self.seq.to_be_bytes()).fold());
        self.seq = self.seq.wrapping_add(self.payload_len as u32);
    }
}

impl FrameAddresses {
    /// A whole frame, for those that pass no port.
    pub(super) fn frame(&self, header: &Header, payload: &[u8]) -> Vec<u8> {
        let mut headers = Headers::new(self, header, payload.len());
        let mut frame = [&headers.bytes[..headers.len], payload].concat();
        headers.write(Sum::default().bytes(payload), &mut frame[..headers.len]);
        frame
    }
}
