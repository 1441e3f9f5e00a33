//! The declarations of `shim.c`, which the build script generates.
#![allow(unsafe_code, non_camel_case_types)]

use std::ffi::{c_char, c_int};
use std::io;

include!(concat!(env!("OUT_DIR"), "/shim.rs"));

pub(super) type pw_device = std::ffi::c_void;
pub(super) type rte_mbuf = std::ffi::c_void;

pub(super) fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// The text in one of a [`pw_device_info`]'s fields.
pub(super) fn text(field: &[c_char]) -> String {
    let bytes = Vec::from_iter(field.iter().map(|&c| c as u8).take_while(|&byte| byte != 0));
    String::from_utf8_lossy(&bytes).into_owned()
}
