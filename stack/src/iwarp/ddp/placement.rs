//! The checks that a segment passes before a byte of it is placed (RFC 5041 §7.1).

use arrayvec::ArrayVec;

use crate::iwarp::wire::bodies::MAX_BODY;
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::Opcode;
use crate::memory::{Access, CopyOnly, Denied, RegionTable, Scope, Span, Unmapped};

/// Places a Write's segment. An empty one is not checked (RFC 5041 §5.2).
#[inline]
pub(crate) fn place_tagged(
    regions: &mut RegionTable,
    scope: Scope,
    (stag, offset): (u32, u64),
    payload: CopyOnly<'_>,
) -> Result<(), Code> {
    if payload.is_empty() {
        return Ok(());
    }
    let span = Span { stag, offset, len: payload.len() as u64 };
    let located = regions.locate(scope, span, Access::REMOTE_WRITE);
    let (buffer, start) = located.map_err(|denied| match denied {
        // DDP has no code for a missing right.
        Denied::Unknown | Denied::Rights => Code::SINK_STAG,
        Denied::Foreign => Code::SINK_STREAM,
        Denied::Bounds => Code::SINK_BOUNDS,
        Denied::Wrap => Code::SINK_WRAP,
    })?;
    buffer.store(start, payload).map_err(|Unmapped| Code::SINK_STAG)
}

/// Checks an untagged segment against a buffer of `capacity` bytes.
#[inline]
pub(crate) fn check_untagged(offset: usize, len: usize, capacity: usize) -> Result<(), Code> {
    if offset > capacity {
        Err(Code::INVALID_OFFSET)
    } else if len > capacity - offset {
        Err(Code::TOO_LONG)
    } else {
        Ok(())
    }
}

/// The receiving side of one untagged queue. Messages come in order (RFC 5041 §5.3), though the
/// segments of each need not.
pub(crate) struct UntaggedQueue {
    expected_msn: u32,
    /// The opcode of the message that has begun.
    begun: Option<Opcode>,
    /// The buffer for a message that RDMAP itself reads.
    body: [u8; MAX_BODY],
}

impl Default for UntaggedQueue {
    fn default() -> Self {
        Self { expected_msn: 1, begun: None, body: [0; MAX_BODY] }
    }
}

impl UntaggedQueue {
    #[inline]
    pub(crate) fn check(&self, opcode: Opcode, msn: u32) -> Result<(), Code> {
        if msn != self.expected_msn {
            Err(Code::INVALID_MSN)
        } else if self.begun.is_some_and(|begun| begun != opcode) {
            Err(Code::UNEXPECTED_OPCODE)
        } else {
            Ok(())
        }
    }

    /// Notes that a segment was taken.
    #[inline]
    pub(crate) fn advance(&mut self, opcode: Opcode, last: bool) {
        self.begun = (!last).then_some(opcode);
        self.expected_msn = self.expected_msn.wrapping_add(last.into());
    }

    pub(crate) fn is_between_messages(&self) -> bool {
        self.begun.is_none()
    }

    /// Places a segment of a fixed-size body, and returns the body after its last.
    pub(crate) fn assemble(
        &mut self,
        offset: usize,
        payload: &[u8],
        last: bool,
    ) -> Result<Option<ArrayVec<u8, MAX_BODY>>, Code> {
        if offset > MAX_BODY {
            return Err(Code::INVALID_OFFSET);
        }
        let end = offset + payload.len();
        self.body.get_mut(offset..end).ok_or(Code::MALFORMED)?.copy_from_slice(payload);
        Ok(last.then(|| {
            let mut body = ArrayVec::from(std::mem::replace(&mut self.body, [0; MAX_BODY]));
            body.truncate(end);
            body
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_expected_msn_wraps_to_0() {
        let mut queue = UntaggedQueue { expected_msn: u32::MAX, ..UntaggedQueue::default() };
        queue.advance(Opcode::Send, true);
        assert_eq!(queue.check(Opcode::Send, 0), Ok(()));
        assert_eq!(queue.check(Opcode::Send, 1), Err(Code::INVALID_MSN));
    }
}
