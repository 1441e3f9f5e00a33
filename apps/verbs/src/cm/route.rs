//! Binding, and finding the local address that leads to a peer.

use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::{Duration, Instant};

use placewire::verbs::NextHopProbe;

use crate::abi::call::{Failure, INVALID, Result, guard, or_minus_one, require};
use crate::abi::object::Handle;
use crate::addresses::{CAddress, Reservation, link_of, locals, with_scope};
use crate::connection::outage;
use crate::objects::cm_channel::CmEvent;
use crate::objects::cm_id::{Id, IdState, Phase};
use crate::objects::registry::Resolution;
use crate::runtime;
use crate::sys::*;
use crate::timing::RESOLVE_TIMEOUT;

/// A peer that sends its link-local address sends its own interface's index with it, which means
/// nothing here. This puts in ours.
fn on_our_link(remote: SocketAddr, local: Option<SocketAddr>) -> Result<SocketAddr> {
    let Some(given) = link_of(remote) else { return Ok(remote) };
    if let Some(scope) = local.and_then(link_of).filter(|&scope| scope != 0) {
        return Ok(with_scope(remote, scope));
    }
    let links: Vec<_> = locals()?.iter().filter_map(|local| link_of(local.address)).collect();
    match links.first() {
        _ if links.contains(&given) => Ok(remote),
        Some(&only) if links.iter().all(|&link| link == only) => Ok(with_scope(remote, only)),
        _ => {
            let note =
                format!("{0} is link-local, so it needs an interface: {0}%eth0", remote.ip());
            Err(Failure::noted(libc::EINVAL, note))
        }
    }
}

/// The address that the kernel would send from, with port 0, and the peer's address in full.
pub(super) fn find_route(
    local: Option<SocketAddr>,
    mut remote: SocketAddr,
) -> Result<(SocketAddr, SocketAddr)> {
    let (any, loopback): (IpAddr, IpAddr) = if remote.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into())
    } else {
        (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into())
    };
    let mut from = local.filter(|local| !local.ip().is_unspecified()).unwrap_or((any, 0).into());
    if remote.ip().is_unspecified() {
        remote.set_ip(if from.ip() == any { loopback } else { from.ip() });
    }
    let remote = on_our_link(remote, local)?;
    from.set_port(0);
    let probe = UdpSocket::bind(from)?;
    probe.connect(remote)?;
    let mut source = probe.local_addr()?;
    source.set_port(0);
    Ok((source, remote))
}

impl Id {
    pub(super) fn bind(&self, state: &mut IdState, address: SocketAddr) -> Result {
        require(state.phase == Phase::New && state.local.is_none())?;
        let reservation = Reservation::new(on_our_link(address, None)?, state.bind_options)?;
        self.set_local(state, reservation.address);
        state.reservation = Some(reservation);
        Ok(())
    }

    pub(super) fn resolve_address(
        self: &Arc<Self>,
        source: Option<SocketAddr>,
        remote: SocketAddr,
        timeout: Duration,
    ) -> Result {
        let runtime = runtime::get()?;
        let (mut registry, mut state) = (runtime.registry(), self.state());
        require(state.phase == Phase::New)?;
        if let Some(source) = source.filter(|_| state.local.is_none()) {
            self.bind(&mut state, source)?;
        }
        match find_route(state.local, remote) {
            Ok(_) if outage::is_on() => self.on_resolved(&mut state, libc::ENETDOWN),
            Ok((mut source, remote)) => {
                if state.local.is_none() {
                    self.bind(&mut state, source)?;
                }
                source.set_port(state.local.map_or(0, |bound| bound.port()));
                self.set_remote(&mut state, remote);
                self.set_local(&mut state, source);
                if let Some(probe) = NextHopProbe::start(source, remote)? {
                    let (id, until) = (Arc::downgrade(self), Instant::now() + timeout);
                    registry.resolutions.push(Resolution { id, probe, until });
                    state.phase = Phase::Resolving;
                    runtime.wakeup.wake();
                } else {
                    self.on_resolved(&mut state, 0);
                }
            }
            Err(Failure { errno: errno @ (libc::ENETUNREACH | libc::EHOSTUNREACH), .. }) => {
                self.on_resolved(&mut state, errno);
            }
            Err(failure) => return Err(failure),
        }
        drop((state, registry));
        self.finish()
    }

    pub(super) fn resolve_route(&self) -> Result {
        let mut state = self.state();
        require(state.phase == Phase::AddressResolved)?;
        state.phase = Phase::RouteResolved;
        self.notify(&state, CmEvent::new(self, RDMA_CM_EVENT_ROUTE_RESOLVED, 0));
        drop(state);
        self.finish()
    }
}

pub extern "C" fn rdma_bind_addr(id: Handle<Id>, address: CAddress) -> c_int {
    or_minus_one("rdma_bind_addr", || {
        let id = id.get()?;
        id.bind(&mut id.state(), address.read()?.ok_or(Failure::plain(libc::EAFNOSUPPORT))?)
    })
}

pub extern "C" fn rdma_resolve_addr(
    id: Handle<Id>,
    source: CAddress,
    remote: CAddress,
    milliseconds: c_int,
) -> c_int {
    or_minus_one("rdma_resolve_addr", || {
        let timeout = if milliseconds > 0 {
            Duration::from_millis(milliseconds as u64)
        } else {
            RESOLVE_TIMEOUT
        };
        id.share()?.resolve_address(source.read()?, remote.read()?.ok_or(INVALID)?, timeout)
    })
}

pub extern "C" fn rdma_resolve_route(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_resolve_route", || id.get()?.resolve_route())
}

fn port_of(name: &str, address: impl FnOnce() -> Result<Option<SocketAddr>>) -> u16 {
    guard(name, address).ok().flatten().map_or(0, |address| address.port().to_be())
}

pub extern "C" fn rdma_get_src_port(id: Handle<Id>) -> u16 {
    port_of("rdma_get_src_port", || Ok(id.get()?.state().local))
}

pub extern "C" fn rdma_get_dst_port(id: Handle<Id>) -> u16 {
    port_of("rdma_get_dst_port", || Ok(id.get()?.state().remote))
}
