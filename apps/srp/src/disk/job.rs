//! What passes between the network's thread and the disk's.

use placewire::Buffer;

use crate::scsi::{Access, Sense};

/// An access on its way to the disk, and back.
pub(crate) struct Job {
    pub(crate) channel: u64,
    pub(crate) task: usize,
    /// Its place in the target's list.
    pub(crate) disk: usize,
    pub(crate) access: Access,
    pub(crate) data: Option<Buffer>,
    pub(crate) result: Result<(), Failure>,
}

/// Why an access failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) sense: Sense,
    /// What the operator should hear, unless the fault is the initiator's.
    pub(crate) message: Option<String>,
    /// This is the failure after which the disk is out of service.
    pub(crate) is_fatal: bool,
}

impl From<Sense> for Failure {
    fn from(sense: Sense) -> Self {
        Self { sense, message: None, is_fatal: false }
    }
}
