//! The life of a queue pair: start-up, running, closing and the flush.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use placewire_nic::Time;

use super::fault::Fault;
use super::inbound::Inbound;
use super::negotiation::Agreement;
use super::session::Session;
use super::watchdog::{Progress, Watchdog};
use super::{Event, Offer, ReadyToReceive, Receive, ReceiveSource, Requester, Resources, Work};
use crate::lower::{Greeting, Input, LowerLayer};
use crate::stream::{StreamError, StreamStatus};
use crate::wire::segment::Queue;
use crate::wire::startup::Side;
use crate::{Buffers, ConnectionInfo, Error, ErrorKind, PostError, ReadDepths, Result, Terminate};

/// Linux siw can leave the first FPDU unread until more data comes. While such a peer is silent,
/// it gets an empty Write after each of these spans.
const NUDGES: [Duration; 5] = [
    Duration::from_millis(20),
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(5),
];

/// How long a Send still waits for a receive once either end has disconnected.
const LAST_CALL: Duration = Duration::from_millis(500);

/// As good as for ever, yet not [`Time::NEVER`], which stands for no Send being held.
const LONGEST_HOLD: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The pauses after refusals double between these lengths.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Where a queue pair is in its life. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// New. Work may be posted, and waits.
    Idle,
    /// Waiting for the peer to accept.
    Connecting,
    /// Carrying work.
    Connected,
    /// One end has disconnected, and what was posted before that is going out.
    Closing,
    /// Over. All work has been flushed, and so is any that is posted.
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// For starting, and for work or a close that makes no progress.
    pub(crate) peer: Duration,
    /// For a Send to wait for a receive.
    pub(crate) receive: Duration,
}

/// What a connection needs after it was driven.
#[derive(Debug)]
pub(crate) enum Step {
    /// Nothing, until its lower layer changes or its deadline comes.
    Wait,
    /// Another turn, after the others.
    Again,
    /// A new lower layer, to start again on.
    Redial,
    /// Its lower layer closed, after this Terminate if there is one.
    Ended(Option<Terminate>),
    /// Its lower layer reset, since the peer would not take part in a close.
    Abandoned,
}

/// An initiator's start-up.
struct Dial {
    offer: Offer,
    request: Greeting,
    sent: bool,
    retry_until: Time,
    /// It was refused, and tries again when its time is up.
    resting: bool,
    pause: Duration,
}

pub(crate) struct Connection {
    state: State,
    session: Session,
    timeouts: Timeouts,
    peer: SocketAddr,
    dial: Option<Box<Dial>>,
    peer_greeting: Option<Greeting>,
    depths: Option<ReadDepths>,
    /// When starting or closing has taken too long.
    give_up_at: Time,
    /// When the Send that is held back has waited too long.
    hold_until: Time,
    nudge_at: Time,
    nudges_sent: usize,
    watchdog: Watchdog,
    /// How far our work had come when a close last earned more time.
    closing_mark: (u64, usize),
    sent_fin: bool,
    error: Option<Error>,
}

impl Connection {
    pub(crate) fn new(
        resources: &mut Resources,
        requester: Requester,
        (receive_completions, source): (usize, ReceiveSource),
        timeouts: Timeouts,
    ) -> Self {
        let scope = requester.scope();
        resources.regions.add_stream(scope.domain);
        Self {
            state: State::Idle,
            session: Session::new(requester, Inbound::new(scope, receive_completions, source)),
            timeouts,
            peer: (Ipv4Addr::UNSPECIFIED, 0).into(),
            dial: None,
            peer_greeting: None,
            depths: None,
            give_up_at: Time::NEVER,
            hold_until: Time::NEVER,
            nudge_at: Time::NEVER,
            nudges_sent: 0,
            watchdog: Watchdog::new(),
            closing_mark: (0, 0),
            sent_fin: false,
            error: None,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.session.requester.scope().queue_pair
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        self.give_up_at.min(self.hold_until).min(self.nudge_at).min(self.watchdog.look_at)
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.hold_until != Time::NEVER
    }

    pub(crate) fn shared_queue(&self) -> Option<usize> {
        self.session.inbound.shared_queue()
    }

    pub(crate) fn reclaim(&mut self) -> Buffers {
        self.session.requester.reclaim()
    }

    /// Fills in RDMAP's part.
    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        if let Some(greeting) = &self.peer_greeting {
            info.note_greeting(greeting);
        }
        info.read_depths = self.depths;
        info.ready_to_receive = self.session.ready_to_receive;
        info.bytes_sent = self.session.segmenter.payload_bytes;
        info.bytes_received = self.session.payload_bytes_received;
        info.receives_used = self.session.inbound.receives_used;
    }

    #[inline]
    pub(crate) fn admit(&self, resources: &mut Resources, work: &mut Work) -> Result<()> {
        self.session.requester.admit(resources, work)
    }

    /// Queues work that [`Connection::admit`] has passed.
    #[inline]
    pub(crate) fn post(&mut self, resources: &mut Resources, work: Work) {
        self.session.requester.push(work);
        self.flush_if_closed(resources);
    }

    #[inline]
    pub(crate) fn post_receive(
        &mut self,
        resources: &mut Resources,
        receive: Receive,
    ) -> Result<(), PostError> {
        self.session.inbound.post(resources, receive)?;
        self.flush_if_closed(resources);
        Ok(())
    }

    pub(crate) fn require_idle(&self) -> Result<()> {
        if self.state != State::Idle {
            return Err(Error::invalid("a queue pair connects only once; make a new one"));
        }
        Ok(())
    }

    /// Starts as the initiator. `request` is the one that `offer` makes.
    pub(crate) fn connect(&mut self, peer: SocketAddr, offer: Offer, request: Greeting, now: Time) {
        (self.state, self.peer) = (State::Connecting, peer);
        let (retry_until, pause) = (now, FIRST_PAUSE);
        let dial = Dial { offer, request, sent: false, retry_until, resting: false, pause };
        self.dial = Some(Box::new(dial));
        self.give_up_at = now + self.timeouts.peer;
    }

    /// Makes an initiator try again after each refusal that comes before `until`.
    pub(crate) fn retry_refused(&mut self, until: Time) {
        if let Some(dial) = &mut self.dial {
            dial.retry_until = until;
        }
    }

    /// Starts as the responder. If it fails, nothing has changed.
    pub(crate) fn accept(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        (peer, request): (SocketAddr, &Greeting),
        offer: &Offer,
    ) -> Result<()> {
        self.require_idle()?;
        let (reply, agreement) = offer.answer(request)?;
        if !lower.greet(&reply) {
            return Err(StreamError::Reset.explain(peer, true));
        }
        (self.peer, self.peer_greeting) = (peer, Some(request.clone()));
        self.start(resources, Side::Responder, agreement);
        Ok(())
    }

    /// Begins an orderly close. False if there is no running connection to close.
    pub(crate) fn disconnect(&mut self, now: Time) -> bool {
        if self.state == State::Connected {
            self.state = State::Closing;
            self.session.requester.close();
            self.give_up_at = now + self.timeouts.peer;
        }
        self.state == State::Closing
    }

    /// Ends at once, with `error` or in good order, and flushes all work.
    pub(crate) fn end(&mut self, resources: &mut Resources, error: Option<Error>) {
        if self.state == State::Closed {
            return;
        }
        (self.state, self.error, self.dial) = (State::Closed, error, None);
        (self.give_up_at, self.hold_until, self.nudge_at) = (Time::NEVER, Time::NEVER, Time::NEVER);
        self.watchdog = Watchdog::new();
        self.flush_if_closed(resources);
        resources.regions.remove_stream(self.session.requester.scope().domain);
        resources.announce(Event::Closed(self.id()));
    }

    /// Ends with no completion and no event, since the program has dropped the queue pair.
    pub(crate) fn abandon(&self, resources: &mut Resources) {
        if self.state != State::Closed {
            resources.regions.remove_stream(self.session.requester.scope().domain);
        }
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
        self.run(lower, resources, now).unwrap_or_else(|fault| self.terminate(resources, fault))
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
            Ok(false) if !self.needs_watching() => Step::Wait,
            Ok(_) => Step::Again,
            Err(fault) => self.terminate(resources, fault),
        }
    }

    #[inline]
    fn run(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        now: Time,
    ) -> Result<Step, Fault> {
        let seen = self.session.segments_received;
        let may_hold = now < self.hold_until;
        let input = self.session.receive(lower, resources, may_hold)?;
        if input != Input::Held || seen != self.session.segments_received {
            self.hold_until = Time::NEVER;
        }
        if input == Input::Held {
            let ending = self.state == State::Closing
                || lower.peer_closed()
                || lower.status() != StreamStatus::Open;
            let wait =
                if ending { LAST_CALL.min(self.timeouts.receive) } else { self.timeouts.receive };
            self.hold_until = self.hold_until.min(now + wait.min(LONGEST_HOLD));
        }
        if let (StreamStatus::Failed(error), false) =
            (lower.status(), matches!(input, Input::Held | Input::Paused))
        {
            // Once the peer has all our bytes, or has closed too, a reset takes nothing away.
            let harmless = self.sent_fin
                && error == StreamError::Reset
                && (input == Input::Closed || lower.is_drained())
                && !self.session.is_receiving_a_message();
            let error = (!harmless).then(|| error.explain(self.peer, true));
            return Ok(self.ended(resources, error));
        }
        if input == Input::Truncated
            || input == Input::Closed && self.session.is_receiving_a_message()
        {
            let text = format!("{} closed the connection in the middle of a message", self.peer);
            return Ok(self.ended(resources, Some(Error::new(ErrorKind::ConnectionLost, text))));
        }
        if input == Input::Closed {
            self.disconnect(now);
        }
        if now >= self.nudge_at {
            self.nudge(now);
        }
        let more = !self.sent_fin && self.session.transmit(lower, resources)?;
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

    #[inline]
    fn needs_watching(&self) -> bool {
        !self.watchdog.is_watching() && self.waits_for_peer()
    }

    /// A close has a limit of its own, and so has a Send that we hold back.
    #[inline]
    fn waits_for_peer(&self) -> bool {
        (self.session.requester.awaits_responses() || self.session.has_output())
            && self.state == State::Connected
            && !self.is_held()
    }

    #[cold]
    fn is_stalled(&mut self, lower: &impl LowerLayer, now: Time) -> bool {
        if !self.waits_for_peer() {
            self.watchdog = Watchdog::new();
            return false;
        }
        let (Timeouts { peer, receive }, segmenter) = (self.timeouts, &self.session.segmenter);
        // The peer may be holding a Send of ours back, for as long as we would hold one of its.
        let sends = segmenter.next_msn(Queue::Send).wrapping_sub(1);
        let has_sent_a_send = sends > 0 || self.session.requester.is_at_a_send();
        let limit = if has_sent_a_send { peer.max(receive) } else { peer };
        let progress = Progress {
            segments_received: self.session.segments_received,
            bytes_sent: segmenter.payload_bytes + segmenter.sent() as u64,
            sends,
            backlog: lower.backlog(),
        };
        self.watchdog.look(now, limit, progress)
    }

    /// Our queued work goes first, then our FIN; the peer's may come before or after.
    fn drive_close(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        input: Input,
        now: Time,
    ) -> Option<Step> {
        let stuck = self.sent_fin || !self.session.has_output();
        if input == Input::Closed && stuck {
            return Some(self.ended(resources, None));
        }
        if !self.sent_fin && stuck && self.session.requester.is_idle() {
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
            self.ended(resources, Some(Error::new(ErrorKind::TimedOut, text)))
        })
    }

    fn nudge(&mut self, now: Time) {
        let silent = self.session.segments_received == 0 && self.state == State::Connected;
        if silent && self.session.segmenter.has_sent() && !self.session.is_sending_a_message() {
            self.session.requester.insert_empty(ReadyToReceive::Write);
        }
        self.nudges_sent += 1;
        self.nudge_at =
            NUDGES.get(self.nudges_sent).filter(|_| silent).map_or(Time::NEVER, |&span| now + span);
    }

    /// `None` once the connection has started.
    fn drive_start_up(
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
            (dial.resting, self.give_up_at) = (true, now + dial.pause);
            dial.pause = (dial.pause * 2).min(LONGEST_PAUSE);
            return Some(Step::Wait);
        }
        if status == StreamStatus::Open && !dial.sent {
            dial.sent = lower.greet(&dial.request);
        }
        let unfit = |cause: String| {
            Error::new(
                ErrorKind::Protocol,
                format!("{peer} is not an iWARP listener that will take us: {cause}"),
            )
        };
        let hung_up = lower.peer_closed() || status == StreamStatus::Failed(StreamError::Reset);
        let error = match (lower.take_greeting(), status) {
            (Ok(Some(reply)), _) => return self.take_reply(lower, resources, reply, now),
            (Err(error), _) => unfit(error.to_string()),
            (Ok(None), _) if hung_up && dial.offer.enhanced => return Some(self.fall_back()),
            (Ok(None), _) if hung_up => unfit("it closed the connection without an answer".into()),
            (Ok(None), StreamStatus::Failed(error)) => error.explain(peer, dial.sent),
            (Ok(None), _) if now < self.give_up_at => return Some(Step::Wait),
            (Ok(None), StreamStatus::Connecting) => StreamError::TimedOut.explain(peer, false),
            (Ok(None), StreamStatus::Open) => {
                let text = format!(
                    "timed out: {peer} took the TCP connection but sent no iWARP reply; is it an iWARP listener?"
                );
                Error::new(ErrorKind::TimedOut, text)
            }
        };
        Some(self.ended(resources, Some(error)))
    }

    fn take_reply(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        reply: Greeting,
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
        self.peer_greeting = Some(reply);
        match (error, concluded) {
            (Some(error), _) => Some(self.ended(resources, Some(error))),
            (None, Err(code)) => {
                Some(self.terminate(resources, Fault::Found(Terminate::new(code))))
            }
            (None, Ok(agreement)) => {
                // Linux siw has neither markers nor the Send form of ready-to-receive.
                if !(agreement.rtr.send || framing.sends_markers || framing.receives_markers) {
                    self.nudge_at = now + NUDGES[0];
                }
                self.start(resources, Side::Initiator, agreement);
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

    fn start(&mut self, resources: &mut Resources, side: Side, agreement: Agreement) {
        (self.state, self.dial, self.give_up_at) = (State::Connected, None, Time::NEVER);
        self.depths = Some(agreement.depths);
        self.session.start(side, agreement);
        resources.announce(Event::Connected(self.id()));
    }

    #[cold]
    fn terminate(&mut self, resources: &mut Resources, fault: Fault) -> Step {
        let (error, farewell) = fault.explain(self.peer);
        self.end(resources, Some(error));
        // Nothing can follow our FIN.
        Step::Ended(farewell.filter(|_| !self.sent_fin))
    }

    fn ended(&mut self, resources: &mut Resources, error: Option<Error>) -> Step {
        self.end(resources, error);
        Step::Ended(None)
    }

    #[inline]
    fn flush_if_closed(&mut self, resources: &mut Resources) {
        if self.state == State::Closed {
            let (cause, flushed) = (self.error.as_ref(), Error::flushed(self.error.as_ref()));
            self.session.requester.flush(resources, cause, &flushed);
            self.session.inbound.flush(resources, cause, &flushed);
        }
    }
}
