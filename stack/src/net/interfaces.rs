//! The host's interfaces.

use std::net::SocketAddr;

use placewire_nic::host::{self, Interface};

use crate::{Error, ErrorKind, Result};

pub(super) fn assess_ip(interface: &Interface) -> Result<()> {
    let name = &interface.name;
    let text = if !interface.is_up {
        format!("{name} is down; run `ip link set {name} up`")
    } else if interface.addresses.is_empty() {
        format!("{name} has no address; run `ip address add ADDRESS/PREFIX dev {name}`")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::AddressNotAvailable, text))
}

pub(super) fn interfaces() -> Result<Vec<Interface>> {
    host::interfaces().map_err(|error| Error::system("list the interfaces", error))
}

pub(super) fn interface_at(index: u32) -> Result<Interface> {
    host::interface(index).map_err(|error| Error::system("read the interface", error))
}

pub(crate) fn interface_named(name: &str) -> Result<Interface> {
    let mut all = interfaces()?;
    if let Some(at) = all.iter().position(|interface| interface.name == name.trim()) {
        return Ok(all.swap_remove(at));
    }
    let names = all.iter().map(|interface| interface.name.as_str()).collect::<Vec<_>>().join(", ");
    Err(Error::invalid(format!("no interface is named {name:?}; this host has {names}")))
}

/// The index of the interface that a link-local address names. Otherwise 0.
pub(super) fn scope_of(address: SocketAddr) -> u32 {
    if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 }
}

/// The index of the interface that has this address.
pub(super) fn owner_of(local: SocketAddr) -> Result<u32> {
    if let scope @ 1.. = scope_of(local) {
        return Ok(scope);
    }
    let owns = |interface: &Interface| {
        interface.addresses.contains(&local.ip())
            || interface.is_loopback && local.ip().is_loopback()
    };
    let missing = || {
        Error::new(
            ErrorKind::AddressNotAvailable,
            format!("no interface has the address {}", local.ip()),
        )
    };
    Ok(interfaces()?.into_iter().find(owns).ok_or_else(missing)?.index)
}
