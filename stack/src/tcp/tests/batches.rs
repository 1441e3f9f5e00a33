//! Bytes that are read in the port's frames, and those that have to be copied.

use super::rig::{CLIENT, Records, Rig, SERVER, Scripted, ms, pattern, us};
use crate::stream::ByteStream;
use crate::tcp::header::{ACK, Block, FIN, Header};
use crate::tcp::{Event, Settings};

#[test]
fn a_gap_after_bytes_that_were_read_in_place_is_reported_and_closed() {
    let mut peer = Scripted::modern();
    peer.play(peer.at(0, 0), 5000);
    let answer = peer.play(peer.at(6000, 0), 1000)[0].header;
    assert_eq!(answer.ack, peer.at(5000, 0).seq);
    assert_eq!(answer.blocks.as_slice(), [Block::new(peer.at(6000, 0).seq, 1000)]);
    peer.play(peer.at(5000, 0), 1000);
    peer.play(peer.at(7000, 0), 1000);
    assert_eq!(peer.rig.end(SERVER).received, 8000);
}

#[test]
fn what_is_left_of_a_batch_is_kept_in_order_before_the_next_and_the_fin() {
    let mut peer = Scripted::modern();
    peer.rig.program(SERVER, |end| end.read_limit = 777);
    for start in [0, 60_000, 120_000] {
        peer.rig.forge(&peer.at(start, 0), pattern(start.into(), 60_000));
    }
    peer.rig.run_for(us(1));
    peer.play(Header { flags: ACK | FIN, ..peer.at(180_000, 0) }, 100);
    peer.rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert_eq!(peer.rig.end(SERVER).received, 180_100);
    assert!(peer.rig.stream(SERVER).peer_closed());
}

#[test]
fn unread_bytes_in_the_batch_narrow_the_window() {
    let mut peer = Scripted::modern();
    peer.rig.program(SERVER, |end| end.read_limit = 0);
    let window = usize::from(peer.play(peer.at(0, 0), 60_000)[0].header.window) << 5;
    let room = Settings::default().buffer_size - 60_000;
    assert!((room - 64..=room).contains(&window), "a window of {window} for room of {room}");
}

#[test]
fn records_are_taken_only_a_little_ahead_of_the_port_and_then_asked_for() {
    let mut rig = Rig::connected();
    rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::Of(1024), 1 << 20));
    assert_eq!(rig.end(CLIENT).sent, 96 << 10);
    let now = rig.now();
    let tcp = &mut rig.nodes[CLIENT].tcp;
    tcp.transmit(now);
    assert!(tcp.deadline() <= now, "a sleeper would not learn of the room");
    assert!(matches!(tcp.next_event(), Some(Event::Ready { .. })));
    rig.program(CLIENT, |_| {});
    rig.deliver(ms(2));
}

#[test]
fn a_batch_beyond_an_unscaled_window_loses_nothing_that_was_acknowledged() {
    let mut peer = Scripted::new(Rig::new(), Header::default());
    peer.rig.program(SERVER, |end| end.read_limit = 0);
    for start in (0..80_000).step_by(20_000) {
        peer.rig.forge(&peer.at(start, 0), pattern(start.into(), 20_000));
    }
    peer.rig.run_for(ms(1));
    let ack = peer.log.from(SERVER).pop().unwrap().header.ack;
    peer.rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert_eq!((peer.rig.end(SERVER).received, ack), (80_000, peer.at(80_000, 0).seq));
}

#[test]
fn flows_that_interleave_are_all_read_in_the_frames() {
    let mut rig = Rig::connected().opened();
    let (now, flows) = (rig.now(), [0, 1].map(|index| rig.nodes[CLIENT].ends[index].flow));
    for (turn, flow) in (0..3).flat_map(|turn| flows.map(|flow| (turn, flow))) {
        rig.nodes[CLIENT].tcp.stream(flow).write(pattern(100 * turn, 100));
        rig.nodes[CLIENT].tcp.transmit(now);
    }
    rig.network.advance_to(now + us(100));
    let (now, server) = (rig.now(), &mut rig.nodes[SERVER]);
    server.tcp.receive(now);
    let frames: Vec<_> =
        (0..6).map(|at| server.tcp.port().frame(at).bytes.as_ptr_range()).collect();
    for (index, frame) in frames.iter().enumerate() {
        let mut stream = server.tcp.stream(server.ends[index % 2].flow);
        assert!(frame.contains(&stream.received().as_ptr()));
        assert_eq!(stream.received(), pattern(100 * (index / 2) as u64, 100));
        stream.consume(100);
    }
}
