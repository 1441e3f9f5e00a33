//! A shared receive queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use placewire::SharedReceiveQueue;

use super::domain::Pd;
use crate::abi::events::{Owner, Pointer};
use crate::abi::object::Object;
use crate::sys::*;

pub type Srq = Object<ibv_srq, Shared>;

pub struct Shared {
    pub queue: SharedReceiveQueue,
    pub owner: Owner,
    pub max_sge: u32,
    pub max_wr: AtomicU32,
    /// 0 while it is not armed.
    pub limit: AtomicU32,
    pub pd: Arc<Pd>,
}

impl Srq {
    pub fn on_low_water(&self) {
        self.limit.store(0, Ordering::Relaxed);
        let event = (IBV_EVENT_SRQ_LIMIT_REACHED, Pointer(self.public().cast()));
        self.pd.events.push(&self.owner, event);
    }
}
