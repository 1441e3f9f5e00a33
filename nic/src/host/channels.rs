//! How many receive queues an interface uses. Routing netlink tells only how many it could have.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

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

/// Asks the driver of `name`, in the namespace of `socket`. Not every driver answers.
pub(super) fn receive_queues(socket: BorrowedFd<'_>, name: &str) -> Option<u32> {
    let mut channels = Channels { command: ETHTOOL_GCHANNELS, ..Channels::default() };
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: (&raw mut channels).cast() },
    };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    // SAFETY: the request points to a live value of the layout that this command fills in.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    Some(channels.receive + channels.combined).filter(|&queues| result == 0 && queues > 0)
}
