//! Two-way transfers under random faults.

use std::time::Duration;

use placewire_nic::sim::{Interface, Link};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use super::rig::{CLIENT, Records, Rig, SERVER, ms, us};
use crate::stream::{ByteStream, MAX_RECORD, StreamStatus};
use crate::tcp::Settings;

struct Dice(ChaCha8Rng);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn link(&mut self) -> Link {
        Link {
            bits_per_second: self.pick(&[1, 25, 100]) * 1_000_000_000,
            delay: us(self.pick(&[1, 12, 500])),
            queue: self.pick(&[16 << 10, 64 << 10, 4 << 20]),
            marks_above: self.pick(&[0, 8 << 10, usize::MAX]),
            mtu: self.pick(&[1280, 1500, 9000, 9000, 9000, 9000]),
            loss: self.pick(&[0.0, 0.0, 0.001, 0.01, 0.04]),
            burst: self.pick(&[1, 1, 4]),
            reordering: self.pick(&[0.0, 0.0, 0.01, 0.2]),
            jitter: us(self.pick(&[5, 100, 3000])),
            duplication: self.pick(&[0.0, 0.0, 0.05]),
            corruption: self.pick(&[0.0, 0.0, 0.01]),
        }
    }

    fn interface(&mut self) -> Interface {
        Interface {
            large_payload: self.pick(&[0, 0, 20_000, 65_449]),
            mtu: self.pick(&[1500, 9000]),
            transmit_ring: self.pick(&[2, 64, 2048]),
            receive_ring: self.pick(&[16, 2048]),
            uplink: self.link(),
            downlink: self.link(),
            ..Interface::default()
        }
    }
}

fn run(seed: u64) {
    let mut dice = Dice(ChaCha8Rng::seed_from_u64(seed));
    let buffer_size = dice.pick(&[64 << 10, 200_000, 1 << 20]);
    let settings =
        Settings { buffer_size, timeout: Duration::from_secs(60), ..Settings::default() };
    let mut rig = Rig::with(seed, &[dice.interface(), dice.interface()], settings);
    rig.ipv6 = dice.pick(&[false, true]);
    rig.open(CLIENT);
    for _ in 0..8 {
        let node = dice.pick(&[SERVER, CLIENT]);
        let host = rig.nodes[node].host;
        let any = Records::Of(13 + dice.below(MAX_RECORD as u64 - 12) as usize);
        let records = dice.pick(&[Records::None, Records::FullSegments, Records::Of(64), any]);
        let (most, reads) = (dice.pick(&[100, 10_000, 600_000]), dice.below(4) > 0);
        rig.program(node, |end| {
            (end.records, end.to_send) = (records, end.to_send + dice.below(most));
            end.read_limit = if reads { u64::MAX } else { end.received + dice.below(5000) };
        });
        match dice.below(6) {
            0 => rig.network.pause(host, us(dice.below(20_000))),
            1 => rig.network.cut_off(host, us(dice.below(300_000))),
            _ => {}
        }
        rig.run_for(us(dice.pick(&[0, 100, 5000, 150_000])));
    }
    for node in [SERVER, CLIENT] {
        rig.program(node, |end| (end.read_limit, end.closes) = (u64::MAX, true));
    }
    rig.deliver(ms(120_000));
    // The last ACK may be lost and the peer gone by the time it is asked for, so release together.
    rig.run_until(ms(60_000), |rig| {
        [SERVER, CLIENT].map(|node| rig.stream(node).is_drained() && rig.stream(node).peer_closed())
            == [true; 2]
    });
    for node in [SERVER, CLIENT] {
        assert_eq!(rig.status(node), StreamStatus::Open);
        assert_eq!(rig.nodes[node].tcp.port().counters().invalid_descriptors, 0);
        rig.release(node);
    }
    rig.run_until(ms(2000), |rig| rig.flows(CLIENT) + rig.flows(SERVER) == 0);
}

#[test]
fn every_byte_arrives_under_random_faults() {
    super::for_seeds(1000, run);
}
