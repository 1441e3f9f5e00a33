//! The endpoint of this process, and the thread that turns its events into those of the verbs.
//!
//! It starts at the first call that needs it, and a forked child starts its own.

mod wakeup;

use crate::abi::public;
use crate::connection::{datagram, lifecycle};
use crate::faults::{Event, Schedule};
use crate::objects::port;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use placewire::{CompletionQueue, Endpoint, EventQueue};
use placewire_sys::thread;
use rustix::event::{PollFd, PollFlags, poll};

use self::wakeup::Wakeup;
use crate::abi::call::{Result, guard, lock, or_errno};
use crate::abi::events::{Owner, Queue};
use crate::objects::cm_id::Defaults;
use crate::objects::registry::Registry;
use crate::process::PerProcess;
use crate::{connection, process, settings};

static CURRENT: PerProcess<Result<Runtime>> = PerProcess::new();

pub struct Runtime {
    pub endpoint: Endpoint,
    /// It stays empty, and lends its descriptor to all others.
    pub first_queue: CompletionQueue,
    pub wakeup: Wakeup,
    pub defaults: OnceLock<Result<Defaults>>,
    events: EventQueue,
    registry: Mutex<Registry>,
}

extern "C" fn forget_parent() {
    CURRENT.forget();
    process::note_fork();
    public::forget_held();
}

/// The runtime if it has started. It takes no lock.
pub fn started() -> Option<&'static Runtime> {
    CURRENT.get()?.as_ref().ok()
}

pub fn get() -> Result<&'static Runtime> {
    static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
    if !WATCHES_FORKS.swap(true, Ordering::Relaxed) {
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
    }
    let slot = CURRENT.slot();
    let start = || {
        let runtime = Runtime::open()?;
        let serve = || slot.wait().as_ref().map(Runtime::serve);
        thread::spawn("placewire-cm", serve)?;
        Ok(runtime)
    };
    slot.get_or_init(start).as_ref().map_err(Clone::clone)
}

/// The background thread keeps away from a program that has just polled, so nobody would drive the
/// engine while it blocks. Waking that thread is a cancellation point: call this under [`guard`].
pub fn hand_over_if(would_block: impl FnOnce() -> bool) {
    if let Some(runtime) = started().filter(|_| would_block()) {
        runtime.endpoint.hand_over();
    }
}

/// The descriptor of `queue`, for a caller that is about to take a token from it.
pub fn prepare_read<T>(queue: &Queue<T>) -> RawFd {
    hand_over_if(|| queue.would_block());
    queue.descriptor()
}

/// Waits until the program has acknowledged the events of an object that it destroys.
pub fn wait_for_acks(owner: &Owner) {
    hand_over_if(|| owner.would_block());
    owner.wait();
}

impl Runtime {
    fn open() -> Result<Self> {
        let endpoint = settings::open()?;
        if settings::options()?.dpdk.is_some() {
            port::get()?.renumber()?;
        }
        if settings::is_roce() {
            endpoint.check_receives_late();
        }
        let [sends, registrations] = [Event::SendOfAny, Event::Registration].map(Schedule::new);
        Ok(Self {
            events: endpoint.event_queue()?,
            first_queue: endpoint.completion_queue(1)?,
            endpoint,
            wakeup: Wakeup::new()?,
            defaults: OnceLock::new(),
            registry: Mutex::new(Registry { sends, registrations, ..Registry::default() }),
        })
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    fn serve(&self) {
        loop {
            while !self.events.arm() {
                while let Some(event) = self.events.poll() {
                    or_errno("an event", || {
                        connection::handle(&mut self.registry(), event);
                        Ok(())
                    });
                }
            }
            let tick = || Ok(connection::tick(&mut self.registry()));
            let timeout = guard("a timer", tick).unwrap_or(None).and_then(|it| it.try_into().ok());
            let mut watched = [
                PollFd::new(&self.wakeup, PollFlags::IN),
                PollFd::new(&self.events, PollFlags::IN),
            ];
            let _ = poll(&mut watched, timeout.as_ref());
            if !watched[0].revents().is_empty() && self.wakeup.clear() {
                process::note_exit();
                or_errno("exit", || self.close_connections());
                return self.wakeup.note_exit_done();
            }
        }
    }

    fn close_connections(&self) -> Result {
        let mut registry = self.registry();
        let pairs = registry.numbers.all();
        datagram::drain(&self.endpoint, pairs.iter().map(|qp| &**qp));
        for qp in pairs {
            lifecycle::check_held_send(&qp, "exit");
            datagram::close_links(&mut registry, &qp, false);
            for end in qp.queue_pair().both() {
                end.abort();
                registry.statistics.add(end);
            }
        }
        // This takes the engine's lock even if no queue pair is left.
        self.endpoint.progress();
        self.wakeup.note_exit_begun();
        self.endpoint.drain();
        registry.statistics.report();
        Ok(())
    }
}
