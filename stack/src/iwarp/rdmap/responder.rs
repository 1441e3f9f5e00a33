//! Answers the peer's Reads and atomics, in the order of their arrival (RFC 7306 §7).

use std::collections::VecDeque;

use crate::Terminate;
use crate::iwarp::ddp::segmenter::{Message, Segmenter};
use crate::iwarp::lower::{LowerLayer, Segment};
use crate::iwarp::wire::bodies::{AtomicRequest, AtomicResponse, ReadRequest};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::{Opcode, UNTAGGED_LEN};
use crate::memory::{Access, Buffer, Denied, RegionTable, Scope, Span, Unmapped};
use crate::queues::enqueue;

#[derive(Clone, Copy)]
enum Task {
    Read(ReadRequest),
    Atomic(AtomicRequest),
    /// An atomic that has run, and whose answer waits for room.
    Answer(AtomicResponse),
    /// So many messages in a row have asked to be confirmed. They take no place among the IRD.
    Confirm(u64),
}

/// A request, with what a Terminate has to echo if its STag is revoked before it is served.
struct Owed {
    task: Task,
    header: [u8; UNTAGGED_LEN],
    segment_len: usize,
}

#[derive(Default)]
pub(super) struct Responder {
    owed: VecDeque<Owed>,
    /// How many of those are [`Task::Confirm`].
    confirming: usize,
    ird: usize,
}

impl Responder {
    pub(super) fn start(&mut self, ird: u16) {
        // Some initiators open with an empty Read that was never negotiated.
        self.ird = usize::from(ird).max(1);
        self.owed.reserve_exact(self.ird);
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Checks and queues the request whose last segment is `segment`.
    pub(super) fn take(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        opcode: Opcode,
        body: &[u8],
        segment: Segment<'_>,
    ) -> Result<(), Terminate> {
        let about = |code: Code| Terminate::about(code, segment.head, segment.len());
        if self.owed.len() - self.confirming >= self.ird {
            return Err(about(Code::NO_BUFFER));
        }
        let task = if opcode == Opcode::ReadRequest {
            let read = ReadRequest::parse(body).map_err(about)?;
            // An empty Read is not checked (RFC 5040 §5.2.1).
            if read.len > 0 {
                source(regions, scope, read).map_err(|code| about(code).with_read(read))?;
            }
            Task::Read(read)
        } else {
            let atomic = AtomicRequest::parse(body).map_err(about)?;
            word(regions, scope, atomic)
                .map_err(|code| about(code).with_atomic(atomic.stag, atomic.offset))?;
            Task::Atomic(atomic)
        };
        let mut header = [0; UNTAGGED_LEN];
        header.copy_from_slice(&segment.head[..UNTAGGED_LEN]);
        enqueue(&mut self.owed, Owed { task, header, segment_len: segment.len() });
        Ok(())
    }

    /// Owes an empty Read Response, for a message that has been placed.
    #[inline]
    pub(super) fn confirm(&mut self) {
        if let Some(Owed { task: Task::Confirm(count), .. }) = self.owed.back_mut() {
            return *count += 1;
        }
        let owed = Owed { task: Task::Confirm(1), header: [0; UNTAGGED_LEN], segment_len: 0 };
        enqueue(&mut self.owed, owed);
        self.confirming += 1;
    }

    /// Sends the confirmations that are next. True if none of them is left.
    pub(super) fn send_confirmations(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
    ) -> bool {
        let Some(Owed { task: Task::Confirm(count), .. }) = self.owed.front_mut() else {
            return true;
        };
        let response = Message::tagged(Opcode::ReadResponse, 0, 0, 0);
        while *count > 0 && segmenter.send_bytes(lower, response, &[]) {
            *count -= 1;
        }
        let is_done = *count == 0;
        if is_done {
            self.owed.pop_front();
            self.confirming -= 1;
        }
        is_done
    }

    /// Sends more of the oldest response. True once all of it has gone.
    pub(super) fn send(
        &mut self,
        lower: &mut impl LowerLayer,
        segmenter: &mut Segmenter,
        regions: &mut RegionTable,
        scope: Scope,
    ) -> Result<bool, Terminate> {
        let Some(Owed { task, header, segment_len }) = self.owed.front_mut() else {
            return Ok(true);
        };
        let about = |code: Code| Terminate::about(code, header, *segment_len);
        let went = match *task {
            Task::Read(read) => {
                let rest = read.after(segmenter.sent() as u32);
                let is_cold = |(buffer, start): (&mut Buffer, _)| {
                    buffer.awaits_pages(start, rest.len as usize)
                };
                if rest.len > 0 && source(regions, scope, rest).is_ok_and(is_cold) {
                    segmenter.awaits_pages = true;
                    return Ok(false);
                }
                let response = Message::tagged(
                    Opcode::ReadResponse,
                    read.sink_stag,
                    read.sink_offset,
                    read.len as usize,
                );
                segmenter.send(lower, response, |at, out, crc| {
                    let rest = read.after(at as u32);
                    if rest.len > 0 {
                        let located = source(regions, scope, rest);
                        let (buffer, start) =
                            located.map_err(|code| about(code).with_read(rest))?;
                        buffer
                            .load_segment((start, start + rest.len as usize), out, crc)
                            .map_err(|Unmapped| about(Code::SOURCE_STAG).with_read(rest))?;
                    }
                    Ok::<_, Terminate>(())
                })?
            }
            Task::Atomic(request) => {
                // The engine's lock makes this atomic against every stream (RFC 7306 §5.3).
                let refuse = |code| about(code).with_atomic(request.stag, request.offset);
                let (buffer, start) = word(regions, scope, request).map_err(refuse)?;
                let mut bytes = [0; 8];
                buffer.load(start, &mut bytes).map_err(|Unmapped| refuse(Code::SOURCE_STAG))?;
                let old = u64::from_ne_bytes(bytes);
                let new = request.atomic.apply(old);
                if new != old {
                    buffer
                        .store(start, new.to_ne_bytes()[..].into())
                        .map_err(|Unmapped| refuse(Code::SOURCE_STAG))?;
                }
                segmenter.payload_bytes += bytes.len() as u64;
                *task = Task::Answer(AtomicResponse { id: request.id, old });
                return self.send(lower, segmenter, regions, scope);
            }
            Task::Confirm(_) => return Ok(self.send_confirmations(lower, segmenter)),
            Task::Answer(answer) => {
                segmenter.send_body(lower, Opcode::AtomicResponse, &answer.to_bytes())
            }
        };
        if went {
            self.owed.pop_front();
        }
        Ok(went)
    }
}

#[inline]
fn source(
    regions: &mut RegionTable,
    scope: Scope,
    read: ReadRequest,
) -> Result<(&mut Buffer, usize), Code> {
    let span = Span { stag: read.source_stag, offset: read.source_offset, len: read.len.into() };
    regions.locate(scope, span, Access::REMOTE_READ).map_err(protection_code)
}

fn word(
    regions: &mut RegionTable,
    scope: Scope,
    atomic: AtomicRequest,
) -> Result<(&mut Buffer, usize), Code> {
    let span = Span { stag: atomic.stag, offset: atomic.offset, len: 8 };
    let (buffer, start) =
        regions.locate(scope, span, Access::REMOTE_ATOMIC).map_err(protection_code)?;
    // It is the address that must be aligned, not the tagged offset (RFC 7306 §5.1).
    if buffer.is_aligned(start, 8) { Ok((buffer, start)) } else { Err(Code::MALFORMED) }
}

fn protection_code(denied: Denied) -> Code {
    match denied {
        Denied::Unknown => Code::SOURCE_STAG,
        Denied::Foreign => Code::SOURCE_STREAM,
        Denied::Rights => Code::SOURCE_RIGHTS,
        Denied::Bounds => Code::SOURCE_BOUNDS,
        Denied::Wrap => Code::SOURCE_WRAP,
    }
}
