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
            let port =
                XdpPort::open(interface, &prepare_xdp(settings, interface)?).map_err(explain)?;
            let mode = port.mode();
            Attachment::new(Transport::Xdp, interface, Box::new(port), &mode)
        }
        _ => Err(NO_BPF),
    }
}

#[cfg(feature = "xdp")]
fn prepare_xdp(settings: &NetworkSettings, interface: &Interface) -> Result<XdpSettings> {
    assess(Transport::Xdp, interface)?;
    let xdp = XdpSettings { busy_poll: settings.busy_poll, ..XdpSettings::default() };
    xdp::warnings(interface, &xdp).into_iter().for_each(|warning| settings.warnings.say(warning));
    Ok(xdp)
}

/// Deals the interface's queues out to so many engines.
#[cfg(feature = "xdp")]
pub(in crate::net) fn share_xdp(
    settings: &NetworkSettings,
    interface: &Interface,
    engines: usize,
) -> Result<Vec<Attachment>> {
    let engines = std::num::NonZero::new(engines as u32).expect("an endpoint has an engine");
    let ports = XdpPort::open_for_engines(interface, &prepare_xdp(settings, interface)?, engines)
        .map_err(explain)?;
    let modes = Vec::from_iter(ports.iter().map(XdpPort::mode));
    let ports = placewire_nic::share(ports.into_iter().map(|port| Box::new(port) as _).collect())
        .map_err(|error| Error::system("share the queues", error))?;
    let attachment = |(port, mode): (_, String)| {
        Attachment::new(Transport::Xdp, interface, Box::new(port), &mode)
    };
    ports.into_iter().zip(modes).map(attachment).collect()
}

#[cfg(not(feature = "xdp"))]
pub(in crate::net) fn share_xdp(
    _: &NetworkSettings,
    _: &Interface,
    _: usize,
) -> Result<Vec<Attachment>> {
    Err(NO_BPF)
}

fn explain(error: PortError) -> Error {
    Error::new(ErrorKind::of(error.kind()), error.to_string())
}
