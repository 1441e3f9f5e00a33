//! What `placewire-verbs` needs beyond the promised API. It may change in any release.

pub use placewire_nic::host::{NextHopProbe, watch_addresses};

pub use crate::endpoint::PostedWindow;
pub use crate::memory::Guard;
