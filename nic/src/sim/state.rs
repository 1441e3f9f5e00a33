//! The frames on their way, and the hosts between which they move.

use std::collections::VecDeque;
use std::net::SocketAddr;

use placewire_sys::Time;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rustc_hash::FxHashSet;

use super::link::Wire;
use super::{Host, Interface, Tap, packet};
use crate::port::{ETHERNET_HEADER, ends};
use crate::{PortCounters, Unreachable};

#[derive(Clone, Default)]
pub(super) struct Queue {
    pub frames: VecDeque<Vec<u8>>,
    pub busy_until: Time,
}

#[derive(Default)]
pub(super) struct Node {
    pub interface: Interface,
    pub steered: FxHashSet<(SocketAddr, Option<SocketAddr>)>,
    pub queues: Vec<Queue>,
    /// When each frame in the transmit ring will have left.
    pub departures: VecDeque<Time>,
    pub counters: PortCounters,
    pub fault: Option<Unreachable>,
    pub routes_changed: bool,
    pub cut_until: Time,
    pub paused_until: Time,
    uplink: Wire,
    downlink: Wire,
}

impl Node {
    fn is_cut_off(&self, now: Time) -> bool {
        self.fault.is_some() || now < self.cut_until
    }

    #[inline(always)]
    fn takes(&self, (local, remote): (SocketAddr, SocketAddr)) -> bool {
        let any = if local.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() };
        let has = |local, remote| self.steered.contains(&(local, remote));
        has(local, Some(remote))
            || has(local, None)
            || has(SocketAddr::new(any, local.port()), None)
    }
}

#[derive(Clone, Copy)]
enum Stop {
    Switch { corrupt: bool },
    Host(u8),
}

struct Arrival {
    at: Time,
    /// Keeps frames that arrive together in order.
    serial: u64,
    stop: Stop,
    frame: Vec<u8>,
}

impl Arrival {
    fn order(&self) -> u128 {
        u128::from(self.at.0) << 64 | u128::from(self.serial)
    }
}

pub(super) struct State {
    pub now: Time,
    pub tap: Option<Tap>,
    pub nodes: Vec<Node>,
    /// Buffers to use again.
    pub spare: Vec<Vec<u8>>,
    /// One queue for ICMP errors, and then two for each host: a link keeps nearly all in order.
    arrivals: Vec<VecDeque<Arrival>>,
    /// The order of the first in each.
    firsts: Vec<u128>,
    serial: u64,
    random: ChaCha8Rng,
}

impl State {
    pub(super) fn new(seed: u64) -> Self {
        let (nodes, spare, arrivals) = (Vec::new(), Vec::new(), vec![VecDeque::new()]);
        let random = ChaCha8Rng::seed_from_u64(seed);
        Self {
            now: Time(0),
            tap: None,
            nodes,
            spare,
            arrivals,
            firsts: vec![u128::MAX],
            serial: 0,
            random,
        }
    }

    pub(super) fn add_host(&mut self, interface: Interface) -> Host {
        assert!(self.nodes.len() < 254, "a simulated network has at most 254 hosts");
        self.nodes.push(Node {
            interface,
            queues: vec![Queue::default(); interface.queues],
            ..Node::default()
        });
        self.arrivals.extend([VecDeque::new(), VecDeque::new()]);
        self.firsts.extend([u128::MAX; 2]);
        Host(self.nodes.len() as u8 - 1)
    }

    pub(super) fn node(&mut self, host: Host) -> &mut Node {
        &mut self.nodes[usize::from(host.0)]
    }

    pub(super) fn buffer(&mut self) -> Vec<u8> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer
    }

    fn copy_of(&mut self, frame: &[u8]) -> Vec<u8> {
        let mut copy = self.buffer();
        copy.extend_from_slice(frame);
        copy
    }

    pub(super) fn inject(&mut self, host: Host, frame: &[u8]) {
        let frame = self.copy_of(frame);
        self.deliver(host, frame);
    }

    pub(super) fn send(&mut self, from: Host, mut frame: Vec<u8>) {
        let now = self.now;
        let passes = self.tap.as_mut().is_none_or(|tap| tap(now, from, &mut frame));
        let node = &mut self.nodes[usize::from(from.0)];
        let link = node.interface.uplink;
        let mut corrupt = false;
        let times = node.uplink.carry(&link, now, &mut frame, &mut corrupt, &mut self.random);
        while node.departures.pop_front_if(|at| *at <= now).is_some() {}
        node.departures.push_back(node.uplink.busy_until);
        if passes && !node.is_cut_off(now) && self.fits(&frame, link.mtu) {
            self.schedule(1 + 2 * usize::from(from.0), times, Stop::Switch { corrupt }, frame);
        } else {
            self.spare.push(frame);
        }
    }

    /// Complains to the sender if it does not.
    fn fits(&mut self, frame: &[u8], mtu: usize) -> bool {
        let fits = frame.len().saturating_sub(ETHERNET_HEADER) <= mtu;
        if !fits {
            let mut reply = self.buffer();
            let made = packet::too_big(frame, mtu, &mut reply);
            self.schedule(
                0,
                [made.map(|()| self.now), None],
                Stop::Switch { corrupt: false },
                reply,
            );
        }
        fits
    }

    #[inline(always)]
    fn schedule(&mut self, link: usize, times: [Option<Time>; 2], stop: Stop, frame: Vec<u8>) {
        if let Some(at) = times[1] {
            let copy = self.copy_of(&frame);
            self.enqueue(link, at, stop, copy);
        }
        match times[0] {
            Some(at) => self.enqueue(link, at, stop, frame),
            None => self.spare.push(frame),
        }
    }

    #[inline(always)]
    fn enqueue(&mut self, link: usize, at: Time, stop: Stop, frame: Vec<u8>) {
        self.serial += 1;
        let (queue, arrival) =
            (&mut self.arrivals[link], Arrival { at, serial: self.serial, stop, frame });
        self.firsts[link] = self.firsts[link].min(arrival.order());
        if queue.back().is_none_or(|last| last.at <= at) {
            return queue.push_back(arrival);
        }
        queue.insert(queue.partition_point(|it| it.at <= at), arrival);
    }

    #[inline(always)]
    fn forward(&mut self, mut frame: Vec<u8>, mut corrupt: bool) {
        let to = Host(frame.get(5).copied().unwrap_or(u8::MAX));
        let node = self.nodes.get(usize::from(to.0)).filter(|_| frame.starts_with(&to.mac()));
        let Some(link) = node.map(|node| node.interface.downlink) else {
            return self.spare.push(frame);
        };
        let mut times = [None; 2];
        if self.fits(&frame, link.mtu) {
            let node = &mut self.nodes[usize::from(to.0)];
            if !node.is_cut_off(self.now) && node.downlink.has_room(&link, self.now, frame.len()) {
                if node.downlink.is_congested(&link, self.now) && !corrupt {
                    packet::mark(&mut frame);
                }
                times = node.downlink.carry(
                    &link,
                    self.now,
                    &mut frame,
                    &mut corrupt,
                    &mut self.random,
                );
            }
        }
        self.schedule(2 + 2 * usize::from(to.0), times, Stop::Host(to.0), frame);
    }

    #[inline(always)]
    fn deliver(&mut self, host: Host, frame: Vec<u8>) {
        let node = self.node(host);
        match ends(&frame).filter(|(local, _)| host.owns(local.ip())) {
            Some(ends) if !node.takes(ends) => {
                let mut reply = self.buffer();
                match packet::reset(&frame, &mut reply) {
                    Some(()) => self.send(host, reply),
                    None => self.spare.push(reply),
                }
            }
            Some((local, remote)) => {
                let queue = usize::from(local.port() ^ remote.port()) % node.queues.len();
                let frames = &mut node.queues[queue].frames;
                if frames.len() < node.interface.receive_ring {
                    return frames.push_back(frame);
                }
                node.counters.dropped += 1;
            }
            None => {}
        }
        self.spare.push(frame);
    }

    pub(super) fn next_event_time(&self) -> Time {
        let wakes = self.nodes.iter().filter_map(|node| {
            let waiting = node.queues.iter().filter(|queue| !queue.frames.is_empty());
            match node.paused_until {
                until if until > self.now => Some(until),
                _ => waiting.map(|queue| queue.busy_until.max(self.now)).min(),
            }
        });
        wakes
            .chain(self.arrivals.iter().filter_map(|queue| Some(queue.front()?.at)))
            .min()
            .unwrap_or(Time::NEVER)
    }

    pub(super) fn advance_to(&mut self, time: Time) {
        loop {
            let (mut link, mut first) = (0, u128::MAX);
            for (index, &order) in self.firsts.iter().enumerate() {
                (link, first) = if order < first { (index, order) } else { (link, first) };
            }
            let queue = &mut self.arrivals[link];
            let Some(Arrival { at, stop, frame, .. }) = queue.pop_front_if(|next| next.at <= time)
            else {
                break;
            };
            (self.now, self.firsts[link]) = (at, queue.front().map_or(u128::MAX, Arrival::order));
            match stop {
                Stop::Switch { corrupt } => self.forward(frame, corrupt),
                Stop::Host(host) => self.deliver(Host(host), frame),
            }
        }
        self.now = self.now.max(time);
    }
}
