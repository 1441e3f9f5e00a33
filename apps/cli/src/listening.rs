//! What every listener does: say that it is ready, and tell of clients that it turned away.

use std::net::{IpAddr, SocketAddr};

use placewire::{Listener, TransportChoice};

use crate::failure::Result;
use crate::output::note;
use crate::stop::Stop;

/// Prints the line that scripts wait for. Signals are caught first, since one may follow at once.
pub fn announce(address: SocketAddr, transport: &TransportChoice) -> Result<Stop> {
    let stop = Stop::on_signals()?;
    note(format_args!("listening on {address} over {transport}"));
    Ok(stop)
}

/// Tells why the latest connection never became a request, if one failed since the last call.
pub fn note_failure(listener: &Listener) {
    if let Some(failure) = listener.take_failure() {
        note(failure);
    }
}

/// The addresses by which other hosts reach a listener on `listening`.
pub fn reachable(listening: IpAddr, interface: Option<&str>) -> Result<Vec<IpAddr>> {
    if !listening.is_unspecified() {
        return Ok(vec![listening]);
    }
    let mut interfaces = placewire::survey()?;
    interfaces.retain(|report| interface.is_none_or(|name| name.trim() == report.name));
    let suits = |address: &IpAddr| match address {
        IpAddr::V4(v4) => !v4.is_loopback(),
        IpAddr::V6(v6) => listening.is_ipv6() && !v6.is_loopback() && !v6.is_unicast_link_local(),
    };
    Ok(interfaces.into_iter().flat_map(|report| report.addresses).filter(suits).collect())
}
