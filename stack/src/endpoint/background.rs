//! The thread that drives the engine while the program does not.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use crossbeam::utils::{Backoff, CachePadded};

use super::shared::Shared;
use crate::transport::Bell;

/// This many polls between two looks mean that the program drives the engine itself. Fewer do
/// not: one that spins on its memory polls once for each message.
const POLLING: u32 = 8;

/// While the program polls, the thread looks in after naps that grow between these lengths.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// How the program's threads and the background thread hand the engine to each other.
pub(super) struct Handover {
    /// Polls since the thread last looked, up to [`POLLING`].
    polls: CachePadded<AtomicU32>,
    /// The thread sleeps on the engine's descriptor.
    watching: AtomicBool,
    /// The program has said that it will sleep.
    summoned: AtomicBool,
    stopped: AtomicBool,
    bell: Bell,
}

impl Handover {
    pub(super) fn new() -> io::Result<Self> {
        let (polls, watching, summoned, stopped) = Default::default();
        Ok(Self { polls, watching, summoned, stopped, bell: Bell::new()? })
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
            self.bell.ring();
        }
    }

    /// Ends the thread's nap, since the program is about to sleep on a descriptor.
    pub(super) fn summon(&self) {
        self.polls.store(0, Relaxed);
        if !self.is_watching() {
            self.summoned.store(true, SeqCst);
            self.bell.ring();
        }
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.bell.ring();
    }
}

pub(super) fn run(shared: &Shared) {
    let handover = &shared.handover;
    let mut nap = SHORTEST_NAP;
    let mut woken = true;
    let backoff = Backoff::new();
    while !handover.stopped.load(SeqCst) {
        let summoned = handover.summoned.swap(false, SeqCst);
        if handover.polls.swap(0, Relaxed) >= POLLING && !summoned {
            handover.bell.wait(None, nap);
            nap = (nap * 2).min(LONGEST_NAP);
            continue;
        }
        nap = SHORTEST_NAP;
        let Some(mut engine) = shared.try_lock() else {
            if backoff.is_completed() {
                handover.bell.wait(None, SHORTEST_NAP);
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
            handover.bell.wait(Some(shared.descriptor.as_fd()), Duration::MAX);
            handover.watching.store(false, Relaxed);
        }
    }
}
