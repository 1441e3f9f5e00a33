//! Tells whether AF_XDP should work on an interface, and at what cost, without touching it.

use std::fs;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::thread::{CapabilitySet, capabilities};

use super::program::Variant;
use super::settings::{Config, XdpSettings};
use crate::bpf::Object;
use crate::host::Interface;
use crate::port::error::{
    Cause, PortError, Usage, check_interface, check_unstacked, locked_memory_limit,
};

/// Whether [`XdpPort::open`](super::XdpPort::open) should give a port that all frames reach.
///
/// It attaches nothing, since that resets many adapters. So it cannot see a queue that another
/// socket holds, or what the driver will refuse.
pub fn assess(interface: &Interface) -> Result<(), PortError> {
    let checks = || {
        check_unstacked(interface)?;
        check_interface(interface)?;
        load(Variant::Portable, interface)?;
        check_locked_memory(interface)?;
        if interface.has_xdp_program { Err(Cause::ProgramAttached) } else { Ok(()) }
    };
    checks().map_err(|cause| cause.on(interface, Usage::Xdp))
}

/// What opening a port may do to the rest of the host, and what would not work as asked. A veth takes
/// a program with no reset and no lasting change.
pub fn warnings(interface: &Interface, settings: &XdpSettings) -> Vec<String> {
    let name = interface.name.escape_debug();
    let mut warnings = Vec::from_iter((!interface.is_veth()).then(|| {
        format!(
            "xdp is about to attach to {name}, which may reset its link; a process that is killed \
             may leave its LRO off"
        )
    }));
    // /sys may show another network namespace than ours.
    let read = |file| fs::read_to_string(format!("/sys/class/net/{}/{file}", interface.name)).ok();
    let is_ours = read("ifindex") == Some(format!("{}\n", interface.index));
    let is_unset = |file| read(file).is_some_and(|value| value == "0\n");
    if settings.busy_poll
        && interface.kind.is_none()
        && is_ours
        && ["napi_defer_hard_irqs", "gro_flush_timeout"].into_iter().any(is_unset)
    {
        warnings.push(format!(
            "busy polling gains nothing while {name} interrupts: in /sys/class/net/{name}, write 2 \
             to napi_defer_hard_irqs and 200000 to gro_flush_timeout"
        ));
    }
    warnings
}

/// Against the whole limit. What the user's other processes hold of it cannot be seen.
fn check_locked_memory(interface: &Interface) -> Result<(), Cause> {
    let needed = Config::new(interface, &XdpSettings::default(), 1)?.locked_memory();
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    let fits = is_exempt || needed as u64 <= locked_memory_limit();
    if fits { Ok(()) } else { Err(Cause::LockedMemory { needed }) }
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
