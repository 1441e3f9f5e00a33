//! Making, modifying, querying and destroying queue pairs.

use std::ffi::{c_int, c_uint};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use placewire::{QueuePairOptions, State};

use super::memory::rights;
use crate::abi::call::{Failure, INVALID, Out, Result, lock, or_errno, or_null, put, require};
use crate::abi::events::Owner;
use crate::abi::object::{Handle, field, set_fields};
use crate::addresses::Reservation;
use crate::connection::{direct, lifecycle};
use crate::objects::completions::Cq;
use crate::objects::context::ContextHandle;
use crate::objects::device::{MAX_INLINE, MAX_SGE, MAX_WORK, PORT};
use crate::objects::domain::Pd;
use crate::objects::queue_pair::{Pair, Qp};
use crate::objects::registry::Registry;
use crate::objects::shared_receives::Srq;
use crate::sys::*;
use crate::{open_mpi, runtime};

/// Whether rdma_cm will connect a queue pair, or `ibv_modify_qp` may have to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CreatedBy {
    Cm,
    Verbs,
}

fn number_for(
    created_by: CreatedBy,
    registry: &mut Registry,
) -> Result<(u32, Option<Reservation>)> {
    const PORTS: u32 = 1 << 16;
    if created_by == CreatedBy::Cm {
        registry.last_number = (registry.last_number + 1) % ((1 << 24) - PORTS);
        return Ok((PORTS + registry.last_number, None));
    }
    let port = Reservation::new((Ipv6Addr::UNSPECIFIED, 0).into())
        .or_else(|_| Reservation::new((Ipv4Addr::UNSPECIFIED, 0).into()))?;
    Ok((port.address.port().into(), Some(port)))
}

impl Qp {
    /// # Safety
    ///
    /// The queues in `init` must be null or live.
    pub unsafe fn create(
        registry: &mut Registry,
        pd: Arc<Pd>,
        init: &mut ibv_qp_init_attr,
        created_by: CreatedBy,
    ) -> Result<Arc<Self>> {
        if init.qp_type != IBV_QPT_RC {
            return Err(Failure::unsupported("a queue pair that is not reliable connected"));
        }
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
        let (number, port) = number_for(created_by, registry)?;
        let public = ibv_qp {
            context: pd.context.public(),
            qp_context: init.qp_context,
            pd: pd.public(),
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            srq: init.srq,
            qp_num: number,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        let queue_pair = pd.domain.queue_pair(options.clone())?;
        if open_mpi::is_calling() {
            queue_pair.complete_once_sent();
        }
        let pair = Pair {
            queue_pair: RwLock::new(queue_pair),
            state: AtomicU32::new(IBV_QPS_RESET),
            capacity,
            signals_all: init.sq_sig_all != 0,
            has_sent: AtomicBool::new(false),
            owes_last_wqe: AtomicBool::new(false),
            is_direct: AtomicBool::new(false),
            number,
            link: Mutex::default(),
            owner: Owner::default(),
            send_cq,
            receive_cq,
            srq,
            pd,
            options,
            _port: port,
        };
        let qp = Self::new(public, pair);
        lifecycle::register(registry, &qp);
        init.cap = capacity;
        Ok(qp)
    }

    fn current_state(&self) -> ibv_qp_state {
        let state = self.queue_pair().state();
        match state {
            State::Closed if !direct::withholds_flushes(self) => IBV_QPS_ERR,
            // iWARP has one idle state, which its devices report as INIT.
            _ => self.state.load(Ordering::Relaxed).max(IBV_QPS_INIT),
        }
    }

    fn modify(self: &Arc<Self>, attributes: &ibv_qp_attr, mask: c_uint) -> Result {
        let (runtime, has) = (runtime::get()?, |bit| mask & bit != 0);
        let registry = &mut *runtime.registry();
        require(!has(IBV_QP_PORT) || attributes.port_num == PORT)?;
        let from = self.state.load(Ordering::Relaxed);
        let to = if has(IBV_QP_STATE) { attributes.qp_state } else { from };
        let set_access = || {
            if has(IBV_QP_ACCESS_FLAGS) {
                self.queue_pair().restrict_peer(rights(attributes.qp_access_flags));
                lock(&self.link).attributes.qp_access_flags = attributes.qp_access_flags;
            }
        };
        match (from, to) {
            (_, IBV_QPS_RESET) => {
                let fresh = self.pd.domain.queue_pair(self.options.clone())?;
                lifecycle::unregister(registry, self);
                *self.queue_pair.write().unwrap_or_else(PoisonError::into_inner) = fresh;
                self.has_sent.store(false, Ordering::Relaxed);
                self.owes_last_wqe.store(false, Ordering::Relaxed);
                self.is_direct.store(false, Ordering::Relaxed);
                lifecycle::register(registry, self);
            }
            (_, IBV_QPS_ERR) => {
                direct::release_flushes(self);
                self.queue_pair().abort();
                self.report_last_wqe();
            }
            (IBV_QPS_INIT, IBV_QPS_RTR) if has(IBV_QP_AV) && has(IBV_QP_DEST_QPN) => {
                // First, since the peer may be there at once.
                set_access();
                direct::connect(&runtime.endpoint, registry, self, attributes)?;
                runtime.wakeup.wake();
            }
            (IBV_QPS_RESET | IBV_QPS_INIT, IBV_QPS_INIT)
            | (IBV_QPS_INIT | IBV_QPS_RTR, IBV_QPS_RTR | IBV_QPS_RTS) => {}
            // Programs that make their own queue pairs for rdma_cm step them up once connected.
            (IBV_QPS_RTS, IBV_QPS_INIT | IBV_QPS_RTR) if registry.cm_ids.get(self).is_some() => {
                set_access();
                return Ok(());
            }
            (IBV_QPS_RTS, IBV_QPS_RTS) => {}
            (IBV_QPS_RTS, IBV_QPS_SQD) => self.queue_pair().disconnect(),
            _ => return Err(INVALID),
        }
        set_access();
        self.set_state(to);
        remember(&mut lock(&self.link).attributes, attributes, mask);
        Ok(())
    }
}

/// Keeps attributes for `ibv_query_qp`. TCP has no use for them.
fn remember(kept: &mut ibv_qp_attr, given: &ibv_qp_attr, mask: c_uint) {
    macro_rules! copy {
        ($($bit:ident => $field:ident),*) => {$(
            if mask & $bit != 0 {
                kept.$field = given.$field;
            }
        )*};
    }
    copy!(
        IBV_QP_AV => ah_attr, IBV_QP_PATH_MTU => path_mtu,
        IBV_QP_TIMEOUT => timeout, IBV_QP_RETRY_CNT => retry_cnt, IBV_QP_RNR_RETRY => rnr_retry,
        IBV_QP_RQ_PSN => rq_psn, IBV_QP_SQ_PSN => sq_psn, IBV_QP_DEST_QPN => dest_qp_num,
        IBV_QP_MAX_QP_RD_ATOMIC => max_rd_atomic, IBV_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic,
        IBV_QP_MIN_RNR_TIMER => min_rnr_timer
    );
}

pub unsafe extern "C" fn ibv_create_qp(
    pd: Handle<Pd>,
    init: Option<&mut ibv_qp_init_attr>,
) -> *mut ibv_qp {
    or_null("ibv_create_qp", || {
        let (registry, init) = (&mut *runtime::get()?.registry(), init.ok_or(INVALID)?);
        // SAFETY: the program vouches for its queues.
        Ok(unsafe { Qp::create(registry, pd.share()?, init, CreatedBy::Verbs) }?.publish())
    })
}

/// The domain, which may be null, and the plain attributes. Fails if `init` asks for more.
pub fn plain_attributes(
    init: &mut ibv_qp_init_attr_ex,
) -> Result<(*mut ibv_pd, &mut ibv_qp_init_attr)> {
    let no_flags = if init.create_flags == 0 { IBV_QP_INIT_ATTR_CREATE_FLAGS } else { 0 };
    if init.comp_mask & !(IBV_QP_INIT_ATTR_PD | no_flags) != 0 {
        return Err(Failure::unsupported("an extended queue pair"));
    }
    let pd = if init.comp_mask & IBV_QP_INIT_ATTR_PD == 0 { ptr::null_mut() } else { init.pd };
    // SAFETY: the plain attributes are a prefix of the extended ones.
    Ok((pd, unsafe { &mut *ptr::from_mut(init).cast() }))
}

pub unsafe extern "C" fn create_qp_ex(
    _: ContextHandle,
    init: Option<&mut ibv_qp_init_attr_ex>,
) -> *mut ibv_qp {
    or_null("ibv_create_qp_ex", || {
        let (pd, init) = plain_attributes(init.ok_or(INVALID)?)?;
        // SAFETY: the program vouches for its domain and queues.
        Ok(unsafe { ibv_create_qp(Handle::from_public(pd), Some(init)) })
    })
}

pub extern "C" fn ibv_modify_qp(
    qp: Handle<Qp>,
    attributes: Option<&ibv_qp_attr>,
    mask: c_uint,
) -> c_int {
    or_errno("ibv_modify_qp", || qp.share()?.modify(attributes.ok_or(INVALID)?, mask))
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
            qp_type: IBV_QPT_RC,
            sq_sig_all: qp.signals_all.into(),
        };
        put(out, attributes).and_then(|()| put(init_out, init))
    })
}

pub extern "C" fn ibv_destroy_qp(qp: Handle<Qp>) -> c_int {
    or_errno("ibv_destroy_qp", || {
        let qp = qp.reclaim()?;
        let mut registry = runtime::get()?.registry();
        lifecycle::unregister(&mut registry, &qp);
        if let Some(id) = registry.cm_ids.remove(&qp) {
            id.state().qp = Weak::new();
        }
        drop(registry);
        qp.pd.events.withdraw(&qp.owner);
        runtime::wait_for_acks(&qp.owner);
        Ok(())
    })
}
