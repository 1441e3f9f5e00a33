//! Tells whether AF_XDP should work on an interface, and at what cost, without touching it.

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::program::Variant;
use crate::bpf::Object;
use crate::host::Interface;
use crate::port::error::{Cause, PortError, Usage, check_interface, check_unstacked};

/// Whether [`XdpPort::open`](super::XdpPort::open) should give a port that all frames reach.
///
/// It attaches nothing, since that resets many adapters. So it cannot see a queue that another
/// socket holds, or what the driver will refuse.
pub fn assess(interface: &Interface) -> Result<(), PortError> {
    let checks = || {
        check_unstacked(interface)?;
        check_interface(interface)?;
        load(Variant::Portable, interface)?;
        if interface.has_xdp_program { Err(Cause::ProgramAttached) } else { Ok(()) }
    };
    checks().map_err(|cause| cause.on(interface, Usage::Xdp))
}

/// What opening a port may do to the rest of the host. A veth takes a program with no reset and no
/// lasting change, and copies, so that the kernel's traffic never waits for our rings.
pub fn side_effects(interface: &Interface) -> Option<String> {
    let name = interface.name.escape_debug();
    (!interface.is_veth()).then(|| {
        format!(
            "xdp is about to attach to {name}, which may reset its link and leave its LRO off; in \
             zero-copy mode, stopping this process also stops the host's traffic there"
        )
    })
}

/// By trying, since in a user namespace capabilities promise more than they give.
fn check_privilege() -> Result<(), Cause> {
    let socket = socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None);
    socket.map(drop).map_err(|error| Cause::of("opening a socket", error.into()))
}

pub(super) fn load(variant: Variant, interface: &Interface) -> Result<Object, Cause> {
    check_privilege()?;
    variant.load(interface.index).map_err(|error| match (error.raw_os_error(), variant) {
        (Some(libc::EINVAL), Variant::Portable) => Cause::NoKernelSupport,
        _ => Cause::of("loading its program", error),
    })
}
