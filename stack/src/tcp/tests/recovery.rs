//! Losses are repaired quickly, and what is no loss is left alone.

use placewire_nic::sim::Interface;

use super::rig::{CLIENT, Records, Rig, SERVER, Scripted, Seen, ms, pattern, us};
use crate::stream::{ByteStream, RECORD_TAIL};
use crate::tcp::Settings;
use crate::tcp::header::{Block, Header, Offer, Stamps};

fn repairs(rig: &Rig, node: usize) -> (u64, u64) {
    (rig.counters(node).retransmissions, rig.counters(node).timeouts)
}

#[test]
fn several_losses_in_a_window_need_no_timeout() {
    let mut rig = Rig::connected();
    rig.drop_data(&[100, 102, 103, 110, 117, 125, 126, 140]);
    rig.send(CLIENT, 1 << 20);
    rig.deliver(us(950));
    assert_eq!(repairs(&rig, CLIENT), (8, 0));
    assert_eq!(rig.nodes[CLIENT].tcp.retransmissions(rig.end(CLIENT).flow), 8);
}

#[test]
fn a_lost_tail_needs_no_timeout() {
    let mut rig = Rig::connected();
    rig.drop_data(&[5, 6, 7]);
    rig.send(CLIENT, 8 * 1448);
    rig.deliver(us(400));
    assert_eq!(repairs(&rig, CLIENT), (3, 0));
}

#[test]
fn a_lost_retransmission_needs_no_timeout() {
    let mut rig = Rig::connected();
    let (mut first, mut drops) = (None, 0);
    rig.filter(move |seen| {
        let lost = seen.len > 0 && *first.get_or_insert(seen.header.seq) == seen.header.seq;
        drops += u32::from(lost);
        !(lost && drops <= 2)
    });
    rig.send(CLIENT, 100_000);
    rig.deliver(us(950));
    assert_eq!(repairs(&rig, CLIENT), (2, 0));
}

#[test]
fn the_timeout_starts_at_a_millisecond_and_doubles() {
    let mut rig = Rig::connected();
    let log = rig.filter(|_| false);
    rig.send(CLIENT, 10_000);
    rig.run_for(ms(40));
    // Seven segments and a probe come first.
    let times: Vec<_> =
        log.from(CLIENT)[7..].iter().filter(|seen| seen.len > 1).map(|seen| seen.at).collect();
    let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect();
    assert_eq!(gaps, [1, 2, 4, 8, 16]);
}

#[test]
fn a_peer_that_is_descheduled_costs_no_window() {
    let mut rig = Rig::connected();
    rig.send(CLIENT, u64::MAX);
    rig.run_for(ms(2));
    rig.network.pause(rig.nodes[SERVER].host, ms(10));
    rig.run_for(ms(10) + us(100));
    let before = rig.end(SERVER).received;
    rig.run_for(ms(1));
    // The probe, and one segment for each timeout.
    let (retransmissions, timeouts) = repairs(&rig, CLIENT);
    assert!(timeouts >= 2 && retransmissions == timeouts + 1, "{retransmissions} {timeouts}");
    assert!(rig.end(SERVER).received - before > 2_900_000);
}

#[test]
fn reordering_is_soon_told_from_loss() {
    let mut rig = Rig::connected();
    rig.set_uplinks(|link| (link.reordering, link.jitter) = (0.02, us(30)));
    rig.send(CLIENT, 30 << 20);
    rig.deliver(ms(12));
    assert!(rig.counters(CLIENT).retransmissions < 10, "{:?}", rig.counters(CLIENT));
}

/// The peer answers as Linux does: after 40 ms, or at once if the segment comes twice.
#[test]
fn delayed_acks_draw_only_a_few_needless_retransmissions() {
    let mut peer = Scripted::modern();
    for message in 1..=50 {
        let before = peer.log.from(SERVER).len();
        peer.rig.send(SERVER, 100);
        let (log, due) = (peer.log.clone(), peer.rig.now() + ms(40));
        while peer.rig.now() < due && log.from(SERVER).len() < before + 2 {
            peer.rig.run_for(us(100));
        }
        let sent = log.from(SERVER).split_off(before);
        let echo = sent.last().unwrap().header.stamps.unwrap().value;
        let stamps = Some(Stamps { value: 1000, echo });
        let mut ack = Header { stamps, ..peer.at(0, message * 100) };
        sent[1..].iter().for_each(|twice| ack.blocks.push(Block::new(twice.header.seq, twice.len)));
        peer.play(ack, 0);
    }
    let (retransmissions, timeouts) = repairs(&peer.rig, SERVER);
    assert!(retransmissions <= 4 && timeouts == 0, "{retransmissions} {timeouts}");
}

#[test]
fn a_peer_without_options_gets_newreno() {
    let offer = Offer { mss: Some(1000), ..Offer::default() };
    let mut peer = Scripted::new(Rig::new(), Header { offer, ..Header::default() });
    peer.rig.send(SERVER, 10_000);
    peer.rig.run_for(us(50));
    let mut resent = |ack| -> Vec<u32> {
        let sent = peer.play(peer.at(0, ack), 0);
        sent.iter().map(|seen| seen.header.seq.wrapping_sub(peer.header.ack)).collect()
    };
    assert_eq!([1000; 4].map(&mut resent), [vec![], vec![], vec![], vec![1000]]);
    assert_eq!(resent(5000), [5000]);
    assert_eq!(repairs(&peer.rig, SERVER), (2, 0));
    let duplicates = [100, 200, 300].map(|start| peer.play(peer.at(start, 10_000), 100).len());
    assert_eq!(duplicates, [1; 3]);
}

#[test]
fn every_gap_and_every_duplicate_is_reported() {
    let mut peer = Scripted::modern();
    let block = |peer: &Scripted, start, end| Block {
        start: peer.at(start, 0).seq,
        end: peer.at(end, 0).seq,
    };
    peer.play(peer.at(0, 0), 100);
    peer.play(peer.at(200, 0), 100);
    peer.play(peer.at(400, 0), 100);
    let ack = peer.play(peer.at(0, 0), 100)[0].header;
    let expected = [block(&peer, 0, 100), block(&peer, 400, 500), block(&peer, 200, 300)];
    assert_eq!(ack.blocks.as_slice(), expected);
    let ack = peer.play(peer.at(250, 0), 50)[0].header;
    let expected = [block(&peer, 250, 300), block(&peer, 200, 300), block(&peer, 400, 500)];
    assert_eq!(ack.blocks.as_slice(), expected);
}

#[test]
fn sacked_bytes_go_again_if_the_peer_drops_them() {
    let mut peer = Scripted::modern();
    peer.rig.send(SERVER, 2 * 1448);
    peer.rig.run_for(us(50));
    let mut sack = peer.at(0, 0);
    sack.blocks.push(Block { start: peer.at(0, 1448).ack, end: peer.at(0, 2 * 1448).ack });
    peer.play(sack, 0);
    peer.play(peer.at(0, 1448), 0);
    peer.rig.run_for(ms(5));
    let last = peer.log.from(SERVER).into_iter().rfind(|seen| seen.len > 1).unwrap();
    assert!(
        last.header.seq == peer.at(0, 1448).ack
            && last.len == 1448
            && last.at > peer.log.from(SERVER)[2].at
    );
}

#[test]
fn a_smaller_path_mtu_is_learnt_without_a_timeout() {
    for ipv6 in [false, true] {
        let mut interface = Interface { mtu: 9000, ..Interface::default() };
        interface.downlink.mtu = 1400;
        let mut rig = Rig::with(1, &[interface; 2], Settings::default());
        rig.ipv6 = ipv6;
        rig.open(CLIENT);
        rig.send(CLIENT, 1 << 20);
        rig.deliver(ms(1));
        assert_eq!(rig.stream(CLIENT).segment_size(), if ipv6 { 1328 } else { 1348 });
        assert_eq!(rig.counters(CLIENT).timeouts, 0);
        rig.run_for(ms(610_000));
        assert!(rig.stream(CLIENT).segment_size() > 8900, "the larger MTU is never tried again");
    }
}

#[test]
fn a_path_that_drops_large_segments_in_silence_is_measured_and_tried_again_later() {
    for (limit, records) in
        [(1300, Records::FullSegments), (500, Records::Of(333)), (1447, Records::None)]
    {
        let mut rig = Rig::connected();
        rig.filter(move |seen| seen.len <= limit);
        rig.program(CLIENT, |end| (end.records, end.to_send) = (records, 2_000_000));
        rig.deliver(ms(200));
        assert!((limit - 44..=limit).contains(&rig.stream(CLIENT).segment_size()), "{limit}");

        rig.watch();
        rig.run_for(ms(601_000));
        rig.send(CLIENT, 2_000_000);
        rig.deliver(ms(10));
        assert_eq!(rig.stream(CLIENT).segment_size(), 1448);
    }
}

#[test]
fn an_outage_is_not_taken_for_a_narrow_path() {
    let mut rig = Rig::connected();
    rig.filter(|_| false);
    rig.send(CLIENT, 100_000);
    rig.run_for(ms(2000));
    assert_eq!(rig.stream(CLIENT).segment_size(), 1448);
}

/// With losses, a path MTU that shrinks under segments in flight, and a window that keeps shutting.
#[test]
fn no_segment_ends_inside_the_tail_of_a_record() {
    for record in [100, 1230, 1448, 1449, 1459, 2900, 65_536] {
        let settings = Settings { buffer_size: 0, ..Settings::default() };
        let mut rig = Rig::with(record as u64, &[Interface::default(); 2], settings).opened();
        let log = rig.watch();
        rig.set_uplinks(|link| link.loss = 0.02);
        rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::Of(record), 40 << 16));
        for step in 0..2000 {
            rig.program(SERVER, |end| end.read_limit = step * 1001);
            rig.run_for(ms(if step < 200 { 0 } else { 2 }) + us(10));
            if step == 5 {
                rig.set_uplinks(|link| link.mtu = 1276);
            }
        }
        rig.program(SERVER, |end| end.read_limit = u64::MAX);
        rig.deliver(ms(5000));
        let sent: Vec<_> = log.from(CLIENT).into_iter().filter(|seen| seen.len > 0).collect();
        for seen in &sent {
            let end = seen.header.seq.wrapping_sub(sent[0].header.seq) as usize + seen.len;
            let left = end.next_multiple_of(record) - end;
            assert!(left == 0 || left >= RECORD_TAIL || end == 40 << 16, "{record}: {seen:?}");
        }
        assert!(rig.counters(CLIENT).retransmissions > 10);
    }
}

/// An ACK that shows a retransmission to have arrived, but not yet what was sent before it, makes
/// RACK take all that for lost.
#[test]
fn sack_blocks_go_ahead_of_data_that_carries_the_same_ack() {
    let mut peer = Scripted::modern();
    peer.rig.program(SERVER, |end| end.echoes = true);
    peer.rig.forge(&peer.at(200, 0), pattern(200, 100));
    let answer = peer.play(peer.at(0, 0), 100);
    let shape = |seen: &Seen| (seen.header.blocks.as_slice().len(), seen.len);
    assert_eq!(answer.iter().map(shape).collect::<Vec<_>>(), [(1, 0), (0, 100)]);
}
