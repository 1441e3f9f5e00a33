//! Data buffers, kept between commands so that their pages stay mapped and warm.

use placewire::Buffer;

use crate::limits::MAX_TRANSFER;

const SMALLEST: usize = 4096;
const SIZES: usize = MAX_TRANSFER.ilog2() as usize + 1;

/// How much is kept of each size, in bytes.
const SPARE_PER_SIZE: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Pool {
    /// By the logarithm of their capacity. The last was used most lately.
    spare: [Vec<Buffer>; SIZES],
}

impl Pool {
    /// The memory that a buffer of `len` bytes takes.
    pub(crate) fn capacity_for(len: usize) -> usize {
        len.next_power_of_two().max(SMALLEST)
    }

    /// `len` bytes, up to [`MAX_TRANSFER`], that hold whatever they held before.
    pub(crate) fn take(&mut self, len: usize) -> Buffer {
        let capacity = Self::capacity_for(len);
        let spare = self.spare[capacity.ilog2() as usize].pop();
        let mut buffer = spare.unwrap_or_else(|| Buffer::zeroed(capacity));
        buffer.set_len(len);
        buffer
    }

    pub(crate) fn copy_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    pub(crate) fn give(&mut self, buffer: Option<Buffer>) {
        let Some(buffer) = buffer else { return };
        let spare = &mut self.spare[buffer.capacity().ilog2() as usize];
        if spare.len() * buffer.capacity() < SPARE_PER_SIZE {
            spare.push(buffer);
        }
    }
}
