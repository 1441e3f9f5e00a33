//! The host's interfaces.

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
