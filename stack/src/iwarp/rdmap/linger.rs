//! The last steps of a connection whose queue pair has let go of it.

use placewire_sys::Time;

use super::Step;
use crate::Terminate;
use crate::iwarp::ddp::segmenter::Segmenter;
use crate::iwarp::lower::{Input, LowerLayer};
use crate::iwarp::wire::segment::Opcode;
use crate::stream::StreamStatus;

/// Closes gracefully, and reads on until the peer does too: a reset could overtake the Terminate,
/// the rejection or the data that is still queued (RFC 5040 §6.2.1).
pub(crate) struct Linger {
    terminate_message: Option<Terminate>,
    /// Until when the FIN waits, unless the peer closes first.
    fin_at: Option<Time>,
}

impl Linger {
    pub(crate) fn new(terminate_message: Option<Terminate>) -> Self {
        Self { terminate_message, fin_at: None }
    }

    pub(super) fn closing_at(fin_at: Time) -> Self {
        Self { terminate_message: None, fin_at: Some(fin_at) }
    }

    pub(crate) fn deadline(&self) -> Time {
        self.fin_at.unwrap_or(Time::NEVER)
    }

    pub(crate) fn drive(&mut self, lower: &mut impl LowerLayer, now: Time) -> Step {
        if lower.status() != StreamStatus::Open {
            return Step::Ended(None);
        }
        // It is the only message of its queue, so a fresh segmenter numbers it rightly.
        let mut segmenter = Segmenter::new();
        segmenter.share = 1;
        self.terminate_message
            .take_if(|last| segmenter.send_body(lower, Opcode::Terminate, last.as_bytes()));
        self.fin_at.take_if(|fin_at| now >= *fin_at || lower.peer_closed());
        if self.has_said_all() {
            lower.shutdown();
        }
        match lower.discard() {
            Input::Paused => Step::Again,
            Input::Closed if self.is_drained(lower) => Step::Ended(None),
            _ => Step::Wait,
        }
    }

    pub(crate) fn is_drained(&self, lower: &impl LowerLayer) -> bool {
        self.has_said_all() && lower.is_drained()
    }

    fn has_said_all(&self) -> bool {
        self.terminate_message.is_none() && self.fin_at.is_none()
    }
}
