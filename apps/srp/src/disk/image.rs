//! A raw image or a block device as the medium.

use std::fs::{self, File, TryLockError};
use std::io::{self, IoSliceMut, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, FallocateFlags, FileType, OFlags, StatxFlags};
use rustix::fs::{fallocate, fcntl_setfl, seek, statx};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use super::identity;
use super::medium::Medium;
use super::write_back::WriteBack;
use crate::TargetPort;
use crate::scsi::{BLOCK, Unit};

/// A file whose bytes are the disk's, one for one. Others may resize it meanwhile.
#[derive(Debug)]
pub struct Image {
    file: File,
    write_back: WriteBack,
    unit: Unit,
    guid: u64,
}

impl Image {
    /// Opens and locks it: any number of targets may read an image, or one may write it.
    ///
    /// # Errors
    ///
    /// If it cannot be opened, is in use, or is not a whole number of blocks.
    pub fn open(path: &Path, read_only: bool) -> io::Result<Self> {
        Self::try_open(path, read_only).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::ResourceBusy => "it is mounted, or another program holds it".into(),
                _ => error.to_string(),
            };
            io::Error::new(error.kind(), format!("cannot serve {path:?}: {cause}"))
        })
    }

    fn try_open(path: &Path, read_only: bool) -> io::Result<Self> {
        // Looked at first, since opening a pipe would block.
        let kind = fs::metadata(path)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(io::Error::other("it is neither a regular file nor a block device"));
        }
        // On a block device, O_EXCL fails if it is mounted and keeps it from being mounted.
        let claim = if kind.is_file() || read_only { OFlags::empty() } else { OFlags::EXCL };
        let mut options = File::options();
        let mut file =
            options.read(true).write(!read_only).custom_flags(claim.bits() as i32).open(path)?;
        match if read_only { file.try_lock_shared() } else { file.try_lock() } {
            Err(TryLockError::WouldBlock) => return Err(io::ErrorKind::ResourceBusy.into()),
            // A file system without locks can still hold an image.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        // Even a cached read sets the access time, which can wait for the file system's journal.
        // Only the file's owner and root may turn that off, and others can serve it all the same.
        let _ = fcntl_setfl(&file, OFlags::NOATIME);
        let size = file.seek(SeekFrom::End(0))?;
        if size == 0 || !size.is_multiple_of(BLOCK) {
            return Err(io::Error::other(format!(
                "its size of {size} bytes is not a positive multiple of {BLOCK}; \
                 set one with `truncate -s`"
            )));
        }
        let unit = Unit { blocks: size / BLOCK, read_only, serial: identity::serial(path)? };
        let write_back = WriteBack::watch(File::open(path)?, file.try_clone()?)?;
        Ok(Self { guid: identity::guid(&file)?, file, write_back, unit })
    }

    fn needs_flush(&self, offset: u64, len: usize) -> bool {
        !self.unit.read_only && self.write_back.needs_flush(&range(offset, len))
    }
}

fn range(offset: u64, len: usize) -> Range<u64> {
    offset..offset + len as u64
}

impl Medium for Image {
    fn unit(&self) -> Unit {
        self.unit
    }

    fn size(&self) -> io::Result<u64> {
        // This seek finds nothing, but most file systems take the file's lock for it. Without it, a
        // truncation that was waiting for our last write would come between this look and the next.
        let _ = seek(&self.file, rustix::fs::SeekFrom::Data(i64::MAX as u64));
        (&self.file).seek(SeekFrom::End(0))
    }

    fn cached_size(&self) -> Option<u64> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = statx(&self.file, "", flags, StatxFlags::TYPE | StatxFlags::SIZE).ok()?;
        FileType::from_raw_mode(status.stx_mode.into()).is_file().then_some(status.stx_size)
    }

    fn port(&self) -> TargetPort {
        TargetPort { id_ext: self.unit.serial, ioc_guid: self.guid }
    }

    fn read_cached(&self, offset: u64, out: &mut [u8]) -> bool {
        let len = out.len();
        !self.needs_flush(offset, len)
            && preadv2(&self.file, &mut [IoSliceMut::new(out)], offset, ReadWriteFlags::NOWAIT)
                == Ok(len)
            && self.write_back.check().is_ok()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        if self.needs_flush(offset, out.len()) {
            self.write_back.flush()?;
        }
        self.file.read_exact_at(out, offset)?;
        self.write_back.check()
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let outcome = self.file.write_all_at(bytes, offset);
        self.write_back.note_change(&range(offset, bytes.len()));
        outcome
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<bool> {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let outcome = fallocate(&self.file, mode, offset, len);
        self.write_back.note_change(&(offset..offset + len));
        match outcome {
            Ok(()) => Ok(true),
            // A device with larger blocks than ours calls an unaligned range invalid.
            Err(Errno::OPNOTSUPP | Errno::INVAL) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn flush(&self) -> io::Result<()> {
        if self.unit.read_only { Ok(()) } else { self.write_back.flush() }
    }
}
