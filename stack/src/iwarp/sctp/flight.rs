//! How much of a socket's send buffer one association holds, and may hold.
//!
//! The associations of a one-to-many socket share that buffer, so a stalled peer could fill it.
//! The kernel tells only when an association has nothing outstanding. So each sends one window,
//! and starts the next when it has run dry.

/// The greatest window, as [`cost`]. It keeps the chunks in flight far below the 32,768 that a
/// DDP-SSN can tell apart (RFC 5043 §10).
const MAX_WINDOW: usize = 4 << 20;

/// About what the kernel charges for a chunk: a buffer of the next power of two, and its records.
pub(crate) fn cost(len: usize) -> usize {
    (len + 512).next_power_of_two() + 512
}

/// What has been sent since the association was last known to be dry.
#[derive(Clone, Copy, Default)]
struct Load {
    bytes: usize,
    cost: usize,
}

#[derive(Clone, Copy)]
struct SackRequest {
    chunks: u64,
    load: Load,
    /// No answer to an earlier request can still be waiting in the socket.
    is_fresh: bool,
}

#[derive(Default)]
pub(crate) struct Flight {
    load: Load,
    /// The room that the peer had when the window began.
    pub(crate) peer_window: usize,
    /// The last chunk waits for another to share its packet, so the kernel may be sending nothing.
    pub(crate) is_corked: bool,
    request: Option<SackRequest>,
    /// How often the socket had been read to its end when the last answer came.
    answered_at: Option<u64>,
}

impl Flight {
    /// Whether another chunk may go after those of `lens`. `share` is the most that this
    /// association may have of the send buffer. The first chunk of a window always may, so that
    /// a closed window is probed.
    pub(crate) fn has_room_after(&self, lens: &[usize], share: usize) -> bool {
        let bytes = self.load.bytes + lens.iter().sum::<usize>();
        let cost = self.load.cost + lens.iter().copied().map(cost).sum::<usize>();
        cost == 0 || cost < share.min(MAX_WINDOW) && bytes < self.peer_window
    }

    pub(crate) fn add(&mut self, len: usize) {
        self.load = Load { bytes: self.load.bytes + len, cost: self.load.cost + cost(len) };
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.request.is_some()
    }

    /// The kernel has been asked to tell when it is dry, after taking this many chunks. It repeats
    /// its answer until it is told to stop, so an old one may wait unless the socket has been read
    /// to its end since. `emptied` is how often that has happened.
    pub(crate) fn ask(&mut self, chunks: u64, emptied: u64) {
        let is_fresh = self.answered_at.is_none_or(|answered_at| emptied > answered_at);
        self.request = Some(SackRequest { chunks, load: self.load, is_fresh });
    }

    /// Takes in an answer, when the kernel has taken `taken` chunks. `is_quiet` says that none is
    /// on its way now. Returns how many the peer has for certain, or leaves the request open.
    pub(crate) fn answer(&mut self, taken: u64, is_quiet: bool, emptied: u64) -> Option<u64> {
        let (chunks, load) = match self.request? {
            // Chunks that have never left do not count as on their way. But only a cork keeps them
            // back while nothing else is.
            _ if is_quiet && !self.is_corked => (taken, self.load),
            SackRequest { chunks, load, is_fresh: true } => (chunks, load),
            SackRequest { is_fresh: false, .. } => return None,
        };
        self.load = Load { bytes: self.load.bytes - load.bytes, cost: self.load.cost - load.cost };
        (self.request, self.answered_at) = (None, Some(emptied));
        Some(chunks)
    }
}
