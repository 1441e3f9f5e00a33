//! A completion queue and its channel.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Instant;

use placewire::{Buffer, Completion, CompletionQueue, Notify};
use rustc_hash::FxHashMap;

use super::status::{Entry, QpRecord};
use crate::abi::call::lock;
use crate::abi::events::{Owner, Pointer, Queue};
use crate::abi::object::Object;
use crate::abi::session::Session;
use crate::faults::Schedule;
use crate::process;
use crate::sys::*;

pub type CompletionChannel = Object<ibv_comp_channel, Arc<Queue<Pointer<ibv_cq>>>>;
pub type Cq = Object<ibv_cq, Completions>;

pub struct Completions {
    pub queue: CompletionQueue,
    /// By the id of their queue pair. The completions of one that is gone are dropped.
    pub records: Mutex<FxHashMap<u64, QpRecord>>,
    /// Buffers for inline data, which come back with completions.
    pub spare: Mutex<Vec<Buffer>>,
    /// How many completions the program has taken.
    pub delivered: AtomicUsize,
    pub channel: Option<Arc<CompletionChannel>>,
    /// Puts an event on the channel.
    pub waker: OnceLock<Waker>,
    pub owner: Owner,
    pub polling: Session,
    pub is_watched: bool,
    pub late: Option<Box<Mutex<Late>>>,
}

/// The completions that `--fault late` holds back. See [`crate::connection::late`].
pub struct Late {
    pub schedule: Schedule,
    /// Each with the time when it falls due.
    pub held: VecDeque<(Instant, Entry)>,
    pub due: VecDeque<Entry>,
    pub armed: Option<Notify>,
}

thread_local! {
    /// Kept between polls, so that none allocates.
    static TAKEN: Cell<Vec<Completion>> = const { Cell::new(Vec::new()) };
}

impl Cq {
    /// Gives `put` up to `room` completions, and returns how many.
    #[inline]
    pub fn take(&self, room: usize, mut put: impl FnMut(Entry)) -> usize {
        let mut count = 0;
        // The most common call needs no list.
        if room == 1 {
            while count == 0
                && let Some(completion) = self.queue.poll()
            {
                count = self.deliver([completion], &mut put);
            }
        } else {
            let mut taken = TAKEN.try_with(Cell::take).unwrap_or_default();
            while count == 0 && self.queue.poll_many(&mut taken, room) > 0 {
                count = self.deliver(taken.drain(..), &mut put);
            }
            let _ = TAKEN.try_with(|kept| kept.set(taken));
        }
        count
    }

    /// Passes on those of `taken` that the program is to see, and returns how many.
    #[inline]
    fn deliver(
        &self,
        taken: impl IntoIterator<Item = Completion>,
        put: &mut impl FnMut(Entry),
    ) -> usize {
        if process::is_exiting() {
            return 0;
        }
        let (mut records, mut count) = (lock(&self.records), 0);
        for completion in taken {
            let mut record = records.get_mut(&completion.queue_pair());
            let described = record.as_mut().and_then(|record| record.describe(&completion));
            if record.is_some_and(|record| record.is_spent()) {
                records.remove(&completion.queue_pair());
            }
            if let Some(wc) = described {
                put(Entry {
                    wc,
                    timestamp: completion.timestamp(),
                    is_solicited: completion.is_solicited(),
                });
                count += 1;
            }
            for buffer in completion.into_buffers() {
                lock(&self.spare).push(buffer);
            }
        }
        // The lock makes this sum exact.
        self.delivered.store(self.delivered.load(Relaxed).wrapping_add(count), Relaxed);
        count
    }
}

impl Drop for Completions {
    fn drop(&mut self) {
        if let Some(channel) = &self.channel {
            channel.withdraw(&self.owner);
        }
    }
}
