//! Opening the port that a transport has on an interface of the kernel's.

use placewire_nic::PortError;
use placewire_nic::host::Interface;
use placewire_nic::packet::{self, PacketPort};
#[cfg(feature = "xdp")]
use placewire_nic::xdp::{self, XdpPort, XdpSettings};

use super::Attachment;
use crate::net::settings::NetworkSettings;
use crate::{Error, ErrorKind, Result, Transport};

const NO_BPF: Error = Error::fixed(
    ErrorKind::Unsupported,
    "this build has no AF_XDP and no BPF; build with the feature `xdp`",
);

/// Whether the transport's port should work on the interface. It attaches nothing.
pub(in crate::net) fn assess(transport: Transport, interface: &Interface) -> Result<()> {
    match transport {
        Transport::Packet => packet::assess(interface).map_err(explain),
        #[cfg(feature = "xdp")]
        Transport::Auto => packet::assess_takeover(interface).map_err(explain),
        #[cfg(feature = "xdp")]
        Transport::Xdp => xdp::assess(interface).map_err(explain),
        _ => Err(NO_BPF),
    }
}

pub(in crate::net) fn open(
    settings: &NetworkSettings,
    interface: &Interface,
) -> Result<Attachment> {
    let of_packet =
        |port| Attachment::new(Transport::Packet, interface, Box::new(port), "large frames");
    match settings.transport {
        Transport::Packet => of_packet(PacketPort::open(interface).map_err(explain)?),
        #[cfg(feature = "xdp")]
        Transport::Auto => {
            let (port, monitor) = PacketPort::open_for_takeover(interface).map_err(explain)?;
            Ok(Attachment { monitor: Some(monitor), ..of_packet(port)? })
        }
        #[cfg(feature = "xdp")]
        Transport::Xdp => {
            assess(Transport::Xdp, interface)?;
            if let Some(effects) = xdp::side_effects(interface) {
                settings.warnings.say(effects);
            }
            let settings = XdpSettings { busy_poll: settings.busy_poll, ..XdpSettings::default() };
            let port = XdpPort::open(interface, &settings).map_err(explain)?;
            let mode = port.mode();
            Attachment::new(Transport::Xdp, interface, Box::new(port), &mode)
        }
        _ => Err(NO_BPF),
    }
}

fn explain(error: PortError) -> Error {
    Error::new(ErrorKind::of(error.kind()), error.to_string())
}
