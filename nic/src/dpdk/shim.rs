//! The declarations of `shim.c`, and the one function of DPDK that needs no shim.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::io;

pub(super) const BURST: usize = 32;

#[repr(C)]
#[derive(Clone)]
pub(super) struct DeviceInfo {
    pub driver: [u8; 64],
    pub bus: [u8; 32],
    pub name: [u8; 64],
    pub arguments: [u8; 1024],
    pub max_frame: u32,
    pub mac: [u8; 6],
}

#[repr(C)]
pub(super) struct Segment {
    pub data: *const u8,
    pub next: *mut Mbuf,
    pub len: u16,
    pub checksum_is_good: bool,
}

pub(super) type Mbuf = c_void;

#[repr(C)]
pub(super) struct Device {
    _opaque: [u8; 0],
}

unsafe extern "C" {
    pub fn pw_start_eal(count: c_int, arguments: *mut *mut c_char) -> c_int;
    pub fn pw_probe(bus: *const u8, name: *const u8, arguments: *const u8) -> c_int;
    pub fn pw_describe(out: *mut DeviceInfo) -> c_int;
    pub fn pw_open() -> *mut Device;
    pub fn pw_start(device: *mut Device, mtu: u16, buffer: u16, offloads: *mut bool) -> c_int;
    pub fn pw_close(device: *mut Device);
    pub fn pw_link_is_up(device: *mut Device) -> bool;
    pub fn pw_dropped(device: *mut Device) -> u64;
    pub fn pw_receive(device: *mut Device, frames: *mut [*mut Mbuf; BURST]) -> u32;
    pub fn pw_segment(buffer: *const Mbuf) -> Segment;
    pub fn pw_free(device: *mut Device, frames: *mut *mut Mbuf, count: u32);
    pub fn pw_flush(device: *mut Device) -> u32;
    pub fn pw_discard_pending(device: *mut Device);
    pub fn pw_reserve(device: *mut Device) -> *mut u8;
    pub fn pw_commit(device: *mut Device, len: u16, offload: bool) -> bool;

    pub fn rte_eal_alarm_set(
        microseconds: u64,
        callback: extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> c_int;
}

pub(super) fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// The text in one of a [`DeviceInfo`]'s fields.
pub(super) fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}
