//! The last steps of a connection whose queue pair has let go of it.

use super::connection::Step;
use crate::Terminate;
use crate::ddp::segmenter::Segmenter;
use crate::lower::{Input, LowerLayer};
use crate::stream::StreamStatus;
use crate::wire::segment::Opcode;

/// Closes gracefully, and reads on until the peer does too: a reset could overtake the Terminate,
/// the rejection or the data that is still queued (RFC 5040 §6.2.1).
pub(crate) struct Linger {
    farewell: Option<Terminate>,
}

impl Linger {
    pub(crate) fn new(farewell: Option<Terminate>) -> Self {
        Self { farewell }
    }

    pub(crate) fn drive(&mut self, lower: &mut impl LowerLayer) -> Step {
        if lower.status() != StreamStatus::Open {
            return Step::Ended(None);
        }
        // It is the only message of its queue, so a fresh segmenter numbers it rightly.
        let mut segmenter = Segmenter::new();
        segmenter.share = 1;
        self.farewell
            .take_if(|last| segmenter.send_body(lower, Opcode::Terminate, last.as_bytes()));
        if self.farewell.is_none() {
            lower.shutdown();
        }
        match lower.discard() {
            Input::Paused => Step::Again,
            Input::Closed if self.is_drained(lower) => Step::Ended(None),
            _ => Step::Wait,
        }
    }

    pub(crate) fn is_drained(&self, lower: &impl LowerLayer) -> bool {
        self.farewell.is_none() && lower.is_drained()
    }
}
