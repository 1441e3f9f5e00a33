//! What an endpoint has chosen for its transports.

use std::net::SocketAddr;

use placewire_nic::Recorder;
use placewire_nic::host::Interface;

use super::warnings::Warnings;
use crate::{Subnet, Transport, tcp};

#[derive(Clone)]
pub(crate) struct NetworkSettings {
    pub(crate) transport: Transport,
    pub(crate) interface: Option<Interface>,
    pub(crate) allow: Vec<Subnet>,
    pub(crate) sctp_addresses: Vec<Subnet>,
    #[cfg_attr(not(feature = "xdp"), expect(dead_code))]
    pub(crate) busy_poll: bool,
    pub(crate) tcp: tcp::Settings,
    pub(crate) warnings: Warnings,
    pub(crate) recorder: Option<Recorder>,
}

impl NetworkSettings {
    /// The interface that a listener is kept to. No other host can reach one on loopback.
    pub(super) fn device_for(&self, local: SocketAddr) -> Option<&str> {
        self.interface.as_ref().filter(|_| !local.ip().is_loopback()).map(|named| &*named.name)
    }
}
