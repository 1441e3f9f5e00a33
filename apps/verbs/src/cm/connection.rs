//! Listening, connecting, accepting and disconnecting.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::{ptr, slice};

use placewire::{ErrorKind, Handshake};

use super::channel::rdma_get_cm_event;
use crate::abi::call::{Failure, INVALID, Out, Result, guard, or_minus_one, put, require};
use crate::abi::object::{Handle, field, set_fields};
use crate::objects::cm_id::{Channel, Id, IdState, Phase};
use crate::objects::device::MAX_READ_DEPTH;
use crate::objects::queue_pair::Qp;
use crate::objects::registry::Registry;
use crate::runtime;
use crate::sys::*;
use crate::timing::{RETRY_REFUSED, SEND_FIRST_AFTER};

/// The parameters of a connection, from C.
#[repr(transparent)]
pub struct ConnParam<'a>(Option<&'a rdma_conn_param>);

/// # Safety
///
/// `data` must be null, or lead to `len` bytes.
unsafe fn bytes(data: *const u8, len: u8) -> Vec<u8> {
    if data.is_null() {
        return Vec::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { slice::from_raw_parts(data, len.into()) }.to_vec()
}

impl ConnParam<'_> {
    fn handshake(&self) -> Handshake {
        let depth = |asked: u8| asked.min(MAX_READ_DEPTH).into();
        let Some(param) = self.0 else {
            return Handshake::new().read_depths(depth(u8::MAX), depth(u8::MAX));
        };
        // SAFETY: the program vouches for its private data.
        let data = unsafe { bytes(param.private_data.cast(), param.private_data_len) };
        Handshake::new()
            .private_data(data)
            .read_depths(depth(param.responder_resources), depth(param.initiator_depth))
    }

    /// The identifier's own queue pair, or else the one that the parameters name.
    fn queue_pair(&self, registry: &Registry, state: &IdState) -> Result<Arc<Qp>> {
        let named = || {
            let mut all = registry.pairs.values().filter_map(|qp| qp.upgrade());
            all.find(|qp| self.0.is_some_and(|param| param.qp_num == qp.number))
        };
        let missing = || Failure::noted(libc::EINVAL, "on iWARP the queue pair must exist by now");
        state.qp.upgrade().or_else(named).ok_or_else(missing)
    }
}

impl Id {
    fn join(self: &Arc<Self>, registry: &mut Registry, state: &mut IdState, qp: &Arc<Qp>) {
        registry.cm_ids.insert(qp, self);
        state.qp = Arc::downgrade(qp);
        // Sends may be posted from here on, and wait for the connection.
        qp.set_state(IBV_QPS_RTS);
    }
}

pub extern "C" fn rdma_listen(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_listen", || {
        let (id, runtime) = (id.share()?, runtime::get()?);
        let (mut registry, mut state) = (runtime.registry(), id.state());
        require(state.phase == Phase::New)?;
        let listener =
            runtime.endpoint.listen(state.local.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        id.set_local(&mut state, listener.address());
        registry.listeners.insert(listener.id(), Arc::downgrade(&id));
        (state.phase, state.listener, state.reservation) = (Phase::Listening, Some(listener), None);
        Ok(())
    })
}

pub extern "C" fn rdma_connect(id: Handle<Id>, param: ConnParam) -> c_int {
    or_minus_one("rdma_connect", || {
        let id = id.share()?;
        {
            let (mut registry, mut state) = (runtime::get()?.registry(), id.state());
            require(state.phase == Phase::RouteResolved)?;
            let qp = param.queue_pair(&registry, &state)?;
            let (local, remote) = state.local.zip(state.remote).ok_or(INVALID)?;
            state.reservation = None;
            let handshake = param.handshake().source(local).retry_refused(RETRY_REFUSED);
            qp.queue_pair().start_connect(remote, handshake)?;
            state.phase = Phase::Connecting;
            id.join(&mut registry, &mut state, &qp);
        }
        id.finish()
    })
}

pub extern "C" fn rdma_accept(id: Handle<Id>, param: ConnParam) -> c_int {
    or_minus_one("rdma_accept", || {
        let id = id.share()?;
        {
            let (mut registry, mut state) = (runtime::get()?.registry(), id.state());
            let qp = param.queue_pair(&registry, &state)?;
            let request = state.request.take().ok_or(INVALID)?;
            let mut event = id.event_with(RDMA_CM_EVENT_ESTABLISHED, request.info());
            event.private_data.clear();
            // Another thread may answer the first message before this call has returned.
            id.join(&mut registry, &mut state, &qp);
            state.phase = Phase::Closed;
            request
                .accept(&qp.queue_pair(), param.handshake().send_first_after(SEND_FIRST_AFTER))?;
            state.phase = Phase::Connected;
            id.notify(&state, event);
        }
        id.finish()
    })
}

pub unsafe extern "C" fn rdma_reject(id: Handle<Id>, data: *const u8, len: u8) -> c_int {
    or_minus_one("rdma_reject", || {
        let mut state = id.get()?.state();
        let request = state.request.take().ok_or(INVALID)?;
        state.phase = Phase::Closed;
        // SAFETY: the program vouches for its private data.
        match request.reject(unsafe { bytes(data, len) }) {
            // When two MPI ranks connect to each other at once, the loser may have hung up by now.
            Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
            outcome => Ok(outcome?),
        }
    })
}

pub extern "C" fn rdma_disconnect(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_disconnect", || {
        let id = id.get()?;
        let (registry, mut state) = (runtime::get()?.registry(), id.state());
        let phase = state.phase;
        require(matches!(phase, Phase::Connecting | Phase::Connected | Phase::Closed))?;
        state.has_disconnected = true;
        if let Some(qp) = state.qp.upgrade() {
            qp.queue_pair().disconnect();
            qp.report_last_wqe();
        }
        drop((state, registry));
        if phase == Phase::Connected { id.finish() } else { Ok(()) }
    })
}

/// MPA start-up has no third step for the program to trigger.
pub extern "C" fn rdma_establish(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_establish", || id.get().map(drop))
}

pub use rdma_establish as rdma_notify;

pub extern "C-unwind" fn rdma_get_request(
    listener: Handle<Id>,
    out: Out<*mut rdma_cm_id>,
) -> c_int {
    const NAME: &str = "rdma_get_request";
    let found = guard(NAME, || {
        let state = listener.get()?.state();
        require(state.is_synchronous && state.phase == Phase::Listening)?;
        Ok(state.channel.public())
    });
    let Ok(channel) = found else { return -1 };
    let mut event = std::mem::MaybeUninit::new(ptr::null_mut());
    // SAFETY: the listener keeps its channel.
    if rdma_get_cm_event(unsafe { Handle::from_public(channel) }, Some(&mut event)) != 0 {
        return -1;
    }
    or_minus_one(NAME, || {
        // SAFETY: a listener's only events are requests, each with a new identifier.
        let (event, handle) = unsafe {
            let event = event.assume_init();
            (event, Handle::<Id>::from_public((*event).id))
        };
        let (listener, id) = (listener.get()?, handle.share()?);
        // The event stays with the new identifier, which may well outlive the listener.
        listener.owner.acknowledge(1);
        id.keep_event(event);
        let prepare = || {
            id.follow(&Channel::create()?);
            id.state().is_synchronous = true;
            // SAFETY: the template lives as long as the listener.
            let template =
                listener.state().template.as_ref().map(|template| unsafe { *template.0 });
            if let Some(mut template) = template {
                set_fields!(id, pd = field!(listener, pd));
                // SAFETY: the program vouched for the template's queues.
                unsafe { id.create_queue_pair(None, &mut template) }?;
            }
            put(out, id.public())
        };
        prepare().inspect_err(|_| drop(handle.reclaim().and_then(|id| id.close())))
    })
}
