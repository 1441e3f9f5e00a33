//! The target's disks. Jobs go to the threads of each, and come back through one queue.

mod changes;
mod identity;
mod image;
mod job;
mod medium;
mod priority;
mod state;
mod store;
mod unflushed;
mod waker;
mod workers;
mod write_back;

use std::sync::Arc;
use std::{io, thread};

use crossbeam::channel::{Receiver, unbounded};
use placewire::{CompletionQueue, Endpoint};

pub use self::image::Image;
pub(crate) use self::job::{Failure, Job};
pub use self::medium::Medium;
pub(crate) use self::state::State;
use self::waker::Waker;
use self::workers::Disk;

pub(crate) struct Disks {
    pub(crate) list: Vec<Disk>,
    /// Their threads can run only while the network's does not.
    pub(crate) share_one_core: bool,
    finished: Receiver<Job>,
    waker: Arc<Waker>,
}

impl Disks {
    /// Finished jobs end a wait on `completions`.
    pub(crate) fn start(
        media: Vec<impl Medium>,
        endpoint: &Endpoint,
        completions: &CompletionQueue,
    ) -> io::Result<Self> {
        let (waker, (sender, finished)) =
            (Arc::new(Waker::new(endpoint, completions)?), unbounded());
        let share_one_core = thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
        let start = |it| Disk::start(Box::new(it), sender.clone(), waker.clone(), share_one_core);
        let list = media.into_iter().map(start).collect::<io::Result<_>>()?;
        Ok(Self { list, share_one_core, finished, waker })
    }

    pub(crate) fn take_finished(&mut self) -> Option<Job> {
        let job = self.finished.try_recv().ok()?;
        self.list[job.disk].note_finished(&job);
        Some(job)
    }

    /// Runs `wait`, a wait on the completion queue, unless a job has finished already.
    pub(crate) fn unless_finished(&self, wait: impl FnOnce()) {
        self.waker.sleep_unless(|| !self.finished.is_empty(), wait);
    }

    /// Finishes the jobs that were submitted, and flushes. It tells how that went for each disk.
    pub(crate) fn stop(self) -> Vec<io::Result<()>> {
        // All at once, so that a disk that hangs keeps no other from its flush.
        let stopping =
            Vec::from_iter(self.list.into_iter().map(|disk| thread::spawn(|| disk.stop())));
        let panicked = |_| Err(io::Error::other("a disk thread has panicked"));
        stopping.into_iter().map(|thread| thread.join().unwrap_or_else(panicked)).collect()
    }
}
