//! The Terminate message (RFC 5040 §4.8), its codes, and their meaning in words.

use std::fmt;

use arrayvec::ArrayVec;

use super::bodies::{MAX_BODY, ReadRequest};
use super::segment::{Opcode, Target, header_bytes};
use super::u16_at;

const HAS_LENGTH: u8 = 0x80;
const HAS_HEADER: u8 = 0x40;
const HAS_READ: u8 = 0x20;

/// Layer, type and code, as the first two bytes of a Terminate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(u16);

impl Code {
    pub(crate) const LOCAL_FAULT: Self = Self(0x0000);
    pub(crate) const SOURCE_STAG: Self = Self(0x0100);
    pub(crate) const SOURCE_BOUNDS: Self = Self(0x0101);
    pub(crate) const SOURCE_RIGHTS: Self = Self(0x0102);
    pub(crate) const SOURCE_STREAM: Self = Self(0x0103);
    pub(crate) const SOURCE_WRAP: Self = Self(0x0104);
    pub(crate) const INVALIDATE_FORBIDDEN: Self = Self(0x0109);
    pub(crate) const RDMAP_VERSION: Self = Self(0x0205);
    pub(crate) const UNEXPECTED_OPCODE: Self = Self(0x0206);
    pub(crate) const MALFORMED: Self = Self(0x0207);
    pub(crate) const INVALIDATE_UNKNOWN: Self = Self(0x0209);
    pub(crate) const PLACEMENT_FAULT: Self = Self(0x1000);
    pub(crate) const SINK_STAG: Self = Self(0x1100);
    pub(crate) const SINK_BOUNDS: Self = Self(0x1101);
    pub(crate) const SINK_STREAM: Self = Self(0x1102);
    pub(crate) const SINK_WRAP: Self = Self(0x1103);
    pub(crate) const TAGGED_VERSION: Self = Self(0x1104);
    pub(crate) const INVALID_QUEUE: Self = Self(0x1201);
    pub(crate) const NO_BUFFER: Self = Self(0x1202);
    pub(crate) const INVALID_MSN: Self = Self(0x1203);
    pub(crate) const INVALID_OFFSET: Self = Self(0x1204);
    pub(crate) const TOO_LONG: Self = Self(0x1205);
    pub(crate) const UNTAGGED_VERSION: Self = Self(0x1206);
    pub(crate) const CRC: Self = Self(0x2002);
    pub(crate) const MARKER: Self = Self(0x2003);
    pub(crate) const INSUFFICIENT_IRD: Self = Self(0x2006);
    pub(crate) const NO_MATCHING_RTR: Self = Self(0x2007);

    /// From the registry of RFC 6580 §3.
    fn meaning(self) -> Option<&'static str> {
        Some(match self.0 {
            0x0000..=0x00ff | 0x1000 | 0x2005 => "a local failure",
            0x0100 => "invalid STag",
            0x1100 => "invalid STag, or no right to write",
            0x0101 | 0x1101 => "the range is out of bounds",
            0x0102 => "the access rights forbid it",
            0x0103 | 0x1102 => "the STag does not belong to this connection",
            0x0104 | 0x1103 => "the offset wraps round",
            0x0109 | 0x0209 => "the STag cannot be invalidated",
            0x01ff => "an unspecified protection fault",
            0x0205 => "wrong RDMAP version",
            0x0206 => "unexpected opcode",
            0x0207 => "a malformed message or a misaligned atomic",
            0x0208 => "a failure of the whole adapter",
            0x02ff => "an unspecified fault",
            0x1104 | 0x1206 => "wrong DDP version",
            0x1201 => "invalid queue number",
            0x1202 => "no receive was posted, or too many Reads were in flight",
            0x1203 => "the message sequence number is out of range",
            0x1204 => "the message offset is outside the buffer",
            0x1205 => "the message is too long for the receive buffer",
            0x2001 => "the TCP connection was lost",
            0x2002 => "the CRC is wrong",
            0x2003 => "a marker disagrees with the frame's length",
            0x2004 => "invalid MPA Request or Reply",
            0x2006 => "not enough room for incoming Reads (IRD)",
            0x2007 => "no kind of ready-to-receive message in common",
            _ => return None,
        })
    }
}

/// The message with which one end aborts a connection (RFC 5040 §4.8).
///
/// It displays as the meaning of its code, with the operation, STag and range at fault.
#[derive(Clone, PartialEq, Eq)]
pub struct Terminate {
    bytes: ArrayVec<u8, MAX_BODY>,
    /// The STag and offset of the atomic at fault. The message has no room for them
    /// (RFC 7306 §8.1), so each end adds what it knows.
    atomic: Option<(u32, u64)>,
}

impl Terminate {
    /// The layer, the error type and the error code, as RFC 6580 §3 lists them.
    ///
    /// Linux siw swaps the first two.
    pub fn code(&self) -> (u8, u8, u8) {
        (self.byte(0) >> 4, self.byte(0) & 0x0f, self.byte(1))
    }

    /// The message as it was on the wire, after its DDP header, up to 52 bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// For a fault that no segment is to blame for.
    pub(crate) fn new(code: Code) -> Self {
        Self { bytes: code.0.to_be_bytes().into_iter().chain([0, 0]).collect(), atomic: None }
    }

    /// For a fault in a segment of `len` bytes that starts with `start`.
    pub(crate) fn about(code: Code, start: &[u8], len: usize) -> Self {
        let mut terminate = Self::new(code);
        if let Some(header) = header_bytes(start) {
            terminate.bytes[2] = HAS_LENGTH | HAS_HEADER;
            terminate.bytes.extend((len as u16).to_be_bytes());
            terminate.bytes.extend(header.iter().copied());
        }
        terminate
    }

    /// Adds the Read Request at fault to [`Terminate::about`].
    pub(crate) fn with_read(mut self, read: ReadRequest) -> Self {
        self.bytes[2] |= HAS_READ;
        self.bytes.extend(read.to_bytes());
        self
    }

    /// Notes the target of the atomic at fault, for the words alone.
    pub(crate) fn with_atomic(self, stag: u32, offset: u64) -> Self {
        Self { atomic: Some((stag, offset)), ..self }
    }

    /// Takes whatever the peer sent, since it is never answered.
    pub(crate) fn parse(body: &[u8]) -> Self {
        Self { bytes: body.iter().copied().take(MAX_BODY).collect(), atomic: None }
    }

    /// The opcode and target of the segment at fault, if the message tells them.
    pub(crate) fn culprit(&self) -> Option<(Option<Opcode>, Target)> {
        self.header().map(|header| (Opcode::parse(header[1]), Target::parse(header)))
    }

    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    fn header(&self) -> Option<&[u8]> {
        header_bytes(self.bytes.get(6..).filter(|_| self.flags() & HAS_HEADER != 0)?)
    }

    fn read(&self) -> Option<ReadRequest> {
        let body = &self.bytes[6 + self.header()?.len()..];
        ReadRequest::parse(body).ok().filter(|_| self.flags() & HAS_READ != 0)
    }

    /// Linux siw mirrors the bits of this byte, and swaps the halves of the first.
    fn is_mirrored(&self) -> bool {
        let code = Code(u16::from_be_bytes([self.byte(0), self.byte(1)]));
        matches!(self.byte(2), 1..=7) || (self.byte(2) == 0 && code.meaning().is_none())
    }

    fn flags(&self) -> u8 {
        if self.is_mirrored() { self.byte(2).reverse_bits() } else { self.byte(2) }
    }

    fn describe_segment(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((opcode, target)) = self.culprit() else { return Ok(()) };
        // Linux siw garbles the Read Request that it echoes.
        if self.is_mirrored() && opcode == Some(Opcode::ReadRequest) {
            return f.write_str(", in a Read");
        }
        if let Some(read) = self.read() {
            let (len, stag, offset) = (read.len, read.source_stag, read.source_offset);
            return write!(f, ", in a Read of {len} bytes from STag {stag:#x} at {offset:#x}");
        }
        if let Some((stag, offset)) = self.atomic {
            return write!(f, ", in an Atomic Request for STag {stag:#x} at {offset:#x}");
        }
        let name = match opcode {
            Some(Opcode::Write) => "a Write",
            Some(Opcode::ReadRequest) => "a Read Request",
            Some(Opcode::ReadResponse) => "a Read Response",
            Some(Opcode::Terminate) => "a Terminate",
            Some(Opcode::Immediate | Opcode::ImmediateSolicited) => "an Immediate Data",
            Some(Opcode::AtomicRequest) => "an Atomic Request",
            Some(Opcode::AtomicResponse) => "an Atomic Response",
            Some(_) => "a Send",
            None => "an unknown",
        };
        write!(f, ", in {name} segment")?;
        // Linux siw leaves the header out of the length.
        let header_len = if self.is_mirrored() { 0 } else { target.header_len() };
        let payload = usize::from(u16_at(&self.bytes, 4)).checked_sub(header_len);
        if let Some(len) = payload.filter(|_| self.flags() & HAS_LENGTH != 0) {
            write!(f, " of {len} bytes")?;
        }
        match target {
            Target::Tagged { stag, offset } => write!(f, " to STag {stag:#x} at {offset:#x}"),
            Target::Untagged { invalidate, msn, offset } => {
                write!(f, " at offset {offset} of message {msn}")?;
                if opcode.is_some_and(Opcode::invalidates) {
                    write!(f, ", invalidating STag {invalidate:#x}")?;
                }
                Ok(())
            }
        }
    }
}

impl fmt::Display for Terminate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bytes.len() < 2 {
            return f.write_str("a Terminate too short to hold a cause");
        }
        let first = if self.is_mirrored() { self.byte(0).rotate_left(4) } else { self.byte(0) };
        let meaning = Code(u16::from_be_bytes([first, self.byte(1)])).meaning();
        let (layer, kind, code) = self.code();
        write!(
            f,
            "{} (Terminate {layer:x}/{kind:x}/{code:02x})",
            meaning.unwrap_or("unknown cause")
        )?;
        self.describe_segment(f)
    }
}

impl fmt::Debug for Terminate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
