//! The software TCP offload engine: TCP connections over a [`Port`].
//!
//! It does no I/O but through the port and the routes, and reads no clock. One poll is
//! [`Tcp::receive`], the events, then [`Tcp::transmit`]. docs/tcp.md describes the design.

pub(crate) mod ack_delay;
mod acks;
mod checksum;
mod congestion;
mod cookie;
mod flow;
mod frame;
#[cfg(any(test, feature = "internals"))]
pub mod fuzz;
mod handshake;
mod header;
mod inbox;
mod listen;
mod liveness;
mod mtu_search;
mod outlet;
mod path;
mod rtt;
mod scoreboard;
mod send_ring;
mod sender;
mod socket;
mod stream;
mod table;
mod takeover;
#[cfg(test)]
mod tests;
mod timers;
mod timestamps;
pub(crate) mod transcript;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use placewire_nic::{Port, Routes};
use placewire_sys::Time;

use self::flow::{Flow, Progress, Shared};
use self::frame::{Checksums, ETHERNET_LEN, Ends, Parsed, Segment};
use self::handshake::Secret;
use self::header::{ACK, RST, SYN};
use self::inbox::Inbox;
use self::listen::Listeners;
use self::outlet::Replies;
use self::socket::Poller;
pub(crate) use self::stream::Stream;
use self::table::Table;
pub(crate) use self::takeover::EarlyInput;
use crate::stream::{MAX_RECORD, StreamError};

const MIN_BUFFER: usize = 2 * MAX_RECORD;
const MAX_BUFFER: usize = 1 << 28;
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// How long Linux sends bytes again before it gives up, with the default `tcp_retries2`.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(924);
/// How many segments a flow sends before the next has its turn.
const TURN: usize = 16;
/// How many segments one call sends, so that ACKs and timers are never left waiting for long.
const BATCH: usize = 128;
/// How many timers one call serves, for the same reason.
const TIMER_BATCH: usize = 64;
/// The wait for a full port starts here, and doubles while it takes nothing.
const MIN_PORT_WAIT: Duration = Duration::from_micros(10);
const MAX_PORT_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// For connecting, and for a peer that stops answering, idle or not.
    pub timeout: Duration,
    /// An open connection waits as long as a socket would. The timeout still paces its probes.
    pub outlasts_timeout: bool,
    /// The size of each ring. It is brought within 128 KiB and 256 MiB.
    pub buffer_size: usize,
    pub max_flows: usize,
    /// The kernel makes the handshakes, and answers what belongs to no flow.
    pub takes_over: bool,
}

/// A socket of the kernel's that keeps a flow's port from anyone else.
pub(crate) trait KernelSocket: Send + Sync {
    /// The sequence and acknowledgement numbers for its reset, should this process die.
    fn set_reset(&self, _numbers: Option<(u32, u32)>) {}
}

impl Settings {
    /// How long bytes may go unanswered.
    pub(crate) fn stall_timeout(&self) -> Duration {
        if self.outlasts_timeout { self.timeout.max(SOCKET_TIMEOUT) } else { self.timeout }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            outlasts_timeout: false,
            buffer_size: 1 << 20,
            max_flows: 16_384,
            takes_over: false,
        }
    }
}

/// Names a flow until it is released or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FlowId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// The listener with this token has a new flow, which must be released or aborted in the end.
    Accepted { token: u64, flow: FlowId },
    /// The flow's status changed, bytes or a FIN arrived, room came after a refusal, or it drained.
    Ready { token: u64 },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// Frames dropped for a wrong checksum.
    pub bad_checksums: u64,
    /// Segments accepted with the checksum that a kernel on a virtual link leaves unfinished.
    pub skipped_checksums: u64,
    /// Segments sent again.
    pub retransmissions: u64,
    /// Expiries of a retransmission timer.
    pub timeouts: u64,
    /// SYNs that found the backlog full.
    pub syn_cookies: u64,
}

pub(crate) struct Tcp {
    port: Box<dyn Port>,
    /// When to try a full port again, and the wait that led there.
    port_retry: Option<(Time, Duration)>,
    inner: Inner,
}

/// All but the port, which is borrowed while it shows its frames.
struct Inner {
    table: Table,
    listeners: Listeners,
    shared: Shared,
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
        let settings = Settings { timeout: settings.timeout.max(MIN_TIMEOUT), ..settings };
        let shared = Shared {
            routes,
            poller: Poller::new(),
            inbox: Inbox::new(),
            replies: Replies::new(port.as_ref()),
            secret: Secret(seed),
            counters: Counters::default(),
            settings,
            capacity: settings.buffer_size.clamp(MIN_BUFFER, MAX_BUFFER).next_multiple_of(4096),
            port_mtu: port.max_frame().saturating_sub(ETHERNET_LEN),
        };
        let (table, listeners) = (Table::default(), Listeners::new());
        let inner = Inner { table, listeners, shared };
        Self { port, port_retry: None, inner }
    }

    /// An unspecified address stands for all of its family. Peers not allowed get a reset.
    pub(crate) fn listen(
        &mut self,
        local: SocketAddr,
        token: u64,
        allow: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    ) -> io::Result<()> {
        let local = unscoped(local);
        self.inner.listeners.check_free(local)?;
        self.port.steer(local, None)?;
        self.inner.listeners.add(local, token, allow);
        Ok(())
    }

    /// Accepted flows live on.
    pub(crate) fn unlisten(&mut self, local: SocketAddr) {
        if self.inner.listeners.remove(unscoped(local)) {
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
        let usable = |end: SocketAddr| frame::is_unicast(end.ip()) && end.port() != 0;
        if !usable(local) || !usable(remote) || local.is_ipv4() != remote.is_ipv4() {
            let cause = "a connection needs two unicast addresses of one family, with ports";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let ends = Ends::new(local, remote);
        self.add_flow(now, ends, token, |shared| Flow::connect(now, ends, shared))
    }

    fn add_flow(
        &mut self,
        now: Time,
        ends: Ends,
        token: u64,
        make: impl FnOnce(&mut Shared) -> io::Result<Flow>,
    ) -> io::Result<FlowId> {
        let Inner { table, shared, .. } = &mut self.inner;
        match table.find(&ends) {
            Some(index) if table.flows[index].is_replaceable() => table.retire(index),
            Some(_) => return Err(io::ErrorKind::AddrInUse.into()),
            None => {}
        }
        let max_flows = shared.settings.max_flows;
        if table.flows.len() >= max_flows {
            let cause = format!("the limit of {max_flows} TCP connections is reached");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, cause));
        }
        let mut flow = make(shared)?;
        flow.token = token;
        table.steering.acquire(self.port.as_mut(), ends)?;
        let index = table.insert(flow);
        table.attend(now, index, shared);
        Ok(FlowId(index))
    }

    pub(crate) fn set_token(&mut self, flow: FlowId, token: u64) {
        self.inner.table.flows[flow.0].token = token;
    }

    /// Keeps `socket` until the flow is really gone.
    pub(crate) fn hold(&mut self, flow: FlowId, socket: Arc<dyn KernelSocket>) {
        let flow = &mut self.inner.table.flows[flow.0];
        flow.kernel_socket = Some(socket);
        flow.ready_reset();
    }

    /// Takes in one batch of frames, then serves the timers. True if there was anything to do.
    #[inline]
    pub(crate) fn receive(&mut self, now: Time) -> bool {
        let inner = &mut self.inner;
        inner.clear_inbox();
        let frames = self.port.receive();
        for frame in (0..frames).map(|index| self.port.frame(index)) {
            inner.on_frame(now, &mut frame.bytes.to_vec(), frame.checksum);
        }
        let timers = inner.next_timer() <= now;
        if timers {
            inner.on_timers(now);
        }
        if frames > 0 || timers {
            inner.table.steering.tidy(self.port.as_mut());
        }
        frames > 0 || timers
    }

    #[inline]
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.inner.table.next_event()
    }

    #[inline]
    pub(crate) fn stream(&mut self, flow: FlowId) -> Stream<'_> {
        let Table { flows, touched, .. } = &mut self.inner.table;
        Stream {
            flow: &mut flows[flow.0],
            index: flow.0,
            inbox: &mut self.inner.shared.inbox,
            touched,
        }
    }

    /// The local and the remote address, without any IPv6 scope.
    pub(crate) fn ends(&self, flow: FlowId) -> (SocketAddr, SocketAddr) {
        let ends = &self.inner.table.flows[flow.0].ends;
        (ends.local(), ends.remote())
    }

    /// Gives the flows that have something to send their turns, and flushes the port. If it leaves
    /// some for the next call, [`Tcp::deadline`] says so.
    #[inline]
    pub(crate) fn transmit(&mut self, now: Time) {
        if self.inner.has_output() || self.port_retry.is_some() {
            self.give_turns(now);
        }
    }

    #[inline(never)]
    fn give_turns(&mut self, now: Time) {
        let port = self.port.as_mut();
        let Inner { table, shared, .. } = &mut self.inner;
        // The port may learn of a new address later than the routes do, so it is asked each time.
        shared.replies.set_source_mac(port.mac());
        let mut sent = shared.replies.send(port);
        let (mut full, mut flushed) = (!shared.replies.is_empty(), None);
        while !full
            && sent < BATCH
            && let Some(index) = table.touched.pop_front()
        {
            let Some(flow) = table.flows.get_mut(index) else { continue };
            if !mem::take(&mut flow.touched) {
                continue;
            }
            if mem::take(&mut flow.was_read) {
                flow.stir(now);
            }
            let mut quota = TURN;
            let progress = flow.transmit(now, port, &mut quota, shared);
            sent += TURN - quota + shared.replies.send(port);
            full = progress == Progress::PortFull || !shared.replies.is_empty();
            // The last frames need not wait for the bookkeeping.
            flushed =
                (progress == Progress::Done && table.touched.is_empty()).then(|| port.flush());
            if table.review(now, index, shared) {
                table.set_timer(index);
                if progress != Progress::Done {
                    table.touch(index);
                }
            }
        }
        table.steering.tidy(port);
        table.set_port_full(full);
        full |= !flushed.unwrap_or_else(|| port.flush());
        let wait = match self.port_retry {
            Some((at, _)) if sent == 0 && now < at && full => return,
            Some((_, wait)) if sent == 0 => (wait * 2).min(MAX_PORT_WAIT),
            _ => MIN_PORT_WAIT,
        };
        self.port_retry = full.then(|| (now + wait, wait));
    }

    /// The owner is done. Queued bytes and a FIN still go, and input is discarded. The flow frees
    /// itself within the timeout.
    pub(crate) fn release(&mut self, now: Time, flow: FlowId) {
        let Inner { table, shared, .. } = &mut self.inner;
        table.flows[flow.0].release(now, shared);
        table.attend(now, flow.0, shared);
        table.steering.tidy(self.port.as_mut());
    }

    /// Frees the flow at once. The reset goes with the next [`Tcp::transmit`].
    pub(crate) fn abort(&mut self, flow: FlowId) {
        let Inner { table, shared, .. } = &mut self.inner;
        table.flows[flow.0].send_reset(shared);
        table.remove(flow.0);
        table.steering.tidy(self.port.as_mut());
    }

    /// Resets the open flows that `is_chosen` names by their local and remote addresses.
    pub(crate) fn reset_flows(
        &mut self,
        now: Time,
        error: StreamError,
        is_chosen: impl Fn(SocketAddr, SocketAddr) -> bool,
    ) {
        let Inner { table, shared, .. } = &mut self.inner;
        for index in 0..table.flows.capacity() {
            if let Some(flow) = table.flows.get_mut(index)
                && !flow.is_replaceable()
                && is_chosen(flow.ends.local(), flow.ends.remote())
            {
                flow.send_reset(shared);
                flow.fail(error);
                table.attend(now, index, shared);
            }
        }
    }

    /// When to poll next if no frame comes. It may be in the past, or sooner than is needed.
    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        match self.port_retry {
            _ if self.inner.table.has_events() => Time(0),
            Some((at, _)) => at.min(self.inner.next_timer()),
            None if self.inner.has_output() => Time(0),
            None => self.inner.next_timer(),
        }
    }

    /// Takes in changes of address, route, neighbour and link.
    pub(crate) fn follow_routes(&mut self, now: Time) {
        let Inner { table, shared, .. } = &mut self.inner;
        if !shared.routes.follow() {
            return;
        }
        for index in 0..table.flows.capacity() {
            if table.flows.get_mut(index).is_some_and(|flow| flow.follow_path(now, shared)) {
                table.attend(now, index, shared);
            }
        }
        table.steering.tidy(self.port.as_mut());
    }

    /// Whether released flows still have bytes or a FIN that the peer has not acknowledged.
    pub(crate) fn is_lingering(&self) -> bool {
        self.inner.table.is_lingering()
    }

    pub(crate) fn port(&self) -> &dyn Port {
        self.port.as_ref()
    }

    pub(crate) fn counters(&self) -> Counters {
        self.inner.shared.counters
    }

    pub(crate) fn retransmissions(&self, flow: FlowId) -> u64 {
        self.inner.table.flows[flow.0].retransmissions
    }
}

impl Inner {
    #[inline]
    fn has_output(&self) -> bool {
        !self.table.touched.is_empty() || !self.shared.replies.is_empty()
    }

    #[inline]
    fn next_timer(&self) -> Time {
        self.table.timers.earliest().min(self.listeners.deadline())
    }

    #[inline]
    fn clear_inbox(&mut self) {
        let Shared { poller, inbox, .. } = &mut self.shared;
        while let Some(index) = inbox.users.pop() {
            if let Some(flow) = self.table.flows.get_mut(index) {
                flow.socket.leave_inbox(poller, inbox);
            }
        }
        inbox.rewind();
    }

    #[inline]
    fn on_frame(&mut self, now: Time, frame: &mut [u8], checksums: Checksums) {
        match frame::parse(frame, checksums) {
            Some(Parsed::Segment(segment)) => {
                self.shared.counters.skipped_checksums += u64::from(segment.unchecked);
                if let Some(index) = self.flow_for(now, &segment) {
                    let flow = &mut self.table.flows[index];
                    let used_inbox = flow.socket.uses_inbox();
                    flow.on_segment(now, &segment, frame, &mut self.shared);
                    if flow.socket.uses_inbox() && !used_inbox {
                        self.shared.inbox.users.push(index);
                    }
                    self.table.attend(now, index, &mut self.shared);
                }
            }
            Some(Parsed::Icmp { ends, seq, complaint }) => {
                if let Some(index) = self.table.find(&ends) {
                    self.table.flows[index].on_icmp(now, seq, complaint);
                    self.table.attend(now, index, &mut self.shared);
                }
            }
            Some(Parsed::BadChecksum) => self.shared.counters.bad_checksums += 1,
            None => {}
        }
    }

    #[inline]
    fn flow_for(&mut self, now: Time, segment: &Segment) -> Option<usize> {
        if let Some(index) = self.table.find(&segment.ends) {
            let flow = &self.table.flows[index];
            let opens = segment.header.flags & (SYN | ACK | RST) == SYN;
            if !(flow.has_failed() || (opens && flow.is_replaceable())) {
                return Some(index);
            }
            self.table.retire(index);
        }
        self.accept(now, segment)
    }

    #[cold]
    fn accept(&mut self, now: Time, segment: &Segment) -> Option<usize> {
        let Self { table, listeners, shared } = self;
        if shared.settings.takes_over {
            return None;
        }
        let has_room = table.flows.len() < shared.settings.max_flows;
        let arrival = listeners.on_segment(now, segment, has_room, shared)?;
        let Segment { ends, source_mac, .. } = *segment;
        let Ok(mut flow) = Flow::accept(now, ends, source_mac.into(), &arrival.agreement, shared)
        else {
            shared.replies.push(ends, source_mac, segment.header.reset(0));
            return None;
        };
        flow.token = arrival.token;
        table.steering.acquire_soon(ends);
        let index = table.insert(flow);
        table.announce_accepted(arrival.token, index);
        Some(index)
    }

    fn on_timers(&mut self, now: Time) {
        if self.listeners.deadline() <= now {
            self.listeners.sweep(now, &mut self.shared);
        }
        for _ in 0..TIMER_BATCH {
            let Some(index) = self.table.timers.pop_due(now) else { break };
            self.table.flows[index].on_timer(now, &mut self.shared);
            self.table.attend(now, index, &mut self.shared);
        }
    }
}
