//! Memory that its owner may take away while it is registered.
#![allow(unsafe_code)]

/// Stands between the engine and the memory of a C program, or a mapped file.
///
/// # Safety
///
/// [`Guard::access`] must return true only if `copy` ran to its end on the memory that the buffer
/// was made of.
pub unsafe trait Guard: Send + Sync {
    /// Runs `copy`, which touches the `len` bytes at `start`. False if any of them is gone.
    /// `copy` owns nothing, so it may be left half way.
    fn access(&self, start: *const u8, len: usize, copy: &mut dyn FnMut()) -> bool;
}

/// The program has unmapped the memory, or protected it against this access.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Unmapped;
