//! Binds the queues and attaches the program, in the best mode that the driver has.

use std::os::fd::{AsFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use placewire_sys::fork::Private;

use super::bpf::Object;
use super::error::Cause;
use super::program::{Hook, Program, Variant};
use super::queue::{Binding, CHUNK_DATA, Outbox, Plan, Queue, prefer_busy_polling};
use super::shared::CHUNK;
use super::transmit::Transmitter;
use super::{XdpSettings, assess};
use crate::host::{self, Interface};

/// An owner that was just killed keeps its program until its memory has been freed.
const PROGRAM_PATIENCE: Duration = Duration::from_millis(100);
/// The kernel frees a closed socket's queue, and its locked memory, in the background.
const QUEUE_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(5);
const RING_SIZES: std::ops::RangeInclusive<u32> = 64..=32_768;
/// On an adapter with many queues the rings shrink, down to a floor, to fit in 128 MiB.
const RECEIVE_CHUNKS: u32 = 32_768;
const SHRUNKEN_RING_FLOOR: u32 = 512;
const TRANSMIT_CHUNKS: u32 = 1024;
const ETHERNET_HEADER: usize = 14;

fn retry_while_busy<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<T, Cause>,
) -> Result<T, Cause> {
    let deadline = Instant::now() + patience;
    loop {
        let is_last = Instant::now() >= deadline;
        match attempt() {
            Err(cause) if cause.may_pass() && !is_last => thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
}

/// The interface as it is now, provided that no program is attached to it.
pub(super) fn vacant_interface(index: u32) -> Result<Interface, Cause> {
    retry_while_busy(PROGRAM_PATIENCE, || match host::interface(index)? {
        interface if interface.has_xdp_program => Err(Cause::ProgramAttached),
        interface => Ok(interface),
    })
}

/// The longest frame of the interface, or the longest that the kernel takes in pieces.
pub(super) fn max_frame(interface: &Interface) -> usize {
    (interface.mtu + ETHERNET_HEADER).min(16 * CHUNK_DATA)
}

fn ring_size(interface: &Interface, settings: &XdpSettings) -> Result<u32, Cause> {
    let size = settings.ring_size;
    let share = RECEIVE_CHUNKS / interface.receive_queues.max(1).next_power_of_two();
    Some(size.min(share.max(SHRUNKEN_RING_FLOOR)))
        .filter(|_| size.is_power_of_two() && RING_SIZES.contains(&size))
        .ok_or(Cause::RingSize { size })
}

/// The sockets of an interface, and the link that feeds them.
pub(super) struct Attachment {
    pub object: Object,
    pub program: Program,
    pub hook: Hook,
    pub link: Private<OwnedFd>,
    pub transmitter: Transmitter,
    pub queues: Vec<Private<Queue>>,
}

/// Tries zero-copy, then copying in native mode, then generic mode.
pub(super) fn attach(interface: &Interface, settings: &XdpSettings) -> Result<Attachment, Cause> {
    let load = |variant| assess::load(variant, interface);
    let mut object = match settings.takeover {
        true => load(Variant::Takeover)?,
        false => load(Variant::ReadsVlanTags).or_else(|_| load(Variant::Portable))?,
    };
    let mut hook = Hook::Native;
    let (mut queues, mut transmitter) = bind_queues(interface, settings, !settings.takeover)?;
    loop {
        let program = Program::of(&object)?;
        match link(&program, interface, &queues, hook) {
            Ok(link) => return Ok(Attachment { object, program, hook, link, transmitter, queues }),
            // A driver may bind without copying and yet refuse the program, as for its MTU.
            Err(Cause::Failed { .. }) if queues[0].binding.zero_copy => {
                drop((queues, transmitter));
                (queues, transmitter) = bind_queues(interface, settings, false)?;
            }
            Err(Cause::Failed { .. }) if hook == Hook::Native && !settings.takeover => {
                (object, hook) = (load(Variant::Portable)?, Hook::Generic);
            }
            Err(cause) => return Err(cause),
        }
    }
}

/// Binds a socket to every receive queue. Another sends on the first.
fn bind_queues(
    interface: &Interface,
    settings: &XdpSettings,
    try_zero_copy: bool,
) -> Result<(Vec<Private<Queue>>, Transmitter), Cause> {
    let ring = ring_size(interface, settings)?;
    let transmit_chunks = ring.min(TRANSMIT_CHUNKS);
    let needed = (interface.receive_queues * ring + transmit_chunks) as usize * CHUNK;
    let is_jumbo = max_frame(interface) > CHUNK_DATA;
    let bindings = [
        Binding { zero_copy: true, multi_buffer: is_jumbo },
        Binding { zero_copy: false, multi_buffer: true },
        Binding { zero_copy: false, multi_buffer: false },
    ];
    let open = |queue, transmit_chunks, bindings: &[Binding]| {
        let plan = Plan { interface: interface.index, queue, ring, transmit_chunks, bindings };
        open_queue(&plan, needed)
    };

    let (first, outbox) = open(0, transmit_chunks, &bindings[usize::from(!try_zero_copy)..])?;
    if is_jumbo && !first.binding.multi_buffer {
        return Err(Cause::MtuTooLarge { mtu: interface.mtu });
    }
    let transmitter = Transmitter::open(interface.index, &first, outbox, max_frame(interface))?;
    // Some drivers have zero-copy on only part of their queues.
    let bindings = &bindings[usize::from(!first.binding.zero_copy)..];
    let mut queues = vec![first];
    for queue in 1..interface.receive_queues {
        match open(queue, 0, bindings) {
            Ok((queue, _)) => queues.push(queue),
            // A driver that does not report its channels may use fewer queues than it has.
            Err(Cause::Failed { error, .. }) if error.raw_os_error() == Some(libc::EINVAL) => break,
            Err(cause) => return Err(cause),
        }
    }
    if settings.busy_poll {
        prefer_busy_polling(transmitter.as_fd())
            .and_then(|()| queues.iter_mut().try_for_each(|queue| queue.prefer_busy_polling()))
            .map_err(|e| Cause::of("turning on busy polling", e))?;
    }
    Ok((queues, transmitter))
}

/// `needed` is the locked memory of all the queues together.
fn open_queue(plan: &Plan<'_>, needed: usize) -> Result<(Private<Queue>, Outbox), Cause> {
    let mut outbox = None;
    let queue = retry_while_busy(QUEUE_PATIENCE, || {
        Private::open(|| {
            let (queue, its) = Queue::open(plan).map_err(|cause| match cause {
                Cause::LockedMemory { .. } => Cause::LockedMemory { needed },
                cause => cause,
            })?;
            outbox = Some(its);
            Ok(queue)
        })
    })?;
    Ok((queue, outbox.expect("every queue is opened with an outbox")))
}

fn link(
    program: &Program,
    interface: &Interface,
    queues: &[Private<Queue>],
    hook: Hook,
) -> Result<Private<OwnedFd>, Cause> {
    for (index, queue) in (0..).zip(queues) {
        program.deliver_to(index, queue.as_fd())?;
    }
    Private::open(|| program.attach(interface.index, hook)).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::EBUSY | libc::EEXIST) => Cause::ProgramAttached,
            _ => Cause::of("attaching its program", error),
        }
    })
}
