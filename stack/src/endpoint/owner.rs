//! The handle that keeps engines and their background threads alive.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::background;
use super::shared::{Guard, Shared};
use crate::engine::Engine;
use crate::engine::timing::{CLOSE_WAIT, DRAIN_CHECK};
use crate::{Error, ErrorKind, Result};

/// One RDMA engine with its transports: what a device is to verbs.
///
/// Every handle is `Send` and `Sync`, and keeps its endpoint open. Polling or waiting on any of
/// them drives all of the engine's connections. Dropping the last one waits, up to the timeout,
/// until the peers have what was sent, so that its connections end in good order.
///
/// An endpoint can have [several engines](crate::EndpointBuilder::engines), to use several cores.
///
/// Sockets are made in the network namespace of whichever thread makes or drives the call, so keep
/// all threads that use an endpoint in the namespace in which it was opened.
#[derive(Clone)]
pub struct Endpoint {
    shared: Arc<Shared>,
    owner: Arc<Owner>,
}

/// Engines end together, since the frames of one may arrive on a queue of another.
struct Owner {
    engines: Vec<Arc<Shared>>,
    threads: Vec<JoinHandle<()>>,
}

impl Endpoint {
    pub(crate) fn start(engines: Vec<Engine>) -> Result<Self> {
        let mut owner = Owner { engines: Vec::new(), threads: Vec::new() };
        for engine in engines {
            let wants_thread = engine.settings.background;
            let shared = Arc::clone(owner.engines.push_mut(Arc::new(Shared::new(engine)?)));
            if wants_thread {
                let thread =
                    placewire_sys::thread::spawn("placewire", move || background::run(&shared));
                let failed = |error| Error::system("start the background thread", error);
                owner.threads.push(thread.map_err(failed)?);
            }
        }
        Ok(Self { shared: Arc::clone(&owner.engines[0]), owner: Arc::new(owner) })
    }

    /// A handle to each of the endpoint's [engines](crate::EndpointBuilder::engines). The first is
    /// the one that [`open`](crate::EndpointBuilder::open) gave.
    pub fn engines(&self) -> Vec<Self> {
        let handle = |shared| Self { shared: Arc::clone(shared), owner: Arc::clone(&self.owner) };
        self.owner.engines.iter().map(handle).collect()
    }

    #[cfg(feature = "tokio")]
    pub(super) fn downgrade(&self) -> std::sync::Weak<Shared> {
        Arc::downgrade(&self.shared)
    }

    #[cfg(feature = "internals")]
    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        work(&mut self.lock())
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.shared
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        self.shared.lock()
    }

    pub(super) fn require_same(&self, other: &Self, what: &str) -> Result<()> {
        if !Arc::ptr_eq(&self.shared, &other.shared) {
            let whole = if Arc::ptr_eq(&self.owner, &other.owner) { "engine" } else { "endpoint" };
            return Err(Error::invalid(format!("the {what} belongs to another {whole}")));
        }
        Ok(())
    }

    pub(super) fn drain_engines(&self) {
        self.owner.drain();
    }
}

impl Owner {
    fn drain(&self) {
        let Some(first) = self.engines.first().map(|shared| shared.lock()) else { return };
        let (timeout, real_time) = (first.settings.timeouts.peer, first.is_real_time());
        drop(first);
        if real_time {
            self.wait_for_all(timeout, |engine| !engine.has_undelivered());
            self.wait_for_all(CLOSE_WAIT, |engine| !engine.has_closing_links());
        }
    }

    fn wait_for_all(&self, timeout: Duration, is_done: impl Fn(&mut Engine) -> bool) {
        let wait = |shared: &Shared, timeout| shared.wait(timeout, |it| is_done(it).then_some(()));
        if let [only] = &self.engines[..] {
            wait(only, timeout);
            return;
        }
        let (start, mut is_over) = (Instant::now(), false);
        while !is_over && start.elapsed() < timeout {
            is_over = true;
            for shared in &self.engines {
                shared.lock().progress(true);
                is_over &= wait(shared, DRAIN_CHECK).is_some();
            }
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engines.iter().for_each(|shared| shared.background.stop());
        // A waker that runs on a background thread may drop the last handle.
        let is_other = |it: &JoinHandle<()>| it.thread().id() != thread::current().id();
        for thread in self.threads.drain(..).filter(is_other) {
            // Its panic, if it had one, has been printed, and a second would abort.
            let _ = thread.join();
        }
        self.drain();
    }
}

pub(super) fn check_depth(what: &str, depth: usize, limit: usize) -> Result<()> {
    if depth > limit {
        let text = format!("a {what} of depth {depth} is above the limit of {limit}");
        return Err(Error::new(ErrorKind::LimitReached, text));
    }
    Ok(())
}
