//! Our own TCP on one interface.

use placewire_nic::host::{HostRoutes, Interface};
use placewire_nic::{Port, Routes};

use super::{NetworkSettings, Transport, TransportChoice};
use crate::toe::Toe;
use crate::{Error, Result};

pub(super) struct Bypass {
    pub(super) toe: Toe,
    pub(super) interface: u32,
    pub(super) choice: TransportChoice,
}

/// What a TOE runs on.
pub(super) struct Attachment {
    pub(super) port: Box<dyn Port>,
    pub(super) routes: Box<dyn Routes>,
    pub(super) interface: u32,
    pub(super) choice: TransportChoice,
}

impl Attachment {
    pub(super) fn xdp(interface: &Interface, settings: &NetworkSettings) -> Result<Self> {
        let (port, mode) = open_xdp(interface, settings)?;
        let routes = HostRoutes::open(interface.index).map_err(|error| {
            Error::system(format_args!("follow the routes of {}", interface.name), error)
        })?;
        let choice = TransportChoice::new(Transport::Xdp, format!("{}, {mode}", interface.name));
        Ok(Self { port, routes: Box::new(routes), interface: interface.index, choice })
    }
}

#[cfg(feature = "xdp")]
mod backend {
    use placewire_nic::xdp::{self, XdpError, XdpPort, XdpSettings};

    use super::*;

    /// Whether XDP should work on the interface. It attaches nothing.
    pub(in crate::transport) fn assess_xdp(interface: &Interface) -> Result<()> {
        xdp::assess(interface).map_err(explain)
    }

    pub(super) fn open_xdp(
        interface: &Interface,
        settings: &NetworkSettings,
    ) -> Result<(Box<dyn Port>, String)> {
        let cautious = settings.transport == Transport::Auto;
        let settings =
            XdpSettings { cautious, busy_poll: settings.busy_poll, ..XdpSettings::default() };
        let port = XdpPort::open(interface, &settings).map_err(explain)?;
        let mode = port.mode();
        Ok((Box::new(port), mode))
    }

    fn explain(error: XdpError) -> Error {
        Error::new(error.kind().into(), error.to_string())
    }
}

#[cfg(not(feature = "xdp"))]
mod backend {
    use super::*;

    const MISSING: Error = Error::fixed(
        crate::ErrorKind::Unsupported,
        "this build has no AF_XDP; build with the feature `xdp`",
    );

    pub(in crate::transport) fn assess_xdp(_: &Interface) -> Result<()> {
        Err(MISSING)
    }

    pub(super) fn open_xdp(_: &Interface, _: &NetworkSettings) -> Result<(Box<dyn Port>, String)> {
        Err(MISSING)
    }
}

pub(super) use backend::assess_xdp;
use backend::open_xdp;
