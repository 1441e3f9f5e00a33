//! One connection: its parts, its life and its timers.

mod input;
mod output;

use std::sync::Arc;

use placewire_nic::{Mac, Unreachable};
use placewire_sys::Time;

pub(super) use self::output::{Progress, SEGMENT_COST};
use super::acks::Acks;
use super::addresses::{FourTuple, Hop};
use super::context::Context;
use super::handshake::Negotiated;
use super::header::{ACK, BASE_LEN, Header, Offer, RST, TIMESTAMPS_LEN};
use super::keep_alive::{KeepAlive, Verdict};
use super::path::Path;
use super::receiver::Receiver;
use super::sender::{Expiry, Sender};
use super::timestamps::Timestamps;
use super::timing::{IDLE, TIME_WAIT};
use crate::stream::{StreamError, StreamStatus};

/// The segment size of a peer that names none (RFC 9293 §3.7.1).
const DEFAULT_MSS: usize = 536;
/// A smaller offer is raised to this, so that a record's tail always fits.
const MIN_MSS: usize = 64;
/// The largest payload of an outgoing segment.
const MAX_PAYLOAD: usize = 16 * 1024;

/// A socket of the kernel's that keeps a flow's port from anyone else.
pub(crate) trait KernelSocket: Send + Sync {
    /// The sequence and acknowledgement numbers for its reset, should this process die.
    fn set_reset(&self, _numbers: Option<(u32, u32)>) {}
}

/// Our SYN, until it is answered.
struct Opening {
    /// When the first one went.
    started: Time,
    sent: u32,
    retry_at: Time,
    give_up_at: Time,
}

/// A segment with an old sequence number, which draws an ACK (RFC 9293 §3.8.4).
#[derive(Clone, Copy)]
enum Probe {
    /// A keep-alive or a window probe. Linux answers only two a second.
    Bare,
    /// It repeats an acknowledged byte, which any TCP answers at once.
    OldByte,
}

pub(super) struct Flow {
    pub ends: FourTuple,
    /// Another flow may have its ends now.
    pub is_retired: bool,
    pub token: u64,
    pub kernel_socket: Option<Arc<dyn KernelSocket>>,
    pub retransmissions: u64,
    /// The owner has something to learn.
    pub has_event: bool,
    /// Whether it is in the queue of events, and in the queue for transmission.
    pub announced: bool,
    pub touched: bool,
    pub lingering: bool,
    /// The owner has taken bytes since the flow's last turn.
    pub was_read: bool,
    pub status: StreamStatus,
    pub sender: Sender,
    pub receiver: Receiver,
    /// The peer's FIN came before ours went, so there is no TIME-WAIT.
    is_passive_close: bool,
    acks: Acks,
    timestamps: Timestamps,
    keep_alive: KeepAlive,
    path: Path,
    opening: Option<Opening>,
    our_syn: u32,
    peer_offer: Offer,
    has_ecn: bool,
    /// `ECE` if the latest payload was marked, or else 0 (RFC 8257 §3.2).
    ecn_echo: u8,
    /// The sequence number of the segment that last set the peer's window.
    window_seq: u32,
    probe: Option<Probe>,
    idle_at: Time,
    /// When a released flow is freed at the latest.
    free_at: Option<Time>,
}

impl Flow {
    fn new(now: Time, ends: FourTuple, mac: Option<Mac>, context: &Context) -> Self {
        Self {
            ends,
            is_retired: false,
            token: 0,
            kernel_socket: None,
            retransmissions: 0,
            has_event: false,
            announced: false,
            touched: false,
            lingering: false,
            was_read: false,
            status: StreamStatus::Connecting,
            sender: Sender::new(context.capacity, DEFAULT_MSS, context.max_wait()),
            receiver: Receiver::new(context.capacity, 0),
            is_passive_close: false,
            acks: Acks::new(0, context.capacity, 0, DEFAULT_MSS),
            timestamps: context.secret.timestamps(&ends, None),
            keep_alive: KeepAlive::new(now, &context.settings, [ends.local_port, ends.remote_port]),
            path: Path::new(context.port_mtu, mac),
            opening: None,
            our_syn: 0,
            peer_offer: Offer::default(),
            has_ecn: false,
            ecn_echo: 0,
            window_seq: 0,
            probe: None,
            idle_at: Time::NEVER,
            free_at: None,
        }
    }

    pub(super) fn connect(now: Time, ends: FourTuple, context: &mut Context) -> Self {
        let mut flow = Self::new(now, ends, None, context);
        flow.our_syn = context.secret.initial_sequence(now, &ends);
        let give_up_at = now + context.settings.timeout;
        flow.opening = Some(Opening { started: now, sent: 0, retry_at: Time::NEVER, give_up_at });
        flow.follow_path(now, context);
        flow
    }

    /// A flow whose handshake is over.
    pub(super) fn accept(
        now: Time,
        ends: FourTuple,
        hop: Hop,
        negotiated: &Negotiated,
        context: &mut Context,
    ) -> Self {
        let mut flow = Self::new(now, ends, Some(hop.mac), context);
        flow.path.ip_fields = hop.ip_fields;
        flow.establish(now, negotiated, context);
        flow
    }

    fn establish(&mut self, now: Time, negotiated: &Negotiated, context: &mut Context) {
        let scaled = negotiated.peer_offer.window_scale.is_some();
        (self.status, self.opening) = (StreamStatus::Open, None);
        (self.our_syn, self.window_seq) = (negotiated.our_syn, negotiated.peer_syn);
        (self.peer_offer, self.timestamps) = (negotiated.peer_offer, negotiated.timestamps);
        self.receiver = Receiver::new(context.capacity, negotiated.peer_syn.wrapping_add(1));
        self.has_ecn = negotiated.has_ecn;
        self.sender.open(now, negotiated.peer_window, negotiated.rtt);
        self.follow_path(now, context);
        let shift = if scaled { negotiated.our_scale } else { 0 };
        self.acks = Acks::new(self.receiver.expected(), context.capacity, shift, self.sender.mss());
        self.keep_alive.heard(now);
    }

    pub(super) fn is_open(&self) -> bool {
        self.status == StreamStatus::Open
    }

    pub(super) fn peer_is_a_host(&self) -> bool {
        self.peer_offer.sack || self.timestamps.in_use()
    }

    /// Whether both FINs have been acknowledged.
    fn is_over(&self) -> bool {
        self.is_open()
            && self.receiver.has_fin()
            && self.sender.is_closing()
            && self.sender.is_drained()
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.status, StreamStatus::Failed(_))
    }

    pub(super) fn is_released(&self) -> bool {
        self.free_at.is_some()
    }

    /// Whether a new connection may take over its addresses.
    pub(super) fn is_replaceable(&self) -> bool {
        self.has_failed() || self.is_over()
    }

    /// Whether it has no owner, and nothing left to do.
    #[inline]
    pub(super) fn is_finished(&self, now: Time) -> bool {
        self.free_at.is_some_and(|at| {
            at <= now || !self.is_open() || self.is_passive_close && self.is_over()
        })
    }

    pub(super) fn reset(&mut self, error: StreamError, context: &mut Context) {
        self.send_reset(context);
        self.fail(error);
    }

    /// Copies all that it has borrowed. False if some is gone, which ends the flow.
    pub(super) fn return_loans(&mut self, context: &mut Context) -> bool {
        let is_whole =
            !self.is_open() || self.sender.queue.copy_loans(0..u64::MAX, &mut context.pool).is_ok();
        if !is_whole {
            self.reset(StreamError::MemoryLost, context);
        }
        is_whole
    }

    fn fail(&mut self, error: StreamError) {
        (self.status, self.opening, self.has_event) = (StreamStatus::Failed(error), None, true);
    }

    /// The sequence number of a position in our stream.
    #[inline]
    fn sequence(&self, position: u64) -> u32 {
        self.our_syn.wrapping_add(1).wrapping_add(position as u32)
    }

    /// The sequence number for a segment without payload.
    fn bare_sequence(&self) -> u32 {
        self.sequence(self.sender.bare_position(1 << self.peer_offer.window_scale.unwrap_or(0)))
    }

    /// Tells the peer that the connection is gone, if it may think otherwise.
    pub(super) fn send_reset(&self, context: &mut Context) {
        if let Some(hop) = self.path.next_hop().filter(|_| self.is_open() && !self.is_over()) {
            let (seq, ack) = (self.bare_sequence(), self.receiver.expected());
            let header = Header { seq, ack, flags: RST | ACK, ..Header::default() };
            context.control.push(self.ends, hop, header);
        }
    }

    pub(super) fn set_dscp(&mut self, dscp: u8) {
        self.path.ip_fields.dscp = dscp;
    }

    /// Readies the reset that the kernel sends if this process dies. None is due after our FIN.
    #[inline]
    pub(super) fn ready_reset(&self) {
        if let Some(socket) = &self.kernel_socket {
            let has_said_all = self.sender.is_closing() && self.sender.is_drained();
            let is_due = self.is_open() && !has_said_all;
            socket.set_reset(is_due.then(|| (self.bare_sequence(), self.receiver.expected())));
        }
    }

    pub(super) fn release(&mut self, now: Time, context: &Context) {
        self.free_at = Some(now + context.settings.timeout);
        self.sender.close();
        self.tend_released(now);
    }

    fn tend_released(&mut self, now: Time) {
        self.receiver.discard();
        if self.is_over() {
            self.free_at = self.free_at.min(Some(now + TIME_WAIT));
        }
    }

    /// Asks the routes again. True if that changes what the flow can do.
    pub(super) fn follow_path(&mut self, now: Time, context: &mut Context) -> bool {
        if self.is_replaceable() {
            return false;
        }
        let mss = self.sender.mss();
        let was_down = self.path.next_hop().is_none();
        self.path.refresh(now, &self.ends, context.routes.as_mut());
        self.fit_segments();
        match (self.path.fault(), self.is_open()) {
            (Some(fault @ Unreachable::LinkGone), _)
            | (Some(fault @ (Unreachable::NoRoute | Unreachable::AddressGone)), false) => {
                self.fail(StreamError::Unreachable(fault));
            }
            (None, _) if was_down => self.sender.retry_soon(),
            _ => return mss != self.sender.mss(),
        }
        true
    }

    /// RFC 6691 §2.
    fn fit_segments(&mut self) {
        let ours = self.path.mtu().saturating_sub(self.ends.ip_header_len() + BASE_LEN);
        let theirs = self.peer_offer.mss.map_or(DEFAULT_MSS, usize::from).max(MIN_MSS);
        let options = if self.timestamps.in_use() { TIMESTAMPS_LEN } else { 0 };
        self.sender.set_path_mss(ours.min(theirs).clamp(28, MAX_PAYLOAD) - options);
    }

    /// Notes that the buffers are in use.
    #[inline]
    pub(super) fn note_payload(&mut self, now: Time) {
        self.idle_at = now + IDLE;
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let own = self.idle_at.min(self.free_at.unwrap_or(Time::NEVER));
        match &self.opening {
            Some(opening) => opening.retry_at.min(opening.give_up_at),
            None if self.has_failed() => own,
            None if self.is_over() => own.min(self.acks.deadline()),
            None => own
                .min(self.acks.deadline())
                .min(self.sender.deadline())
                .min(self.keep_alive.deadline()),
        }
    }

    /// Leaves no deadline at or before `now`.
    pub(super) fn on_timer(&mut self, now: Time, context: &mut Context) {
        if let Some(opening) = &mut self.opening {
            if opening.give_up_at <= now {
                self.give_up(now, context);
            } else if opening.retry_at <= now {
                opening.retry_at = Time::NEVER;
            }
            return;
        }
        if self.idle_at <= now {
            self.idle_at = Time::NEVER;
            self.sender.on_idle(IDLE);
            self.receiver.free_if_empty();
        }
        self.acks.on_timer(now);
        if self.is_replaceable() {
            return;
        }
        match self.sender.on_timer(now, &mut self.timestamps) {
            Expiry::Nothing => {}
            Expiry::ProbeWindow => self.probe = Some(Probe::Bare),
            Expiry::HurryAck => self.probe = Some(Probe::OldByte),
            Expiry::Timeout => {
                context.counters.timeouts += 1;
                self.keep_alive.stalled(now);
                // Its answer tells a path that drops large packets from one that drops all.
                self.probe = Some(Probe::OldByte);
            }
        }
        match self.keep_alive.on_timer(now) {
            Verdict::Alive => {}
            Verdict::Probe => self.probe = self.probe.or(Some(Probe::Bare)),
            Verdict::Dead => self.give_up(now, context),
        }
    }

    fn give_up(&mut self, now: Time, context: &mut Context) {
        self.path.refresh(now, &self.ends, context.routes.as_mut());
        self.reset(
            self.path.fault().map_or(StreamError::TimedOut, StreamError::Unreachable),
            context,
        );
    }
}
