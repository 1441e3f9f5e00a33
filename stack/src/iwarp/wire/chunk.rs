//! The user data of DDP's SCTP chunks (RFC 5043 §5.2, RFC 6581 §7).

use super::startup::EnhancedWord;
use super::{put, u16_at};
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

/// How an SCTP peer fell short of RFC 5043.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Breach {
    #[error("its SCTP association does not announce DDP")]
    NoAdaptation,
    #[error("its SCTP association has no stream left")]
    NoStream,
    #[error("it sent an SCTP chunk whose payload protocol is not DDP's")]
    Protocol,
    #[error("it sent an SCTP chunk of an impossible length")]
    Length,
    #[error("it sent an unknown session control function")]
    Function,
    #[error("it sent more than {MAX_PRIVATE_DATA} bytes of private data")]
    PrivateData,
    #[error("it sent an SCTP chunk that does not fit the session's state")]
    Sequence,
    #[error("it sent a DDP sequence number twice, or far out of turn")]
    Number,
    #[error("it left a gap in the DDP sequence numbers, with too many control chunks behind it")]
    Gap,
}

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
    Greeting { function: Function, enhanced: Option<EnhancedWord>, private_data: &'a [u8] },
    Terminate,
}

/// The DDP-SSN, and the bytes of the body.
pub(crate) fn split(chunk: &[u8]) -> Result<(u16, &[u8]), Breach> {
    let (number, body) = chunk.split_first_chunk().ok_or(Breach::Length)?;
    Ok((u16::from_be_bytes(*number), body))
}

impl<'a> Body<'a> {
    pub(crate) fn parse(protocol: u32, bytes: &'a [u8]) -> Result<Self, Breach> {
        match protocol {
            SEGMENT => return Ok(Self::Segment(bytes)),
            CONTROL if bytes.len() >= FUNCTION_LEN => {}
            CONTROL => return Err(Breach::Length),
            _ => return Err(Breach::Protocol),
        }
        let (code, data) = (u16_at(bytes, 0), &bytes[FUNCTION_LEN..]);
        let function = match code {
            TERMINATE if data.is_empty() => return Ok(Self::Terminate),
            TERMINATE => return Err(Breach::Length),
            1 | 5 => Function::Initiate,
            2 | 6 => Function::Accept,
            3 | 7 => Function::Reject,
            _ => return Err(Breach::Function),
        };
        if data.len() > MAX_PRIVATE_DATA {
            return Err(Breach::PrivateData);
        }
        if code < ENHANCED {
            return Ok(Self::Greeting { function, enhanced: None, private_data: data });
        }
        let (word, private_data) = data.split_first_chunk().ok_or(Breach::Length)?;
        Ok(Self::Greeting { function, enhanced: Some(EnhancedWord::parse(word)), private_data })
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Segment(segment) => segment.len(),
            Self::Greeting { enhanced, private_data, .. } => {
                FUNCTION_LEN + enhanced.map_or(0, |_| EnhancedWord::LEN) + private_data.len()
            }
            Self::Terminate => FUNCTION_LEN,
        }
    }

    /// `out` has exactly [`Body::len`] bytes.
    pub(crate) fn emit(&self, out: &mut [u8]) {
        match *self {
            Self::Segment(segment) => out.copy_from_slice(segment),
            Self::Greeting { function, enhanced, private_data } => {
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
