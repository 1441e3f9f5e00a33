//! Carries a scenario out, from the first SYN until no connection is left.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use placewire::internals::queued;
use placewire::{
    Access, Buffer, Completion, CompletionQueue, Error, ErrorKind, Event, EventQueue, Handshake,
    Listener, MemoryRegion, Operation, ProtectionDomain, QueuePair, QueuePairOptions,
    SharedReceiveQueue, Span, State, Work,
};
use placewire_nic::sim::{Host, Tap};
use placewire_sys::Time;

use crate::dice::Dice;
use crate::exchange::Exchange;
use crate::lane::{Lane, Peer};
use crate::program::Action;
use crate::receives::Receives;
use crate::scenario::{EndPlan, Ending, HostPlan, Scenario, TIMEOUT};
use crate::world::World;

/// How long a run may go without a posting or a completion, on links with faults and without.
/// A lost wake-up that only a timer makes good passes the second.
const PATIENCE_WITH_FAULTS: Duration = TIMEOUT.saturating_mul(3);
const PATIENCE_WITHOUT: Duration = Duration::from_millis(500);

/// The id of the Write that draws a Terminate.
const OFFENCE: u64 = u64::MAX;

/// What a run moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub operations: u64,
    pub bytes: u64,
    pub frames: u64,
    pub retransmissions: u64,
    /// What went to and from smoltcp.
    pub peer_bytes: u64,
}

/// Panics at the first difference from the model.
pub fn run(seed: u64, scenario: &Scenario, dice: Dice, tap: Option<Tap>) -> Totals {
    let mut run = Run::new(seed, scenario, dice);
    run.exchange = scenario.peer.as_ref().map(|plan| Exchange::start(&run.world, plan));
    run.world.network.set_tap(tap);
    while !run.is_over() {
        run.step();
    }
    run.check();
    run.totals()
}

/// The program on one host.
struct Node {
    domain: ProtectionDomain,
    completions: CompletionQueue,
    shared: Option<(SharedReceiveQueue, Receives)>,
    counter: MemoryRegion,
    events: EventQueue,
    seen: Vec<Event>,
}

/// Ends come in twos, the initiator first, so the peer of the one at `index` is at `index ^ 1`.
struct End<'a> {
    plan: &'a EndPlan,
    pair: QueuePair,
    /// `None` on a host that shares its receives.
    receives: Option<Receives>,
    /// A responder's.
    listener: Option<Listener>,
    /// When it connects or accepts.
    start_at: Time,
    has_ended: bool,
}

struct Run<'a> {
    scenario: &'a Scenario,
    dice: Dice,
    world: World,
    nodes: Vec<Node>,
    ends: Vec<End<'a>>,
    /// Each starts at the end with the same index.
    lanes: Vec<Lane<'a>>,
    exchange: Option<Exchange<'a>>,
    last_action: Time,
}

impl<'a> Run<'a> {
    fn new(seed: u64, scenario: &'a Scenario, dice: Dice) -> Self {
        let world = World::new(seed, scenario.ipv6, scenario.poll_interval);
        let (nodes, ends, lanes, exchange, last_action) = Default::default();
        let mut run = Self { scenario, dice, world, nodes, ends, lanes, exchange, last_action };
        let plans = scenario.connections.as_flattened();
        for (host, plan) in scenario.hosts.iter().enumerate() {
            let senders = (0..plans.len()).filter(|index| plans[index ^ 1].host == host);
            run.add_node(plan, senders.flat_map(|index| message_sizes(&plans[index])).collect());
        }
        for (index, plan) in plans.iter().enumerate() {
            run.add_end(plan, message_sizes(&plans[index ^ 1]));
        }
        for (index, plan) in plans.iter().enumerate() {
            let node = &run.nodes[plans[index ^ 1].host];
            let (queue_pair, counter) = (run.ends[index ^ 1].pair.id(), node.counter.span());
            let peer = Peer { domain: &node.domain, queue_pair, counter };
            let (domain, doomed) = (&run.nodes[plan.host].domain, run.is_doomed(index));
            run.lanes.push(Lane::new(&mut run.dice, &plan.program, domain, peer, doomed));
        }
        run
    }

    fn add_node(&mut self, plan: &HostPlan, incoming: Vec<usize>) {
        let endpoint = &self.world.add(plan.interface, plan.builder()).endpoint;
        let domain = endpoint.protection_domain();
        let shared = plan.shares_receives.then(|| {
            // Any message may come for any receive.
            let sizes = vec![incoming.iter().copied().max().unwrap_or(0); incoming.len()];
            let queue = domain.shared_receive_queue(plan.receive_depth).unwrap();
            (queue, Receives::new(&domain, sizes, plan.receive_delay))
        });
        let completions = endpoint.completion_queue(plan.completion_depth).unwrap();
        let counter = domain.register(Buffer::zeroed(8), Access::REMOTE_ATOMIC).unwrap();
        let events = endpoint.event_queue().unwrap();
        self.nodes.push(Node { domain, completions, shared, counter, events, seen: Vec::new() });
    }

    fn add_end(&mut self, plan: &'a EndPlan, mut incoming: Vec<usize>) {
        let (node, host) = (&self.nodes[plan.host], &self.scenario.hosts[plan.host]);
        let options = QueuePairOptions::new(&node.completions).send_depth(plan.send_depth);
        let (options, receives) = if let Some((queue, _)) = &node.shared {
            (options.shared_receives(queue), None)
        } else {
            // Spare ones must come back flushed.
            incoming.extend(vec![10; self.dice.up_to(2)]);
            let receives = Receives::new(&node.domain, incoming, host.receive_delay);
            (options.receive_depth(host.receive_depth), Some(receives))
        };
        let machine = &self.world.machines[plan.host];
        let address = SocketAddr::new(machine.address, 7000 + self.ends.len() as u16);
        let responds = self.ends.len() % 2 == 1;
        self.ends.push(End {
            plan,
            pair: node.domain.queue_pair(options).unwrap(),
            receives,
            listener: responds.then(|| machine.endpoint.listen(address).unwrap()),
            start_at: Time(0) + self.dice.micros_up_to(host.post_delay),
            has_ended: false,
        });
    }

    fn is_doomed(&self, index: usize) -> bool {
        self.scenario.connections[index / 2].iter().any(|end| end.ending.is_abrupt())
    }

    fn is_over(&self) -> bool {
        self.lanes.iter().all(Lane::is_done)
            && self.exchange.as_ref().is_none_or(Exchange::is_over)
            && self.ends.iter().all(|end| end.receives.as_ref().is_none_or(Receives::is_done))
            && self.ends.iter().all(|end| self.times_seen(end, Event::Closed) > 0)
            && self
                .world
                .machines
                .iter()
                // A shared receive that was just posted may have taken a Send that a closed end kept.
                .all(|machine| {
                    machine.endpoint.counters().connections + queued(&machine.endpoint).1 == 0
                })
    }

    fn times_seen(&self, end: &End, event: fn(u64) -> Event) -> usize {
        self.nodes[end.plan.host].seen.iter().filter(|&&seen| seen == event(end.pair.id())).count()
    }

    fn step(&mut self) {
        let (now, mut wake) = (self.world.network.now(), Time::NEVER);
        for host in 0..self.nodes.len() {
            if self.world.network.is_paused(self.world.machines[host].host) {
                continue;
            }
            if self.act(host, now) {
                (self.last_action, wake) = (now, now);
                self.disturb(self.world.machines[host].host);
            }
            wake = wake.min(self.wake(host, now));
        }
        if let Some(exchange) = &mut self.exchange
            && let host = exchange.peer_host
            && !self.world.network.is_paused(host)
        {
            let (acted, due) = exchange.drive_peer(now);
            if acted {
                (self.last_action, wake) = (now, now);
                self.disturb(host);
            }
            wake = wake.min(due);
        }
        let patience = if self.scenario.faulty { PATIENCE_WITH_FAULTS } else { PATIENCE_WITHOUT };
        assert!(now - self.last_action < patience, "hang: nothing has completed for {patience:?}");
        if !self.is_over() {
            self.world.advance(wake);
        }
    }

    /// Now and then, stops a host or loses all its frames for a while.
    fn disturb(&mut self, host: Host) {
        let network = &self.world.network;
        match self.dice.below(300) {
            0..=3 if self.scenario.faulty => network.pause(host, self.dice.micros_up_to(20_000)),
            4 if self.scenario.faulty => network.cut_off(host, self.dice.micros_up_to(300_000)),
            _ => {}
        }
    }

    fn wake(&self, host: usize, now: Time) -> Time {
        let mut wake = self.nodes[host].shared.as_ref().map_or(Time::NEVER, |(_, r)| r.wake(now));
        for (end, lane) in self.ends.iter().zip(&self.lanes).filter(|(e, _)| e.plan.host == host) {
            let start = if end.start_at > now { end.start_at } else { Time::NEVER };
            let receive = end.receives.as_ref().map_or(Time::NEVER, |receives| receives.wake(now));
            wake = wake.min(start).min(receive).min(lane.wake(now));
        }
        let exchange = self.exchange.as_ref().filter(|it| it.plan.host == host);
        wake.min(exchange.map_or(Time::NEVER, |it| it.wake(now)))
    }

    /// One turn of a host's program. True if it did anything.
    fn act(&mut self, host: usize, now: Time) -> bool {
        let plan = &self.scenario.hosts[host];
        let exchange = self.exchange.as_mut().filter(|it| it.plan.host == host);
        let mut acted = exchange.is_some_and(|it| it.act(now)) | self.poll(host);
        if let Some((queue, receives)) = &mut self.nodes[host].shared
            && queue.available() < plan.receive_depth
        {
            acted |=
                receives.post(&mut self.dice, now, |id, memory| queue.post_receive(id, memory));
        }
        for index in 0..self.ends.len() {
            let End { plan: end, pair, receives, .. } = &mut self.ends[index];
            if end.host != host {
                continue;
            }
            if let Some(receives) = receives
                && receives.outstanding() < plan.receive_depth
            {
                acted |= receives.post(&mut self.dice, now, |id, to| pair.post_receive(id, to));
            }
            acted |= self.lanes[index].post(&mut self.dice, now, pair, plan.post_delay);
            acted |= self.start(index, now) | self.end(index);
        }
        acted
    }

    /// Drives the engine for one round, and takes what that has left in the queues.
    fn poll(&mut self, host: usize) -> bool {
        let endpoint = &self.world.machines[host].endpoint;
        endpoint.progress();
        let (events, completions) = queued(endpoint);
        let node = &mut self.nodes[host];
        node.seen.extend((0..events).map(|_| node.events.poll().unwrap()));
        for _ in 0..completions {
            let completion = self.nodes[host].completions.poll().unwrap();
            self.complete(host, completion);
        }
        events + completions > 0
    }

    fn complete(&mut self, host: usize, completion: Completion) {
        let owns = |end: &End| end.plan.host == host && end.pair.id() == completion.queue_pair();
        let index = self.ends.iter().position(owns).expect("a completion has no queue pair");
        if matches!(completion.operation(), Operation::Receive | Operation::ReceiveImmediate) {
            let shared = self.nodes[host].shared.as_mut().map(|(_, receives)| receives);
            let receives = shared.or(self.ends[index].receives.as_mut()).unwrap();
            self.lanes[index ^ 1].deliver(completion, receives);
        } else if completion.id() != OFFENCE {
            self.lanes[index].complete(completion);
        }
    }

    fn start(&mut self, index: usize, now: Time) -> bool {
        let End { plan, pair, listener, start_at, .. } = &self.ends[index];
        if now < *start_at {
            return false;
        }
        let handshake = || {
            let depths = plan.offered;
            Handshake::from(plan.private_data).read_depths(depths.incoming, depths.outgoing)
        };
        match (listener, &self.ends[index ^ 1].listener) {
            (Some(listener), _) => {
                if !self.nodes[plan.host].seen.contains(&Event::Incoming(listener.id())) {
                    return false;
                }
                let request = listener.poll();
                let request = request.unwrap_or_else(|| panic!("{:?}", listener.take_failure()));
                request.accept(pair, handshake()).unwrap();
            }
            (None, peer) => {
                pair.start_connect(peer.as_ref().unwrap().address(), handshake()).unwrap();
            }
        }
        self.ends[index].start_at = Time::NEVER;
        true
    }

    fn end(&mut self, index: usize) -> bool {
        let (own, peers) = (&self.lanes[index], &self.lanes[index ^ 1]);
        let started = |end: &End| !matches!(end.pair.state(), State::Idle | State::Connecting);
        let End { plan, pair, has_ended, .. } = &self.ends[index];
        let due = match plan.ending {
            Ending::Wait => false,
            Ending::Disconnect => own.is_done() && peers.is_done(),
            Ending::DisconnectEarly => own.is_posted() && peers.is_done(),
            Ending::Abort(posted) => own.posted() >= posted,
            Ending::Offend => own.is_posted(),
        };
        if *has_ended || !due || !self.ends[index & !1..][..2].iter().all(started) {
            return false;
        }
        match plan.ending {
            Ending::Abort(_) => pair.abort(),
            Ending::Offend => {
                let work = Work::write(Buffer::zeroed(1), Span { stag: 0, offset: 0, len: 1 });
                if pair.post(work.id(OFFENCE).signalled(false)).is_err() {
                    return false;
                }
            }
            _ => pair.disconnect(),
        }
        self.ends[index].has_ended = true;
        true
    }

    fn check(&self) {
        for (index, lane) in self.lanes.iter().enumerate() {
            lane.check_memory();
            self.check_terms(index);
            let (end, error) = (&self.ends[index], self.ends[index].pair.error());
            assert_eq!([Event::Connected, Event::Closed].map(|e| self.times_seen(end, e)), [1, 1]);
            let expected = match (end.plan.ending, self.ends[index ^ 1].plan.ending) {
                (Ending::Offend, _) => Some(ErrorKind::TerminateReceived),
                (_, Ending::Offend) => Some(ErrorKind::TerminateSent),
                (Ending::Abort(_), _) | (_, Ending::Abort(_)) => continue,
                _ => None,
            };
            assert_eq!(error.as_ref().map(Error::kind), expected, "end {index}: {error:?}");
        }
        for (host, node) in self.nodes.iter().enumerate() {
            assert!(node.completions.poll().is_none(), "a completion came after the end");
            if let Some((queue, receives)) = &node.shared {
                assert_eq!(queue.available(), receives.outstanding(), "a receive was lost");
            }
            self.check_counter(host);
        }
    }

    fn check_terms(&self, index: usize) {
        let (own, peer) = (self.ends[index].plan, self.ends[index ^ 1].plan);
        let (here, there) = (&self.scenario.hosts[own.host], &self.scenario.hosts[peer.host]);
        let initiator = if index.is_multiple_of(2) { here } else { there };
        let info = self.ends[index].pair.info().unwrap();
        assert_eq!(info.private_data, peer.private_data);
        assert_eq!((info.crc, info.mpa_revision), (here.crc || there.crc, initiator.revision));
        assert_eq!((info.receives_markers, info.sends_markers), (here.markers, there.markers));
        let ord = own.offered.outgoing.min(peer.offered.incoming);
        assert_eq!(info.read_depths.unwrap().outgoing, ord);
    }

    /// No two additions to a host's counter found the same value, and none was lost.
    fn check_counter(&self, host: usize) {
        let senders = (0..self.ends.len()).filter(|index| self.ends[index ^ 1].plan.host == host);
        let mut counts = Vec::new();
        for index in senders.clone() {
            assert!(self.lanes[index].counts.is_sorted(), "atomics ran out of order");
            counts.extend_from_slice(&self.lanes[index].counts);
        }
        counts.sort_unstable();
        let mut word = [0; 8];
        self.nodes[host].counter.read_at(0, &mut word);
        counts.push(u64::from_ne_bytes(word));
        assert!(counts.is_sorted_by(|a, b| a < b), "an atomic was lost: {counts:?}");
        if !senders.into_iter().any(|index| self.is_doomed(index)) {
            assert!(counts.iter().copied().eq(0..counts.len() as u64), "an atomic ran twice");
        }
    }

    fn totals(&self) -> Totals {
        let counters = || self.world.machines.iter().map(|machine| machine.endpoint.counters());
        Totals {
            operations: self.lanes.iter().map(|lane| lane.posted() as u64).sum(),
            bytes: self.ends.iter().map(|end| end.pair.info().unwrap().bytes_received).sum(),
            frames: counters().map(|counters| counters.frames_sent).sum(),
            retransmissions: counters().map(|counters| counters.retransmissions).sum(),
            peer_bytes: self
                .scenario
                .peer
                .iter()
                .map(|it| (it.ours.bytes.len() + it.theirs.bytes.len()) as u64)
                .sum(),
        }
    }
}

impl Drop for Run<'_> {
    /// Tells how far a failed run got.
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        eprintln!("at {:?} of virtual time:", self.world.network.now() - Time(0));
        for (plan, machine) in self.scenario.hosts.iter().zip(&self.world.machines) {
            eprintln!("  {}: {plan:?}, {:?}", machine.address, machine.endpoint.counters());
        }
        for (index, (End { plan, pair, .. }, lane)) in self.ends.iter().zip(&self.lanes).enumerate()
        {
            let (state, error, lane) = (pair.state(), pair.error(), lane.describe());
            let (host, ending) = (plan.host, plan.ending);
            eprintln!("  end {index} on host {host}: {ending:?}, {state:?}, {error:?}, {lane}");
        }
        self.exchange.iter().for_each(|exchange| eprintln!("  {}", exchange.describe()));
    }
}

/// The room that each of an end's messages needs in a receive.
fn message_sizes(plan: &EndPlan) -> Vec<usize> {
    let messages = plan.program.steps.iter().filter(|step| step.action.uses_receive());
    messages
        .map(|step| if let Action::Send(_) = step.action { step.data.len() } else { 0 })
        .collect()
}
