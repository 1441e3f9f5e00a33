//! The CRC, the checksum and a copy in one pass, with AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;

use super::x86::SKIPS;

const BLOCK: usize = 64;
const LOW_WORD: u64 = u32::MAX as u64;
/// The CPU's own prefetcher stops at each page.
const PREFETCH_DISTANCE: usize = 4096;

#[inline(always)]
pub(super) fn suits(len: usize) -> bool {
    len >= 4 * BLOCK
        && len.is_multiple_of(4)
        && is_x86_feature_detected!("vpclmulqdq")
        && is_x86_feature_detected!("avx512f")
}

/// The factors that carry a lane over so many words of zeros.
#[inline(always)]
fn factors(words: usize) -> [i64; 2] {
    [SKIPS[words], SKIPS[words - 1]].map(i64::from)
}

/// The CRC32c, carried on from `crc`, of `header` and then `len` bytes at `source`, and with `SUM` the sum of their 32-bit
/// words. Its loops are plain ones: an iterator's code lacks the target features, so inlines no closure.
///
/// With `COPY` each byte of the source is read once and written to `out`, so the sums are those of the
/// copy even if the source changes meanwhile.
///
/// # Safety
///
/// [`suits`] must hold for `len`, and `header` be of whole words. `len` bytes must be readable at
/// `source`, and with `COPY` writable at `out`.
#[target_feature(enable = "avx512f,vpclmulqdq,sse4.2")]
pub(super) unsafe fn pass<const COPY: bool, const SUM: bool>(
    crc: u32,
    header: &[u8],
    source: *const u8,
    out: *mut u8,
    len: usize,
) -> (u32, u64) {
    let (mut crc, mut sum) = (!crc, 0);
    let (pairs, rest) = header.as_chunks();
    for pair in pairs {
        let pair = u64::from_le_bytes(*pair);
        (crc, sum) =
            (_mm_crc32_u64(crc.into(), pair) as u32, sum + (pair >> 32) + (pair & LOW_WORD));
    }
    for word in rest.as_chunks().0 {
        let word = u32::from_le_bytes(*word);
        (crc, sum) = (_mm_crc32_u32(crc, word), sum + u64::from(word));
    }
    let (mut pairs, mut highs) = (_mm512_setzero_si512(), _mm512_setzero_si512());
    let mut block = |index: usize| {
        // SAFETY: the block lies within the source.
        let mut block = unsafe { _mm512_loadu_si512(source.add(index * BLOCK).cast()) };
        if COPY {
            _mm_prefetch::<_MM_HINT_T0>(
                source.wrapping_add(index * BLOCK + PREFETCH_DISTANCE).cast(),
            );
            // SAFETY: and within `out`. The empty assembly keeps the compiler from reading it again.
            unsafe {
                asm!("/* {0} */", inout(zmm_reg) block, options(pure, nomem, nostack, preserves_flags));
                _mm512_storeu_si512(out.add(index * BLOCK).cast(), block);
            }
        }
        if SUM {
            // Pairs of words, and their high words apart, which spares masking the low ones.
            (pairs, highs) = (
                _mm512_add_epi64(pairs, block),
                _mm512_add_epi64(highs, _mm512_srli_epi64(block, 32)),
            );
        }
        block
    };
    let fold = |sum, factors, next| {
        let (low, high) = (
            _mm512_clmulepi64_epi128(sum, factors, 0),
            _mm512_clmulepi64_epi128(sum, factors, 0x11),
        );
        _mm512_ternarylogic_epi64(low, high, next, 0x96)
    };
    let over = |blocks: usize| {
        let [low, high] = factors(8 * blocks);
        _mm512_broadcast_i32x4(_mm_set_epi64x(high, low))
    };
    let (blocks, one, two, four) = (len / BLOCK, over(1), over(2), over(4));
    let mut a = _mm512_xor_si512(block(0), _mm512_zextsi128_si512(_mm_cvtsi32_si128(crc as i32)));
    let (mut b, mut c, mut d) = (block(1), block(2), block(3));
    for group in 1..blocks / 4 {
        let first = 4 * group;
        (a, b) = (fold(a, four, block(first)), fold(b, four, block(first + 1)));
        (c, d) = (fold(c, four, block(first + 2)), fold(d, four, block(first + 3)));
    }
    let mut all = fold(fold(a, two, c), one, fold(b, two, d));
    for index in blocks / 4 * 4..blocks {
        all = fold(all, one, block(index));
    }
    let ([a0, a1], [b0, b1], [c0, c1]) = (factors(6), factors(4), factors(2));
    let lanes = fold(
        all,
        _mm512_setr_epi64(a0, a1, b0, b1, c0, c1, 0, 0),
        _mm512_maskz_mov_epi64(0xc0, all),
    );
    let half = _mm256_xor_si256(_mm512_castsi512_si256(lanes), _mm512_extracti64x4_epi64(lanes, 1));
    let last = _mm_xor_si128(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    crc = _mm_crc32_u64(
        _mm_crc32_u64(0, _mm_cvtsi128_si64(last) as u64),
        _mm_extract_epi64(last, 1) as u64,
    ) as u32;
    for index in blocks * BLOCK / 8..len / 8 {
        // SAFETY: as for a block.
        let mut pair = unsafe { source.cast::<u64>().add(index).read_unaligned() };
        if COPY {
            // SAFETY: as for a block.
            unsafe {
                asm!("/* {0} */", inout(reg) pair, options(pure, nomem, nostack, preserves_flags));
                out.cast::<u64>().add(index).write_unaligned(pair);
            }
        }
        (crc, sum) =
            (_mm_crc32_u64(crc.into(), pair) as u32, sum + (pair >> 32) + (pair & LOW_WORD));
    }
    if let (index, 4) = (len / 4 - 1, len % 8) {
        // SAFETY: as for a block.
        let mut word = unsafe { source.cast::<u32>().add(index).read_unaligned() };
        if COPY {
            // SAFETY: as for a block.
            unsafe {
                asm!("/* {0:e} */", inout(reg) word, options(pure, nomem, nostack, preserves_flags));
                out.cast::<u32>().add(index).write_unaligned(word);
            }
        }
        (crc, sum) = (_mm_crc32_u32(crc, word), sum + u64::from(word));
    }
    let lows = _mm512_sub_epi64(pairs, _mm512_slli_epi64(highs, 32));
    (!crc, sum + _mm512_reduce_add_epi64(_mm512_add_epi64(lows, highs)) as u64)
}
