//! Memory with guard bytes on both sides, in the same allocation.

use std::ops::{Deref, DerefMut};

use placewire::{Buffer, Grant, MemoryRegion, ProtectionDomain};

/// What guards, and the memory between them, start with.
pub const FILL: u8 = 0xa5;
const GUARD_LEN: usize = 4096;

/// Checks itself when dropped.
pub struct Guards([Buffer; 2]);

impl Guards {
    pub fn around(len: usize) -> (Self, Buffer) {
        let mut before = Buffer::zeroed(GUARD_LEN + len + GUARD_LEN);
        before.fill(FILL);
        let mut inner = before.split_off(GUARD_LEN);
        let after = inner.split_off(len);
        (Self([before, after]), inner)
    }
}

impl Drop for Guards {
    fn drop(&mut self) {
        let intact = self.0.iter().all(|guard| is_untouched(guard));
        assert!(intact || std::thread::panicking(), "a guard byte was overwritten");
    }
}

pub fn is_untouched(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == FILL)
}

/// A registered region between guards.
pub struct Guarded {
    pub region: MemoryRegion,
    _guards: Guards,
}

impl Guarded {
    pub fn new(domain: &ProtectionDomain, len: usize, grant: impl Into<Grant>) -> Self {
        let (_guards, buffer) = Guards::around(len);
        Self { region: domain.register(buffer, grant).unwrap(), _guards }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.span().len as usize];
        self.read_at(0, &mut bytes);
        bytes
    }

    /// Panics unless it holds `bytes` at `start` and is untouched elsewhere.
    #[track_caller]
    pub fn assert_holds(&self, start: usize, bytes: &[u8]) {
        let mut due = vec![FILL; self.span().len as usize];
        due[start..start + bytes.len()].copy_from_slice(bytes);
        let wrong = self.bytes().iter().zip(&due).position(|(found, due)| found != due);
        assert_eq!(wrong, None, "the offset of the first wrong byte");
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        self.assert_holds(0, &[]);
    }
}

impl Deref for Guarded {
    type Target = MemoryRegion;

    fn deref(&self) -> &MemoryRegion {
        &self.region
    }
}

impl DerefMut for Guarded {
    fn deref_mut(&mut self) -> &mut MemoryRegion {
        &mut self.region
    }
}
