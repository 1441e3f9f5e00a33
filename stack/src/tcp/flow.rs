//! One connection: its parts, its life and its timers.

mod input;
mod output;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use placewire_nic::{Mac, Routes, Unreachable};
use placewire_sys::Time;

pub(super) use self::output::Progress;
use super::acks::Acks;
use super::frame::{Ends, Hop};
use super::handshake::{Agreement, Secret};
use super::header::{ACK, BASE_LEN, Header, Offer, RST, TIMESTAMPS_LEN};
use super::inbox::Inbox;
use super::liveness::{Liveness, Verdict};
use super::outlet::Replies;
use super::path::Path;
use super::sender::{Expiry, Sender};
use super::socket::{Poller, Socket, window_scale};
use super::timestamps::Timestamps;
use super::{Counters, KernelSocket, Settings};
use crate::stream::{StreamError, StreamStatus};

/// After this long without payload, a flow gives its pages back.
const IDLE: Duration = Duration::from_millis(100);
/// Long enough to answer a repeated FIN. Timestamps and fresh sequence numbers guard a successor.
const TIME_WAIT: Duration = Duration::from_secs(1);
/// No timer backs off beyond this.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// The segment size of a peer that names none (RFC 9293 §3.7.1).
const DEFAULT_MSS: usize = 536;
/// A smaller offer is raised to this, so that a record's tail always fits.
const MIN_MSS: usize = 64;
/// The largest payload of an outgoing segment.
const MAX_PAYLOAD: usize = 16 * 1024;

/// What all flows have in common.
pub(super) struct Shared {
    pub routes: Box<dyn Routes>,
    pub poller: Poller,
    pub inbox: Inbox,
    pub replies: Replies,
    pub secret: Secret,
    pub counters: Counters,
    pub settings: Settings,
    /// The size of each ring.
    pub capacity: usize,
    pub port_mtu: usize,
}

impl Shared {
    fn max_wait(&self) -> Duration {
        MAX_WAIT.min(self.settings.timeout / 8)
    }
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
    pub ends: Ends,
    /// Another flow may have its ends now.
    pub is_retired: bool,
    pub token: u64,
    pub kernel_socket: Option<Arc<dyn KernelSocket>>,
    pub retransmissions: u64,
    /// The owner has something to learn.
    pub has_news: bool,
    /// Whether it is in the queue of events, and in the queue for transmission.
    pub announced: bool,
    pub touched: bool,
    pub lingering: bool,
    /// The owner has taken bytes since the flow's last turn.
    pub was_read: bool,
    pub status: StreamStatus,
    pub sender: Sender,
    pub socket: Socket,
    acks: Acks,
    timestamps: Timestamps,
    liveness: Liveness,
    path: Path,
    opening: Option<Opening>,
    our_syn: u32,
    peer_offer: Offer,
    /// The sequence number of the segment that last set the peer's window.
    window_seq: u32,
    probe: Option<Probe>,
    rest_at: Time,
    /// When a released flow is freed at the latest.
    free_at: Option<Time>,
}

impl Flow {
    fn new(now: Time, ends: Ends, mac: Option<Mac>, shared: &Shared) -> io::Result<Self> {
        Ok(Self {
            ends,
            is_retired: false,
            token: 0,
            kernel_socket: None,
            retransmissions: 0,
            has_news: false,
            announced: false,
            touched: false,
            lingering: false,
            was_read: false,
            status: StreamStatus::Connecting,
            sender: Sender::new(shared.capacity, DEFAULT_MSS, shared.max_wait())?,
            socket: Socket::new(shared.capacity)?,
            acks: Acks::new(0, shared.capacity, (0, 0), DEFAULT_MSS),
            timestamps: shared.secret.timestamps(&ends, None),
            liveness: Liveness::new(now, &shared.settings, [ends.local_port, ends.remote_port]),
            path: Path::new(shared.port_mtu, mac),
            opening: None,
            our_syn: 0,
            peer_offer: Offer::default(),
            window_seq: 0,
            probe: None,
            rest_at: Time::NEVER,
            free_at: None,
        })
    }

    pub(super) fn connect(now: Time, ends: Ends, shared: &mut Shared) -> io::Result<Self> {
        let mut flow = Self::new(now, ends, None, shared)?;
        flow.our_syn = shared.secret.initial_sequence(now, &ends);
        let give_up_at = now + shared.settings.timeout;
        flow.opening = Some(Opening { started: now, sent: 0, retry_at: Time::NEVER, give_up_at });
        flow.follow_path(now, shared);
        Ok(flow)
    }

    /// A flow whose handshake is over.
    pub(super) fn accept(
        now: Time,
        ends: Ends,
        hop: Hop,
        agreement: &Agreement,
        shared: &mut Shared,
    ) -> io::Result<Self> {
        let mut flow = Self::new(now, ends, Some(hop.mac), shared)?;
        flow.path.marks = hop.marks;
        flow.establish(now, agreement, shared);
        Ok(flow)
    }

    fn establish(&mut self, now: Time, agreement: &Agreement, shared: &mut Shared) {
        let scaled = agreement.peer_offer.window_scale.is_some();
        (self.status, self.opening) = (StreamStatus::Open, None);
        (self.our_syn, self.window_seq) = (agreement.our_syn, agreement.peer_syn);
        (self.peer_offer, self.timestamps) = (agreement.peer_offer, agreement.timestamps);
        self.socket.open(&mut shared.poller, agreement.peer_syn, scaled);
        self.sender.open(agreement.peer_window, agreement.rtt);
        self.follow_path(now, shared);
        let shifts =
            if scaled { (window_scale(shared.capacity), agreement.our_scale) } else { (0, 0) };
        self.acks = Acks::new(self.socket.expected(), shared.capacity, shifts, self.sender.mss());
        self.liveness.heard(now);
    }

    pub(super) fn is_open(&self) -> bool {
        self.status == StreamStatus::Open
    }

    pub(super) fn peer_is_a_host(&self) -> bool {
        self.peer_offer.sack || self.timestamps.in_use()
    }

    /// Whether both FINs have been acknowledged.
    fn is_over(&self) -> bool {
        self.is_open() && (self.socket.is_time_wait() || self.socket.is_closed())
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
        self.free_at.is_some_and(|at| at <= now || !self.is_open() || self.socket.is_closed())
    }

    pub(super) fn fail(&mut self, error: StreamError) {
        (self.status, self.opening, self.has_news) = (StreamStatus::Failed(error), None, true);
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
    pub(super) fn send_reset(&self, shared: &mut Shared) {
        if let Some(hop) = self.path.next_hop().filter(|_| self.is_open() && !self.is_over()) {
            let (seq, ack) = (self.bare_sequence(), self.socket.expected());
            let header = Header { seq, ack, flags: RST | ACK, ..Header::default() };
            shared.replies.push(self.ends, hop, header);
        }
    }

    /// Readies the reset that the kernel sends if this process dies. None is due after our FIN.
    #[inline]
    pub(super) fn ready_reset(&self) {
        if let Some(socket) = &self.kernel_socket {
            let has_said_all = self.sender.is_closing() && self.sender.is_drained();
            let is_due = self.is_open() && !has_said_all;
            socket.set_reset(is_due.then(|| (self.bare_sequence(), self.socket.expected())));
        }
    }

    pub(super) fn release(&mut self, now: Time, shared: &Shared) {
        self.free_at = Some(now + shared.settings.timeout);
        self.sender.close();
        self.tend_released(now);
    }

    fn tend_released(&mut self, now: Time) {
        self.socket.discard();
        if self.is_over() {
            self.free_at = self.free_at.min(Some(now + TIME_WAIT));
        }
    }

    /// Asks the routes again. True if that changes what the flow can do.
    pub(super) fn follow_path(&mut self, now: Time, shared: &mut Shared) -> bool {
        if self.is_replaceable() {
            return false;
        }
        let mss = self.sender.mss();
        let was_down = self.path.next_hop().is_none();
        self.path.refresh(now, &self.ends, shared.routes.as_mut());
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

    /// Notes that the rings are in use.
    #[inline]
    pub(super) fn stir(&mut self, now: Time) {
        self.rest_at = now + IDLE;
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        let own = self.rest_at.min(self.free_at.unwrap_or(Time::NEVER));
        match &self.opening {
            Some(opening) => opening.retry_at.min(opening.give_up_at),
            None if self.has_failed() => own,
            None if self.is_over() => own.min(self.acks.deadline()),
            None => own
                .min(self.acks.deadline())
                .min(self.sender.deadline())
                .min(self.liveness.deadline()),
        }
    }

    /// Leaves no deadline at or before `now`.
    pub(super) fn on_timer(&mut self, now: Time, shared: &mut Shared) {
        if let Some(opening) = &mut self.opening {
            if opening.give_up_at <= now {
                self.give_up(now, shared);
            } else if opening.retry_at <= now {
                opening.retry_at = Time::NEVER;
            }
            return;
        }
        if self.rest_at <= now {
            self.rest_at = Time::NEVER;
            self.sender.rest(IDLE);
            self.socket.give_back();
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
                shared.counters.timeouts += 1;
                self.liveness.stalled(now);
                // Its answer tells a path that drops large packets from one that drops all.
                self.probe = Some(Probe::OldByte);
            }
        }
        match self.liveness.on_timer(now) {
            Verdict::Alive => {}
            Verdict::Probe => self.probe = self.probe.or(Some(Probe::Bare)),
            Verdict::Dead => self.give_up(now, shared),
        }
    }

    fn give_up(&mut self, now: Time, shared: &mut Shared) {
        self.path.refresh(now, &self.ends, shared.routes.as_mut());
        self.send_reset(shared);
        self.fail(self.path.fault().map_or(StreamError::TimedOut, StreamError::Unreachable));
    }
}
