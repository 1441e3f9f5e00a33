//! Which connections and listeners are ours, and not the kernel's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use placewire_sys::background::Background;
use rustc_hash::FxHashSet;

use crate::host;

/// The tap's addresses, on their way from the thread that watches them.
#[derive(Default)]
struct Update {
    is_waiting: AtomicBool,
    addresses: Mutex<Option<FxHashSet<IpAddr>>>,
}

pub(super) struct Steering {
    steered: FxHashSet<(SocketAddr, Option<SocketAddr>)>,
    own_addresses: FxHashSet<IpAddr>,
    update: Arc<Update>,
    _watcher: Background,
}

impl Steering {
    pub fn new(tap: u32) -> io::Result<Self> {
        let update = Arc::new(Update::default());
        let sender = Arc::clone(&update);
        let watcher = host::watch(tap, move |_, addresses| {
            let addresses = Some(addresses.into_iter().collect());
            *sender.addresses.lock().unwrap_or_else(PoisonError::into_inner) = addresses;
            sender.is_waiting.store(true, Ordering::Release);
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
        let Update { is_waiting, addresses } = &*self.update;
        if is_waiting.load(Ordering::Relaxed)
            && is_waiting.swap(false, Ordering::Acquire)
            && let Some(addresses) = addresses.lock().unwrap_or_else(PoisonError::into_inner).take()
        {
            self.own_addresses = addresses;
        }
        self.own_addresses.contains(&address)
    }
}

/// As a frame would give it: with no scope, and not mapped.
fn plain(end: SocketAddr) -> SocketAddr {
    (end.ip().to_canonical(), end.port()).into()
}
