//! What a seed decides before the run: hosts, links, connections and programs.

use std::time::Duration;

use placewire::{Endpoint, EndpointBuilder, ReadDepths};
use placewire_nic::sim::{Interface, Link};

use crate::dice::Dice;
use crate::program::Program;

/// Long enough that bad luck on the worst link does not end a connection.
pub const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct HostPlan {
    pub interface: Interface,
    pub crc: bool,
    pub markers: bool,
    pub revision: u8,
    pub peer_to_peer: bool,
    pub tcp_buffer: usize,
    pub completion_depth: usize,
    pub receive_depth: usize,
    pub shares_receives: bool,
    /// The longest waits of the program, in microseconds.
    pub receive_delay: usize,
    pub post_delay: usize,
}

impl HostPlan {
    fn random(dice: &mut Dice, faulty: bool) -> Self {
        Self {
            interface: Interface {
                mtu: dice.pick(&[1280, 1500, 1500, 4091, 9000]),
                transmit_ring: dice.pick(&[1, 4, 64, 2048]),
                receive_ring: if faulty { dice.pick(&[8, 64, 2048]) } else { 1 << 20 },
                large_payload: dice.pick(&[0, 0, 20_000, 65_449]),
                uplink: link(dice, faulty),
                downlink: link(dice, faulty),
                ..Interface::default()
            },
            crc: dice.one_in(2),
            markers: dice.one_in(3),
            revision: dice.pick(&[1, 2, 2]),
            peer_to_peer: !dice.one_in(3),
            tcp_buffer: dice.pick(&[64 << 10, 64 << 10, 100_001, 256 << 10, 1 << 20]),
            completion_depth: dice.pick(&[1, 8, 4096]),
            receive_depth: dice.pick(&[1, 4, 256]),
            shares_receives: dice.one_in(3),
            receive_delay: dice.pick(&[0, 0, 200, 30_000]),
            post_delay: dice.pick(&[0, 0, 200, 30_000]),
        }
    }

    pub fn builder(&self) -> EndpointBuilder {
        Endpoint::builder()
            .crc(self.crc)
            .markers(self.markers)
            .mpa_revision(self.revision)
            .peer_to_peer(self.peer_to_peer)
            .tcp_buffer(self.tcp_buffer)
            .timeout(TIMEOUT)
            .receive_wait(TIMEOUT)
    }
}

fn link(dice: &mut Dice, faulty: bool) -> Link {
    let sound = Link {
        bits_per_second: dice.pick(&[100, 1000, 25_000, 25_000, 100_000]) * 1_000_000,
        delay: Duration::from_micros(dice.pick(&[1, 12, 12, 500])),
        queue: 64 << 20,
        ..Link::default()
    };
    if !faulty {
        return sound;
    }
    Link {
        marks_above: 32 << 10,
        queue: dice.pick(&[16 << 10, 64 << 10, 4 << 20]),
        mtu: dice.pick(&[1280, 1500, 9000, 9000, 9000, 9000, 9000, 9000]),
        loss: dice.pick(&[0.0, 0.0, 0.001, 0.01, 0.04]),
        burst: dice.pick(&[1, 1, 4]),
        reordering: dice.pick(&[0.0, 0.0, 0.01, 0.2]),
        jitter: Duration::from_micros(dice.pick(&[5, 100, 3000])),
        duplication: dice.pick(&[0.0, 0.0, 0.05]),
        corruption: dice.pick(&[0.0, 0.0, 0.01]),
        ..sound
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Leaves it to the peer.
    Wait,
    /// Disconnects once both programs are done.
    Disconnect,
    /// Disconnects with its own work still queued, once the peer's is done.
    DisconnectEarly,
    /// Aborts once it has posted this many operations.
    Abort(usize),
    /// Follows its program with a Write to an STag that does not exist, and so draws a Terminate.
    Offend,
}

impl Ending {
    /// Whether work of either end may be flushed.
    pub fn is_abrupt(self) -> bool {
        matches!(self, Self::Abort(_) | Self::Offend)
    }
}

/// One end of a connection.
pub struct EndPlan {
    pub host: usize,
    pub offered: ReadDepths,
    pub private_data: &'static [u8],
    pub send_depth: usize,
    pub ending: Ending,
    pub program: Program,
}

/// The program at one end of a plain TCP connection.
pub struct StreamPlan {
    pub bytes: &'static [u8],
    /// Its longest waits, in microseconds.
    pub write_delay: usize,
    pub read_delay: usize,
    /// It closes only once the other end has.
    pub closes_last: bool,
}

impl StreamPlan {
    fn random(dice: &mut Dice, longest: usize, closes_last: bool) -> Self {
        let longest = dice.pick(&[0, 10, 3000, longest, longest, longest]);
        let len = dice.up_to(longest);
        let [write_delay, read_delay] = [(); 2].map(|()| dice.pick(&[0, 0, 200, 30_000]));
        Self { bytes: dice.bytes(len), write_delay, read_delay, closes_last }
    }
}

/// A further host, on which a stock smoltcp socket talks to the endpoint of `host`.
pub struct PeerPlan {
    pub host: usize,
    pub interface: Interface,
    /// Otherwise it accepts.
    pub connects: bool,
    pub buffer: usize,
    pub nagle: bool,
    pub ack_delay: Option<Duration>,
    pub seed: u64,
    pub ours: StreamPlan,
    pub theirs: StreamPlan,
}

impl PeerPlan {
    fn random(dice: &mut Dice, hosts: &[HostPlan], faulty: bool) -> Self {
        let host = dice.below(hosts.len());
        let mut interface = HostPlan::random(dice, faulty).interface;
        // smoltcp hangs if its device refuses a frame, and does not discover the path's MTU.
        interface.transmit_ring = usize::MAX;
        let path = interface.uplink.mtu.min(hosts[host].interface.downlink.mtu);
        interface.mtu = interface.mtu.min(path);
        // With a scaled window it takes back room that it has offered, and can panic.
        let buffer = dice.pick(&[1000, 8192, 30_000, 65_535]);
        let last = dice.below(3);
        Self {
            host,
            interface,
            connects: dice.one_in(2),
            buffer,
            nagle: dice.one_in(2),
            ack_delay: dice.pick(&[None, Some(100), Some(40_000)]).map(Duration::from_micros),
            seed: dice.word(),
            ours: StreamPlan::random(dice, (20 * buffer).min(200_000), last == 0),
            // Less than our smallest buffer, since a window of zero can stop smoltcp's timers.
            theirs: StreamPlan::random(dice, (20 * buffer).min(48_000), last == 1),
        }
    }
}

pub struct Scenario {
    pub ipv6: bool,
    pub poll_interval: Duration,
    /// If not, no frame is lost or harmed and no host pauses.
    pub faulty: bool,
    pub hosts: Vec<HostPlan>,
    /// Each with its initiator first.
    pub connections: Vec<[EndPlan; 2]>,
    pub peer: Option<PeerPlan>,
}

impl Scenario {
    pub fn random(dice: &mut Dice) -> Self {
        let faulty = !dice.one_in(8);
        let hosts: Vec<_> =
            (0..dice.pick(&[2, 2, 2, 3])).map(|_| HostPlan::random(dice, faulty)).collect();
        let connections = (0..dice.pick(&[1, 1, 2, 4])).map(|_| connection(dice, &hosts)).collect();
        let poll_interval = Duration::from_micros(dice.pick(&[0, 2, 20, 200]));
        let mut own = dice.fork();
        let peer = own.one_in(3).then(|| PeerPlan::random(&mut own, &hosts, faulty));
        Self { ipv6: dice.one_in(3), poll_interval, faulty, hosts, connections, peer }
    }
}

fn connection(dice: &mut Dice, hosts: &[HostPlan]) -> [EndPlan; 2] {
    let initiator = dice.below(hosts.len());
    let ends = [initiator, (initiator + 1 + dice.below(hosts.len() - 1)) % hosts.len()];
    let mut depth = || dice.pick(&[0, 1, 1, 1, 2, 2, 3, 16, 16, 64, 64, 1024]);
    let mut offers = [(); 2].map(|()| ReadDepths { incoming: depth(), outgoing: depth() });
    let ords = [0, 1].map(|end| offers[end].outgoing.min(offers[1 - end].incoming));
    if hosts[initiator].revision == 1 {
        // Nothing is negotiated, so the programs agree by themselves.
        (offers[0].outgoing, offers[1].outgoing) = ords.into();
    }
    let mut plans = [0, 1].map(|end| {
        let private_len = dice.pick(&[0, 1, 20, 507, 508]);
        EndPlan {
            host: ends[end],
            offered: offers[end],
            private_data: dice.bytes(private_len),
            send_depth: dice.pick(&[1, 3, 256, 256]),
            ending: dice.pick(&[Ending::Wait, Ending::Disconnect]),
            program: Program::random(dice, ords[end] > 0),
        }
    });
    let closer = dice.below(2);
    plans[closer].ending = match dice.below(12) {
        0 => Ending::Abort(dice.up_to(plans[closer].program.steps.len())),
        1 => {
            // No Terminate could follow the peer's FIN.
            plans[1 - closer].ending = Ending::Wait;
            Ending::Offend
        }
        2..=6 => Ending::DisconnectEarly,
        _ => Ending::Disconnect,
    };
    plans
}
