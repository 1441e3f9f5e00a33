//! Marks, pacing, and sharing a bottleneck, at 25 Gb/s unless a test says otherwise.

use std::ops::RangeInclusive;
use std::time::Duration;

use placewire_nic::sim::Interface;

use super::rig::{CLIENT, Rig, SERVER, Scripted, ms, us};
use crate::tcp::Settings;
use crate::tcp::header::{CWR, ECE, SYN};

fn senders_into(server: Interface, count: usize) -> Rig {
    let interfaces =
        [vec![server], vec![Interface { mtu: server.mtu, ..Interface::default() }; count]].concat();
    let mut rig = Rig::with(1, &interfaces, Settings::default());
    (CLIENT..=count).for_each(|client| rig.open(client));
    rig
}

/// Starts all senders at once. In Gb/s of payload for each.
fn race(rig: &mut Rig, span: Duration) -> Vec<f64> {
    (CLIENT..rig.nodes.len()).for_each(|client| rig.send(client, u64::MAX));
    rig.run_for(span);
    let rate = |bytes: u64| bytes as f64 * 8.0 / span.as_nanos() as f64;
    rig.nodes[SERVER].ends.iter().map(|end| rate(end.received)).collect()
}

fn marking() -> Interface {
    let mut server = Interface::default();
    (server.downlink.queue, server.downlink.marks_above) = (256 << 10, 64 << 10);
    server
}

#[test]
fn sixty_four_senders_share_a_marking_queue_fairly_and_never_time_out() {
    let mut rig = senders_into(marking(), 64);
    let rates = race(&mut rig, ms(50));
    let total: f64 = rates.iter().sum();
    let fairness = total * total / (64.0 * rates.iter().map(|rate| rate * rate).sum::<f64>());
    let counters = || (CLIENT..=64).map(|client| rig.counters(client));
    let timeouts: u64 = counters().map(|it| it.timeouts).sum();
    let resent: u64 = counters().map(|it| it.retransmissions).sum();
    println!("{total:.1} Gb/s, Jain's index {fairness:.3}, {timeouts} timeouts, {resent} resent");
    assert!(total >= 0.9 * 25.0 && fairness > 0.95 && timeouts == 0);
    // No more than the first windows, which no mark can reach in time.
    assert!(resent < 64 * 10);
}

#[test]
fn marks_keep_two_senders_from_any_loss_over_both_families() {
    for ipv6 in [false, true] {
        let mut rig = Rig::with(
            1,
            &[marking(), Interface::default(), Interface::default()],
            Settings::default(),
        );
        rig.ipv6 = ipv6;
        (CLIENT..=2).for_each(|client| rig.open(client));
        let rates = race(&mut rig, ms(50));
        println!("{rates:.1?} Gb/s");
        assert!(rates.iter().sum::<f64>() > 22.5);
        assert_eq!([1, 2].map(|client| rig.counters(client).retransmissions), [0, 0]);
    }
}

const FAIR: RangeInclusive<f64> = 1.0 / 3.0..=2.0 / 3.0;

/// So many flows of ours into a queue that drops, after one of plain CUBIC has had its head start.
/// Returns the share that one of ours has of what it and CUBIC get.
fn share_beside_cubic(queue: usize, mtu: usize, ours: usize, head_start: Duration) -> f64 {
    let mut server = Interface { mtu, ..Interface::default() };
    server.downlink.queue = queue << 10;
    let mut rig = senders_into(server, 1 + ours);
    rig.stream(CLIENT).flow.sender.congestion.excuse_nothing();
    rig.send(CLIENT, u64::MAX);
    rig.run_for(head_start);
    let before = rig.nodes[SERVER].ends[0].received;
    (2..=1 + ours).for_each(|client| rig.send(client, u64::MAX));
    rig.run_for(ms(200));
    let (cubic, others) = rig.nodes[SERVER].ends.split_first().unwrap();
    let each = others.iter().map(|end| end.received as f64).sum::<f64>() / ours as f64;
    let share = each / (each + (cubic.received - before) as f64);
    println!("{queue} KiB, MTU {mtu}, {ours} of ours, {head_start:?} later: a share of {share:.2}");
    share
}

#[test]
fn it_shares_a_bottleneck_with_plain_cubic() {
    for queue in [32, 64, 256] {
        assert!(FAIR.contains(&share_beside_cubic(queue, 1500, 1, ms(0))));
    }
}

#[test]
fn it_is_fair_with_jumbo_frames_as_a_latecomer_and_in_a_crowd() {
    // In a queue of seven frames ours gets the smaller share, just short of a third.
    assert!((0.3..*FAIR.end()).contains(&share_beside_cubic(64, 9000, 1, ms(0))));
    assert!(FAIR.contains(&share_beside_cubic(256, 1500, 1, ms(20))));
    assert!(FAIR.contains(&share_beside_cubic(256, 1500, 4, ms(0))));
    assert!(FAIR.contains(&share_beside_cubic(64, 1500, 4, ms(0))));
    assert!(FAIR.contains(&share_beside_cubic(32, 1500, 4, ms(0))));
}

/// A policer drops, and shows no queue.
#[test]
fn heavy_loss_is_congestion_even_without_a_queue() {
    let mut rig = Rig::connected();
    let (mut tokens, mut last) = (0.0, rig.now());
    let log = rig.filter(move |seen| {
        // 5 Gb/s, in bursts of 64 KiB.
        tokens = f64::min(tokens + (seen.at - last).as_nanos() as f64 * 5.0 / 8.0, 65_536.0);
        last = seen.at;
        let passes = tokens >= seen.len as f64;
        tokens -= if passes { seen.len as f64 } else { 0.0 };
        passes
    });
    let rate = race(&mut rig, ms(100))[0];
    let resent = rig.counters(CLIENT).retransmissions as f64 / log.from(CLIENT).len() as f64;
    println!("{rate:.1} Gb/s, {:.1}% resent", resent * 100.0);
    assert!(rate > 4.0 && resent < 0.04);
}

#[test]
fn a_window_is_spread_over_a_long_round_trip() {
    let mut interface = Interface::default();
    interface.uplink.delay = ms(5);
    let mut rig = Rig::with(1, &[interface; 2], Settings::default()).opened();
    rig.send(CLIENT, 8 << 20);
    rig.deliver(ms(1000));
    // The window is now wide open, and no ACK is on its way to clock the next one out.
    rig.run_for(ms(20));
    let log = rig.watch();
    rig.send(CLIENT, 1 << 20);
    let took = rig.deliver(ms(100));
    let sent = log.from(CLIENT);
    let at_once: usize =
        sent.iter().filter(|seen| seen.at < sent[0].at + us(500)).map(|seen| seen.len).sum();
    println!("{at_once} bytes at once, and all in {took:?}");
    assert!(at_once < 600 << 10 && took < ms(16));
}

#[test]
fn a_path_that_drops_the_request_for_ecn_is_passed_without_it() {
    let mut rig = Rig::new();
    let log = rig.filter(|seen| !seen.header.has(ECE));
    rig.open(CLIENT);
    let syns = log.from(CLIENT).into_iter().map(|seen| seen.header.flags);
    assert_eq!(Vec::from_iter(syns.take(2)), [SYN | ECE | CWR, SYN]);
    rig.send(CLIENT, 100_000);
    rig.deliver(ms(10));
}

#[test]
fn a_peer_that_does_not_ask_for_ecn_gets_none() {
    let peer = Scripted::modern();
    assert!(!peer.log.from(SERVER)[0].header.has(ECE | CWR));
}
