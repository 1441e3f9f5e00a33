//! Starting the guest and its servers.

use std::net::SocketAddr;

use lab::{Bridge, Guest};

pub fn boot(net: &Bridge) -> Guest {
    let guest = Guest::boot(net);
    // Each program loads every provider that is listed, which takes long under emulation.
    guest.run("find /etc/libibverbs.d -type f ! -name siw.driver -delete").success();
    guest
}

/// Starts `command`, which ends with its option for an address, and waits until it listens.
pub fn start_server(guest: &Guest, command: &str, address: impl Into<SocketAddr>) -> SocketAddr {
    let address = address.into();
    guest.spawn(&format!("{command} {} -p {}", address.ip(), address.port()));
    guest.wait_for_listener(address.port());
    address
}
