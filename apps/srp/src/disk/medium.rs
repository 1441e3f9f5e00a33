//! What a disk has to be able to do.

use std::io;

use crate::TargetPort;
use crate::scsi::Unit;

/// What holds the disk's bytes. Offsets and lengths are whole blocks within its size.
pub trait Medium: Send + Sync + 'static {
    /// Its identity, and its size at the start.
    fn unit(&self) -> Unit;

    /// Its size now, in bytes. It waits for a resize that is under way.
    fn size(&self) -> io::Result<u64>;

    /// The same, if that needs no wait. The network's thread calls it.
    fn cached_size(&self) -> Option<u64>;

    /// What a login has to name.
    fn port(&self) -> TargetPort;

    /// Fills `out` if that needs no wait. The network's thread calls it.
    fn read_cached(&self, offset: u64, out: &mut [u8]) -> bool;

    /// Fills `out`.
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;

    /// Writes all of `bytes`, to where they outlive the process.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Frees a range, which then reads as zeros. False if it has no way to.
    fn punch(&self, offset: u64, len: u64) -> io::Result<bool>;

    /// Returns once all that was written would outlive a power cut.
    fn flush(&self) -> io::Result<()>;
}
