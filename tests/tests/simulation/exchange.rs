//! Checked bytes in both directions between a plain stream of ours and the smoltcp peer.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use placewire::{Endpoint, Stream, StreamListener};
use placewire_nic::sim::{Host, Interface, Network};
use placewire_sys::Time;
use smoltcp::socket::tcp::{self, RecvError, State};

use crate::dice::Dice;
use crate::peer::Peer;
use crate::scenario::{PeerPlan, StreamPlan};
use crate::world::World;

const PORT: u16 = 6000;

/// A connection that never blocks, and panics if it fails.
trait Socket {
    fn put(&mut self, bytes: &[u8]) -> usize;
    /// `None` if nothing has come, and 0 at the end of the stream.
    fn get(&mut self, out: &mut [u8]) -> Option<usize>;
    fn send_fin(&mut self);
}

fn unless_blocked(result: std::io::Result<usize>) -> Option<usize> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        result => Some(result.expect("our stream to smoltcp failed")),
    }
}

impl Socket for Stream {
    fn put(&mut self, bytes: &[u8]) -> usize {
        unless_blocked(self.write(bytes)).unwrap_or(0)
    }

    fn get(&mut self, out: &mut [u8]) -> Option<usize> {
        unless_blocked(self.read(out))
    }

    fn send_fin(&mut self) {
        self.shutdown();
    }
}

impl Socket for tcp::Socket<'_> {
    fn put(&mut self, bytes: &[u8]) -> usize {
        self.send_slice(bytes).expect("smoltcp was reset")
    }

    fn get(&mut self, out: &mut [u8]) -> Option<usize> {
        match self.recv_slice(out) {
            Err(RecvError::Finished) => Some(0),
            result => Some(result.expect("smoltcp was reset")).filter(|&len| len > 0),
        }
    }

    fn send_fin(&mut self) {
        self.close();
    }
}

/// The program at one end.
struct Side<'a> {
    name: &'static str,
    plan: &'a StreamPlan,
    unsent: &'static [u8],
    expected: &'static [u8],
    room: Vec<u8>,
    write_at: Time,
    read_at: Time,
    has_sent_fin: bool,
    has_read_fin: bool,
}

impl<'a> Side<'a> {
    fn new(name: &'static str, plan: &'a StreamPlan, other: &StreamPlan) -> Self {
        Self {
            name,
            plan,
            unsent: plan.bytes,
            expected: other.bytes,
            room: vec![0; other.bytes.len() / 4 + 1],
            write_at: Time(0),
            read_at: Time(0),
            has_sent_fin: false,
            has_read_fin: false,
        }
    }

    fn is_done(&self) -> bool {
        self.has_sent_fin && self.has_read_fin
    }

    /// True if it did anything.
    fn act(&mut self, socket: &mut impl Socket, dice: &mut Dice, now: Time) -> bool {
        let mut acted = false;
        if now >= self.write_at && !self.unsent.is_empty() {
            let len = self.unsent.len().min(1 + dice.up_to(self.plan.bytes.len() / 2));
            if let written @ 1.. = socket.put(&self.unsent[..len]) {
                self.unsent = &self.unsent[written..];
                (self.write_at, acted) = (now + dice.micros_up_to(self.plan.write_delay), true);
            }
        }
        if now >= self.read_at
            && !self.has_read_fin
            && let Some(len) = socket.get(&mut self.room)
        {
            let (name, left) = (self.name, self.expected.len());
            let rest = self.expected.strip_prefix(&self.room[..len]);
            self.expected =
                rest.unwrap_or_else(|| panic!("{name} read a wrong byte in its last {left}"));
            assert!(len > 0 || left == 0, "{name} read the end of the stream {left} bytes early");
            self.has_read_fin = len == 0;
            (self.read_at, acted) = (now + dice.micros_up_to(self.plan.read_delay), true);
        }
        if self.unsent.is_empty()
            && !self.has_sent_fin
            && (self.has_read_fin || !self.plan.closes_last)
        {
            socket.send_fin();
            (self.has_sent_fin, acted) = (true, true);
        }
        acted
    }

    fn wake(&self, now: Time) -> Time {
        [self.write_at, self.read_at]
            .into_iter()
            .filter(|&at| at > now)
            .fold(Time::NEVER, Time::min)
    }

    fn describe(&self) -> String {
        let Self { name, unsent, expected, has_sent_fin, has_read_fin, .. } = self;
        let (unsent, unread) = (unsent.len(), expected.len());
        format!(
            "{name}: {unsent} to write, {unread} to read, FIN sent {has_sent_fin}, read {has_read_fin}"
        )
    }
}

pub struct Exchange<'a> {
    pub plan: &'a PeerPlan,
    pub peer_host: Host,
    peer: Arc<Mutex<Peer>>,
    endpoint: Endpoint,
    listener: Option<StreamListener>,
    stream: Option<Stream>,
    ours: Side<'a>,
    theirs: Side<'a>,
    dice: Dice,
    /// How many frames the endpoint had taken when our end last looked at its stream.
    frames_seen: u64,
}

fn lock(peer: &Mutex<Peer>) -> MutexGuard<'_, Peer> {
    peer.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Exchange<'a> {
    /// No frame may be on its way yet.
    pub fn start(world: &World, plan: &'a PeerPlan) -> Self {
        let machine = &world.machines[plan.host];
        let peer_host = world.network.add_host(plan.interface);
        let [ours, theirs] =
            [machine.address, world.address_of(peer_host)].map(|ip| SocketAddr::new(ip, PORT));
        let peer = Peer::new(&world.network, peer_host, theirs, machine.host, plan);
        let mut exchange = Self {
            plan,
            peer_host,
            peer: Arc::new(Mutex::new(peer)),
            endpoint: machine.endpoint.clone(),
            listener: None,
            stream: None,
            ours: Side::new("our stream", &plan.ours, &plan.theirs),
            theirs: Side::new("smoltcp", &plan.theirs, &plan.ours),
            dice: Dice::new(plan.seed),
            frames_seen: 0,
        };
        if plan.connects {
            exchange.listener = Some(machine.endpoint.listen_stream(ours).unwrap());
            lock(&exchange.peer).connect(ours, PORT);
        } else {
            lock(&exchange.peer).socket().listen(PORT).unwrap();
            let answer = answer_syn(&world.network, &exchange.peer, [machine.host, peer_host]);
            let stream = machine.block(answer, |endpoint| endpoint.connect_stream(theirs));
            exchange.open(stream.unwrap());
        }
        exchange
    }

    fn open(&mut self, mut stream: Stream) {
        stream.set_timeout(Duration::ZERO);
        (self.stream, self.listener) = (Some(stream), None);
    }

    pub fn is_over(&self) -> bool {
        self.ours.is_done()
            && self.theirs.is_done()
            && matches!(lock(&self.peer).socket().state(), State::TimeWait | State::Closed)
    }

    /// One turn of our end. It drives the engine, which may complete other work too.
    pub fn act(&mut self, now: Time) -> bool {
        if self.ours.is_done() {
            return false;
        }
        self.endpoint.progress();
        self.frames_seen = self.endpoint.counters().frames_received;
        if let Some(stream) = self.listener.as_ref().and_then(|it| it.accept(Duration::ZERO)) {
            self.open(stream);
        }
        let acted = self.stream.as_mut().is_some_and(|it| self.ours.act(it, &mut self.dice, now));
        self.stream.take_if(|_| self.ours.is_done());
        acted
    }

    /// When our end needs its next turn.
    pub fn wake(&self, now: Time) -> Time {
        if !self.ours.is_done() && self.endpoint.counters().frames_received != self.frames_seen {
            return now;
        }
        self.ours.wake(now)
    }

    /// One turn of the peer's host: whether its program did anything, and when the next is due.
    pub fn drive_peer(&mut self, now: Time) -> (bool, Time) {
        let mut peer = lock(&self.peer);
        peer.receive(now);
        let socket = peer.socket();
        let is_open =
            !matches!(socket.state(), State::Listen | State::SynSent | State::SynReceived);
        let acted = is_open && self.theirs.act(socket, &mut self.dice, now);
        peer.transmit(now);
        (acted, self.theirs.wake(now).min(peer.deadline(now)))
    }

    pub fn describe(&self) -> String {
        let PeerPlan { host, connects, interface, buffer, nagle, ack_delay, .. } = self.plan;
        let mut peer = lock(&self.peer);
        let (state, unacknowledged) = (peer.socket().state(), peer.socket().send_queue());
        format!(
            "peer of host {host}: connects {connects}, buffer {buffer}, Nagle {nagle}, ACK delay \
             {ack_delay:?}, {interface:?}\n  {}\n  {}, {state}, {unacknowledged} unacknowledged",
            self.ours.describe(),
            self.theirs.describe()
        )
    }
}

/// Connecting blocks, and would wait for a retransmission in real time. So the links of `hosts`
/// have no faults until the SYN-ACK is in, which the result brings about once the SYN has left.
fn answer_syn(
    network: &Network,
    peer: &Arc<Mutex<Peer>>,
    hosts: [Host; 2],
) -> impl FnMut() + Send + use<> {
    let (network, peer) = (network.clone(), Arc::clone(peer));
    let faulty = hosts.map(|host| {
        let mut faulty = Interface::default();
        network.configure(host, |interface| {
            faulty = *interface;
            for link in [&mut interface.uplink, &mut interface.downlink] {
                (link.loss, link.corruption, link.duplication) = (0.0, 0.0, 0.0);
            }
        });
        (host, faulty)
    });
    move || {
        let deliver = || {
            while let next = network.next_event_time()
                && next > network.now()
                && next != Time::NEVER
            {
                network.advance_to(next);
            }
        };
        let mut peer = lock(&peer);
        if peer.socket().state() != State::Listen {
            return;
        }
        deliver();
        peer.receive(network.now());
        peer.transmit(network.now());
        if peer.socket().state() != State::Listen {
            deliver();
            faulty.iter().for_each(|&(host, faulty)| network.configure(host, |it| *it = faulty));
        }
    }
}
