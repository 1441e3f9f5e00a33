//! Running: a turn of input and output, and the limits on how long either may wait.

use crate::iwarp::wire::code::Code;
use std::time::Duration;

use placewire_sys::Time;

use super::{Connection, State, Step, Timeouts};
use crate::iwarp::lower::{Input, LowerLayer};
use crate::iwarp::quirks::{Activity, Workaround};
use crate::iwarp::rdmap::fault::Fault;
use crate::iwarp::rdmap::session::EarlySend;
use crate::iwarp::rdmap::watchdog::{Progress, Watchdog};
use crate::iwarp::timing::{HALF_A_DATAGRAM, LAST_CALL, PAGE_CHECK};
use crate::iwarp::wire::segment::Queue;
use crate::queues::Resources;
use crate::stream::{StreamError, StreamStatus};
use crate::{Error, ErrorKind, ReadyToReceive, Result};

impl Connection {
    pub(crate) fn set_last_call(&mut self, wait: Duration) {
        self.last_call = wait;
    }

    /// Does all that can be done now.
    #[inline]
    pub(crate) fn drive(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        now: Time,
    ) -> Step {
        if self.state == State::Connecting
            && let Some(step) = self.drive_start_up(lower, resources, now)
        {
            return step;
        }
        self.run(lower, resources, now)
            .unwrap_or_else(|fault| self.terminate(lower, resources, fault))
    }

    /// Sends what was just posted: the part of [`Connection::drive`] that posting needs.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
    ) -> Step {
        if self.state != State::Connected {
            return Step::Wait;
        }
        match self.session.transmit(lower, resources) {
            // A response may have to be fetched from behind a Send that is held.
            Ok(false) if self.is_held() && self.session.requester.awaits_responses() => Step::Again,
            Ok(false) if !self.needs_watching() && !self.session.segmenter.awaits_pages => {
                Step::Wait
            }
            Ok(_) => Step::Again,
            Err(fault) => self.terminate(lower, resources, fault),
        }
    }

    #[inline]
    fn run(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        now: Time,
    ) -> Result<Step, Fault> {
        // First too, so that work completes before the reply to it.
        self.session.requester.take_acks(lower, resources);
        let input = self.receive(lower, resources, now);
        self.session.requester.take_acks(lower, resources);
        let input = input?;
        if let (StreamStatus::Failed(error), false) =
            (lower.status(), matches!(input, Input::Held | Input::Paused))
        {
            // Once the peer has all our bytes, or has closed too, a reset takes nothing away.
            let is_over = match input {
                Input::Closed => self.sent_fin || !self.session.has_output(),
                _ => self.sent_fin && lower.is_drained(),
            };
            let harmless =
                is_over && error == StreamError::Reset && !self.session.is_receiving_a_message();
            if error == StreamError::MemoryLost {
                self.session.requester.blame_loan();
            }
            let error = (!harmless).then(|| error.explain(self.peer, true));
            return Ok(self.ended(lower, resources, error));
        }
        if input == Input::Truncated
            || input == Input::Closed && self.session.is_receiving_a_message()
        {
            let text = format!("{} closed the connection in the middle of a message", self.peer);
            return Ok(self.ended(
                lower,
                resources,
                Some(Error::new(ErrorKind::ConnectionLost, text)),
            ));
        }
        if input == Input::Closed {
            self.start_closing(now);
        }
        if now >= self.quirks.deadline() {
            self.work_round_quirks(now);
        }
        let more = !self.sent_fin && self.session.transmit(lower, resources)?;
        let awaits_pages = std::mem::take(&mut self.session.segmenter.awaits_pages);
        self.check_pages_at = if awaits_pages { now + PAGE_CHECK } else { Time::NEVER };
        if self.state == State::Closing
            && let Some(step) = self.drive_close(lower, resources, input, now)
        {
            return Ok(step);
        }
        if (now >= self.watchdog.look_at || self.needs_watching()) && self.is_stalled(lower, now) {
            self.end(resources, Some(StreamError::TimedOut.explain(self.peer, true)));
            return Ok(Step::Abandoned);
        }
        Ok(if more || input == Input::Paused { Step::Again } else { Step::Wait })
    }

    /// Takes input, and keeps the time of a Send that waits for a receive. The end of the stream
    /// shows as [`Input::Held`] until that Send's last call is over.
    #[inline]
    fn receive(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        now: Time,
    ) -> Result<Input, Fault> {
        let (used, was_held) = (self.session.inbound.receives_used, self.is_held());
        let early = match was_held {
            true if peer_has_left(lower) => EarlySend::Keep,
            true if now >= self.hold_until => EarlySend::Refuse,
            _ => EarlySend::Hold,
        };
        let input = self.session.receive(lower, resources, early)?;
        if self.session.inbound.takes_datagrams && self.state == State::Connected {
            self.watch_datagram(used, now)?;
        }
        if !self.is_held() || used != self.session.inbound.receives_used {
            (self.hold_until, self.last_call_until) = (Time::NEVER, None);
        }
        if !self.is_held() {
            return Ok(input);
        }
        let (Timeouts { receive, .. }, last_call) = (self.timeouts, self.last_call);
        let wait = if self.has_disconnected { LAST_CALL.min(last_call) } else { Duration::MAX };
        if !peer_has_left(lower) {
            let retries = self.session.peer_rnr_retry.map(|count| self.rnr_timer * count.into());
            let wait = wait.min(receive).min(retries.unwrap_or(Duration::MAX));
            self.hold_until = self.hold_until.min(now + wait);
            return Ok(input);
        }
        let until = *self.last_call_until.get_or_insert(now + wait.min(last_call).min(receive));
        self.hold_until = if now < until { until } else { Time::NEVER };
        Ok(match input {
            // The rest is set aside in the next turn.
            Input::Held | Input::Paused => Input::Paused,
            _ if now < until => Input::Held,
            input => input,
        })
    }

    /// Half a datagram holds a receive that all senders share, so its rest must not take long.
    fn watch_datagram(&mut self, used_before: u64, now: Time) -> Result<(), Fault> {
        let inbound = &self.session.inbound;
        if !inbound.has_half_a_datagram() {
            self.give_up_at = Time::NEVER;
        } else if inbound.receives_used != used_before {
            self.give_up_at = now + HALF_A_DATAGRAM;
        } else if now >= self.give_up_at {
            let error = Error::fixed(ErrorKind::TimedOut, "the rest of a datagram did not come");
            return Err(Fault::Local(Code::LOCAL_FAULT, error));
        }
        Ok(())
    }

    #[cold]
    fn work_round_quirks(&mut self, now: Time) {
        let session = &mut self.session;
        let activity = Activity {
            may_send: session.may_send,
            is_unanswered: session.segments_received == 0 && self.state == State::Connected,
            has_sent_whole: session.segmenter.has_sent() && !session.is_sending_a_message(),
        };
        match self.quirks.on_timer(now, &activity) {
            Some(Workaround::EmptyWrite) => session.requester.insert_empty(ReadyToReceive::Write),
            Some(Workaround::SendFirst) => session.may_send = true,
            None => {}
        }
    }

    #[inline]
    fn needs_watching(&self) -> bool {
        !self.watchdog.is_watching() && self.waits_for_peer()
    }

    /// A close has a limit of its own, and so has a Send that we hold back.
    #[inline]
    fn waits_for_peer(&self) -> bool {
        let requester = &self.session.requester;
        (requester.awaits_responses()
            || requester.awaited_mark().is_some()
            || self.session.has_output())
            && self.timeouts.limits_stalls
            && self.state == State::Connected
            && !self.is_held()
    }

    #[cold]
    fn is_stalled(&mut self, lower: &mut impl LowerLayer, now: Time) -> bool {
        if !self.waits_for_peer() {
            self.watchdog = Watchdog::new();
            return false;
        }
        let (Timeouts { peer, receive, .. }, segmenter) = (self.timeouts, &self.session.segmenter);
        // The peer may be holding a Send of ours back, for as long as we would hold one of its.
        let sends = segmenter.next_msn(Queue::Send).wrapping_sub(1);
        let has_sent_a_send = sends > 0 || self.session.requester.is_at_a_send();
        let limit = if has_sent_a_send { peer.max(receive) } else { peer };
        let progress = Progress {
            segments_received: self.session.segments_received,
            bytes_sent: segmenter.payload_bytes + segmenter.sent() as u64,
            acknowledged: lower.acknowledged(),
            sends,
            backlog: lower.backlog(),
        };
        self.watchdog.look(now, limit, progress)
    }
}

fn peer_has_left(lower: &impl LowerLayer) -> bool {
    lower.peer_closed() || lower.status() != StreamStatus::Open
}
