//! Ending: the orderly close, the Terminate, and the flush (RFC 5041 §6.2, RFC 5040 §6.2).

use placewire_sys::Time;

use super::{Connection, State, Step};
use crate::iwarp::lower::{Input, LowerLayer};
use crate::iwarp::rdmap::Linger;
use crate::iwarp::rdmap::fault::Fault;
use crate::iwarp::rdmap::watchdog::Watchdog;
use crate::queues::{Event, Resources};
use crate::{Error, ErrorKind, Terminate};

impl Connection {
    /// Begins an orderly close. False if there is no running connection to close.
    pub(crate) fn disconnect(&mut self, resources: &mut Resources, now: Time) -> bool {
        self.start_closing(now);
        if !self.has_mailbox {
            self.want_no_more(resources);
        }
        self.state == State::Closing
    }

    pub(super) fn start_closing(&mut self, now: Time) {
        if self.state == State::Connected {
            self.state = State::Closing;
            self.session.requester.close();
            self.give_up_at = now + self.timeouts.peer;
        }
    }

    /// The program has closed its end, so the Sends that wait for a receive end with the connection.
    pub(crate) fn want_no_more(&mut self, resources: &mut Resources) {
        self.has_disconnected = true;
        self.flush_if_closed(resources);
    }

    /// Whether it is closing, and the peer does not have all our bytes yet.
    pub(crate) fn is_still_delivering(&self, lower: &impl LowerLayer) -> bool {
        self.state == State::Closing && !(self.sent_fin && lower.is_drained())
    }

    /// Our queued work goes first, then our FIN; the peer's may come before or after.
    pub(super) fn drive_close(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        input: Input,
        now: Time,
    ) -> Option<Step> {
        let awaits_ack = self.session.requester.awaited_mark().is_some();
        let stuck = self.sent_fin || !(self.session.has_output() || awaits_ack);
        if input == Input::Closed && stuck {
            return Some(self.ended(lower, resources, None));
        }
        if !self.sent_fin && stuck && self.session.requester.is_idle() && now >= self.fin_time(now)
        {
            self.sent_fin = true;
            lower.shutdown();
        }
        // Only our own work earns more time, or a peer could keep the connection open for ever.
        let moved = self.session.own_progress();
        if !self.session.requester.is_idle() && moved != self.closing_mark {
            (self.closing_mark, self.give_up_at) = (moved, now + self.timeouts.peer);
        }
        (now >= self.give_up_at).then(|| {
            let text = format!("timed out waiting for {} to close the connection", self.peer);
            // All its work is safe by then, and the peer may only be slow to receive.
            let is_harmless = self.has_mailbox && self.sent_fin;
            let error = (!is_harmless).then(|| Error::new(ErrorKind::TimedOut, text));
            self.ended(lower, resources, error)
        })
    }

    fn fin_time(&mut self, now: Time) -> Time {
        self.quirks.fin_time(now, self.session.segments_received > 0, self.timeouts.peer)
    }

    /// Ends at once, with `error` or in good order, and flushes all work.
    pub(crate) fn end(&mut self, resources: &mut Resources, error: Option<Error>) {
        if self.state == State::Closed {
            return;
        }
        (self.state, self.error, self.dial) = (State::Closed, error, None);
        (self.give_up_at, self.hold_until) = (Time::NEVER, Time::NEVER);
        self.check_pages_at = Time::NEVER;
        self.quirks.cancel_timers();
        self.watchdog = Watchdog::new();
        self.flush_if_closed(resources);
        resources.announce(Event::Closed(self.id()));
    }

    /// What is left to do on a lower layer that the connection lets go of.
    pub(crate) fn linger(&mut self, terminate_message: Option<Terminate>, now: Time) -> Linger {
        match terminate_message {
            Some(_) => Linger::new(terminate_message),
            None => {
                let fin_at = self.fin_time(now);
                self.quirks.cancel_timers();
                Linger::closing_at(fin_at)
            }
        }
    }

    /// Ends with no completion and no event, since the program has dropped the queue pair.
    pub(crate) fn abandon(&self, resources: &mut Resources) {
        self.session.requester.end_loans();
        if self.is_stream {
            resources.regions.remove_stream(self.session.requester.scope().domain);
        }
    }

    #[cold]
    pub(super) fn terminate(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        fault: Fault,
    ) -> Step {
        let (error, terminate_message) = fault.explain(self.peer);
        if terminate_message.is_some() && !self.sent_fin {
            self.session.confirm_placed(lower);
        }
        lower.return_loans();
        self.end(resources, Some(error));
        // Nothing can follow our FIN.
        Step::Ended(terminate_message.filter(|_| !self.sent_fin))
    }

    pub(super) fn ended(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        error: Option<Error>,
    ) -> Step {
        lower.return_loans();
        self.end(resources, error);
        Step::Ended(None)
    }

    #[inline(always)]
    pub(crate) fn flush_if_closed(&mut self, resources: &mut Resources) {
        if self.state == State::Closed {
            self.flush(resources);
        }
    }

    /// Sends that arrived before the end still get their receives, since their senders have been
    /// told of success.
    #[cold]
    fn flush(&mut self, resources: &mut Resources) {
        let (cause, flushed) = (self.error.as_ref(), Error::flushed(self.error.as_ref()));
        self.session.requester.flush(resources, cause, &flushed);
        if self.has_disconnected {
            self.session.discard_set_aside();
        }
        // No Terminate can go any more, so the receive alone tells of a fault.
        let late = self.session.deliver_set_aside(resources, |_| true).err();
        let late = late.map(|fault| fault.explain(self.peer).0);
        self.session.inbound.flush(resources, late.as_ref().or(cause), &flushed);
        if self.has_mailbox && self.error.is_none() {
            self.error = late;
        }
        if !self.session.has_set_aside() && std::mem::take(&mut self.is_stream) {
            resources.regions.remove_stream(self.session.requester.scope().domain);
        }
    }
}
