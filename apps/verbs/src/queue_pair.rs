//! Queue pairs and their states.

use std::ffi::{c_int, c_uint};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, Weak};

use placewire::{ErrorKind, QueuePair, QueuePairOptions, State};

use crate::addresses::Reservation;
use crate::call::{Failure, INVALID, Out, Result, lock, or_errno, or_null, put, require};
use crate::completions::Cq;
use crate::device::{ContextHandle, MAX_INLINE, MAX_SGE, MAX_WORK, PORT};
use crate::direct::{self, Meeting};
use crate::events::{Owner, Pointer};
use crate::memory::{Pd, rights};
use crate::object::{Handle, Object, field, set_fields};
use crate::runtime::{self, Registry};
use crate::shared_receives::Srq;
use crate::status::{Source, Verdict, event_for};
use crate::sys::*;
use crate::{cm, report};

pub type Qp = Object<ibv_qp, Pair>;

/// What a queue pair allows its peer until the program says otherwise. Linux's iWARP CM gives Writes
/// and Reads, and has no way to ask for atomics, which programs on rdma_cm count on too.
pub const DEFAULT_ACCESS: c_uint =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

pub struct Pair {
    /// Replaced when the program resets it, since the endpoint's connect only once.
    queue_pair: RwLock<QueuePair>,
    state: AtomicU32,
    pub capacity: ibv_qp_cap,
    pub signals_all: bool,
    pub has_sent: AtomicBool,
    /// It has closed, and has yet to tell that it takes no more shared receives.
    owes_last_receive: AtomicBool,
    /// `ibv_modify_qp` has named its peer.
    pub is_direct: AtomicBool,
    pub number: u32,
    pub link: Mutex<Link>,
    pub owner: Owner,
    pub send_cq: Arc<Cq>,
    pub receive_cq: Arc<Cq>,
    srq: Option<Arc<Srq>>,
    pd: Arc<Pd>,
    options: QueuePairOptions,
    /// The port that the number stands for.
    _port: Option<Reservation>,
}

/// How a queue pair finds its peer. It changes only under the registry's lock.
#[derive(Default)]
pub struct Link {
    pub id: Weak<cm::Id>,
    pub meeting: Option<Meeting>,
    pub attributes: ibv_qp_attr,
}

/// Whether rdma_cm will connect a queue pair, or `ibv_modify_qp` may have to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    Cm,
    Verbs,
}

fn number_for(maker: Maker, registry: &mut Registry) -> Result<(u32, Option<Reservation>)> {
    const PORTS: u32 = 1 << 16;
    if maker == Maker::Cm {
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
        maker: Maker,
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
        let (number, port) = number_for(maker, registry)?;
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
        let pair = Pair {
            queue_pair: RwLock::new(pd.domain.queue_pair(options.clone())?),
            state: AtomicU32::new(IBV_QPS_RESET),
            capacity,
            signals_all: init.sq_sig_all != 0,
            has_sent: AtomicBool::new(false),
            owes_last_receive: AtomicBool::new(false),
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
        qp.enrol(registry);
        init.cap = capacity;
        Ok(qp)
    }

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

    fn current_state(&self) -> ibv_qp_state {
        let state = self.queue_pair().state();
        match state {
            State::Closed if !direct::hides_its_end(self) => IBV_QPS_ERR,
            // iWARP has one idle state, which its devices report as INIT.
            _ => self.state.load(Ordering::Relaxed).max(IBV_QPS_INIT),
        }
    }

    /// Ends the connection, with a status for one of the sends that are flushed.
    pub fn condemn(&self, queue_pair: &QueuePair, verdict: Verdict) {
        if let Some(source) = lock(&self.send_cq.sources).get_mut(&queue_pair.id()) {
            source.verdict.get_or_insert(verdict);
        }
        queue_pair.abort();
    }

    fn enrol(self: &Arc<Self>, registry: &mut Registry) {
        let id = self.queue_pair().id();
        lock(&self.link).attributes.qp_access_flags = DEFAULT_ACCESS;
        registry.pairs.insert(id, Arc::downgrade(self));
        for cq in [&self.send_cq, &self.receive_cq] {
            lock(&cq.sources).insert(id, Source { number: self.number, ..Source::default() });
        }
    }

    /// Ends its connection, with no completion and no asynchronous event.
    fn retire(&self, registry: &mut Registry) {
        let queue_pair = self.queue_pair();
        registry.pairs.remove(&queue_pair.id());
        for cq in [&self.send_cq, &self.receive_cq] {
            lock(&cq.sources).remove(&queue_pair.id());
        }
        direct::end_meeting(registry, self);
        registry.bereft.remove(&self.number);
        registry.parting.remove(&self.number);
        registry.tally.add(&queue_pair);
        if let Some(id) = self.id() {
            id.on_closed(None);
        }
    }

    pub fn id(&self) -> Option<Arc<cm::Id>> {
        lock(&self.link).id.upgrade()
    }

    pub fn on_connected(&self, registry: &mut Registry) {
        let Some(info) = self.queue_pair().info() else { return };
        registry.tally.note_connection(&info);
        direct::end_meeting(registry, self);
        if let Some(id) = self.id() {
            id.on_connected(&info);
        }
    }

    pub fn on_closed(self: &Arc<Self>, registry: &mut Registry) {
        let error = self.queue_pair().error();
        if self.is_direct.load(Ordering::Relaxed) {
            direct::on_closed(registry, self, error.as_ref());
        }
        let raise =
            |event| self.pd.events.push(&self.owner, (event, Pointer(self.public().cast())));
        let was_asked = self.state.load(Ordering::Relaxed) == IBV_QPS_ERR;
        let id = self.id();
        if let Some(error) = error.as_ref().filter(|_| !was_asked) {
            // Peers that end without a goodbye, and rejections, are part of normal running.
            if !matches!(error.kind(), ErrorKind::ConnectionLost | ErrorKind::Rejected) {
                report::say_once(error.to_string());
            }
            if error.terminate().is_some() {
                raise(event_for(error));
            }
        }
        self.owes_last_receive.store(self.srq.is_some(), Ordering::Relaxed);
        self.report_last_receive();
        direct::end_meeting(registry, self);
        if let Some(id) = id
            && (was_asked || !cm::parting::put_off(registry, self))
        {
            id.on_closed(error.as_ref());
        }
    }

    /// Sends that came before the peer's close still take receives, until the program closes too.
    pub fn report_last_receive(&self) {
        if !self.queue_pair().holds_a_send()
            && self.owes_last_receive.swap(false, Ordering::Relaxed)
        {
            let event = (IBV_EVENT_QP_LAST_WQE_REACHED, Pointer(self.public().cast()));
            self.pd.events.push(&self.owner, event);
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
                self.retire(registry);
                *self.queue_pair.write().unwrap_or_else(PoisonError::into_inner) = fresh;
                self.has_sent.store(false, Ordering::Relaxed);
                self.owes_last_receive.store(false, Ordering::Relaxed);
                self.is_direct.store(false, Ordering::Relaxed);
                self.enrol(registry);
            }
            (_, IBV_QPS_ERR) => {
                direct::show_flushes(self);
                self.queue_pair().abort();
                self.report_last_receive();
            }
            (IBV_QPS_INIT, IBV_QPS_RTR) if has(IBV_QP_AV) && has(IBV_QP_DEST_QPN) => {
                // First, since the peer may be there at once.
                set_access();
                direct::meet(registry, self, attributes)?;
                runtime.farewell.wake_event_thread();
            }
            (IBV_QPS_RESET | IBV_QPS_INIT, IBV_QPS_INIT)
            | (IBV_QPS_INIT | IBV_QPS_RTR, IBV_QPS_RTR | IBV_QPS_RTS) => {}
            // Programs that make their own queue pairs for rdma_cm step them up once connected.
            (IBV_QPS_RTS, IBV_QPS_INIT | IBV_QPS_RTR) if self.id().is_some() => {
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
        Ok(unsafe { Qp::create(registry, pd.share()?, init, Maker::Verbs) }?.publish())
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
        qp.retire(&mut registry);
        if let Some(id) = qp.id() {
            id.forget_queue_pair();
        }
        drop(registry);
        qp.pd.events.withdraw(&qp.owner);
        qp.owner.wait();
        Ok(())
    })
}
