//! What tells an image from every other, in a way that survives a restart.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::UNIX_EPOCH;

use rustix::fs::{major, minor};

use crate::fnv1a;

/// Where Linux's block drivers say, in sysfs, what is behind a device. The first one set counts.
const DEVICE_NAMES: [&str; 7] =
    ["wwid", "device/wwid", "dm/uuid", "dm/name", "md/uuid", "serial", "loop/backing_file"];

/// The unit's serial number, from the machine's identity and the path.
pub(super) fn serial(path: &Path) -> io::Result<u64> {
    // A blank line counts as an identity here: serial numbers that were made from one have to stay.
    let mut sources =
        ["/etc/machine-id", "/proc/sys/kernel/hostname"].into_iter().flat_map(fs::read);
    let machine = sources.find(|bytes| !bytes.is_empty()).unwrap_or_default();
    Ok(fnv1a(&[&machine, fs::canonicalize(path)?.as_os_str().as_bytes()]))
}

/// Tells the file from others that have had its path: an image that it replaced, or a disk that
/// had its number before a reboot.
pub(super) fn guid(file: &File) -> io::Result<u64> {
    let status = file.metadata()?;
    if status.file_type().is_block_device() {
        let number = status.rdev();
        let sysfs = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        return Ok(device_guid(Path::new(&sysfs)));
    }
    // Inode numbers are reused. The device number is left out, since a reboot may change it.
    let birth = status.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(fnv1a(&[&status.ino().to_be_bytes(), &birth.unwrap_or_default().as_nanos().to_be_bytes()]))
}

fn device_guid(sysfs: &Path) -> u64 {
    let partition_start = first_set([sysfs.join("start")]);
    let disk = if partition_start.is_empty() { sysfs.into() } else { sysfs.join("..") };
    fnv1a(&[&first_set(DEVICE_NAMES.map(|name| disk.join(name))), &partition_start])
}

/// The contents of the first of these files that has any.
fn first_set(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<u8> {
    let mut contents = paths.into_iter().filter_map(|path| fs::read(path).ok());
    contents.find(|bytes| !bytes.trim_ascii().is_empty()).unwrap_or_default()
}
