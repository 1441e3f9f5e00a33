//! The name of a range of registered memory.

use crate::{Error, Result};

/// Names a range of registered memory, on this host or on the peer.
///
/// It is only a name: whoever owns the memory checks it at each use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The key of the region or window.
    pub stag: u32,
    /// The tagged offset of the first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

impl Span {
    /// The `len` bytes that start `start` bytes into this span.
    ///
    /// # Panics
    ///
    /// If they do not lie within it.
    #[must_use]
    #[track_caller]
    pub fn slice(self, start: u64, len: u64) -> Self {
        let Some(part) = self.get(start, len) else {
            panic!("{len} bytes at {start} do not fit a span of {}", self.len)
        };
        part
    }

    /// Like [`Span::slice`], with `None` in place of a panic: for a span that a peer has sent.
    #[inline]
    pub fn get(self, start: u64, len: u64) -> Option<Self> {
        let fits = start <= self.len && len <= self.len - start;
        fits.then_some(Self { stag: self.stag, offset: self.offset.wrapping_add(start), len })
    }

    /// The three fields, big-endian, to send to the peer.
    pub fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..4].copy_from_slice(&self.stag.to_be_bytes());
        bytes[4..12].copy_from_slice(&self.offset.to_be_bytes());
        bytes[12..].copy_from_slice(&self.len.to_be_bytes());
        bytes
    }

    /// Reads what [`Span::to_bytes`] made.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) unless there are exactly 20 bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if bytes.len() != 20 {
            return Err(Error::invalid(format!("a span has 20 bytes, not {}", bytes.len())));
        }
        let number =
            |field: &[u8]| field.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        Ok(Self {
            stag: number(&bytes[..4]) as u32,
            offset: number(&bytes[4..12]),
            len: number(&bytes[12..]),
        })
    }
}
