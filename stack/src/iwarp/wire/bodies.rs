//! The fixed-size bodies of RDMAP's own messages. Each parses only at its exact length.

use super::code::Code;
use super::{put, u32_at, u64_at};
use crate::queues::Atomic;

/// The longest body of all.
pub(crate) const MAX_BODY: usize = AtomicRequest::LEN;

fn exactly<const LEN: usize>(body: &[u8]) -> Result<&[u8; LEN], Code> {
    body.try_into().map_err(|_| Code::MALFORMED)
}

/// RFC 7306 §6.2.
pub(crate) fn parse_immediate(body: &[u8]) -> Result<u64, Code> {
    Ok(u64::from_be_bytes(*exactly(body)?))
}

/// RFC 5040 §4.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadRequest {
    pub(crate) sink_stag: u32,
    pub(crate) sink_offset: u64,
    pub(crate) len: u32,
    pub(crate) source_stag: u32,
    pub(crate) source_offset: u64,
}

impl ReadRequest {
    pub(crate) const LEN: usize = 28;

    pub(crate) fn parse(body: &[u8]) -> Result<Self, Code> {
        let body = exactly::<{ Self::LEN }>(body)?;
        Ok(Self {
            sink_stag: u32_at(body, 0),
            sink_offset: u64_at(body, 4),
            len: u32_at(body, 12),
            source_stag: u32_at(body, 16),
            source_offset: u64_at(body, 20),
        })
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut body = [0; Self::LEN];
        put(&mut body, 0, self.sink_stag.to_be_bytes());
        put(&mut body, 4, self.sink_offset.to_be_bytes());
        put(&mut body, 12, self.len.to_be_bytes());
        put(&mut body, 16, self.source_stag.to_be_bytes());
        put(&mut body, 20, self.source_offset.to_be_bytes());
        body
    }

    /// What is left of the Read once `sent` bytes have gone (RFC 5040 §4.8).
    pub(crate) fn after(self, sent: u32) -> Self {
        Self {
            sink_offset: self.sink_offset.wrapping_add(sent.into()),
            len: self.len - sent,
            source_offset: self.source_offset.wrapping_add(sent.into()),
            ..self
        }
    }
}

/// RFC 7306 §5.2.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AtomicRequest {
    pub(crate) id: u32,
    pub(crate) stag: u32,
    pub(crate) offset: u64,
    pub(crate) atomic: Atomic,
}

impl AtomicRequest {
    pub(crate) const LEN: usize = 52;
    const FETCH_ADD: u8 = 0;
    const COMPARE_SWAP: u8 = 2;

    pub(crate) fn parse(body: &[u8]) -> Result<Self, Code> {
        let body = exactly::<{ Self::LEN }>(body)?;
        let [data, mask, compare, compare_mask] = [20, 28, 36, 44].map(|at| u64_at(body, at));
        let atomic = match body[3] & 0x0f {
            Self::FETCH_ADD => Atomic::FetchAdd { add: data, field_tops: mask },
            Self::COMPARE_SWAP => {
                Atomic::CompareSwap { compare, compare_mask, swap: data, swap_mask: mask }
            }
            _ => return Err(Code::UNEXPECTED_OPCODE),
        };
        Ok(Self { id: u32_at(body, 4), stag: u32_at(body, 8), offset: u64_at(body, 12), atomic })
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let (opcode, operands) = match self.atomic {
            Atomic::FetchAdd { add, field_tops } => (Self::FETCH_ADD, [add, field_tops, 0, !0]),
            Atomic::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                (Self::COMPARE_SWAP, [swap, swap_mask, compare, compare_mask])
            }
        };
        let mut body = [0; Self::LEN];
        body[3] = opcode;
        put(&mut body, 4, self.id.to_be_bytes());
        put(&mut body, 8, self.stag.to_be_bytes());
        put(&mut body, 12, self.offset.to_be_bytes());
        for (index, operand) in operands.into_iter().enumerate() {
            put(&mut body, 20 + 8 * index, operand.to_be_bytes());
        }
        body
    }
}

/// RFC 7306 §5.2.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AtomicResponse {
    pub(crate) id: u32,
    pub(crate) old: u64,
}

impl AtomicResponse {
    pub(crate) const LEN: usize = 12;

    pub(crate) fn parse(body: &[u8]) -> Result<Self, Code> {
        let body = exactly::<{ Self::LEN }>(body)?;
        Ok(Self { id: u32_at(body, 0), old: u64_at(body, 4) })
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut body = [0; Self::LEN];
        put(&mut body, 0, self.id.to_be_bytes());
        put(&mut body, 4, self.old.to_be_bytes());
        body
    }
}
