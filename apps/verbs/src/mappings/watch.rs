//! Keeps copies off the registered pages that the program has unmapped.
//!
//! Two sources tell of those. The calls that we interpose tell beforehand, so that even a copy that
//! is under way ends first. A userfaultfd tells of all others, such as those inside `free`, just
//! after the change and before the call returns.
//!
//! That caller may hold the allocator's lock, or the engine's, while it waits for our thread. So
//! nothing allocates, frees or takes another lock while it holds the lock of the regions.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Barrier, Once, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{io, mem};

use rustix::event::{PollFd, PollFlags, poll};
use slab::Slab;

use super::maps::Mapping;
use super::pages::Pages;
pub use super::userfault::Change;
use super::userfault::Userfault;
use crate::log::log_once;
use crate::process::PerProcess;
use crate::timing::COPY_CHECK;

const QUICK_ATTEMPTS: u32 = 2000;
const SLOW_ATTEMPTS: u32 = 20_000;

static WATCH: PerProcess<Watch> = PerProcess::new();
static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);

/// A point in the order of registrations.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Epoch(u64);

impl Epoch {
    pub fn now() -> Self {
        Self(REGISTRATIONS.load(Ordering::SeqCst))
    }
}

struct Region {
    pages: Pages,
    is_shared: bool,
    since: Epoch,
}

impl Region {
    fn is_affected(&self, change: Change, range: &Range<usize>, at: Epoch) -> bool {
        self.pages.overlap(range)
            && self.since <= at
            && (change == Change::Unmapped || !self.is_shared)
    }
}

fn mark(regions: &Slab<Region>, change: Change, range: &Range<usize>, at: Epoch) {
    for (_, region) in regions.iter().filter(|(_, region)| region.is_affected(change, range, at)) {
        region.pages.lose(range);
    }
}

struct Watch {
    /// Each copy holds this for reading.
    regions: RwLock<Slab<Region>>,
    /// Set once its thread is ready.
    userfault: OnceLock<Option<&'static Userfault>>,
    ready: Barrier,
}

impl Watch {
    fn get() -> &'static Self {
        extern "C" fn forget_parent() {
            WATCH.forget();
        }
        static WATCHES_FORKS: Once = Once::new();
        WATCHES_FORKS.call_once(|| {
            // SAFETY: the handler only stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
        });
        WATCH.slot().get_or_init(|| Self {
            regions: RwLock::default(),
            userfault: OnceLock::new(),
            ready: Barrier::new(2),
        })
    }

    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Slab<Region>> {
        self.regions.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Slab<Region>> {
        self.regions.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `act` while no copy does. A signal handler that has interrupted a copy and frees memory
    /// would wait for itself, so after some seconds that copy counts as abandoned.
    fn between_copies(&self, act: impl FnOnce(&Slab<Region>)) {
        for attempt in 0..QUICK_ATTEMPTS + SLOW_ATTEMPTS {
            match self.regions.try_write() {
                Ok(regions) => return act(&regions),
                Err(_) if attempt < QUICK_ATTEMPTS => std::hint::spin_loop(),
                Err(_) => std::thread::sleep(COPY_CHECK),
            }
        }
        act(&self.read());
    }

    fn userfault(&'static self) -> Option<&'static Userfault> {
        let start = || -> io::Result<_> {
            let userfault = &*Box::leak(Box::new(Userfault::open()?));
            placewire_sys::thread::spawn("placewire-maps", move || self.listen(userfault))?;
            // A thread allocates as it starts.
            self.ready.wait();
            Ok(userfault)
        };
        let warn = |error: &_| {
            // Nothing would tell us what `free` unmaps, so `malloc` must map nothing in its place.
            // SAFETY: any values are sound.
            unsafe {
                (libc::mallopt(libc::M_MMAP_MAX, 0), libc::mallopt(libc::M_TRIM_THRESHOLD, -1))
            };
            log_once(format!(
                "warning: cannot use userfaultfd: {error}; so that registered memory stays apart \
                 from later mappings, malloc keeps the memory that is freed"
            ));
        };
        *self.userfault.get_or_init(|| start().inspect_err(warn).ok())
    }

    fn listen(&self, userfault: &Userfault) {
        self.ready.wait();
        let mut source = [PollFd::new(userfault, PollFlags::IN)];
        while poll(&mut source, None).is_err() || source[0].revents() == PollFlags::IN {
            // Reading lets the program go on, so the copies have to stop first.
            self.between_copies(|regions| {
                while let Some((change, range)) = userfault.next() {
                    mark(regions, change, &range, Epoch::now());
                }
            });
        }
    }

    fn insert(&self, region: Region) -> usize {
        let mut spare = Slab::new();
        loop {
            let mut regions = self.write();
            let len = regions.len();
            if len == regions.capacity() && len < spare.capacity() {
                // A full slab has no gaps, so each keeps its key.
                regions.drain().for_each(|region| _ = spare.insert(region));
                mem::swap(&mut *regions, &mut spare);
            }
            if len < regions.capacity() {
                return regions.insert(region);
            }
            drop(regions);
            spare = Slab::with_capacity(2 * len + 16);
        }
    }
}

/// A region's place in the watch.
pub struct Watched {
    watch: &'static Watch,
    key: usize,
}

impl Watched {
    pub fn new(pages: Range<usize>, mappings: &[Mapping]) -> Self {
        let watch = Watch::get();
        if let Some(userfault) = watch.userfault() {
            // Whole mappings, and for good: a part would split its mapping, which `mremap` then
            // refuses, and a process may have only 65,530.
            for Mapping { pages: whole, .. } in mappings {
                let part = whole.start.max(pages.start)..whole.end.min(pages.end);
                let _ = userfault.register(whole).or_else(|_| userfault.register(&part));
            }
            // A late event for what was at these addresses before must not count against this region.
            userfault.wait_until_read();
        }
        let is_shared = mappings.iter().all(|mapping| mapping.is_shared);
        let since = Epoch(REGISTRATIONS.fetch_add(1, Ordering::SeqCst) + 1);
        Self { watch, key: watch.insert(Region { pages: Pages::new(pages), is_shared, since }) }
    }

    /// Runs `copy` if the `len` bytes at `start` are still there.
    #[inline]
    pub fn unless_lost(&self, start: usize, len: usize, copy: impl FnOnce() -> bool) -> bool {
        let regions = self.watch.read();
        !regions[self.key].pages.is_any_lost(&(start..start + len)) && copy()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // Bound, so that it is freed after the lock is.
        let _region = self.watch.write().remove(self.key);
    }
}

/// Takes `range` from the regions that were there `at` that point, once no copy is under way.
pub fn lose(change: Change, range: Range<usize>, at: Epoch) {
    let Some(watch) = WATCH.get() else { return };
    if watch.read().iter().any(|(_, region)| region.is_affected(change, &range, at)) {
        watch.between_copies(|regions| mark(regions, change, &range, at));
    }
}

pub fn is_empty() -> bool {
    WATCH.get().is_none_or(|watch| watch.read().is_empty())
}

/// Our userfaultfd, if there is one and it is not `descriptor`.
fn userfault_other_than(descriptor: RawFd) -> Option<&'static Userfault> {
    WATCH.get()?.userfault.get()?.filter(|ours| ours.as_fd().as_raw_fd() != descriptor)
}

/// A mapping can have only one userfaultfd. Gives `pages` up for the program's, `theirs`.
pub fn yield_to(theirs: RawFd, pages: &Range<usize>) {
    let _ = userfault_other_than(theirs).map(|ours| ours.unregister(pages));
}

/// Watches `pages` again, now that the program's userfaultfd has left them.
pub fn resume_after(theirs: RawFd, pages: &Range<usize>) {
    let _ = userfault_other_than(theirs).map(|ours| ours.register(pages));
}
