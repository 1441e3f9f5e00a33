//! Objects that C holds by a pointer to their public structure.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::Arc;

use super::call::{Failure, INVALID, Result};
use super::public::{self, Public};
use crate::process;

/// A structure from the headers, followed by our own state. It always lives in an [`Arc`], of
/// which C holds one count, and each object that depends on it another.
#[repr(C)]
pub struct Object<C: Public, T> {
    public: UnsafeCell<C::Whole>,
    generation: u32,
    private: T,
}

// SAFETY: the public part is plain data that is only touched through raw pointers, under the
// rules of the verbs: no call changes a field that another thread may be using.
unsafe impl<C: Public, T: Send + Sync> Send for Object<C, T> {}
// SAFETY: as above.
unsafe impl<C: Public, T: Send + Sync> Sync for Object<C, T> {}

impl<C: Public, T> Object<C, T> {
    pub fn new(public: C, private: T) -> Arc<Self> {
        let generation = process::generation();
        let object = Arc::new(Self { public: UnsafeCell::default(), generation, private });
        // SAFETY: nobody else has the object yet, and a `C` is the start of its whole.
        unsafe { object.public().write(public) };
        object
    }

    /// Gives this count to C.
    pub fn publish(self: Arc<Self>) -> *mut C {
        public::count::<C>(1);
        Arc::into_raw(self).cast_mut().cast()
    }

    #[inline]
    pub fn public(&self) -> *mut C {
        self.public.get().cast()
    }

    /// The extended structure that starts with the public one.
    #[inline]
    pub fn whole(&self) -> *mut C::Whole {
        self.public.get()
    }
}

impl<C: Public, T> Deref for Object<C, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.private
    }
}

/// Reads a field of an object's public structure.
macro_rules! field {
    ($object:expr, $($path:ident).+) => {{
        let public = $object.public();
        // SAFETY: the structure lives as long as the object, and no reference to it is made.
        unsafe { (*public).$($path).+ }
    }};
}

/// Writes fields of an object's public structure.
macro_rules! set_fields {
    ($object:expr, $($($path:ident).+ = $value:expr),+ $(,)?) => {{
        let public = $object.public();
        $(
            let value = $value;
            // SAFETY: the structure lives as long as the object, and no reference to it is made.
            unsafe { (*public).$($path).+ = value };
        )+
    }};
}

pub(crate) use field;
pub(crate) use set_fields;

/// A pointer from C that is null, or was published and has not been destroyed.
#[repr(transparent)]
pub struct Handle<O>(*const O);

impl<C: Public, T> Handle<Object<C, T>> {
    /// # Safety
    ///
    /// `public` must be null, or belong to a published object that outlives the handle.
    pub unsafe fn from_public(public: *mut C) -> Self {
        Self(public.cast())
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// The object, even if a parent process made it.
    #[inline]
    pub fn inherited(&self) -> Result<&Object<C, T>> {
        // SAFETY: by the type's invariant.
        unsafe { self.0.as_ref() }.ok_or(INVALID)
    }

    #[inline]
    pub fn get(&self) -> Result<&Object<C, T>> {
        let object = self.inherited()?;
        if object.generation != process::generation() {
            return Err(Failure::noted(libc::EIO, "the object belongs to the parent process"));
        }
        Ok(object)
    }

    pub fn share(&self) -> Result<Arc<Object<C, T>>> {
        self.get()?;
        // SAFETY: the pointer is that of a live `Arc`, and the new one gets a count of its own.
        unsafe {
            Arc::increment_strong_count(self.0);
            Ok(Arc::from_raw(self.0))
        }
    }

    pub fn share_unless_null(&self) -> Result<Option<Arc<Object<C, T>>>> {
        (!self.is_null()).then(|| self.share()).transpose()
    }

    /// Fails with EBUSY while another object depends on this one.
    pub fn require_unused(&self) -> Result {
        if Arc::strong_count(&self.share()?) > 2 {
            return Err(Failure::plain(libc::EBUSY));
        }
        Ok(())
    }

    /// Takes C's count back.
    pub fn reclaim(self) -> Result<Arc<Object<C, T>>> {
        self.get()?;
        public::count::<C>(-1);
        // SAFETY: the pointer came from `publish`, and C gives it up with this call.
        Ok(unsafe { Arc::from_raw(self.0) })
    }

    pub fn destroy(self) -> Result {
        self.require_unused()?;
        self.reclaim().map(drop)
    }
}
