//! Peers and links that fail. The timeout is 10 s.

use placewire_nic::Unreachable;

use super::rig::{CLIENT, Rig, SERVER, ms, us};
use crate::stream::{ByteStream, StreamError, StreamStatus};

/// How the client's flow fails, and after how many whole seconds.
fn failure(rig: &mut Rig) -> (StreamError, u64) {
    let (start, polls) = (rig.now(), rig.nodes[CLIENT].polls);
    loop {
        if let StreamStatus::Failed(error) = rig.status(CLIENT) {
            assert!(rig.nodes[CLIENT].polls - polls < 1500, "a busy loop");
            return (error, (rig.now() - start + ms(50)).as_secs());
        }
        rig.run_until(ms(10_002), |rig| matches!(rig.status(CLIENT), StreamStatus::Failed(_)));
    }
}

fn transferring() -> Rig {
    let mut rig = Rig::connected();
    rig.send(CLIENT, 8 << 20);
    rig.run_for(ms(1));
    rig
}

#[test]
fn a_frozen_peer_times_out_whether_idle_busy_or_still_to_answer() {
    let mut connecting = Rig::new();
    connecting.connect(CLIENT);
    for mut rig in [Rig::connected(), transferring(), connecting] {
        rig.network.pause(rig.nodes[SERVER].host, ms(60_000));
        assert_eq!(failure(&mut rig), (StreamError::TimedOut, 10));
    }
}

#[test]
fn a_peer_that_answers_probes_but_takes_no_bytes_times_out() {
    let mut rig = Rig::connected();
    rig.filter(|seen| seen.len == 0);
    rig.send(CLIENT, 10_000);
    assert_eq!(failure(&mut rig), (StreamError::TimedOut, 10));
}

#[test]
fn a_killed_peer_is_a_reset() {
    let mut rig = transferring();
    drop(rig.network.port(rig.nodes[SERVER].host));
    assert_eq!(failure(&mut rig), (StreamError::Reset, 0));
}

#[test]
fn a_port_that_stays_full_times_out() {
    for mut rig in [Rig::connected(), transferring()] {
        rig.network.configure(rig.nodes[CLIENT].host, |interface| interface.transmit_ring = 0);
        rig.network.pause(rig.nodes[SERVER].host, ms(60_000));
        assert_eq!(failure(&mut rig), (StreamError::TimedOut, 10));
    }
}

#[test]
fn a_fault_of_the_path_is_named() {
    use Unreachable::{AddressGone, LinkDown, LinkGone, NoRoute};
    for (fault, seconds) in [(LinkGone, 0), (LinkDown, 10), (AddressGone, 10), (NoRoute, 10)] {
        for mut rig in [Rig::connected(), transferring()] {
            rig.network.set_fault(rig.nodes[CLIENT].host, Some(fault));
            assert_eq!(failure(&mut rig), (StreamError::Unreachable(fault), seconds));
        }
    }
}

#[test]
fn connecting_to_nobody_says_why() {
    let cases = [
        ("198.51.100.1:1", Unreachable::NoRoute, 0),
        ("192.0.2.99:1", Unreachable::NoNeighbour, 10),
    ];
    for (remote, fault, seconds) in cases {
        let mut rig = Rig::new();
        rig.connect_to(CLIENT, remote.parse().unwrap());
        assert_eq!(failure(&mut rig), (StreamError::Unreachable(fault), seconds));
    }
}

#[test]
fn a_silent_outage_of_two_seconds_is_ridden_out() {
    let mut rig = transferring();
    rig.network.cut_off(rig.nodes[SERVER].host, ms(2000));
    rig.deliver(ms(3100));
}

#[test]
fn a_transfer_resumes_as_soon_as_the_link_is_back() {
    let mut rig = transferring();
    rig.network.set_fault(rig.nodes[CLIENT].host, Some(Unreachable::LinkDown));
    rig.run_for(ms(2200));
    rig.network.set_fault(rig.nodes[CLIENT].host, None);
    rig.deliver(ms(10));
}

#[test]
fn connecting_waits_for_a_link_that_is_down() {
    let mut rig = Rig::new();
    rig.network.set_fault(rig.nodes[CLIENT].host, Some(Unreachable::LinkDown));
    rig.connect(CLIENT);
    rig.run_for(ms(3000));
    rig.network.set_fault(rig.nodes[CLIENT].host, None);
    rig.run_until(us(60), |rig| rig.status(CLIENT) == StreamStatus::Open);
}

#[test]
fn a_change_of_the_interfaces_mtu_is_followed() {
    let mut rig = transferring();
    rig.network.configure(rig.nodes[CLIENT].host, |interface| interface.mtu = 1300);
    rig.deliver(ms(5));
    assert_eq!(rig.stream(CLIENT).segment_size(), 1248);
    assert_eq!(rig.nodes[CLIENT].tcp.port().counters().invalid_descriptors, 0);
}

#[test]
fn an_idle_flow_lives_on_a_few_probes() {
    let mut rig = Rig::connected();
    let log = rig.watch();
    rig.run_for(ms(100_000));
    assert_eq!([CLIENT, SERVER].map(|node| rig.status(node)), [StreamStatus::Open; 2]);
    assert!((29..=62).contains(&log.from(CLIENT).len()) && rig.nodes[CLIENT].polls < 150);
}

#[test]
fn a_pause_of_our_own_is_not_held_against_the_peer() {
    let mut rig = Rig::connected();
    rig.nodes.iter().for_each(|node| rig.network.pause(node.host, ms(60_000)));
    rig.run_for(ms(70_000));
    assert_eq!([CLIENT, SERVER].map(|node| rig.status(node)), [StreamStatus::Open; 2]);
}
