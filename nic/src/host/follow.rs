//! A cache of the kernel's routes and neighbours behind one interface, kept up to date.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use placewire_sys::Time;

use super::interface::{self, Interface, index_in};
use super::neighbour::{self, DiscardSocket, State};
use super::netlink::Netlink;
use super::route;
use crate::timing::{CACHE_LIFETIME, RETRANS_TIME};
use crate::{NextHop, Routes, Unreachable};

/// The most paths, and the most neighbours, that are remembered.
const CACHE_LIMIT: usize = 16_384;

#[derive(Clone, Copy)]
struct Hop {
    neighbour: IpAddr,
    mtu: usize,
}

struct Path {
    hop: Result<Hop, Unreachable>,
    expires: Time,
}

struct Neighbour {
    state: State,
    checked: Time,
    /// Resolution has failed, and nobody has been told yet.
    is_unreported: bool,
}

/// The state of the interface, and the addresses of the whole host.
struct Host {
    link: Option<Interface>,
    addresses: HashSet<IpAddr>,
    has_link_local_address: bool,
}

impl Host {
    fn read(netlink: &mut Netlink, index: u32) -> io::Result<Self> {
        let addresses = interface::addresses(netlink)?;
        let mut usable = addresses.iter().filter(|a| a.interface == index && !a.is_tentative);
        Ok(Self {
            link: interface::link(netlink, index)?,
            addresses: addresses.iter().map(|address| address.ip).collect(),
            has_link_local_address: usable.any(|address| route::is_link_local(address.ip)),
        })
    }
}

/// The kernel's own routes and neighbours for one interface.
///
/// It stays with the network namespace in which it was opened. Resolving a neighbour needs
/// `CAP_NET_ADMIN`. It remembers at most 16,384 paths and as many neighbours.
pub struct HostRoutes {
    interface: u32,
    requests: Netlink,
    notifications: Netlink,
    discard: DiscardSocket,
    /// `None` after a change, until it is next needed.
    host: Option<Host>,
    paths: HashMap<(IpAddr, IpAddr), Path>,
    neighbours: HashMap<IpAddr, Neighbour>,
}

impl HostRoutes {
    /// Starts following the interface with this index. Fails if there is none.
    pub fn open(interface: u32) -> io::Result<Self> {
        let notifications = Netlink::subscribe(&[
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_NEIGH,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV4_RULE,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV6_ROUTE,
            libc::RTNLGRP_IPV6_RULE,
            libc::RTNLGRP_NEXTHOP,
        ])?;
        let mut requests = Netlink::open()?;
        interface::link(&mut requests, interface)?
            .ok_or_else(|| interface::no_such_interface(interface))?;
        let (paths, neighbours) = Default::default();
        Ok(Self {
            interface,
            requests,
            notifications,
            discard: DiscardSocket::open(),
            host: None,
            paths,
            neighbours,
        })
    }

    fn hop(&mut self, now: Time, local: IpAddr, remote: IpAddr) -> Result<Hop, Unreachable> {
        if let Some(path) = self.paths.get(&(local, remote)).filter(|path| now < path.expires) {
            return path.hop;
        }
        // A request fails only for want of kernel memory, which says nothing of the next one.
        let hop = self.look_up(local, remote).map_err(|_| Unreachable::NoRoute)?;
        remember(&mut self.paths, (local, remote), Path { hop, expires: now + CACHE_LIFETIME });
        hop
    }

    fn look_up(&mut self, local: IpAddr, remote: IpAddr) -> io::Result<Result<Hop, Unreachable>> {
        let host = match &mut self.host {
            Some(host) => host,
            unread => unread.insert(Host::read(&mut self.requests, self.interface)?),
        };
        let Some(link) = &host.link else { return Ok(Err(Unreachable::LinkGone)) };
        if !link.has_carrier {
            return Ok(Err(Unreachable::LinkDown));
        }
        if !host.addresses.contains(&local) {
            return Ok(Err(Unreachable::AddressGone));
        }
        let link_mtu = if remote.is_ipv4() { link.mtu } else { link.ipv6_mtu.min(link.mtu) };
        let route = route::find(&mut self.requests, remote, Some(local), Some(self.interface))?;
        Ok(route.filter(|route| !route.is_local).ok_or(Unreachable::NoRoute).map(|route| Hop {
            neighbour: route.gateway.unwrap_or(remote),
            mtu: route.mtu.map_or(link_mtu, |mtu| mtu.min(link_mtu)),
        }))
    }

    fn neighbour(&mut self, now: Time, address: IpAddr) -> State {
        if let Some(known) = self.neighbours.get_mut(&address) {
            if std::mem::take(&mut known.is_unreported) && now - known.checked < CACHE_LIFETIME {
                known.checked = now;
            }
            let lifetime = if matches!(known.state, State::Current(_)) {
                CACHE_LIFETIME
            } else {
                RETRANS_TIME
            };
            if now - known.checked < lifetime {
                return known.state;
            }
        }
        let mut state = neighbour::read(&mut self.requests, self.interface, address);
        if !matches!(state, State::Current(_) | State::Resolving) {
            if state.mac().is_none()
                && self.host.as_ref().is_some_and(|host| !host.has_link_local_address)
            {
                self.discard.send(self.interface, address);
            }
            state = match neighbour::solicit(&mut self.requests, self.interface, address) {
                Ok(()) => neighbour::read(&mut self.requests, self.interface, address),
                Err(_) => state.mac().map_or(State::Failed, State::Stale),
            };
        }
        remember(
            &mut self.neighbours,
            address,
            Neighbour { state, checked: now, is_unreported: false },
        );
        state
    }

    /// True if the answer for this neighbour has changed. A notification may be older than what
    /// is cached, so the kernel is asked again.
    fn reread_neighbour(&mut self, address: IpAddr) -> bool {
        let Some(known) = self.neighbours.get_mut(&address) else { return false };
        let state = neighbour::read(&mut self.requests, self.interface, address);
        // A failed refresh asked only the old MAC, so resolution starts afresh.
        if state == State::Unknown || (state == State::Failed && known.state.mac().is_some()) {
            self.neighbours.remove(&address);
            return true;
        }
        let has_failed = state == State::Failed && known.state != State::Failed;
        let has_changed = has_failed || state.mac() != known.state.mac();
        known.state = state;
        known.is_unreported = state == State::Failed && (has_failed || known.is_unreported);
        has_changed
    }
}

fn remember<K: Eq + Hash, V>(cache: &mut HashMap<K, V>, key: K, value: V) {
    if cache.len() >= CACHE_LIMIT {
        cache.clear();
    }
    cache.insert(key, value);
}

impl Routes for HostRoutes {
    fn next_hop(&mut self, now: Time, local: IpAddr, remote: IpAddr) -> NextHop {
        let hop = match self.hop(now, local, remote) {
            Ok(hop) => hop,
            Err(why) => return NextHop::Unreachable(why),
        };
        match self.neighbour(now, hop.neighbour) {
            State::Current(mac) | State::Stale(mac) => NextHop::Ready { mac, mtu: hop.mtu },
            State::Unknown | State::Resolving => NextHop::Resolving,
            State::Failed => NextHop::Unreachable(Unreachable::NoNeighbour),
        }
    }

    fn follow(&mut self) -> bool {
        let (mut link_changed, mut paths_changed) = (false, false);
        let mut neighbours = Vec::new();
        let is_complete = self.notifications.drain(|message| {
            let is_ours = index_in(message.body) == Some(self.interface);
            match message.kind {
                libc::RTM_NEWLINK | libc::RTM_DELLINK => link_changed |= is_ours,
                libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH | libc::RTM_GETNEIGH => {
                    neighbours.extend(neighbour::address_in(message.body).filter(|_| is_ours));
                }
                _ => paths_changed = true,
            }
        });
        if link_changed || !is_complete {
            self.neighbours.clear();
            paths_changed = true;
        }
        if paths_changed {
            self.host = None;
            self.paths.clear();
        }
        let mut has_changed = paths_changed;
        for address in neighbours {
            has_changed |= self.reread_neighbour(address);
        }
        has_changed
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.notifications.as_fd())
    }
}
