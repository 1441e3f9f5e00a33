//! Listening, connecting, accepting and disconnecting.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{ptr, slice};

use placewire::{Access, ErrorKind, Handshake, QueuePair};

use super::channel::rdma_get_cm_event;
use crate::abi::call::{Failure, INVALID, Out, Result, guard, lock, or_minus_one, put, require};
use crate::abi::object::{Handle, field, set_fields};
use crate::objects::cm_id::{Channel, FOUND, Id, IdState, LOOKUP, Phase};
use crate::objects::device::MAX_READ_DEPTH;
use crate::objects::queue_pair::Qp;
use crate::objects::registry::Registry;
use crate::sys::*;
use crate::timing::{RETRY_REFUSED, SEND_FIRST_AFTER, rnr_timer};
use crate::{runtime, settings};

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
    fn private_data(&self) -> Vec<u8> {
        // SAFETY: the program vouches for it.
        self.0
            .map_or(Vec::new(), |it| unsafe { bytes(it.private_data.cast(), it.private_data_len) })
    }

    fn handshake(&self, state: &IdState) -> Handshake {
        let asked = self.0.map_or([u8::MAX; 2], |it| [it.responder_resources, it.initiator_depth]);
        let [incoming, outgoing] = asked.map(|depth| depth.min(MAX_READ_DEPTH).into());
        let handshake = Handshake::new().extensions().traffic_class(state.traffic_class);
        handshake.private_data(self.private_data()).read_depths(incoming, outgoing)
    }

    /// The identifier's own queue pair, or else the one that the parameters name.
    fn queue_pair(&self, registry: &Registry, state: &IdState) -> Option<Arc<Qp>> {
        state.qp.upgrade().or_else(|| registry.numbers.get(self.0?.qp_num))
    }

    /// The queue pair that is to have the connection. On InfiniBand a program may use rdma_cm only to
    /// swap private data, as UCX does, and then there is none.
    fn carrier(&self, registry: &Registry, state: &IdState) -> Result<Option<Arc<Qp>>> {
        let qp = self.queue_pair(registry, state).filter(|qp| qp.datagrams.is_none());
        if qp.is_none() && !settings::is_roce() {
            return Err(Failure::noted(libc::EINVAL, "on iWARP the queue pair must exist by now"));
        }
        Ok(qp)
    }
}

impl Id {
    fn join(self: &Arc<Self>, registry: &mut Registry, state: &mut IdState, qp: &Arc<Qp>) {
        registry.cm_ids.insert(qp, self);
        state.qp = Arc::downgrade(qp);
        let shown = &mut lock(&qp.link).attributes;
        (shown.ah_attr.grh.traffic_class, shown.timeout) = (state.traffic_class, state.ack_timeout);
        // Sends may be posted from here on, and wait for the connection.
        qp.set_state(IBV_QPS_RTS);
    }

    /// A queue pair for a connection that carries no work.
    fn bare<'a>(
        self: &Arc<Self>,
        registry: &mut Registry,
        state: &'a mut IdState,
    ) -> Result<&'a QueuePair> {
        let bare = self.defaults.pd.domain.queue_pair(&runtime::get()?.first_queue)?;
        bare.restrict_peer(Access::NONE);
        state.bare.take().inspect(|old| drop(registry.bare_ids.remove(&old.id())));
        registry.bare_ids.insert(bare.id(), Arc::downgrade(self));
        Ok(state.bare.insert(bare))
    }
}

/// Gives a queue pair InfiniBand's completions, if that is what the device claims to have.
fn follow_roce(qp: &Qp, param: &ConnParam) {
    if !settings::is_roce() || qp.completes_once_sent {
        return;
    }
    qp.confirms.store(true, Ordering::Relaxed);
    qp.update_records(&qp.queue_pair(), |record| record.counts_retries = true);
    // It is the peer's Sends that this limits, and rdma_cm always gives them the longest timer.
    if let Some(count) = param.0.map(|param| param.rnr_retry_count).filter(|&count| count < 7) {
        qp.queue_pair().set_receive_wait(rnr_timer(0) * count.into());
    }
}

pub extern "C" fn rdma_listen(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_listen", || {
        let (id, runtime) = (id.share()?, runtime::get()?);
        let (mut registry, mut state) = (runtime.registry(), id.state());
        require(state.phase == Phase::New)?;
        let address = state.local.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        state.reservation.iter().try_for_each(|reservation| reservation.share())?;
        let listener = match state.bind_options.is_v6_only {
            true => runtime.endpoint.listen_to_one_family(address)?,
            false => runtime.endpoint.listen(address)?,
        };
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
            let qp = if id.has_datagrams() { None } else { param.carrier(&registry, &state)? };
            let (local, remote) = state.local.zip(state.remote).ok_or(INVALID)?;
            state.reservation = None;
            let mut handshake = param.handshake(&state).source(local).retry_refused(RETRY_REFUSED);
            if id.has_datagrams() {
                handshake = handshake.private_data([LOOKUP, &param.private_data()].concat());
            }
            if let Some(qp) = qp {
                follow_roce(&qp, &param);
                qp.queue_pair().start_connect(remote, handshake)?;
                id.join(&mut registry, &mut state, &qp);
            } else {
                id.bare(&mut registry, &mut state)?.start_connect(remote, handshake)?;
            }
            state.phase = Phase::Connecting;
        }
        id.finish()
    })
}

pub extern "C" fn rdma_accept(id: Handle<Id>, param: ConnParam) -> c_int {
    or_minus_one("rdma_accept", || {
        let id = id.share()?;
        {
            let (mut registry, mut state) = (runtime::get()?.registry(), id.state());
            if id.has_datagrams() {
                let qp = param.queue_pair(&registry, &state).ok_or(INVALID)?;
                let words = [qp.number, lock(&qp.link).attributes.qkey].map(u32::to_be_bytes);
                let request = state.request.take().ok_or(INVALID)?;
                state.phase = Phase::Closed;
                return Ok(request
                    .reject([FOUND, words.as_flattened(), &param.private_data()].concat())?);
            }
            let qp = param.carrier(&registry, &state)?;
            let request = state.request.take().ok_or(INVALID)?;
            let mut event = id.event_with(RDMA_CM_EVENT_ESTABLISHED, request.info());
            event.private_data.clear();
            let handshake = param.handshake(&state).send_first_after(SEND_FIRST_AFTER);
            state.phase = Phase::Closed;
            if let Some(qp) = qp {
                follow_roce(&qp, &param);
                // Another thread may answer the first message before this call has returned.
                id.join(&mut registry, &mut state, &qp);
                request.accept(&qp.queue_pair(), handshake)?;
            } else {
                request.accept(id.bare(&mut registry, &mut state)?, handshake)?;
            }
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
        state.bare.iter().for_each(QueuePair::disconnect);
        if let Some(qp) = state.qp.upgrade().filter(|qp| qp.datagrams.is_none()) {
            qp.update_records(&qp.queue_pair(), |record| record.counts_retries = false);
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
                unsafe { id.create_queue_pair(None, &mut template, None) }?;
            }
            put(out, id.public())
        };
        prepare().inspect_err(|_| drop(handle.reclaim().and_then(|id| id.close())))
    })
}
