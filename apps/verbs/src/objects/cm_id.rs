//! An identifier of rdma_cm, which is to a queue pair what a socket is to TCP.

use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use placewire::{ConnectionInfo, ConnectionRequest, Error, ErrorKind, Listener};

use super::cm_channel::{CmEvent, Delivered, EventChannel};
use super::completions::Cq;
use super::context::ContextHandle;
use super::device::{MAX_READ_DEPTH, PORT};
use super::domain::Pd;
use super::queue_pair::Qp;
use crate::abi::call::{errno_of, lock};
use crate::abi::events::{Owner, Pointer};
use crate::abi::object::{Handle, Object, field, set_fields};
use crate::addresses::{Reservation, to_c};
use crate::sys::*;

pub type Id = Object<rdma_cm_id, Identifier>;
pub type Channel = EventChannel<Identifier>;
pub type ChannelHandle = Handle<Channel>;

pub struct Identifier {
    pub owner: Owner,
    pub defaults: &'static Defaults,
    state: Mutex<IdState>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    New,
    AddressResolved,
    RouteResolved,
    Listening,
    Requested,
    Connecting,
    Connected,
    Closed,
}

pub struct IdState {
    pub phase: Phase,
    pub channel: Arc<Channel>,
    /// Its calls wait for their own events, on a channel that it owns.
    pub is_synchronous: bool,
    pub is_v6_only: bool,
    /// The program has called `rdma_disconnect`.
    pub has_disconnected: bool,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    pub reservation: Option<Reservation>,
    pub listener: Option<Listener>,
    pub request: Option<ConnectionRequest>,
    pub qp: Weak<Qp>,
    /// The completion queues that `rdma_create_qp` made for it.
    pub own_queues: Vec<Arc<Cq>>,
    /// The queue pair that `rdma_get_request` makes for each request.
    pub template: Option<Pointer<ibv_qp_init_attr>>,
}

/// The open device and the protection domain that all identifiers share.
pub struct Defaults {
    pub context: ContextHandle,
    pub pd: Arc<Pd>,
}

impl Id {
    pub fn on_channel(
        defaults: &'static Defaults,
        channel: Arc<Channel>,
        is_synchronous: bool,
        context: *mut c_void,
    ) -> Arc<Self> {
        let public = rdma_cm_id {
            channel: channel.public(),
            context,
            ps: RDMA_PS_TCP,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        let state = IdState {
            phase: Phase::New,
            channel,
            is_synchronous,
            is_v6_only: false,
            has_disconnected: false,
            local: None,
            remote: None,
            reservation: None,
            listener: None,
            request: None,
            qp: Weak::new(),
            own_queues: Vec::new(),
            template: None,
        };
        Self::new(
            public,
            Identifier { owner: Owner::default(), defaults, state: Mutex::new(state) },
        )
    }

    pub fn state(&self) -> MutexGuard<'_, IdState> {
        lock(&self.state)
    }

    /// An identifier belongs to the device once it has an address of its own, or a peer. As in
    /// the kernel, binding to loopback is not enough: libfabric does that to ask for all addresses.
    pub fn set_local(&self, state: &mut IdState, local: SocketAddr) {
        state.local = Some(local);
        set_fields!(self, route.addr.__bindgen_anon_1.src_storage = to_c(local).0);
        if state.remote.is_some() || !(local.ip().is_unspecified() || local.ip().is_loopback()) {
            set_fields!(self, verbs = self.defaults.context.public(), port_num = PORT);
            // Programs register memory in it before they make their queue pair.
            if field!(self, pd).is_null() {
                set_fields!(self, pd = self.defaults.pd.public());
            }
        }
    }

    pub fn set_remote(&self, state: &mut IdState, remote: SocketAddr) {
        state.remote = Some(remote);
        set_fields!(self, route.addr.__bindgen_anon_2.dst_storage = to_c(remote).0);
    }

    /// An event with the peer's private data and Read depths.
    pub fn event_with(
        &self,
        kind: rdma_cm_event_type,
        info: &ConnectionInfo,
    ) -> CmEvent<Identifier> {
        let depth = |told: Option<u16>| told.unwrap_or(u16::MAX).min(MAX_READ_DEPTH.into()) as u8;
        let mut event = CmEvent::new(self, kind, 0);
        event.private_data.clone_from(&info.private_data);
        event.read_depths = (depth(info.peer_ord), depth(info.peer_ird));
        event
    }

    pub fn notify(&self, state: &IdState, event: CmEvent<Identifier>) {
        state.channel.push(&self.owner, event);
    }

    /// Acknowledges the event that the last synchronous call left.
    pub fn release_event(&self) {
        let event = field!(self, event);
        set_fields!(self, event = ptr::null_mut());
        if !event.is_null() {
            // SAFETY: only `keep_event` sets the field, to an event of which it is the sole owner.
            drop(unsafe { Box::from_raw(event.cast::<Delivered>()) });
        }
    }

    pub fn keep_event(&self, event: *mut rdma_cm_event) {
        self.release_event();
        set_fields!(self, event = event);
    }

    /// Moves an identifier that has no events yet.
    pub fn follow(&self, channel: &Arc<Channel>) {
        set_fields!(self, channel = channel.public());
        self.state().channel = Arc::clone(channel);
    }

    pub fn on_connected(&self, info: &ConnectionInfo) {
        let mut state = self.state();
        if state.phase == Phase::Connecting {
            state.phase = Phase::Connected;
            self.notify(&state, self.event_with(RDMA_CM_EVENT_ESTABLISHED, info));
        }
    }

    pub fn on_closed(&self, error: Option<&Error>) {
        let mut state = self.state();
        let event = match (state.phase, error.map(Error::kind)) {
            (Phase::Connected, _) => CmEvent::new(self, RDMA_CM_EVENT_DISCONNECTED, 0),
            (Phase::Connecting, cause) => {
                let kind = match cause {
                    Some(ErrorKind::Refused | ErrorKind::Rejected) => RDMA_CM_EVENT_REJECTED,
                    Some(ErrorKind::TimedOut | ErrorKind::Unreachable) => RDMA_CM_EVENT_UNREACHABLE,
                    _ => RDMA_CM_EVENT_CONNECT_ERROR,
                };
                let mut event =
                    CmEvent::new(self, kind, -cause.map_or(libc::ECONNABORTED, errno_of));
                event.private_data = error.and_then(Error::private_data).unwrap_or(&[]).into();
                event
            }
            _ => return,
        };
        state.phase = Phase::Closed;
        self.notify(&state, event);
    }
}
