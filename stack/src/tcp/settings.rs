//! What the owner of a TCP chooses, and what it is told.

use std::time::Duration;

use super::timing::LINUX_TIMEOUT;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// For connecting, and for a peer that stops answering, idle or not.
    pub timeout: Duration,
    /// An open connection waits as long as a socket would. The timeout still paces its probes.
    pub outlasts_timeout: bool,
    /// How much a flow buffers in each direction. It is brought within 128 KiB and 256 MiB.
    pub buffer_size: usize,
    pub max_flows: usize,
    /// The kernel makes the handshakes, and answers what belongs to no flow.
    pub takes_over: bool,
}

impl Settings {
    /// How long bytes may go unanswered.
    pub(crate) fn stall_timeout(&self) -> Duration {
        if self.outlasts_timeout { self.timeout.max(LINUX_TIMEOUT) } else { self.timeout }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            outlasts_timeout: false,
            buffer_size: 1 << 20,
            max_flows: 16_384,
            takes_over: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    /// Frames dropped for a wrong checksum.
    pub bad_checksums: u64,
    /// Segments accepted with the checksum that a kernel on a virtual link leaves unfinished.
    pub skipped_checksums: u64,
    /// Segments sent again.
    pub retransmissions: u64,
    /// Expiries of a retransmission timer.
    pub timeouts: u64,
    /// SYNs that found the backlog full.
    pub syn_cookies: u64,
}
