//! What a running target has served, for whoever watches it.

use std::sync::Arc;

use crate::disk::State;
use crate::scsi::Unit;

/// Tells of a target's disks from any thread, without a wait. It keeps no disk open.
#[derive(Clone)]
pub struct Monitor(pub(crate) Vec<Arc<State>>);

/// One disk, with counts since the target started.
#[derive(Clone, Copy, Debug)]
pub struct DiskReport {
    /// Its present size, and its identity.
    pub unit: Unit,
    /// Whether a flush has failed, so that all access does.
    pub has_failed: bool,
    /// How often its size has changed.
    pub resizes: u64,
    /// The commands that were answered, however they ended.
    pub commands: u64,
    /// The data of the READs that succeeded.
    pub bytes_read: u64,
    /// The data of the WRITEs that succeeded.
    pub bytes_written: u64,
    /// The commands that failed. A unit attention is no failure.
    pub errors: u64,
    /// Those of them that failed because the medium did, or was full.
    pub disk_errors: u64,
}

impl Monitor {
    /// In the order in which the target was given them.
    pub fn disks(&self) -> impl Iterator<Item = DiskReport> {
        self.0.iter().map(|state| DiskReport {
            unit: state.unit(),
            has_failed: state.has_lost_data(),
            resizes: state.resizes(),
            commands: state.commands.get(),
            bytes_read: state.bytes_read.get(),
            bytes_written: state.bytes_written.get(),
            errors: state.errors.get(),
            disk_errors: state.disk_errors.get(),
        })
    }
}
