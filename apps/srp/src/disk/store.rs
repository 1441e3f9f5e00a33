//! Carries out an access, and turns the medium's errors into sense data.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use super::job::Failure;
use super::medium::Medium;
use crate::scsi::{Access, Sense, Unit, Verb};

/// How much WRITE SAME writes at a time.
const FILL_STEP: usize = 256 << 10;

pub(super) struct Store {
    medium: Box<dyn Medium>,
    pub(super) unit: Unit,
    /// A flush has failed. Linux reports that once and forgets the pages, so a later flush would
    /// succeed with data missing, and a later read could return what was there before.
    lost_data: AtomicBool,
}

impl Store {
    pub(super) fn new(medium: Box<dyn Medium>) -> Self {
        Self { unit: medium.unit(), medium, lost_data: AtomicBool::new(false) }
    }

    pub(super) fn read_cached(&self, offset: u64, out: &mut [u8]) -> bool {
        !self.has_lost_data() && self.medium.read_cached(offset, out)
    }

    /// All of `access` but its flush. `data` is its data-out or data-in.
    pub(super) fn perform(&self, access: Access, data: &mut [u8]) -> Result<(), Failure> {
        if self.has_lost_data() {
            return Err(if access.writes() { Sense::WRITE_ERROR } else { Sense::READ_ERROR }.into());
        }
        let Access { verb, offset, len, .. } = access;
        match verb {
            Verb::Read => self.read(offset, data),
            Verb::Write => self.write(offset, data),
            Verb::Verify | Verb::Compare => {
                let mut found = vec![0; len];
                self.read(offset, &mut found)?;
                let differs = verb == Verb::Compare && found != data;
                if differs { Err(Sense::MISCOMPARE.into()) } else { Ok(()) }
            }
            Verb::Fill | Verb::FillOrUnmap => {
                let may_punch = verb == Verb::FillOrUnmap && data.iter().all(|&byte| byte == 0);
                if may_punch && self.punch(offset, len as u64)? {
                    return Ok(());
                }
                let pattern = data.repeat(len.min(FILL_STEP) / data.len());
                (0..len).step_by(FILL_STEP).try_for_each(|done| {
                    self.write(offset + done as u64, &pattern[..FILL_STEP.min(len - done)])
                })
            }
            // Unmapping is a hint, so a medium that cannot do it has not failed.
            Verb::Unmap => (self.unit.unmap_ranges(data)?.into_iter())
                .filter(|range| !range.is_empty())
                .try_for_each(|range| self.punch(range.start, range.end - range.start).map(drop)),
            Verb::Flush => Ok(()),
        }
    }

    /// Only one thread at a time may call it, or one could miss the other's error.
    pub(super) fn flush(&self) -> Result<(), Failure> {
        if self.has_lost_data() {
            return Err(Sense::WRITE_ERROR.into());
        }
        self.medium.flush().map_err(|error| {
            self.lost_data.store(true, Ordering::SeqCst);
            let message = format!(
                "cannot flush the disk: {error}; written data may be lost, \
                 so all access fails until the target is restarted"
            );
            Failure { sense: Sense::WRITE_ERROR, message: Some(message), is_fatal: true }
        })
    }

    fn has_lost_data(&self) -> bool {
        self.lost_data.load(Ordering::SeqCst)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Failure> {
        self.medium.read(offset, out).map_err(|error| Failure {
            message: Some(format!("cannot read the disk at byte {offset}: {error}")),
            ..Sense::READ_ERROR.into()
        })
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.medium.write(offset, bytes).map_err(|error| write_failure(offset, &error))
    }

    fn punch(&self, offset: u64, len: u64) -> Result<bool, Failure> {
        self.medium.punch(offset, len).map_err(|error| write_failure(offset, &error))
    }
}

fn write_failure(offset: u64, error: &io::Error) -> Failure {
    let sense = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Sense::NO_SPACE,
        _ => Sense::WRITE_ERROR,
    };
    Failure {
        message: Some(format!("cannot write the disk at byte {offset}: {error}")),
        ..sense.into()
    }
}
