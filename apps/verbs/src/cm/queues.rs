//! The queues that rdma_cm makes on a program's behalf.

use crate::ibv::modify::SET_BY_CM;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use crate::abi::call::{INVALID, Out, Result, or_errno, or_minus_one, put, require};
use crate::abi::object::{Handle, field, set_fields};
use crate::ibv::completions::new_channel;
use crate::ibv::queue_pair::{Making, ibv_destroy_qp, split_attributes};
use crate::ibv::shared_receives::ibv_destroy_srq;
use crate::objects::cm_id::Id;
use crate::objects::completions::Cq;
use crate::objects::device::PORT;
use crate::objects::domain::Pd;
use crate::objects::queue_pair::{DEFAULT_ACCESS, Qp};
use crate::objects::shared_receives::Srq;
use crate::runtime;
use crate::sys::*;

impl Id {
    /// `given`, or else the one that the identifier has used before, or else the default.
    fn domain(&self, given: Option<Arc<Pd>>) -> Result<Arc<Pd>> {
        require(!field!(self, verbs).is_null())?;
        let public = field!(self, pd);
        // SAFETY: the field is null, or was set from a domain that the program still has to keep.
        let earlier = || unsafe { Handle::<Pd>::from_public(public) }.share().ok();
        Ok(given.or_else(earlier).unwrap_or(Arc::clone(&self.defaults.pd)))
    }

    /// A completion queue with a channel, which lasts until `rdma_destroy_qp`.
    fn own_queue(&self, depth: u32) -> Result<(*mut ibv_cq, *mut ibv_comp_channel)> {
        let (context, depth) = (self.defaults.context, depth.max(1) as c_int);
        let cq = Cq::create(context, depth, self.public().cast(), Some(new_channel(context)?))?;
        let pointers = (cq.public(), field!(cq, channel));
        self.state().own_queues.push(cq);
        Ok(pointers)
    }

    fn own_receive_queue(&self, depth: u32) -> Result<*mut ibv_cq> {
        if field!(self, recv_cq).is_null() {
            let (cq, channel) = self.own_queue(depth)?;
            set_fields!(self, recv_cq = cq, recv_cq_channel = channel);
        }
        Ok(field!(self, recv_cq))
    }

    fn drop_own_queues(&self) {
        if field!(self, qp).is_null() && field!(self, srq).is_null() {
            self.state().own_queues.clear();
            set_fields!(self, send_cq = ptr::null_mut(), send_cq_channel = ptr::null_mut());
            set_fields!(self, recv_cq = ptr::null_mut(), recv_cq_channel = ptr::null_mut());
        }
    }

    /// # Safety
    ///
    /// The queues in `init` must be null or live.
    pub(super) unsafe fn create_queue_pair(
        self: &Arc<Self>,
        pd: Option<Arc<Pd>>,
        init: &mut ibv_qp_init_attr,
        operations: Option<u64>,
    ) -> Result {
        require(field!(self, qp).is_null())?;
        let (pd, mut filled) = (self.domain(pd)?, *init);
        if filled.send_cq.is_null() {
            let (cq, channel) = self.own_queue(init.cap.max_send_wr)?;
            set_fields!(self, send_cq = cq, send_cq_channel = channel);
            filled.send_cq = cq;
        }
        if filled.recv_cq.is_null() {
            filled.recv_cq = self.own_receive_queue(init.cap.max_recv_wr)?;
        }
        if filled.srq.is_null() {
            filled.srq = field!(self, srq);
        }
        // Programs leave it to the port space.
        if filled.qp_type == 0 {
            filled.qp_type = field!(self, qp_type);
        }
        require(filled.qp_type == field!(self, qp_type))?;
        let mut registry = runtime::get()?.registry();
        let making = Making { is_for_cm: true, operations };
        // SAFETY: the queues are the caller's, or our own.
        let made = unsafe { Qp::create(&mut registry, Arc::clone(&pd), &mut filled, making) };
        let qp = made.inspect_err(|_| self.drop_own_queues())?;
        init.cap = filled.cap;
        qp.set_state(IBV_QPS_INIT);
        if qp.datagrams.is_some() {
            let mut step = |state| qp.modify(&mut registry, &attributes(state), SET_BY_CM);
            if let Err(failure) = step(IBV_QPS_RTR).and_then(|()| step(IBV_QPS_RTS)) {
                drop(registry);
                // SAFETY: it is published for this call alone.
                ibv_destroy_qp(unsafe { Handle::from_public(qp.publish()) });
                self.drop_own_queues();
                return Err(failure);
            }
        }
        registry.cm_ids.insert(&qp, self);
        self.state().qp = Arc::downgrade(&qp);
        set_fields!(self, pd = pd.public(), qp = qp.publish());
        Ok(())
    }
}

pub unsafe extern "C" fn rdma_create_qp(
    id: Handle<Id>,
    pd: Handle<Pd>,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    or_minus_one("rdma_create_qp", || {
        // SAFETY: the program vouches for its queues.
        unsafe {
            id.share()?.create_queue_pair(pd.share_unless_null()?, init.ok_or(INVALID)?, None)
        }
    })
}

pub unsafe extern "C" fn rdma_create_qp_ex(
    id: Handle<Id>,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> c_int {
    or_minus_one("rdma_create_qp_ex", || {
        let (pd, init, operations) = split_attributes(init.ok_or(INVALID)?)?;
        // SAFETY: the program vouches for its domain and queues.
        unsafe {
            let pd = Handle::<Pd>::from_public(pd).share_unless_null()?;
            id.share()?.create_queue_pair(pd, init, operations)
        }
    })
}

pub extern "C" fn rdma_destroy_qp(id: Handle<Id>) {
    or_errno("rdma_destroy_qp", || {
        let id = id.get()?;
        let qp = field!(id, qp);
        if !qp.is_null() {
            // SAFETY: the field holds the count that `create_queue_pair` published.
            ibv_destroy_qp(unsafe { Handle::from_public(qp) });
        }
        set_fields!(id, qp = ptr::null_mut());
        id.drop_own_queues();
        Ok(())
    });
}

pub extern "C" fn rdma_create_srq(
    id: Handle<Id>,
    pd: Handle<Pd>,
    init: Option<&ibv_srq_init_attr>,
) -> c_int {
    or_minus_one("rdma_create_srq", || {
        let (id, init) = (id.get()?, init.ok_or(INVALID)?);
        require(field!(id, srq).is_null())?;
        let pd = id.domain(pd.share_unless_null()?)?;
        set_fields!(id, pd = pd.public(), srq = Srq::create(pd, init)?.publish());
        Ok(())
    })
}

pub extern "C" fn rdma_destroy_srq(id: Handle<Id>) {
    or_errno("rdma_destroy_srq", || {
        let id = id.get()?;
        let srq = field!(id, srq);
        if !srq.is_null() {
            // SAFETY: the field holds the count that `rdma_create_srq` published.
            ibv_destroy_srq(unsafe { Handle::from_public(srq) });
        }
        set_fields!(id, srq = ptr::null_mut());
        id.drop_own_queues();
        Ok(())
    });
}

/// For programs that make their own queue pair. iWARP needs no path and no sequence numbers.
pub extern "C" fn rdma_init_qp_attr(
    id: Handle<Id>,
    given: Option<&mut ibv_qp_attr>,
    mask: Out<u32>,
) -> c_int {
    or_minus_one("rdma_init_qp_attr", || {
        let (_, given) = (id.get()?, given.ok_or(INVALID)?);
        *given = attributes(given.qp_state);
        put(mask, SET_BY_CM)
    })
}

fn attributes(qp_state: ibv_qp_state) -> ibv_qp_attr {
    let (qp_access_flags, qkey) = (DEFAULT_ACCESS, RDMA_UDP_QKEY);
    ibv_qp_attr { qp_state, qp_access_flags, qkey, port_num: PORT, ..Default::default() }
}
