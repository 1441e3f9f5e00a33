use std::time::Duration;

use placewire_sys::Time;

use super::{Host, Interface, Link, Network};
use crate::Port;

/// 1,000 bytes of TCP to port 1, numbered in the last two.
fn frame(to: Host, number: u16) -> [u8; 1000] {
    let mut frame = [0; 1000];
    frame[..6].copy_from_slice(&to.mac());
    (frame[12], frame[14], frame[23], frame[37]) = (8, 0x45, 6, 1);
    frame[16..18].copy_from_slice(&986u16.to_be_bytes());
    frame[30..34].copy_from_slice(&[192, 0, 2, to.0 + 1]);
    frame[998..].copy_from_slice(&number.to_be_bytes());
    frame
}

/// Sends 1,000 frames at once, and returns when each number arrived.
fn arrivals(seed: u64, uplink: Link, downlink: Link) -> Vec<(Time, u16)> {
    let network = Network::new(seed);
    let interface = Interface { uplink, downlink, transmit_ring: 1000, ..Interface::default() };
    let [from, to] = [(); 2].map(|()| network.add_host(interface));
    let (mut sender, mut receiver) = (network.port(from), network.port(to));
    receiver.steer((to.ipv4(), 1).into(), None).unwrap();
    for number in 0..1000 {
        sender.reserve(1000).unwrap().copy_from_slice(&frame(to, number));
        sender.commit(1000);
    }
    assert!(sender.flush() && sender.reserve(1).is_none());
    let mut arrivals = Vec::new();
    while network.next_event_time() != Time::NEVER {
        network.advance_to(network.next_event_time());
        let now = network.now();
        for index in 0..receiver.receive() {
            let it = receiver.frame(index).bytes;
            arrivals.push((now, u16::from_be_bytes([it[998], it[999]])));
        }
    }
    arrivals
}

#[test]
fn frames_take_the_rate_and_the_delay_of_both_links() {
    let delay = Duration::from_micros(10);
    let link = Link { bits_per_second: 8_000_000_000, delay, ..Link::default() };
    let expected: Vec<_> = (0..1000).map(|n| (Time(22_000 + u64::from(n) * 1000), n)).collect();
    assert_eq!(arrivals(0, link, link), expected);
}

#[test]
fn a_slow_downlink_drops_what_its_queue_cannot_hold() {
    let fast = Link { bits_per_second: 80_000_000_000, ..Link::default() };
    let slow = Link { bits_per_second: 8_000_000_000, queue: 50_000, ..Link::default() };
    assert_eq!(arrivals(0, fast, slow).len(), 50 + 99);
}

#[test]
fn faults_come_at_their_chances_and_a_seed_replays_them() {
    let link = Link { loss: 0.1, duplication: 0.1, reordering: 0.1, ..Link::default() };
    let run = |seed| arrivals(seed, link, Link::default());
    assert!(run(1) == run(1) && run(1) != run(2));
    let mut numbers: Vec<_> = run(1).iter().map(|&(_, number)| number).collect();
    assert!(!numbers.is_sorted());
    let arrived = numbers.len();
    numbers.sort_unstable();
    numbers.dedup();
    assert!((860..940).contains(&numbers.len()) && (50..130).contains(&(arrived - numbers.len())));
}
