//! The disks as one channel sees them: their numbers, their resizes and their counts.

use std::ops::Range;
use std::sync::Arc;

use crate::attention::Attention;
use crate::disk::{Disks, State};
use crate::scsi::{self, Action, Sense, Verb};
use crate::task::Task;
use crate::wire::{Command, Status};

pub(crate) struct Units {
    /// The places in the target's list of the logical units from 0 on.
    named: Range<usize>,
    /// Of all the target's disks.
    states: Vec<Arc<State>>,
    attention: Attention,
}

impl Units {
    pub(crate) fn new(named: Range<usize>, disks: &Disks, attention: Attention) -> Self {
        let states = disks.list.iter().map(|disk| Arc::clone(disk.state())).collect();
        Self { named, states, attention }
    }

    /// The place in the target's list of the logical unit `lun`.
    pub(super) fn disk(&self, lun: u64) -> Option<usize> {
        scsi::unit_number(lun, self.named.len()).map(|number| self.named.start + number)
    }

    pub(super) fn task_for(&self, command: Command, disks: &Disks) -> Task {
        let disk = self.disk(command.lun);
        let decode = || {
            let unit = disk.map(|disk| self.states[disk].unit());
            scsi::decode(unit.as_ref(), self.named.len(), &command.cdb)
        };
        let mut action = decode();
        // An access meets the file itself. Any other answer would rest on the size last seen.
        if let Some(disk) = disk.filter(|_| !matches!(action, Ok(Action::Access(_)))) {
            disks.list[disk].measure_cached();
            action = decode();
        }
        Task::for_command(command, disk, action)
    }

    /// Makes the task tell of a resize, if one is due and it can. It has to be answered at once.
    pub(super) fn interrupt(&self, task: &mut Task) {
        let Some(disk) = task.disk else { return };
        let resizes = self.states[disk].resizes();
        if self.attention.is_due(disk, resizes)
            && let Some(action) = scsi::tell_of_resize(&task.cdb, task.action.is_ok())
        {
            (task.action, task.tells_of_resize) = (action, true);
            self.attention.note_told(disk, resizes);
        }
    }

    /// Its response may never arrive, so the initiator has to be told again.
    pub(super) fn note_unanswered(&self, task: &mut Task) {
        if let Some(disk) = task.disk.filter(|_| std::mem::take(&mut task.tells_of_resize)) {
            self.attention.note_told(disk, u64::MAX);
        }
    }

    pub(super) fn count(&self, task: &Task, status: Status) {
        let Some(state) = task.disk.map(|disk| &self.states[disk]) else { return };
        match (status, &task.action) {
            (Status::Managed(_), _) => return,
            (Status::Good, Ok(Action::Access(access))) => match access.verb {
                Verb::Read => state.bytes_read.add(access.len),
                Verb::Write => state.bytes_written.add(access.len),
                _ => {}
            },
            (Status::Check(sense), _) if sense != Sense::CAPACITY_CHANGED => {
                state.errors.add(1);
                state.disk_errors.add(sense.is_of_medium().into());
            }
            _ => {}
        }
        state.commands.add(1);
    }
}
