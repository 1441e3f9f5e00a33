//! A queue of byte strings that stops allocating once it has grown.

const PREFIX_LEN: usize = 4;

/// A queue that has grown beyond this gives its memory back as it empties.
const KEPT_CAPACITY: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Records {
    /// From `start` on, each record follows its length.
    bytes: Vec<u8>,
    start: usize,
}

impl Records {
    /// The bytes in use.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len() - self.start
    }

    /// The bytes allocated.
    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Adds a record of `len` bytes that `fill` writes, unless that fails.
    pub(crate) fn push_with<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = self.push_prefix(len);
        self.bytes.resize(end + PREFIX_LEN + len, 0);
        fill(&mut self.bytes[end + PREFIX_LEN..]).inspect_err(|_| self.bytes.truncate(end))
    }

    pub(crate) fn push(&mut self, record: &[u8]) {
        self.push_prefix(record.len());
        self.bytes.extend_from_slice(record);
    }

    /// Returns where the queue ended before.
    fn push_prefix(&mut self, len: usize) -> usize {
        if self.start > self.size() {
            self.compact();
        }
        self.bytes.extend_from_slice(&(len as u32).to_ne_bytes());
        self.bytes.len() - PREFIX_LEN
    }

    fn compact(&mut self) {
        self.bytes.drain(..self.start);
        self.start = 0;
    }

    pub(crate) fn front(&self) -> Option<&[u8]> {
        let (len, rest) = self.bytes[self.start..].split_first_chunk::<PREFIX_LEN>()?;
        Some(&rest[..u32::from_ne_bytes(*len) as usize])
    }

    pub(crate) fn pop(&mut self) {
        self.start += self.front().map_or(0, |record| PREFIX_LEN + record.len());
        if self.size() == 0 {
            self.clear();
        } else if self.capacity() > KEPT_CAPACITY.max(4 * self.size()) {
            self.compact();
            self.bytes.shrink_to(2 * self.size());
        }
    }

    pub(crate) fn free_unused(&mut self) {
        self.compact();
        self.bytes.shrink_to_fit();
    }

    pub(crate) fn clear(&mut self) {
        if self.capacity() > KEPT_CAPACITY {
            self.bytes = Vec::new();
        }
        self.bytes.clear();
        self.start = 0;
    }
}
