//! What only a driver can tell of its interface: its name, queues, rings, speed and offloads.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};

use super::netlink::{text, u16_at, u32_at};

const ETHTOOL_GSET: u32 = 0x01;
const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_GFEATURES: u32 = 0x3a;
#[cfg(feature = "xdp")]
const ETHTOOL_SFEATURES: u32 = 0x3b;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
/// The kernel keeps its features in two words.
const FEATURE_WORDS: u32 = 2;

/// An interface's offloads, as bits of the kernel's `netdev_features_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Those that `ethtool -K` can change.
    pub changeable: u64,
    /// Those that have been asked for.
    pub requested: u64,
    /// Those that are on.
    pub active: u64,
}

impl Features {
    /// Merging of received segments by the kernel.
    pub const GRO: u64 = 1 << 14;
    /// The same by the adapter.
    pub const LRO: u64 = 1 << 15;
    /// TCP segmentation.
    pub const TSO: u64 = 1 << 16;
}

/// An interface by its name, in the namespace of a socket. Not every driver answers every question.
#[derive(Clone, Copy)]
pub(super) struct Ethtool<'a>(pub BorrowedFd<'a>, pub &'a str);

impl Ethtool<'_> {
    pub fn driver(self) -> Option<String> {
        let info = self.call(&[ETHTOOL_GDRVINFO])?;
        info[4..36].split(|&byte| byte == 0).next().map(text)
    }

    /// Those in use, and the most that there can be.
    pub fn receive_queues(self) -> Option<(u32, u32)> {
        let channels = self.call(&[ETHTOOL_GCHANNELS])?;
        let own_and_combined = |at| Some(u32_at(&channels, at)? + u32_at(&channels, at + 12)?);
        own_and_combined(20).filter(|&queues| queues > 0).zip(own_and_combined(4))
    }

    pub fn receive_ring(self) -> Option<u32> {
        u32_at(&self.call(&[ETHTOOL_GRINGPARAM])?, 20)
    }

    /// In Mb/s.
    pub fn speed(self) -> Option<u32> {
        let settings = self.call(&[ETHTOOL_GSET])?;
        let (speed, speed_hi) = (u16_at(&settings, 12)?, u16_at(&settings, 28)?);
        let speed = u32::from(speed_hi) << 16 | u32::from(speed);
        Some(speed).filter(|speed| ![0, u16::MAX.into(), u32::MAX].contains(speed))
    }

    pub fn features(self) -> Option<Features> {
        let blocks = self.call(&[ETHTOOL_GFEATURES, FEATURE_WORDS])?;
        let both =
            |at| Some(u64::from(u32_at(&blocks, at + 16)?) << 32 | u64::from(u32_at(&blocks, at)?));
        Some(Features { changeable: both(8)?, requested: both(12)?, active: both(16)? })
    }

    #[cfg(feature = "xdp")]
    pub fn request_features(self, features: u64) {
        let (low, high) = (features as u32, (features >> 32) as u32);
        self.call(&[ETHTOOL_SFEATURES, FEATURE_WORDS, low, low, high, high]);
    }

    fn call(self, words: &[u32]) -> Option<[u8; 196]> {
        let mut data = [0; _];
        for (room, word) in data.as_chunks_mut().0.iter_mut().zip(words) {
            *room = word.to_ne_bytes();
        }
        let mut request = ifreq(self.1);
        request.ifr_ifru.ifru_data = data.as_mut_ptr().cast();
        // SAFETY: it points to room for `struct ethtool_drvinfo`, the longest answer in this file.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) };
        (result >= 0).then_some(data)
    }
}

pub(crate) fn ifreq(name: &str) -> libc::ifreq {
    // SAFETY: it holds only numbers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    request
}
