//! Loads a mapped file's pages on other threads, so that the engine never waits for a disk to read.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use placewire_sys::file_mapping::FileMapping;
use rustc_hash::FxHashMap;

use super::Guard;
use super::timing::JUST_LOADED;

/// What is loaded at once, which is the kernel's own read-ahead.
const CHUNK: usize = 128 << 10;
/// What has to be resident before a connection's turn: its share, and a segment more.
pub(crate) const TURN: usize = 320 << 10;
/// How much of a long message is loaded ahead.
const AHEAD: usize = 4 << 20;
/// For each file. They end when nothing is wanted.
const MOST_THREADS: usize = 8;

#[derive(Debug)]
pub(super) struct Pager {
    pub(super) mapping: FileMapping,
    loading: Mutex<Loading>,
}

#[derive(Debug, Default)]
struct Loading {
    /// The chunks that were asked for lately, and whether each has been loaded.
    asked: FxHashMap<usize, bool>,
    wanted: VecDeque<usize>,
    /// Oldest first.
    loaded: VecDeque<(Instant, usize)>,
    threads: usize,
}

impl Pager {
    pub(super) fn new(mapping: FileMapping) -> Arc<Self> {
        Arc::new(Self { mapping, loading: Mutex::default() })
    }

    /// Whether a turn's worth of `range` can be copied at once. If not, loading it begins.
    pub(super) fn prepare(self: &Arc<Self>, range: Range<usize>) -> bool {
        let first = |len: usize| range.start..range.end.min(range.start + len);
        let chunks = |len| range.start / CHUNK..first(len).end.div_ceil(CHUNK);
        if self.mapping.is_resident(first(TURN)) {
            return true;
        }
        let Loading { asked, wanted, loaded, threads } = &mut *self.lock();
        let now = Instant::now();
        while let Some((_, chunk)) = loaded.pop_front_if(|(at, _)| now > *at + JUST_LOADED) {
            asked.remove(&chunk);
        }
        for chunk in chunks(AHEAD) {
            asked.entry(chunk).or_insert_with(|| {
                wanted.push_back(chunk);
                false
            });
        }
        if !wanted.is_empty() && *threads < MOST_THREADS {
            let this = Arc::clone(self);
            let started = placewire_sys::thread::spawn("placewire-pager", move || this.load());
            *threads += usize::from(started.is_ok());
        }
        // With no thread to be had, a wait for the disk is better than none that ends.
        *threads == 0 || chunks(TURN).all(|chunk| asked[&chunk])
    }

    fn load(&self) {
        let mut loading = self.lock();
        while let Some(chunk) = loading.wanted.pop_front() {
            drop(loading);
            self.mapping.load(chunk * CHUNK..self.mapping.size().min((chunk + 1) * CHUNK));
            loading = self.lock();
            loading.asked.insert(chunk, true);
            loading.loaded.push_back((Instant::now(), chunk));
        }
        loading.threads -= 1;
    }

    fn lock(&self) -> MutexGuard<'_, Loading> {
        self.loading.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// SAFETY: the mapping returns true only if no page has ever had to be replaced.
unsafe impl Guard for Pager {
    fn access(&self, _: *const u8, _: usize, copy: &mut dyn FnMut()) -> bool {
        self.mapping.access(copy)
    }
}
