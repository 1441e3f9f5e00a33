//! How work ends: by the peer's response, by its acknowledgement, or by a flush.

use super::{Entry, Requester, ResponseFault, makes_a_request};
use crate::iwarp::wire::bodies::AtomicResponse;
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::segment::{Opcode, Target};
use crate::memory::CopyOnly;
use crate::queues::{Action, Completion, Resources, Work};
use crate::{Error, Terminate};

impl Requester {
    /// Places a segment of a Read Response, which must match the oldest Read (RFC 5040 §5.2.2).
    #[inline]
    pub(in crate::iwarp::rdmap) fn take_read_response(
        &mut self,
        resources: &mut Resources,
        (stag, offset): (u32, u64),
        payload: CopyOnly<'_>,
        last: bool,
    ) -> Result<(), ResponseFault> {
        self.complete_before_response(resources)?;
        let local = match self.entries.front_mut().filter(|_| self.issued > 0) {
            Some(Entry { work: Work { action: Action::Read { .. }, local, .. }, .. }) => local,
            Some(Entry { work: Work { confirmed: true, .. }, .. })
                if last && payload.is_empty() =>
            {
                self.progress += 1;
                self.complete_answered(resources, None);
                return Ok(());
            }
            _ => return Err(Code::UNEXPECTED_OPCODE.into()),
        };
        self.culprit = Some(0);
        if !payload.is_empty() {
            if stag != self.sink_stag {
                return Err(Code::SINK_STAG.into());
            }
            let end = offset.checked_add(payload.len() as u64).ok_or(Code::SINK_WRAP)?;
            if end > local.len() as u64 {
                return Err(Code::SINK_BOUNDS.into());
            }
            self.response.add(offset as usize..end as usize);
        }
        if last && self.response.prefix() < local.len() {
            return Err(Code::MALFORMED.into());
        }
        local
            .scatter(&mut resources.regions, self.scope, offset as usize, payload)
            .map_err(ResponseFault::Local)?;
        self.culprit = None;
        if last {
            self.progress += local.len() as u64 + 1;
            self.response.clear();
            self.complete_answered(resources, None);
        }
        Ok(())
    }

    pub(in crate::iwarp::rdmap) fn take_atomic_response(
        &mut self,
        resources: &mut Resources,
        response: AtomicResponse,
    ) -> Result<(), ResponseFault> {
        self.complete_before_response(resources)?;
        let oldest =
            self.entries.front_mut().filter(|entry| self.issued > 0 && entry.msn == response.id);
        let Some(Entry { work: Work { action: Action::Atomic { .. }, local, .. }, .. }) = oldest
        else {
            return Err(Code::UNEXPECTED_OPCODE.into());
        };
        self.culprit = Some(0);
        local
            .scatter(&mut resources.regions, self.scope, 0, response.old.to_ne_bytes()[..].into())
            .map_err(ResponseFault::Local)?;
        self.culprit = None;
        self.complete_answered(resources, Some(response.old));
        Ok(())
    }

    /// A response shows that the peer has all that went before its request. The segment that brought
    /// it has acknowledged that too, or else the peer lies, and what is lent must stay so.
    #[inline]
    fn complete_before_response(&mut self, resources: &mut Resources) -> Result<(), Code> {
        while self.outstanding > 0 {
            let Entry { work, mark, has_lent, .. } = &self.entries[0];
            if *has_lent && *mark > self.acknowledged {
                return Err(Code::UNEXPECTED_OPCODE);
            }
            if work.awaits_response() {
                break;
            }
            self.acknowledged = self.acknowledged.max(*mark);
            self.complete_finished(resources);
        }
        Ok(())
    }

    fn complete_answered(&mut self, resources: &mut Resources, value: Option<u64>) {
        self.outstanding -= 1;
        self.requests -= u16::from(makes_a_request(&self.entries[0].work, self.has_extensions));
        self.issued -= 1;
        self.complete_first(resources, value, None);
        self.complete_finished(resources);
    }

    #[inline]
    pub(super) fn complete_finished(&mut self, resources: &mut Resources) {
        let is_done = |entry: &Entry, acknowledged| {
            !entry.work.awaits_response() && entry.mark <= acknowledged
        };
        while self.issued > 0 && is_done(&self.entries[0], self.acknowledged) {
            self.issued -= 1;
            self.culprit = self.culprit.and_then(|index| index.checked_sub(1));
            self.complete_first(resources, None, None);
        }
    }

    #[inline]
    fn complete_first(
        &mut self,
        resources: &mut Resources,
        value: Option<u64>,
        error: Option<&Error>,
    ) {
        let Some(Entry { work, hidden, .. }) = self.entries.front_mut() else { return };
        work.local.give_back(&mut self.unsignalled);
        if *hidden {
            self.hidden -= 1;
        } else if work.signalled || error.is_some() {
            let buffers = self.unsignalled.take();
            let mut completion =
                Completion::new(work.id, self.scope.queue_pair, work.operation(), buffers);
            if error.is_none() {
                completion.len = if value.is_some() { 8 } else { work.local.len() as u32 };
            }
            (completion.value, completion.error) = (value, error.cloned());
            resources.complete(self.completions, completion);
        }
        self.entries.pop_front();
    }

    /// Finds the work that the peer's Terminate is about, among that which awaits a response.
    pub(in crate::iwarp::rdmap) fn blame(&mut self, terminate: Terminate) -> Terminate {
        let mut begun = self.entries.iter().take(self.issued + 1);
        match terminate.culprit() {
            Some((
                Some(Opcode::ReadRequest | Opcode::AtomicRequest),
                Target::Untagged { msn, .. },
            )) => {
                let mut issued = begun.take(self.issued);
                self.culprit =
                    issued.position(|entry| entry.work.awaits_response() && entry.msn == msn);
            }
            // An unsignalled Write has left the queue, so the next that is confirmed tells for it.
            Some((Some(Opcode::Write), Target::Tagged { stag, .. })) => {
                let names = |work: &Work| matches!(work.action, Action::Write { remote, .. } if remote.stag == stag);
                self.culprit = (begun.clone().position(|it| it.work.confirmed && names(&it.work)))
                    .or_else(|| begun.position(|entry| entry.work.confirmed));
            }
            // The peer confirms all that it has placed before it terminates.
            found if found.is_some() || terminate.has_code(Code::PLACEMENT_FAULT) => {
                self.culprit = begun.position(|entry| entry.work.confirmed);
            }
            _ => {}
        }
        match self.culprit.map(|index| self.entries[index].work.action) {
            Some(Action::Atomic { remote, .. }) => {
                terminate.with_atomic(remote.stag, remote.offset)
            }
            _ => terminate,
        }
    }

    /// Takes the oldest work that has lent its memory for the one that has lost it.
    pub(in crate::iwarp::rdmap) fn blame_loan(&mut self) {
        self.culprit = self.entries.iter().position(|entry| entry.has_lent);
    }

    pub(in crate::iwarp::rdmap) fn end_loans(&self) {
        self.entries.iter().for_each(|entry| entry.work.local.end_loans());
    }

    /// Completes all that is left, in order: the culprit with `cause`, the rest with `flushed`.
    pub(in crate::iwarp::rdmap) fn flush(
        &mut self,
        resources: &mut Resources,
        cause: Option<&Error>,
        flushed: &Error,
    ) {
        let culprit = self.culprit.take();
        for index in 0..self.entries.len() {
            let error = cause.filter(|_| culprit == Some(index)).unwrap_or(flushed);
            self.complete_first(resources, None, Some(error));
        }
        (self.issued, self.outstanding, self.ord, self.too_late) = (0, 0, None, None);
        (self.last_mark, self.requests) = (0, 0);
    }

    /// The buffers of unsignalled work that has succeeded.
    pub(in crate::iwarp::rdmap) fn reclaim(&mut self) -> crate::Buffers {
        self.unsignalled.take()
    }
}
