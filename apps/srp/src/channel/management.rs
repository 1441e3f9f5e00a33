//! Task management. Each function concerns one logical unit, and leaves the others alone.

use super::Channel;
use crate::task::{Abort, DiskSet, Stage, Task};
use crate::wire::{Management, Status};

const ABORT_TASK: u8 = 0x01;
const ABORT_TASK_SET: u8 = 0x02;
const CLEAR_TASK_SET: u8 = 0x04;
const LOGICAL_UNIT_RESET: u8 = 0x08;

const FUNCTION_COMPLETE: u8 = 0x00;
const FUNCTION_NOT_SUPPORTED: u8 = 0x04;
const FUNCTION_FAILED: u8 = 0x05;

impl Channel {
    pub(super) fn manage(&mut self, Management { tag, lun, function, task }: Management) {
        let disk = self.units.disk(lun);
        let code = match (disk, function) {
            (None, _) => FUNCTION_FAILED,
            (Some(disk), ABORT_TASK) => {
                self.abort(1 << disk, Some(task), Abort::Silently);
                FUNCTION_COMPLETE
            }
            // Each initiator has a task set of its own, and a unit has no other state to reset.
            (Some(disk), ABORT_TASK_SET | CLEAR_TASK_SET | LOGICAL_UNIT_RESET) => {
                self.wants_reset |= 1 << disk;
                FUNCTION_COMPLETE
            }
            _ => FUNCTION_NOT_SUPPORTED,
        };
        self.managing.push(self.tasks.insert(Task::new(tag, disk, Stage::Managing(code))));
    }

    /// Aborts the commands for `disks` that have this tag, or all of them.
    pub(crate) fn abort(&mut self, disks: DiskSet, tag: Option<u64>, how: Abort) {
        for (_, task) in &mut self.tasks {
            let unanswered = task.is_running() || task.stage == Stage::Waiting;
            if unanswered && task.disks() & disks != 0 && tag.is_none_or(|tag| tag == task.tag) {
                task.abort.get_or_insert(how);
            }
        }
        for key in std::mem::take(&mut self.waiting) {
            if !self.end_if_aborted(key) {
                self.waiting.push_back(key);
            }
        }
    }

    /// The disks with an aborted task that could still touch them, or the initiator's memory.
    pub(crate) fn aborting(&self) -> DiskSet {
        let aborted = self.tasks.iter().filter(|(_, it)| it.abort.is_some() && it.is_running());
        aborted.fold(0, |disks, (_, task)| disks | task.disks())
    }

    pub(crate) fn is_managing(&self) -> bool {
        !self.managing.is_empty()
    }

    /// Answers the requests for all disks but those that are `aborting`. True if there was any.
    pub(crate) fn answer_management(&mut self, aborting: DiskSet) -> bool {
        let waiting = self.managing.len();
        for key in std::mem::take(&mut self.managing) {
            match self.tasks[key].stage {
                _ if self.tasks[key].disks() & aborting != 0 => self.managing.push(key),
                Stage::Managing(code) => self.respond(key, Status::Managed(code)),
                _ => {}
            }
        }
        self.managing.len() < waiting
    }
}
