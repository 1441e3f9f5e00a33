//! Making completion queues and their channels, polling them, and waiting for them.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;

use placewire::limits::MAX_COMPLETIONS;
use placewire::{Completion, Notify};

use crate::abi::call::{INVALID, Out, Result, guard, lock, or_errno, or_null, put, require};
use crate::abi::events::{Owner, Pointer, Queue, take_token};
use crate::abi::object::{Handle, field, set_fields};
use crate::objects::completions::{CompletionChannel, Completions, Cq};
use crate::objects::context::ContextHandle;
use crate::sys::*;
use crate::{process, runtime};

struct Notifier {
    events: Arc<Queue<Pointer<ibv_cq>>>,
    owner: Owner,
    cq: Pointer<ibv_cq>,
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.events.push(&self.owner, Pointer(self.cq.0));
    }
}

pub fn new_channel(context: ContextHandle) -> Result<Arc<CompletionChannel>> {
    let events = Arc::new(Queue::new()?);
    let public = ibv_comp_channel { context: context.public(), fd: events.descriptor(), refcnt: 0 };
    Ok(CompletionChannel::new(public, events))
}

impl Cq {
    pub fn create(
        context: ContextHandle,
        cqe: c_int,
        cq_context: *mut c_void,
        channel: Option<Arc<CompletionChannel>>,
    ) -> Result<Arc<Self>> {
        require(is_depth(cqe) && !context.public().is_null())?;
        let public = ibv_cq {
            context: context.public(),
            channel: channel.as_ref().map_or(std::ptr::null_mut(), |channel| channel.public()),
            cq_context,
            cqe,
            ..Default::default()
        };
        // The queue grows as needed. At its stated depth it would refuse work that an adapter takes.
        let queue = runtime::get()?.endpoint.completion_queue(MAX_COMPLETIONS)?;
        let (records, spare, delivered, waker, owner) = Default::default();
        let private = Completions { queue, records, spare, delivered, channel, waker, owner };
        Ok(Self::new(public, private))
    }

    /// Writes those of `taken` that the program is to see, and returns how many.
    ///
    /// # Safety
    ///
    /// `out` must have room for them all.
    #[inline]
    unsafe fn deliver(
        &self,
        taken: impl IntoIterator<Item = Completion>,
        out: *mut ibv_wc,
    ) -> usize {
        if process::is_exiting() {
            return 0;
        }
        let (mut records, mut count) = (lock(&self.records), 0);
        for completion in taken {
            let record = records.get_mut(&completion.queue_pair());
            if let Some(wc) = record.and_then(|record| record.describe(&completion)) {
                // SAFETY: the caller vouches for the room.
                unsafe { out.add(count).write(wc) };
                count += 1;
            }
            for buffer in completion.into_buffers() {
                lock(&self.spare).push(buffer);
            }
        }
        // The lock makes this sum exact.
        self.delivered.store(self.delivered.load(Relaxed).wrapping_add(count), Relaxed);
        count
    }
}

fn is_depth(cqe: c_int) -> bool {
    (1..=MAX_COMPLETIONS as c_int).contains(&cqe)
}

pub extern "C" fn ibv_create_comp_channel(context: ContextHandle) -> *mut ibv_comp_channel {
    or_null("ibv_create_comp_channel", || Ok(new_channel(context)?.publish()))
}

pub extern "C" fn ibv_destroy_comp_channel(channel: Handle<CompletionChannel>) -> c_int {
    or_errno("ibv_destroy_comp_channel", || channel.destroy())
}

pub extern "C" fn ibv_create_cq(
    context: ContextHandle,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: Handle<CompletionChannel>,
    vector: c_int,
) -> *mut ibv_cq {
    or_null("ibv_create_cq", || {
        require(vector == 0)?;
        Ok(Cq::create(context, cqe, cq_context, channel.share_unless_null()?)?.publish())
    })
}

pub extern "C" fn ibv_resize_cq(cq: Handle<Cq>, cqe: c_int) -> c_int {
    or_errno("ibv_resize_cq", || {
        require(is_depth(cqe))?;
        set_fields!(cq.get()?, cqe = cqe);
        Ok(())
    })
}

pub extern "C" fn ibv_destroy_cq(cq: Handle<Cq>) -> c_int {
    or_errno("ibv_destroy_cq", || {
        cq.require_unused()?;
        let cq = cq.reclaim()?;
        if let Some(channel) = &cq.channel {
            channel.withdraw(&cq.owner);
        }
        runtime::wait_for_acks(&cq.owner);
        Ok(())
    })
}

thread_local! {
    /// Kept between polls, so that none allocates.
    static TAKEN: Cell<Vec<Completion>> = const { Cell::new(Vec::new()) };
}

pub unsafe extern "C" fn poll_cq(cq: Handle<Cq>, room: c_int, out: *mut ibv_wc) -> c_int {
    let polled = guard("ibv_poll_cq", || {
        let (cq, room) = (cq.get()?, usize::try_from(room).map_err(|_| INVALID)?);
        let mut count = 0;
        // The most common call needs no list.
        if room == 1 {
            while count == 0
                && let Some(completion) = cq.queue.poll()
            {
                // SAFETY: the program has room for one entry.
                count = unsafe { cq.deliver([completion], out) };
            }
        } else {
            let mut taken = TAKEN.try_with(Cell::take).unwrap_or_default();
            while count == 0 && cq.queue.poll_many(&mut taken, room) > 0 {
                // SAFETY: the program has room for `room` entries, and no more were taken.
                count = unsafe { cq.deliver(taken.drain(..), out) };
            }
            let _ = TAKEN.try_with(|kept| kept.set(taken));
        }
        Ok(count as c_int)
    });
    polled.unwrap_or_else(|errno| -errno)
}

pub extern "C" fn req_notify_cq(cq: Handle<Cq>, solicited_only: c_int) -> c_int {
    or_errno("ibv_req_notify_cq", || {
        let cq = cq.get()?;
        if let Some(channel) = &cq.channel {
            let waker = cq.waker.get_or_init(|| {
                let (events, owner) = (Arc::<Queue<_>>::clone(channel), Arc::clone(&cq.owner));
                Arc::new(Notifier { events, owner, cq: Pointer(cq.public()) }).into()
            });
            let notify = if solicited_only == 0 { Notify::Next } else { Notify::Solicited };
            cq.queue.arm_waker(notify, waker.clone());
        }
        Ok(())
    })
}

pub extern "C-unwind" fn ibv_get_cq_event(
    channel: Handle<CompletionChannel>,
    mut cq_out: Out<*mut ibv_cq>,
    mut context_out: Out<*mut c_void>,
) -> c_int {
    const NAME: &str = "ibv_get_cq_event";
    while guard(NAME, || Ok(runtime::prepare_read(channel.get()?))).is_ok_and(take_token) {
        let taken = guard(NAME, || {
            let event = channel.get()?.pop().filter(|_| !process::is_exiting());
            let Some((_, Pointer(cq))) = event else { return Ok(false) };
            put(cq_out.take(), cq)?;
            // SAFETY: the queue does not die until this event is acknowledged.
            let cq = unsafe { Handle::<Cq>::from_public(cq) };
            put(context_out.take(), field!(cq.get()?, cq_context)).map(|()| true)
        });
        if taken != Ok(false) {
            return taken.map_or(-1, |_| 0);
        }
    }
    -1
}

pub extern "C" fn ibv_ack_cq_events(cq: Handle<Cq>, events: c_uint) {
    or_errno("ibv_ack_cq_events", || cq.get().map(|cq| cq.owner.acknowledge(events)));
}
