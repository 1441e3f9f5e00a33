//! What a program learns when work ends.

use crate::{Buffers, Error, Result};

/// What a completion is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// [`Work::send`](crate::Work::send).
    Send,
    /// [`Work::write`](crate::Work::write), with or without immediate data.
    Write,
    /// [`Work::read`](crate::Work::read).
    Read,
    /// [`Work::immediate`](crate::Work::immediate).
    Immediate,
    /// [`Work::fetch_add`](crate::Work::fetch_add).
    FetchAdd,
    /// [`Work::compare_swap`](crate::Work::compare_swap).
    CompareSwap,
    /// [`Work::invalidate`](crate::Work::invalidate).
    Invalidate,
    /// The binding of a window, which only `placewire-verbs` posts.
    #[doc(hidden)]
    Bind,
    /// A receive that a Send filled, or one that failed.
    Receive,
    /// A receive that immediate data used up. Its memory is untouched.
    ReceiveImmediate,
}

/// The end of one piece of work. Each queue's completions come in the order of posting.
///
/// A Send or Write completes once it would arrive even if this process died. That does not say
/// that the peer has placed it. The completion of a later Read, even an empty one, does.
#[derive(Debug)]
pub struct Completion {
    pub(crate) id: u64,
    pub(crate) queue_pair: u64,
    pub(crate) operation: Operation,
    pub(crate) error: Option<Error>,
    pub(crate) len: u32,
    pub(crate) value: Option<u64>,
    pub(crate) invalidated: Option<u32>,
    pub(crate) solicited: bool,
    pub(crate) timestamp: u64,
    pub(crate) buffers: Buffers,
}

impl Completion {
    #[inline]
    pub(crate) fn new(id: u64, queue_pair: u64, operation: Operation, buffers: Buffers) -> Self {
        let (error, value, invalidated) = (None, None, None);
        Self {
            id,
            queue_pair,
            operation,
            error,
            len: 0,
            value,
            invalidated,
            solicited: false,
            timestamp: 0,
            buffers,
        }
    }

    /// The number that the work was posted with.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The [id](crate::QueuePair::id) of the queue pair that did the work.
    pub fn queue_pair(&self) -> u64 {
        self.queue_pair
    }

    /// What the work was.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// Whether the work succeeded.
    ///
    /// # Errors
    ///
    /// The fault, for the work that is known to have caused it. All other work of a connection
    /// that has ended gives [`Flushed`](crate::ErrorKind::Flushed).
    #[inline]
    pub fn result(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// The length of the message. For [`Operation::ReceiveImmediate`], that of the Write just
    /// before it, or 0 if the message before it was no Write.
    pub fn byte_len(&self) -> usize {
        self.len as usize
    }

    /// The immediate data that was received, or the value that an atomic found.
    pub fn value(&self) -> Option<u64> {
        self.value
    }

    /// The local STag that the received Send invalidated.
    pub fn invalidated(&self) -> Option<u32> {
        self.invalidated
    }

    /// Whether the peer marked the received message as a solicited event.
    pub fn is_solicited(&self) -> bool {
        self.solicited
    }

    /// The buffers of any unsignalled work before this, and then its own. Each keeps the length
    /// that it was posted with. They come back after a failure too.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }
}
