//! The Internet checksum (RFC 1071).

use std::net::IpAddr;

use smoltcp::wire::IpProtocol;

use crate::memory::sums::{copy_and_sum, word_sum};

/// A running ones' complement sum, of slices that each start at an even offset.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum(u64);

impl Sum {
    #[inline(always)]
    pub(super) fn bytes(self, bytes: &[u8]) -> Self {
        self.finish(if bytes.len() < 64 { (0, bytes) } else { word_sum(bytes) })
    }

    /// Adds `bytes` as it copies them to `out`.
    #[inline]
    pub(super) fn copying(self, bytes: &[u8], out: &mut [u8]) -> Self {
        self.finish(copy_and_sum(bytes, out))
    }

    #[inline]
    fn finish(self, (blocks, rest): (u64, &[u8])) -> Self {
        let (words, rest) = rest.as_chunks::<4>();
        let mut sum = self.0 + blocks;
        for word in words {
            sum += u64::from(u32::from_ne_bytes(*word));
        }
        Self(
            sum + match *rest {
                [a] => u64::from(u16::from_ne_bytes([a, 0])),
                [a, b] => u64::from(u16::from_ne_bytes([a, b])),
                [a, b, c] => u64::from(u32::from_ne_bytes([a, b, c, 0])),
                _ => 0,
            },
        )
    }

    /// RFC 9293 §3.1 and RFC 8200 §8.1.
    #[inline(always)]
    pub(super) fn pseudo_header(addresses: [IpAddr; 2], protocol: IpProtocol, len: usize) -> Self {
        let add = |sum: Self, address| match address {
            IpAddr::V4(address) => sum.bytes(&address.octets()),
            IpAddr::V6(address) => sum.bytes(&address.octets()),
        };
        addresses
            .into_iter()
            .fold(Self::default(), add)
            .number(u8::from(protocol).into())
            .number(len as u16)
    }

    #[inline]
    pub(super) fn plus(self, other: Self) -> Self {
        self.words(other.0)
    }

    /// Adds a sum of native 32-bit words.
    #[inline]
    pub(super) fn words(self, sum: u64) -> Self {
        Self(self.0 + sum)
    }

    #[inline]
    pub(super) fn number(self, number: u16) -> Self {
        Self(self.0 + u64::from(number.to_be()))
    }

    /// The sum in 16 bits: all ones over bytes that hold their own checksum.
    #[inline]
    pub(super) fn fold(self) -> u16 {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        let (sum, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
        u16::from_be(sum + u16::from(carry))
    }

    pub(super) fn is_valid(self) -> bool {
        self.fold() == u16::MAX
    }

    /// The bytes of a checksum field.
    #[cfg(any(test, feature = "internals"))]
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
            let bytes: Vec<u8> = (0..400).map(fill).collect();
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
