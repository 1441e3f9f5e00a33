//! `placewire ping`: the protocol of rdma-core's `rping`, in both roles.
//!
//! In each ping the client names a source, which the listener Reads, and then a sink, which the
//! listener Writes the same bytes to. The listener answers each of the two with a go-ahead.

mod client;
mod listener;
mod wire;

use self::wire::MAX_SIZE;
use crate::failure::{Failure, Result};
use crate::options::{self, EndpointOptions, Role};
use crate::{listening, units};

const DEFAULT_PORT: u16 = 7174;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    role: Role,

    /// How many pings to send; 0 goes on until interrupted
    #[arg(long, value_name = "N", default_value = "5", conflicts_with = "listen")]
    #[arg(value_parser = |text: &str| units::count(text, 0..=usize::MAX))]
    #[arg(allow_negative_numbers = true)]
    count: usize,

    /// The size of a ping, up to 65535; an rping server needs its -S to be at least as large
    #[arg(long, default_value = "64", conflicts_with = "listen", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| units::size(text, 1..=MAX_SIZE))]
    size: usize,

    #[command(flatten)]
    endpoint: EndpointOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let addresses = arguments.role.addresses(DEFAULT_PORT)?;
    if arguments.role.listen.is_none() {
        // The background thread keeps the connection alive while standard output blocks.
        let endpoint = options::open(arguments.endpoint.builder())?;
        let Arguments { count, size, .. } = *arguments;
        return client::run(&endpoint, &addresses, count, size, arguments.endpoint.timeout);
    }
    let builder = arguments.endpoint.builder().background(false);
    let endpoint = options::open(builder.max_connections(listener::MAX_CLIENTS))?;
    let listener = endpoint.listen(addresses[0]).map_err(Failure::of_input)?;
    let stop = listening::announce(listener.address(), listener.transport())?;
    listener::serve(&endpoint, &listener, &stop)
}
