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
    pub(super) fn create(
        channel: Option<Arc<Channel>>,
        context: *mut c_void,
        space: rdma_port_space,
    ) -> Result<Arc<Self>> {
        if !matches!(space, RDMA_PS_TCP | RDMA_PS_UDP) {
            return Err(Failure::noted(
                libc::EPROTONOSUPPORT,
                "there are only RDMA_PS_TCP and RDMA_PS_UDP",
            ));
        }
        let defaults = defaults()?;
        let is_synchronous = channel.is_none();
        let channel = channel.map_or_else(Channel::create, Ok)?;
        Ok(Self::on_channel(defaults, channel, is_synchronous, (context, space)))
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
            if matches!(state.phase, Phase::Connecting | Phase::Connected) && qp.datagrams.is_none()
            {
                qp.queue_pair().disconnect();
            }
        }
        state.bare.take().inspect(|bare| drop(registry.bare_ids.remove(&bare.id())));
        registry.resolutions.retain(|it| !std::ptr::eq(it.id.as_ptr(), self));
        state.reservation = None;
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

pub extern "C" fn rdma_create_id(
    channel: ChannelHandle,
    out: Out<*mut rdma_cm_id>,
    context: *mut c_void,
    space: rdma_port_space,
) -> c_int {
    or_minus_one("rdma_create_id", || {
        put(out, Id::create(channel.share_unless_null()?, context, space)?.publish())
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
    value: *const u8,
    len: usize,
) -> c_int {
    or_minus_one("rdma_set_option", || {
        let mut state = id.get()?.state();
        require(!value.is_null())?;
        // SAFETY: the program says that so many bytes are there.
        let value = unsafe { std::slice::from_raw_parts(value, len) };
        let is_set =
            || require(len == size_of::<c_int>()).map(|()| value.iter().any(|&byte| byte != 0));
        match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => {
                is_set().map(|it| state.bind_options.is_v6_only = it)
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => {
                is_set().map(|it| state.bind_options.reuses_address = it)
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => {
                require(len > 0).map(|()| state.traffic_class = value[0])
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => {
                require(len > 0).map(|()| state.ack_timeout = value[0])
            }
            _ => Err(Failure::unsupported(format_args!("option {name} of level {level}"))),
        }
    })
}

/// Enhanced connection establishment has no options here, as on rxe.
pub extern "C" fn rdma_get_remote_ece(id: Handle<Id>, out: Out<ibv_ece>) -> c_int {
    or_minus_one("rdma_get_remote_ece", || id.get().and_then(|_| put(out, ibv_ece::default())))
}

pub extern "C" fn rdma_set_local_ece(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_set_local_ece", || id.get().map(drop))
}
