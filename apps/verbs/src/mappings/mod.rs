//! What stands in for pinning. A program may unmap or protect memory that is still registered.
//! An access then reaches the old pages or fails: it neither crashes nor meets a later mapping.
//!
//! | The memory | Is kept apart from a later mapping by |
//! |---|---|
//! | Lies in one shared mapping | An [`Alias`]: a second mapping of the same pages, which only we use |
//! | Any other | The [`watch`], which marks pages as lost when they are unmapped |
//!
//! [`faults`] catches the rest: `mprotect`, a file that was cut short, and an unmapping that the
//! watch has yet to hear of. None of them makes a system call for an access.

mod alias;
pub mod faults;
pub mod maps;
mod pages;
mod userfault;
pub mod watch;

use std::ptr::NonNull;
use std::sync::Arc;

use placewire::Buffer;
use placewire::verbs::Guard;

use self::alias::Alias;
use self::maps::{Mapping, whole_pages};
use self::watch::Watched;
use crate::abi::call::{Failure, INVALID, Result};

const BAD_ADDRESS: Failure = Failure::plain(libc::EFAULT);

// SAFETY: nobody else knows the alias, so it stays the same mapping.
unsafe impl Guard for Alias {
    fn access(&self, start: *const u8, len: usize, copy: &mut dyn FnMut()) -> bool {
        faults::attempt(start.addr(), len, copy)
    }
}

// SAFETY: no page is lost while the copy runs, and it does not start on one that is.
unsafe impl Guard for Watched {
    fn access(&self, start: *const u8, len: usize, copy: &mut dyn FnMut()) -> bool {
        self.unless_lost(start.addr(), len, || faults::attempt(start.addr(), len, copy))
    }
}

/// A buffer over the program's memory, which must never be used as a slice. It fails where Linux
/// could not pin the pages, but makes none resident save the last of each file.
pub fn buffer(start: *mut u8, len: usize, is_written: bool) -> Result<Buffer> {
    if len == 0 {
        return Ok(Buffer::zeroed(0));
    }
    let pages = whole_pages(start.addr(), len).ok_or(INVALID)?;
    let mappings = maps::covering(&pages).ok_or(BAD_ADDRESS)?;
    faults::catch();
    if !mappings.iter().all(|mapping| can_pin(mapping, pages.end, is_written)) {
        return Err(BAD_ADDRESS);
    }
    let is_one_shared = matches!(mappings[..], [Mapping { is_shared: true, .. }]);
    let (start, guard): (_, Arc<dyn Guard>) = match is_one_shared.then(|| Alias::new(&pages)) {
        Some(Some(alias)) => {
            (alias.start().wrapping_add(start.addr() - pages.start), Arc::new(alias))
        }
        _ => (start, Arc::new(Watched::new(pages, &mappings))),
    };
    // SAFETY: the guard lets no copy reach other memory than this, or crash.
    Ok(unsafe { Buffer::from_raw(NonNull::new(start).ok_or(BAD_ADDRESS)?, len) }.guarded(guard))
}

/// Whether Linux could pin the pages of `mapping` that lie below `end`.
fn can_pin(mapping: &Mapping, end: usize, is_written: bool) -> bool {
    let last = mapping.pages.end.min(end) - 1;
    // SAFETY: if the byte cannot be read, `attempt` leaves this.
    let mut touch = || _ = unsafe { (last as *const u8).read_volatile() };
    (mapping.is_writable || mapping.is_readable && !is_written)
        && (mapping.inode == 0 || faults::attempt(last, 1, &mut touch))
}
