//! A queue pair.

use std::ffi::c_uint;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Instant;

use placewire::{QueuePair, QueuePairOptions};

use super::address::Path;
use super::completions::Cq;
use super::datagrams::Datagrams;
use super::domain::Pd;
use super::requests::Builder;
use super::shared_receives::Srq;
use super::status::QpRecord;
use crate::abi::call::lock;
use crate::abi::events::{Owner, Pointer};
use crate::abi::object::{Object, set_fields};
use crate::check::Ledger;
use crate::faults::Schedule;
use crate::sys::*;

pub type Qp = Object<ibv_qp, Pair>;

/// What a queue pair allows its peer until the program says otherwise. Linux's iWARP CM gives Writes
/// and Reads, and has no way to ask for atomics, which programs on rdma_cm count on too.
pub const DEFAULT_ACCESS: c_uint =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

pub struct Pair {
    /// Replaced when the program resets it, since the endpoint's connect only once.
    pub queue_pair: RwLock<Ends>,
    pub state: AtomicU32,
    pub capacity: ibv_qp_cap,
    pub signals_all: bool,
    pub has_sent: AtomicBool,
    /// It has closed, and has yet to tell that it takes no more shared receives.
    pub owes_last_wqe: AtomicBool,
    /// `ibv_modify_qp` has named its peer.
    pub is_direct: AtomicBool,
    /// As on InfiniBand, its signalled work completes only once it is placed.
    pub confirms: AtomicBool,
    /// Its `rnr_retry` has a limit, so any Send may have to complete with that error.
    pub limits_retries: AtomicBool,
    /// It serves Open MPI, whose Sends need no such care.
    pub completes_once_sent: bool,
    pub number: u32,
    pub link: Mutex<Link>,
    pub datagrams: Option<Datagrams>,
    pub builder: Option<Builder>,
    pub watch: Option<Box<Mutex<Watch>>>,
    pub owner: Owner,
    pub send_cq: Arc<Cq>,
    pub receive_cq: Arc<Cq>,
    pub srq: Option<Arc<Srq>>,
    pub pd: Arc<Pd>,
    pub options: QueuePairOptions,
}

/// The endpoint's queue pair. One that is its own peer has a second, which does its sending.
pub struct Ends {
    pub own: QueuePair,
    pub twin: Option<QueuePair>,
}

impl Ends {
    #[inline]
    pub fn sender(&self) -> &QueuePair {
        self.twin.as_ref().unwrap_or(&self.own)
    }

    pub fn both(&self) -> impl Iterator<Item = &QueuePair> {
        std::iter::once(&self.own).chain(&self.twin)
    }
}

impl Deref for Ends {
    type Target = QueuePair;

    #[inline]
    fn deref(&self) -> &QueuePair {
        &self.own
    }
}

/// What `--fault` and `--check` keep.
pub struct Watch {
    pub sends: Option<Schedule>,
    pub receives: Option<Schedule>,
    /// A receive was made to fail, so all after it are flushed.
    pub has_failed: bool,
    pub ledger: Ledger,
}

/// What `ibv_modify_qp` has set. It changes only under the registry's lock.
#[derive(Default)]
pub struct Link {
    pub pending: Option<PendingConnection>,
    pub attributes: ibv_qp_attr,
}

/// A queue pair's wait for its peer.
pub struct PendingConnection {
    pub path: Path,
    pub number: u32,
    pub sending_since: Option<Instant>,
}

impl Qp {
    #[inline]
    pub fn queue_pair(&self) -> RwLockReadGuard<'_, Ends> {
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

    pub fn kind(&self) -> ibv_qp_type {
        if self.datagrams.is_some() { IBV_QPT_UD } else { IBV_QPT_RC }
    }

    /// Changes what its completion queues know of it.
    pub fn update_records(&self, ends: &Ends, mut change: impl FnMut(&mut QpRecord)) {
        for cq in [&self.send_cq, &self.receive_cq] {
            let mut records = lock(&cq.records);
            ends.both()
                .for_each(|end| records.get_mut(&end.id()).into_iter().for_each(&mut change));
        }
    }

    /// Gives the first send that fails this status.
    pub fn choose_send_error(&self, ends: &Ends, status: ibv_wc_status) {
        self.update_records(ends, |record| _ = record.send_error.get_or_insert(status));
    }

    /// Sends that came before the peer's close still take receives, until the program closes too.
    pub fn report_last_wqe(&self) {
        if !self.queue_pair().holds_a_send() && self.owes_last_wqe.swap(false, Ordering::Relaxed) {
            let event = (IBV_EVENT_QP_LAST_WQE_REACHED, Pointer(self.public().cast()));
            self.pd.events.push(&self.owner, event);
        }
    }
}
