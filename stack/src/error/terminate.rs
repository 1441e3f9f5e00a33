//! The Terminate that an error may carry.

use arrayvec::ArrayVec;

/// The length of the longest.
const CAPACITY: usize = 52;

/// The message with which one end aborts a connection (RFC 5040 §4.8).
///
/// It displays as the meaning of its code, with the operation, STag and range at fault.
#[derive(Clone, PartialEq, Eq)]
pub struct Terminate {
    pub(crate) bytes: ArrayVec<u8, CAPACITY>,
    /// The STag and offset of the atomic at fault. The message has no room for them
    /// (RFC 7306 §8.1), so each end adds what it knows.
    pub(crate) atomic: Option<(u32, u64)>,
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

    pub(crate) fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }
}
