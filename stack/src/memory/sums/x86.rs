//! The sums with AVX2 and SSE 4.2, a pass for each.

use std::arch::x86_64::*;
use std::mem::transmute;

pub(super) type Block = [u8; 64];

/// `crc-fast` is quicker beyond this, and takes twice as long for a frame of MTU 1500.
pub(super) const LONGEST: usize = 4096;
const POLYNOMIAL: u32 = 0x82f6_3b78;
/// Below this many words in each, joining three strands costs more than it saves.
const SHORTEST_STRAND: usize = 4;

/// At `n`, x^(64 (n + 1) - 33): the factor that carries a CRC over `n + 1` words of zeros.
pub(super) static SKIPS: [u32; 2 * LONGEST / 24] = {
    let (mut skips, mut power, mut bit) = ([0; _], 1, 0);
    while bit < 64 * skips.len() {
        if bit % 64 == 0 {
            skips[bit / 64] = power;
        }
        power = (power >> 1) ^ (POLYNOMIAL * (power & 1));
        bit += 1;
    }
    skips
};

/// Adds pairs of words, and their high words apart, which spares masking the low ones.
#[target_feature(enable = "avx2")]
pub(super) fn add_blocks<const COPY: bool>(blocks: &[Block], out: &mut [Block]) -> u64 {
    assert!(!COPY || out.len() == blocks.len());
    let (mut pairs, mut highs) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    for (index, &block) in blocks.iter().enumerate() {
        // SAFETY: any 64 bytes are two vectors.
        let [a, b] = unsafe { transmute::<Block, [__m256i; 2]>(block) };
        if COPY {
            out[index] = block;
        }
        pairs = _mm256_add_epi64(pairs, _mm256_add_epi64(a, b));
        let high = _mm256_add_epi64(_mm256_srli_epi64(a, 32), _mm256_srli_epi64(b, 32));
        highs = _mm256_add_epi64(highs, high);
    }
    let lows = _mm256_sub_epi64(pairs, _mm256_slli_epi64(highs, 32));
    // SAFETY: any vector is four numbers.
    unsafe { transmute::<__m256i, [u64; 4]>(_mm256_add_epi64(lows, highs)) }.iter().sum()
}

/// The instruction takes three cycles and can start on each, so three strands run side by side.
#[target_feature(enable = "sse4.2,pclmulqdq")]
pub(super) fn crc32c(before: u32, bytes: &[u8]) -> u32 {
    let step = |crc: u64, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
    let skip = |crc: u64, words: usize| {
        let (crc, factor) =
            (_mm_cvtsi32_si128(crc as i32), _mm_cvtsi32_si128(SKIPS[words - 1] as i32));
        _mm_cvtsi128_si64(_mm_clmulepi64_si128(crc, factor, 0)) as u64
    };
    let (mut words, mut rest) = bytes.as_chunks::<8>();
    let (mut crc, strand) = (u64::from(!before), words.len() / 3);
    if strand >= SHORTEST_STRAND {
        let (first, second, third) = (&words[..strand], &words[strand..], &words[2 * strand..]);
        let (mut a, mut b, mut c) = (crc, 0, 0);
        for ((x, y), z) in first.iter().zip(second).zip(third) {
            (a, b, c) = (step(a, x), step(b, y), step(c, z));
        }
        crc = c ^ _mm_crc32_u64(0, skip(a, 2 * strand) ^ skip(b, strand));
        words = &words[3 * strand..];
    }
    for word in words {
        crc = step(crc, word);
    }
    let mut crc = crc as u32;
    if let Some((half, after)) = rest.split_first_chunk() {
        (crc, rest) = (_mm_crc32_u32(crc, u32::from_le_bytes(*half)), after);
    }
    for &byte in rest {
        crc = _mm_crc32_u8(crc, byte);
    }
    !crc
}
