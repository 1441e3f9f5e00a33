//! The TCP header and its options (RFC 9293 §3.1, RFC 7323, RFC 2018).

pub(super) const FIN: u8 = 0x01;
pub(super) const SYN: u8 = 0x02;
pub(super) const RST: u8 = 0x04;
pub(super) const PSH: u8 = 0x08;
pub(super) const ACK: u8 = 0x10;

/// The header without options.
pub(super) const BASE_LEN: usize = 20;
pub(super) const TIMESTAMPS_LEN: usize = 12;
/// As many SACK blocks as fit beside the timestamps.
pub(super) const MAX_BLOCKS: usize = 3;

const END: u8 = 0;
const NOP: u8 = 1;
const MSS: u8 = 2;
const WINDOW_SCALE: u8 = 3;
const SACK_PERMITTED: u8 = 4;
const SACK: u8 = 5;
const TIMESTAMPS: u8 = 8;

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

#[inline]
pub(super) fn be16(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

#[inline]
pub(super) fn be32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

impl Header {
    #[inline]
    pub(super) fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The header at the start of `segment`, and its length.
    #[inline(always)]
    pub(super) fn parse(segment: &[u8]) -> Option<(Self, usize)> {
        let base = segment.first_chunk::<BASE_LEN>()?;
        let len = usize::from(base[12] >> 4) * 4;
        let mut header = Self {
            seq: be32(base, 4),
            ack: be32(base, 8),
            flags: base[13],
            window: be16(base, 14),
            ..Self::default()
        };
        let mut options = segment.get(BASE_LEN..len)?;
        loop {
            options = match options {
                [] | [END, ..] => return Some((header, len)),
                [NOP, rest @ ..] => rest,
                [kind, len, ..] => {
                    let (option, rest) = options.split_at_checked(usize::from(*len))?;
                    header.take_option(*kind, option.get(2..)?);
                    rest
                }
                [_] => return None,
            };
        }
    }

    #[inline]
    fn take_option(&mut self, kind: u8, body: &[u8]) {
        match (kind, body.len()) {
            (TIMESTAMPS, 8) => {
                self.stamps = Some(Stamps { value: be32(body, 0), echo: be32(body, 4) });
            }
            (MSS, 2) => self.offer.mss = Some(be16(body, 0)),
            // RFC 7323 §2.3
            (WINDOW_SCALE, 1) => self.offer.window_scale = Some(body[0].min(14)),
            (SACK_PERMITTED, 0) => self.offer.sack = true,
            (SACK, _) => {
                for block in body.as_chunks::<8>().0 {
                    self.blocks.push(Block { start: be32(block, 0), end: be32(block, 4) });
                }
            }
            _ => {}
        }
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

    /// Writes [`Header::len`] bytes, with a checksum of zero.
    #[inline(always)]
    pub(super) fn emit(&self, source_port: u16, destination_port: u16, bytes: &mut [u8]) {
        let mut at = 0;
        let mut put = |word: [u8; 4]| {
            bytes[at..at + 4].copy_from_slice(&word);
            at += 4;
        };
        let [window_high, window_low] = self.window.to_be_bytes();
        put((u32::from(source_port) << 16 | u32::from(destination_port)).to_be_bytes());
        put(self.seq.to_be_bytes());
        put(self.ack.to_be_bytes());
        put([(self.len() as u8 / 4) << 4, self.flags, window_high, window_low]);
        put([0; 4]);
        if let Some([high, low]) = self.offer.mss.map(u16::to_be_bytes) {
            put([MSS, 4, high, low]);
        }
        if let Some(shift) = self.offer.window_scale {
            put([NOP, WINDOW_SCALE, 3, shift]);
        }
        if self.offer.sack {
            put([NOP, NOP, SACK_PERMITTED, 2]);
        }
        if let Some(stamps) = self.stamps {
            put([NOP, NOP, TIMESTAMPS, 10]);
            put(stamps.value.to_be_bytes());
            put(stamps.echo.to_be_bytes());
        }
        if !self.blocks.is_empty() {
            put([NOP, NOP, SACK, 2 + 8 * self.blocks.len]);
            for block in self.blocks.as_slice() {
                put(block.start.to_be_bytes());
                put(block.end.to_be_bytes());
            }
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
