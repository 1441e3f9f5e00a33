//! An identifier of rdma_cm, which is to a queue pair what a socket is to TCP.

use super::{address, port};
use crate::settings;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use placewire::{ConnectionInfo, ConnectionRequest, Error, ErrorKind, Listener, QueuePair};

use super::cm_channel::{CmEvent, Delivered, EventChannel};
use super::completions::Cq;
use super::context::ContextHandle;
use super::device::{MAX_READ_DEPTH, PORT};
use super::domain::Pd;
use super::queue_pair::Qp;
use crate::abi::call::{errno_of, lock};
use crate::abi::events::{Owner, Pointer};
use crate::abi::object::{Handle, Object, field, set_fields};
use crate::addresses::{BindOptions, Reservation, to_c};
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
    Resolving,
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
    pub bind_options: BindOptions,
    pub traffic_class: u8,
    /// Only to show in `ibv_query_qp`, since TCP has its own timers.
    pub ack_timeout: u8,
    /// The program has called `rdma_disconnect`.
    pub has_disconnected: bool,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    pub reservation: Option<Reservation>,
    pub listener: Option<Listener>,
    pub request: Option<ConnectionRequest>,
    pub qp: Weak<Qp>,
    /// A connection for no more than the private data, if no queue pair of the program's can have it.
    pub bare: Option<QueuePair>,
    /// The completion queues that `rdma_create_qp` made for it.
    pub own_queues: Vec<Arc<Cq>>,
    /// The queue pair that `rdma_get_request` makes for each request.
    pub template: Option<Pointer<ibv_qp_init_attr>>,
}

/// With `RDMA_PS_UDP`, these start the private data of a request, and of the rejection that answers it.
pub const LOOKUP: &[u8] = b"pwsr";
pub const FOUND: &[u8] = b"pwsa";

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
        (context, ps): (*mut c_void, rdma_port_space),
    ) -> Arc<Self> {
        let public = rdma_cm_id {
            channel: channel.public(),
            context,
            ps,
            qp_type: if ps == RDMA_PS_UDP { IBV_QPT_UD } else { IBV_QPT_RC },
            ..Default::default()
        };
        let state = IdState {
            phase: Phase::New,
            channel,
            is_synchronous,
            bind_options: BindOptions::default(),
            traffic_class: 0,
            ack_timeout: 0,
            has_disconnected: false,
            local: None,
            remote: None,
            reservation: None,
            listener: None,
            request: None,
            qp: Weak::new(),
            bare: None,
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
    /// It is where the host has nothing else.
    pub fn set_local(&self, state: &mut IdState, local: SocketAddr) {
        state.local = Some(local);
        set_fields!(self, route.addr.__bindgen_anon_1.src_storage = to_c(local).0);
        let is_beside_the_port =
            local.ip().is_loopback() && port::get().is_ok_and(|port| port.has_a_link());
        if state.remote.is_some() || !(local.ip().is_unspecified() || is_beside_the_port) {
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

    pub fn has_datagrams(&self) -> bool {
        field!(self, ps) == RDMA_PS_UDP
    }

    /// `error` is 0 or an errno.
    pub fn on_resolved(&self, state: &mut IdState, error: i32) {
        let kind;
        (state.phase, kind) = match error {
            0 => (Phase::AddressResolved, RDMA_CM_EVENT_ADDR_RESOLVED),
            _ => (Phase::New, RDMA_CM_EVENT_ADDR_ERROR),
        };
        self.notify(state, CmEvent::new(self, kind, -error));
    }

    /// The event for a listener's answer, if that names a UD queue pair.
    fn found(&self, state: &IdState, answer: &[u8]) -> Option<CmEvent<Identifier>> {
        let (number, rest) = answer.strip_prefix(FOUND)?.split_first_chunk()?;
        let ((qkey, data), (local, remote)) =
            (rest.split_first_chunk()?, state.local.zip(state.remote)?);
        let way = address::attributes(local.ip(), remote.ip(), state.traffic_class).ok()?;
        let mut event = CmEvent::new(self, RDMA_CM_EVENT_ESTABLISHED, 0);
        event.datagrams = Some((way, u32::from_be_bytes(*number), u32::from_be_bytes(*qkey)));
        event.private_data = data.into();
        Some(event)
    }

    pub fn on_connected(&self, info: &ConnectionInfo) {
        let mut state = self.state();
        if state.phase == Phase::Connecting {
            state.phase = Phase::Connected;
            let kind = match field!(self, qp).is_null() && settings::is_roce() {
                // The listener is one of `RDMA_PS_TCP`, since the port spaces are not apart.
                _ if self.has_datagrams() => {
                    state.phase = Phase::Closed;
                    let event = CmEvent::new(self, RDMA_CM_EVENT_UNREACHABLE, -libc::ECONNREFUSED);
                    return self.notify(&state, event);
                }
                // On InfiniBand a program that makes its own queue pair now has to make it ready.
                true => RDMA_CM_EVENT_CONNECT_RESPONSE,
                false => RDMA_CM_EVENT_ESTABLISHED,
            };
            self.notify(&state, self.event_with(kind, info));
        }
    }

    pub fn on_closed(&self, error: Option<&Error>) {
        let mut state = self.state();
        let event = match (state.phase, error.map(Error::kind)) {
            (Phase::Connected, _) => CmEvent::new(self, RDMA_CM_EVENT_DISCONNECTED, 0),
            (Phase::Connecting, _)
                if let Some(answer) =
                    error.and_then(Error::private_data).filter(|_| self.has_datagrams())
                    && let Some(found) = self.found(&state, answer) =>
            {
                found
            }
            (Phase::Connecting, cause) => {
                let kind = match cause {
                    _ if self.has_datagrams() => RDMA_CM_EVENT_UNREACHABLE,
                    Some(ErrorKind::Refused | ErrorKind::Rejected) => RDMA_CM_EVENT_REJECTED,
                    Some(ErrorKind::TimedOut | ErrorKind::Unreachable) => RDMA_CM_EVENT_UNREACHABLE,
                    _ => RDMA_CM_EVENT_CONNECT_ERROR,
                };
                let status = match cause {
                    // InfiniBand's reasons: an invalid service id, and the consumer's own.
                    Some(ErrorKind::Refused) if settings::is_roce() && !self.has_datagrams() => 8,
                    Some(ErrorKind::Rejected) if settings::is_roce() && !self.has_datagrams() => 28,
                    _ => -cause.map_or(libc::ECONNABORTED, errno_of),
                };
                let mut event = CmEvent::new(self, kind, status);
                event.private_data = error.and_then(Error::private_data).unwrap_or(&[]).into();
                event
            }
            _ => return,
        };
        state.phase = Phase::Closed;
        self.notify(&state, event);
    }
}
