//! The thread that drives the engine while the program does not.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crossbeam::utils::{Backoff, CachePadded};
use placewire_sys::wake::{EventFd, TimerFd};

use super::shared::Shared;

/// This many polls between two looks mean that the program drives the engine itself. Fewer do
/// not: one that spins on its memory polls once for each message.
const POLLING: u32 = 8;

/// While the program polls, the thread looks in after naps that grow from this length.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
/// Each look takes the core from a pinned program. So once the naps are this long the thread dozes,
/// and the program's threads look for it, and put its alarm off.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(2);
const DOZE: Duration = LOOK_INTERVAL.saturating_mul(2);

/// How the program's threads and the background thread hand the engine to each other.
pub(super) struct Handover {
    /// Polls since the last look, up to [`POLLING`].
    polls: CachePadded<AtomicU32>,
    /// The thread sleeps on the engine's descriptor.
    watching: AtomicBool,
    /// The program has said that it will sleep.
    summoned: AtomicBool,
    dozing: AtomicBool,
    stopped: AtomicBool,
    eventfd: EventFd,
    alarm: TimerFd,
}

impl Handover {
    pub(super) fn new() -> io::Result<Self> {
        let (polls, watching, summoned, dozing, stopped) = Default::default();
        let (eventfd, alarm) = (EventFd::new()?, TimerFd::new()?);
        Ok(Self { polls, watching, summoned, dozing, stopped, eventfd, alarm })
    }

    #[inline]
    pub(super) fn is_watching(&self) -> bool {
        self.watching.load(Relaxed)
    }

    /// A lost count does no harm, so this costs no atomic exchange.
    #[inline]
    pub(super) fn note_poll(&self) {
        match self.polls.load(Relaxed) {
            POLLING => self.dismiss(),
            polls => self.polls.store(polls + 1, Relaxed),
        }
    }

    /// A blocked thread drives the engine as well as a polling one does.
    pub(super) fn note_wait(&self) {
        self.polls.store(POLLING, Relaxed);
        self.dismiss();
    }

    /// Takes the thread off the descriptor, where every frame would wake it for nothing.
    #[inline]
    fn dismiss(&self) {
        if self.is_watching() && self.watching.swap(false, Relaxed) {
            self.eventfd.signal();
        }
    }

    fn look_finds_polling(&self) -> bool {
        self.polls.swap(0, Relaxed) >= POLLING
    }

    /// Whoever drives the engine calls it every [`LOOK_INTERVAL`].
    #[cold]
    pub(super) fn look_for_the_dozer(&self) {
        if self.dozing.load(Relaxed) && self.look_finds_polling() {
            self.alarm.set(DOZE);
        }
    }

    /// Returns when the program no longer polls, or the eventfd rings.
    fn doze(&self) {
        self.alarm.set(DOZE);
        self.dozing.store(true, Relaxed);
        self.eventfd.wait(Some(self.alarm.as_fd()), Duration::MAX);
        self.dozing.store(false, Relaxed);
        self.polls.store(0, Relaxed);
    }

    /// Ends the thread's nap, since the program is about to sleep on a descriptor.
    pub(super) fn summon(&self) {
        self.polls.store(0, Relaxed);
        if !self.is_watching() {
            self.summoned.store(true, SeqCst);
            self.eventfd.signal();
        }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.eventfd.signal();
    }
}

pub(super) fn run(shared: &Shared) {
    let handover = &shared.handover;
    let mut nap = SHORTEST_NAP;
    let mut woken = true;
    let backoff = Backoff::new();
    while !handover.stopped.load(SeqCst) {
        let summoned = handover.summoned.swap(false, SeqCst);
        if handover.look_finds_polling() && !summoned {
            if nap < LOOK_INTERVAL {
                handover.eventfd.wait(None, nap);
                nap *= 2;
            } else {
                handover.doze();
            }
            continue;
        }
        nap = SHORTEST_NAP;
        let Some(mut engine) = shared.try_lock() else {
            if backoff.is_completed() {
                handover.eventfd.wait(None, SHORTEST_NAP);
            }
            backoff.snooze();
            continue;
        };
        backoff.reset();
        woken = !engine.progress(woken);
        if woken {
            // Set under the lock, so that letting go of it sets the alarm.
            handover.watching.store(true, Relaxed);
            drop(engine);
            handover.eventfd.wait(Some(shared.descriptor.as_fd()), Duration::MAX);
            handover.watching.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alarm_is_set_after(polls_between_looks: u32, dozing: bool) -> bool {
        let handover = Handover::new().unwrap();
        handover.dozing.store(dozing, Relaxed);
        for _ in 0..3 {
            (0..polls_between_looks).for_each(|_| handover.note_poll());
            handover.look_for_the_dozer();
        }
        // It ends early if the alarm goes off.
        handover.eventfd.wait(Some(handover.alarm.as_fd()), 100 * DOZE);
        handover.alarm.clear()
    }

    #[test]
    fn only_a_program_that_polls_often_puts_off_a_dozing_thread() {
        assert!(alarm_is_set_after(POLLING, true));
        assert!(!alarm_is_set_after(POLLING - 1, true));
        assert!(!alarm_is_set_after(POLLING, false));
    }
}
