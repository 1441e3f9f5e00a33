//! Asynchronous events.

use std::ffi::{c_int, c_void};

use crate::call::{Out, guard, or_errno, put};
use crate::device::ContextHandle;
use crate::events::{Pointer, Queue, take_token};
use crate::object::Handle;
use crate::queue_pair::Qp;
use crate::shared_receives::Srq;
use crate::sys::*;

/// Each event is its type, and its queue pair or shared receive queue.
pub type AsyncQueue = Queue<(ibv_event_type, Pointer<c_void>)>;

pub extern "C-unwind" fn ibv_get_async_event(
    context: ContextHandle,
    mut out: Out<ibv_async_event>,
) -> c_int {
    const NAME: &str = "ibv_get_async_event";
    let Ok(descriptor) = guard(NAME, || Ok(context.events()?.descriptor())) else { return -1 };
    while take_token(descriptor) {
        let taken = guard(NAME, || {
            let Some((_, (event_type, object))) = context.events()?.pop() else { return Ok(false) };
            let mut event = ibv_async_event { event_type, ..Default::default() };
            event.element.qp = object.0.cast();
            put(out.take(), event).map(|()| true)
        });
        if taken != Ok(false) {
            return taken.map_or(-1, |_| 0);
        }
    }
    -1
}

pub extern "C" fn ibv_ack_async_event(event: &ibv_async_event) {
    or_errno("ibv_ack_async_event", || {
        // SAFETY: the type tells which object it is, and that waits for this call before it dies.
        unsafe {
            if event.event_type == IBV_EVENT_SRQ_LIMIT_REACHED {
                Handle::<Srq>::from_public(event.element.srq).get()?.owner.acknowledge(1);
            } else {
                Handle::<Qp>::from_public(event.element.qp).get()?.owner.acknowledge(1);
            }
        }
        Ok(())
    });
}
