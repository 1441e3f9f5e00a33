//! Starting: the initiator's dialling and the responder's answer (RFC 5044 §7.1, RFC 6581).

use std::net::SocketAddr;

use placewire_sys::Time;

use super::{Connection, Dial, State, Step};
use crate::iwarp::lower::{LowerLayer, StartupFrame};
use crate::iwarp::quirks::Quirks;
use crate::iwarp::rdmap::Offer;
use crate::iwarp::rdmap::fault::Fault;
use crate::iwarp::rdmap::negotiation::Negotiated;
use crate::iwarp::timing::REDIAL_PAUSE;
use crate::iwarp::wire::startup::Side;
use crate::queues::{Event, Resources};
use crate::stream::{StreamError, StreamStatus};
use crate::{Error, ErrorKind, Result, Terminate};

impl Connection {
    pub(crate) fn require_idle(&self) -> Result<()> {
        if self.state != State::Idle {
            return Err(Error::invalid("a queue pair connects only once; make a new one"));
        }
        Ok(())
    }

    /// Starts as the initiator. `request` is the one that `offer` makes.
    pub(crate) fn connect(
        &mut self,
        peer: SocketAddr,
        offer: Offer,
        request: StartupFrame,
        now: Time,
    ) {
        (self.state, self.peer) = (State::Connecting, peer);
        let (retry_until, pause) = (now, REDIAL_PAUSE[0]);
        let [sent, resting, retries_rejections] = [false; 3];
        let dial = Dial { offer, request, sent, retry_until, retries_rejections, resting, pause };
        self.dial = Some(Box::new(dial));
        self.give_up_at = now + self.timeouts.peer;
    }

    /// Makes an initiator try again after each refusal that comes before `until`.
    pub(crate) fn retry_refused(&mut self, until: Time) {
        if let Some(dial) = &mut self.dial {
            dial.retry_until = until;
        }
    }

    /// The initiator's lower layer has been replaced by one that has carried nothing yet.
    pub(crate) fn repeat_request(&mut self) {
        if let Some(dial) = &mut self.dial {
            dial.sent = false;
        }
    }

    /// Starts as the responder. If it fails, nothing has changed.
    pub(crate) fn accept(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        (peer, request): (SocketAddr, &StartupFrame),
        offer: &Offer,
    ) -> Result<()> {
        self.require_idle()?;
        let (reply, negotiated) = offer.answer(request)?;
        if !lower.send_startup(&reply) {
            return Err(StreamError::Reset.explain(peer, true));
        }
        (self.peer, self.peer_startup) = (peer, Some(request.clone()));
        self.quirks = Quirks::of_peer(lower, negotiated.rtr.send);
        self.start(lower, resources, Side::Responder, negotiated);
        Ok(())
    }

    /// Lets a responder send to siw from `at` on, though it has heard nothing.
    pub(crate) fn send_first_at(&mut self, at: Time) {
        self.quirks.end_silence_at(at);
    }

    /// `None` once the connection has started.
    pub(super) fn drive_start_up(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        now: Time,
    ) -> Option<Step> {
        let (peer, status) = (self.peer, lower.status());
        let dial = self.dial.as_mut()?;
        if dial.resting {
            if now < self.give_up_at {
                return Some(Step::Wait);
            }
            (dial.resting, self.give_up_at) = (false, now + self.timeouts.peer);
            return Some(Step::Redial);
        }
        if status == StreamStatus::Failed(StreamError::Refused) && now < dial.retry_until {
            return self.rest(now);
        }
        if status == StreamStatus::Open && !dial.sent {
            dial.sent = lower.send_startup(&dial.request);
        }
        let unfit = |cause: String| {
            Error::new(
                ErrorKind::Protocol,
                format!("{peer} is not an iWARP listener that will take us: {cause}"),
            )
        };
        let hung_up = lower.peer_closed() || status == StreamStatus::Failed(StreamError::Reset);
        let error = match (lower.take_startup(), status) {
            (Ok(Some(reply)), _) if reply.reject && dial.retries_rejections => {
                return self.rest(now);
            }
            (Ok(Some(reply)), _) => return self.take_reply(lower, resources, reply, now),
            (Err(error), _) => unfit(error.to_string()),
            (Ok(None), _) if hung_up && dial.retries_rejections => return self.rest(now),
            (Ok(None), _) if hung_up && dial.offer.enhanced => return Some(self.fall_back()),
            (Ok(None), _) if hung_up => unfit("it closed the connection without an answer".into()),
            (Ok(None), StreamStatus::Failed(error)) => error.explain(peer, dial.sent),
            (Ok(None), _) if now < self.give_up_at => return Some(Step::Wait),
            (Ok(None), StreamStatus::Connecting) => StreamError::TimedOut.explain(peer, false),
            (Ok(None), StreamStatus::Open) => {
                let text = format!(
                    "timed out: {peer} took the connection but sent no iWARP reply; is it an iWARP listener?"
                );
                Error::new(ErrorKind::TimedOut, text)
            }
        };
        Some(self.ended(lower, resources, Some(error)))
    }

    /// Waits a while before the next try.
    fn rest(&mut self, now: Time) -> Option<Step> {
        let dial = self.dial.as_mut()?;
        (dial.resting, dial.sent, self.give_up_at) = (true, false, now + dial.pause);
        dial.pause = (dial.pause * 2).min(REDIAL_PAUSE[1]);
        Some(Step::Wait)
    }

    fn take_reply(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        reply: StartupFrame,
        now: Time,
    ) -> Option<Step> {
        let offer = &self.dial.as_ref()?.offer;
        let framing = lower.framing();
        // Such a responder took our enhanced word for private data (RFC 6581 §10).
        if offer.enhanced && reply.enhanced.is_none() && (!reply.reject || framing.revision == 1) {
            return Some(self.fall_back());
        }
        let concluded = offer.conclude(&reply);
        let error = if reply.reject {
            let text = format!("{} rejected the connection", self.peer);
            Some(Error::rejected(text, reply.private_data.clone()))
        } else if reply.enhanced.is_some() && !offer.enhanced {
            let text = format!("{} sent an enhanced MPA Reply to a plain Request", self.peer);
            Some(Error::new(ErrorKind::Protocol, text))
        } else {
            None
        };
        self.peer_startup = Some(reply);
        match (error, concluded) {
            (Some(error), _) => Some(self.ended(lower, resources, Some(error))),
            (None, Err(code)) => {
                Some(self.terminate(lower, resources, Fault::Found(Terminate::new(code))))
            }
            (None, Ok(negotiated)) => {
                self.quirks = Quirks::of_peer(lower, negotiated.rtr.send);
                self.quirks.watch_silence(now);
                self.start(lower, resources, Side::Initiator, negotiated);
                None
            }
        }
    }

    /// Tries again at revision 1 (RFC 6581 §10).
    fn fall_back(&mut self) -> Step {
        if let Some(dial) = &mut self.dial {
            (dial.offer.enhanced, dial.request.enhanced, dial.sent) = (false, None, false);
        }
        Step::Redial
    }

    fn start(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        side: Side,
        negotiated: Negotiated,
    ) {
        if !self.session.requester.waits_for_acks {
            lower.hurry_only_requested_acks();
        }
        if self.quirks.is_placewire {
            lower.expect_prompt_acks();
        }
        if self.has_mailbox || self.quirks.delays_acks() {
            lower.trust_the_kernel();
        }
        (self.state, self.dial, self.give_up_at) = (State::Connected, None, Time::NEVER);
        self.depths = Some(negotiated.depths);
        self.session.start(side, negotiated);
        resources.announce(Event::Connected(self.id()));
    }
}
