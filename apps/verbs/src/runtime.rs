//! The endpoint of this process, and the thread that turns its events into those of the verbs.
//!
//! It starts at the first call that needs it, and a forked child starts its own.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use placewire::{Endpoint, Event, EventQueue};
use placewire_sys::thread;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::call::{Result, guard, lock, or_errno};
use crate::exit::Farewell;
use crate::per_process::PerProcess;
use crate::queue_pair::Qp;
use crate::report::Tally;
use crate::shared_receives::Srq;
use crate::{cm, direct, settings};

/// Programs count on a sender waiting for ever for a receive, as with an `rnr_retry` of 7.
const RECEIVE_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

static CURRENT: PerProcess<Result<Runtime>> = PerProcess::new();
static GENERATION: AtomicU32 = AtomicU32::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);

pub struct Runtime {
    pub endpoint: Endpoint,
    pub farewell: Farewell,
    pub defaults: OnceLock<Result<cm::Defaults>>,
    events: EventQueue,
    registry: Mutex<Registry>,
}

/// Leads from the numbers in the endpoint's events to our objects. Its lock also puts all changes
/// of connections into one order.
#[derive(Default)]
pub struct Registry {
    pub pairs: FxHashMap<u64, Weak<Qp>>,
    pub shared_receives: FxHashMap<u64, Weak<Srq>>,
    pub listeners: FxHashMap<u64, Weak<cm::Id>>,
    /// The queue pairs that listen for one peer, by their listener.
    pub expectant: FxHashMap<u64, Weak<Qp>>,
    /// The queue pairs that `ibv_modify_qp` has given a peer that they have yet to meet.
    pub unmet: FxHashMap<u32, Weak<Qp>>,
    /// Those whose peer has left, and that have not told the program.
    pub bereft: FxHashMap<u32, direct::Bereft>,
    /// Those whose identifier has yet to tell that they are disconnected.
    pub parting: FxHashMap<u32, cm::parting::Parting>,
    pub last_number: u32,
    pub tally: Tally,
}

/// How many forks lie between this process and the first that used the library.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Whether the process is on its way out. Its other threads then see no more completions.
#[inline]
pub fn is_exiting() -> bool {
    EXITING.load(Ordering::Relaxed)
}

extern "C" fn forget_parent() {
    CURRENT.forget();
    GENERATION.fetch_add(1, Ordering::Relaxed);
    EXITING.store(false, Ordering::Relaxed);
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

impl Runtime {
    fn open() -> Result<Self> {
        let endpoint = settings::open(RECEIVE_WAIT)?;
        Ok(Self {
            events: endpoint.event_queue()?,
            endpoint,
            farewell: Farewell::new()?,
            defaults: OnceLock::new(),
            registry: Mutex::default(),
        })
    }

    pub fn registry(&self) -> MutexGuard<'_, Registry> {
        lock(&self.registry)
    }

    fn serve(&self) {
        loop {
            while !self.events.arm() {
                while let Some(event) = self.events.poll() {
                    or_errno("an event", || self.registry().handle(event));
                }
            }
            let pause = guard("a timer", || Ok(self.registry().tick())).unwrap_or(None);
            let mut watched = [
                PollFd::new(&self.farewell.bell, PollFlags::IN),
                PollFd::new(&self.events, PollFlags::IN),
            ];
            let _ = poll(&mut watched, pause.as_ref());
            if !watched[0].revents().is_empty() && self.farewell.answer_bell() {
                EXITING.store(true, Ordering::SeqCst);
                return self.farewell.take_leave(self);
            }
        }
    }
}

impl Registry {
    /// Does what is due, and returns when to look again.
    fn tick(&mut self) -> Option<Timespec> {
        [direct::tick(self), cm::parting::tick(self)].into_iter().flatten().min()?.try_into().ok()
    }

    fn handle(&mut self, event: Event) -> Result {
        fn find<T>(objects: &FxHashMap<u64, Weak<T>>, id: u64) -> Option<std::sync::Arc<T>> {
            objects.get(&id)?.upgrade()
        }
        match event {
            Event::Incoming(id) => match (find(&self.listeners, id), find(&self.expectant, id)) {
                (Some(listener), _) => cm::take_requests(&listener)?,
                (_, Some(pair)) => direct::take_requests(self, &pair),
                _ => {}
            },
            Event::Connected(id) => {
                find(&self.pairs, id).into_iter().for_each(|pair| pair.on_connected(self));
            }
            Event::Closed(id) => {
                find(&self.pairs, id).into_iter().for_each(|pair| pair.on_closed(self));
            }
            Event::LowWater(id) => {
                find(&self.shared_receives, id).into_iter().for_each(|srq| srq.on_low_water());
            }
            _ => {}
        }
        Ok(())
    }
}
