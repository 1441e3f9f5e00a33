//! A queue pair.

use std::ffi::c_uint;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Instant;

use placewire::{Listener, QueuePair, QueuePairOptions};

use super::completions::Cq;
use super::domain::Pd;
use super::shared_receives::Srq;
use super::status::SendError;
use crate::abi::call::lock;
use crate::abi::events::{Owner, Pointer};
use crate::abi::object::{Object, set_fields};
use crate::addresses::Reservation;
use crate::sys::*;

pub type Qp = Object<ibv_qp, Pair>;

/// What a queue pair allows its peer until the program says otherwise. Linux's iWARP CM gives Writes
/// and Reads, and has no way to ask for atomics, which programs on rdma_cm count on too.
pub const DEFAULT_ACCESS: c_uint =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

pub struct Pair {
    /// Replaced when the program resets it, since the endpoint's connect only once.
    pub queue_pair: RwLock<QueuePair>,
    pub state: AtomicU32,
    pub capacity: ibv_qp_cap,
    pub signals_all: bool,
    pub has_sent: AtomicBool,
    /// It has closed, and has yet to tell that it takes no more shared receives.
    pub owes_last_wqe: AtomicBool,
    /// `ibv_modify_qp` has named its peer.
    pub is_direct: AtomicBool,
    pub number: u32,
    pub link: Mutex<Link>,
    pub owner: Owner,
    pub send_cq: Arc<Cq>,
    pub receive_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    pub pd: Arc<Pd>,
    pub options: QueuePairOptions,
    /// The port that the number stands for.
    pub _port: Option<Reservation>,
}

/// What `ibv_modify_qp` has set. It changes only under the registry's lock.
#[derive(Default)]
pub struct Link {
    pub pending: Option<PendingConnection>,
    pub attributes: ibv_qp_attr,
}

/// A queue pair's wait for its peer.
pub struct PendingConnection {
    pub peer: SocketAddr,
    pub listener: Option<Listener>,
    pub sending_since: Option<Instant>,
}

impl Qp {
    #[inline]
    pub fn queue_pair(&self) -> RwLockReadGuard<'_, QueuePair> {
        self.queue_pair.read().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn may_send(&self) -> bool {
        self.state.load(Ordering::Relaxed) >= IBV_QPS_RTS
    }

    pub fn set_state(&self, state: ibv_qp_state) {
        self.state.store(state, Ordering::Relaxed);
        set_fields!(self, state = state);
    }

    /// Ends the connection, with a status for one of the sends that are flushed.
    pub fn abort_with(&self, queue_pair: &QueuePair, send_error: SendError) {
        if let Some(record) = lock(&self.send_cq.records).get_mut(&queue_pair.id()) {
            record.send_error.get_or_insert(send_error);
        }
        queue_pair.abort();
    }

    /// Sends that came before the peer's close still take receives, until the program closes too.
    pub fn report_last_wqe(&self) {
        if !self.queue_pair().holds_a_send() && self.owes_last_wqe.swap(false, Ordering::Relaxed) {
            let event = (IBV_EVENT_QP_LAST_WQE_REACHED, Pointer(self.public().cast()));
            self.pd.events.push(&self.owner, event);
        }
    }
}
