//! Files that are sent, received into and registered where they lie in the page cache.

use std::fs::File;
use std::ops::{Bound, Range, RangeBounds};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use placewire_sys::file_mapping::FileMapping;
use rustix::fs::SeekFrom;

use super::Buffer;
use super::pager::Pager;
use crate::{Error, Result};

/// A file, or part of one, mapped into memory. Work and peers use its bytes with no copy of the file.
///
/// Other processes can change a file at any time, so this type offers no slice. Clones share the mapping.
///
/// - Pages that are not in memory are loaded by another thread before they are sent, so only the
///   connection that needs them waits. Writing to such a page does hold the engine up.
/// - If an access finds the file cut short, or the disk fails or is full, that connection ends with an
///   error, and so does each later one that uses the mapping. To notice this, the first mapping installs
///   a handler for SIGBUS, which passes all other faults on.
#[derive(Clone)]
pub struct MappedFile {
    pager: Arc<Pager>,
    range: Range<usize>,
}

impl MappedFile {
    /// Maps the whole of a file or block device, for reading only.
    ///
    /// # Errors
    ///
    /// The kind that is nearest to the cause, if it cannot be opened or mapped.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // A pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(|file| Self::map(&file))
            .map_err(|error| Error::system(format_args!("map {path:?}"), error))
    }

    /// Maps the whole of an open file, at its present length. If it is open for reading and writing, so
    /// is the mapping, and [`File::sync_all`] makes what was written durable.
    ///
    /// # Errors
    ///
    /// The kind that is nearest to the cause, if it cannot be mapped.
    pub fn new(file: &File) -> Result<Self> {
        Self::map(file).map_err(|error| Error::system("map the file", error))
    }

    fn map(file: &File) -> io::Result<Self> {
        let unfit = |why| io::Error::new(io::ErrorKind::InvalidInput, why);
        let metadata = file.metadata()?;
        let len = match metadata.file_type() {
            kind if kind.is_file() => metadata.len(),
            kind if kind.is_block_device() => {
                let position = rustix::fs::tell(file)?;
                let end = rustix::fs::seek(file, SeekFrom::End(0))?;
                rustix::fs::seek(file, SeekFrom::Start(position)).map(|_| end)?
            }
            _ => return Err(unfit("it is neither a regular file nor a block device")),
        };
        if rustix::fs::fcntl_getfl(file)?.contains(rustix::fs::OFlags::WRONLY) {
            return Err(unfit("it has to be open for reading too"));
        }
        let len = usize::try_from(len).map_err(|_| unfit("it is larger than the address space"))?;
        Ok(Self { pager: Pager::new(FileMapping::new(file, len)?), range: 0..len })
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// Part of it, in the same mapping.
    ///
    /// # Panics
    ///
    /// If the range does not lie within it.
    #[must_use]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        assert!(start <= end && end <= self.len(), "{start}..{end} does not fit a {self:?}");
        Self {
            pager: Arc::clone(&self.pager),
            range: self.range.start + start..self.range.start + end,
        }
    }

    /// For the engine alone.
    pub(crate) fn buffer(&self) -> Buffer {
        Buffer::over_file(Arc::clone(&self.pager), self.range.clone())
    }
}

impl fmt::Debug for MappedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mapped file of {} bytes", self.len())
    }
}
