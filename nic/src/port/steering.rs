//! Which connections and listeners are ours, and not the kernel's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use crossbeam::queue::ArrayQueue;
use placewire_sys::background::Background;
use rustc_hash::FxHashSet;

use crate::host;

pub(crate) struct Steering {
    steered: FxHashSet<(SocketAddr, Option<SocketAddr>)>,
    own_addresses: FxHashSet<IpAddr>,
    /// The interface's latest addresses, on their way from the thread that watches them.
    update: Arc<ArrayQueue<FxHashSet<IpAddr>>>,
    _watcher: Background,
}

impl Steering {
    pub fn new(interface: u32) -> io::Result<Self> {
        let update = Arc::new(ArrayQueue::new(1));
        let sender = Arc::clone(&update);
        let watcher = host::watch(interface, move |_, addresses| {
            sender.force_push(addresses.into_iter().collect());
        })?;
        let (steered, own_addresses) = Default::default();
        Ok(Self { steered, own_addresses, update, _watcher: watcher })
    }

    pub fn insert(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.steered.insert((plain(local), remote.map(plain)));
    }

    pub fn remove(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.steered.remove(&(plain(local), remote.map(plain)));
    }

    #[inline]
    pub fn takes(&mut self, (local, remote): (SocketAddr, SocketAddr)) -> bool {
        let wildcard: IpAddr = if local.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        self.steered.contains(&(local, Some(remote)))
            || (local.ip() != wildcard && self.steered.contains(&(local, None)))
            || (self.steered.contains(&((wildcard, local.port()).into(), None))
                && self.is_own(local.ip()))
    }

    fn is_own(&mut self, address: IpAddr) -> bool {
        if let Some(addresses) = self.update.pop() {
            self.own_addresses = addresses;
        }
        self.own_addresses.contains(&address)
    }
}

/// As a frame would give it: with no scope, and not mapped.
fn plain(end: SocketAddr) -> SocketAddr {
    (end.ip().to_canonical(), end.port()).into()
}
