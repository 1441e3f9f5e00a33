//! The little of XDR (RFC 4506) that the gateway reads and writes.

use std::ops::Range;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed(pub(crate) &'static str);

pub(crate) type Parsed<T> = Result<T, Malformed>;

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    pub(crate) fn skip(&mut self, len: usize) -> Parsed<()> {
        if len > self.rest().len() {
            return Err(CUT_SHORT);
        }
        self.at += len;
        Ok(())
    }

    pub(crate) fn word(&mut self) -> Parsed<u32> {
        let word = self.rest().first_chunk().ok_or(CUT_SHORT)?;
        self.at += 4;
        Ok(u32::from_be_bytes(*word))
    }

    pub(crate) fn hyper(&mut self) -> Parsed<u64> {
        Ok(u64::from(self.word()?) << 32 | u64::from(self.word()?))
    }

    pub(crate) fn flag(&mut self) -> Parsed<bool> {
        match self.word()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Malformed("a boolean is neither 0 nor 1")),
        }
    }

    /// Passes a counted run of bytes and its padding, and returns where the bytes are.
    pub(crate) fn opaque(&mut self) -> Parsed<Range<usize>> {
        let (len, start) = (self.word()? as usize, self.at);
        self.skip(len)?;
        self.skip(padding(len))?;
        Ok(start..start + len)
    }

    /// Passes a counted array of words.
    pub(crate) fn skip_words(&mut self) -> Parsed<()> {
        let count = self.word()? as usize;
        self.skip(count.saturating_mul(4))
    }

    /// Passes optional data of a fixed length.
    pub(crate) fn skip_optional(&mut self, len: usize) -> Parsed<()> {
        if self.flag()? { self.skip(len) } else { Ok(()) }
    }
}

const CUT_SHORT: Malformed = Malformed("the message is cut short");

pub(crate) fn padding(len: usize) -> usize {
    len.wrapping_neg() % 4
}

pub(crate) fn encode(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}
