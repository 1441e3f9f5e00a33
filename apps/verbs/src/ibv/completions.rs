//! Making completion queues and their channels, polling them, and waiting for them.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};
use std::task::Wake;

use placewire::Notify;
use placewire::limits::MAX_COMPLETIONS;

use super::watched;
use crate::abi::call::{INVALID, Out, Result, guard, or_errno, or_null, put, require};
use crate::abi::events::{Owner, Pointer, Queue, take_token};
use crate::abi::object::{Handle, field, set_fields};
use crate::connection::late;
use crate::faults::{Event, Schedule};
use crate::objects::completions::{CompletionChannel, Completions, Cq, Late};
use crate::objects::context::ContextHandle;
use crate::objects::status::Entry;
use crate::sys::*;
use crate::{process, runtime, settings};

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
        let runtime = runtime::get()?;
        // The queue grows as needed. At its stated depth it would refuse work that an adapter takes.
        let (queue, is_watched) = (runtime.first_queue.sibling(), settings::is_watching());
        let late = Schedule::new(Event::Completion).map(|schedule| {
            let (held, due, armed) = Default::default();
            Box::new(Mutex::new(Late { schedule, held, due, armed }))
        });
        let (records, spare, delivered, waker, owner, polling) = Default::default();
        let private = Completions {
            queue,
            records,
            spare,
            delivered,
            channel,
            waker,
            owner,
            polling,
            is_watched,
            late,
        };
        let cq = Self::new(public, private);
        if cq.late.is_some() {
            runtime.registry().late_queues.push(Arc::downgrade(&cq));
            runtime.wakeup.wake();
        }
        Ok(cq)
    }

    /// Gives `put` up to `room` completions, and returns how many.
    #[inline]
    pub(super) fn poll(&self, room: usize, mut put: impl FnMut(Entry)) -> Result<usize> {
        let mut has_run_out_of_retries = false;
        let mut put = |entry: Entry| {
            has_run_out_of_retries |= entry.wc.status == IBV_WC_RETRY_EXC_ERR;
            put(entry);
        };
        let count = match self.is_watched {
            false => self.take(room, put),
            true => watched::poll(self, room)?.into_iter().map(&mut put).count(),
        };
        if has_run_out_of_retries {
            // The receives that were withheld are now due.
            runtime::get()?.wakeup.wake();
        }
        Ok(count)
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
        require(is_depth(cqe) && cq.get()?.queue.count(|_| true) <= cqe as usize)?;
        set_fields!(cq.get()?, cqe = cqe);
        Ok(())
    })
}

pub extern "C" fn ibv_destroy_cq(cq: Handle<Cq>) -> c_int {
    or_errno("ibv_destroy_cq", || {
        let mut registry = runtime::get()?.registry();
        cq.require_unused()?;
        let cq = cq.reclaim()?;
        registry.late_queues.retain(|late| late.as_ptr() != Arc::as_ptr(&cq));
        drop(registry);
        if let Some(channel) = &cq.channel {
            channel.withdraw(&cq.owner);
        }
        runtime::wait_for_acks(&cq.owner);
        Ok(())
    })
}

pub unsafe extern "C" fn poll_cq(cq: Handle<Cq>, room: c_int, mut out: *mut ibv_wc) -> c_int {
    let polled = guard("ibv_poll_cq", || {
        cq.get()?.poll(usize::try_from(room).map_err(|_| INVALID)?, |entry| {
            // SAFETY: the program has room for `room` entries, and no more are taken.
            unsafe { out.write(entry.wc) };
            out = out.wrapping_add(1);
        })
    });
    polled.map_or_else(|errno| -errno, |count| count as c_int)
}

pub extern "C" fn req_notify_cq(cq: Handle<Cq>, solicited_only: c_int) -> c_int {
    or_errno("ibv_req_notify_cq", || {
        let cq = cq.get()?;
        let notify = if solicited_only == 0 { Notify::Next } else { Notify::Solicited };
        if let Some(mut late) = late::settle(cq) {
            late.armed = late.armed.filter(|&armed| armed == Notify::Next).or(Some(notify));
        } else if let Some(channel) = &cq.channel {
            let waker = cq.waker.get_or_init(|| {
                let (events, owner) = (Arc::<Queue<_>>::clone(channel), Arc::clone(&cq.owner));
                Arc::new(Notifier { events, owner, cq: Pointer(cq.public()) }).into()
            });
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
