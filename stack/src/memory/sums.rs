//! The two sums that every byte passes through, with the instructions that this CPU turns out to have.
#![allow(unsafe_code)]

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
    let words = blocks.as_flattened().as_chunks().0.iter();
    words.map(|word| u64::from(u32::from_ne_bytes(*word))).sum()
}

/// The CRC32c of RFC 3720 §12.1.
#[inline(always)]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if (x86::SHORTEST_FOLDED..=x86::LONGEST).contains(&bytes.len())
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("vpclmulqdq")
    {
        // SAFETY: the CPU has both, and so all that came before them.
        return unsafe { x86::fold_crc32c(bytes) };
    }
    #[cfg(target_arch = "x86_64")]
    if bytes.len() <= x86::LONGEST
        && is_x86_feature_detected!("sse4.2")
        && is_x86_feature_detected!("pclmulqdq")
    {
        // SAFETY: the CPU has both.
        return unsafe { x86::crc32c(bytes) };
    }
    crc_fast::crc32_iscsi(bytes)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Block;

    /// `crc-fast` is quicker beyond this, and takes twice as long for a frame of MTU 1500.
    pub(super) const LONGEST: usize = 4096;
    pub(super) const SHORTEST_FOLDED: usize = 256;
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    /// Below this many words in each, joining three strands costs more than it saves.
    const SHORTEST_STRAND: usize = 4;

    /// At `n`, x^(64 (n + 1) - 33): the factor that carries a CRC over `n + 1` words of zeros.
    static SKIPS: [u32; 2 * LONGEST / 24] = {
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
    pub(super) fn crc32c(bytes: &[u8]) -> u32 {
        let step = |crc: u64, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        let skip = |crc: u64, words: usize| {
            let [crc, factor] =
                [crc as u32, SKIPS[words - 1]].map(|it| _mm_cvtsi32_si128(it as i32));
            _mm_cvtsi128_si64(_mm_clmulepi64_si128(crc, factor, 0)) as u64
        };
        let (mut words, rest) = bytes.as_chunks::<8>();
        let (mut crc, strand) = (u64::from(u32::MAX), words.len() / 3);
        if strand >= SHORTEST_STRAND {
            let (first, second, third) = (&words[..strand], &words[strand..], &words[2 * strand..]);
            let (mut a, mut b, mut c) = (crc, 0, 0);
            for ((x, y), z) in first.iter().zip(second).zip(third) {
                (a, b, c) = (step(a, x), step(b, y), step(c, z));
            }
            crc = c ^ _mm_crc32_u64(0, skip(a, 2 * strand) ^ skip(b, strand));
            words = &words[3 * strand..];
        }
        !finish(words.iter().fold(crc, step) as u32, rest)
    }

    /// Adds fewer than 8 bytes.
    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn finish(mut crc: u32, mut rest: &[u8]) -> u32 {
        if let Some((half, after)) = rest.split_first_chunk() {
            (crc, rest) = (_mm_crc32_u32(crc, u32::from_le_bytes(*half)), after);
        }
        rest.iter().fold(crc, |crc, &byte| _mm_crc32_u8(crc, byte))
    }

    /// Carries four blocks at a time over those that follow, by carry-less multiplication.
    #[target_feature(enable = "avx512f,avx512vl,vpclmulqdq,sse4.2")]
    pub(super) fn fold_crc32c(bytes: &[u8]) -> u32 {
        // SAFETY: any 64 bytes are a vector.
        let load = |block: &Block| unsafe { transmute::<Block, __m512i>(*block) };
        let over = |words: usize| [SKIPS[words], SKIPS[words - 1]].map(i64::from);
        let over_blocks = |blocks: usize| {
            let [low, high] = over(8 * blocks);
            _mm512_broadcast_i32x4(_mm_set_epi64x(high, low))
        };
        let fold = |sum, factors, next| {
            let (low, high) = (
                _mm512_clmulepi64_epi128(sum, factors, 0),
                _mm512_clmulepi64_epi128(sum, factors, 0x11),
            );
            _mm512_ternarylogic_epi64(low, high, next, 0x96)
        };
        let (head, blocks) = bytes.as_rchunks::<64>();
        let (words, rest) = head.as_chunks::<8>();
        let step = |crc: u64, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        let crc = finish(words.iter().fold(u32::MAX.into(), step) as u32, rest);
        let (odd, [first, groups @ ..]) = blocks.as_rchunks::<4>() else {
            unreachable!("it is long enough")
        };
        let mut sums = first.each_ref().map(load);
        let crc = _mm512_zextsi128_si512(_mm_cvtsi32_si128(crc as i32));
        sums[0] = match odd {
            [] => _mm512_xor_si512(crc, sums[0]),
            [first, more @ ..] => {
                let start = _mm512_xor_si512(crc, load(first));
                fold(
                    more.iter().fold(start, |sum, it| fold(sum, over_blocks(1), load(it))),
                    over_blocks(1),
                    sums[0],
                )
            }
        };
        for group in groups {
            sums =
                std::array::from_fn(|index| fold(sums[index], over_blocks(4), load(&group[index])));
        }
        let [a, b, c, d] = sums;
        let sum = fold(a, over_blocks(3), fold(b, over_blocks(2), fold(c, over_blocks(1), d)));
        let ([a0, a1], [b0, b1], [c0, c1]) = (over(6), over(4), over(2));
        let lanes = fold(
            sum,
            _mm512_setr_epi64(a0, a1, b0, b1, c0, c1, 0, 0),
            _mm512_maskz_mov_epi64(0xc0, sum),
        );
        let half =
            _mm256_xor_si256(_mm512_castsi512_si256(lanes), _mm512_extracti64x4_epi64(lanes, 1));
        let last = _mm_xor_si128(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
        !_mm_crc32_u64(
            _mm_crc32_u64(0, _mm_cvtsi128_si64(last) as u64),
            _mm_extract_epi64(last, 1) as u64,
        ) as u32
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
                assert_eq!(unsafe { x86::crc32c(piece) }, crc_fast::crc32_iscsi(piece));
            }
            assert_eq!(crc32c(&bytes[..len]), crc_fast::crc32_iscsi(&bytes[..len]), "{len} bytes");
        }
    }

    #[test]
    fn the_word_sum_loses_no_carry() {
        for bytes in [bytes(), vec![0xff; 65_600]] {
            for len in [0, 63, 64, 200, 1448, bytes.len()] {
                let (sum, rest) = word_sum(&bytes[..len]);
                let words = bytes[..len - rest.len()].as_chunks().0.iter();
                let plain: u64 = words.map(|word| u64::from(u32::from_ne_bytes(*word))).sum();
                assert_eq!((sum, rest.len()), (plain, len % BLOCK));
                let mut copy = vec![0; len];
                assert_eq!(copy_and_sum(&bytes[..len], &mut copy), (sum, rest));
                assert!(copy == bytes[..len]);
            }
        }
    }
}
