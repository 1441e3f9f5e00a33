//! Opening an AF_XDP port, or saying that this build has none.

pub(super) use backend::{assess, open};

#[cfg(feature = "xdp")]
mod backend {
    use placewire_nic::Port;
    use placewire_nic::host::Interface;
    use placewire_nic::xdp::{self, XdpError, XdpPort, XdpSettings};

    use crate::{Error, Result};

    /// Whether XDP should work on the interface. It attaches nothing.
    pub fn assess(interface: &Interface) -> Result<()> {
        xdp::assess(interface).map_err(explain)
    }

    /// Returns the port and its mode. `cautious` refuses wherever frames might not reach us.
    pub fn open(
        interface: &Interface,
        cautious: bool,
        busy_poll: bool,
    ) -> Result<(Box<dyn Port>, String)> {
        let settings = XdpSettings { cautious, busy_poll, ..XdpSettings::default() };
        let port = XdpPort::open(interface, &settings).map_err(explain)?;
        let mode = port.mode();
        Ok((Box::new(port), mode))
    }

    fn explain(error: XdpError) -> Error {
        Error::new(crate::ErrorKind::of(error.kind()), error.to_string())
    }
}

#[cfg(not(feature = "xdp"))]
mod backend {
    use placewire_nic::Port;
    use placewire_nic::host::Interface;

    use crate::{Error, ErrorKind, Result};

    const MISSING: Error = Error::fixed(
        ErrorKind::Unsupported,
        "this build has no AF_XDP; build with the feature `xdp`",
    );

    pub fn assess(_: &Interface) -> Result<()> {
        Err(MISSING)
    }

    pub fn open(_: &Interface, _: bool, _: bool) -> Result<(Box<dyn Port>, String)> {
        Err(MISSING)
    }
}
