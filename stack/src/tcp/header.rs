//! The TCP header and its options (RFC 9293 §3.1, RFC 7323, RFC 2018).

use smoltcp::wire::{TcpOption, TcpPacket, TcpSeqNumber};

pub(super) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const PSH: u8 = 0x08;
pub(super) const ACK: u8 = 0x10;
pub(super) const ECE: u8 = 0x40;
pub(super) const CWR: u8 = 0x80;

/// The header without options.
pub(super) const BASE_LEN: usize = 20;
pub(super) const TIMESTAMPS_LEN: usize = 12;
/// As many SACK blocks as fit beside the timestamps.
pub(super) const MAX_BLOCKS: usize = 3;

/// How far `a` is ahead of `b`, among numbers that wrap.
#[inline]
pub(super) fn ahead(a: u32, b: u32) -> i64 {
    i64::from(a.wrapping_sub(b) as i32)
}

/// A range of sequence numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Block {
    pub start: u32,
    pub end: u32,
}

impl Block {
    pub(super) fn new(start: u32, len: usize) -> Self {
        Self { start, end: start.wrapping_add(len as u32) }
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        ahead(other.start, self.start) >= 0 && ahead(self.end, other.end) >= 0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Blocks {
    blocks: [Block; MAX_BLOCKS],
    len: u8,
}

impl Blocks {
    /// Does nothing if there is no room.
    pub(super) fn push(&mut self, block: Block) {
        if let Some(slot) = self.blocks.get_mut(usize::from(self.len)) {
            *slot = block;
            self.len += 1;
        }
    }

    pub(super) fn as_slice(&self) -> &[Block] {
        &self.blocks[..usize::from(self.len)]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamps {
    pub value: u32,
    pub echo: u32,
}

/// The options that only a SYN carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Offer {
    pub mss: Option<u16>,
    pub window_scale: Option<u8>,
    pub sack: bool,
}

/// A header, less its ports and checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Header {
    pub seq: u32,
    pub ack: u32,
    pub flags: u8,
    pub window: u16,
    pub stamps: Option<Stamps>,
    pub offer: Offer,
    pub blocks: Blocks,
}

impl Header {
    #[inline]
    pub(super) fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// Whether a SYN asks for ECN, or a SYN-ACK grants it (RFC 3168 §6.1.1).
    pub(super) fn sets_up_ecn(&self) -> bool {
        self.flags & (ECE | CWR) == if self.has(ACK) { ECE } else { ECE | CWR }
    }

    /// `None` if an option is malformed.
    #[inline(always)]
    pub(super) fn parse(tcp: &TcpPacket<&[u8]>) -> Option<Self> {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let mut header = Self {
            seq: tcp.seq_number().0 as u32,
            ack: tcp.ack_number().0 as u32,
            flags: flag(tcp.fin(), FIN)
                | flag(tcp.syn(), SYN)
                | flag(tcp.rst(), RST)
                | flag(tcp.psh(), PSH)
                | flag(tcp.ack(), ACK)
                | flag(tcp.ece(), ECE)
                | flag(tcp.cwr(), CWR),
            window: tcp.window_len(),
            ..Self::default()
        };
        let mut options = tcp.options();
        while !options.is_empty() {
            let option;
            (options, option) = TcpOption::parse(options).ok()?;
            match option {
                TcpOption::EndOfList => break,
                TcpOption::TimeStamp { tsval, tsecr } => {
                    header.stamps = Some(Stamps { value: tsval, echo: tsecr });
                }
                TcpOption::MaxSegmentSize(mss) => header.offer.mss = Some(mss),
                // RFC 7323 §2.3
                TcpOption::WindowScale(shift) => header.offer.window_scale = Some(shift.min(14)),
                TcpOption::SackPermitted => header.offer.sack = true,
                TcpOption::SackRange(ranges) => {
                    let ranges = ranges.into_iter().flatten();
                    ranges.for_each(|(start, end)| header.blocks.push(Block { start, end }));
                }
                TcpOption::NoOperation | TcpOption::Unknown { .. } => {}
            }
        }
        Some(header)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        let Offer { mss, window_scale, sack } = self.offer;
        let words = [mss.is_some(), window_scale.is_some(), sack, !self.blocks.is_empty()];
        BASE_LEN
            + self.stamps.map_or(0, |_| TIMESTAMPS_LEN)
            + 4 * words.into_iter().map(usize::from).sum::<usize>()
            + 8 * self.blocks.as_slice().len()
    }

    /// Writes all but the ports and the checksum into zeros.
    #[inline(always)]
    pub(super) fn emit(&self, tcp: &mut TcpPacket<&mut [u8]>) {
        tcp.set_seq_number(TcpSeqNumber(self.seq as i32));
        tcp.set_ack_number(TcpSeqNumber(self.ack as i32));
        tcp.set_header_len(self.len() as u8);
        tcp.set_fin(self.has(FIN));
        tcp.set_syn(self.has(SYN));
        tcp.set_rst(self.has(RST));
        tcp.set_psh(self.has(PSH));
        tcp.set_ack(self.has(ACK));
        tcp.set_ece(self.has(ECE));
        tcp.set_cwr(self.has(CWR));
        tcp.set_window_len(self.window);
        let mut rest = tcp.options_mut();
        // Each ends on a word, as in RFC 7323 Appendix A. Adapters merge no other segments.
        let mut put = |option: TcpOption<'_>| {
            let mut room = std::mem::take(&mut rest);
            for _ in option.buffer_len()..option.buffer_len().next_multiple_of(4) {
                room = TcpOption::NoOperation.emit(room);
            }
            rest = option.emit(room);
        };
        if let Some(mss) = self.offer.mss {
            put(TcpOption::MaxSegmentSize(mss));
        }
        if let Some(shift) = self.offer.window_scale {
            put(TcpOption::WindowScale(shift));
        }
        if self.offer.sack {
            put(TcpOption::SackPermitted);
        }
        if let Some(Stamps { value, echo }) = self.stamps {
            put(TcpOption::TimeStamp { tsval: value, tsecr: echo });
        }
        if !self.blocks.is_empty() {
            let range =
                |index| self.blocks.as_slice().get(index).map(|it: &Block| (it.start, it.end));
            put(TcpOption::SackRange(std::array::from_fn(range)));
        }
    }

    /// The reset that answers this header and `payload` bytes (RFC 9293 §3.10.7.1).
    pub(super) fn reset(&self, payload: usize) -> Self {
        if self.has(ACK) {
            return Self { seq: self.ack, flags: RST, ..Self::default() };
        }
        let len = payload as u32 + u32::from(self.has(SYN)) + u32::from(self.has(FIN));
        Self { ack: self.seq.wrapping_add(len), flags: RST | ACK, ..Self::default() }
    }
}
