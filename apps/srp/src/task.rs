//! A request, from its arrival until its response has gone.

use placewire::MemoryRegion;

use crate::limits::{MAX_DISKS, MAX_TRANSFER};
use crate::pool::Pool;
use crate::scsi::{Action, Sense, Verb};
use crate::wire::{Command, DESCRIPTOR_LEN, Data, Lengths};

/// A bit for each of the target's disks.
pub(crate) type DiskSet = u64;
const _: () = assert!(MAX_DISKS <= DiskSet::BITS as usize);

/// The memory of the work request for one range, rounded up.
pub(crate) const RANGE_COST: usize = 256;

/// What UNMAP counts for, since its ranges are not known before it runs.
const UNMAP_COST: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// For room in the channel's budget.
    Waiting,
    FetchingTable,
    FetchingData,
    AtDisk,
    /// Task management, which gets this response code once the aborted tasks have stopped.
    Managing(u8),
    Responding,
}

/// How an aborted task ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abort {
    Silently,
    /// With TASK ABORTED, so that an initiator that still waits for it tries again at once.
    WithStatus,
}

pub(crate) struct Task {
    pub(crate) tag: u64,
    pub(crate) stage: Stage,
    /// Its disk's place in the target's list, unless it names no logical unit.
    pub(crate) disk: Option<usize>,
    pub(crate) cdb: [u8; 16],
    pub(crate) ordered: bool,
    pub(crate) tells_of_resize: bool,
    pub(crate) abort: Option<Abort>,
    pub(crate) action: Result<Action, Sense>,
    /// The initiator's buffer for the direction that the action uses.
    pub(crate) data: Data,
    /// Of data-out and data-in.
    pub(crate) lengths: [Lengths; 2],
    /// What it has taken from the channel's budget.
    pub(crate) charge: usize,
    /// The memory that its posted work uses.
    pub(crate) region: Option<MemoryRegion>,
}

impl Task {
    pub(crate) fn new(tag: u64, disk: Option<usize>, stage: Stage) -> Self {
        Self {
            tag,
            stage,
            disk,
            cdb: [0; 16],
            ordered: false,
            tells_of_resize: false,
            abort: None,
            action: Err(Sense::INVALID_INFORMATION_UNIT),
            data: Data::Spans(Vec::new()),
            lengths: Default::default(),
            charge: 0,
            region: None,
        }
    }

    pub(crate) fn for_command(
        command: Command,
        disk: Option<usize>,
        action: Result<Action, Sense>,
    ) -> Self {
        let Command { tag, ordered, cdb, .. } = command;
        let mut task = Self { ordered, cdb, ..Self::new(tag, disk, Stage::Waiting) };
        let Some((data_out, data_in)) = command.buffers else { return task };
        task.action = action;
        let (taken, given) = match &task.action {
            Ok(Action::Reply(bytes)) => (0, bytes.len()),
            Ok(Action::Access(access)) => (access.data_out(), access.data_in()),
            Err(_) => (0, 0),
        };
        task.lengths = [(&data_out, taken), (&data_in, given)]
            .map(|(data, wanted)| Lengths { offered: data.size(), wanted });
        // Linux ignores an overflow, so it would take part of a transfer for the whole.
        let too_small = task.lengths.iter().any(|lengths| lengths.offered < lengths.wanted);
        if too_small && matches!(task.action, Ok(Action::Access(_))) {
            task.action = Err(Sense::INVALID_INFORMATION_UNIT);
        } else if taken > 0 {
            task.data = data_out;
        } else if given > 0 {
            task.data = data_in;
        }
        task
    }

    /// The most memory that running it holds, or its work for the disk if that is more. Other
    /// channels queue behind that work, of which WRITE SAME asks much with little data.
    pub(crate) fn cost(&self) -> usize {
        let moved = self.lengths.iter().map(|lengths| lengths.wanted).sum();
        let work = match &self.action {
            Ok(Action::Access(access)) if access.verb == Verb::Unmap => UNMAP_COST,
            Ok(Action::Access(access)) => access.len.min(MAX_TRANSFER),
            _ => 0,
        };
        Pool::capacity_for(moved).max(work) + self.data.ranges() * (RANGE_COST + DESCRIPTOR_LEN)
    }

    /// Its disk, as a set.
    pub(crate) fn disks(&self) -> DiskSet {
        self.disk.map_or(0, |disk| 1 << disk)
    }

    /// Whether it has started, and has not been answered.
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.stage, Stage::FetchingTable | Stage::FetchingData | Stage::AtDisk)
    }
}
