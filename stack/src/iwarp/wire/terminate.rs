//! Making and reading a Terminate (RFC 5040 §4.8), and telling it in words.

use std::fmt;

use super::bodies::{MAX_BODY, ReadRequest};
use super::code::Code;
use super::segment::{Opcode, Target, header_bytes};
use super::u16_at;
use crate::Terminate;

const HAS_LENGTH: u8 = 0x80;
const HAS_HEADER: u8 = 0x40;
const HAS_READ: u8 = 0x20;

impl Terminate {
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

    pub(crate) fn has_code(&self, code: Code) -> bool {
        self.bytes.starts_with(&code.0.to_be_bytes())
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
            Some(Opcode::RnrRetry) | None => "an unknown",
            Some(_) => "a Send",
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
