//! Listening, connecting, accepting and disconnecting.

use std::ffi::c_int;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use placewire::{ConnectionInfo, Error, ErrorKind, Handshake};

use super::channel::{Channel, Notice, rdma_get_cm_event};
use super::{Id, IdState, Phase};
use crate::call::{
    Failure, INVALID, Out, Result, errno_of, guard, lock, or_minus_one, put, require,
};
use crate::device::MAX_READ_DEPTH;
use crate::object::{Handle, field, set_fields};
use crate::queue_pair::Qp;
use crate::report;
use crate::runtime::{self, Registry};
use crate::sys::*;

/// perftest and qperf tell their peer to connect just before they listen. An adapter's slower
/// start-up hides that.
const LISTENER_GRACE: Duration = Duration::from_secs(2);

/// siw sends no ready-to-receive, yet the server of `ib_write_lat` writes first. siw resets if
/// bytes come before it has read our Reply, which this leaves it ample time for.
const SEND_FIRST_AFTER: Duration = Duration::from_secs(1);

/// The terms of a connection, from C.
#[repr(transparent)]
pub struct Terms<'a>(Option<&'a rdma_conn_param>);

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

impl Terms<'_> {
    fn handshake(&self) -> Handshake {
        let depth = |asked: u8| asked.min(MAX_READ_DEPTH).into();
        let Some(terms) = self.0 else {
            return Handshake::new().read_depths(depth(u8::MAX), depth(u8::MAX));
        };
        // SAFETY: the program vouches for its private data.
        let data = unsafe { bytes(terms.private_data.cast(), terms.private_data_len) };
        Handshake::new()
            .private_data(data)
            .read_depths(depth(terms.responder_resources), depth(terms.initiator_depth))
    }

    /// The identifier's own queue pair, or else the one that the terms name.
    fn queue_pair(&self, registry: &Registry, state: &IdState) -> Result<Arc<Qp>> {
        let named = || {
            let mut all = registry.pairs.values().filter_map(|qp| qp.upgrade());
            all.find(|qp| self.0.is_some_and(|terms| terms.qp_num == qp.number))
        };
        let missing = || Failure::noted(libc::EINVAL, "on iWARP the queue pair must exist by now");
        state.qp.upgrade().or_else(named).ok_or_else(missing)
    }
}

fn notice_with(id: &Id, kind: rdma_cm_event_type, info: &ConnectionInfo) -> Notice {
    let depth = |told: Option<u16>| told.unwrap_or(u16::MAX).min(MAX_READ_DEPTH.into()) as u8;
    let mut notice = Notice::new(id, kind, 0);
    notice.private_data.clone_from(&info.private_data);
    notice.read_depths = (depth(info.peer_ord), depth(info.peer_ird));
    notice
}

/// Gives each of the listener's requests an identifier and an event.
pub fn take_requests(id: &Id) -> Result {
    let state = id.state();
    let Some(listener) = &state.listener else { return Ok(()) };
    let mut outcome = Ok(());
    while let Some(request) = listener.poll() {
        if state.is_v6_only && listener.address().is_ipv6() && request.info().remote.is_ipv4() {
            continue;
        }
        let offer = || {
            let newcomer = Id::create(Some(Arc::clone(&state.channel)), field!(id, context))?;
            let mut notice = notice_with(id, RDMA_CM_EVENT_CONNECT_REQUEST, request.info());
            let mut theirs = newcomer.state();
            newcomer.set_remote(&mut theirs, request.info().remote);
            newcomer.set_local(&mut theirs, request.info().local)?;
            (theirs.phase, theirs.request) = (Phase::Requested, Some(request));
            drop(theirs);
            notice.newcomer = Some(newcomer);
            id.notify(&state, notice);
            Ok(())
        };
        outcome = outcome.and(offer());
    }
    // When two MPI ranks connect to each other at once, one of them hangs up.
    let is_news = |failure: &Error| failure.kind() != ErrorKind::ConnectionLost;
    if let Some(failure) = listener.take_failure().filter(is_news) {
        report::say_once(failure.to_string());
    }
    outcome
}

impl Id {
    fn join(self: &Arc<Self>, state: &mut IdState, qp: &Arc<Qp>) {
        lock(&qp.link).id = Arc::downgrade(self);
        state.qp = Arc::downgrade(qp);
        // Sends may be posted from here on, and wait for the connection.
        qp.set_state(IBV_QPS_RTS);
    }

    pub fn on_connected(&self, info: &ConnectionInfo) {
        let mut state = self.state();
        if state.phase == Phase::Connecting {
            state.phase = Phase::Connected;
            self.notify(&state, notice_with(self, RDMA_CM_EVENT_ESTABLISHED, info));
        }
    }

    pub fn on_closed(&self, error: Option<&Error>) {
        let mut state = self.state();
        let notice = match (state.phase, error.map(Error::kind)) {
            (Phase::Connected, _) => Notice::new(self, RDMA_CM_EVENT_DISCONNECTED, 0),
            (Phase::Connecting, cause) => {
                let kind = match cause {
                    Some(ErrorKind::Refused | ErrorKind::Rejected) => RDMA_CM_EVENT_REJECTED,
                    Some(ErrorKind::TimedOut | ErrorKind::Unreachable) => RDMA_CM_EVENT_UNREACHABLE,
                    _ => RDMA_CM_EVENT_CONNECT_ERROR,
                };
                let mut notice =
                    Notice::new(self, kind, -cause.map_or(libc::ECONNABORTED, errno_of));
                notice.private_data = error.and_then(Error::private_data).unwrap_or(&[]).into();
                notice
            }
            _ => return,
        };
        state.phase = Phase::Over;
        self.notify(&state, notice);
    }
}

pub extern "C" fn rdma_listen(id: Handle<Id>) -> c_int {
    or_minus_one("rdma_listen", || {
        let (id, runtime) = (id.share()?, runtime::get()?);
        let (mut registry, mut state) = (runtime.registry(), id.state());
        require(state.phase == Phase::New)?;
        let listener =
            runtime.endpoint.listen(state.local.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        id.set_local(&mut state, listener.address())?;
        registry.listeners.insert(listener.id(), Arc::downgrade(&id));
        (state.phase, state.listener, state.reservation) = (Phase::Listening, Some(listener), None);
        Ok(())
    })
}

pub extern "C" fn rdma_connect(id: Handle<Id>, terms: Terms) -> c_int {
    or_minus_one("rdma_connect", || {
        let id = id.share()?;
        {
            let (registry, mut state) = (runtime::get()?.registry(), id.state());
            require(state.phase == Phase::RouteResolved)?;
            let qp = terms.queue_pair(&registry, &state)?;
            let (local, remote) = state.local.zip(state.remote).ok_or(INVALID)?;
            state.reservation = None;
            let handshake = terms.handshake().source(local).retry_refused(LISTENER_GRACE);
            qp.queue_pair().start_connect(remote, handshake)?;
            state.phase = Phase::Connecting;
            id.join(&mut state, &qp);
        }
        id.finish()
    })
}

pub extern "C" fn rdma_accept(id: Handle<Id>, terms: Terms) -> c_int {
    or_minus_one("rdma_accept", || {
        let id = id.share()?;
        {
            let (registry, mut state) = (runtime::get()?.registry(), id.state());
            let qp = terms.queue_pair(&registry, &state)?;
            let request = state.request.take().ok_or(INVALID)?;
            let mut notice = notice_with(&id, RDMA_CM_EVENT_ESTABLISHED, request.info());
            notice.private_data.clear();
            // Another thread may answer the first message before this call has returned.
            id.join(&mut state, &qp);
            state.phase = Phase::Over;
            request
                .accept(&qp.queue_pair(), terms.handshake().send_first_after(SEND_FIRST_AFTER))?;
            state.phase = Phase::Connected;
            id.notify(&state, notice);
        }
        id.finish()
    })
}

pub unsafe extern "C" fn rdma_reject(id: Handle<Id>, data: *const u8, len: u8) -> c_int {
    or_minus_one("rdma_reject", || {
        let mut state = id.get()?.state();
        let request = state.request.take().ok_or(INVALID)?;
        state.phase = Phase::Over;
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
        require(matches!(phase, Phase::Connecting | Phase::Connected | Phase::Over))?;
        state.has_disconnected = true;
        if let Some(qp) = state.qp.upgrade() {
            qp.queue_pair().disconnect();
            qp.report_last_receive();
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
        // The event stays with the newcomer, which may well outlive the listener.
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
