//! Work, receives and completions, and the queues that hold them.

mod completion;
mod receives;
mod resources;
mod waiters;
mod work;

pub use completion::{Completion, Operation};
pub(crate) use receives::{Receive, ReceiveQueue, ReceiveSource};
pub use resources::{Event, Notify};
pub(crate) use resources::{Mailbox, Resources, enqueue, queue_for};
pub(crate) use waiters::Topic;
#[cfg(feature = "tokio")]
pub(crate) use waiters::Wakeups;
pub(crate) use work::Action;
pub use work::{PostError, Work};
