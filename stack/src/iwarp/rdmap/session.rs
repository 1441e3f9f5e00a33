//! The flow of segments on a connection that has started: who gets each, and whose goes next.

use std::convert::Infallible;

use super::Requester;
use super::fault::Fault;
use super::inbound::{Inbound, SendSegment};
use super::negotiation::Negotiated;
use super::requester::{NOWHERE, ResponseFault};
use super::responder::Responder;
use crate::iwarp::ddp::placement::{UntaggedQueue, place_tagged};
use crate::iwarp::ddp::segmenter::Segmenter;
use crate::iwarp::lower::{Input, LowerLayer, Segment, Verdict};
use crate::iwarp::wire::bodies::{AtomicResponse, parse_immediate};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::{Header, Opcode, Queue, Target};
use crate::iwarp::wire::startup::{RtrKinds, Side};
use crate::memory::records::Records;
use crate::queues::{Resources, Work};
use crate::{ReadyToReceive, Terminate};

/// How many bytes one connection may send before the others get a turn. It leaves no short frame
/// after four large ones.
pub(crate) const SEND_SHARE: usize = 224 * 1024;
const _: () = assert!(SEND_SHARE + u16::MAX as usize <= crate::memory::RESIDENT_FOR_A_TURN);

/// How much may be set aside to get at a response. Beyond it, the peer is held back.
const MOST_SET_ASIDE: usize = 16 << 20;

/// What becomes of a Send that finds no receive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EarlySend {
    Refuse,
    Hold,
    /// The peer has left, so all that it sent can be set aside.
    Keep,
}

pub(super) struct Session {
    pub(super) requester: Requester,
    pub(super) inbound: Inbound,
    pub(super) segmenter: Segmenter,
    responder: Responder,
    queues: [UntaggedQueue; Queue::COUNT],
    /// A responder sends nothing before it has had a segment (RFC 5044 §7.1.2).
    pub(super) may_send: bool,
    /// Responses and our own work take turns, a message at a time, so that neither starves.
    responding: bool,
    /// The kinds of message that count as the ready-to-receive, if they come first.
    expected_rtr: RtrKinds,
    pub(super) ready_to_receive: Option<ReadyToReceive>,
    /// The length so far of the Write that is arriving, and that of the last message if a Write.
    writing: Option<u32>,
    written: u32,
    /// A Send waits for a receive.
    pub(super) is_held: bool,
    /// That Send and what is ordered behind it, once something else was wanted from behind them.
    set_aside: Records,
    /// How often the peer lets a Send find no receive, if it has set a limit.
    pub(super) peer_rnr_retry: Option<u8>,
    pub(super) segments_received: u64,
    pub(super) payload_bytes_received: u64,
}

impl Session {
    pub(super) fn new(requester: Requester, inbound: Inbound) -> Self {
        Self {
            requester,
            inbound,
            segmenter: Segmenter::new(),
            responder: Responder::default(),
            queues: Default::default(),
            may_send: false,
            responding: false,
            expected_rtr: RtrKinds::default(),
            ready_to_receive: None,
            writing: None,
            written: 0,
            is_held: false,
            set_aside: Records::default(),
            peer_rnr_retry: None,
            segments_received: 0,
            payload_bytes_received: 0,
        }
    }

    pub(super) fn start(&mut self, side: Side, negotiated: Negotiated) {
        self.requester.start(negotiated.depths.outgoing, negotiated.extensions);
        self.responder.start(negotiated.depths.incoming);
        if side == Side::Responder {
            self.expected_rtr = negotiated.rtr;
            return;
        }
        self.may_send = true;
        self.ready_to_receive = negotiated.first_message();
        if let Some(kind) = self.ready_to_receive {
            self.requester.insert_empty(kind);
        }
    }

    /// Whether more could go out if there were room.
    pub(super) fn has_output(&self) -> bool {
        self.may_send && (self.responder.is_ready() || self.requester.is_ready())
    }

    /// Changes as our own work moves on, which nothing that the peer asks of us does.
    pub(super) fn own_progress(&self) -> (u64, usize) {
        (self.requester.progress(), if self.responding { 0 } else { self.segmenter.sent() })
    }

    pub(super) fn is_sending_a_message(&self) -> bool {
        self.segmenter.sent() > 0 || !self.requester.is_between_entries()
    }

    pub(super) fn is_receiving_a_message(&self) -> bool {
        self.writing.is_some()
            || self.requester.is_receiving_a_response()
            || !self.queues.iter().all(UntaggedQueue::is_between_messages)
    }

    /// See [`Requester::send_at_once`].
    #[inline]
    pub(super) fn send_at_once(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        work: &mut Work,
    ) -> bool {
        self.may_send
            && self.segmenter.sent() == 0
            && !self.responder.is_ready()
            && self.requester.send_at_once(lower, &mut self.segmenter, resources, work)
    }

    /// Sends what may go. True if it stopped only to give other connections a turn.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
    ) -> Result<bool, Fault> {
        self.segmenter.share = SEND_SHARE;
        while self.may_send {
            if !self.is_sending_a_message() {
                self.responding = match (self.responder.is_ready(), self.requester.is_ready()) {
                    (false, false) => break,
                    (true, true) => !self.responding,
                    (responses, _) => responses,
                };
            }
            let went = if self.responding {
                let (regions, scope) = (&mut resources.regions, self.requester.scope());
                self.responder
                    .send(lower, &mut self.segmenter, regions, scope)
                    .map_err(Fault::Found)?
            } else {
                self.requester.send(lower, &mut self.segmenter, resources)?
            };
            if !went {
                return Ok(self.segmenter.share == 0);
            }
        }
        Ok(false)
    }

    /// For just before a Terminate, so that the peer can tell which of its work is at fault.
    pub(super) fn confirm_placed(&mut self, lower: &mut impl LowerLayer) {
        if !self.is_sending_a_message() {
            self.segmenter.share = SEND_SHARE;
            self.responder.send_confirmations(lower, &mut self.segmenter);
        }
    }

    /// Takes in what has arrived.
    #[inline]
    pub(super) fn receive(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        early: EarlySend,
    ) -> Result<Input, Fault> {
        let used = self.inbound.receives_used;
        // The wait is each message's own.
        let may_hold =
            |this: &Self| early != EarlySend::Refuse || this.inbound.receives_used > used;
        self.is_held = false;
        if self.has_set_aside() {
            self.deliver_set_aside(resources, may_hold)?;
        }
        let mut fault = None;
        let input = lower.receive(|segment| {
            let taken = if self.is_held && !may_overtake(segment) {
                Ok(Verdict::Held)
            } else {
                self.take_segment(resources, segment, may_hold(self))
            };
            match taken {
                Ok(Verdict::Taken) => Verdict::Taken,
                Ok(Verdict::Held) => self.hold(segment, early),
                Err(found) => {
                    fault = Some(found);
                    Verdict::Held
                }
            }
        });
        match (fault, input) {
            (Some(fault), _) => Err(fault),
            (None, Input::Corrupt(code)) => Err(Fault::Found(Terminate::new(code))),
            (None, input) => Ok(input),
        }
    }

    /// Leaves a segment with the lower layer, which slows the peer down, unless what is behind it
    /// is wanted.
    #[cold]
    fn hold(&mut self, segment: Segment<'_>, early: EarlySend) -> Verdict {
        self.is_held = true;
        let has_room = self.set_aside.size() < MOST_SET_ASIDE;
        if early != EarlySend::Keep && !(self.requester.awaits_responses() && has_room) {
            return Verdict::Held;
        }
        let Ok(()) = self.set_aside.push_with(segment.len(), |copy| {
            segment.bytes.copy_to(copy);
            Ok::<_, Infallible>(())
        });
        Verdict::Taken
    }

    #[inline]
    pub(super) fn has_set_aside(&self) -> bool {
        self.set_aside.size() > 0
    }

    /// Goes on until a Send finds no receive. After a fault, nothing is left.
    #[cold]
    pub(super) fn deliver_set_aside(
        &mut self,
        resources: &mut Resources,
        may_hold: impl Fn(&Self) -> bool,
    ) -> Result<(), Fault> {
        let mut waiting = std::mem::take(&mut self.set_aside);
        self.is_held = false;
        while let Some(segment) = waiting.front() {
            if self.take_segment(resources, segment.into(), may_hold(self))? == Verdict::Held {
                (self.is_held, self.set_aside) = (true, waiting);
                break;
            }
            waiting.pop();
        }
        Ok(())
    }

    pub(super) fn discard_set_aside(&mut self) {
        (self.is_held, self.set_aside) = (false, Records::default());
    }

    #[inline]
    fn take_segment(
        &mut self,
        resources: &mut Resources,
        segment: Segment<'_>,
        may_hold: bool,
    ) -> Result<Verdict, Fault> {
        let found = |code: Code| Fault::Found(Terminate::about(code, segment.head, segment.len()));
        let refused = |refusal: ResponseFault| match refusal {
            ResponseFault::Peer(code) => found(code),
            ResponseFault::Refused(code, error) => Fault::Local(code, error),
            ResponseFault::Local(error) => Fault::Local(Code::PLACEMENT_FAULT, error),
        };
        self.may_send = true;
        let (header, body) = Header::parse(segment.head).map_err(found)?;
        let Header { opcode, last, confirm, target } = header;
        let has_extensions = self.requester.has_extensions;
        if opcode.is_extension() && !has_extensions
            || self.inbound.takes_datagrams && (opcode.is_immediate() || opcode.invalidates())
        {
            return Err(found(Code::UNEXPECTED_OPCODE));
        }
        let payload = segment.bytes.part(target.header_len()..segment.len());
        let is_rtr = self.segments_received == 0 && self.note_rtr(header, payload.is_empty());
        let scope = self.requester.scope();
        match (target, opcode.queue()) {
            // An empty Write for siw's sake may fall between a Write and its Immediate Data.
            (Target::Tagged { stag, .. }, _)
                if opcode == Opcode::Write
                    && payload.is_empty()
                    && (stag, last, self.writing) == (NOWHERE.stag, true, None) => {}
            (Target::Tagged { stag, offset }, _) if opcode == Opcode::Write => {
                place_tagged(&mut resources.regions, scope, (stag, offset), payload)
                    .map_err(found)?;
                self.written = self.writing.unwrap_or(0).saturating_add(payload.len() as u32);
                self.writing = (!last).then_some(self.written);
                resources.writes_placed += u64::from(last);
            }
            (Target::Tagged { stag, offset }, _) => {
                self.requester
                    .take_read_response(resources, (stag, offset), payload, last)
                    .map_err(refused)?;
            }
            (Target::Untagged { .. }, None | Some(Queue::Terminate)) => {
                return Err(Fault::Reported(self.requester.blame(Terminate::parse(body))));
            }
            (Target::Untagged { invalidate, msn, offset }, Some(number)) => {
                let (queue, offset) = (&mut self.queues[number as usize], offset as usize);
                queue.check(opcode, msn).map_err(found)?;
                if number == Queue::Send && !is_rtr && !self.inbound.claim(resources) {
                    return if may_hold { Ok(Verdict::Held) } else { Err(found(Code::NO_BUFFER)) };
                }
                if !opcode.carries_payload() {
                    let body = queue.assemble(offset, body, last).map_err(found)?;
                    match (body, number) {
                        (None, _) => {}
                        (Some(body), _) if opcode == Opcode::RnrRetry => match body[..] {
                            [count] => self.peer_rnr_retry = (count < 7).then_some(count),
                            _ => return Err(found(Code::MALFORMED)),
                        },
                        (Some(body), Queue::Request) => {
                            let taken = self.responder.take(
                                &mut resources.regions,
                                scope,
                                opcode,
                                &body,
                                segment,
                            );
                            taken.map_err(Fault::Found)?;
                        }
                        (Some(body), Queue::AtomicResponse) => {
                            let response = AtomicResponse::parse(&body).map_err(found)?;
                            self.requester
                                .take_atomic_response(resources, response)
                                .map_err(refused)?;
                            self.payload_bytes_received += size_of_val(&response.old) as u64;
                        }
                        (Some(body), _) => {
                            let value = parse_immediate(&body).map_err(found)?;
                            self.inbound.deliver_immediate(resources, opcode, value, self.written);
                        }
                    }
                } else if !is_rtr {
                    let send = SendSegment { opcode, invalidate, offset, payload, last };
                    self.inbound.place(resources, send).map_err(refused)?;
                }
                queue.advance(opcode, last);
                // Responses belong to the other direction's work, and may fall anywhere.
                if last && number != Queue::AtomicResponse {
                    self.written = 0;
                }
            }
        }
        if confirm && last && has_extensions {
            self.responder.confirm();
        }
        self.segments_received += 1;
        if opcode.carries_payload() {
            self.payload_bytes_received += payload.len() as u64;
        }
        Ok(Verdict::Taken)
    }

    /// Whether the first segment is a ready-to-receive of an agreed kind (RFC 6581 §9.2).
    fn note_rtr(&mut self, header: Header, is_empty: bool) -> bool {
        let empty = header.last && is_empty;
        let kind = match (header.opcode, header.target) {
            (Opcode::Send, Target::Untagged { offset: 0, .. })
                if empty && self.expected_rtr.send =>
            {
                ReadyToReceive::Send
            }
            (Opcode::Write, _) if empty && self.expected_rtr.write => ReadyToReceive::Write,
            (Opcode::ReadRequest, _) if self.expected_rtr.read => ReadyToReceive::Read,
            _ => return false,
        };
        self.ready_to_receive = Some(kind);
        true
    }
}

/// Responses belong to the other direction's work, and a Terminate to none (RFC 5040 §5.5).
fn may_overtake(segment: Segment<'_>) -> bool {
    Header::parse(segment.head).is_ok_and(|(Header { opcode, .. }, _)| {
        matches!(opcode, Opcode::ReadResponse | Opcode::AtomicResponse | Opcode::Terminate)
    })
}
