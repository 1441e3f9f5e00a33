//! How one process asks another for a description of itself.
//!
//! Each answerer listens on an abstract Unix socket, which vanishes with its process. Connecting
//! is the question. The answer is one byte, with a memory file that holds the description, so a
//! slow reader holds nobody up. A refusal has no file.

mod answer;
mod ask;

pub use answer::Server;
pub use ask::{AskError, Reply, ask};

/// A socket's name is this, the process id, a slash and a random number.
const PREFIX: &str = "placewire/stat/";
