//! Puts back the offloads that attaching an XDP program has turned off. The kernel does not.

use std::io;
use std::os::fd::AsFd;

use placewire_sys::fork;

use super::ethtool::{Ethtool, Features};
use super::interface::{Interface, link};
use super::netlink::Netlink;

/// Drop it after the program has gone.
pub(crate) struct LostFeatures {
    netlink: Netlink,
    interface: u32,
    lost: u64,
    generation: u32,
}

impl LostFeatures {
    /// Those that `before` had, and that the interface no longer has.
    pub fn since(before: &Interface) -> io::Result<Self> {
        let netlink = Netlink::open()?;
        let now = Ethtool(netlink.as_fd(), &before.name).features();
        // The kernel forgets that they were asked for. Some drivers only turn them off.
        let on = |it: Features| it.requested & it.active;
        let lost = now.map_or(0, |now| on(before.features) & !on(now));
        Ok(Self { netlink, interface: before.index, lost, generation: fork::generation() })
    }
}

impl Drop for LostFeatures {
    fn drop(&mut self) {
        if self.lost != 0
            && self.generation == fork::generation()
            && let Ok(Some(interface)) = link(&mut self.netlink, self.interface)
        {
            Ethtool(self.netlink.as_fd(), &interface.name).request_features(self.lost);
        }
    }
}
