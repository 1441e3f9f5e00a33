//! The limits of the one device.

use placewire::limits::MAX_PIECES;

pub const NAME: &std::ffi::CStr = c"placewire0";
pub const NODE: &str = "uverbs0";
pub const PORT: u8 = 1;
pub const MAX_WORK: u32 = 1 << 16;
pub const MAX_SGE: u32 = MAX_PIECES as u32;
pub const MAX_INLINE: u32 = 512;
/// As much as Linux siw takes, so that a program which asks for the most can connect to it.
pub const MAX_READ_DEPTH: u8 = 128;
pub const GIDS: usize = 32;
/// The longest datagram.
pub const MTU: usize = 4096;
