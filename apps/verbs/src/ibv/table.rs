//! Filling the tables of the calls that the headers make inline.

/// Fills a slot with one of our functions.
macro_rules! operation {
    ($function:path) => {
        // SAFETY: the function takes the slot's arguments, with each pointer as a reference or a
        // transparent wrapper of it.
        unsafe { std::mem::transmute($function as *const ()) }
    };
}

pub(super) use operation;
