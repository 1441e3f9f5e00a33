//! Delivers Sends and Immediate Data into posted receives (RFC 5040 §5.3, RFC 7306 §6).

use super::requester::ResponseFault;
use crate::iwarp::ddp::coverage::Coverage;
use crate::iwarp::ddp::placement::check_untagged;
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::Opcode;
use crate::memory::{CopyOnly, Denied, Scope};
use crate::queues::{Operation, Receive, ReceiveSource, Resources};
use crate::{Error, ErrorKind, PostError};

/// One segment of a Send.
pub(super) struct SendSegment<'a> {
    pub(super) opcode: Opcode,
    pub(super) invalidate: u32,
    pub(super) offset: usize,
    pub(super) payload: CopyOnly<'a>,
    pub(super) last: bool,
}

pub(super) struct Inbound {
    scope: Scope,
    completions: usize,
    source: ReceiveSource,
    /// The receive that the current message has claimed.
    claimed: Option<Receive>,
    /// The bytes that the current message has placed.
    placed: Coverage,
    /// The claimed receive is the one that a fault is blamed on.
    at_fault: bool,
    /// A message that is cut off gives its receive back to the shared queue, as a lost datagram would.
    pub(super) takes_datagrams: bool,
    pub(super) receives_used: u64,
}

impl Inbound {
    pub(super) fn new(scope: Scope, completions: usize, source: ReceiveSource) -> Self {
        Self {
            scope,
            completions,
            source,
            claimed: None,
            placed: Coverage::default(),
            at_fault: false,
            takes_datagrams: false,
            receives_used: 0,
        }
    }

    #[inline]
    pub(super) fn post(
        &mut self,
        resources: &mut Resources,
        receive: Receive,
    ) -> Result<(), PostError> {
        let error = match (&mut self.source, resources.admit_work(self.completions)) {
            (ReceiveSource::Own(queue), Ok(())) => {
                return queue.post(&mut resources.regions, self.scope, receive);
            }
            (ReceiveSource::Own(_), Err(full)) => full,
            (ReceiveSource::Shared(_) | ReceiveSource::Mailbox(_), _) => {
                Error::invalid("this queue pair takes its receives from a shared queue")
            }
        };
        Err(PostError::new(error, receive.memory))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn use_mailbox(&mut self) {
        self.source = ReceiveSource::Mailbox(self.completions);
    }

    pub(super) fn shared_queue(&self) -> Option<usize> {
        match self.source {
            ReceiveSource::Own(_) | ReceiveSource::Mailbox(_) => None,
            ReceiveSource::Shared(key) => Some(key),
        }
    }

    #[inline]
    pub(super) fn prefetch_next(&mut self, resources: &mut Resources) {
        self.source.prefetch_next(resources, self.scope);
    }

    #[inline]
    pub(super) fn has_half_a_datagram(&self) -> bool {
        self.takes_datagrams && self.claimed.is_some()
    }

    /// Finds a receive for the current message. False if none is posted.
    #[inline(always)]
    pub(super) fn claim(&mut self, resources: &mut Resources) -> bool {
        if self.claimed.is_none() {
            self.claimed = self.source.take(resources);
            self.receives_used += u64::from(self.claimed.is_some());
        }
        self.claimed.is_some()
    }

    /// Places a segment in the claimed receive.
    #[inline(always)]
    pub(super) fn place(
        &mut self,
        resources: &mut Resources,
        segment: SendSegment<'_>,
    ) -> Result<(), ResponseFault> {
        let SendSegment { opcode, invalidate, offset, payload, last } = segment;
        let memory = &mut self.claimed.as_mut().ok_or(Code::NO_BUFFER)?.memory;
        if let ReceiveSource::Mailbox(key) = self.source {
            let (end, limit) = (offset + payload.len(), resources.mailbox(key).0.max_message);
            if end > limit {
                return Err(ResponseFault::Refused(Code::TOO_LONG, above_the_limit(limit)));
            }
            // A message counts against the inbox by its length.
            if last && end < memory.len() {
                return Err(Code::MALFORMED.into());
            }
            // It grows only by bytes that have come, so a peer cannot claim memory with an offset.
            if offset <= memory.len() {
                memory.grow(end);
            }
        }
        let regions = &mut resources.regions;
        self.at_fault = true;
        check_untagged(offset, payload.len(), memory.len())?;
        // The last segment goes out last (RFC 5041 §4.1), so what is missing now never comes.
        if last && self.placed.prefix() < offset {
            return Err(Code::MALFORMED.into());
        }
        if last {
            self.placed.clear();
        } else {
            self.placed.add(offset..offset + payload.len());
        }
        if opcode.invalidates() {
            regions.check_remote_invalidate(self.scope, invalidate).map_err(
                |denied| match denied {
                    Denied::Unknown => Code::INVALIDATE_UNKNOWN,
                    _ => Code::INVALIDATE_FORBIDDEN,
                },
            )?;
        }
        memory.scatter(regions, self.scope, offset, payload).map_err(ResponseFault::Local)?;
        self.at_fault = false;
        if let Some(receive) = self.claimed.take_if(|_| last) {
            let mut completion = receive.into_completion(self.scope.queue_pair, Operation::Receive);
            completion.len = (offset + payload.len()) as u32;
            completion.solicited = opcode.is_solicited();
            completion.value = opcode.is_send_with_immediate().then_some(invalidate.into());
            if opcode.invalidates() {
                regions.invalidate(invalidate);
                completion.invalidated = Some(invalidate);
            }
            resources.complete(self.completions, completion);
        }
        Ok(())
    }

    /// Uses up the claimed receive for Immediate Data that follows a Write of `written` bytes.
    pub(super) fn deliver_immediate(
        &mut self,
        resources: &mut Resources,
        opcode: Opcode,
        value: u64,
        written: u32,
    ) {
        let Some(receive) = self.claimed.take() else { return };
        let mut completion =
            receive.into_completion(self.scope.queue_pair, Operation::ReceiveImmediate);
        (completion.len, completion.value) = (written, Some(value));
        completion.solicited = opcode.is_solicited();
        resources.complete(self.completions, completion);
    }

    /// Completes all that is left, in order: the culprit with `cause`, the rest with `flushed`.
    pub(super) fn flush(
        &mut self,
        resources: &mut Resources,
        cause: Option<&Error>,
        flushed: &Error,
    ) {
        if let Some(queue) = self.shared_queue().filter(|_| self.takes_datagrams)
            && let Some(receive) = self.claimed.take_if(|_| !self.at_fault)
        {
            resources.shared_receives[queue].posted.push_front(receive);
            self.receives_used -= 1;
        }
        while let Some(receive) = self.claimed.take().or_else(|| self.source.take_own()) {
            let at_fault = std::mem::take(&mut self.at_fault);
            let mut completion = receive.into_completion(self.scope.queue_pair, Operation::Receive);
            completion.error = Some(cause.filter(|_| at_fault).unwrap_or(flushed).clone());
            resources.complete(self.completions, completion);
        }
        if let ReceiveSource::Mailbox(key) = self.source {
            resources.wake_receivers(key);
        }
    }
}

#[cold]
fn above_the_limit(limit: usize) -> Error {
    let text = format!(
        "the peer sent a message above this endpoint's limit of {limit} bytes; raise max_message"
    );
    Error::new(ErrorKind::LimitReached, text)
}
