//! Opening an AF_XDP port, or saying that this build has none.

pub(in crate::net) use backend::{assess, assess_takeover, open, side_effects};

#[cfg(feature = "xdp")]
mod backend {
    use placewire_nic::host::Interface;
    pub use placewire_nic::xdp::side_effects;
    use placewire_nic::xdp::{self, XdpError, XdpPort, XdpSettings};

    use crate::net::bypass::Attachment;
    use crate::{Error, Result, Transport};

    /// Whether XDP should work on the interface. It attaches nothing.
    pub fn assess(interface: &Interface) -> Result<()> {
        xdp::assess(interface).map_err(explain)
    }

    /// The same for `auto`, which takes connections over and must not disturb the host.
    pub fn assess_takeover(interface: &Interface) -> Result<()> {
        xdp::assess_takeover(interface).map_err(explain)
    }

    pub(in crate::net) fn open(
        interface: &Interface,
        takeover: bool,
        busy_poll: bool,
    ) -> Result<Attachment> {
        let settings = XdpSettings { takeover, busy_poll, ..XdpSettings::default() };
        let mut port = XdpPort::open(interface, &settings).map_err(explain)?;
        let (monitor, mode) = (port.take_monitor(), port.mode());
        Ok(Attachment {
            monitor,
            ..Attachment::new(Transport::Xdp, interface, Box::new(port), &mode)?
        })
    }

    fn explain(error: XdpError) -> Error {
        Error::new(crate::ErrorKind::of(error.kind()), error.to_string())
    }
}

#[cfg(not(feature = "xdp"))]
mod backend {
    use placewire_nic::host::Interface;

    use crate::net::bypass::Attachment;
    use crate::{Error, ErrorKind, Result};

    const MISSING: Error = Error::fixed(
        ErrorKind::Unsupported,
        "this build has no AF_XDP; build with the feature `xdp`",
    );

    pub fn assess(_: &Interface) -> Result<()> {
        Err(MISSING)
    }

    pub use assess as assess_takeover;

    pub fn side_effects(_: &Interface) -> Option<String> {
        None
    }

    pub(in crate::net) fn open(_: &Interface, _: bool, _: bool) -> Result<Attachment> {
        Err(MISSING)
    }
}
