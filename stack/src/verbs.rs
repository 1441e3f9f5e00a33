//! What `placewire-verbs` needs beyond the promised API. It may change in any release.

pub use crate::memory::Guard;
