//! The ways to the wire, and the choice among them.

mod address;
mod advice;
mod bypass;
mod channel;
mod connect;
mod dispatch;
mod interfaces;
mod kernel;
mod listen;
mod local;
mod network;
mod pcap;
mod poller;
mod port_mapper;
mod sctp;
mod select;
mod settings;
pub(crate) mod shm;
mod siblings;
mod survey;
mod takeover;
mod timing;
pub(crate) mod warnings;

#[cfg(feature = "tokio")]
pub(crate) use address::{Host, look_up, parse_address};
pub use address::{Subnet, resolve, resolve_all, try_addresses};
pub use bypass::Dpdk;
pub(crate) use channel::{Channel, Families, Origin, Service, Signal};
pub(crate) use interfaces::interface_named;
pub(crate) use kernel::mptcp::assess as assess_mptcp;
pub(crate) use network::Network;
pub(crate) use pcap::record_to;
pub(crate) use port_mapper::PortQuery;
pub(crate) use sctp::assess as assess_sctp;
pub(crate) use settings::NetworkSettings;
pub use survey::{InterfaceReport, survey};
