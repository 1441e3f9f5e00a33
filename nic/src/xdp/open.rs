//! Binds the queues and attaches the program, in the best mode that the driver has.

use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use placewire_sys::fork::Private;
use xsk_rs::config::BindFlags;

use super::assess;
use super::program::{Mode, Program, Variant, attach_vetting};
use super::receive::{Queue, Receiver};
use super::settings::Config;
use super::socket::{Rings, Socket};
use super::transmit::Transmitter;
use crate::bpf::Object;
use crate::host::{self, Interface};
use crate::port::error::Cause;
use crate::timing::{POLL_INTERVAL, XDP_DETACH_TIMEOUT, XDP_UNBIND_TIMEOUT};

fn retry_while_busy<T>(
    timeout: Duration,
    mut attempt: impl FnMut() -> Result<T, Cause>,
) -> Result<T, Cause> {
    let deadline = Instant::now() + timeout;
    loop {
        let is_last = Instant::now() >= deadline;
        match attempt() {
            Err(cause) if cause.is_transient() && !is_last => thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}

/// The interface as it is now, provided that no program is attached to it.
pub(super) fn unattached_interface(index: u32) -> Result<Interface, Cause> {
    retry_while_busy(XDP_DETACH_TIMEOUT, || match host::interface(index)? {
        interface if interface.has_xdp_program => Err(Cause::ProgramAttached),
        interface => Ok(interface),
    })
}

/// The sockets of an interface, and the link that feeds them.
pub(super) struct Attachment {
    /// First, so that the kernel has its traffic back before the sockets close.
    _link: Private<OwnedFd>,
    _vetting: Option<Private<OwnedFd>>,
    pub program: Program,
    pub mode: Mode,
    pub transmitter: Transmitter,
    pub receiver: Receiver,
}

/// Tries zero-copy, then copying in native mode, then generic mode.
pub(super) fn attach(interface: &Interface, config: Config) -> Result<(Object, Attachment), Cause> {
    let load = |variant| assess::load(variant, interface);
    let (mut receiver, mut transmitter) = bind_queues(interface, config, true)?;
    // Multi-buffer came with the same kernel as the hook that vets.
    let takes_large_frames = receiver.queues[0].socket.flags.contains(BindFlags::XDP_USE_SG);
    let generic = if takes_large_frames { Variant::VetsPeers } else { Variant::Portable };
    let (mut object, mut mode) = match takes_large_frames && prefers_generic(interface, config)? {
        true => (load(generic)?, Mode::Generic),
        false => (load(Variant::ReadsVlanTags).or_else(|_| load(Variant::Portable))?, Mode::Native),
    };
    loop {
        let program = Program::of(&object)?;
        let vets = mode == Mode::Generic && takes_large_frames;
        let _vetting =
            vets.then(|| Private::open(|| attach_vetting(&object, interface.index))).transpose()?;
        match link(&program, interface, &receiver.queues, mode) {
            Ok(_link) => {
                return Ok((
                    object,
                    Attachment { _link, _vetting, program, mode, transmitter, receiver },
                ));
            }
            // A driver may bind without copying and yet refuse the program, as for its MTU.
            Err(Cause::Failed { .. }) if receiver.queues[0].socket.is_zero_copy() => {
                drop((transmitter, receiver));
                (receiver, transmitter) = bind_queues(interface, config, false)?;
            }
            Err(Cause::Failed { .. }) if mode == Mode::Native => {
                (object, mode) = (load(generic)?, Mode::Generic);
            }
            Err(cause) => return Err(cause),
        }
    }
}

/// Native mode makes a veth's peer cut its large frames up. But generic mode cannot be busy polled,
/// drops frames above 64 KiB, and would take an open connection's segments from any VLAN.
fn prefers_generic(interface: &Interface, config: Config) -> Result<bool, Cause> {
    let is_vlan = |other: &Interface| other.kind.as_deref() == Some("vlan");
    Ok(interface.is_veth()
        && !interface.has_big_tcp
        && !config.busy_poll
        && !host::interfaces()?.iter().any(is_vlan))
}

fn bind_queues(
    interface: &Interface,
    config: Config,
    try_zero_copy: bool,
) -> Result<(Receiver, Transmitter), Cause> {
    let is_jumbo = config.max_frame > config.chunk_data;
    let mut zero_copy = BindFlags::XDP_ZEROCOPY | BindFlags::XDP_USE_NEED_WAKEUP;
    zero_copy.set(BindFlags::XDP_USE_SG, is_jumbo);
    let modes = [zero_copy, BindFlags::XDP_COPY | BindFlags::XDP_USE_SG, BindFlags::XDP_COPY];
    let open = |queue, try_zero_copy: bool| {
        let modes = &modes[usize::from(!try_zero_copy)..];
        retry_while_busy(XDP_UNBIND_TIMEOUT, || Socket::open(&config, queue, modes))
    };

    let (socket, Rings { tx, fill, completion, mut chunks }) = open(0, try_zero_copy)?;
    if is_jumbo && !socket.flags.contains(BindFlags::XDP_USE_SG) {
        return Err(Cause::MtuTooLarge { mtu: interface.mtu });
    }
    let (is_zero_copy, for_sending) = (socket.is_zero_copy(), chunks.split_off(config.ring));
    let mut receiver = Receiver::new(Queue::new(config, socket, fill, chunks));
    let first = &receiver.queues[0].socket;
    let transmitter = Transmitter::open(config, first, (tx, completion), for_sending)?;
    for queue in 1..config.queues {
        // Some drivers have zero-copy on only part of their queues.
        match open(queue, is_zero_copy) {
            Ok((socket, Rings { fill, chunks, .. })) => {
                receiver.queues.push(Queue::new(config, socket, fill, chunks));
            }
            // A driver that does not report its channels may use fewer queues than it has.
            Err(Cause::Failed { error, .. }) if error.raw_os_error() == Some(libc::EINVAL) => break,
            Err(cause) => return Err(cause),
        }
    }
    Ok((receiver, transmitter))
}

fn link(
    program: &Program,
    interface: &Interface,
    queues: &[Queue],
    mode: Mode,
) -> Result<Private<OwnedFd>, Cause> {
    for (index, queue) in (0..).zip(queues) {
        program.redirect_to(index, queue.socket.as_fd())?;
    }
    Private::open(|| program.attach(interface.index, mode)).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => Cause::ProgramAttached,
            _ => Cause::of("attaching its program", error),
        }
    })
}
