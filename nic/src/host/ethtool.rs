//! What only a driver can tell of its interface: the queues in use, and the link's speed.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

/// The kernel's `struct ethtool_channels`.
#[repr(C)]
#[derive(Default)]
struct Channels {
    command: u32,
    maxima: [u32; 4],
    receive: u32,
    transmit: u32,
    other: u32,
    combined: u32,
}

/// The kernel's `struct ethtool_cmd`.
#[repr(C)]
#[derive(Default)]
struct Settings {
    command: u32,
    modes: [u32; 2],
    speed_low: u16,
    between: [u16; 7],
    speed_high: u16,
    rest: [u16; 7],
}

const _: () = assert!(size_of::<Settings>() == 44);

/// Asks the driver of `name`, in the namespace of `socket`. Not every driver answers.
pub(super) fn receive_queues(socket: BorrowedFd<'_>, name: &str) -> Option<u32> {
    let mut channels = Channels { command: ETHTOOL_GCHANNELS, ..Channels::default() };
    // SAFETY: this is the layout that the command fills in.
    unsafe { ask(socket, name, &mut channels) }?;
    Some(channels.receive + channels.combined).filter(|&queues| queues > 0)
}

/// In Mb/s, if the driver knows it.
pub(super) fn speed(socket: BorrowedFd<'_>, name: &str) -> Option<u32> {
    let mut settings = Settings { command: ETHTOOL_GSET, ..Settings::default() };
    // SAFETY: this is the layout that the command fills in.
    unsafe { ask(socket, name, &mut settings) }?;
    let speed = u32::from(settings.speed_high) << 16 | u32::from(settings.speed_low);
    Some(speed).filter(|speed| ![0, u16::MAX.into(), u32::MAX].contains(speed))
}

/// # Safety
///
/// `T` must be the layout that the command at its start fills in.
unsafe fn ask<T>(socket: BorrowedFd<'_>, name: &str, command: &mut T) -> Option<()> {
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: (&raw mut *command).cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the request points to a live value, whose layout the caller vouches for.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    (result == 0).then_some(())
}
