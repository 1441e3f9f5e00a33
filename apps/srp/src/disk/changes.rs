//! The bytes that the writing thread has yet to change.

use std::collections::VecDeque;
use std::ops::Range;

use super::job::Job;
use crate::scsi::{Access, BLOCK, Unit, Verb};

/// A change whose connection is lost still reaches the disk. A read must not pass it, or the
/// initiator would see those bytes change later with no write.
#[derive(Default)]
pub(super) struct Changes {
    /// Each after its job's channel and task, oldest first.
    pending: VecDeque<((u64, usize), Range<u64>)>,
}

impl Changes {
    pub(super) fn begin(&mut self, job: &Job, unit: &Unit) {
        let range = if job.access.verb == Verb::Unmap {
            // The disk may have grown by the time that the job runs.
            let unit = Unit { blocks: u64::MAX / BLOCK, ..*unit };
            let listed = unit.unmap_ranges(job.data.as_deref().unwrap_or(&[])).unwrap_or_default();
            let around = |a: Range<u64>, b: Range<u64>| a.start.min(b.start)..a.end.max(b.end);
            listed.into_iter().reduce(around).unwrap_or_default()
        } else {
            range_of(job.access)
        };
        self.pending.push_back(((job.channel, job.task), range));
    }

    pub(super) fn end(&mut self, job: &Job) {
        if let Some(at) = self.pending.iter().position(|(of, _)| *of == (job.channel, job.task)) {
            self.pending.remove(at);
        }
    }

    pub(super) fn overlap(&self, read: Access) -> bool {
        let read = range_of(read);
        self.pending.iter().any(|(_, range)| range.start < read.end && read.start < range.end)
    }
}

fn range_of(access: Access) -> Range<u64> {
    access.offset..access.offset + access.len as u64
}
