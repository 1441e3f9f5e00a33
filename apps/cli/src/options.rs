//! The options of every command that opens an endpoint.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use placewire::{Endpoint, EndpointBuilder, Subnet, Transport};

use crate::failure::{Failure, Result};
use crate::units;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Endpoint options")]
pub struct EndpointOptions {
    /// auto (xdp where it can be had, else kernel), xdp, dpdk or kernel
    #[arg(long, env = "PLACEWIRE_TRANSPORT", value_name = "NAME", default_value = "auto")]
    pub transport: Transport,

    /// The interface to use [default: the one that the address routes through]
    #[arg(long, env = "PLACEWIRE_INTERFACE", value_name = "NAME")]
    pub interface: Option<String>,

    /// Listeners refuse all other peers; repeat it, or separate with commas
    #[arg(long, env = "PLACEWIRE_ALLOW", value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Subnet>,

    /// Do not ask for the MPA CRC; it is off only if neither end asks
    #[arg(long, env = "PLACEWIRE_NO_CRC", value_parser = units::switch)]
    pub no_crc: bool,

    /// Ask the peer for MPA markers
    #[arg(long, env = "PLACEWIRE_MARKERS", value_parser = units::switch)]
    pub markers: bool,

    /// The MPA revision to connect with; 2 falls back to 1
    #[arg(long, env = "PLACEWIRE_MPA_REVISION", value_name = "1|2", default_value = "2")]
    #[arg(value_parser = |text: &str| units::count(text, 1..=2).map(|revision| revision as u8))]
    pub mpa_revision: u8,

    /// Seconds allowed for connecting, and for a peer that has stopped answering
    #[arg(long, env = "PLACEWIRE_TIMEOUT", value_name = "S", default_value = "10")]
    #[arg(value_parser = units::seconds, allow_negative_numbers = true)]
    pub timeout: Duration,

    /// Ask AF_XDP for preferred busy polling, which is meant for real adapters
    #[arg(long, env = "PLACEWIRE_BUSY_POLL", value_parser = units::switch)]
    pub busy_poll: bool,

    /// Use the DPDK port that these arguments name
    #[arg(long, env = "PLACEWIRE_DPDK", value_name = "EAL ARGS", allow_hyphen_values = true)]
    pub dpdk: Option<String>,

    /// The address to give the DPDK port
    #[arg(long, env = "PLACEWIRE_ADDRESS", value_name = "CIDR", requires = "dpdk")]
    pub address: Option<Subnet>,

    /// The gateway to give the DPDK port
    #[arg(long, env = "PLACEWIRE_GATEWAY", value_name = "IP", requires = "dpdk")]
    #[arg(value_parser = |text: &str| text.trim().parse::<IpAddr>())]
    pub gateway: Option<IpAddr>,

    /// The MTU to give the DPDK port
    #[arg(long, env = "PLACEWIRE_MTU", value_name = "BYTES", requires = "dpdk")]
    #[arg(value_parser = |text: &str| units::count(text, 68..=65_535))]
    pub mtu: Option<usize>,
}

impl EndpointOptions {
    /// Opens an endpoint with these options, and whatever the command adds to them.
    pub fn open(
        &self,
        adjust: impl FnOnce(EndpointBuilder) -> EndpointBuilder,
    ) -> Result<Endpoint> {
        let mut builder = Endpoint::builder()
            .transport(self.transport)
            .crc(!self.no_crc)
            .markers(self.markers)
            .mpa_revision(self.mpa_revision)
            .timeout(self.timeout)
            .busy_poll(self.busy_poll);
        if let Some(interface) = &self.interface {
            builder = builder.interface(interface.trim());
        }
        builder = self.allow.iter().copied().fold(builder, EndpointBuilder::allow);
        adjust(self.add_dpdk(builder)?).open().map_err(Failure::of_input)
    }

    fn add_dpdk(&self, builder: EndpointBuilder) -> Result<EndpointBuilder> {
        let Some(arguments) = &self.dpdk else { return Ok(builder) };
        let mut dpdk = placewire::Dpdk::new(arguments);
        dpdk = self.address.into_iter().fold(dpdk, placewire::Dpdk::address);
        dpdk = self.gateway.into_iter().fold(dpdk, placewire::Dpdk::gateway);
        dpdk = self.mtu.into_iter().fold(dpdk, placewire::Dpdk::mtu);
        Ok(builder.dpdk(dpdk))
    }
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
    pub fn address(&self, default_port: u16) -> Result<SocketAddr> {
        address(
            self.listen.as_ref().or(self.peer.as_ref()).map_or("", String::as_str),
            default_port,
        )
    }
}

/// Reads an address that the user typed.
pub fn address(text: &str, default_port: u16) -> Result<SocketAddr> {
    placewire::resolve(text, default_port).map_err(Failure::of_input)
}
