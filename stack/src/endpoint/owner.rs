//! The handle that keeps an engine and its background thread alive.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::background;
use super::shared::{Guard, Shared};
use crate::engine::Engine;
use crate::engine::timing::CLOSE_WAIT;
use crate::{Error, ErrorKind, Result};

/// One RDMA engine with its transports: what a device is to verbs.
///
/// Every handle is `Send` and `Sync`, and keeps its endpoint open. Polling or waiting on any of
/// them drives all of the endpoint's connections. Dropping the last one waits, up to the timeout,
/// until the peers have what was sent, so that its connections end in good order.
///
/// Sockets are made in the network namespace of whichever thread makes or drives the call, so keep
/// all threads that use an endpoint in the namespace in which it was opened.
#[derive(Clone)]
pub struct Endpoint(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    background: Option<JoinHandle<()>>,
}

impl Endpoint {
    pub(crate) fn start(engine: Engine) -> Result<Self> {
        let wants_thread = engine.settings.background;
        let shared = Arc::new(Shared::new(engine)?);
        let spawn = || {
            let shared = Arc::clone(&shared);
            placewire_sys::thread::spawn("placewire", move || background::run(&shared))
        };
        let background = wants_thread.then(spawn).transpose();
        let background =
            background.map_err(|error| Error::system("start the background thread", error))?;
        Ok(Self(Arc::new(Owner { shared, background })))
    }

    #[cfg(feature = "tokio")]
    pub(super) fn has_thread(&self) -> bool {
        self.0.background.is_some()
    }

    #[cfg(feature = "internals")]
    pub(crate) fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> T) -> T {
        work(&mut self.lock())
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_> {
        self.shared().lock()
    }

    pub(super) fn require_same(&self, other: &Self, what: &str) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &other.0) {
            return Err(Error::invalid(format!("the {what} belongs to another endpoint")));
        }
        Ok(())
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.background.stop();
        // A waker that runs on the background thread may drop the last handle.
        let is_other = |it: &JoinHandle<()>| it.thread().id() != thread::current().id();
        if let Some(thread) = self.background.take().filter(is_other) {
            // Its panic, if it had one, has been printed, and a second would abort.
            let _ = thread.join();
        }
        drain(&self.shared);
    }
}

pub(super) fn drain(shared: &Shared) {
    let (timeout, real_time) = {
        let engine = shared.lock();
        (engine.settings.timeouts.peer, engine.is_real_time())
    };
    if real_time {
        shared.wait(timeout, |engine| (!engine.has_undelivered()).then_some(()));
        shared.wait(CLOSE_WAIT, |engine| (!engine.has_closing_links()).then_some(()));
    }
}

pub(super) fn check_depth(what: &str, depth: usize, limit: usize) -> Result<()> {
    if depth > limit {
        let text = format!("a {what} of depth {depth} is above the limit of {limit}");
        return Err(Error::new(ErrorKind::LimitReached, text));
    }
    Ok(())
}
