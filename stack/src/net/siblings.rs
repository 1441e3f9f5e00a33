//! The listeners that an endpoint's engines have, of which several may be on one address.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::kernel::Socket;
use super::shm::Offers;

pub(super) struct Sibling {
    pub(super) local: SocketAddr,
    pub(super) socket: Weak<Socket>,
    /// A local peer cannot know which listener the kernel will pick, so any may have its offer.
    pub(super) offers: Weak<Mutex<Offers>>,
}

#[derive(Clone, Default)]
pub(crate) struct Siblings(Arc<Mutex<Vec<Sibling>>>);

impl Siblings {
    pub(super) fn lock(&self) -> MutexGuard<'_, Vec<Sibling>> {
        let mut listeners = locked(&self.0);
        listeners.retain(|listener| listener.socket.strong_count() > 0);
        listeners
    }

    pub(super) fn offers_at(&self, local: SocketAddr) -> Vec<Arc<Mutex<Offers>>> {
        self.lock()
            .iter()
            .filter(|it| it.local == local)
            .filter_map(|it| it.offers.upgrade())
            .collect()
    }
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
