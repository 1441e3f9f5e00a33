//! An open device, and its queue of asynchronous events.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::abi::call::{INVALID, Result};
use crate::abi::events::{Pointer, Queue};
use crate::sys::*;

/// Each event is its type, and its queue pair or shared receive queue.
pub type AsyncQueue = Queue<(ibv_event_type, Pointer<c_void>)>;

/// An open device. It uses no engine, so it may be opened before a fork.
#[repr(C)]
struct Context {
    extended: verbs_context,
    events: Arc<AsyncQueue>,
}

/// A pointer from C that is null, or came from [`ContextHandle::new`] and has not been closed.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct ContextHandle(*mut ibv_context);

// SAFETY: nothing in a context changes once it is open.
unsafe impl Send for ContextHandle {}
// SAFETY: as above.
unsafe impl Sync for ContextHandle {}

impl ContextHandle {
    pub fn new(extended: verbs_context, events: Arc<AsyncQueue>) -> Self {
        let whole = Box::into_raw(Box::new(Context { extended, events }));
        Self(whole.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    }

    /// # Safety
    ///
    /// No copy of the handle may be followed afterwards.
    pub unsafe fn close(self) -> Result {
        // SAFETY: it came from `new`, and the caller gives it up.
        drop(unsafe { Box::from_raw(self.whole()?) });
        Ok(())
    }

    pub fn public(self) -> *mut ibv_context {
        self.0
    }

    fn whole(self) -> Result<*mut Context> {
        let public = NonNull::new(self.0).ok_or(INVALID)?.as_ptr();
        Ok(public.wrapping_byte_sub(offset_of!(verbs_context, context)).cast())
    }

    pub fn events(self) -> Result<Arc<AsyncQueue>> {
        // SAFETY: by the type's invariant.
        Ok(Arc::clone(unsafe { &(*self.whole()?).events }))
    }
}
