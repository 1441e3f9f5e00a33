//! What a caller knows of a host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use placewire_sys::Time;

use super::Link;
use crate::Mac;

/// A host's interface.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    /// The largest IP packet.
    pub mtu: usize,
    /// How many frames may wait to be sent. The port refuses more.
    pub transmit_ring: usize,
    /// How many frames may wait in a receive queue. More are dropped, and counted.
    pub receive_ring: usize,
    /// How many receive queues there are. A hash of a frame's ports picks one.
    pub queues: usize,
    /// How long a queue's reader is busy with each frame, and takes no other.
    pub frame_cost: Duration,
    /// See [`Offloads::large_payload`](crate::Offloads::large_payload).
    pub large_payload: usize,
    /// From the host to the switch. Frames wait for it in the transmit ring, not in its queue.
    pub uplink: Link,
    /// From the switch to the host.
    pub downlink: Link,
}

impl Default for Interface {
    /// Two of these make a faultless path of 25 Gb/s with a round trip of 50 µs.
    fn default() -> Self {
        let uplink = Link::default();
        Self {
            mtu: 1500,
            transmit_ring: 2048,
            receive_ring: 2048,
            queues: 1,
            frame_cost: Duration::ZERO,
            large_payload: 0,
            uplink,
            downlink: uplink,
        }
    }
}

/// One host of a [`Network`](super::Network).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(pub(super) u8);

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

    pub(super) fn owns(self, address: IpAddr) -> bool {
        address == self.ipv4() || address == self.ipv6()
    }
}

/// Sees each frame as its sender flushes it, and may change it. False drops the frame. It must not
/// call into the network.
pub type Tap = Box<dyn FnMut(Time, Host, &mut [u8]) -> bool + Send>;
