//! The send queue: work goes out, and completes, in the order posted (RFC 5040 §5.5).

mod completing;

use std::collections::VecDeque;

use super::fault::Fault;
use crate::iwarp::ddp::coverage::Coverage;
use crate::iwarp::ddp::segmenter::{Message, Segmenter};
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::wire::bodies::{AtomicRequest, ReadRequest};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::{Opcode, Queue};
use crate::memory::{BufferStack, RegionTable, ScatterList, Scope, Span};
use crate::queues::{Action, Resources, SendWith, Work, enqueue, queue_for};
use crate::{Error, ErrorKind, ReadyToReceive};

/// The target of our own empty messages. Some adapters refuse STag 0 even there.
pub(super) const NOWHERE: Span = Span { stag: 1, offset: 0, len: 0 };

struct Entry {
    work: Work,
    /// Ours, not the program's: it never completes.
    hidden: bool,
    /// The MSN of its Read or Atomic Request, which also serves as the atomic's id.
    msn: u32,
    /// It completes once the lower layer has acknowledged this mark.
    mark: u64,
    /// The lower layer reads its memory until then.
    has_lent: bool,
}

/// Why a response was not taken.
pub(super) enum ResponseFault {
    Peer(Code),
    Local(Error),
    /// The peer has passed a limit of ours, which the error names.
    Refused(Code, Error),
}

impl From<Code> for ResponseFault {
    fn from(code: Code) -> Self {
        Self::Peer(code)
    }
}

/// Which of an entry's messages goes next.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Payload,
    Immediate,
    Confirmation,
}

pub(crate) struct Requester {
    scope: Scope,
    completions: usize,
    pub(super) depth: usize,
    /// The first `issued` have gone out. Whatever is done leaves at once, so if any has gone out
    /// the first awaits a response or an acknowledgement.
    entries: VecDeque<Entry>,
    issued: usize,
    hidden: usize,
    /// The lower layer's latest acknowledgement, and the furthest that an entry has needed.
    acknowledged: u64,
    last_mark: u64,
    /// If not, work whose bytes were copied completes as soon as it has gone out.
    pub(super) waits_for_acks: bool,
    /// How many at the back were posted after the connection began to close.
    too_late: Option<usize>,
    pub(super) has_extensions: bool,
    /// Work that awaits a response, the Read and Atomic Requests among that, and how many of those may.
    outstanding: u32,
    requests: u16,
    ord: Option<u16>,
    /// Names the memory of whichever Read is oldest. It is in no table, so a Write cannot use it.
    sink_stag: u32,
    response: Coverage,
    /// Counts the entries that have gone out, and the bytes that Reads have brought.
    progress: u64,
    part: Part,
    /// The entry that a fault is blamed on.
    culprit: Option<usize>,
    unsignalled: BufferStack,
}

impl Requester {
    pub(crate) fn new(scope: Scope, completions: usize, depth: usize, sink_stag: u32) -> Self {
        Self {
            scope,
            completions,
            depth,
            entries: queue_for(depth),
            issued: 0,
            hidden: 0,
            acknowledged: 0,
            last_mark: 0,
            waits_for_acks: true,
            too_late: None,
            has_extensions: false,
            outstanding: 0,
            requests: 0,
            ord: None,
            sink_stag,
            response: Coverage::default(),
            progress: 0,
            part: Part::Payload,
            culprit: None,
            unsignalled: BufferStack::default(),
        }
    }

    pub(super) fn scope(&self) -> Scope {
        self.scope
    }

    #[inline]
    pub(super) fn push(&mut self, work: Work) {
        if let Some(count) = &mut self.too_late {
            *count += 1;
        }
        enqueue(&mut self.entries, Entry { work, hidden: false, msn: 0, mark: 0, has_lent: false });
    }

    #[inline]
    pub(super) fn admit(&self, resources: &mut Resources, work: &mut Work) -> Result<(), Error> {
        if self.room() == 0 {
            let text = "the send queue is full; poll for completions, or make it deeper";
            return Err(Error::fixed(ErrorKind::QueueFull, text));
        }
        resources.admit_work(self.completions)?;
        if self.ord.is_some() {
            check_terms(work, self.ord, self.has_extensions)?;
        }
        work.check(&mut resources.regions, self.scope)
    }

    /// How much more work the queue takes.
    #[inline]
    pub(super) fn room(&self) -> usize {
        self.depth.saturating_sub(self.entries.len() - self.hidden)
    }

    pub(super) fn start(&mut self, ord: u16, has_extensions: bool) {
        (self.ord, self.has_extensions) = (Some(ord), has_extensions);
    }

    /// Queues work of our own, which never completes.
    pub(super) fn push_hidden(&mut self, work: Work) {
        self.push(work);
        self.entries.back_mut().into_iter().for_each(|entry| entry.hidden = true);
        self.hidden += 1;
    }

    /// Puts an empty message of our own before all that has not gone out.
    pub(super) fn insert_empty(&mut self, kind: ReadyToReceive) {
        let work = match kind {
            ReadyToReceive::Send => Work::send(()),
            ReadyToReceive::Write => Work::write((), NOWHERE),
            ReadyToReceive::Read => Work::read((), NOWHERE),
        };
        self.entries
            .insert(self.issued, Entry { work, hidden: true, msn: 0, mark: 0, has_lent: false });
        self.hidden += 1;
    }

    /// Work posted from here on waits only to be flushed (RFC 5041 §6.2.1).
    pub(super) fn close(&mut self) {
        self.too_late.get_or_insert(0);
    }

    #[inline]
    fn next(&self) -> Option<&Entry> {
        let open = self.entries.len() - self.too_late.unwrap_or(0);
        (self.issued < open).then(|| &self.entries[self.issued])
    }

    /// Whether the next entry may go out now.
    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        self.next().is_some_and(|Entry { work, .. }| {
            // With an ORD of 0, one may try: a ready-to-receive Read goes, and any other fails.
            let full = self.requests >= self.ord.unwrap_or(0).max(1);
            !(full && makes_a_request(work, self.has_extensions)
                || work.fenced && self.outstanding > 0
                || self.issued > 0 && matches!(work.action, Action::Fail(_)))
        })
    }

    /// Whether all that was posted in time has completed.
    pub(super) fn is_idle(&self) -> bool {
        self.issued == 0 && self.next().is_none()
    }

    #[inline]
    pub(super) fn awaits_responses(&self) -> bool {
        self.outstanding > 0
    }

    /// The mark that signalled work waits for the peer to acknowledge, if any does.
    #[inline]
    pub(super) fn awaited_mark(&self) -> Option<u64> {
        (self.acknowledged < self.last_mark).then_some(self.last_mark)
    }

    /// Completes what the peer has acknowledged. Until then it could die with this process.
    #[inline]
    pub(super) fn take_acks(&mut self, lower: &mut impl LowerLayer, resources: &mut Resources) {
        if self.awaited_mark().is_some() {
            self.acknowledged = self.acknowledged.max(lower.acknowledged());
            self.complete_finished(resources);
        }
    }

    /// Whether the entry that is going out, or goes next, is a Send.
    pub(super) fn is_at_a_send(&self) -> bool {
        self.next().is_some_and(|entry| matches!(entry.work.action, Action::Send(_)))
    }

    /// Grows as work goes out or is acknowledged and Reads come in, and not when a peer repeats itself.
    pub(super) fn progress(&self) -> u64 {
        self.progress + self.acknowledged + self.response.prefix() as u64
    }

    pub(super) fn is_receiving_a_response(&self) -> bool {
        !self.response.is_empty()
    }

    pub(super) fn is_between_entries(&self) -> bool {
        self.part == Part::Payload
    }

    /// Sends an unsignalled Send or Write of one segment, if nothing is queued before it, and so
    /// spares it the way through the queue. False, with nothing done, if it has to go that way.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
        resources: &mut Resources,
        work: &mut Work,
    ) -> bool {
        let len = work.local.len();
        let message = match work.action {
            _ if work.signalled || work.confirmed || !self.entries.is_empty() => return false,
            _ if work.local.has_file() => return false,
            Action::Send(with) => send_message(work.solicited, with, len),
            Action::Write { remote, immediate: None } => write_message(remote, len),
            _ => return false,
        };
        let gather = |at, out: &mut [u8], crc: &mut _| {
            work.local.gather(&mut resources.regions, self.scope, at, out, crc)
        };
        let went = segmenter.send_whole(lower, message, gather);
        if went {
            self.progress += 1;
            work.local.give_back(&mut self.unsignalled);
        }
        went
    }

    /// Sends more of the next entry. True once all of it has gone.
    #[inline]
    pub(super) fn send(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
        resources: &mut Resources,
    ) -> Result<bool, Fault> {
        let went = self.issue(lower, segmenter, resources).map_err(|error| {
            self.culprit = Some(self.issued);
            Fault::Local(Code::LOCAL_FAULT, error)
        })?;
        if went {
            let Entry { work, hidden, mark, has_lent, .. } = &mut self.entries[self.issued];
            self.outstanding += u32::from(work.awaits_response());
            self.requests += u16::from(makes_a_request(work, self.has_extensions));
            let is_awaited = work.signalled && self.waits_for_acks && !*hidden;
            if *has_lent || is_awaited && !work.awaits_response() {
                *mark = lower.request_ack();
                self.last_mark = *mark;
                // With nothing new to acknowledge, no event would come.
                if matches!(work.action, Action::Invalidate(_) | Action::Bind(_)) {
                    self.acknowledged = self.acknowledged.max(lower.acknowledged());
                }
            }
            self.issued += 1;
            self.progress += 1;
            self.complete_finished(resources);
        }
        Ok(went)
    }

    #[inline]
    fn issue(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
        resources: &mut Resources,
    ) -> Result<bool, Error> {
        let Entry { work, hidden, msn, has_lent, .. } = &mut self.entries[self.issued];
        if !*hidden {
            check_terms(work, self.ord, self.has_extensions)?;
        }
        // With no way to ask, the peer's ACK has to do.
        work.confirmed &= self.has_extensions || self.ord != Some(0);
        *msn = segmenter.next_msn(Queue::Request);
        let (len, solicited) = (work.local.len(), work.solicited);
        let source = (&mut work.local, &mut resources.regions, has_lent);
        let immediate = if solicited { Opcode::ImmediateSolicited } else { Opcode::Immediate };
        let (message, value) = match work.action {
            Action::Send(with) => (send_message(solicited, with, len), None),
            Action::Write { remote, immediate } => (write_message(remote, len), immediate),
            action => return self.issue_without_payload(lower, segmenter, resources, action),
        };
        // With the extensions the last message itself asks. Without, an empty Read follows it.
        let asks = work.confirmed && self.has_extensions;
        if self.part == Part::Payload {
            if source.0.has_file() && source.0.awaits_pages(source.1, self.scope, segmenter.sent())
            {
                segmenter.awaits_pages = true;
                return Ok(false);
            }
            let message = message.confirm(asks && value.is_none());
            if !send_payload(lower, segmenter, message, source, self.scope)? {
                return Ok(false);
            }
            self.part = Part::Immediate;
        }
        if self.part == Part::Immediate {
            let message = Message::untagged(immediate, 0, size_of::<u64>()).confirm(asks);
            if value.is_some_and(|it| !segmenter.send_bytes(lower, message, &it.to_be_bytes())) {
                return Ok(false);
            }
            self.part = Part::Confirmation;
        }
        if work.confirmed && !asks && !request_read(lower, segmenter, self.sink_stag, NOWHERE, 0) {
            return Ok(false);
        }
        self.part = Part::Payload;
        Ok(true)
    }

    #[inline]
    fn issue_without_payload(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
        resources: &mut Resources,
        action: Action,
    ) -> Result<bool, Error> {
        let Entry { work, msn, .. } = &self.entries[self.issued];
        let len = work.local.len();
        let immediate = if work.solicited { Opcode::ImmediateSolicited } else { Opcode::Immediate };
        match action {
            Action::Send(_) | Action::Write { .. } => unreachable!("they have a payload"),
            Action::RnrRetry(count) => {
                Ok(!self.has_extensions || segmenter.send_body(lower, Opcode::RnrRetry, &[count]))
            }
            Action::Fail(why) => Err(Error::fixed(ErrorKind::ConnectionLost, why)),
            Action::Immediate(value) => {
                Ok(segmenter.send_body(lower, immediate, &value.to_be_bytes()))
            }
            Action::Read { remote } => {
                Ok(request_read(lower, segmenter, self.sink_stag, remote, len))
            }
            Action::Atomic { remote: Span { stag, offset, .. }, atomic } => {
                let request = AtomicRequest { id: *msn, stag, offset, atomic };
                Ok(segmenter.send_body(lower, Opcode::AtomicRequest, &request.to_bytes()))
            }
            Action::Invalidate(stag) => {
                resources.regions.check_invalidate(self.scope, stag).map_err(|denied| {
                    let text = format!("cannot invalidate: local STag {stag:#x} {denied}");
                    Error::new(ErrorKind::LocalProtection, text)
                })?;
                resources.regions.invalidate(stag);
                Ok(true)
            }
            Action::Bind(binding) => resources.regions.rebind(binding).map(|()| true),
            Action::Unsupported(why) => Err(Error::invalid(why)),
        }
    }
}

#[inline]
fn send_message(solicited: bool, with: SendWith, len: usize) -> Message {
    let (opcodes, word) = match with {
        SendWith::Nothing => ([Opcode::Send, Opcode::SendSolicited], 0),
        SendWith::Invalidate(stag) => {
            ([Opcode::SendInvalidate, Opcode::SendSolicitedInvalidate], stag)
        }
        SendWith::Immediate(value) => {
            ([Opcode::SendImmediate, Opcode::SendSolicitedImmediate], value)
        }
    };
    Message::untagged(opcodes[usize::from(solicited)], word, len)
}

#[inline]
fn write_message(remote: Span, len: usize) -> Message {
    Message::tagged(Opcode::Write, remote.stag, remote.offset, len)
}

#[inline]
fn send_payload(
    lower: &mut impl LowerLayer,
    segmenter: &mut Segmenter,
    message: Message,
    mut source: (&mut ScatterList, &mut RegionTable, &mut bool),
    scope: Scope,
) -> Result<bool, Error> {
    segmenter.send_from(
        lower,
        message,
        &mut source,
        |(memory, regions, _), at, out, crc| memory.gather(regions, scope, at, out, crc),
        |(memory, regions, has_lent), at, size| {
            memory.lend(regions, scope, at, size).inspect(|_| **has_lent = true)
        },
    )
}

fn request_read(
    lower: &mut impl LowerLayer,
    segmenter: &mut Segmenter,
    sink_stag: u32,
    source: Span,
    len: usize,
) -> bool {
    let (source_stag, source_offset) = (source.stag, source.offset);
    let request =
        ReadRequest { sink_stag, sink_offset: 0, len: len as u32, source_stag, source_offset };
    segmenter.send_body(lower, Opcode::ReadRequest, &request.to_bytes())
}

/// Whether it takes a place among the peer's IRD.
#[inline]
fn makes_a_request(work: &Work, has_extensions: bool) -> bool {
    work.fetches() || work.confirmed && !has_extensions
}

/// Whether what was negotiated allows `work`.
#[inline]
fn check_terms(work: &Work, ord: Option<u16>, has_extensions: bool) -> Result<(), Error> {
    let why = match work.action {
        Action::Send(SendWith::Immediate(_)) if !has_extensions => {
            "only placewire takes a Send with immediate data, and this peer has not agreed to it"
        }
        _ if ord == Some(0) && work.fetches() => {
            "the connection allows no Reads or atomics from this end: its ORD is 0"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(why))
}
