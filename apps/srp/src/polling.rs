//! Keeps a thread awake between the frames of a long transfer.

use std::time::Instant;

use placewire::Endpoint;

use crate::timing::{BULK_POLL_INTERVAL, SLEEP_AFTER, YIELD_AFTER};

/// From this many bytes on, a transfer has enough frames to poll for.
const LONG_TRANSFER: usize = 64 << 10;
/// With this much on its way in, a short sleep delays nothing: the frames wait in the ring.
const BULK: usize = 2 << 20;

/// What is on the network.
#[derive(Clone, Copy, Default)]
pub(crate) struct Transfers {
    longest: usize,
    incoming: usize,
    outgoing: usize,
}

impl Transfers {
    pub(crate) fn add(&mut self, len: usize, is_incoming: bool) {
        self.longest = self.longest.max(len);
        *(if is_incoming { &mut self.incoming } else { &mut self.outgoing }) += len;
    }
}

/// A receiver that sleeps whenever it has caught up is woken for nearly every frame. Whoever
/// delivers the frame pays for that, and on veth it is the sender.
pub(crate) struct Polling {
    active_at: Instant,
}

impl Polling {
    pub(crate) fn start() -> Self {
        Self { active_at: Instant::now() }
    }

    /// Drives the connections once. False if it is time to sleep: no transfer is long, or all have
    /// been silent for a while.
    pub(crate) fn keep_polling(&mut self, endpoint: &Endpoint, transfers: Transfers) -> bool {
        if transfers.longest < LONG_TRANSFER {
            return false;
        }
        if endpoint.progress() {
            *self = Self::start();
            return true;
        }
        let silence = self.active_at.elapsed();
        if silence >= SLEEP_AFTER {
            return false;
        }
        if transfers.incoming >= BULK && transfers.outgoing == 0 {
            // No frame wakes this sleep, and it leaves the core to the disk's threads.
            std::thread::sleep(BULK_POLL_INTERVAL);
        } else if silence >= YIELD_AFTER {
            std::thread::yield_now();
        }
        true
    }
}
