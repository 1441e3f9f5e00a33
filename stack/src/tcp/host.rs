//! The calls that a TCP's owner makes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use placewire_nic::{Port, Routes};
use placewire_sys::Time;

use super::addresses::{FourTuple, is_unicast};
use super::context::Context;
use super::demux::Demux;
use super::flow::{Flow, KernelSocket, Progress, SEGMENT_COST};
use super::listen::Listeners;
use super::settings::{Counters, Settings};
use super::stream::Stream;
use super::table::{Event, FlowId, Table};
use super::timing::PORT_WAIT;
use crate::memory::Lender;
use crate::memory::pool::Pool;
use crate::stream::StreamError;

/// How many bytes a flow sends before the next has its turn.
const TURN: usize = 64 * 1024;
/// How many one call sends, so that ACKs and timers are never left waiting for long.
const BATCH: usize = 3 * TURN;

pub(crate) struct Tcp {
    pub(super) port: Box<dyn Port>,
    /// The port has lent a batch.
    has_batch: bool,
    /// When to try a full port again, and the wait that led there.
    port_retry: Option<(Time, Duration)>,
    pub(super) demux: Demux,
}

/// Drops an IPv6 scope.
fn unscoped(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip(), address.port())
}

impl Tcp {
    /// `seed` must be secret: sequence numbers and cookies come from it.
    pub(crate) fn new(
        port: Box<dyn Port>,
        routes: Box<dyn Routes>,
        settings: Settings,
        seed: [u8; 32],
    ) -> Self {
        let context = Context::new(port.as_ref(), routes, settings, seed);
        let (table, listeners) = (Table::default(), Listeners::new());
        let demux = Demux { table, listeners, context };
        Self { port, has_batch: false, port_retry: None, demux }
    }

    /// An unspecified address stands for all of its family. Peers not allowed get a reset.
    pub(crate) fn listen(
        &mut self,
        local: SocketAddr,
        token: u64,
        allow: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    ) -> io::Result<()> {
        let local = unscoped(local);
        self.demux.listeners.check_free(local)?;
        self.port.steer(local, None)?;
        self.demux.listeners.add(local, token, allow);
        Ok(())
    }

    /// Accepted flows live on.
    pub(crate) fn unlisten(&mut self, local: SocketAddr) {
        if self.demux.listeners.remove(unscoped(local)) {
            self.port.unsteer(unscoped(local), None);
        }
    }

    /// What the network has to say, a missing route included, comes as the flow's status.
    pub(crate) fn connect(
        &mut self,
        now: Time,
        local: SocketAddr,
        remote: SocketAddr,
        token: u64,
    ) -> io::Result<FlowId> {
        let usable = |end: SocketAddr| is_unicast(end.ip()) && end.port() != 0;
        if !usable(local) || !usable(remote) || local.is_ipv4() != remote.is_ipv4() {
            let cause = "a connection needs two unicast addresses of one family, with ports";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let ends = FourTuple::new(local, remote);
        self.add_flow(now, ends, token, |context| Flow::connect(now, ends, context))
    }

    pub(super) fn add_flow(
        &mut self,
        now: Time,
        ends: FourTuple,
        token: u64,
        make: impl FnOnce(&mut Context) -> Flow,
    ) -> io::Result<FlowId> {
        let Demux { table, context, .. } = &mut self.demux;
        match table.find(&ends) {
            Some(index) if table.flows[index].is_replaceable() => table.retire(index),
            Some(_) => return Err(io::ErrorKind::AddrInUse.into()),
            None => {}
        }
        let max_flows = context.settings.max_flows;
        if table.flows.len() >= max_flows {
            let cause = format!("the limit of {max_flows} TCP connections is reached");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        }
        let mut flow = make(context);
        flow.token = token;
        self.port.steer(ends.local(), Some(ends.remote()))?;
        let index = table.insert(flow);
        table.attend(now, index, context);
        Ok(FlowId(index))
    }

    pub(crate) fn set_token(&mut self, flow: FlowId, token: u64) {
        self.demux.table.flows[flow.0].token = token;
    }

    /// 0 leaves it as it is.
    pub(crate) fn set_traffic_class(&mut self, flow: FlowId, class: u8) {
        if class != 0 {
            self.demux.table.flows[flow.0].set_dscp(class >> 2);
        }
    }

    /// Keeps `socket` until the flow is really gone.
    pub(crate) fn hold(&mut self, flow: FlowId, socket: Arc<dyn KernelSocket>) {
        let flow = &mut self.demux.table.flows[flow.0];
        flow.kernel_socket = Some(socket);
        flow.ready_reset();
    }

    /// Takes in one batch of frames, then serves the timers. True if there was anything to do.
    #[inline]
    pub(crate) fn receive(&mut self, now: Time) -> bool {
        self.return_batch();
        let (frames, demux) = (self.port.receive(), &mut self.demux);
        self.has_batch = frames > 0;
        demux.on_batch(now, self.port.as_ref(), frames);
        let timers = demux.next_timer() <= now;
        if timers {
            demux.on_timers(now);
        }
        if frames > 0 || timers {
            demux.table.steer(self.port.as_mut());
        }
        frames > 0 || timers
    }

    #[inline]
    fn return_batch(&mut self) {
        if mem::take(&mut self.has_batch) {
            self.demux.leave_batch(self.port.as_ref());
            self.port.release();
        }
    }

    #[inline]
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.demux.table.next_event()
    }

    #[inline]
    pub(crate) fn stream(&mut self, flow: FlowId) -> Stream<'_> {
        let Table { flows, touched, .. } = &mut self.demux.table;
        Stream {
            flow: &mut flows[flow.0],
            index: flow.0,
            context: &mut self.demux.context,
            port: self.port.as_ref(),
            touched,
        }
    }

    /// The local and the remote address, without any IPv6 scope.
    pub(crate) fn ends(&self, flow: FlowId) -> (SocketAddr, SocketAddr) {
        let ends = &self.demux.table.flows[flow.0].ends;
        (ends.local(), ends.remote())
    }

    /// Gives the flows that have something to send their turns, and flushes the port. If it leaves
    /// some for the next call, [`Tcp::deadline`] says so.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Time) {
        if self.demux.has_output() || self.port_retry.is_some() {
            self.give_turns(now);
        }
        self.return_batch();
    }

    #[inline(never)]
    fn give_turns(&mut self, now: Time) {
        let port = self.port.as_mut();
        let Demux { table, context, .. } = &mut self.demux;
        // The port may learn of a new address later than the routes do, so it is asked each time.
        context.control.source_mac = port.mac();
        let mut sent = SEGMENT_COST * context.control.send(port);
        let (mut full, mut flushed) = (!context.control.is_empty(), None);
        while !full
            && sent < BATCH
            && let Some(index) = table.touched.pop_front()
        {
            let Some(flow) = table.flows.get_mut(index) else { continue };
            if !mem::take(&mut flow.touched) {
                continue;
            }
            if mem::take(&mut flow.was_read) {
                flow.note_payload(now);
            }
            let mut quota = TURN;
            let progress = flow.transmit(now, port, &mut quota, context);
            sent += TURN - quota + SEGMENT_COST * context.control.send(port);
            full = progress == Progress::PortFull || !context.control.is_empty();
            // The last frames need not wait for the bookkeeping.
            flushed =
                (progress == Progress::Done && table.touched.is_empty()).then(|| port.flush());
            if table.review(now, index, context) {
                table.set_timer(index);
                if progress != Progress::Done {
                    table.touch(index);
                }
            }
        }
        table.steer(port);
        table.set_port_full(full);
        full |= !flushed.unwrap_or_else(|| port.flush());
        let wait = match self.port_retry {
            Some((at, _)) if sent == 0 && now < at && full => return,
            Some((_, wait)) if sent == 0 => (wait * 2).min(PORT_WAIT[1]),
            _ => PORT_WAIT[0],
        };
        self.port_retry = full.then(|| (now + wait, wait));
    }

    /// The owner is done. Queued bytes and a FIN still go, and input is discarded. The flow frees
    /// itself within the timeout.
    pub(crate) fn release(&mut self, now: Time, flow: FlowId) {
        let Demux { table, context, .. } = &mut self.demux;
        table.flows[flow.0].release(now, context);
        table.attend(now, flow.0, context);
        table.steer(self.port.as_mut());
    }

    /// Frees the flow at once. The reset goes with the next [`Tcp::transmit`].
    pub(crate) fn abort(&mut self, flow: FlowId) {
        let Demux { table, context, .. } = &mut self.demux;
        table.flows[flow.0].send_reset(context);
        table.remove(flow.0);
        table.steer(self.port.as_mut());
    }

    /// Resets the open flows that `is_chosen` names by their local and remote addresses.
    pub(crate) fn reset_flows(
        &mut self,
        now: Time,
        error: StreamError,
        is_chosen: impl Fn(SocketAddr, SocketAddr) -> bool,
    ) {
        self.demux.for_flows(now, |flow, context| {
            let is_chosen =
                !flow.is_replaceable() && is_chosen(flow.ends.local(), flow.ends.remote());
            if is_chosen {
                flow.reset(error, context);
            }
            is_chosen
        });
    }

    pub(crate) fn return_loans(&mut self, now: Time, lender: &Arc<Lender>) {
        self.demux.for_flows(now, |flow, context| {
            flow.sender.queue.has_loan_from(lender) && !flow.return_loans(context)
        });
    }

    /// When to poll next if no frame comes. It may be in the past, or sooner than is needed.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        match self.port_retry {
            _ if self.demux.table.has_events() => Time(0),
            Some((at, _)) => at.min(self.demux.next_timer()),
            None if self.demux.has_output() => Time(0),
            None => self.demux.next_timer(),
        }
    }

    /// Takes in changes of address, route, neighbour and link.
    pub(crate) fn follow_routes(&mut self, now: Time) {
        if self.demux.context.routes.follow() {
            self.demux.for_flows(now, |flow, context| flow.follow_path(now, context));
            self.demux.table.steer(self.port.as_mut());
        }
    }

    /// Whether released flows still have bytes or a FIN that the peer has not acknowledged.
    pub(crate) fn is_lingering(&self) -> bool {
        self.demux.table.is_lingering()
    }

    /// Frees what is kept for the next messages and flows.
    pub(crate) fn free_spare_memory(&mut self) {
        self.demux.context.pool = Pool::default();
        self.demux.table.shrink();
    }

    pub(crate) fn port(&self) -> &dyn Port {
        self.port.as_ref()
    }

    pub(crate) fn counters(&self) -> Counters {
        self.demux.context.counters
    }

    pub(crate) fn retransmissions(&self, flow: FlowId) -> u64 {
        self.demux.table.flows[flow.0].retransmissions
    }
}
