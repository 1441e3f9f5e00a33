//! What the two ends' loops need from the lanes, and how those loops spin.

use placewire::Endpoint;

use crate::failure::{Failure, Result};

/// The lanes of one end of a test.
pub trait Traffic: Send {
    /// Starts this end's turn on a lane: the client's next batch, or the listener's answer to one.
    fn launch(&mut self, lane: usize) -> Result<()>;

    /// Drives the connections once, and appends a lane each time that its turn has come: on the
    /// listener when a batch is in, and on the client when one is known to have arrived. Returns
    /// whether anything was moved.
    fn collect(&mut self, turns: &mut Vec<usize>) -> Result<bool>;

    /// How many bytes were checked, and were wrong.
    fn wrong_bytes(&self) -> u64;

    /// How much work has failed, after [`Traffic::collect`] has.
    fn failures(&mut self) -> u64;
}

pub fn closed_early() -> Failure {
    Failure::new("the peer closed the connection during the test")
}

/// Several round trips' worth, so that a peer on a core of its own never meets a yield.
const POLLS_BEFORE_YIELD: u32 = 512;

/// Counts empty polls, and makes way for a peer that shares our core.
#[derive(Default)]
pub struct Spinner {
    empty_polls: u32,
}

pub enum Spin {
    /// Poll again at once.
    Again,
    /// Something moved, and there is time to look at the clock.
    Moved,
    /// Nothing has moved for a while.
    Yielded,
}

impl Spinner {
    #[inline]
    pub fn after_poll(&mut self, endpoint: &Endpoint, moved: bool) -> Spin {
        self.empty_polls += 1;
        if !moved && self.empty_polls < POLLS_BEFORE_YIELD {
            return Spin::Again;
        }
        self.empty_polls = 0;
        // A long message keeps the engine busy, and shows nothing until its end.
        if moved || endpoint.progress() {
            return Spin::Moved;
        }
        std::thread::yield_now();
        Spin::Yielded
    }
}
