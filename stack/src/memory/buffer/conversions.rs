//! Buffers over the program's own containers, and the way back.

use std::ptr::NonNull;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use super::{Buffer, Node, Owner};
use crate::memory::pager::Pager;

impl Node {
    /// Makes all of `owner`'s bytes this node's.
    #[inline]
    fn adopt(&mut self, owner: Owner) {
        self.owner = owner;
        let (start, len, is_read_only) = match &mut self.owner {
            Owner::Vec(bytes) => (bytes.as_mut_ptr(), bytes.len(), false),
            Owner::BytesMut(bytes) => (bytes.as_mut_ptr(), bytes.len(), false),
            Owner::Bytes(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), true),
            Owner::File(it) => (it.mapping.start(), it.mapping.size(), !it.mapping.is_writable()),
            Owner::Caller | Owner::Split(_) => unreachable!("they do not know their bytes"),
        };
        self.start = NonNull::new(start).expect("no allocation is at 0");
        (self.len, self.capacity, self.is_read_only) = (len, len, is_read_only);
    }
}

impl Buffer {
    #[inline]
    fn owning(owner: Owner) -> Self {
        // SAFETY: it has no bytes.
        let mut buffer = unsafe { Self::from_raw(NonNull::dangling(), 0) };
        buffer.0.adopt(owner);
        buffer
    }

    pub(in crate::memory) fn over_file(pager: Arc<Pager>, range: std::ops::Range<usize>) -> Self {
        let mut buffer = Self::owning(Owner::File(Arc::clone(&pager))).guarded(pager);
        let start = buffer.checked(range.start, range.len());
        let node = &mut *buffer.0;
        node.start = NonNull::new(start).expect("no mapping is at 0");
        (node.len, node.capacity) = (range.len(), range.len());
        buffer
    }

    #[cold]
    pub(super) fn make_own_copy(&mut self) {
        let len = std::mem::replace(&mut self.0.len, self.0.capacity);
        let copy = self.to_vec();
        self.0.adopt(Owner::Vec(copy));
        self.0.len = len;
    }

    /// Makes it empty and writable, with its own memory if it may write that.
    #[cfg(feature = "tokio")]
    pub(crate) fn into_empty(mut self) -> Self {
        self.0.is_read_only &= !matches!(self.0.owner, Owner::Vec(_));
        self.0.len = 0;
        if self.0.is_read_only { Self::default() } else { self }
    }

    /// Whether it is all of a `Vec` of at most `len` bytes, so that keeping it holds nothing else alive.
    #[cfg(feature = "tokio")]
    #[inline]
    pub(crate) fn is_vec_within(&self, len: usize) -> bool {
        matches!(&self.0.owner, Owner::Vec(bytes) if bytes.capacity() <= len)
    }

    /// How much memory it keeps allocated.
    pub(crate) fn footprint(&self) -> usize {
        match &self.0.owner {
            Owner::Vec(bytes) => bytes.capacity(),
            Owner::BytesMut(bytes) => bytes.capacity(),
            _ => self.0.capacity,
        }
    }

    /// Lengthens it to at least `len` bytes, in place if its owner has the room. It must not be lent.
    #[inline]
    pub(crate) fn grow(&mut self, len: usize) {
        if len <= self.0.capacity {
            self.0.len = self.0.len.max(len);
            return;
        }
        let mut owner = match self.0.owner {
            Owner::Vec(_) | Owner::BytesMut(_) => std::mem::take(&mut self.0.owner),
            _ => Owner::Vec(self.to_vec()),
        };
        // It points nowhere if growing panics.
        (self.0.len, self.0.capacity, self.0.guard) = (0, 0, None);
        match &mut owner {
            Owner::Vec(bytes) => bytes.resize(len, 0),
            Owner::BytesMut(bytes) => bytes.resize(len, 0),
            _ => {}
        }
        self.0.adopt(owner);
    }

    pub(crate) fn replace_with(&mut self, bytes: &[u8]) {
        self.set_len(0);
        self.grow(bytes.len());
        self.copy_from_slice(bytes);
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::owning(Owner::Vec(bytes))
    }
}

impl From<BytesMut> for Buffer {
    fn from(bytes: BytesMut) -> Self {
        Self::owning(Owner::BytesMut(bytes))
    }
}

impl From<Bytes> for Buffer {
    fn from(bytes: Bytes) -> Self {
        Self::owning(bytes.try_into_mut().map_or_else(Owner::Bytes, Owner::BytesMut))
    }
}

impl From<&[u8]> for Buffer {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl From<&str> for Buffer {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

/// It never copies.
impl From<Buffer> for Bytes {
    fn from(mut buffer: Buffer) -> Self {
        let mut bytes = match &mut buffer.0.owner {
            Owner::Vec(bytes) => std::mem::take(bytes).into(),
            Owner::BytesMut(bytes) => std::mem::take(bytes).freeze(),
            Owner::Bytes(bytes) => std::mem::take(bytes),
            _ => return Self::from_owner(buffer),
        };
        bytes.truncate(buffer.0.len);
        bytes
    }
}

/// It copies only memory that has other owners, such as a buffer that was split.
impl From<Buffer> for BytesMut {
    fn from(mut buffer: Buffer) -> Self {
        match &mut buffer.0.owner {
            Owner::BytesMut(bytes) => {
                bytes.truncate(buffer.0.len);
                std::mem::take(bytes)
            }
            _ => Bytes::from(buffer).into(),
        }
    }
}

/// It copies only memory that has other owners, such as a buffer that was split.
impl From<Buffer> for Vec<u8> {
    #[inline]
    fn from(mut buffer: Buffer) -> Self {
        match &mut buffer.0.owner {
            Owner::Vec(bytes) => {
                bytes.truncate(buffer.0.len);
                std::mem::take(bytes)
            }
            _ => Bytes::from(buffer).into(),
        }
    }
}
