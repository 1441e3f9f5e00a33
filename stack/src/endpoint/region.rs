//! Memory regions and windows.

use super::{Endpoint, ProtectionDomain};
use crate::memory::Binding;
use crate::{Buffer, Grant, MappedFile, PostError, Result, Span, Work};

/// How much a copy moves at a time, so that a long one does not stall the connections.
const COPY_STEP: usize = 256 * 1024;

/// Registered memory. Peers may change it at any time, so it offers copies and never a slice.
/// Dropping it ends all access at once, even in the middle of a message. A peer or posted work
/// that still uses it then ends its connection.
///
/// No slice survives the registration:
///
/// ```compile_fail,E0505
/// # use placewire::*;
/// # fn misuse(domain: &ProtectionDomain) -> u8 {
/// let buffer = Buffer::zeroed(64);
/// let slice = &buffer[..];
/// let region = domain.register(buffer, Access::REMOTE_WRITE);
/// slice[0]
/// # }
/// ```
///
/// Nor does the region give one:
///
/// ```compile_fail,E0608
/// # fn misuse(region: &placewire::MemoryRegion) {
/// let slice = &region[..];
/// # }
/// ```
pub struct MemoryRegion {
    endpoint: Endpoint,
    key: usize,
    span: Span,
    deregistered: bool,
}

impl ProtectionDomain {
    /// Gives `buffer` an STag, under an [`Access`](crate::Access) or a [`Grant`]. Nothing is
    /// pinned or copied. Memory that only local work uses need not be registered.
    ///
    /// # Errors
    ///
    /// [`LimitReached`](crate::ErrorKind::LimitReached) if the endpoint has its limit of regions,
    /// [`LocalProtection`](crate::ErrorKind::LocalProtection) if the memory is read-only and the rights
    /// are not, or one of those of [`Grant`]. The error holds the buffer.
    pub fn register(
        &self,
        buffer: Buffer,
        grant: impl Into<Grant>,
    ) -> Result<MemoryRegion, PostError> {
        let grant = grant.into();
        let regions = &mut self.endpoint.lock().resources.regions;
        if let Err(error) = regions.admit_buffer(&buffer, grant) {
            return Err(PostError::new(error, buffer.into()));
        }
        let (key, span) = regions.register(self.id, buffer, grant);
        Ok(MemoryRegion { endpoint: self.endpoint.clone(), key, span, deregistered: false })
    }

    /// Like [`ProtectionDomain::register`], for a file.
    ///
    /// # Errors
    ///
    /// The same.
    pub fn register_file(
        &self,
        file: &MappedFile,
        grant: impl Into<Grant>,
    ) -> Result<MemoryRegion> {
        Ok(self.register(file.buffer(), grant)?)
    }
}

impl MemoryRegion {
    /// The name of the whole region, for peers and for local work.
    pub fn span(&self) -> Span {
        self.span
    }

    /// False once its STag has been invalidated, by local work or by a peer.
    pub fn is_valid(&self) -> bool {
        self.endpoint.lock().resources.regions.is_valid(self.span.stag)
    }

    /// Whether a valid window opens part of it. It is for `placewire-verbs`, and no part of the
    /// promised API.
    #[doc(hidden)]
    pub fn has_windows(&self) -> bool {
        self.endpoint.lock().resources.regions.has_windows(self.key)
    }

    /// Copies out the bytes from `start` on. Up to 256 KiB are read in one step, during which no
    /// segment is placed and no atomic runs.
    ///
    /// # Panics
    ///
    /// If they do not lie within the region, or its file has failed.
    pub fn read_at(&self, start: usize, out: &mut [u8]) {
        let _ = self.span.slice(start as u64, out.len() as u64);
        for (index, step) in out.chunks_mut(COPY_STEP).enumerate() {
            let at = start + index * COPY_STEP;
            let copied = self.endpoint.lock().resources.regions.buffer(self.key).load(at, step);
            copied.expect("the region's memory is gone");
        }
    }

    /// Copies `bytes` in at `start`, in the same steps as [`MemoryRegion::read_at`].
    ///
    /// # Panics
    ///
    /// If they do not fit the region, its memory is read-only, or its file has failed.
    pub fn write_at(&self, start: usize, bytes: &[u8]) {
        let _ = self.span.slice(start as u64, bytes.len() as u64);
        for (index, step) in bytes.chunks(COPY_STEP).enumerate() {
            let at = start + index * COPY_STEP;
            let copied =
                self.endpoint.lock().resources.regions.buffer(self.key).store(at, step.into());
            copied.expect("the region's memory is read-only, or gone");
        }
    }

    /// Opens `len` bytes from `start` on under an STag and rights of their own.
    ///
    /// # Errors
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput): the range does not fit, the region is
    ///   invalid, or the window is writable and the region is not.
    /// - [`LimitReached`](crate::ErrorKind::LimitReached): the endpoint has its limit of regions.
    /// - Those of [`Grant`].
    pub fn window(
        &self,
        start: usize,
        len: usize,
        grant: impl Into<Grant>,
    ) -> Result<MemoryWindow> {
        let grant = grant.into();
        let span = self.endpoint.lock().resources.regions.bind(self.key, start, len, grant)?;
        Ok(MemoryWindow { endpoint: self.endpoint.clone(), span })
    }

    /// Replaces the STag and the rights, after an invalidation too. The old STag and all windows
    /// stop working.
    ///
    /// # Errors
    ///
    /// Those of [`Grant`], for which the region's own STag is taken too. Nothing has changed then.
    pub fn reregister(&mut self, grant: impl Into<Grant>) -> Result<Span> {
        let grant = grant.into();
        self.span = self.endpoint.lock().resources.regions.reregister(self.key, grant)?;
        Ok(self.span)
    }

    /// Ends all access, that of its windows too, and gives the memory back. For a file that is an empty
    /// buffer.
    pub fn deregister(mut self) -> Buffer {
        Some(self.take_buffer()).filter(|buffer| !buffer.is_file()).unwrap_or_default()
    }

    fn take_buffer(&mut self) -> Buffer {
        self.deregistered = true;
        self.endpoint.lock().deregister(self.key)
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        if !self.deregistered {
            self.take_buffer();
        }
    }
}

/// Part of a region, under its own STag and rights. Dropping it ends that access.
pub struct MemoryWindow {
    endpoint: Endpoint,
    span: Span,
}

impl MemoryWindow {
    /// The name of the window, for peers.
    pub fn span(&self) -> Span {
        self.span
    }

    /// False once it has been invalidated, or its region has.
    pub fn is_valid(&self) -> bool {
        self.endpoint.lock().resources.regions.is_valid(self.span.stag)
    }
}

impl Drop for MemoryWindow {
    fn drop(&mut self) {
        self.endpoint.lock().resources.regions.unbind(self.span.stag);
    }
}

/// A window of the verbs. Posted work binds it, and changes only the low byte of its STag.
#[derive(Debug)]
pub struct PostedWindow {
    endpoint: Endpoint,
    first_stag: u32,
}

impl PostedWindow {
    /// It opens nothing yet.
    pub fn new(endpoint: &Endpoint) -> Self {
        let first_stag = endpoint.lock().resources.regions.allocate_window();
        Self { endpoint: endpoint.clone(), first_stag }
    }

    /// Its STag with this low byte.
    pub fn stag(&self, low_byte: u8) -> u32 {
        self.first_stag | u32::from(low_byte)
    }

    /// Work that makes it open `len` bytes from `start` on of the region with that STag.
    pub fn bind(&self, low_byte: u8, region: u32, start: usize, len: usize, grant: Grant) -> Work {
        let grant = grant.stag(self.stag(low_byte));
        Work::bind(Binding { window: self.first_stag, region, start, len, grant })
    }
}

impl Drop for PostedWindow {
    fn drop(&mut self) {
        self.endpoint.lock().resources.regions.free_window(self.first_stag);
    }
}
