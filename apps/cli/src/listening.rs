//! What every listener does: say that it is ready, and tell of clients that it turned away.

use std::net::SocketAddr;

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
