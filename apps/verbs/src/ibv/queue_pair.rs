//! Making, querying and destroying queue pairs.

use std::ffi::{c_int, c_uint};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, RwLock, Weak};

use placewire::{QueuePairOptions, State};

use super::extended_queue_pair::{add_operations, require_operations};
use crate::abi::call::{Failure, INVALID, Out, Result, lock, or_errno, or_null, put, require};
use crate::abi::events::Owner;
use crate::abi::object::{Handle, field, set_fields};
use crate::connection::{datagram, direct, lifecycle};
use crate::faults::{Event, Schedule};
use crate::objects::completions::Cq;
use crate::objects::context::ContextHandle;
use crate::objects::datagrams::Datagrams;
use crate::objects::device::{MAX_INLINE, MAX_SGE, MAX_WORK, PORT};
use crate::objects::domain::Pd;
use crate::objects::numbers::Reach;
use crate::objects::queue_pair::{Ends, Pair, Qp, Watch};
use crate::objects::registry::Registry;
use crate::objects::shared_receives::Srq;
use crate::sys::*;
use crate::{open_mpi, runtime, settings};

/// How a queue pair is made, beyond its plain attributes.
#[derive(Clone, Copy, Default)]
pub struct Making {
    /// rdma_cm will connect it, so no peer has to be able to name it.
    pub is_for_cm: bool,
    /// Those of the `ibv_wr_` calls that it needs, if it is to have them.
    pub operations: Option<u64>,
}

impl Qp {
    /// # Safety
    ///
    /// The queues in `init` must be null or live.
    pub unsafe fn create(
        registry: &mut Registry,
        pd: Arc<Pd>,
        init: &mut ibv_qp_init_attr,
        making: Making,
    ) -> Result<Arc<Self>> {
        let reach = match init.qp_type {
            IBV_QPT_RC if making.is_for_cm => Reach::Cm,
            IBV_QPT_RC => Reach::Direct,
            IBV_QPT_UD => Reach::Datagram,
            _ => return Err(Failure::unsupported("a queue pair that is neither RC nor UD")),
        };
        require_operations(init.qp_type, making.operations.unwrap_or(0))?;
        // SAFETY: the caller vouches for them.
        let (send_cq, receive_cq, srq) = unsafe {
            let cq = |cq| Handle::<Cq>::from_public(cq).share();
            let srq = Handle::<Srq>::from_public(init.srq).share_unless_null()?;
            (cq(init.send_cq)?, cq(init.recv_cq)?, srq)
        };
        let mut capacity = init.cap;
        if srq.is_some() {
            (capacity.max_recv_wr, capacity.max_recv_sge) = (0, 0);
        }
        require(capacity.max_send_wr.max(capacity.max_recv_wr) <= MAX_WORK)?;
        require(capacity.max_send_sge.max(capacity.max_recv_sge) <= MAX_SGE)?;
        require(capacity.max_inline_data <= MAX_INLINE)?;
        let mut options = QueuePairOptions::new(&send_cq.queue)
            .receive_completions(&receive_cq.queue)
            .send_depth(capacity.max_send_wr.max(1) as usize)
            .receive_depth(capacity.max_recv_wr.max(1) as usize);
        if let Some(srq) = &srq {
            options = options.shared_receives(&srq.queue);
        }
        let mut datagrams = None;
        if reach == Reach::Datagram {
            let own = || pd.domain.shared_receive_queue(capacity.max_recv_wr.max(1) as usize);
            let receives = srq.as_ref().map_or_else(own, |srq| Ok(srq.queue.clone()))?;
            datagrams = Some(Datagrams {
                receives,
                lost: send_cq.queue.sibling(),
                links: Mutex::default(),
            });
        }
        let watch = settings::is_watching().then(|| {
            let [sends, receives] = [Event::Send, Event::Receive].map(Schedule::new);
            Box::new(Mutex::new(Watch {
                sends,
                receives,
                has_failed: false,
                ledger: Default::default(),
            }))
        });
        let number = registry.numbers.pick(reach)?;
        let public = ibv_qp {
            context: pd.context.public(),
            qp_context: init.qp_context,
            pd: pd.public(),
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            qp_num: number,
            qp_type: init.qp_type,
            ..Default::default()
        };
        let pair = Pair {
            queue_pair: RwLock::new(Ends {
                own: pd.domain.queue_pair(options.clone())?,
                twin: None,
            }),
            state: AtomicU32::new(IBV_QPS_RESET),
            capacity,
            signals_all: init.sq_sig_all != 0,
            has_sent: AtomicBool::new(false),
            owes_last_wqe: AtomicBool::new(false),
            is_direct: AtomicBool::new(false),
            confirms: AtomicBool::new(false),
            limits_retries: AtomicBool::new(false),
            completes_once_sent: open_mpi::is_calling(),
            number,
            link: Mutex::default(),
            datagrams,
            builder: making.operations.map(|_| Default::default()),
            watch,
            owner: Owner::default(),
            send_cq,
            receive_cq,
            srq,
            pd,
            options,
        };
        let qp = Self::new(public, pair);
        if qp.builder.is_some() {
            // SAFETY: nobody else has the queue pair yet.
            add_operations(unsafe { &mut *qp.whole() });
        }
        registry.numbers.insert(&qp);
        lifecycle::register(registry, &qp);
        init.cap = capacity;
        Ok(qp)
    }

    fn current_state(&self) -> ibv_qp_state {
        let state = self.queue_pair().state();
        match state {
            State::Closed if !direct::withholds_flushes(self) => IBV_QPS_ERR,
            _ if settings::is_roce() => self.state.load(Ordering::Relaxed),
            // iWARP has one idle state, which its devices report as INIT.
            _ => self.state.load(Ordering::Relaxed).max(IBV_QPS_INIT),
        }
    }
}

/// # Safety
///
/// The queues in `init` must be null or live.
unsafe fn create(
    pd: Handle<Pd>,
    init: &mut ibv_qp_init_attr,
    making: Making,
) -> Result<*mut ibv_qp> {
    // SAFETY: the caller vouches for them.
    Ok(unsafe { Qp::create(&mut runtime::get()?.registry(), pd.share()?, init, making) }?.publish())
}

pub unsafe extern "C" fn ibv_create_qp(
    pd: Handle<Pd>,
    init: Option<&mut ibv_qp_init_attr>,
) -> *mut ibv_qp {
    // SAFETY: the program vouches for its queues.
    or_null("ibv_create_qp", || unsafe { create(pd, init.ok_or(INVALID)?, Making::default()) })
}

/// The domain, which may be null, the plain attributes, and the operations. Fails if `init` asks for more.
pub fn split_attributes(
    init: &mut ibv_qp_init_attr_ex,
) -> Result<(*mut ibv_pd, &mut ibv_qp_init_attr, Option<u64>)> {
    let no_flags = if init.create_flags == 0 { IBV_QP_INIT_ATTR_CREATE_FLAGS } else { 0 };
    if init.comp_mask & !(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | no_flags) != 0 {
        return Err(Failure::unsupported("a queue pair with XRC, offloads or creation flags"));
    }
    let has = |bit| init.comp_mask & bit != 0;
    let pd = if has(IBV_QP_INIT_ATTR_PD) { init.pd } else { ptr::null_mut() };
    let operations = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).then_some(init.send_ops_flags);
    // SAFETY: the plain attributes are a prefix of the extended ones.
    Ok((pd, unsafe { &mut *ptr::from_mut(init).cast() }, operations))
}

pub unsafe extern "C" fn create_qp_ex(
    _: ContextHandle,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> *mut ibv_qp {
    or_null("ibv_create_qp_ex", || {
        let (pd, init, operations) = split_attributes(init.ok_or(INVALID)?)?;
        // SAFETY: the program vouches for its domain and queues.
        unsafe { create(Handle::from_public(pd), init, Making { is_for_cm: false, operations }) }
    })
}

pub extern "C" fn ibv_query_qp(
    qp: Handle<Qp>,
    out: Out<ibv_qp_attr>,
    _mask: c_uint,
    init_out: Out<ibv_qp_init_attr>,
) -> c_int {
    or_errno("ibv_query_qp", || {
        let qp = qp.get()?;
        let (state, mut attributes) = (qp.current_state(), lock(&qp.link).attributes);
        (attributes.qp_state, attributes.cur_qp_state) = (state, state);
        (attributes.cap, attributes.port_num) = (qp.capacity, PORT);
        set_fields!(qp, state = state);
        let init = ibv_qp_init_attr {
            qp_context: field!(qp, qp_context),
            send_cq: qp.send_cq.public(),
            recv_cq: qp.receive_cq.public(),
            srq: field!(qp, srq),
            cap: qp.capacity,
            qp_type: qp.kind(),
            sq_sig_all: qp.signals_all.into(),
        };
        put(out, attributes).and_then(|()| put(init_out, init))
    })
}

pub extern "C" fn ibv_destroy_qp(qp: Handle<Qp>) -> c_int {
    or_errno("ibv_destroy_qp", || {
        let qp = qp.reclaim()?;
        datagram::drain(&runtime::get()?.endpoint, [&*qp]);
        let mut registry = runtime::get()?.registry();
        lifecycle::unregister(&mut registry, &qp);
        registry.numbers.remove(qp.number);
        if let Some(id) = registry.cm_ids.remove(&qp) {
            id.state().qp = Weak::new();
        }
        drop(registry);
        qp.pd.events.withdraw(&qp.owner);
        runtime::wait_for_acks(&qp.owner);
        Ok(())
    })
}
