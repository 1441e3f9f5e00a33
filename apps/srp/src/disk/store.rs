//! Carries out an access, and turns the medium's errors into sense data.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use super::job::Failure;
use super::medium::Medium;
use super::state::State;
use crate::scsi::{Access, BLOCK, Sense, Verb};

/// How much WRITE SAME writes at a time.
const FILL_STEP: usize = 256 << 10;

pub(super) struct Store {
    medium: Box<dyn Medium>,
    pub(super) state: Arc<State>,
    /// Held from a look at the size until it is recorded, so that no old size replaces a newer one.
    measuring: Mutex<()>,
}

impl Store {
    pub(super) fn new(medium: Box<dyn Medium>) -> Self {
        Self { state: Arc::new(State::new(medium.unit())), medium, measuring: Mutex::new(()) }
    }

    /// Looks at the size, and returns it in bytes. A partial block at the end is not served.
    pub(super) fn measure(&self) -> io::Result<u64> {
        let _turn = self.measuring.lock().unwrap_or_else(PoisonError::into_inner);
        let size = self.medium.size()?;
        self.state.set_blocks(size / BLOCK);
        Ok(size)
    }

    /// The same, if that needs no wait.
    pub(super) fn measure_cached(&self) {
        if let Ok(_turn) = self.measuring.try_lock()
            && let Some(size) = self.medium.cached_size()
        {
            self.state.set_blocks(size / BLOCK);
        }
    }

    pub(super) fn read_cached(&self, offset: u64, out: &mut [u8]) -> bool {
        !self.state.has_lost_data() && self.medium.read_cached(offset, out)
    }

    /// All of `access` but its flush. `data` is its data-out or data-in.
    pub(super) fn perform(&self, access: Access, data: &mut [u8]) -> Result<(), Failure> {
        if self.state.has_lost_data() {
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
                self.require_size(offset + len as u64)?;
                let pattern = data.repeat(len.min(FILL_STEP) / data.len());
                (0..len).step_by(FILL_STEP).try_for_each(|done| {
                    self.write(offset + done as u64, &pattern[..FILL_STEP.min(len - done)])
                })
            }
            // Unmapping is a hint, so a medium that cannot do it has not failed.
            Verb::Unmap => (self.state.unit().unmap_ranges(data)?.into_iter())
                .filter(|range| !range.is_empty())
                .try_for_each(|range| self.punch(range.start, range.end - range.start).map(drop)),
            Verb::Flush => Ok(()),
        }
    }

    /// Only one thread at a time may call it, or one could miss the other's error.
    pub(super) fn flush(&self) -> Result<(), Failure> {
        if self.state.has_lost_data() {
            return Err(Sense::WRITE_ERROR.into());
        }
        self.medium.flush().map_err(|error| {
            self.state.note_lost_data();
            let message = format!(
                "cannot flush the disk: {error}; written data may be lost, \
                 so all access fails until the target is restarted"
            );
            Failure { sense: Sense::WRITE_ERROR, message: Some(message), is_fatal: true }
        })
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), Failure> {
        self.medium.read(offset, out).map_err(|error| match self.measure() {
            Ok(size) if offset + out.len() as u64 > size => Sense::OUT_OF_RANGE.into(),
            _ => Failure {
                message: Some(format!("cannot read the disk at byte {offset}: {error}")),
                ..Sense::READ_ERROR.into()
            },
        })
    }

    /// Linux has no write that stops at the end of a file. So the size is looked at just before,
    /// and again afterwards for a truncation that came in between.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Failure> {
        let end = offset + bytes.len() as u64;
        let before = self.require_size(end)?;
        self.medium.write(offset, bytes).map_err(|error| write_failure(offset, &error))?;
        if self.require_size(end)? == end && before > end {
            let message = format!(
                "the image was shrunk during a write that ends at byte {end}, which may have made \
                 it longer again; check its size"
            );
            return Err(Failure { message: Some(message), ..Sense::OUT_OF_RANGE.into() });
        }
        Ok(())
    }

    /// Returns the size, unless that is less than `end`.
    fn require_size(&self, end: u64) -> Result<u64, Failure> {
        let size = self.measure().map_err(|error| Failure {
            message: Some(format!("cannot learn the size of the disk: {error}")),
            ..Sense::WRITE_ERROR.into()
        })?;
        if end <= size { Ok(size) } else { Err(Sense::OUT_OF_RANGE.into()) }
    }

    fn punch(&self, offset: u64, len: u64) -> Result<bool, Failure> {
        self.require_size(offset + len)?;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TargetPort;
    use crate::scsi::Unit;

    /// A file that is cut to one block just as each write begins.
    struct Raced(Mutex<u64>);

    impl Medium for Raced {
        fn unit(&self) -> Unit {
            Unit { blocks: 8, read_only: false, serial: 1 }
        }

        fn size(&self) -> io::Result<u64> {
            Ok(*self.0.lock().unwrap())
        }

        fn cached_size(&self) -> Option<u64> {
            None
        }

        fn port(&self) -> TargetPort {
            unreachable!()
        }

        fn read_cached(&self, _: u64, _: &mut [u8]) -> bool {
            unreachable!()
        }

        fn read(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
            unreachable!()
        }

        fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
            *self.0.lock().unwrap() = BLOCK.max(offset + bytes.len() as u64);
            Ok(())
        }

        fn punch(&self, _: u64, _: u64) -> io::Result<bool> {
            unreachable!()
        }

        fn flush(&self) -> io::Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn a_write_that_may_have_undone_a_shrink_fails_and_is_reported() {
        let store = Store::new(Box::new(Raced(Mutex::new(8 * BLOCK))));
        let failure = store.write(2 * BLOCK, &[0; 512]).unwrap_err();
        assert!(failure.message.unwrap().contains("ends at byte 1536"));
    }
}
