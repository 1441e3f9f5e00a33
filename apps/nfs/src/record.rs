//! Record marking: how RPC messages travel over TCP (RFC 5531 §11).

use std::io::{self, Read};

use crate::limits::MAX_MESSAGE;

const LAST_FRAGMENT: u32 = 1 << 31;

/// What goes before a whole message of `len` bytes.
pub(crate) fn mark(len: usize) -> [u8; 4] {
    (LAST_FRAGMENT | len as u32).to_be_bytes()
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) bytes: Vec<u8>,
    /// It was longer than [`MAX_MESSAGE`], and the rest was dropped.
    pub(crate) truncated: bool,
}

/// Joins fragments, and resumes at any byte.
#[derive(Default)]
pub(crate) struct RecordReader {
    mark: Vec<u8>,
    /// What is still to come of the fragment, once its mark is whole.
    left: usize,
    last: bool,
    record: Record,
}

impl RecordReader {
    /// Reads a bounded amount, and returns the record if that completed one.
    pub(crate) fn step(&mut self, source: &mut impl Read) -> io::Result<Option<Record>> {
        if self.mark.len() < 4 {
            append(source, 4 - self.mark.len(), &mut self.mark)?;
            let mark = self.mark.iter().fold(0, |mark, &byte| mark << 8 | u32::from(byte));
            (self.left, self.last) = ((mark & !LAST_FRAGMENT) as usize, mark & LAST_FRAGMENT != 0);
        }
        let bytes = &mut self.record.bytes;
        let before = bytes.len();
        if before < MAX_MESSAGE {
            let outcome = append(source, self.left.min(MAX_MESSAGE - before), bytes);
            self.left -= bytes.len() - before;
            outcome?;
        } else if self.left > 0 {
            self.record.truncated = true;
            match source.read(&mut [0; 16384][..self.left.min(16384)])? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                dropped => self.left -= dropped,
            }
        }
        if self.left > 0 {
            return Ok(None);
        }
        self.mark.clear();
        Ok(self.last.then(|| std::mem::take(&mut self.record)))
    }
}

/// Appends `len` bytes, or on an error as many as came before it.
fn append(source: &mut impl Read, len: usize, out: &mut Vec<u8>) -> io::Result<()> {
    out.reserve(len);
    if source.take(len as u64).read_to_end(out)? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives its bytes, and then would block.
    struct Stalling<'a>(&'a [u8]);

    impl Read for Stalling<'_> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(out) }
        }
    }

    #[test]
    fn fragments_join_wherever_the_stream_stalls() {
        let stream = b"\0\0\0\x03abc\0\0\0\0\x80\0\0\x02de\x80\0\0\x01f";
        for cut in 0..stream.len() {
            let (mut reader, mut records) = (RecordReader::default(), Vec::new());
            for part in [&stream[..cut], &stream[cut..]] {
                let mut source = Stalling(part);
                while let Ok(record) = reader.step(&mut source) {
                    records.extend(record.map(|record| record.bytes));
                }
            }
            assert_eq!(records, [&b"abcde"[..], b"f"], "cut at {cut}");
        }
    }
}
