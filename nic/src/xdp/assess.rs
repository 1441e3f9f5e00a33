//! Tells whether AF_XDP should work on an interface, and at what cost, without touching it.

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::bpf::Object;
use super::error::{Cause, XdpError};
use super::program::Variant;
use crate::host::Interface;

/// Devices whose frames arrive through other interfaces.
const STACKED_KINDS: [&str; 6] = ["bond", "bridge", "openvswitch", "team", "vlan", "vrf"];

/// Whether [`XdpPort::open`](super::XdpPort::open) should give a port that all frames reach.
///
/// It attaches nothing, since that resets many adapters. So it cannot see a queue that another
/// socket holds, or what the driver will refuse.
pub fn assess(interface: &Interface) -> Result<(), XdpError> {
    assess_for(Variant::Portable, interface).map_err(|cause| cause.on(interface))
}

/// As [`assess`], for a port that is to take connections over.
pub fn assess_takeover(interface: &Interface) -> Result<(), XdpError> {
    assess_for(Variant::Takeover, interface).map_err(|cause| cause.on(interface))
}

fn assess_for(variant: Variant, interface: &Interface) -> Result<(), Cause> {
    check_unstacked(interface)?;
    check_interface(interface)?;
    if variant == Variant::Takeover {
        check_for_takeover(interface)?;
    }
    load(variant, interface)?;
    if interface.has_xdp_program { Err(Cause::ProgramAttached) } else { Ok(()) }
}

/// What opening a port may do to the rest of the host, unless it is known to do nothing.
pub fn side_effects(interface: &Interface) -> Option<String> {
    let name = interface.name.escape_debug();
    (!is_unaffected(interface)).then(|| {
        format!(
            "xdp is about to attach to {name}, which may reset its link and leave its LRO off; in \
             zero-copy mode, stopping this process also stops the host's traffic there"
        )
    })
}

/// Whether the driver is known to take a program with no reset and no lasting change, and to copy,
/// so that the kernel's traffic never waits for our rings.
fn is_unaffected(interface: &Interface) -> bool {
    interface.kind.as_deref() == Some("veth")
}

pub(super) fn check_interface(interface: &Interface) -> Result<(), Cause> {
    match interface {
        Interface { is_loopback: true, .. } => Err(Cause::Loopback),
        Interface { is_ethernet: false, .. } => Err(Cause::NotEthernet),
        Interface { is_up: false, .. } => Err(Cause::Down),
        _ => Ok(()),
    }
}

fn check_unstacked(interface: &Interface) -> Result<(), Cause> {
    match interface.kind.clone().filter(|kind| STACKED_KINDS.contains(&kind.as_str())) {
        Some(kind) => Err(Cause::Stacked { kind }),
        None if interface.master.is_some() => Err(Cause::Member),
        None => Ok(()),
    }
}

pub(super) fn check_for_takeover(interface: &Interface) -> Result<(), Cause> {
    check_unstacked(interface)?;
    if is_unaffected(interface) { Ok(()) } else { Err(Cause::MayDisturb) }
}

/// By trying, since in a user namespace capabilities promise more than they give.
pub(super) fn check_privilege() -> Result<(), Cause> {
    let socket = socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None);
    socket.map(drop).map_err(|error| Cause::of("opening a socket", error.into()))
}

pub(super) fn load(variant: Variant, interface: &Interface) -> Result<Object, Cause> {
    check_privilege()?;
    variant.load(interface.index).map_err(|error| match (error.raw_os_error(), variant) {
        (Some(libc::EINVAL), Variant::Portable) => Cause::NoKernelSupport,
        (Some(libc::EINVAL | libc::ESRCH), _) => Cause::NoTakeoverSupport,
        _ => Cause::of("loading its program", error),
    })
}
