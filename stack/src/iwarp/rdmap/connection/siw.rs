//! Ways round the faults of Linux siw, for a peer that has shown the signs of being siw.

use std::time::Duration;

use placewire_sys::Time;

use super::{Connection, State};
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::rdmap::ReadyToReceive;
use crate::iwarp::rdmap::negotiation::Agreement;

/// Linux siw can leave the first FPDU unread until more data comes. While such a peer is silent,
/// it gets an empty Write after each of these spans.
const NUDGES: [Duration; 5] = [
    Duration::from_millis(20),
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(5),
];

/// A FIN that reaches siw while it is still returning from the call that sent a message makes it
/// fail that work, although the message arrived whole. Nothing on the wire tells when it has
/// returned, and many programs allow no Read to ask with. So our FIN waits this long.
const FIN_DELAY: Duration = Duration::from_millis(100);

/// Linux may sit on an ACK for 40 ms, and gives it up when it reads a second small segment. Where
/// our TCP cannot ask for it, an empty Write does so after this long.
const ACK_PATIENCE: Duration = Duration::from_micros(200);

pub(super) struct Precautions {
    is_siw: bool,
    hurries_acks: bool,
    /// The mark whose ACK was last watched for, and when that is late.
    watched_mark: u64,
    ack_late_at: Time,
    /// The next nudge, or the end of a responder's silence, or that of the FIN's wait.
    pub(super) due_at: Time,
    nudges_sent: usize,
    fin_at: Option<Time>,
}

impl Precautions {
    pub(super) const NONE: Self = Self {
        is_siw: false,
        hurries_acks: false,
        watched_mark: 0,
        ack_late_at: Time::NEVER,
        due_at: Time::NEVER,
        nudges_sent: 0,
        fin_at: None,
    };

    /// siw runs on Linux's TCP, and an adapter has its own. And it has
    /// neither markers nor the Send form of ready-to-receive, which tells it from placewire.
    pub(super) fn against(agreement: &Agreement, lower: &impl LowerLayer) -> Self {
        let (framing, tcp) = (lower.framing(), lower.tcp_traits());
        let is_other = agreement.rtr.send || framing.sends_markers || framing.receives_markers;
        let is_siw = tcp.peer_is_a_host && !is_other;
        Self { is_siw, hurries_acks: is_siw && tcp.waits_out_delayed_acks, ..Self::NONE }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.due_at.min(self.ack_late_at)
    }

    pub(super) fn cancel_timers(&mut self) {
        (self.due_at, self.ack_late_at) = (Time::NEVER, Time::NEVER);
    }

    pub(super) fn start_nudging(&mut self, now: Time) {
        if self.is_siw {
            self.due_at = now + NUDGES[0];
        }
    }
}

impl Connection {
    /// Lets a responder send from `at` on, though it has heard nothing.
    pub(crate) fn send_first_at(&mut self, at: Time) {
        if self.siw.is_siw {
            self.siw.due_at = at;
        }
    }

    /// Does what was due.
    pub(super) fn take_precautions(&mut self, now: Time) {
        if now >= self.siw.ack_late_at {
            self.siw.ack_late_at = Time::NEVER;
            let is_late = self.session.requester.awaited_mark() == Some(self.siw.watched_mark);
            if is_late && !self.session.has_output() {
                self.session.requester.insert_empty(ReadyToReceive::Write);
            }
        }
        if now < self.siw.due_at {
            return;
        }
        if self.session.may_send {
            self.nudge(now);
        } else {
            (self.session.may_send, self.siw.due_at) = (true, Time::NEVER);
        }
    }

    #[inline]
    pub(super) fn has_ack_to_watch(&self) -> bool {
        self.siw.hurries_acks
            && self.siw.ack_late_at == Time::NEVER
            && self.session.requester.awaited_mark().is_some_and(|at| at != self.siw.watched_mark)
    }

    pub(super) fn watch_ack(&mut self, now: Time) {
        self.siw.watched_mark = self.session.requester.awaited_mark().unwrap_or_default();
        self.siw.ack_late_at = now + ACK_PATIENCE;
    }

    fn nudge(&mut self, now: Time) {
        let silent = self.session.segments_received == 0 && self.state == State::Connected;
        if silent && self.session.segmenter.has_sent() && !self.session.is_sending_a_message() {
            self.session.requester.insert_empty(ReadyToReceive::Write);
        }
        self.siw.nudges_sent += 1;
        let next = NUDGES.get(self.siw.nudges_sent).filter(|_| silent);
        self.siw.due_at = next.map_or(Time::NEVER, |&span| now + span);
    }

    /// When our FIN may go. The first call starts its wait.
    pub(super) fn fin_time(&mut self, now: Time) -> Time {
        let is_at_risk = self.siw.is_siw && self.session.segments_received > 0;
        let delay = if is_at_risk { FIN_DELAY.min(self.timeouts.peer / 4) } else { Duration::ZERO };
        *self.siw.fin_at.get_or_insert(now + delay)
    }
}
