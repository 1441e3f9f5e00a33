//! One DDP stream session: which chunks may come and go, and when (RFC 5043 §6).
//!
//! A Terminate closes only its sender's direction, as TCP's FIN does. A Reject, or a Terminate
//! that answers the Initiate, closes both.

use std::convert::Infallible;

use super::inbox::{Budget, Inbox};
use super::outbox::Outbox;
use crate::error::Violation;
use crate::iwarp::lower::StartupFrame;
use crate::iwarp::wire::chunk::{self, Body, CONTROL, Function, SEGMENT};
use crate::iwarp::wire::startup::Side;

/// How far one direction has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Silent,
    Started,
    Closed,
}

pub(super) struct Session {
    pub(super) side: Side,
    pub(super) stream: u16,
    /// Names its owner to the engine. `None` before it has one.
    pub(super) token: Option<u64>,
    /// Its owner has let go, and it lives on only to end in good order.
    pub(super) is_released: bool,
    pub(super) violation: Option<Violation>,
    /// Whether the Initiate was enhanced.
    pub(super) is_enhanced: bool,

    pub(super) heard: Stage,
    pub(super) inbox: Inbox,
    /// The peer's, until it is taken.
    pub(super) startup: Option<StartupFrame>,
    /// The peer answered the Initiate with a Terminate (§6.4).
    pub(super) was_turned_away: bool,
    /// Segments are dropped as their turn comes.
    pub(super) discards: bool,
    /// It was sent more than the inbox may hold.
    pub(super) has_overflowed: bool,

    pub(super) said: Stage,
    next_number: u16,
    /// The mark of our Initiate or Accept, or 0 once the peer has shown that it has it.
    startup_mark: u64,
    /// The mark of our last chunk.
    pub(super) last_mark: u64,
    /// Its owner waits for SCTP to take the chunks up to this mark.
    pub(super) awaited_mark: u64,
    /// Our Terminate is due, and may be waiting for our Initiate or Accept to arrive.
    pub(super) wants_to_close: bool,
    /// We turned the peer away, so it owes us no Terminate.
    pub(super) has_declined: bool,
    /// The bytes of its segments in the outbox.
    pub(super) backlog: usize,
    /// A segment found no room, so its owner waits to be woken.
    pub(super) is_blocked: bool,
}

impl Session {
    pub(super) fn new(side: Side, stream: u16, budget: Budget) -> Self {
        Self {
            side,
            stream,
            token: None,
            is_released: false,
            violation: None,
            is_enhanced: false,
            heard: Stage::Silent,
            inbox: Inbox::new(budget),
            startup: None,
            was_turned_away: false,
            discards: false,
            has_overflowed: false,
            said: Stage::Silent,
            next_number: 0,
            startup_mark: 0,
            last_mark: 0,
            awaited_mark: 0,
            wants_to_close: false,
            has_declined: false,
            backlog: 0,
            is_blocked: false,
        }
    }

    /// Takes in a chunk of its stream. One that fits no legal sequence ends the session (§6.1).
    pub(super) fn receive(&mut self, protocol: u32, chunk: &[u8]) {
        if self.violation.is_none()
            && let Err(violation) = self.sort(protocol, chunk)
        {
            self.fail(violation);
        }
    }

    /// The segments that came before the violation stay readable.
    pub(super) fn fail(&mut self, violation: Violation) {
        (self.violation, self.wants_to_close) = (Some(violation), true);
        self.inbox.drop_early();
        self.inbox.charge();
    }

    fn sort(&mut self, protocol: u32, chunk: &[u8]) -> Result<(), Violation> {
        let (number, bytes) = chunk::split(chunk)?;
        let body = Body::parse(protocol, bytes)?;
        // Before our answer only the Initiate may come, and then a Terminate (§6.6).
        let is_unanswered = self.side == Side::Responder && self.said == Stage::Silent;
        if is_unanswered && number != u16::from(self.heard != Stage::Silent) {
            return Err(Violation::Sequence);
        }
        let kept = if self.discards && protocol == SEGMENT { &[] } else { bytes };
        if self.inbox.sort(number, protocol, kept)? {
            self.act_on(body)?;
            while let Some((protocol, bytes)) = self.inbox.next_early() {
                self.act_on(Body::parse(protocol, &bytes)?)?;
            }
        }
        if self.inbox.charge() {
            return Ok(());
        }
        // The peer has done no wrong, even if it is a gap that holds the segments up. So the session
        // goes on, to carry DDP's Terminate and to end in good order.
        self.discard();
        if !self.inbox.charge() {
            return Err(Violation::Gap);
        }
        self.has_overflowed = true;
        Ok(())
    }

    fn act_on(&mut self, body: Body<'_>) -> Result<(), Violation> {
        let is_initiator = self.side == Side::Initiator;
        let has_started = self.said != Stage::Silent && !self.has_declined;
        match (self.heard, body) {
            (Stage::Silent, Body::StartupFrame { function, enhanced, private_data })
                if (function != Function::Initiate) == is_initiator
                    && has_started == is_initiator =>
            {
                let reject = function == Function::Reject;
                self.startup = Some(StartupFrame {
                    enhanced,
                    private_data: private_data.into(),
                    reject,
                    extensions: false,
                });
                self.heard = Stage::Started;
                if is_initiator {
                    self.startup_mark = 0;
                } else {
                    self.is_enhanced = enhanced.is_some();
                }
                if reject {
                    (self.heard, self.said) = (Stage::Closed, Stage::Closed);
                }
            }
            (Stage::Silent, Body::Terminate) if is_initiator && has_started => {
                (self.heard, self.said) = (Stage::Closed, Stage::Closed);
                self.was_turned_away = true;
            }
            (Stage::Started, Body::Segment(segment)) if has_started => {
                self.startup_mark = 0;
                if !self.discards {
                    self.inbox.segments.push(segment);
                }
            }
            (Stage::Started, Body::Terminate) => self.heard = Stage::Closed,
            _ => return Err(Violation::Sequence),
        }
        Ok(())
    }

    /// Drops the segments that wait, and all that follow.
    pub(super) fn discard(&mut self) {
        if !std::mem::replace(&mut self.discards, true) {
            self.inbox.drop_segments();
            self.inbox.charge();
        }
    }

    pub(super) fn send_startup(&mut self, outbox: &mut Outbox, startup: &StartupFrame) {
        let StartupFrame { enhanced, ref private_data, reject, .. } = *startup;
        let function = match self.side {
            Side::Initiator => Function::Initiate,
            Side::Responder if reject => Function::Reject,
            Side::Responder => Function::Accept,
        };
        self.send_control(outbox, Body::StartupFrame { function, enhanced, private_data });
        (self.startup_mark, self.is_enhanced) = (self.last_mark, enhanced.is_some());
        self.has_declined = function == Function::Reject;
        self.said = if self.has_declined { Stage::Closed } else { Stage::Started };
    }

    pub(super) fn send_segment<E>(
        &mut self,
        outbox: &mut Outbox,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.send(outbox, SEGMENT, len, fill)?;
        self.backlog += len;
        Ok(())
    }

    /// Sends the Terminate that is due, unless it could overtake our Initiate or Accept (§6.6).
    pub(super) fn close_if_due(&mut self, outbox: &mut Outbox) {
        if !self.wants_to_close {
            return;
        }
        match (self.said, self.side) {
            (Stage::Silent, Side::Initiator) => self.has_declined = true,
            (Stage::Silent, Side::Responder) => {
                self.has_declined = true;
                self.send_control(outbox, Body::Terminate);
            }
            (Stage::Started, _) if !outbox.confirm(self.startup_mark) => return,
            (Stage::Started, _) => self.send_control(outbox, Body::Terminate),
            (Stage::Closed, _) => {}
        }
        self.said = Stage::Closed;
        outbox.confirm(self.last_mark);
    }

    /// Whether nothing more is to come or go on its stream, so that another session may have it.
    pub(super) fn is_over(&self, outbox: &Outbox) -> bool {
        let has_heard_all = self.heard == Stage::Closed && self.violation.is_none();
        // The initiator starts the next session, so it waits until no chunk is outstanding (§6.6).
        let gone = if self.side == Side::Initiator { outbox.acknowledged } else { outbox.taken };
        self.said == Stage::Closed && (has_heard_all || self.has_declined) && self.last_mark <= gone
    }

    fn send_control(&mut self, outbox: &mut Outbox, body: Body<'_>) {
        let Ok(()) = self.send(outbox, CONTROL, body.len(), |out| {
            body.emit(out);
            Ok::<_, Infallible>(())
        });
    }

    fn send<E>(
        &mut self,
        outbox: &mut Outbox,
        protocol: u32,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.last_mark = outbox.push((self.stream, protocol, self.next_number), len, fill)?;
        self.next_number = self.next_number.wrapping_add(1);
        Ok(())
    }
}
