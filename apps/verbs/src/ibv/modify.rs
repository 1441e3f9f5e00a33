//! Moving a queue pair from state to state.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

use super::memory::rights;
use crate::abi::call::{Failure, INVALID, Result, lock, or_errno, require};
use crate::abi::object::Handle;
use crate::connection::{datagram, direct, lifecycle};
use crate::objects::device::PORT;
use crate::objects::queue_pair::{Ends, Qp};
use crate::objects::registry::Registry;
use crate::sys::*;
use crate::timing::rnr_timer;
use crate::{runtime, settings};

/// What the manual has a program set on InfiniBand, where iWARP demands nothing.
fn demanded(kind: ibv_qp_type, step: (ibv_qp_state, ibv_qp_state)) -> c_uint {
    match (kind, step) {
        (IBV_QPT_UD, (IBV_QPS_RESET, IBV_QPS_INIT)) => {
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY
        }
        (IBV_QPT_UD, (IBV_QPS_RTR, IBV_QPS_RTS)) => IBV_QP_SQ_PSN,
        (IBV_QPT_RC, (IBV_QPS_RESET, IBV_QPS_INIT)) => {
            IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS
        }
        (IBV_QPT_RC, (IBV_QPS_INIT, IBV_QPS_RTR)) => {
            IBV_QP_AV
                | IBV_QP_PATH_MTU
                | IBV_QP_DEST_QPN
                | IBV_QP_RQ_PSN
                | IBV_QP_MAX_DEST_RD_ATOMIC
                | IBV_QP_MIN_RNR_TIMER
        }
        (IBV_QPT_RC, (IBV_QPS_RTR, IBV_QPS_RTS)) => {
            IBV_QP_SQ_PSN
                | IBV_QP_MAX_QP_RD_ATOMIC
                | IBV_QP_RETRY_CNT
                | IBV_QP_RNR_RETRY
                | IBV_QP_TIMEOUT
        }
        _ => 0,
    }
}

/// What `rdma_init_qp_attr` gives, for the steps of a queue pair that rdma_cm connects.
pub const SET_BY_CM: c_uint = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_QKEY;

impl Qp {
    fn reset(self: &Arc<Self>, registry: &mut Registry) -> Result {
        let own = self.pd.domain.queue_pair(self.options.clone())?;
        lifecycle::unregister(registry, self);
        *self.queue_pair.write().unwrap_or_else(PoisonError::into_inner) = Ends { own, twin: None };
        for flag in [
            &self.has_sent,
            &self.owes_last_wqe,
            &self.is_direct,
            &self.confirms,
            &self.limits_retries,
        ] {
            flag.store(false, Ordering::Relaxed);
        }
        self.datagrams
            .iter()
            .filter(|_| self.srq.is_none())
            .for_each(|it| drop(it.receives.take_all()));
        for mut watch in self.watch.iter().map(|watch| lock(watch)) {
            (watch.has_failed, watch.ledger) = Default::default();
        }
        lifecycle::register(registry, self);
        Ok(())
    }

    /// Those that take effect whatever the state.
    fn set_attributes(&self, registry: &mut Registry, given: &ibv_qp_attr, mask: c_uint) {
        let has = |bit| mask & bit != 0;
        if has(IBV_QP_ACCESS_FLAGS) {
            self.queue_pair().restrict_peer(rights(given.qp_access_flags));
        }
        if has(IBV_QP_MIN_RNR_TIMER) {
            self.queue_pair().set_rnr_timer(rnr_timer(given.min_rnr_timer));
        }
        if has(IBV_QP_RNR_RETRY) && self.is_direct.load(Ordering::Relaxed) {
            let is_limited = given.rnr_retry < 7;
            if self.limits_retries.swap(is_limited, Ordering::Relaxed) || is_limited {
                self.queue_pair().sender().set_rnr_retry(given.rnr_retry);
            }
        }
        if has(IBV_QP_QKEY) && given.qkey != lock(&self.link).attributes.qkey {
            datagram::close_links(registry, self, true);
        }
        remember(&mut lock(&self.link).attributes, given, mask);
    }

    pub fn modify(
        self: &Arc<Self>,
        registry: &mut Registry,
        attributes: &ibv_qp_attr,
        mask: c_uint,
    ) -> Result {
        let (runtime, has) = (runtime::get()?, |bit| mask & bit != 0);
        require(!has(IBV_QP_PORT) || attributes.port_num == PORT)?;
        require(!has(IBV_QP_PKEY_INDEX) || attributes.pkey_index == 0)?;
        let from = self.state.load(Ordering::Relaxed);
        let to = if has(IBV_QP_STATE) { attributes.qp_state } else { from };
        let missing = demanded(self.kind(), (from, to)) & !mask;
        if missing != 0 && settings::is_roce() && mask & SET_BY_CM != SET_BY_CM {
            return Err(Failure::noted(
                libc::EINVAL,
                format!("this step needs the attributes {missing:#x} too"),
            ));
        }
        match (from, to) {
            (_, IBV_QPS_RESET) => self.reset(registry)?,
            (_, IBV_QPS_ERR) => lifecycle::fail(registry, self),
            (IBV_QPS_INIT, IBV_QPS_RTR) if self.datagrams.is_some() => {
                registry.numbers.listen(&runtime.endpoint, self.number, None)?;
            }
            (IBV_QPS_INIT, IBV_QPS_RTR) if has(IBV_QP_AV) && has(IBV_QP_DEST_QPN) => {
                // First, since the peer may be there at once.
                self.set_attributes(registry, attributes, mask);
                direct::connect(&runtime.endpoint, registry, self, attributes)?;
                runtime.wakeup.wake();
            }
            (IBV_QPS_INIT, IBV_QPS_RTS) if self.datagrams.is_some() || settings::is_roce() => {
                return Err(INVALID);
            }
            (IBV_QPS_RESET | IBV_QPS_INIT, IBV_QPS_INIT)
            | (IBV_QPS_INIT | IBV_QPS_RTR, IBV_QPS_RTR | IBV_QPS_RTS) => {}
            // Programs that make their own queue pairs for rdma_cm step them up once connected.
            (IBV_QPS_RTS, IBV_QPS_INIT | IBV_QPS_RTR) if registry.cm_ids.get(self).is_some() => {
                self.set_attributes(registry, attributes, mask);
                return Ok(());
            }
            (IBV_QPS_RTS, IBV_QPS_RTS) => {}
            (IBV_QPS_RTS, IBV_QPS_SQD) if self.datagrams.is_none() && !settings::is_roce() => {
                self.queue_pair().disconnect();
            }
            (IBV_QPS_RTS, IBV_QPS_SQD) => {
                return Err(Failure::unsupported("draining the send queue"));
            }
            _ => return Err(INVALID),
        }
        self.set_attributes(registry, attributes, mask);
        self.set_state(to);
        Ok(())
    }
}

/// Keeps attributes for `ibv_query_qp`.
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
        IBV_QP_MIN_RNR_TIMER => min_rnr_timer, IBV_QP_QKEY => qkey,
        IBV_QP_ACCESS_FLAGS => qp_access_flags
    );
}

pub extern "C" fn ibv_modify_qp(
    qp: Handle<Qp>,
    attributes: Option<&ibv_qp_attr>,
    mask: c_uint,
) -> c_int {
    or_errno("ibv_modify_qp", || {
        let (qp, runtime, attributes) = (qp.share()?, runtime::get()?, attributes.ok_or(INVALID)?);
        if mask & IBV_QP_STATE != 0 && matches!(attributes.qp_state, IBV_QPS_RESET | IBV_QPS_ERR) {
            datagram::drain(&runtime.endpoint, [&*qp]);
        }
        qp.modify(&mut runtime.registry(), attributes, mask)
    })
}
