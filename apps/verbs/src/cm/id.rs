//! Making and destroying identifiers, and their options.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::call::{Failure, Out, Result, or_minus_one, or_null, put, require};
use crate::abi::events::Pointer;
use crate::abi::object::Handle;
use crate::ibv::context;
use crate::ibv::device::list_of;
use crate::ibv::memory::new_domain;
use crate::objects::cm_id::{Channel, ChannelHandle, Defaults, Id, Phase};
use crate::runtime;
use crate::sys::*;

fn defaults() -> Result<&'static Defaults> {
    let make = || {
        let context = context::open()?;
        Ok(Defaults { context, pd: new_domain(context)? })
    };
    runtime::get()?.defaults.get_or_init(make).as_ref().map_err(Clone::clone)
}

impl Id {
    /// With no channel, it is synchronous.
    pub(super) fn create(channel: Option<Arc<Channel>>, context: *mut c_void) -> Result<Arc<Self>> {
        let defaults = defaults()?;
        let is_synchronous = channel.is_none();
        let channel = channel.map_or_else(Channel::create, Ok)?;
        Ok(Self::on_channel(defaults, channel, is_synchronous, context))
    }

    /// Ends all that it does, and waits until the program is done with its events.
    pub(super) fn close(&self) -> Result {
        self.release_event();
        let mut registry = runtime::get()?.registry();
        let mut state = self.state();
        if let Some(listener) = state.listener.take() {
            registry.listeners.remove(&listener.id());
        }
        if let Some(qp) = state.qp.upgrade() {
            registry.cm_ids.remove(&qp);
            if matches!(state.phase, Phase::Connecting | Phase::Connected) {
                qp.queue_pair().disconnect();
            }
        }
        if let Some(Pointer(template)) = state.template.take() {
            // SAFETY: `rdma_create_ep` boxed it, and nothing else holds it.
            drop(unsafe { Box::from_raw(template) });
        }
        let unseen = state.channel.withdraw(&self.owner);
        drop((state, registry));
        // Requests among them are rejected as they drop.
        drop(unseen);
        runtime::wait_for_acks(&self.owner);
        Ok(())
    }
}

pub(super) fn require_tcp(space: rdma_port_space) -> Result {
    if space != RDMA_PS_TCP {
        return Err(Failure::noted(libc::EPROTONOSUPPORT, "iWARP has only RDMA_PS_TCP"));
    }
    Ok(())
}

pub extern "C" fn rdma_create_id(
    channel: ChannelHandle,
    out: Out<*mut rdma_cm_id>,
    context: *mut c_void,
    space: rdma_port_space,
) -> c_int {
    or_minus_one("rdma_create_id", || {
        require_tcp(space)?;
        put(out, Id::create(channel.share_unless_null()?, context)?.publish())
    })
}

pub extern "C" fn rdma_destroy_id(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_destroy_id", || id.reclaim()?.close())
}

pub extern "C" fn rdma_get_devices(count: Out<c_int>) -> *mut *mut ibv_context {
    or_null("rdma_get_devices", || Ok(list_of(defaults()?.context.public(), count)))
}

pub use crate::ibv::device::ibv_free_device_list as rdma_free_devices;

pub unsafe extern "C" fn rdma_set_option(
    id: Handle<Id>,
    level: u32,
    name: u32,
    value: *const c_int,
    len: usize,
) -> c_int {
    or_minus_one("rdma_set_option", || {
        let id = id.get()?;
        match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => {
                require(!value.is_null() && len == size_of::<c_int>())?;
                // SAFETY: the program says that an int is there.
                id.state().is_v6_only = unsafe { value.read_unaligned() } != 0;
                Ok(())
            }
            // Addresses are always reused, TCP has its own timers, and the class is only a hint.
            (
                RDMA_OPTION_ID,
                RDMA_OPTION_ID_REUSEADDR | RDMA_OPTION_ID_ACK_TIMEOUT | RDMA_OPTION_ID_TOS,
            ) => Ok(()),
            _ => Err(Failure::unsupported(format_args!("option {name} of level {level}"))),
        }
    })
}
