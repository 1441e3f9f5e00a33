//! Cuts outgoing messages into segments, one message at a time (RFC 5041 §5.2, §5.3).

use crate::iwarp::lower::LowerLayer;
use crate::iwarp::wire::segment::{Header, Opcode, Queue, Target, UNTAGGED_LEN};
use crate::memory::Loan;
use crate::memory::sums::RunningCrc;

/// What a segment costs of a connection's share beyond its bytes, so that empty ones count too.
pub(crate) const SEGMENT_COST: usize = 64;

/// Programs spin on a message's last word, so it has to be placed in one piece.
const LAST_WORD: usize = size_of::<u64>();

/// With no more segments left than this, copying is as quick as lending.
const FEWEST_LENT: usize = 3;

/// An outgoing message, apart from its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Message {
    opcode: Opcode,
    stag: u32,
    offset: u64,
    len: usize,
    confirm: bool,
}

impl Message {
    #[inline]
    pub(crate) fn tagged(opcode: Opcode, stag: u32, offset: u64, len: usize) -> Self {
        Self { opcode, stag, offset, len, confirm: false }
    }

    #[inline]
    pub(crate) fn untagged(opcode: Opcode, invalidate: u32, len: usize) -> Self {
        Self { opcode, stag: invalidate, offset: 0, len, confirm: false }
    }

    #[inline]
    pub(crate) fn confirm(self, confirm: bool) -> Self {
        Self { confirm, ..self }
    }

    #[inline]
    fn header(self, last: bool, target: Target) -> Header {
        Header { opcode: self.opcode, last, confirm: self.confirm, target }
    }
}

pub(crate) struct Segmenter {
    next_msn: [u32; Queue::COUNT],
    /// How much of the current message has gone.
    sent: usize,
    has_sent: bool,
    /// How much more this connection may send before the others get a turn.
    pub(crate) share: usize,
    /// The current message has to wait until more of its file is in memory.
    pub(crate) awaits_pages: bool,
    pub(crate) payload_bytes: u64,
}

impl Segmenter {
    pub(crate) fn new() -> Self {
        Self {
            next_msn: [1; Queue::COUNT],
            sent: 0,
            has_sent: false,
            share: 0,
            awaits_pages: false,
            payload_bytes: 0,
        }
    }

    /// How much of the current message has gone. No other may start unless this is 0.
    pub(crate) fn sent(&self) -> usize {
        self.sent
    }

    pub(crate) fn has_sent(&self) -> bool {
        self.has_sent
    }

    /// The MSN that the next message of `queue` gets.
    pub(crate) fn next_msn(&self, queue: Queue) -> u32 {
        self.next_msn[queue as usize]
    }

    /// Sends more of `message`, whose bytes from a given offset `fill` writes. True once its last
    /// segment has gone; until then, call again with the same message.
    #[inline]
    pub(crate) fn send<E>(
        &mut self,
        lower: &mut impl LowerLayer,
        message: Message,
        mut fill: impl FnMut(usize, &mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.send_from(
            lower,
            message,
            &mut fill,
            |fill, at, out, crc| fill(at, out, crc),
            |_, _, _| None,
        )
    }

    /// As [`Segmenter::send`], but the middle of a long message is lent if both sides can. `lend`
    /// gets an offset, the length of a segment's payload, and the most segments.
    #[inline(always)]
    pub(crate) fn send_from<S, E>(
        &mut self,
        lower: &mut impl LowerLayer,
        message: Message,
        source: &mut S,
        fill: impl Fn(&mut S, usize, &mut [u8], &mut RunningCrc) -> Result<(), E>,
        lend: impl Fn(&mut S, usize, (usize, usize)) -> Option<Loan>,
    ) -> Result<bool, E> {
        while self.share > 0 {
            let target = self.target(message);
            let wanted = target.header_len() + message.len - self.sent;
            let len = match lower.segment_limit(wanted) {
                limit if wanted <= limit => wanted,
                limit => limit.min(wanted - LAST_WORD),
            };
            let header = message.header(len == wanted, target);
            if wanted > FEWEST_LENT * len
                && let piece_len = len - target.header_len()
                && let most @ 1.. =
                    lower.loan_room(len).min((message.len - self.sent - LAST_WORD) / piece_len)
                && let Some(loan) = lend(source, self.sent, (piece_len, most))
            {
                let mut bytes = [0; UNTAGGED_LEN];
                header.emit(&mut bytes);
                (self.sent, self.share) =
                    (self.sent + loan.len(), self.share.saturating_sub(loan.len()));
                lower.borrow(&bytes[..target.header_len()], piece_len, loan);
                continue;
            }
            if !self
                .send_segment(lower, header, len, &mut |at, out, crc| fill(source, at, out, crc))?
            {
                break;
            }
            if header.last {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Sends `message` if it makes a single segment that there is room for, and `fill` succeeds.
    #[inline]
    pub(crate) fn send_whole<E>(
        &mut self,
        lower: &mut impl LowerLayer,
        message: Message,
        mut fill: impl FnMut(usize, &mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> bool {
        let header = message.header(true, self.target(message));
        let len = header.target.header_len() + message.len;
        len <= lower.segment_limit(len)
            && self.send_segment(lower, header, len, &mut fill).unwrap_or(false)
    }

    #[inline]
    fn target(&self, Message { opcode, stag, offset, .. }: Message) -> Target {
        let offset = offset.wrapping_add(self.sent as u64);
        match opcode.queue() {
            None => Target::Tagged { stag, offset },
            Some(queue) => Target::Untagged {
                invalidate: stag,
                msn: self.next_msn(queue),
                offset: offset as u32,
            },
        }
    }

    #[inline(always)]
    fn send_segment<E>(
        &mut self,
        lower: &mut impl LowerLayer,
        header: Header,
        len: usize,
        fill: &mut impl FnMut(usize, &mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<bool, E> {
        let header_len = header.target.header_len();
        let went = lower.send(len, |segment, crc| {
            header.emit(segment);
            crc.add(&segment[..header_len]);
            fill(self.sent, &mut segment[header_len..], crc)
        })?;
        if went {
            self.share = self.share.saturating_sub(len + SEGMENT_COST);
            self.sent += len - header_len;
            if header.last {
                self.finish(header.opcode);
            }
        }
        Ok(went)
    }

    /// Sends an untagged message of a few bytes, which always makes a single segment.
    #[inline]
    pub(crate) fn send_body(
        &mut self,
        lower: &mut impl LowerLayer,
        opcode: Opcode,
        body: &[u8],
    ) -> bool {
        self.send_bytes(lower, Message::untagged(opcode, 0, body.len()), body)
    }

    /// As [`Segmenter::send_body`], for a message of the length of `body`.
    #[inline]
    pub(crate) fn send_bytes(
        &mut self,
        lower: &mut impl LowerLayer,
        message: Message,
        body: &[u8],
    ) -> bool {
        let Ok(went) = self.send(lower, message, |_, out, _| {
            out.copy_from_slice(body);
            Ok::<_, std::convert::Infallible>(())
        });
        went
    }

    #[inline]
    fn finish(&mut self, opcode: Opcode) {
        if opcode.carries_payload() {
            self.payload_bytes += self.sent as u64;
        }
        (self.sent, self.has_sent) = (0, true);
        if let Some(queue) = opcode.queue() {
            self.next_msn[queue as usize] = self.next_msn(queue).wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_msn_wraps_to_0() {
        let mut segmenter = Segmenter { next_msn: [u32::MAX; Queue::COUNT], ..Segmenter::new() };
        segmenter.finish(Opcode::Send);
        assert_eq!(segmenter.next_msn(Queue::Send), 0);
        assert_eq!(segmenter.next_msn(Queue::Request), u32::MAX);
    }
}
