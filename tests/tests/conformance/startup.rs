//! The MPA Request and Reply (RFC 5044 §7.1).

use std::time::{Duration, Instant};

use lab::peer::{Carrier, ReadRequest, Rtr, Segment, Startup, hex};
use placewire::{Buffer, Endpoint, ErrorKind, Handshake, Operation, State, Transport, Work};

use crate::rig::*;

fn revision_1() -> Rig {
    Rig::with(settings().mpa_revision(1))
}

/// Frames that are no valid start-up, each with a word of the report.
fn malformed(good: Startup, other_key: Startup) -> Vec<(Vec<u8>, &'static str)> {
    vec![
        (other_key.bytes(), "MPA ID Re"),
        (b"\x1b[2JHTTP/1.1\r\n".to_vec(), "\\x1b[2JHTTP"),
        (good.clone().with_revision(0xff).bytes(), "revision 255"),
        (good.clone().private_data(&[0; 513]).bytes(), "513"),
        (good.with_revision(2).with_flags(0x10).private_data(&[0; 3]).bytes(), "too short"),
    ]
}

#[test]
fn the_request_has_its_exact_bytes_and_asks_for_the_crc_by_default() {
    let rig = Rig::with(Endpoint::builder().transport(Transport::Xdp).mpa_revision(1));
    let (_ours, _peer, request) = rig.connect(b"hi");
    assert_eq!(request.bytes(), [&b"MPA ID Req Frame"[..], &hex("40 01 0002 6869")].concat());
}

#[test]
fn the_reply_has_its_exact_bytes_and_ignores_r_and_the_reserved_bits() {
    let rig = Rig::new();
    let (ours, mut peer, reply) = rig.accept(&Startup::request().with_flags(0x27), b"hi");
    assert_eq!(reply.bytes(), [&b"MPA ID Rep Frame"[..], &hex("40 01 0002 6869")].concat());
    assert_works(&ours, &mut peer, 1);
}

#[test]
fn reserved_bits_of_a_reply_are_ignored() {
    let rig = revision_1();
    let (ours, mut peer, _) = rig.connect(());
    peer.send_startup(&Startup::reply().with_flags(0x1f).private_data(b"no word"));
    assert_eq!(ours.wait_connected().unwrap().private_data, b"no word");
}

#[test]
fn the_reply_waits_for_the_whole_request() {
    let rig = Rig::new();
    let mut peer = rig.dial();
    let request = Startup::request().private_data(b"hello").bytes();
    for piece in [&request[..7], &request[7..19], &request[19..24]] {
        peer.send_bytes(piece);
        peer.expect_silence();
        assert!(rig.listener.poll().is_none());
    }
    peer.send_bytes(&request[24..]);
    let request = rig.next_request();
    assert_eq!(request.info().private_data, b"hello");
    assert_eq!(request.info().remote, peer.socket().local_addr().unwrap());
    peer.expect_silence();
}

#[test]
fn the_initiator_sends_no_fpdu_before_the_whole_reply() {
    let rig = revision_1();
    let (ours, mut peer, _) = rig.connect(());
    ours.submit(Work::send(Buffer::from("early")));
    let reply = Startup::reply().private_data(b"hello").bytes();
    for piece in [&reply[..24], &reply[24..]] {
        peer.expect_silence();
        peer.send_bytes(piece);
    }
    peer.expect(Segment::send(1, b"early"));
}

#[test]
fn the_responder_sends_no_fpdu_or_marker_before_it_has_had_one() {
    let rig = Rig::new();
    let (ours, mut peer, _) = rig.accept(&Startup::request().markers(), ());
    ours.submit(Work::send(Buffer::from("held")).id(1));
    let first = peer.frame(&Segment::write(1, 0, b""));
    for piece in [&first[..19], &first[19..]] {
        peer.expect_silence();
        ours.assert_no_completion();
        peer.send_bytes(piece);
    }
    peer.expect(Segment::send(1, b"held"));
    ours.done(1, Operation::Send);
}

#[test]
fn a_responder_that_is_told_to_sends_first_but_only_to_a_peer_that_may_be_siw() {
    let (rig, wait) = (Rig::new(), Duration::from_millis(50));
    let like_siw = Startup::request().enhanced(1, 1);
    let terms = || Handshake::new().send_first_after(wait);
    let start = Instant::now();
    let (ours, mut peer, _) = rig.accept(&like_siw, terms());
    ours.submit(Work::send(Buffer::from("first")).id(1));
    peer.expect(Segment::send(1, b"first"));
    assert!(start.elapsed() >= wait);

    let (ours, mut peer, _) = rig.accept(&like_siw.peer_to_peer(&Rtr::ALL), terms());
    ours.submit(Work::send(Buffer::from("held")).id(1));
    peer.expect_silence();
}

/// An adapter's TCP offers no SACK.
#[test]
fn an_adapter_gets_nothing_of_what_is_done_for_siw() {
    let rig = Rig::with(settings().mpa_revision(1));
    rig.net.b.sysctl("net/ipv4/tcp_sack", "0");
    rig.net.b.sysctl("net/ipv4/tcp_timestamps", "0");
    let terms = Handshake::new().send_first_after(Duration::from_millis(1));
    let (ours, mut peer, _) = rig.accept(&Startup::request().enhanced(1, 1), terms);
    ours.submit(Work::send(Buffer::from("held")).id(1));
    peer.expect_silence();

    let (ours, mut peer, _) = rig.connect(());
    peer.send_startup(&Startup::reply());
    ours.submit(Work::send(Buffer::from("first")).id(1));
    peer.expect(Segment::send(1, b"first"));
    peer.expect_silence();
}

#[test]
fn an_fpdu_in_the_same_tcp_segment_as_the_reply_is_taken() {
    let rig = revision_1();
    let (ours, mut peer, _) = rig.connect(());
    ours.offer(1, 8);
    let early = peer.frame(&Segment::send(1, b"early"));
    peer.send_bytes(&[Startup::reply().bytes(), early].concat());
    assert_eq!(ours.received(1), b"early");
}

#[test]
fn an_opening_read_that_was_never_negotiated_is_answered() {
    let rig = Rig::new();
    let no_reads = placewire::Handshake::new().read_depths(0, 0);
    let (ours, mut peer, _) = rig.accept(&Startup::request(), no_reads);
    ours.offer(1, 8);
    peer.send_all(&[Segment::read_request(1, ReadRequest::EMPTY), Segment::send(1, b"first")]);
    peer.expect(Segment::read_response(1, 0, b""));
    assert_eq!(ours.received(1), b"first");
}

#[test]
fn private_data_of_up_to_512_bytes_passes_both_ways() {
    let rig = revision_1();
    for data in [0, 1, 255, 256, 512].map(pattern) {
        let (ours, _peer, reply) = rig.accept(&Startup::request().private_data(&data), &data[..]);
        assert_eq!((&reply.data, &ours.info().unwrap().private_data), (&data, &data));

        let (ours, mut peer, request) = rig.connect(&data[..]);
        peer.send_startup(&Startup::reply().private_data(&data));
        assert_eq!((&request.data, &ours.wait_connected().unwrap().private_data), (&data, &data));
    }
}

#[test]
fn a_malformed_request_is_closed_and_reported() {
    let rig = Rig::new();
    for (bytes, word) in malformed(Startup::request(), Startup::reply()) {
        let mut peer = rig.dial();
        peer.send_bytes(&bytes);
        peer.expect_close_or_reset();
        assert_says(&rig.next_failure(), ErrorKind::Protocol, &["192.0.2.2", word]);
        assert!(rig.listener.poll().is_none());
    }
    rig.assert_serves();
}

#[test]
fn a_request_shorter_than_its_length_field_is_dropped() {
    let rig = Rig::new();
    let mut peer = rig.dial();
    peer.send_bytes(&Startup::request().private_data(b"hello").bytes()[..24]);
    peer.finish();
    peer.expect_close_or_reset();
    assert_says(&rig.next_failure(), ErrorKind::ConnectionLost, &["start-up"]);
}

#[test]
fn a_malformed_reply_is_closed_and_reported() {
    let rig = Rig::new();
    for (bytes, word) in malformed(Startup::reply(), Startup::request()) {
        let (ours, mut peer, _) = rig.connect(());
        ours.offer(1, 8);
        peer.send_bytes(&bytes);
        peer.expect_close_or_reset();
        assert_says(&ours.wait_connected().unwrap_err(), ErrorKind::Protocol, &[word]);
        ours.flushed(1);
    }
}

#[test]
fn a_revision_0_request_gets_a_revision_1_reply_and_a_graceful_close() {
    let rig = Rig::new();
    let mut peer = rig.request(&Startup::request().with_revision(0).crc().markers());
    let reply = peer.recv_startup();
    assert_eq!((&*reply.key, reply.revision), ("MPA ID Rep Frame", 1));
    peer.expect_close();
    assert_says(&rig.next_failure(), ErrorKind::Protocol, &["revision 0"]);
}

#[test]
fn a_rejection_carries_its_private_data_and_closes_gracefully() {
    let plain = [0, 1, 512].map(|len| (Startup::request(), len));
    let enhanced = [0, 1, 508].map(|len| (Startup::request().enhanced(1, 1), len));
    for (request, len) in plain.into_iter().chain(enhanced) {
        let rig = Rig::new();
        let mut peer = rig.request(&request);
        rig.next_request().reject(pattern(len)).unwrap();
        let _link_stays = rig.net.clone();
        drop(rig);
        let reply = peer.recv_startup();
        assert!(reply.is_reject());
        assert_eq!((reply.revision, reply.data), (request.revision, pattern(len)));
        peer.expect_close();
    }
}

#[test]
fn a_request_that_the_program_drops_is_rejected() {
    let rig = Rig::new();
    let mut peer = rig.request(&Startup::request());
    drop(rig.next_request());
    assert_eq!(peer.recv_startup(), Startup::reply().crc().reject());
    peer.expect_close();
}

#[test]
fn a_rejection_reaches_the_program_though_the_peer_closes_at_once() {
    let rig = revision_1();
    for data in [0, 1, 512].map(pattern) {
        let (ours, mut peer, _) = rig.connect(());
        ours.submit(Work::send(()).id(1));
        peer.send_startup(&Startup::reply().reject().private_data(&data));
        peer.finish();
        let error = ours.wait_connected().unwrap_err();
        assert_says(&error, ErrorKind::Rejected, &["192.0.2.2", "rejected"]);
        assert_eq!(error.private_data(), Some(&data[..]));
        ours.flushed(1);
        peer.expect_close();
    }
}

#[test]
fn a_silent_responder_times_out() {
    let rig = Rig::with(settings().timeout(SHORT));
    let start = Instant::now();
    let (ours, mut peer, _) = rig.connect(());
    peer.send_bytes(b"MPA ID Rep");
    assert_says(&ours.wait_connected().unwrap_err(), ErrorKind::TimedOut, &["192.0.2.2"]);
    assert!(start.elapsed() >= SHORT);
    peer.expect_close_or_reset();
}

#[test]
fn an_initiator_that_trickles_its_request_times_out() {
    let rig = Rig::with(settings().timeout(SHORT));
    let peer = rig.dial();
    let request = Startup::request().private_data(&[0; 512]).bytes();
    let failure = request[..500].iter().find_map(|&byte| {
        // The write fails once the listener has given up.
        let _ = std::io::Write::write(&mut peer.socket(), &[byte]);
        assert!(rig.listener.wait(SHORT / 20).is_none());
        rig.listener.take_failure()
    });
    assert_says(&failure.expect("a timeout"), ErrorKind::TimedOut, &["192.0.2.2"]);
}

#[test]
fn an_accept_works_before_the_timeout_and_fails_cleanly_after_it() {
    let rig = Rig::with(settings().timeout(SHORT * 2));
    let (prompt, tardy) = (rig.pair(), rig.pair());
    let mut prompt_peer = rig.request(&Startup::request());
    let prompt_request = rig.next_request();
    let mut tardy_peer = rig.request(&Startup::request());
    let tardy_request = rig.next_request();

    assert!(rig.listener.wait(SHORT / 2).is_none());
    prompt_request.accept(&prompt, ()).unwrap();
    assert!(!prompt_peer.recv_startup().is_reject());

    tardy_peer.expect_close_or_reset();
    assert_says(&tardy_request.accept(&tardy, ()).unwrap_err(), ErrorKind::TimedOut, &["timeout"]);
    assert_eq!((tardy.state(), rig.endpoint.counters().connections), (State::Idle, 1));
    assert_works(&prompt, &mut prompt_peer, 1);
    let mut next_peer = rig.join(&tardy, ());
    assert_works(&tardy, &mut next_peer, 1);
}
