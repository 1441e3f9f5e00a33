//! A simulated host's port and routes.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::{io, mem};

use placewire_sys::Time;

use super::{Host, Network, packet};
use crate::port::ETHERNET_HEADER;
use crate::{
    Checksum, Frame, LargeFrame, Mac, NextHop, Offloads, Port, PortCounters, Routes, Unreachable,
};

/// How many frames one call receives.
const BATCH: usize = 64;

/// See [`Network::port`].
pub struct SimPort {
    network: Network,
    host: Host,
    queue: usize,
    large_payload: usize,
    reserved: Vec<u8>,
    committed: Vec<Vec<u8>>,
    batch: Vec<Vec<u8>>,
}

impl Network {
    /// The host's port. Dropping it undoes its steering, as the end of a process does.
    pub fn port(&self, host: Host) -> SimPort {
        self.port_on(host, 0)
    }

    /// The same, for one of several receive queues.
    pub fn port_on(&self, host: Host, queue: usize) -> SimPort {
        let (reserved, committed, batch) = Default::default();
        let large_payload = self.state().node(host).interface.large_payload;
        SimPort { network: self.clone(), host, queue, large_payload, reserved, committed, batch }
    }

    /// The host's routes. They have no descriptor: call `follow` on every step.
    pub fn routes(&self, host: Host) -> SimRoutes {
        SimRoutes { network: self.clone(), host }
    }
}

impl Port for SimPort {
    fn mac(&self) -> Mac {
        self.host.mac()
    }

    fn max_frame(&self) -> usize {
        ETHERNET_HEADER + self.network.state().node(self.host).interface.mtu
    }

    fn offloads(&self) -> Offloads {
        Offloads { checksums: false, large_payload: self.large_payload }
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        self.network.state().node(self.host).steered.insert((local, remote));
        Ok(())
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.network.state().node(self.host).steered.remove(&(local, remote));
    }

    fn receive(&mut self) -> usize {
        let mut state = self.network.state();
        state.spare.append(&mut self.batch);
        let now = state.now;
        let node = state.node(self.host);
        let queue = &mut node.queues[self.queue];
        if now < node.paused_until.max(queue.busy_until) {
            return 0;
        }
        let count = queue.frames.len().min(BATCH);
        self.batch.extend(queue.frames.drain(..count));
        queue.busy_until = now + node.interface.frame_cost * count as u32;
        node.counters.received += count as u64;
        count
    }

    fn frame(&self, index: usize) -> Frame<'_> {
        Frame { bytes: &self.batch[index], checksum: Checksum::Unverified }
    }

    fn release(&mut self) {
        self.network.state().spare.append(&mut self.batch);
    }

    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        let mut state = self.network.state();
        let now = state.now;
        let node = state.node(self.host);
        while node.departures.pop_front_if(|at| *at <= now).is_some() {}
        if node.departures.len() + self.committed.len() >= node.interface.transmit_ring {
            return None;
        }
        // Every buffer can hold any frame, so none has to grow later.
        let max_frame = ETHERNET_HEADER + node.interface.mtu;
        if self.reserved.capacity() == 0 {
            self.reserved = state.spare.pop().unwrap_or_default();
        }
        self.reserved.reserve(max_frame.saturating_sub(self.reserved.len()));
        self.reserved.resize(len, 0);
        Some(&mut self.reserved)
    }

    fn commit(&mut self, len: usize) {
        assert!(len <= self.reserved.len(), "more was committed than reserved");
        self.reserved.truncate(len);
        self.committed.push(mem::take(&mut self.reserved));
    }

    fn send_large(&mut self, large: LargeFrame<'_>) -> bool {
        let len = large.payload[0].len() + large.payload[1].len();
        assert!((large.segment + 1..=self.large_payload).contains(&len), "it is not a large frame");
        let has_room = self.reserve(0).is_some();
        for at in (0..len).step_by(large.segment).filter(|_| has_room) {
            let mut frame = self.network.state().buffer();
            packet::cut(large, at, &mut frame);
            self.committed.push(frame);
        }
        has_room
    }

    fn flush(&mut self) -> bool {
        let mut state = self.network.state();
        for frame in self.committed.drain(..) {
            let node = state.node(self.host);
            node.counters.sent += 1;
            if frame.len() > ETHERNET_HEADER + node.interface.mtu {
                node.counters.invalid_descriptors += 1;
            } else {
                state.send(self.host, frame);
            }
        }
        true
    }

    fn descriptor(&self, _: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    fn counters(&self) -> PortCounters {
        self.network.state().node(self.host).counters
    }
}

impl Drop for SimPort {
    fn drop(&mut self) {
        let mut state = self.network.state();
        let node = state.node(self.host);
        node.steered.clear();
        node.queues[self.queue].frames.clear();
    }
}

/// See [`Network::routes`].
pub struct SimRoutes {
    network: Network,
    host: Host,
}

impl Routes for SimRoutes {
    fn next_hop(&mut self, _: Time, local: IpAddr, remote: IpAddr) -> NextHop {
        let mut state = self.network.state();
        let peer = (0..state.nodes.len() as u8).map(Host).find(|host| host.owns(remote));
        let node = state.node(self.host);
        let on_link = match remote {
            IpAddr::V4(remote) => remote.octets()[..3] == [192, 0, 2],
            IpAddr::V6(remote) => remote.segments()[..4] == [0x2001, 0xdb8, 0, 0],
        };
        NextHop::Unreachable(match (node.fault, peer) {
            (Some(fault), _) => fault,
            _ if !self.host.owns(local) => Unreachable::AddressGone,
            (None, Some(peer)) => {
                return NextHop::Ready { mac: peer.mac(), mtu: node.interface.mtu };
            }
            (None, None) if on_link => Unreachable::NoNeighbour,
            (None, None) => Unreachable::NoRoute,
        })
    }

    fn follow(&mut self) -> bool {
        mem::take(&mut self.network.state().node(self.host).routes_changed)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
