//! Keeps reads from returning what a failed write-back has left on the disk.
//!
//! Linux forgets the pages that it could not write, so a read can then return what was there before
//! an acknowledged write.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::fs::{AtFlags, StatxFlags, fstatfs, statx};

use super::unflushed::Unflushed;

/// The file systems known to record a failure where `sync_file_range` looks. A stacked one, such
/// as overlayfs, has it recorded in the file underneath.
const RECORDING: [u32; 5] = [
    libc::EXT4_SUPER_MAGIC as u32,
    libc::XFS_SUPER_MAGIC as u32,
    libc::BTRFS_SUPER_MAGIC as u32,
    libc::F2FS_SUPER_MAGIC as u32,
    libc::TMPFS_MAGIC as u32,
];

/// How a read learns of a failure.
#[derive(Debug)]
enum Method {
    /// It asks afterwards, by a call that never waits for the disk.
    Ask(fn(&File) -> io::Result<()>),
    /// Only a flush would tell, so one comes before any read of data that has had none.
    FlushFirst(Unflushed),
}

#[derive(Debug)]
pub(super) struct WriteBack {
    method: Method,
    /// Linux tells an open file of a failure once. So each has one thread at a time, which records
    /// what it hears, and asking has a file of its own so as not to wait behind a flush.
    asking: Mutex<File>,
    flushing: Mutex<File>,
    failure: OnceLock<io::Error>,
}

impl WriteBack {
    /// `asking` and `flushing` are the image, opened twice.
    pub(super) fn watch(asking: File, flushing: File) -> io::Result<Self> {
        let failure = OnceLock::new();
        let method = if is_on_volatile_overlay(&asking)? {
            // There a flush writes nothing, and only reports the failures so far.
            Method::Ask(File::sync_data)
        } else if !records_failures(&asking)? {
            Method::FlushFirst(Unflushed::all())
        } else if let Err(error) = recorded_failure(&asking) {
            // A sandbox may lack the call, or forbid it.
            if !matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM | libc::EACCES)) {
                failure.get_or_init(|| error);
            }
            Method::FlushFirst(Unflushed::all())
        } else {
            Method::Ask(recorded_failure)
        };
        Ok(Self { method, asking: asking.into(), flushing: flushing.into(), failure })
    }

    /// Follows each write, also one that failed, before it is answered.
    pub(super) fn note_change(&self, bytes: &Range<u64>) {
        if let Method::FlushFirst(unflushed) = &self.method {
            unflushed.add(bytes);
        }
    }

    /// Whether a read of `bytes` has to wait for [`WriteBack::flush`].
    pub(super) fn needs_flush(&self, bytes: &Range<u64>) -> bool {
        matches!(&self.method, Method::FlushFirst(unflushed) if unflushed.overlap(bytes))
    }

    /// Fails for good once any write-back has.
    pub(super) fn flush(&self) -> io::Result<()> {
        let flush = || self.call(&self.flushing, File::sync_data);
        match &self.method {
            Method::Ask(_) => flush(),
            Method::FlushFirst(unflushed) => unflushed.clear_by(flush),
        }
    }

    /// Follows each read, and fails if its data may be stale. It never waits for the disk.
    pub(super) fn check(&self) -> io::Result<()> {
        match self.method {
            Method::Ask(ask) => self.call(&self.asking, ask),
            Method::FlushFirst(_) => self.outcome(),
        }
    }

    fn call(&self, file: &Mutex<File>, call: fn(&File) -> io::Result<()>) -> io::Result<()> {
        let file = file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = call(&file) {
            self.failure.get_or_init(|| error);
        }
        self.outcome()
    }

    fn outcome(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |cause| {
            Err(io::Error::other(format!("the kernel could not write data back: {cause}")))
        })
    }
}

fn records_failures(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.file_type().is_block_device()
        || RECORDING.contains(&(fstatfs(file)?.f_type as u32)))
}

fn recorded_failure(file: &File) -> io::Result<()> {
    // The failure is the whole file's, so a range past every page will do.
    const NOWHERE: i64 = 1 << 62;
    let (file, wait) = (file.as_raw_fd(), libc::SYNC_FILE_RANGE_WAIT_BEFORE);
    // SAFETY: the call takes no pointer, and the file is open.
    match unsafe { libc::sync_file_range(file, NOWHERE, 1, wait) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn is_on_volatile_overlay(file: &File) -> io::Result<bool> {
    if fstatfs(file)?.f_type as u32 != libc::OVERLAYFS_SUPER_MAGIC as u32
        || file.metadata()?.file_type().is_block_device()
    {
        return Ok(false);
    }
    let mount = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
    let mounts = fs::read("/proc/self/mountinfo")?;
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.starts_with(&format!("{mount} ")));
    let options = line.and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    Ok(options.split(',').any(|option| matches!(option, "volatile" | "fsync=volatile")))
}
