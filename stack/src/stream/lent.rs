//! Records that are made as they are sent, from the program's memory.

use arrayvec::ArrayVec;

use crate::memory::{Loan, Unmapped};

const CRC_LEN: usize = 4;

/// Records of one length: a header, the next piece of the loan, and a CRC32c or zeros. All lengths
/// are multiples of 4.
pub(crate) struct LentRecords {
    /// That of the first. Its last 8 bytes are a big-endian number that grows by each piece's length.
    pub(crate) header: ArrayVec<u8, 20>,
    pub(crate) piece_len: usize,
    pub(crate) has_crc: bool,
    pub(crate) loan: Loan,
}

impl LentRecords {
    #[inline]
    pub(crate) fn record_len(&self) -> usize {
        self.header.len() + self.piece_len + CRC_LEN
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.loan.len() / self.piece_len
    }

    /// Makes a record in one pass, and returns the sum of its words.
    #[inline(always)]
    pub(crate) fn write(&self, index: usize, out: &mut [u8]) -> Result<u64, Unmapped> {
        let (offset, mut header) = (index * self.piece_len, [0; 20]);
        // The two lengths of a DDP header get a copy each, which then needs no call.
        match self.header.as_array::<16>() {
            Some(tagged) => header[..16].copy_from_slice(tagged),
            None => header.copy_from_slice(&self.header),
        }
        let header = &mut header[..self.header.len()];
        if let Some(field) = header.last_chunk_mut() {
            *field = u64::from_be_bytes(*field).wrapping_add(offset as u64).to_be_bytes();
        }
        let (covered, field) = out.split_at_mut(self.record_len() - CRC_LEN);
        let (crc, sum) = self.loan.copy_out(header, offset, covered)?;
        let crc = if self.has_crc { crc.to_le_bytes() } else { [0; CRC_LEN] };
        field.copy_from_slice(&crc);
        Ok(sum + u64::from(u32::from_ne_bytes(crc)))
    }
}
