//! Codecs: bytes to values and back, with no state. Integers are big-endian, bar the CRC.

pub(crate) mod bodies;
pub(crate) mod chunk;
pub(crate) mod code;
pub(crate) mod fpdu;
pub(crate) mod segment;
pub(crate) mod startup;
mod terminate;
#[cfg(test)]
pub(crate) mod tests;

/// The `N` bytes at `at`. Every caller has checked the length.
#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

#[inline]
pub(crate) fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes(field(bytes, at))
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(field(bytes, at))
}

#[inline]
pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(field(bytes, at))
}

#[inline]
pub(crate) fn put<const N: usize>(bytes: &mut [u8], at: usize, field: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&field);
}
