//! Cuts up a large frame that the driver cannot, which adapters have many reasons for.

use crate::LargeFrame;
use crate::port::ETHERNET_HEADER;

const IPV6_HEADER: usize = 40;
/// The longest IP packet, behind its headers.
const LONGEST_FRAME: usize = ETHERNET_HEADER + IPV6_HEADER + u16::MAX as usize;
const FIN_AND_PSH: u8 = 0x09;

/// Keeps a copy of one frame, since its segments may be more than the ring takes at once.
pub(super) struct Cutter {
    frame: Vec<u8>,
    tcp_at: usize,
    payload_at: usize,
    segment: usize,
    /// Where the payload of the next segment starts.
    position: usize,
}

impl Cutter {
    pub fn new() -> Self {
        let frame = Vec::with_capacity(LONGEST_FRAME);
        Self { frame, tcp_at: 0, payload_at: 0, segment: 0, position: 0 }
    }

    #[cold]
    pub fn load(&mut self, large: LargeFrame<'_>) {
        let LargeFrame { headers, tcp_at, payload: [first, second], segment } = large;
        self.frame.clear();
        for part in [headers, first, second] {
            self.frame.extend_from_slice(part);
        }
        (self.tcp_at, self.segment) = (tcp_at, segment);
        (self.payload_at, self.position) = (headers.len(), headers.len());
    }

    pub fn discard(&mut self) {
        self.position = self.frame.len();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.position == self.frame.len()
    }

    /// The length of the next segment's frame.
    pub fn next_len(&self) -> usize {
        self.payload_at + self.segment.min(self.frame.len() - self.position)
    }

    /// Writes that frame, all but its TCP checksum.
    pub fn write_next(&mut self, out: &mut [u8]) {
        let ip_len = (out.len() - ETHERNET_HEADER) as u16;
        let (headers, payload) = out.split_at_mut(self.payload_at);
        headers.copy_from_slice(&self.frame[..self.payload_at]);
        payload.copy_from_slice(&self.frame[self.position..][..payload.len()]);
        let (ip, tcp) = headers[ETHERNET_HEADER..].split_at_mut(self.tcp_at - ETHERNET_HEADER);
        if ip[0] >> 4 == 4 {
            ip[2..4].copy_from_slice(&ip_len.to_be_bytes());
            ip[10..12].fill(0);
            let checksum = !sum(ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
        } else {
            ip[4..6].copy_from_slice(&(ip_len - IPV6_HEADER as u16).to_be_bytes());
        }
        let first = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
        let sequence = first.wrapping_add((self.position - self.payload_at) as u32);
        tcp[4..8].copy_from_slice(&sequence.to_be_bytes());
        self.position += payload.len();
        if !self.is_empty() {
            tcp[13] &= !FIN_AND_PSH;
        }
    }
}

/// The sum of RFC 1071, for a header of whole words.
fn sum(header: &[u8]) -> u16 {
    header.chunks_exact(2).fold(0, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes([word[0], word[1]]));
        sum + u16::from(carry)
    })
}
