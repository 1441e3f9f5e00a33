//! The lines for the operator about each disk, of which there are never many.

use std::sync::Arc;
use std::time::Instant;

use crate::disk::{Failure, State};
use crate::scsi::BLOCK;
use crate::timing::DISK_LOG_INTERVAL;

pub(crate) struct Journal {
    state: Arc<State>,
    /// Starts each line, where the disk is one of several.
    prefix: String,
    resizes_told: u64,
    next_error: Instant,
    next_resize: Instant,
}

impl Journal {
    pub(crate) fn new(state: Arc<State>, lun: Option<usize>) -> Self {
        let (prefix, now) =
            (lun.map_or(String::new(), |lun| format!("LUN {lun}: ")), Instant::now());
        Self { state, prefix, resizes_told: 0, next_error: now, next_resize: now }
    }

    pub(crate) fn line(&self, text: impl std::fmt::Display) -> String {
        format!("{}{text}", self.prefix)
    }

    pub(crate) fn of_failure(&mut self, failure: &Failure) -> Option<String> {
        let (message, now) = (failure.message.as_ref()?, Instant::now());
        (failure.is_fatal || now >= self.next_error).then(|| {
            self.next_error = now + DISK_LOG_INTERVAL;
            self.line(message)
        })
    }

    pub(crate) fn of_resize(&mut self, now: Instant) -> Option<String> {
        let resizes = self.state.resizes();
        (resizes != self.resizes_told && now >= self.next_resize).then(|| {
            (self.resizes_told, self.next_resize) = (resizes, now + DISK_LOG_INTERVAL);
            let size = self.state.unit().blocks * BLOCK;
            self.line(format_args!("the disk was resized, and now has {size} bytes"))
        })
    }
}
