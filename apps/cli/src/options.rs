//! What the commands that open an endpoint share: its options, and addresses.

use std::net::SocketAddr;

use placewire::{Endpoint, EndpointBuilder};
pub use placewire_options::EndpointOptions;

use crate::failure::{Failure, Result};
use crate::output::note;

/// Opens an endpoint whose settings are the user's, so that a bad one is wrong usage.
pub fn open(builder: EndpointBuilder) -> Result<Endpoint> {
    let builder = builder.on_warning(|text| note(format_args!("placewire: warning: {text}")));
    builder.open().map_err(Failure::of_input)
}

/// Which end a command is: `ADDR`, or `--listen ADDR`.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Role {
    /// The listener to connect to: an IP address or a host name, with or without a port
    #[arg(value_name = "ADDR")]
    pub peer: Option<String>,

    /// Serve clients on this address until interrupted
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
}

impl Role {
    /// At least one. A client tries them all, and a listener takes the first.
    pub fn addresses(&self, default_port: u16) -> Result<Vec<SocketAddr>> {
        addresses(
            self.listen.as_ref().or(self.peer.as_ref()).map_or("", String::as_str),
            default_port,
        )
    }
}

/// Reads an address that the user typed, or all those of a name.
pub fn addresses(text: &str, default_port: u16) -> Result<Vec<SocketAddr>> {
    placewire::resolve_all(text, default_port).map_err(Failure::of_input)
}

/// Reads an address to listen on.
pub fn address(text: &str, default_port: u16) -> Result<SocketAddr> {
    placewire::resolve(text, default_port).map_err(Failure::of_input)
}
