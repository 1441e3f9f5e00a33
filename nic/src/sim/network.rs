//! The handle through which a test drives the network.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use placewire_sys::Time;

use super::state::State;
use super::{Host, Interface, Tap};
use crate::Unreachable;

/// A handle to the network. Its clones, ports and routes all share it.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// A network without hosts, at time zero.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State::new(seed))))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Panics beyond 254 hosts.
    pub fn add_host(&self, interface: Interface) -> Host {
        self.state().add_host(interface)
    }

    /// Changes a host's interface. Frames already on their way are not affected.
    pub fn configure(&self, host: Host, change: impl FnOnce(&mut Interface)) {
        let mut state = self.state();
        let node = state.node(host);
        change(&mut node.interface);
        node.routes_changed = true;
    }

    /// Makes the host's routes report `fault`, and cuts it off meanwhile. `None` mends it.
    pub fn set_fault(&self, host: Host, fault: Option<Unreachable>) {
        let mut state = self.state();
        let node = state.node(host);
        (node.fault, node.routes_changed) = (fault, true);
    }

    /// Loses every frame to and from the host for a while, with no word to anyone.
    pub fn cut_off(&self, host: Host, span: Duration) {
        let until = self.now() + span;
        self.state().node(host).cut_until = until;
    }

    /// Stops the host's port from receiving for a while, so that frames pile up in its ring. To
    /// model a process that is not scheduled, do not poll it while it [is paused](Self::is_paused).
    pub fn pause(&self, host: Host, span: Duration) {
        let until = self.now() + span;
        self.state().node(host).paused_until = until;
    }

    /// See [`Network::pause`].
    pub fn is_paused(&self, host: Host) -> bool {
        self.now() < self.state().node(host).paused_until
    }

    /// Replaces the tap.
    pub fn set_tap(&self, tap: Option<Tap>) {
        self.state().tap = tap;
    }

    /// Delivers a frame to the host at once, past all links.
    pub fn inject(&self, host: Host, frame: &[u8]) {
        self.state().inject(host, frame);
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.state().now
    }

    /// When a frame next moves or a pause ends: now, if a port has frames to receive.
    pub fn next_event_time(&self) -> Time {
        self.state().next_event_time()
    }

    /// Moves the clock forward to `time`, and the frames with it.
    pub fn advance_to(&self, time: Time) {
        self.state().advance_to(time);
    }
}
