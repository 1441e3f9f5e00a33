//! Asynchronous events.

use crate::objects::device::PORT;
use std::ffi::c_int;

use crate::abi::call::{Out, guard, or_errno, put};
use crate::abi::events::take_token;
use crate::abi::object::Handle;
use crate::objects::context::ContextHandle;
use crate::objects::queue_pair::Qp;
use crate::objects::shared_receives::Srq;
use crate::runtime;
use crate::sys::*;

pub extern "C-unwind" fn ibv_get_async_event(
    context: ContextHandle,
    mut out: Out<ibv_async_event>,
) -> c_int {
    const NAME: &str = "ibv_get_async_event";
    while guard(NAME, || Ok(runtime::prepare_read(&*context.events()?))).is_ok_and(take_token) {
        let taken = guard(NAME, || {
            let Some((_, (event_type, object))) = context.events()?.pop() else { return Ok(false) };
            let mut event = ibv_async_event { event_type, ..Default::default() };
            match object.0.is_null() {
                true => event.element.port_num = PORT.into(),
                false => event.element.qp = object.0.cast(),
            }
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
            match event.event_type {
                IBV_EVENT_PORT_ACTIVE | IBV_EVENT_PORT_ERR | IBV_EVENT_GID_CHANGE => {}
                IBV_EVENT_SRQ_LIMIT_REACHED => {
                    Handle::<Srq>::from_public(event.element.srq).get()?.owner.acknowledge(1);
                }
                _ => Handle::<Qp>::from_public(event.element.qp).get()?.owner.acknowledge(1),
            }
        }
        Ok(())
    });
}
