//! Making, arming and destroying shared receive queues.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::abi::call::{INVALID, Out, Result, or_errno, or_null, put, require};
use crate::abi::object::Handle;
use crate::objects::device::{MAX_SGE, MAX_WORK};
use crate::objects::domain::Pd;
use crate::objects::shared_receives::{Shared, Srq};
use crate::runtime;
use crate::sys::*;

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
        let srq =
            Self::new(public, Shared { queue, owner, max_sge, max_wr: max_wr.into(), limit, pd });
        runtime::get()?.registry().shared_receives.insert(srq.queue.id(), Arc::downgrade(&srq));
        Ok(srq)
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
        let (srq, &ibv_srq_attr { max_wr, srq_limit: limit, .. }) =
            (srq.get()?, attributes.ok_or(INVALID)?);
        if mask & IBV_SRQ_MAX_WR != 0 {
            require(
                (srq.queue.available().max(1)..=MAX_WORK as usize).contains(&(max_wr as usize)),
            )?;
            srq.max_wr.store(max_wr, Ordering::Relaxed);
            srq.queue.set_depth(max_wr as usize);
        }
        if mask & IBV_SRQ_LIMIT != 0 {
            require(limit <= srq.max_wr.load(Ordering::Relaxed))?;
            srq.limit.store(limit, Ordering::Relaxed);
            srq.queue.arm_low_water(limit as usize);
        }
        Ok(())
    })
}

pub extern "C" fn ibv_query_srq(srq: Handle<Srq>, out: Out<ibv_srq_attr>) -> c_int {
    or_errno("ibv_query_srq", || {
        let srq = srq.get()?;
        let [max_wr, srq_limit] = [&srq.max_wr, &srq.limit].map(|it| it.load(Ordering::Relaxed));
        put(out, ibv_srq_attr { max_wr, max_sge: srq.max_sge, srq_limit })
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
        runtime::wait_for_acks(&srq.owner);
        Ok(())
    })
}
