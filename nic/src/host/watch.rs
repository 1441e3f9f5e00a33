//! A thread that reports an interface's addresses as they change, for a port whose own calls
//! must not enter the kernel.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use placewire_sys::background::Background;

use super::interface::{self, Mac, index_in};
use super::netlink::Netlink;
use crate::timing::RETRANS_TIME;

const GROUPS: [u32; 3] = [libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR];

/// Calls `changed` after any link or address has changed, until the result is dropped.
pub fn watch_addresses(changed: impl Fn() + Send + 'static) -> io::Result<Background> {
    let mut notifications = Netlink::subscribe(&GROUPS)?;
    Background::start("placewire-addr", move |stop| {
        while stop.wait_for(notifications.as_fd(), None) {
            notifications.drain(|_| {});
            changed();
        }
    })
}

/// Calls `changed` once before returning, and again after each change until the result is dropped.
pub(crate) fn watch(
    index: u32,
    mut changed: impl FnMut(Mac, Vec<IpAddr>) + Send + 'static,
) -> io::Result<Background> {
    let mut notifications = Netlink::subscribe(&GROUPS)?;
    let mut requests = Netlink::open()?;
    let mut report = move || -> io::Result<()> {
        if let Some(link) = interface::link(&mut requests, index)? {
            let all = interface::addresses(&mut requests)?.into_iter();
            changed(link.mac, all.filter(|a| a.interface == index).map(|a| a.ip).collect());
        }
        Ok(())
    };
    report()?;
    Background::start("placewire-addr", move |stop| {
        let mut is_behind = false;
        while stop.wait_for(notifications.as_fd(), is_behind.then_some(RETRANS_TIME)) {
            let is_complete =
                notifications.drain(|message| is_behind |= index_in(message.body) == Some(index));
            is_behind = (is_behind || !is_complete) && report().is_err();
        }
    })
}

/// An interface's Ethernet address, kept current by a thread.
pub(crate) struct CurrentMac {
    mac: Arc<AtomicU64>,
    _watcher: Background,
}

impl CurrentMac {
    /// `changed` gets the interface's IP addresses, as from [`watch`].
    pub fn watch(
        index: u32,
        mut changed: impl FnMut(Vec<IpAddr>) + Send + 'static,
    ) -> io::Result<Self> {
        let mac = Arc::new(AtomicU64::new(0));
        let current = Arc::clone(&mac);
        let _watcher = watch(index, move |[a, b, c, d, e, f], addresses| {
            current.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Ordering::Relaxed);
            changed(addresses);
        })?;
        Ok(Self { mac, _watcher })
    }

    #[inline]
    pub fn get(&self) -> Mac {
        let [mac @ .., _, _] = self.mac.load(Ordering::Relaxed).to_le_bytes();
        mac
    }
}
