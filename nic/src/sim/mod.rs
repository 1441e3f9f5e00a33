//! A simulated network in virtual time. The same seed and the same calls give the same run.
//!
//! Hosts hang off one switch. A frame crosses its sender's uplink and then its receiver's downlink,
//! so a downlink is a bottleneck that all senders share. Each host has a kernel of sorts, which
//! resets TCP that is not steered to its port.

mod host;
mod link;
mod packet;
mod state;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use placewire_sys::Time;

pub use self::host::{SimPort, SimRoutes};
pub use self::link::Link;
use self::state::State;
use crate::{Mac, Unreachable};

/// A host's interface.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    /// The largest IP packet.
    pub mtu: usize,
    /// How many frames may wait to be sent. The port refuses more.
    pub transmit_ring: usize,
    /// How many frames may wait to be received. More are dropped, and counted.
    pub receive_ring: usize,
    /// From the host to the switch. Frames wait for it in the transmit ring, not in its queue.
    pub uplink: Link,
    /// From the switch to the host.
    pub downlink: Link,
}

impl Default for Interface {
    /// Two of these make a faultless path of 25 Gb/s with a round trip of 50 µs.
    fn default() -> Self {
        let uplink = Link::default();
        Self { mtu: 1500, transmit_ring: 2048, receive_ring: 2048, uplink, downlink: uplink }
    }
}

/// One host of a [`Network`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(u8);

impl Host {
    /// Its address in 192.0.2.0/24.
    pub fn ipv4(self) -> IpAddr {
        Ipv4Addr::new(192, 0, 2, self.0 + 1).into()
    }

    /// Its address in 2001:db8::/64.
    pub fn ipv6(self) -> IpAddr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, u16::from(self.0) + 1).into()
    }

    /// Its Ethernet address.
    pub fn mac(self) -> Mac {
        [2, 0, 0, 0, 0, self.0]
    }

    fn owns(self, address: IpAddr) -> bool {
        address == self.ipv4() || address == self.ipv6()
    }
}

/// Sees each frame as its sender flushes it, and may change it. False drops the frame. It must not
/// call into the network.
pub type Tap = Box<dyn FnMut(Time, Host, &mut [u8]) -> bool + Send>;

/// A handle to the network. Its clones, ports and routes all share it.
#[derive(Clone)]
pub struct Network(Arc<Mutex<State>>);

impl Network {
    /// A network without hosts, at time zero.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State::new(seed))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Panics beyond 254 hosts.
    pub fn add_host(&self, interface: Interface) -> Host {
        self.state().add_host(interface)
    }

    /// The host's port. Dropping it undoes its steering, as the end of a process does.
    pub fn port(&self, host: Host) -> SimPort {
        SimPort::new(self.clone(), host)
    }

    /// The host's routes. They have no descriptor: call `follow` on every step.
    pub fn routes(&self, host: Host) -> SimRoutes {
        SimRoutes { network: self.clone(), host }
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
