//! The engine's lock, and the ways in which threads drive the engine and wait for it.

use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use placewire_sys::wake::{EventFd, TimerFd};

use super::lease::Lease;
use super::ping_pong::PingPong;
use crate::engine::Engine;
use crate::engine::timing::TURN;
use crate::{Error, Result};

struct Locked {
    engine: Engine,
    /// Of the blocked threads, one sleeps on the engine's descriptor. The rest follow it.
    has_leader: bool,
    followers: usize,
    lease: Lease,
    ping_pong: PingPong,
}

/// How the other threads reach the background thread.
pub(super) struct Background {
    /// It sleeps on the engine's descriptor.
    pub is_watching: AtomicBool,
    /// The program has the lease, until `timer` goes off.
    pub is_off_duty: AtomicBool,
    pub is_stopped: AtomicBool,
    pub wakeup: EventFd,
    pub timer: TimerFd,
}

impl Background {
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        self.wakeup.signal();
    }
}

pub(super) struct Shared {
    locked: Mutex<Locked>,
    /// Threads that wait for the lock. It is not fair, so a spinning poller makes way for them.
    contenders: AtomicU32,
    changed: Condvar,
    leader_wakeup: EventFd,
    pub(super) descriptor: Arc<OwnedFd>,
    pub(super) background: Background,
}

/// The locked engine. Letting go wakes whoever has to know what was done.
pub(super) struct Guard<'a> {
    shared: &'a Shared,
    locked: MutexGuard<'a, Locked>,
    /// After `locked`, so that it is dropped after it.
    #[cfg(feature = "tokio")]
    wakeups: Option<crate::queues::Wakeups>,
}

impl Shared {
    pub(super) fn new(engine: Engine) -> Result<Self> {
        let failed = |error| Error::system("open an endpoint", error);
        Ok(Self {
            descriptor: engine.network.descriptor(),
            locked: Mutex::new(Locked {
                engine,
                has_leader: false,
                followers: 0,
                lease: Lease::default(),
                ping_pong: PingPong::default(),
            }),
            contenders: AtomicU32::new(0),
            changed: Condvar::new(),
            leader_wakeup: EventFd::new().map_err(failed)?,
            background: Background {
                is_watching: AtomicBool::new(false),
                is_off_duty: AtomicBool::new(false),
                is_stopped: AtomicBool::new(false),
                wakeup: EventFd::new().map_err(failed)?,
                timer: TimerFd::new().map_err(failed)?,
            },
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        self.guard(self.lock_bare())
    }

    /// For the background thread, which never makes another wait.
    pub(super) fn try_lock(&self) -> Option<Guard<'_>> {
        let locked = (!self.is_contended()).then(|| self.try_lock_bare())??;
        Some(self.guard(locked))
    }

    #[inline]
    fn guard<'a>(&'a self, locked: MutexGuard<'a, Locked>) -> Guard<'a> {
        Guard {
            shared: self,
            locked,
            #[cfg(feature = "tokio")]
            wakeups: None,
        }
    }

    /// Returns what `take` finds, after a round of progress if it finds nothing at first.
    #[inline]
    pub(super) fn poll<T>(&self, mut take: impl FnMut(&mut Engine) -> Option<T>) -> Option<T> {
        let mut engine = self.lock();
        if let Some(found) = take(&mut engine) {
            engine.keep_up();
            self.note_poll(&mut engine.locked, false);
            engine.follow_ping_pong();
            return Some(found);
        }
        engine.poll_engine();
        let found = take(&mut engine);
        if found.is_some() {
            engine.follow_ping_pong();
        } else if engine.should_yield() {
            drop(engine);
            std::thread::yield_now();
        }
        found
    }

    /// Takes the background thread off the descriptor once the program has the lease, since every
    /// frame would wake it for nothing.
    #[inline]
    fn note_poll(&self, locked: &mut Locked, is_wait: bool) {
        let Locked { engine, lease, .. } = locked;
        if engine.settings.background && lease.note_poll(engine.last_round(), is_wait) {
            self.background.is_off_duty.store(true, Ordering::SeqCst);
            if self.background.is_watching.swap(false, Ordering::Relaxed) {
                self.background.wakeup.signal();
            }
        }
    }

    /// Drives the engine, and sleeps between rounds, until `take` finds something.
    pub(super) fn wait<T>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Option<T> {
        let found = self.poll(&mut take);
        if found.is_some() || timeout.is_zero() {
            return found;
        }
        let start = Instant::now();
        let mut locked = self.lock_bare();
        let mut woken = true;
        let found = loop {
            let busy = locked.engine.progress(woken);
            self.note_poll(&mut locked, true);
            let (found, left) = (take(&mut locked.engine), timeout.saturating_sub(start.elapsed()));
            if found.is_some() || left.is_zero() {
                break found;
            }
            self.settle(&mut locked);
            woken = !busy;
            let wakeups = locked.engine.resources.waiters.take_due();
            locked = if busy || wakeups.is_some() {
                drop(locked);
                drop(wakeups);
                self.lock_bare()
            } else if locked.has_leader {
                self.follow(locked, left)
            } else {
                self.lead(locked, left)
            };
        };
        // A follower has to take the lead over.
        locked.engine.has_changed |= !locked.has_leader;
        drop(self.guard(locked));
        found
    }

    fn lead<'a>(
        &'a self,
        mut locked: MutexGuard<'a, Locked>,
        timeout: Duration,
    ) -> MutexGuard<'a, Locked> {
        locked.has_leader = true;
        locked.engine.set_alarm();
        drop(locked);
        self.leader_wakeup.wait(Some(self.descriptor.as_fd()), timeout);
        let mut locked = self.lock_bare();
        locked.has_leader = false;
        locked
    }

    fn follow<'a>(
        &'a self,
        mut locked: MutexGuard<'a, Locked>,
        timeout: Duration,
    ) -> MutexGuard<'a, Locked> {
        locked.followers += 1;
        let (mut locked, _) =
            self.changed.wait_timeout(locked, timeout).unwrap_or_else(PoisonError::into_inner);
        locked.followers -= 1;
        locked
    }

    /// Tells the sleeping threads what has changed while they slept.
    #[inline]
    fn settle(&self, locked: &mut Locked) {
        if let Some(term) =
            locked.lease.renew(locked.engine.last_round(), locked.engine.holds_a_burst())
        {
            self.background.timer.set(term);
        }
        if locked.has_leader || self.background.is_watching.load(Ordering::Relaxed) {
            locked.engine.set_alarm();
        }
        if std::mem::take(&mut locked.engine.has_changed) {
            if locked.has_leader {
                self.leader_wakeup.signal();
            }
            if locked.followers > 0 {
                self.changed.notify_all();
            }
        }
    }

    #[inline]
    fn is_contended(&self) -> bool {
        self.contenders.load(Ordering::Relaxed) > 0
    }

    #[inline]
    fn try_lock_bare(&self) -> Option<MutexGuard<'_, Locked>> {
        match self.locked.try_lock() {
            Ok(locked) => Some(locked),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[inline]
    fn lock_bare(&self) -> MutexGuard<'_, Locked> {
        if self.is_contended() {
            std::thread::yield_now();
        } else if let Some(locked) = self.try_lock_bare() {
            return locked;
        }
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let locked = self.locked.lock().unwrap_or_else(PoisonError::into_inner);
        self.contenders.fetch_sub(1, Ordering::Relaxed);
        locked
    }
}

impl Guard<'_> {
    /// A round for the program. True if there was anything to do.
    #[inline]
    pub(super) fn poll_engine(&mut self) -> bool {
        let busy = self.poll();
        self.shared.note_poll(&mut self.locked, false);
        busy
    }

    /// Ends a poll that has found something.
    #[inline]
    fn follow_ping_pong(&mut self) {
        let (tally, now) = (self.tally(), self.last_round());
        self.locked.ping_pong.note(tally, now, false);
        if self.locked.ping_pong.take_wait(tally) {
            self.locked.lease.allow();
            while self.tally().writes == tally.writes {
                if self.last_round() >= tally.posted_at + TURN || self.shared.is_contended() {
                    return self.locked.ping_pong.waited_in_vain();
                }
                self.poll_engine();
            }
            let (tally, now) = (self.tally(), self.last_round());
            self.locked.ping_pong.note(tally, now, false);
        }
    }

    /// Has the background thread drive the engine, since the program is about to sleep.
    pub(super) fn hand_over(&mut self) {
        #[cfg(feature = "tokio")]
        if self.driver().is_some() {
            self.send_queued();
        }
        let now = self.last_round();
        self.locked.lease.end(now, false);
        if self.shared.background.is_off_duty.swap(false, Ordering::SeqCst) {
            self.shared.background.wakeup.signal();
        }
    }

    /// The number of the task that drives the engine, if one does.
    #[cfg(feature = "tokio")]
    pub(super) fn driver(&self) -> Option<u64> {
        self.locked.lease.driver
    }

    /// Gives the lease to a task, which has to make rounds and then [hand over](Guard::hand_over).
    #[cfg(feature = "tokio")]
    pub(super) fn appoint_driver(&mut self) -> u64 {
        let number = self.new_id();
        self.locked.lease.allow();
        self.shared.note_poll(&mut self.locked, true);
        *self.locked.lease.driver.insert(number)
    }

    /// A round for the background thread. `None` if the program has the lease. A thread that sleeps
    /// on the descriptor keeps it, and renews it when it wakes.
    pub(super) fn progress_unless_leased(&mut self, woken: bool) -> Option<bool> {
        let (background, Locked { engine, lease, has_leader, ping_pong, .. }) =
            (&self.shared.background, &mut *self.locked);
        let left = lease.left(engine.now());
        if !left.is_zero() {
            background.timer.set(left);
        }
        if lease.is_held() && (*has_leader || !left.is_zero()) {
            return None;
        }
        background.is_off_duty.store(false, Ordering::SeqCst);
        let busy = engine.progress(woken);
        lease.end(engine.last_round(), busy);
        ping_pong.note(engine.tally(), engine.last_round(), true);
        Some(busy)
    }
}

impl Deref for Guard<'_> {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.locked.engine
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.locked.engine
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.shared.settle(&mut self.locked);
        #[cfg(feature = "tokio")]
        if let Some(wakeups) = self.locked.engine.resources.waiters.take_due() {
            self.wakeups = Some(wakeups);
        }
    }
}
