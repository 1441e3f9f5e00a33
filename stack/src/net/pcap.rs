//! The file that an endpoint records its traffic to.

use std::fs::{File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use placewire_nic::Recorder;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, geteuid, getrlimit};

use super::timing::RETRY;
use crate::net::warnings::Warnings;
use crate::{Error, ErrorKind, Result};

/// How pcap files, with times in microseconds or in nanoseconds, and pcapng files start.
const MAGIC_NUMBERS: [u32; 3] = [0xa1b2_c3d4, 0xa1b2_3c4d, 0x0a0d_0d0a];

/// The file will hold the contents of the program's memory.
const PRIVATE: u32 = 0o600;

/// Replaces an earlier capture, and no other file. A pipe's reader gets `timeout` to come, and
/// then each time to make room.
pub(crate) fn record_to(path: &Path, timeout: Duration, warnings: Warnings) -> Result<Recorder> {
    let attempt = format!("record to {}", path.display());
    let failed = |error| Error::system(&attempt, error);
    let refused = |kind, cause| Err(Error::new(kind, format!("cannot {attempt}: {cause}")));
    // Creating comes first, so that nobody can take the name after it has been checked.
    let (file, is_new) =
        match File::options().append(true).create_new(true).mode(PRIVATE).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                if is_planted(path).map_err(failed)? {
                    return refused(ErrorKind::InvalidInput, "it belongs to another user");
                }
                (open_existing(path, timeout).map_err(failed)?, false)
            }
            created => (created.map_err(failed)?, true),
        };
    let (metadata, mut room) = (file.metadata().map_err(failed)?, u64::MAX);
    if metadata.file_type().is_block_device() {
        return refused(ErrorKind::InvalidInput, "it is a disk");
    }
    if !metadata.file_type().is_char_device()
        && let Err(TryLockError::WouldBlock) = file.try_lock()
    {
        return refused(ErrorKind::InUse, "another process is using it; name another file");
    }
    if metadata.is_file() {
        if metadata.len() > 0 && !is_capture(path) {
            return refused(ErrorKind::InvalidInput, "it exists, and is not a capture to replace");
        }
        if !is_new && metadata.mode() & 0o777 != PRIVATE {
            file.set_permissions(Permissions::from_mode(PRIVATE)).map_err(failed)?;
        }
        file.set_len(0).map_err(failed)?;
        room = getrlimit(Resource::Fsize).current.unwrap_or(room);
    }
    let name = path.display().to_string();
    let on_failure =
        move |error| warnings.say(format_args!("the capture in {name} ends here: {error}"));
    Recorder::new(Output { file, room, timeout }, on_failure).map_err(failed)
}

/// Whether someone else left the name in a shared directory, to read the capture or to lead it
/// elsewhere. Linux refuses such names only where its `fs.protected_*` settings are on.
fn is_planted(path: &Path) -> io::Result<bool> {
    let directory = path.parent().filter(|parent| *parent != Path::new(""));
    let trusted = [0, geteuid().as_raw(), directory.unwrap_or(".".as_ref()).metadata()?.uid()];
    Ok(!trusted.contains(&path.symlink_metadata()?.uid()))
}

fn open_existing(path: &Path, timeout: Duration) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true).mode(PRIVATE).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let is_pipe = path.metadata().is_ok_and(|found| found.file_type().is_fifo());
    let start = Instant::now();
    loop {
        match options.open(path) {
            Err(error) if is_pipe && error.raw_os_error() == Some(libc::ENXIO) => {}
            opened => return opened,
        }
        if start.elapsed() >= timeout {
            return Err(io::Error::other("nothing reads that pipe; start its reader first"));
        }
        sleep(RETRY);
    }
}

fn is_capture(path: &Path) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && MAGIC_NUMBERS
            .iter()
            .any(|magic| [magic.to_le_bytes(), magic.to_be_bytes()].contains(&start))
}

/// Fails where a plain write would hang the endpoint, or end the process.
struct Output {
    file: File,
    /// How many more bytes `ulimit -f` allows. A write with none left raises SIGXFSZ.
    room: u64,
    timeout: Duration,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.room == 0 {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        let start = Instant::now();
        loop {
            match self.file.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => {
                    return written
                        .inspect(|&len| self.room = self.room.saturating_sub(len as u64));
                }
            }
            let Some(left) = self.timeout.checked_sub(start.elapsed()) else {
                // The buffer above tries once more as it is dropped.
                self.timeout = Duration::ZERO;
                return Err(io::Error::other("its reader has stopped reading"));
            };
            // Whatever ends the wait, the next write tells how things stand.
            let left = Timespec::try_from(left).ok();
            let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], left.as_ref());
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
