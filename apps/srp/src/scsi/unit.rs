//! A logical unit, and the limits that it tells initiators of.

/// The size of a logical block, in bytes.
pub const BLOCK: u64 = 512;

/// The page cache works in 4 KiB, so initiators are told that physical blocks have that size.
pub(super) const BLOCKS_PER_PAGE_LOG2: u8 = 3;
/// These keep one command from holding the writing thread for long.
pub(super) const MAX_FILL_BLOCKS: u64 = 0xffff;
pub(super) const MAX_UNMAP_BLOCKS: u64 = (1 << 30) / BLOCK;
pub(super) const MAX_UNMAP_RANGES: usize = 64;

/// A logical unit: one disk.
#[derive(Clone, Copy, Debug)]
pub struct Unit {
    /// Its size, in blocks. It is 0 while its file is cut down to less than one.
    pub blocks: u64,
    /// Whether it refuses all changes.
    pub read_only: bool,
    /// The number by which initiators tell it from other disks.
    pub serial: u64,
}
