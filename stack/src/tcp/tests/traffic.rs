//! What goes on the wire when nothing is lost, and what holds it back.

use std::time::Duration;

use placewire_nic::sim::Interface;

use super::rig::{CLIENT, Records, Rig, SERVER, Scripted, ms, pattern, us};
use crate::stream::{ByteStream, MAX_RECORD, StreamStatus};
use crate::tcp::Settings;
use crate::tcp::header::Header;

#[test]
fn a_small_exchange_costs_one_frame_each_way() {
    for len in [64, 2000] {
        let mut rig = Rig::connected();
        // Each program posts a little after the poll that brought it the other's message.
        let exchange = |rig: &mut Rig, count| {
            for node in [CLIENT, SERVER].repeat(count) {
                rig.run_for(us(2));
                rig.send(node, len);
                rig.deliver(us(30));
            }
        };
        // The first reply shows that it is worth waiting for the next.
        exchange(&mut rig, 2);
        let log = rig.watch();
        exchange(&mut rig, 100);
        let frames = 100 * len.div_ceil(1448) as usize;
        assert_eq!((log.from(CLIENT).len(), log.from(SERVER).len()), (frames, frames));
    }
}

/// Sends 64 bytes, and returns how long their ACK took. `between` runs every microsecond.
fn await_ack(rig: &mut Rig, node: usize, mut between: impl FnMut(&mut Rig)) -> Duration {
    let start = rig.now();
    rig.send(node, 64);
    let mark = rig.stream(node).request_ack();
    while rig.stream(node).acknowledged() < mark {
        assert!(rig.now() < start + ms(50));
        rig.run_for(us(1));
        between(rig);
    }
    rig.now() - start
}

#[test]
fn an_awaited_ack_takes_one_round_trip_and_little_more_after_a_dialogue() {
    let mut rig = Rig::connected();
    for _ in 0..10 {
        assert!(await_ack(&mut rig, CLIENT, |_| {}) <= us(52));
    }
    rig.send(SERVER, 64);
    rig.deliver(us(30));
    rig.send(CLIENT, 64);
    rig.deliver(us(30));
    rig.send(SERVER, 64);
    rig.deliver(us(30));
    assert!((us(55)..us(63)).contains(&await_ack(&mut rig, CLIENT, |_| {})));
}

/// Like Linux, the peer holds its ACK back until it gets a byte for the second time.
#[test]
fn a_delayed_ack_is_fetched_within_three_round_trips() {
    let Scripted { mut rig, log, header } = Scripted::modern();
    // Its handshake had a round trip of 50 µs. In the first turn there is no byte to repeat.
    for turn in 1..=20 {
        let (before, mut has_answered) = (log.from(SERVER).len(), false);
        let time = await_ack(&mut rig, SERVER, |rig| {
            let sent = log.from(SERVER).split_off(before);
            let is_asked = sent
                .iter()
                .any(|seen| seen.len == usize::from(turn > 1) && rig.now() >= seen.at + us(50));
            if is_asked && !std::mem::replace(&mut has_answered, true) {
                rig.forge(&Header { ack: header.ack.wrapping_add(64 * turn), ..header }, &[]);
            }
        });
        assert!(time <= us(150), "{time:?}");
    }
    assert_eq!(rig.counters(SERVER).retransmissions, 0);
}

#[test]
fn the_ack_of_a_burst_rides_on_a_reply_that_is_ready() {
    let mut rig = Rig::connected();
    let log = rig.watch();
    rig.program(SERVER, |end| end.echoes = true);
    rig.send(CLIENT, 4 * 1448);
    rig.run_for(ms(1));
    assert_eq!(rig.end(CLIENT).received, 4 * 1448);
    assert!(log.from(SERVER).iter().all(|seen| seen.len > 0));
}

#[test]
fn small_records_share_segments_and_stay_whole() {
    let mut rig = Rig::connected();
    let log = rig.watch();
    assert_eq!(rig.stream(CLIENT).segment_room(), 1448);
    rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::Of(100), 3000));
    assert_eq!(rig.stream(CLIENT).segment_room(), 1248);
    rig.deliver(ms(1));
    assert_eq!(log.from(CLIENT).iter().map(|seen| seen.len).collect::<Vec<_>>(), [1400, 1400, 200]);
    assert_eq!(rig.stream(CLIENT).segment_room(), 1448);
}

#[test]
fn bulk_draws_few_acks() {
    let mut rig = Rig::connected();
    let log = rig.watch();
    rig.send(CLIENT, 10_000 * 1448);
    rig.deliver(ms(6));
    assert_eq!(log.from(CLIENT).len(), 10_000);
    assert!(log.from(SERVER).len() < 700, "{}", log.from(SERVER).len());
}

#[test]
fn a_full_port_holds_tcp_back_at_every_size_of_buffer() {
    for buffer_size in [64 << 10, 100_001, 1 << 20, 3_000_000, 16 << 20] {
        let interface = Interface { transmit_ring: 64, receive_ring: 64, ..Interface::default() };
        let settings = Settings { buffer_size, ..Settings::default() };
        let mut rig = Rig::with(1, &[interface; 2], settings).opened();
        rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::Of(MAX_RECORD), 64 << 20));
        rig.deliver(ms(if buffer_size < 1 << 20 { 60 } else { 24 }));
        rig.send(CLIENT, 1);
        rig.deliver(us(50));
        assert_eq!(rig.counters(CLIENT).retransmissions, 0);
    }
}

#[test]
fn a_receiver_whose_ring_runs_dry_recovers_and_counts_it() {
    let interface = Interface { receive_ring: 64, ..Interface::default() };
    let mut rig = Rig::with(1, &[interface; 2], Settings::default()).opened();
    rig.send(CLIENT, 8 << 20);
    rig.run_for(ms(1));
    rig.network.pause(rig.nodes[SERVER].host, ms(5));
    rig.deliver(ms(15));
    assert!(rig.nodes[SERVER].tcp.port().counters().dropped > 0);
}

#[test]
fn a_flipped_bit_is_dropped_counted_and_repaired() {
    let mut rig = Rig::connected();
    let mut flipped = false;
    rig.network.set_tap(Some(Box::new(move |_, _, frame| {
        if frame.len() > 1000 && !std::mem::replace(&mut flipped, true) {
            frame[999] ^= 4;
        }
        true
    })));
    rig.send(CLIENT, 100_000);
    rig.deliver(ms(1));
    assert_eq!((rig.counters(SERVER).bad_checksums, rig.counters(CLIENT).retransmissions), (1, 1));
}

#[test]
fn a_slow_reader_and_lost_window_updates_stall_nothing() {
    let mut rig = Rig::connected();
    let mut shut = false;
    let log = rig.filter(move |seen| {
        seen.from == CLIENT || !std::mem::replace(&mut shut, seen.header.window == 0) || shut
    });
    rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::Of(64), 10_000_000));
    for step in 0..=100 {
        rig.program(SERVER, |end| end.read_limit = step * 100_000);
        rig.run_for(ms(5));
    }
    assert_eq!(rig.end(SERVER).received, 10_000_000);
    assert!(log.from(SERVER).iter().any(|seen| seen.header.window == 0));
    assert_eq!(rig.counters(CLIENT).timeouts, 0);
}

#[test]
fn a_probe_soon_makes_up_for_a_lost_window_update() {
    let mut rig = Rig::connected();
    rig.program(SERVER, |end| end.read_limit = 0);
    rig.send(CLIENT, 4 << 20);
    rig.run_for(ms(20));
    rig.network.cut_off(rig.nodes[SERVER].host, ms(1));
    rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert!(rig.deliver(ms(30)) > ms(5));
}

#[test]
fn a_shut_window_is_probed_for_as_long_as_the_peer_answers() {
    let mut rig = Rig::connected();
    rig.program(SERVER, |end| end.read_limit = 0);
    rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::None, 4 << 20));
    rig.run_for(ms(60_000));
    assert_eq!(rig.status(CLIENT), StreamStatus::Open);
    rig.network.cut_off(rig.nodes[SERVER].host, ms(1));
    rig.program(SERVER, |end| end.read_limit = u64::MAX);
    rig.deliver(ms(1100));
}

#[test]
fn flows_take_turns_at_a_busy_port() {
    let interface = Interface { transmit_ring: 64, ..Interface::default() };
    let mut rig = Rig::with(1, &[interface; 2], Settings::default());
    (0..8).for_each(|_| rig.open(CLIENT));
    let node = &mut rig.nodes[CLIENT];
    for end in &mut node.ends {
        let mut stream = node.tcp.stream(end.flow);
        end.sent = (0..16).map(|n| stream.write(pattern(n << 16, 1 << 16)) as u64).sum();
        end.to_send = u64::MAX;
        assert_eq!(stream.write(&[0]), 0);
    }
    rig.run_for(ms(20));
    let received = || rig.nodes[SERVER].ends.iter().map(|end| end.received);
    assert!(
        received().max().unwrap() < received().min().unwrap() * 5 / 4,
        "{:?}",
        received().collect::<Vec<_>>()
    );
}

#[test]
fn sequence_numbers_wrap_unharmed() {
    let mut interface = Interface { mtu: 9000, ..Interface::default() };
    interface.uplink.loss = 0.0001;
    let mut rig = Rig::with(1, &[interface; 2], Settings::default()).opened();
    rig.send(CLIENT, (1 << 32) + (64 << 20));
    rig.deliver(ms(2000));
}
