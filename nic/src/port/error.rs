//! Why a port on an interface cannot be had, and what to do about it.
#![cfg_attr(not(feature = "xdp"), allow(dead_code))]

use std::io::{self, ErrorKind};

use rustix::process::{Resource, getrlimit};

use crate::host::Interface;

/// Why a port does not work on an interface. It displays as one sentence with the cause and cure.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct PortError {
    kind: ErrorKind,
    message: String,
}

impl PortError {
    /// The nearest kind of I/O error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// Devices whose frames arrive through other interfaces.
const STACKED_KINDS: [&str; 6] = ["bond", "bridge", "openvswitch", "team", "vlan", "vrf"];

/// What the interface was wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Xdp,
    Packet,
    Takeover,
}

#[derive(Debug)]
pub(crate) enum Cause {
    NoPrivilege,
    NoKernelSupport,
    NoTakeoverSupport,
    Loopback,
    NotEthernet,
    Down,
    Gone,
    Stacked { kind: String },
    Member,
    Obstacle(String),
    FewQueues { engines: u32 },
    ManyPrograms,
    ProgramAttached,
    QueueBusy { queue: u32 },
    LockedMemory { needed: usize },
    MtuTooLarge { mtu: usize },
    RingSize { size: u32 },
    Failed { step: &'static str, error: io::Error },
}

pub(crate) fn check_interface(interface: &Interface) -> Result<(), Cause> {
    match interface {
        Interface { is_loopback: true, .. } => Err(Cause::Loopback),
        Interface { is_ethernet: false, .. } => Err(Cause::NotEthernet),
        Interface { is_up: false, .. } => Err(Cause::Down),
        _ => Ok(()),
    }
}

pub(crate) fn check_unstacked(interface: &Interface) -> Result<(), Cause> {
    match interface.kind.clone().filter(|kind| STACKED_KINDS.contains(&kind.as_str())) {
        Some(kind) => Err(Cause::Stacked { kind }),
        None if interface.master.is_some() => Err(Cause::Member),
        None => Ok(()),
    }
}

pub(crate) fn inherited() -> io::Error {
    let why = "a port belongs to the process that opened it, not to a forked child";
    io::Error::new(ErrorKind::ResourceBusy, why)
}

pub(crate) fn locked_memory_limit() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
}

impl Cause {
    /// Explains the errors that mean the same at every `step`.
    pub fn of(step: &'static str, error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => Self::NoPrivilege,
            Some(libc::EAFNOSUPPORT | libc::ENOSYS) => Self::NoKernelSupport,
            Some(libc::ENETDOWN) => Self::Down,
            Some(libc::ENODEV) => Self::Gone,
            None if error.kind() == ErrorKind::NotFound => Self::Gone,
            _ => Self::Failed { step, error },
        }
    }

    /// Whether a port that has just closed could be the cause.
    pub fn is_transient(&self) -> bool {
        match *self {
            Self::ProgramAttached | Self::QueueBusy { .. } => true,
            Self::LockedMemory { needed } => needed as u64 <= locked_memory_limit(),
            _ => false,
        }
    }

    pub fn on(self, interface: &Interface, usage: Usage) -> PortError {
        let (port, capabilities) = match usage {
            Usage::Xdp => {
                ("xdp", "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF, CAP_PERFMON and CAP_IPC_LOCK")
            }
            Usage::Packet => ("packet", "CAP_NET_ADMIN and CAP_NET_RAW"),
            Usage::Takeover => ("packet", "CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF and CAP_PERFMON"),
        };
        const FALL_BACK: &str = "use the kernel transport";
        let name = interface.name.escape_debug();
        let kind = match &self {
            Self::NoPrivilege => ErrorKind::PermissionDenied,
            Self::Down => ErrorKind::NetworkDown,
            Self::Gone => ErrorKind::NotFound,
            Self::ProgramAttached | Self::QueueBusy { .. } => ErrorKind::ResourceBusy,
            Self::LockedMemory { .. } => ErrorKind::OutOfMemory,
            Self::RingSize { .. } | Self::FewQueues { .. } => ErrorKind::InvalidInput,
            Self::Failed { error, .. } => error.kind(),
            _ => ErrorKind::Unsupported,
        };
        let message = match self {
            Self::NoPrivilege => {
                format!("{port} needs privilege: run as root, or grant {capabilities}")
            }
            Self::NoKernelSupport if usage == Usage::Xdp => format!(
                "this kernel lacks AF_XDP: use Linux 5.18 or later with CONFIG_XDP_SOCKETS, or \
                 {FALL_BACK}"
            ),
            Self::NoKernelSupport => format!("this kernel lacks packet sockets: {FALL_BACK}"),
            Self::NoTakeoverSupport => {
                "taking a connection over from the kernel needs Linux 6.6 or later with BPF: \
                 upgrade it, or ask for packet by name"
                    .into()
            }
            Self::Loopback => {
                format!(
                    "{name} is the loopback interface, which {port} does not serve: {FALL_BACK}"
                )
            }
            Self::NotEthernet => format!("{name} is not an Ethernet interface: {FALL_BACK}"),
            Self::Down => format!("{name} is down: bring it up with `ip link set {name} up`"),
            Self::Gone => format!("the interface {name} is gone: choose another"),
            Self::Stacked { kind } => format!(
                "{name} is a {kind} device, where frames might not reach {port}: name no \
                 transport, or packet"
            ),
            Self::Member => format!(
                "{name} is a member of a bond, a bridge or a like device, so frames might arrive \
                 another way: use a plain Ethernet interface, or {FALL_BACK}"
            ),
            Self::Obstacle(obstacle) => obstacle,
            Self::FewQueues { engines } => format!(
                "xdp needs a queue for each of {engines} engines, and {name} has {}: run `ethtool \
                 -L {name} combined {engines}`",
                interface.receive_queues
            ),
            Self::ManyPrograms => format!(
                "{name} has 48 programs already, as of so many processes: ask for packet by name"
            ),
            Self::ProgramAttached => format!(
                "{name} is busy with another XDP program, perhaps another placewire's: stop its \
                 owner, or {FALL_BACK}"
            ),
            Self::QueueBusy { queue } => format!(
                "queue {queue} of {name} is busy with another AF_XDP socket: stop its owner, or \
                 {FALL_BACK}"
            ),
            Self::LockedMemory { needed } => format!(
                "xdp on {name} needs {} KiB of locked memory, and this user's processes share a \
                 limit of {} KiB: raise it with `ulimit -l`, or grant CAP_IPC_LOCK",
                needed >> 10,
                locked_memory_limit() >> 10,
            ),
            Self::MtuTooLarge { mtu } => format!(
                "the MTU of {name}, {mtu}, is too large for AF_XDP before Linux 6.6: lower it to \
                 3000, or {FALL_BACK}"
            ),
            Self::RingSize { size } => format!(
                "an xdp ring cannot have {size} entries: choose a power of two from 64 to 32768"
            ),
            Self::Failed { step, error } => {
                format!("{port} on {name} failed while {step} ({error}): {FALL_BACK}")
            }
        };
        PortError { kind, message }
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::of("setting it up", error)
    }
}
