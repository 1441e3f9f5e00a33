//! rping's messages.

use placewire::{Buffer, Handshake, Span};

pub const MAX_SIZE: usize = 65_535;

/// Every Send has this length: an offset, an STag and a length, big-endian. A go-ahead has the
/// same, and its bytes mean nothing.
pub const MESSAGE_LEN: usize = 16;

/// One Read at a time in each direction, as `rping` asks.
pub fn handshake() -> Handshake {
    Handshake::new().read_depths(1, 1)
}

pub fn advertise(span: Span) -> Buffer {
    let Span { stag, offset, len } = span;
    [&offset.to_be_bytes()[..], &stag.to_be_bytes(), &(len as u32).to_be_bytes()].concat().into()
}

pub fn advertised(message: &[u8]) -> Option<Span> {
    let (offset, rest) = message.split_first_chunk()?;
    let (stag, len) = rest.split_first_chunk()?;
    Some(Span {
        stag: u32::from_be_bytes(*stag),
        offset: u64::from_be_bytes(*offset),
        len: u32::from_be_bytes(len.try_into().ok()?).into(),
    })
}
