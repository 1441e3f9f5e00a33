//! The Internet checksum (RFC 1071), eight bytes at a time.

/// A running ones' complement sum. Only the last slice added may have an odd length.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum(u128);

impl Sum {
    #[inline]
    pub(super) fn bytes(self, bytes: &[u8]) -> Self {
        let word = |bytes: &[u8; 8]| u128::from(u64::from_ne_bytes(*bytes));
        let (words, rest) = bytes.as_chunks::<8>();
        let (blocks, words) = words.as_chunks::<4>();
        // Separate sums, so that the additions do not wait for each other. None can overflow.
        let (mut a, mut b, mut c, mut d) = (self.0, 0u128, 0u128, 0u128);
        for block in blocks {
            a = a.wrapping_add(word(&block[0]));
            b = b.wrapping_add(word(&block[1]));
            c = c.wrapping_add(word(&block[2]));
            d = d.wrapping_add(word(&block[3]));
        }
        for bytes in words {
            a += word(bytes);
        }
        let (pairs, odd) = rest.as_chunks::<2>();
        for pair in pairs {
            b += u128::from(u16::from_ne_bytes(*pair));
        }
        if let [last] = odd {
            c += u128::from(u16::from_ne_bytes([*last, 0]));
        }
        Self(a + b + c + d)
    }

    #[inline]
    pub(super) fn number(self, number: u16) -> Self {
        Self(self.0 + u128::from(number.to_be()))
    }

    /// The sum in 16 bits: all ones over bytes that hold their own checksum.
    #[inline]
    pub(super) fn fold(self) -> u16 {
        let (sum, carry) = (self.0 as u64).overflowing_add((self.0 >> 64) as u64);
        let sum = sum + u64::from(carry);
        let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        u16::from_be(sum + u16::from(carry))
    }

    pub(super) fn is_valid(self) -> bool {
        self.fold() == u16::MAX
    }

    /// The bytes of a checksum field.
    pub(super) fn field(self) -> [u8; 2] {
        (!self.fold()).to_be_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_rfc_1071() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(Sum::default().bytes(&bytes).fold(), 0xddf2);
    }

    #[test]
    fn matches_the_plain_sum_at_every_length() {
        for fill in [|_| 0xff, |at: usize| (at * 151 + 7) as u8] {
            let bytes: Vec<u8> = (0..200).map(fill).collect();
            for len in 0..bytes.len() {
                let pair =
                    |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
                let mut plain: u32 = bytes[..len].chunks(2).map(pair).sum::<u32>() + 0x1234;
                while plain > 0xffff {
                    plain = (plain & 0xffff) + (plain >> 16);
                }
                assert_eq!(Sum::default().number(0x1234).bytes(&bytes[..len]).fold(), plain as u16);
            }
        }
    }
}
