//! The two sums that every byte passes through, with the instructions that this CPU turns out to have.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ptr;

const BLOCK: usize = 64;
type Block = [u8; BLOCK];

/// The sum of the native 32-bit words of whole blocks, and the bytes that are left over. It is
/// exact for less than 16 GiB.
#[inline]
pub(crate) fn word_sum(bytes: &[u8]) -> (u64, &[u8]) {
    let (blocks, rest) = bytes.as_chunks();
    (add_blocks::<false>(blocks, &mut []), rest)
}

/// [`word_sum`] in the same pass as a copy to `out`, which is as long as `bytes`.
#[inline]
pub(crate) fn copy_and_sum<'a>(bytes: &'a [u8], out: &mut [u8]) -> (u64, &'a [u8]) {
    let ((blocks, rest), (out_blocks, out_rest)) = (bytes.as_chunks(), out.as_chunks_mut());
    out_rest.copy_from_slice(rest);
    (add_blocks::<true>(blocks, out_blocks), rest)
}

#[inline]
fn add_blocks<const COPY: bool>(blocks: &[Block], out: &mut [Block]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { x86::add_blocks::<COPY>(blocks, out) };
    }
    if COPY {
        out.copy_from_slice(blocks);
    }
    add_words(blocks.as_flattened())
}

#[inline]
fn add_words(bytes: &[u8]) -> u64 {
    bytes.as_chunks().0.iter().map(|word| u64::from(u32::from_ne_bytes(*word))).sum()
}

/// The CRC32c of RFC 3720 §12.1.
#[inline(always)]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= x86::LONGEST && avx512::suits(bytes.len()) {
        // SAFETY: it suits, and reads only the slice.
        return unsafe {
            avx512::pass::<false, false>(0, &[], bytes.as_ptr(), ptr::null_mut(), bytes.len())
        }
        .0;
    }
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= x86::LONGEST
        && is_x86_feature_detected!("sse4.2")
        && is_x86_feature_detected!("pclmulqdq")
    {
        // SAFETY: the CPU has both.
        return unsafe { x86::crc32c(0, bytes) };
    }
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC32c of whole words, and their sum. `None` where that takes more than one pass.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn crc_and_sum(bytes: &[u8]) -> Option<(u32, u64)> {
    #[cfg(target_arch = "x86_64")]
    if avx512::suits(bytes.len()) {
        // SAFETY: it suits, and reads only the slice.
        return Some(unsafe {
            avx512::pass::<false, true>(0, &[], bytes.as_ptr(), ptr::null_mut(), bytes.len())
        });
    }
    None
}

/// Writes `header` and then bytes from `source` to `out`. Returns the CRC32c of it all, and the sum
/// of its words. Both lengths are multiples of 4.
///
/// # Safety
///
/// `source` must be readable for the rest of `out`, and lie apart from it.
#[inline(always)]
pub(super) unsafe fn copy_with_sums(
    header: &[u8],
    source: *const u8,
    out: &mut [u8],
) -> (u32, u64) {
    let (start, rest) = out.split_at_mut(header.len());
    start.copy_from_slice(header);
    #[cfg(target_arch = "x86_64")]
    if header.len().is_multiple_of(4) && avx512::suits(rest.len()) {
        // SAFETY: it suits, and the caller vouches for the source.
        return unsafe {
            avx512::pass::<true, true>(0, header, source, rest.as_mut_ptr(), rest.len())
        };
    }
    // SAFETY: the caller vouches for the source.
    unsafe { ptr::copy_nonoverlapping(source, rest.as_mut_ptr(), rest.len()) };
    let (sum, rest) = word_sum(out);
    (crc32c(out), sum + add_words(rest))
}

/// The CRC32c of the start of an FPDU, taken as its bytes are copied in where that saves a pass.
#[derive(Default)]
pub(crate) struct RunningCrc {
    /// It is on only if the CPU has AVX-512 and all that goes with it.
    is_on: bool,
    crc: u32,
    len: usize,
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
impl RunningCrc {
    /// For an FPDU of about `len` bytes.
    #[inline(always)]
    pub(crate) fn new(len: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self { is_on: avx512::suits(len / 8 * 4), ..Self::default() };
        #[cfg(not(target_arch = "x86_64"))]
        Self::default()
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Takes in the next bytes.
    #[inline(always)]
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if self.is_on {
            for piece in bytes.chunks(x86::LONGEST) {
                // SAFETY: it is on.
                self.crc = unsafe { x86::crc32c(self.crc, piece) };
            }
            self.len += bytes.len();
        }
    }

    /// Fills `out` from `source`, and takes that in.
    ///
    /// # Safety
    ///
    /// `source` must be readable for the length of `out`, and lie apart from it.
    #[inline]
    pub(super) unsafe fn copy(&mut self, source: *const u8, out: &mut [u8]) {
        let before = self.len;
        #[cfg(target_arch = "x86_64")]
        if self.is_on && avx512::suits(out.len() & !3) {
            // SAFETY: it suits, and the caller vouches for the source.
            self.crc = unsafe {
                avx512::pass::<true, false>(self.crc, &[], source, out.as_mut_ptr(), out.len() & !3)
            }
            .0;
            self.len += out.len() & !3;
        }
        let (done, rest) = (self.len - before, &mut out[self.len - before..]);
        // SAFETY: the caller vouches for the source.
        unsafe { ptr::copy_nonoverlapping(source.add(done), rest.as_mut_ptr(), rest.len()) };
        self.add(rest);
    }

    /// The CRC32c of `bytes`, which start with those that it has taken in.
    #[inline(always)]
    pub(crate) fn finish(mut self, bytes: &[u8]) -> u32 {
        if !self.is_on {
            return crc32c(bytes);
        }
        self.add(&bytes[self.len..]);
        self.crc
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes() -> Vec<u8> {
        (0..4200u32).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
    }

    #[test]
    fn the_crc_is_that_of_crc_fast_at_every_length() {
        let bytes = bytes();
        for len in 0..bytes.len() {
            let piece = &bytes[len % 8..len];
            assert_eq!(crc32c(piece), crc_fast::crc32_iscsi(piece), "{} bytes", piece.len());
            #[cfg(target_arch = "x86_64")]
            if len <= x86::LONGEST && is_x86_feature_detected!("pclmulqdq") {
                // SAFETY: the CPU has it, and so SSE 4.2.
                assert_eq!(unsafe { x86::crc32c(0, piece) }, crc_fast::crc32_iscsi(piece));
            }
            assert_eq!(crc32c(&bytes[..len]), crc_fast::crc32_iscsi(&bytes[..len]), "{len} bytes");
        }
    }

    #[test]
    fn one_pass_gives_what_three_do() {
        let bytes = bytes();
        for len in (20..bytes.len() - 3).step_by(4) {
            let (record, mut out) = (&bytes[3..3 + len], vec![0; len]);
            let expected = (crc_fast::crc32_iscsi(record), add_words(record));
            // SAFETY: the source is the rest of the record.
            let sums = unsafe { copy_with_sums(&record[..20], record[20..].as_ptr(), &mut out) };
            assert_eq!(sums, expected);
            assert!(out == record && crc_and_sum(record).is_none_or(|sums| sums == expected));
        }
    }

    #[test]
    fn a_running_crc_is_that_of_the_whole_however_it_is_pieced() {
        let bytes = bytes();
        for (len, cut) in (20..bytes.len()).step_by(7).map(|len| (len, 16 + len * 31 % (len - 19)))
        {
            let (mut crc, mut out) = (RunningCrc::new(len), bytes[..len].to_vec());
            out[16..len - 3].fill(0);
            crc.add(&out[..16]);
            for piece in [16..cut, cut..len - 3] {
                // SAFETY: the source is as long.
                unsafe { crc.copy(bytes[piece.clone()].as_ptr(), &mut out[piece]) };
            }
            assert!(
                out == bytes[..len] && crc.finish(&out) == crc_fast::crc32_iscsi(&out),
                "{len} bytes"
            );
        }
    }

    #[test]
    fn the_word_sum_loses_no_carry() {
        for bytes in [bytes(), vec![0xff; 65_600]] {
            for len in [0, 63, 64, 200, 1448, bytes.len()] {
                let (sum, rest) = word_sum(&bytes[..len]);
                assert_eq!((sum, rest.len()), (add_words(&bytes[..len - rest.len()]), len % BLOCK));
                let mut copy = vec![0; len];
                assert_eq!(copy_and_sum(&bytes[..len], &mut copy), (sum, rest));
                assert!(copy == bytes[..len]);
            }
        }
    }
}
