//! The lists of memory in requests.

use std::ffi::c_int;
use std::slice;

use placewire::{ScatterList, Span};

use crate::abi::call::{Result, require};
use crate::sys::*;

/// # Safety
///
/// Unless `count` is 0, `first` must lead to that many entries, which outlive the result.
#[inline]
pub unsafe fn entries<'a>(first: *const ibv_sge, count: c_int, most: u32) -> Result<&'a [ibv_sge]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!first.is_null() && count as u32 <= most.max(1))?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(first, count as usize) })
}

#[inline(always)]
pub fn scatter_list(entries: &[ibv_sge]) -> ScatterList {
    let span = |sge: &ibv_sge| Span { stag: sge.lkey, offset: sge.addr, len: sge.length.into() };
    let mut list = entries.first().map(span).map(ScatterList::from).unwrap_or_default();
    entries.iter().skip(1).for_each(|sge| list.push(span(sge)));
    list
}
