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
use crate::host::{self, Interface, LostFeatures};
use crate::port::error::Cause;
use crate::timing::{LINK_UP_TIMEOUT, POLL_INTERVAL, XDP_DETACH_TIMEOUT, XDP_UNBIND_TIMEOUT};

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

/// What the engines of an interface share.
pub(super) struct Attachment {
    /// First, so that the offloads can be put back after it.
    _link: Private<OwnedFd>,
    _vetting: Option<Private<OwnedFd>>,
    _features: LostFeatures,
    pub program: Program,
    pub mode: Mode,
}

/// The queues of one engine.
pub(super) struct Queues {
    pub transmitter: Transmitter,
    pub receiver: Receiver,
}

impl Queues {
    pub fn first_socket(&self) -> &Socket {
        &self.receiver.queues[0].socket
    }
}

/// Tries zero-copy, then copying in native mode, then generic mode.
pub(super) fn attach(
    interface: &Interface,
    config: Config,
) -> Result<(Object, Attachment, Vec<Queues>), Cause> {
    let load = |variant| assess::load(variant, interface);
    let mut engines = Vec::new();
    bind_queues(interface, config, true, &mut engines)?;
    // Multi-buffer came with the same kernel as the hook that vets.
    let can_vet =
        |engines: &[Queues]| engines[0].first_socket().flags.contains(BindFlags::XDP_USE_SG);
    let generic = |can_vet| load(if can_vet { Variant::VetsPeers } else { Variant::Portable });
    // It hands a native program on to its virtual function, whose frames no socket of ours may take.
    let is_azure = interface.driver.as_deref() == Some("hv_netvsc");
    let (mut object, mut mode) = match is_azure
        || can_vet(&engines) && prefers_generic(interface, config)?
    {
        true => (generic(can_vet(&engines))?, Mode::Generic),
        false => (load(Variant::ReadsVlanTags).or_else(|_| load(Variant::Portable))?, Mode::Native),
    };
    loop {
        let program = Program::of(&object)?;
        let vets = mode == Mode::Generic && can_vet(&engines);
        let _vetting =
            vets.then(|| Private::open(|| attach_vetting(&object, interface.index))).transpose()?;
        let is_zero_copy = engines[0].first_socket().is_zero_copy();
        match link(&program, interface, mode) {
            Ok(_link) => {
                let _features = LostFeatures::since(interface)?;
                let attachment = Attachment { _link, _vetting, _features, program, mode };
                // virtio-net adds a queue for each processor as a program attaches.
                let queues = once_up_again(interface)?.receive_queues;
                bind_queues(interface, Config { queues, ..config }, is_zero_copy, &mut engines)?;
                for queue in engines.iter().flat_map(|engine| &engine.receiver.queues) {
                    attachment.program.redirect_to(queue.socket.queue, queue.socket.as_fd())?;
                }
                return Ok((object, attachment, engines));
            }
            // A driver may bind without copying and yet refuse the program, as for its MTU.
            Err(Cause::Failed { .. }) if is_zero_copy => {
                engines.clear();
                bind_queues(interface, config, false, &mut engines)?;
            }
            Err(Cause::Failed { .. }) if mode == Mode::Native => {
                (object, mode) = (generic(can_vet(&engines))?, Mode::Generic);
            }
            Err(cause) => return Err(cause),
        }
    }
}

/// Intel's drivers reset the link for a program. A SYN sent meanwhile would be lost.
fn once_up_again(before: &Interface) -> Result<Interface, Cause> {
    let deadline = Instant::now() + LINK_UP_TIMEOUT;
    loop {
        let now = host::interface(before.index)?;
        // An adapter's link may also still be down from the last program's leaving.
        if now.has_carrier || before.kind.is_some() || Instant::now() >= deadline {
            return Ok(now);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Native mode makes a veth's peer cut its large frames up. But generic mode cannot be busy polled,
/// drops frames above 64 KiB, would take an open connection's segments from any VLAN, and sees them
/// on the wrong queues.
fn prefers_generic(interface: &Interface, config: Config) -> Result<bool, Cause> {
    let is_vlan = |other: &Interface| other.kind.as_deref() == Some("vlan");
    Ok(interface.is_veth()
        && !interface.has_big_tcp
        && !config.busy_poll
        && config.engines == 1
        && !host::interfaces()?.iter().any(is_vlan))
}

/// Binds the queues that `engines` has no socket for yet.
fn bind_queues(
    interface: &Interface,
    config: Config,
    mut try_zero_copy: bool,
    engines: &mut Vec<Queues>,
) -> Result<(), Cause> {
    let is_jumbo = config.max_frame > config.chunk_data;
    // With `XDP_USE_NEED_WAKEUP`, Intel's drivers would hold a whole queue up while our ring is full.
    let mut zero_copy = BindFlags::XDP_ZEROCOPY;
    zero_copy.set(BindFlags::XDP_USE_SG, is_jumbo);
    let modes = [zero_copy, BindFlags::XDP_COPY | BindFlags::XDP_USE_SG, BindFlags::XDP_COPY];
    let bound: usize = engines.iter().map(|engine| engine.receiver.queues.len()).sum();
    for queue in bound as u32..config.queues {
        // Some drivers have zero-copy on only part of their queues.
        let modes = &modes[usize::from(!try_zero_copy)..];
        let (socket, Rings { tx, fill, completion, mut chunks }) =
            match retry_while_busy(XDP_UNBIND_TIMEOUT, || Socket::open(&config, queue, modes)) {
                // A driver that does not report its channels may use fewer queues than it has.
                Err(Cause::Failed { error, .. })
                    if queue >= config.engines && error.raw_os_error() == Some(libc::EINVAL) =>
                {
                    break;
                }
                opened => opened?,
            };
        if is_jumbo && !socket.flags.contains(BindFlags::XDP_USE_SG) {
            return Err(Cause::MtuTooLarge { mtu: interface.mtu });
        }
        try_zero_copy &= socket.is_zero_copy();
        let for_sending = chunks.split_off(config.receive_chunks);
        let own = Queue::new(config, socket, fill, chunks);
        match engines.get_mut((queue % config.engines) as usize) {
            Some(engine) => engine.receiver.queues.push(own),
            None => engines.push(Queues {
                transmitter: Transmitter::open(config, &own.socket, (tx, completion), for_sending)?,
                receiver: Receiver::new(own),
            }),
        }
    }
    Ok(())
}

fn link(program: &Program, interface: &Interface, mode: Mode) -> Result<Private<OwnedFd>, Cause> {
    Private::open(|| program.attach(interface.index, mode)).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => Cause::ProgramAttached,
            _ => Cause::of("attaching its program", error),
        }
    })
}
