//! The user data of DDP's SCTP chunks (RFC 5043 §5.2, RFC 6581 §7).

use super::startup::EnhancedWord;
use super::{put, u16_at};
use crate::error::Violation;
use crate::limits::MAX_PRIVATE_DATA;

/// What both ends of an association announce (RFC 5043 §5.1).
pub(crate) const ADAPTATION: u32 = 1;

/// The payload protocol identifiers.
pub(crate) const SEGMENT: u32 = 16;
pub(crate) const CONTROL: u32 = 17;

/// The DDP-SSN, which starts every chunk.
pub(crate) const NUMBER_LEN: usize = 2;
const FUNCTION_LEN: usize = 2;

const TERMINATE: u16 = 4;
/// How far the enhanced function codes lie above the plain ones.
const ENHANCED: u16 = 4;

/// The control messages that carry private data, as their plain function codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Initiate = 1,
    Accept = 2,
    Reject = 3,
}

/// What follows the DDP-SSN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    Segment(&'a [u8]),
    StartupFrame { function: Function, enhanced: Option<EnhancedWord>, private_data: &'a [u8] },
    Terminate,
}

/// The DDP-SSN, and the bytes of the body.
pub(crate) fn split(chunk: &[u8]) -> Result<(u16, &[u8]), Violation> {
    let (number, body) = chunk.split_first_chunk().ok_or(Violation::Length)?;
    Ok((u16::from_be_bytes(*number), body))
}

impl<'a> Body<'a> {
    pub(crate) fn parse(protocol: u32, bytes: &'a [u8]) -> Result<Self, Violation> {
        match protocol {
            SEGMENT => return Ok(Self::Segment(bytes)),
            CONTROL if bytes.len() >= FUNCTION_LEN => {}
            CONTROL => return Err(Violation::Length),
            _ => return Err(Violation::Protocol),
        }
        let (code, data) = (u16_at(bytes, 0), &bytes[FUNCTION_LEN..]);
        let function = match code {
            TERMINATE if data.is_empty() => return Ok(Self::Terminate),
            TERMINATE => return Err(Violation::Length),
            1 | 5 => Function::Initiate,
            2 | 6 => Function::Accept,
            3 | 7 => Function::Reject,
            _ => return Err(Violation::Function),
        };
        if data.len() > MAX_PRIVATE_DATA {
            return Err(Violation::PrivateData);
        }
        if code < ENHANCED {
            return Ok(Self::StartupFrame { function, enhanced: None, private_data: data });
        }
        let (word, private_data) = data.split_first_chunk().ok_or(Violation::Length)?;
        Ok(Self::StartupFrame { function, enhanced: Some(EnhancedWord::parse(word)), private_data })
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Segment(segment) => segment.len(),
            Self::StartupFrame { enhanced, private_data, .. } => {
                FUNCTION_LEN + enhanced.map_or(0, |_| EnhancedWord::LEN) + private_data.len()
            }
            Self::Terminate => FUNCTION_LEN,
        }
    }

    /// `out` has exactly [`Body::len`] bytes.
    pub(crate) fn emit(&self, out: &mut [u8]) {
        match *self {
            Self::Segment(segment) => out.copy_from_slice(segment),
            Self::StartupFrame { function, enhanced, private_data } => {
                put(out, 0, (function as u16 + enhanced.map_or(0, |_| ENHANCED)).to_be_bytes());
                if let Some(word) = enhanced {
                    word.emit(&mut out[FUNCTION_LEN..]);
                }
                out[self.len() - private_data.len()..].copy_from_slice(private_data);
            }
            Self::Terminate => put(out, 0, TERMINATE.to_be_bytes()),
        }
    }
}
