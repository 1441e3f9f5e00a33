//! Corners in which a TCP is easily wrong.

use placewire_nic::sim::Interface;

use super::rig::{CLIENT, Rig, SERVER, Scripted, ms, pattern, us};
use crate::stream::{ByteStream, StreamStatus};
use crate::tcp::Settings;
use crate::tcp::header::{ACK, FIN, Header};

#[test]
fn both_ends_timing_out_together_is_no_livelock() {
    let mut rig = Rig::connected();
    rig.send(CLIENT, 4 << 20);
    rig.send(SERVER, 4 << 20);
    rig.run_for(us(500));
    rig.network.cut_off(rig.nodes[SERVER].host, ms(1500));
    rig.deliver(ms(3000));
    assert!(rig.counters(CLIENT).timeouts > 0 && rig.counters(SERVER).timeouts > 0);
}

#[test]
fn an_ack_after_a_timeout_carries_the_highest_sequence_number() {
    let mut peer = Scripted::modern();
    peer.rig.send(SERVER, 10_000);
    peer.rig.run_for(ms(50));
    let answer = peer.play(peer.at(500, 0), 100);
    assert_eq!((answer[0].len, answer[0].header.seq), (0, peer.at(0, 10_000).ack));
}

#[test]
fn a_port_that_is_full_at_a_fast_retransmission_only_delays_it() {
    let mut rig = Rig::connected();
    let (client, log) = (rig.nodes[CLIENT].host, rig.drop_data(&[0]));
    rig.send(CLIENT, 10_000);
    rig.run_for(us(10));
    rig.network.configure(client, |interface| interface.transmit_ring = 0);
    rig.run_for(ms(5000));
    assert_eq!(rig.end(SERVER).received, 0);
    rig.network.configure(client, |interface| interface.transmit_ring = 64);
    rig.deliver(ms(20));
    assert!(log.from(CLIENT).iter().all(|seen| seen.len != 1), "a probe carried a byte");
}

#[test]
fn bytes_beyond_the_ring_are_cut_off_with_their_fin() {
    let settings = Settings { buffer_size: 128 << 10, ..Settings::default() };
    let mut syn = Header::default();
    syn.offer.window_scale = Some(0);
    let mut peer = Scripted::new(Rig::with(1, &[Interface::default(); 2], settings), syn);
    peer.rig.program(SERVER, |end| end.read_limit = 0);
    for start in [0, 50_000, 100_000] {
        let flags = if start == 100_000 { ACK | FIN } else { ACK };
        peer.rig.forge(&Header { flags, ..peer.at(start, 0) }, pattern(start.into(), 50_000));
    }
    peer.rig.run_for(us(1));
    peer.rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert_eq!(peer.rig.end(SERVER).received, 128 << 10);
    assert!(!peer.rig.stream(SERVER).peer_closed());
}

#[test]
fn ipv6_jumbo_frames_carry_full_segments() {
    let interface = Interface { mtu: 9000, ..Interface::default() };
    let mut rig = Rig::with(1, &[interface; 2], Settings::default());
    rig.ipv6 = true;
    rig.open(CLIENT);
    let log = rig.watch();
    rig.send(CLIENT, 100 * 8928);
    rig.deliver(ms(2));
    assert_eq!(log.from(CLIENT).iter().map(|seen| seen.len).collect::<Vec<_>>(), [8928; 100]);
}

#[test]
fn bytes_behind_an_overtaken_ack_count() {
    let mut peer = Scripted::modern();
    peer.rig.send(SERVER, 1000);
    peer.rig.run_for(us(1));
    peer.play(peer.at(100, 1000), 100);
    peer.play(peer.at(0, 0), 100);
    assert_eq!(peer.rig.end(SERVER).received, 200);
}

#[test]
fn unread_bytes_outlast_time_wait() {
    let mut rig = Rig::connected();
    rig.program(SERVER, |end| (end.read_limit, end.closes) = (0, true));
    rig.run_for(ms(1));
    rig.program(CLIENT, |end| (end.to_send, end.closes) = (50_000, true));
    rig.run_for(ms(120_000));
    rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert_eq!((rig.end(SERVER).received, rig.status(SERVER)), (50_000, StreamStatus::Open));
}

#[test]
fn the_advertised_window_is_always_honoured() {
    let mut peer = Scripted::modern();
    peer.rig.program(SERVER, |end| end.read_limit = 0);
    let (mut sent, mut edge) = (0, 20_001);
    while sent < edge {
        let len = (edge - sent).min(20_001);
        peer.play(peer.at(sent, 0), len as usize);
        sent += len;
        peer.rig.run_for(ms(1));
        let ack = peer.log.from(SERVER).pop().unwrap().header;
        assert_eq!(ack.ack, peer.at(sent, 0).seq);
        edge = edge.max(sent + (u32::from(ack.window) << 5));
    }
    assert!(sent > 1_000_000);
}

#[test]
fn a_window_that_creeps_back_does_not_rewind_our_acks() {
    let mut peer = Scripted::modern();
    peer.rig.send(SERVER, 1000);
    peer.rig.run_for(us(1));
    let answer = peer.play(Header { window: 1000 >> 7, ..peer.at(500, 0) }, 100);
    assert_eq!(answer[0].header.seq, peer.at(0, 1000).ack);
}

#[test]
fn an_ack_counts_on_a_segment_that_is_itself_old() {
    for len in [0, 100] {
        let mut peer = Scripted::modern();
        peer.play(peer.header, 100);
        peer.rig.send(SERVER, 1000);
        peer.rig.run_for(us(1));
        assert_eq!(peer.play(peer.at(0, 1000), len).len(), 1);
        assert!(peer.rig.stream(SERVER).is_drained());
    }
}

#[test]
fn the_window_after_a_repaired_gap_ends_where_the_ring_does() {
    let mut peer = Scripted::modern();
    peer.rig.program(SERVER, |end| end.read_limit = 0);
    peer.play(peer.at(1000, 0), 50_000);
    let answer = peer.play(peer.at(0, 0), 1000)[0].header;
    assert_eq!(answer.ack, peer.at(51_000, 0).seq);
    let ring = Settings::default().buffer_size;
    let edge = 51_000 + (usize::from(answer.window) << crate::tcp::handshake::window_scale(ring));
    assert!((ring - 64..=ring).contains(&edge), "the window ends at {edge} of {ring}");
}
