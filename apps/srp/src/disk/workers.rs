//! The threads that wait for one disk, so that neither the network nor another disk does.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};

use super::changes::Changes;
use super::job::{Failure, Job};
use super::medium::Medium;
use super::priority;
use super::state::State;
use super::store::Store;
use super::waker::Waker;
use crate::scsi::{Access, Verb};
use crate::timing::SIZE_CHECK;

/// How many reads can wait for the disk at once.
const READERS: usize = 16;

/// Copying more than this out of the page cache costs the network's thread more than a hand-off.
const SHORT_READ: usize = 64 << 10;

struct Shared {
    store: Store,
    finished: Sender<Job>,
    waker: Arc<Waker>,
}

/// The queues have no limit of their own: each job counts against its channel's budget.
pub(crate) struct Disk {
    shared: Arc<Shared>,
    reads: Sender<Job>,
    /// One thread serves it. The kernel takes a file's buffered writes one at a time anyway, and
    /// this way a write from a lost connection cannot land on top of a later one.
    writes: Sender<Job>,
    changes: Changes,
    shares_one_core: bool,
    flushes: Sender<Job>,
    threads: Vec<JoinHandle<()>>,
}

impl Disk {
    pub(super) fn start(
        medium: Box<dyn Medium>,
        finished: Sender<Job>,
        waker: Arc<Waker>,
        shares_one_core: bool,
    ) -> io::Result<Self> {
        let [reads, writes, flushes] = [(); 3].map(|()| unbounded());
        let shared = Arc::new(Shared { store: Store::new(medium), finished, waker });
        let mut threads = Vec::new();
        for (name, jobs, count) in [("srp-read", reads.1, READERS), ("srp-write", writes.1, 1)] {
            for _ in 0..count {
                let (shared, jobs, flushes) = (shared.clone(), jobs.clone(), flushes.0.clone());
                let work = move || shared.perform_each(&jobs, &flushes);
                threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
            }
        }
        let flusher = Arc::clone(&shared);
        let work = move || flusher.flush_for(&flushes.1);
        threads.push(thread::Builder::new().name("srp-flush".into()).spawn(work)?);
        let (reads, writes, flushes) = (reads.0, writes.0, flushes.0);
        let changes = Changes::default();
        Ok(Self { shared, shares_one_core, reads, writes, changes, flushes, threads })
    }

    pub(crate) fn state(&self) -> &Arc<State> {
        &self.shared.store.state
    }

    /// Brings the size up to date, if that needs no wait.
    pub(crate) fn measure_cached(&self) {
        self.shared.store.measure_cached();
    }

    /// Does a read on this thread, if it needs no wait and a hand-off would gain nothing.
    pub(crate) fn read_cached(&self, access: Access, out: &mut [u8]) -> bool {
        access.verb == Verb::Read
            && (access.len <= SHORT_READ || self.shares_one_core)
            && !access.durable
            && !self.changes.overlap(access)
            && self.shared.store.read_cached(access.offset, out)
    }

    pub(crate) fn submit(&mut self, job: Job) {
        let queue = match job.access {
            Access { verb: Verb::Flush, .. } => &self.flushes,
            access if access.writes() => {
                self.changes.begin(&job, &self.shared.store.state.unit());
                &self.writes
            }
            access if self.changes.overlap(access) => &self.writes,
            _ => &self.reads,
        };
        queue.send(job).expect("the disk's threads run until it stops");
    }

    pub(super) fn note_finished(&mut self, job: &Job) {
        if job.access.writes() {
            self.changes.end(job);
        }
    }

    /// Finishes the jobs that were submitted, and flushes.
    pub(super) fn stop(self) -> io::Result<()> {
        drop((self.reads, self.writes, self.flushes));
        for thread in self.threads {
            thread.join().map_err(|_| io::Error::other("a disk thread has panicked"))?;
        }
        self.shared.store.flush().map_err(|Failure { message, .. }| {
            let earlier = "a flush of the disk has failed, so written data may be lost";
            io::Error::other(message.unwrap_or(earlier.into()))
        })
    }
}

impl Shared {
    fn perform_each(&self, jobs: &Receiver<Job>, flushes: &Sender<Job>) {
        priority::never_preempt();
        for mut job in jobs {
            job.result = self.store.perform(job.access, job.data.as_deref_mut().unwrap_or(&mut []));
            if job.access.durable && job.result.is_ok() {
                flushes.send(job).expect("the flushing thread ends last");
            } else {
                self.finish(job);
            }
        }
    }

    /// One flush serves all the jobs that were waiting when it began. This thread has the least to
    /// do, so it also watches the size.
    fn flush_for(&self, jobs: &Receiver<Job>) {
        loop {
            match jobs.recv_timeout(SIZE_CHECK) {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
                Ok(first) => {
                    let waiting: Vec<_> = std::iter::once(first).chain(jobs.try_iter()).collect();
                    let result = self.store.flush();
                    for job in waiting {
                        self.finish(Job { result: result.clone(), ..job });
                    }
                }
            }
            // If it fails, the next write does too, and says why.
            let _ = self.store.measure();
        }
    }

    fn finish(&self, job: Job) {
        if self.finished.send(job).is_ok() {
            self.waker.wake();
        }
    }
}
