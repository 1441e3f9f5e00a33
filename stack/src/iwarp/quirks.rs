//! All that is done for Linux siw, and only for a peer that has shown the signs of being siw.

use std::time::Duration;

use placewire_sys::Time;

use super::lower::LowerLayer;
use super::timing::{SIW_FIN_DELAY, SIW_SILENCES};

/// What a connection has done so far.
pub(super) struct Activity {
    pub may_send: bool,
    /// It is connected, and the peer has sent no segment.
    pub is_unanswered: bool,
    /// It has sent a message, and is not in the middle of another.
    pub has_sent_whole: bool,
}

/// What a timer asks of the connection.
pub(super) enum Workaround {
    EmptyWrite,
    /// The responder may send, though it has heard nothing.
    SendFirst,
}

pub(super) struct Quirks {
    is_siw: bool,
    /// Neither siw nor an adapter.
    pub(super) is_placewire: bool,
    /// The end of the peer's silence, or that of the FIN's wait.
    due_at: Time,
    silences: usize,
    fin_at: Option<Time>,
}

impl Quirks {
    pub(super) const NONE: Self =
        Self { is_siw: false, is_placewire: false, due_at: Time::NEVER, silences: 0, fin_at: None };

    /// siw runs on Linux's TCP, and an adapter has its own. And it has neither markers nor the Send
    /// form of ready-to-receive, which tells it from placewire.
    pub(super) fn of_peer(lower: &impl LowerLayer, has_send_rtr: bool) -> Self {
        let (framing, tcp) = (lower.framing(), lower.tcp_traits());
        let is_other = has_send_rtr || framing.sends_markers || framing.receives_markers;
        let [is_siw, is_placewire] = [!is_other, is_other].map(|it| it && tcp.peer_is_a_host);
        Self { is_siw, is_placewire, ..Self::NONE }
    }

    /// Its host holds an ACK back for 40 ms, and only more bytes would draw it out of a kernel socket.
    /// Those could meet siw as it closes, which then resets the connection.
    pub(super) fn delays_acks(&self) -> bool {
        self.is_siw
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.due_at
    }

    pub(super) fn cancel_timers(&mut self) {
        self.due_at = Time::NEVER;
    }

    /// For an initiator that has had its Reply.
    pub(super) fn watch_silence(&mut self, now: Time) {
        self.end_silence_at(now + SIW_SILENCES[0]);
    }

    pub(super) fn end_silence_at(&mut self, at: Time) {
        if self.is_siw {
            self.due_at = at;
        }
    }

    /// For when the deadline has passed.
    pub(super) fn on_timer(&mut self, now: Time, activity: &Activity) -> Option<Workaround> {
        self.due_at = Time::NEVER;
        if !activity.may_send {
            return Some(Workaround::SendFirst);
        }
        self.silences += 1;
        if activity.is_unanswered {
            self.due_at = SIW_SILENCES.get(self.silences).map_or(Time::NEVER, |&span| now + span);
        }
        (activity.is_unanswered && activity.has_sent_whole).then_some(Workaround::EmptyWrite)
    }

    /// When our FIN may go. The first call starts its wait, and the deadline is then no later.
    pub(super) fn fin_time(&mut self, now: Time, has_heard: bool, timeout: Duration) -> Time {
        let delay =
            if self.is_siw && has_heard { SIW_FIN_DELAY.min(timeout / 4) } else { Duration::ZERO };
        let fin_at = *self.fin_at.get_or_insert(now + delay);
        if now < fin_at {
            self.due_at = fin_at;
        }
        fin_at
    }
}
