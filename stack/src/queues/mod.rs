//! Work, receives and completions, and the queues that hold them.

mod atomic;
mod completion;
mod mailbox;
mod notify;
mod receives;
mod resources;
mod waiters;
mod work;

pub(crate) use atomic::Atomic;
pub use completion::{Completion, Operation};
#[cfg(feature = "tokio")]
pub(crate) use mailbox::Mailbox;
pub use notify::Notify;
pub(crate) use notify::{NotifyQueue, enqueue, queue_for};
pub(crate) use receives::{Receive, ReceiveQueue};
pub use resources::Event;
pub(crate) use resources::{ReceiveSource, Resources};
pub(crate) use waiters::Topic;
#[cfg(feature = "tokio")]
pub(crate) use waiters::Wakeups;
pub(crate) use work::{Action, SendWith};
pub use work::{PostError, Work};
