//! What only a driver can tell of its interface: the queues in use, and the link's speed.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use super::netlink::{u16_at, u32_at};

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GCHANNELS: u32 = 0x3c;

/// Asks the driver of `name`, in the namespace of `socket`. Not every driver answers.
pub(super) fn receive_queues(socket: BorrowedFd<'_>, name: &str) -> Option<u32> {
    let channels = get(socket, name, ETHTOOL_GCHANNELS)?;
    let (rx_count, combined_count) = (u32_at(&channels, 20)?, u32_at(&channels, 32)?);
    Some(rx_count + combined_count).filter(|&queues| queues > 0)
}

/// In Mb/s, if the driver knows it.
pub(super) fn speed(socket: BorrowedFd<'_>, name: &str) -> Option<u32> {
    let settings = get(socket, name, ETHTOOL_GSET)?;
    let (speed, speed_hi) = (u16_at(&settings, 12)?, u16_at(&settings, 28)?);
    let speed = u32::from(speed_hi) << 16 | u32::from(speed);
    Some(speed).filter(|speed| ![0, u16::MAX.into(), u32::MAX].contains(speed))
}

/// The kernel's `struct ethtool_cmd`, or the shorter `struct ethtool_channels`.
fn get(socket: BorrowedFd<'_>, name: &str, command: u32) -> Option<[u8; 44]> {
    let mut data = [0; 44];
    data[..4].copy_from_slice(&command.to_ne_bytes());
    let mut request = ifreq(name);
    request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
    // SAFETY: the request points to room for the answer to either of this file's commands.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
    (result == 0).then_some(data)
}

pub(crate) fn ifreq(name: &str) -> libc::ifreq {
    // SAFETY: it holds only numbers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    request
}
