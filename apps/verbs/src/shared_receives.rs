//! Shared receive queues.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use placewire::SharedReceiveQueue;

use crate::call::{Failure, INVALID, Out, Result, or_errno, or_null, put, require};
use crate::device::{MAX_SGE, MAX_WORK};
use crate::events::{Owner, Pointer};
use crate::memory::Pd;
use crate::object::{Handle, Object};
use crate::runtime;
use crate::sys::*;

pub type Srq = Object<ibv_srq, Shared>;

pub struct Shared {
    pub queue: SharedReceiveQueue,
    pub owner: Owner,
    pub max_sge: u32,
    max_wr: u32,
    /// 0 while it is not armed.
    limit: AtomicU32,
    pd: Arc<Pd>,
}

impl Srq {
    pub fn create(pd: Arc<Pd>, init: &ibv_srq_init_attr) -> Result<Arc<Self>> {
        let ibv_srq_attr { max_wr, max_sge, .. } = init.attr;
        require(max_wr <= MAX_WORK && max_sge <= MAX_SGE)?;
        let public = ibv_srq {
            context: pd.context.public(),
            srq_context: init.srq_context,
            pd: pd.public(),
            ..Default::default()
        };
        let queue = pd.domain.shared_receive_queue(max_wr as usize)?;
        let (owner, limit) = Default::default();
        let srq = Self::new(public, Shared { queue, owner, max_sge, max_wr, limit, pd });
        runtime::get()?.registry().shared_receives.insert(srq.queue.id(), Arc::downgrade(&srq));
        Ok(srq)
    }

    pub fn on_low_water(&self) {
        self.limit.store(0, Ordering::Relaxed);
        let event = (IBV_EVENT_SRQ_LIMIT_REACHED, Pointer(self.public().cast()));
        self.pd.events.push(&self.owner, event);
    }
}

pub extern "C" fn ibv_create_srq(pd: Handle<Pd>, init: Option<&ibv_srq_init_attr>) -> *mut ibv_srq {
    or_null("ibv_create_srq", || Ok(Srq::create(pd.share()?, init.ok_or(INVALID)?)?.publish()))
}

pub extern "C" fn ibv_modify_srq(
    srq: Handle<Srq>,
    attributes: Option<&ibv_srq_attr>,
    mask: c_uint,
) -> c_int {
    or_errno("ibv_modify_srq", || {
        let (srq, limit) = (srq.get()?, attributes.ok_or(INVALID)?.srq_limit);
        if mask & IBV_SRQ_MAX_WR != 0 {
            return Err(Failure::unsupported("resizing"));
        }
        if mask & IBV_SRQ_LIMIT != 0 {
            require(limit <= srq.max_wr)?;
            srq.limit.store(limit, Ordering::Relaxed);
            srq.queue.arm_low_water(limit as usize);
        }
        Ok(())
    })
}

pub extern "C" fn ibv_query_srq(srq: Handle<Srq>, out: Out<ibv_srq_attr>) -> c_int {
    or_errno("ibv_query_srq", || {
        let srq = srq.get()?;
        let srq_limit = srq.limit.load(Ordering::Relaxed);
        put(out, ibv_srq_attr { max_wr: srq.max_wr, max_sge: srq.max_sge, srq_limit })
    })
}

pub extern "C" fn ibv_destroy_srq(srq: Handle<Srq>) -> c_int {
    or_errno("ibv_destroy_srq", || {
        let mut registry = runtime::get()?.registry();
        srq.require_unused()?;
        let srq = srq.reclaim()?;
        registry.shared_receives.remove(&srq.queue.id());
        drop(registry);
        srq.pd.events.withdraw(&srq.owner);
        srq.owner.wait();
        Ok(())
    })
}
