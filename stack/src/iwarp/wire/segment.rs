//! The header of a DDP segment (RFC 5041 §4), with RDMAP's fields in it (RFC 5040 §4.1).

use super::code::Code;
use super::{put, u32_at, u64_at};

pub(crate) const TAGGED_LEN: usize = 14;
pub(crate) const UNTAGGED_LEN: usize = 18;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION: u8 = 1;
/// A bit of the RDMAP control byte that the RFC reserves. See docs/extensions.md.
const CONFIRM: u8 = 0x20;

/// RFC 5040 §4.1 and RFC 7306 §4.1. The last three are our extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    Write,
    ReadRequest,
    ReadResponse,
    Send,
    SendInvalidate,
    SendSolicited,
    SendSolicitedInvalidate,
    Terminate,
    Immediate,
    ImmediateSolicited,
    AtomicRequest,
    AtomicResponse,
    SendImmediate,
    SendSolicitedImmediate,
    RnrRetry,
}

/// The untagged queues (RFC 5040 §5, RFC 7306 §5.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Queue {
    Send,
    Request,
    Terminate,
    AtomicResponse,
}

impl Queue {
    pub(crate) const COUNT: usize = 4;
}

impl Opcode {
    const ALL: [Self; 15] = [
        Self::Write,
        Self::ReadRequest,
        Self::ReadResponse,
        Self::Send,
        Self::SendInvalidate,
        Self::SendSolicited,
        Self::SendSolicitedInvalidate,
        Self::Terminate,
        Self::Immediate,
        Self::ImmediateSolicited,
        Self::AtomicRequest,
        Self::AtomicResponse,
        Self::SendImmediate,
        Self::SendSolicitedImmediate,
        Self::RnrRetry,
    ];

    /// From the RDMAP control byte.
    #[inline]
    pub(crate) fn parse(control: u8) -> Option<Self> {
        Self::ALL.get(usize::from(control & 0x0f)).copied()
    }

    /// `None` for the tagged messages.
    #[inline]
    pub(crate) fn queue(self) -> Option<Queue> {
        match self {
            Self::Write | Self::ReadResponse => None,
            Self::ReadRequest | Self::AtomicRequest | Self::RnrRetry => Some(Queue::Request),
            Self::Terminate => Some(Queue::Terminate),
            Self::AtomicResponse => Some(Queue::AtomicResponse),
            _ => Some(Queue::Send),
        }
    }

    /// Whether the message holds the program's bytes rather than RDMAP's own.
    #[inline]
    pub(crate) fn carries_payload(self) -> bool {
        self.queue().is_none_or(|queue| queue == Queue::Send) && !self.is_immediate()
    }

    pub(crate) fn is_solicited(self) -> bool {
        matches!(
            self,
            Self::SendSolicited
                | Self::SendSolicitedInvalidate
                | Self::ImmediateSolicited
                | Self::SendSolicitedImmediate
        )
    }

    pub(crate) fn invalidates(self) -> bool {
        matches!(self, Self::SendInvalidate | Self::SendSolicitedInvalidate)
    }

    /// Whether it is a Send with immediate data in place of an STag to invalidate.
    #[inline]
    pub(crate) fn is_send_with_immediate(self) -> bool {
        matches!(self, Self::SendImmediate | Self::SendSolicitedImmediate)
    }

    #[inline]
    pub(crate) fn is_extension(self) -> bool {
        self as u8 > Self::AtomicResponse as u8
    }

    pub(crate) fn is_immediate(self) -> bool {
        matches!(self, Self::Immediate | Self::ImmediateSolicited)
    }
}

/// Where a segment's payload goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Tagged { stag: u32, offset: u64 },
    Untagged { invalidate: u32, msn: u32, offset: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) opcode: Opcode,
    pub(crate) last: bool,
    /// The sender asks to be told once the message is placed. It counts only with the extensions.
    pub(crate) confirm: bool,
    pub(crate) target: Target,
}

/// The bytes of a segment's header, if it is long enough to have one.
#[inline]
pub(crate) fn header_bytes(segment: &[u8]) -> Option<&[u8]> {
    segment.get(..if segment.first()? & TAGGED != 0 { TAGGED_LEN } else { UNTAGGED_LEN })
}

impl Target {
    /// From [`header_bytes`].
    #[inline]
    pub(crate) fn parse(header: &[u8]) -> Self {
        let stag = u32_at(header, 2);
        if header.len() == TAGGED_LEN {
            Self::Tagged { stag, offset: u64_at(header, 6) }
        } else {
            Self::Untagged { invalidate: stag, msn: u32_at(header, 10), offset: u32_at(header, 14) }
        }
    }

    #[inline]
    pub(crate) fn header_len(self) -> usize {
        match self {
            Self::Tagged { .. } => TAGGED_LEN,
            Self::Untagged { .. } => UNTAGGED_LEN,
        }
    }
}

impl Header {
    /// Splits a segment, with the checks that need no state (RFC 5041 §7.1, RFC 5040 §7.2).
    #[inline]
    pub(crate) fn parse(segment: &[u8]) -> Result<(Self, &[u8]), Code> {
        let header = header_bytes(segment).ok_or(Code::MALFORMED)?;
        let tagged = header.len() == TAGGED_LEN;
        if header[0] & 0x03 != VERSION {
            return Err(if tagged { Code::TAGGED_VERSION } else { Code::UNTAGGED_VERSION });
        }
        let queue = (!tagged).then(|| u32_at(header, 6) as usize);
        if queue.is_some_and(|queue| queue >= Queue::COUNT) {
            return Err(Code::INVALID_QUEUE);
        }
        if header[1] >> 6 != VERSION {
            return Err(Code::RDMAP_VERSION);
        }
        let opcode = Opcode::parse(header[1])
            .filter(|opcode| opcode.queue().map(|queue| queue as usize) == queue)
            .ok_or(Code::UNEXPECTED_OPCODE)?;
        let (last, confirm) = (header[0] & LAST != 0, header[1] & CONFIRM != 0);
        let parsed = Self { opcode, last, confirm, target: Target::parse(header) };
        Ok((parsed, &segment[header.len()..]))
    }

    #[inline(always)]
    pub(crate) fn emit(&self, out: &mut [u8]) {
        let control = if self.last { LAST | VERSION } else { VERSION };
        out[1] = VERSION << 6 | if self.confirm { CONFIRM } else { 0 } | self.opcode as u8;
        match self.target {
            Target::Tagged { stag, offset } => {
                out[0] = control | TAGGED;
                put(out, 2, stag.to_be_bytes());
                put(out, 6, offset.to_be_bytes());
            }
            Target::Untagged { invalidate, msn, offset } => {
                out[0] = control;
                put(out, 2, invalidate.to_be_bytes());
                put(out, 6, self.opcode.queue().map_or(0, |queue| queue as u32).to_be_bytes());
                put(out, 10, msn.to_be_bytes());
                put(out, 14, offset.to_be_bytes());
            }
        }
    }
}
