//! The thread that drives the engine while the program does not.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::shared::Shared;
use crate::engine::timing::{LEASE, LOCK_RETRY, TIME_SLICE};

pub(super) fn run(shared: &Shared) {
    let this = &shared.background;
    placewire_sys::thread::wake_promptly(TIME_SLICE);
    let mut woken = true;
    while !this.is_stopped.load(SeqCst) {
        if this.is_off_duty.load(SeqCst) {
            this.wakeup.wait(Some(this.timer.as_fd()), Duration::MAX);
            woken = true;
            // That wait may have taken the signal to stop.
            if this.is_stopped.load(SeqCst) || this.is_off_duty.load(SeqCst) && !this.timer.clear()
            {
                continue;
            }
        }
        let Some(mut engine) = shared.try_lock() else {
            if this.is_off_duty.load(SeqCst) {
                // The program is in a call, after which it may or may not poll again.
                this.timer.set(LEASE[0]);
            } else {
                // A yield would leave a program that goes on to spin the core for its whole slice.
                this.wakeup.wait(None, LOCK_RETRY);
            }
            continue;
        };
        let Some(busy) = engine.progress_unless_leased(woken) else { continue };
        woken = !busy;
        if woken {
            // Set under the lock, so that letting go of it sets the engine's alarm.
            this.is_watching.store(true, Relaxed);
            drop(engine);
            this.wakeup.wait(Some(shared.descriptor.as_fd()), Duration::MAX);
            this.is_watching.store(false, Relaxed);
        }
    }
}
