//! What a program posts to a send queue.

use std::fmt;

use super::{Atomic, Operation};
use crate::memory::{Access, Binding, BufferStack, Buffers, RegionTable, ScatterList, Scope, Span};
use crate::{Error, Result};

/// One operation for [`QueuePair::post`](crate::QueuePair::post).
///
/// Making it never fails. Posting refuses it as malformed if a modifier does not suit the
/// operation, if the local memory is longer than the remote span, or if an atomic has fewer than 8
/// remote bytes, or local memory of other than 0 or 8.
#[derive(Debug)]
#[must_use]
pub struct Work {
    pub(crate) id: u64,
    pub(crate) action: Action,
    pub(crate) local: ScatterList,
    pub(crate) signalled: bool,
    pub(crate) solicited: bool,
    pub(crate) fenced: bool,
    /// This Send or Write completes when the peer has told that it is placed.
    pub(crate) confirmed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Send(SendWith),
    Write {
        remote: Span,
        immediate: Option<u64>,
    },
    Read {
        remote: Span,
    },
    Immediate(u64),
    Atomic {
        remote: Span,
        atomic: Atomic,
    },
    Invalidate(u32),
    Bind(Binding),
    Unsupported(&'static str),
    /// Tells the peer how often a Send may find no receive.
    RnrRetry(u8),
    /// Ends the connection, once all work before it has completed.
    Fail(&'static str),
}

/// The word that a Send's header carries.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SendWith {
    Nothing,
    Invalidate(u32),
    Immediate(u32),
}

impl Work {
    #[inline]
    pub(crate) fn new(action: Action, local: ScatterList) -> Self {
        let (solicited, fenced, confirmed) = (false, false, false);
        Self { id: 0, action, local, signalled: true, solicited, fenced, confirmed }
    }

    /// Sends `local` into the peer's next posted receive.
    #[inline]
    pub fn send(local: impl Into<ScatterList>) -> Self {
        Self::new(Action::Send(SendWith::Nothing), local.into())
    }

    /// Writes `local` to the start of `remote`. The peer's program is not told.
    #[inline]
    pub fn write(local: impl Into<ScatterList>, remote: Span) -> Self {
        Self::new(Action::Write { remote, immediate: None }, local.into())
    }

    /// Fills `local` from the start of `remote`. `local` needs no remote right.
    #[inline]
    pub fn read(local: impl Into<ScatterList>, remote: Span) -> Self {
        Self::new(Action::Read { remote }, local.into())
    }

    /// Delivers 8 bytes in the completion of the peer's next posted receive (RFC 7306 §6).
    pub fn immediate(value: u64) -> Self {
        Self::new(Action::Immediate(value), ScatterList::default())
    }

    /// Adds to the 8-byte aligned word at the start of `remote`. The word's old value comes in
    /// [`Completion::value`](crate::Completion::value), and in `local` unless that is `()`.
    ///
    /// The peer terminates the connection if the word's address in its memory is not aligned.
    pub fn fetch_add(local: impl Into<ScatterList>, remote: Span, add: u64) -> Self {
        let atomic = Atomic::FetchAdd { add, field_tops: 0 };
        Self::new(Action::Atomic { remote, atomic }, local.into())
    }

    /// Stores `swap` in the word at the start of `remote` if it holds `compare`. The old value
    /// comes back as for [`Work::fetch_add`].
    pub fn compare_swap(
        local: impl Into<ScatterList>,
        remote: Span,
        compare: u64,
        swap: u64,
    ) -> Self {
        let atomic = Atomic::CompareSwap { compare, compare_mask: !0, swap, swap_mask: !0 };
        Self::new(Action::Atomic { remote, atomic }, local.into())
    }

    /// Invalidates a local STag, after the work before it has gone out. One that is not valid for
    /// this queue pair by then terminates the connection, with
    /// [`LocalProtection`](crate::ErrorKind::LocalProtection).
    pub fn invalidate(stag: u32) -> Self {
        Self::new(Action::Invalidate(stag), ScatterList::default())
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn refused(why: &'static str, local: ScatterList) -> Self {
        Self::new(Action::Unsupported(why), local)
    }

    pub(crate) fn bind(binding: Binding) -> Self {
        Self::new(Action::Bind(binding), ScatterList::default())
    }

    /// Sets the number that the completion carries. The default is 0.
    #[inline]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// With `false`, success gives no completion, and the buffers return with the queue's next.
    #[inline]
    pub fn signalled(mut self, signalled: bool) -> Self {
        self.signalled = signalled;
        self
    }

    /// Marks a Send or immediate data as a solicited event, which wakes a peer that waits with
    /// [`Notify::Solicited`](crate::Notify::Solicited).
    #[inline]
    pub fn solicited(mut self, solicited: bool) -> Self {
        self.solicited = solicited;
        self
    }

    /// Holds this work back until all earlier Reads and atomics have completed.
    #[inline]
    pub fn fenced(mut self, fenced: bool) -> Self {
        self.fenced = fenced;
        self
    }

    /// Makes a Send invalidate one of the peer's STags as it is delivered. A placewire peer
    /// terminates the connection unless that STag has a remote right, no windows, and is open to
    /// this connection alone.
    pub fn with_invalidate(mut self, stag: u32) -> Self {
        match &mut self.action {
            Action::Send(with) => *with = SendWith::Invalidate(stag),
            other => *other = Action::Unsupported("only a Send can invalidate the peer's STag"),
        }
        self
    }

    /// Follows a Write with [`Work::immediate`]. iWARP has no Send with immediate data.
    pub fn with_immediate(mut self, value: u64) -> Self {
        match &mut self.action {
            Action::Write { immediate, .. } => *immediate = Some(value),
            other => *other = Action::Unsupported("on iWARP only a Write can carry immediate data"),
        }
        self
    }

    /// Makes [`Work::fetch_add`] add field by field: each set bit is the top of a field, and
    /// carries nothing into the next (RFC 7306 §5.1.1).
    pub fn with_add_mask(mut self, mask: u64) -> Self {
        match &mut self.action {
            Action::Atomic { atomic: Atomic::FetchAdd { field_tops, .. }, .. } => {
                *field_tops = mask
            }
            other => *other = Action::Unsupported("only FetchAdd takes an add mask"),
        }
        self
    }

    /// Limits [`Work::compare_swap`] to comparing, and to replacing, the bits that are set in the
    /// two masks (RFC 7306 §5.1.2).
    pub fn with_swap_masks(mut self, compare: u64, swap: u64) -> Self {
        match &mut self.action {
            Action::Atomic {
                atomic: Atomic::CompareSwap { compare_mask, swap_mask, .. }, ..
            } => {
                (*compare_mask, *swap_mask) = (compare, swap);
            }
            other => *other = Action::Unsupported("only CmpSwap takes compare and swap masks"),
        }
        self
    }

    /// Whether the peer has to answer before it completes.
    #[inline]
    pub(crate) fn awaits_response(&self) -> bool {
        self.confirmed || self.fetches()
    }

    #[inline]
    pub(crate) fn fetches(&self) -> bool {
        matches!(self.action, Action::Read { .. } | Action::Atomic { .. })
    }

    #[inline]
    pub(crate) fn operation(&self) -> Operation {
        match self.action {
            Action::Send(_) | Action::Unsupported(_) | Action::RnrRetry(_) | Action::Fail(_) => {
                Operation::Send
            }
            Action::Write { .. } => Operation::Write,
            Action::Read { .. } => Operation::Read,
            Action::Immediate(_) => Operation::Immediate,
            Action::Atomic { atomic: Atomic::FetchAdd { .. }, .. } => Operation::FetchAdd,
            Action::Atomic { .. } => Operation::CompareSwap,
            Action::Invalidate(_) => Operation::Invalidate,
            Action::Bind(_) => Operation::Bind,
        }
    }

    #[inline]
    pub(crate) fn check(&mut self, regions: &mut RegionTable, scope: Scope) -> Result<()> {
        let rights = if self.fetches() { Access::LOCAL_WRITE } else { Access::NONE };
        self.local.check(regions, scope, rights)?;
        let len = self.local.len() as u64;
        match self.action {
            Action::Unsupported(why) => Err(Error::invalid(why)),
            Action::Bind(binding) => regions.check_binding(binding),
            Action::Write { remote, .. } | Action::Read { remote } if len > remote.len => Err(
                Error::invalid(format!("{len} bytes do not fit a remote span of {}", remote.len)),
            ),
            Action::Atomic { remote, .. } if remote.len < 8 || !matches!(len, 0 | 8) => {
                Err(Error::invalid("an atomic needs 8 remote bytes, and 8 local ones or none"))
            }
            Action::Send(_) | Action::Immediate(_) | Action::Write { immediate: Some(_), .. } => {
                Ok(())
            }
            _ if self.solicited => {
                Err(Error::invalid("only a Send or immediate data can be solicited"))
            }
            _ => Ok(()),
        }
    }

    /// Gives the work up, and returns its buffers.
    pub fn into_buffers(mut self) -> Buffers {
        let mut returned = BufferStack::default();
        self.local.give_back(&mut returned);
        returned.take()
    }

    pub(crate) fn refuse(self, error: Error) -> PostError {
        PostError::new(error, self.local)
    }
}

/// A refusal, or the failure of an awaited operation, that gives back the buffers that were offered. It
/// converts to [`Error`] and to [`std::io::Error`].
#[derive(Debug)]
pub struct PostError {
    error: Error,
    buffers: Buffers,
}

impl PostError {
    pub(crate) fn new(error: Error, mut refused: ScatterList) -> Self {
        let mut returned = BufferStack::default();
        refused.give_back(&mut returned);
        Self { error, buffers: returned.take() }
    }

    /// Why it was refused.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffers that were offered. After a refusal they are untouched.
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }
}

#[cfg(feature = "tokio")]
impl super::Completion {
    #[inline]
    pub(crate) fn into_result(mut self) -> Result<Self, PostError> {
        match self.error.take() {
            Some(error) => Err(PostError { error, buffers: self.buffers }),
            None => Ok(self),
        }
    }
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for PostError {}

impl From<PostError> for Error {
    fn from(refusal: PostError) -> Self {
        refusal.error
    }
}

impl From<PostError> for std::io::Error {
    fn from(refusal: PostError) -> Self {
        refusal.error.into()
    }
}
