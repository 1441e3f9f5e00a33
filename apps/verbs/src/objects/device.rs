//! The limits of the one device, and its one port, which stands for all of the host's addresses.

use placewire::limits::MAX_PIECES;

use crate::abi::call::{Result, require};
use crate::addresses::{Local, locals};

pub const PORT: u8 = 1;
pub const MAX_WORK: u32 = 1 << 16;
pub const MAX_SGE: u32 = MAX_PIECES as u32;
pub const MAX_INLINE: u32 = 512;
/// As much as Linux siw takes, so that a program which asks for the most can connect to it.
pub const MAX_READ_DEPTH: u8 = 128;
pub const GIDS: usize = 32;

/// `None` for a slot of the table that is empty.
pub fn gid_at(port: u32, index: u32) -> Result<Option<Local>> {
    require(port == PORT.into() && (index as usize) < GIDS)?;
    Ok(locals()?.get(index as usize).copied())
}
