//! The flows whose frames the port is to take from the kernel.

use std::io;

use placewire_nic::Port;
use rustc_hash::FxHashMap;

use super::addresses::FourTuple;

/// Counts the flows that need each pair of ends steered. One that has ended may have a successor.
#[derive(Default)]
pub(super) struct Steering {
    users: FxHashMap<FourTuple, usize>,
    /// Ends that got their first user or lost their last while the port was busy.
    changed: Vec<FourTuple>,
}

impl Steering {
    pub(super) fn acquire(&mut self, port: &mut dyn Port, ends: FourTuple) -> io::Result<()> {
        port.steer(ends.local(), Some(ends.remote()))?;
        *self.users.entry(ends).or_default() += 1;
        Ok(())
    }

    /// For a flow whose frames come by its listener's steering until the next [`Steering::tidy`].
    pub(super) fn acquire_soon(&mut self, ends: FourTuple) {
        *self.users.entry(ends).or_default() += 1;
        self.changed.push(ends);
    }

    /// Takes effect at the next [`Steering::tidy`].
    pub(super) fn release(&mut self, ends: FourTuple) {
        self.users.entry(ends).and_modify(|users| *users -= 1);
        self.changed.push(ends);
    }

    #[inline(always)]
    pub(super) fn tidy(&mut self, port: &mut dyn Port) {
        while let Some(ends) = self.changed.pop() {
            match self.users.get(&ends) {
                Some(0) => {
                    self.users.remove(&ends);
                    port.unsteer(ends.local(), Some(ends.remote()));
                }
                // Beyond the port's limit, a flow lasts only as long as its listener.
                Some(_) => _ = port.steer(ends.local(), Some(ends.remote())),
                None => {}
            }
        }
    }
}
