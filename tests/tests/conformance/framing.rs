//! FPDUs: length, pad, CRC, markers and size (RFC 5044 §4 to §6, §8).

use lab::peer::{Carrier, Framing, Peer, PeerListener, Segment, Startup, hex};
use lab::{Capture, INTERFACE, Link, Pair, Routed};
use placewire::{Access, Buffer, ErrorKind, Operation, Transport, Work};

use crate::rig::*;

fn plain() -> Startup {
    Startup::request().crc()
}

fn send_zeros(ours: &Ours, len: usize) {
    ours.submit(Work::send(Buffer::zeroed(len)));
}

#[track_caller]
fn expect_bytes(peer: &mut Peer, wire: &str) {
    let due = hex(wire);
    assert_eq!(peer.recv_bytes(due.len()), due);
}

/// The length of the longest segment in a long Write.
fn longest_segment(ours: &Ours, peer: &mut Peer) -> usize {
    ours.submit(Work::write(Buffer::zeroed(300_000), THEIRS));
    let mut longest = 0;
    loop {
        let segment = peer.recv();
        longest = longest.max(segment.bytes().len());
        if segment.is_last() {
            return longest;
        }
    }
}

/// RFC 5044 §4.5.
fn mulpdu(emss: usize, markers: bool) -> usize {
    emss - (6 + emss % 4) - if markers { 4 * emss.div_ceil(512) } else { 0 }
}

/// What is left of an IPv4 packet for TCP's payload on this connection.
fn emss(net: &lab::Node, mtu: usize) -> usize {
    let has_timestamps = net.sh("ss -Htio state established").contains(" ts ");
    mtu - 40 - if has_timestamps { 12 } else { 0 }
}

#[test]
fn length_pad_and_crc_go_out_as_specified() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open_mpa(&plain());
    ours.submit(Work::send(Buffer::from("a")));
    expect_bytes(&mut peer, "00134143 00*8 00000001 00*4 61000000 7a82544e");
    ours.submit(Work::immediate(0x0102_0304_0506_0708));
    expect_bytes(&mut peer, "001a4148 00*8 00000002 00*4 01020304 05060708 a98a5e54");
}

#[test]
fn the_pad_is_zero_even_where_the_send_buffer_held_data() {
    let rig = Rig::with(settings().tcp_buffer(64 << 10));
    let (ours, mut peer) = rig.open_mpa(&plain());
    for (msn, len) in (1..).zip(1000..1200) {
        ours.submit(Work::send(Buffer::from(vec![0xff; len])));
        peer.expect(Segment::send(msn, &vec![0xff; len]));
    }
}

#[test]
fn an_incoming_pad_matters_only_to_the_crc() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open_mpa(&plain());
    ours.offer(1, 8);
    let mut fpdu = peer.frame(&Segment::send(1, b"a"));
    fpdu[21..24].fill(0xff);
    Framing::seal(&mut fpdu);
    peer.send_bytes(&fpdu);
    assert_eq!(ours.received(1), b"a");
}

#[test]
fn the_crc_is_on_in_both_directions_if_either_end_asks() {
    for we_ask in [false, true] {
        let rig = Rig::with(settings().crc(we_ask));
        for (peer_asks, we_initiate) in [(false, false), (true, false), (false, true), (true, true)]
        {
            let flags = if peer_asks { 0x40 } else { 0 };
            let (ours, mut peer) = if we_initiate {
                let (ours, mut peer, request) = rig.connect(());
                assert_eq!(request.wants_crc(), we_ask);
                let reply = Startup::reply().with_flags(flags).enhanced(1, 1);
                peer.send_startup(&reply.peer_to_peer(&lab::peer::Rtr::ALL));
                assert!(peer.recv().payload.is_empty());
                (ours, peer)
            } else {
                rig.open_mpa(&Startup::request().with_flags(flags))
            };
            assert_eq!(peer.incoming.crc, we_ask || peer_asks);
            assert_works(&ours, &mut peer, 1);
            assert_eq!(ours.info().unwrap().crc, we_ask || peer_asks);

            ours.offer(1, 8);
            let mut fpdu = peer.frame(&Segment::send(2, b"text"));
            *fpdu.last_mut().unwrap() ^= 0x55;
            peer.send_bytes(&fpdu);
            assert_eq!(ours.next().result().is_err(), we_ask || peer_asks);
        }
    }
}

#[test]
fn a_wrong_bit_anywhere_in_an_fpdu_draws_a_crc_error_and_places_nothing() {
    let rig = Rig::with(settings().markers(true));
    let region = rig.region(600, Access::REMOTE_WRITE);
    let (bystander, mut other_peer) = rig.open();
    // After 24 bytes of the first FPDU: header, payload, marker, payload, pad, CRC.
    for at in [2, 4, 15, 16, 488, 491, 492, 521, 523, 524, 527] {
        let (ours, mut peer) = rig.open_mpa(&plain());
        ours.offer(1, 8);
        let mut bad = peer.frame(&write_to(region.span(), &[1; 501]));
        assert_eq!(bad.len(), 528);
        bad[at] ^= 1;
        let later = peer.frame(&write_to(region.span(), b"later"));
        peer.send_bytes(&[bad, later].concat());
        peer.expect(Segment::terminate(2, 0, 0x02));
        peer.expect_close();
        assert_says(&ours.closed().unwrap_err(), ErrorKind::TerminateSent, &["CRC"]);
        ours.flushed(1);
    }
    region.assert_untouched();
    assert_works(&bystander, &mut other_peer, 1);
}

#[test]
fn nothing_is_placed_before_the_last_byte_of_the_crc() {
    let rig = Rig::new();
    let region = rig.region(5000, Access::REMOTE_WRITE);
    let (_ours, mut peer) = rig.open_mpa(&plain());
    for damage in [0, 1] {
        let before = region.bytes();
        let mut fpdu = peer.frame(&write_to(region.span(), &[damage; 5000]));
        let last = fpdu.pop().unwrap();
        peer.send_bytes(&fpdu);
        peer.expect_silence();
        assert_eq!(region.bytes(), before);
        peer.send_bytes(&[last ^ damage]);
        if damage == 0 {
            barrier(&mut peer, 1);
        }
    }
    peer.expect(Segment::terminate(2, 0, 0x02));
    region.assert_holds(0, &[0; 5000]);
}

#[test]
fn tcp_segments_may_hold_many_fpdus_or_single_bytes() {
    for markers in [false, true] {
        let rig = Rig::with(settings().markers(markers));
        let (ours, mut peer) = rig.open_mpa(&plain());
        let mut msn = 0;
        for step in [1, 3, 100_000] {
            let first = msn;
            let mut wire = Vec::new();
            for len in [0, 1, 2, 3, 470, 30, 600] {
                msn += 1;
                ours.offer(len as u64, 600);
                wire.extend(peer.frame(&Segment::send(msn, &pattern(len))));
            }
            for piece in wire.chunks(step) {
                peer.send_bytes(piece);
                rig.endpoint.progress();
            }
            for _ in first..msn {
                let completion = ours.next();
                assert_eq!(pattern(completion.id() as usize), contents(completion));
            }
        }
    }
}

#[test]
fn figures_5_and_6_go_out_byte_for_byte() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open_mpa(&plain().markers());
    send_zeros(&ours, 24);
    expect_bytes(&mut peer, "00000000 002a4143 00*8 00000001 00*4 00*24 52239983");

    let (ours, mut peer) = rig.open_mpa(&plain().markers());
    send_zeros(&ours, 464);
    peer.recv_bytes(492);
    send_zeros(&ours, 24);
    expect_bytes(&mut peer, "002a4143 00*8 00000002 00*4 00000014 00*24 84925898");
}

#[test]
fn markers_point_at_the_length_field_and_count_in_the_crc() {
    let rig = Rig::new();
    for (len, wire) in [
        (488, "00000000 01fa4143 00*8 00000001 00*492 000001fc 38cf64e8"),
        (1200, "00000000 04c24143 00*8 00000001 00*492 000001fc 00*508 000003fc 00*204 082f573a"),
    ] {
        let (ours, mut peer) = rig.open_mpa(&plain().markers());
        send_zeros(&ours, len);
        expect_bytes(&mut peer, wire);
    }
}

#[test]
fn markers_go_to_whoever_asked_and_may_fall_anywhere() {
    for (we_ask, peer_asks) in [(false, true), (true, false), (true, true)] {
        let rig = Rig::with(settings().markers(we_ask).mpa_revision(1));
        let flags = if peer_asks { 0xc0 } else { 0x40 };
        let accepted = rig.open_mpa(&Startup::request().with_flags(flags).private_data(b"odd"));
        let (ours, mut peer, _) = rig.connect(b"odd");
        peer.send_startup(&Startup::reply().with_flags(flags).private_data(b"odder"));
        for (ours, mut peer) in [accepted, (ours, peer)] {
            assert_eq!(peer.outgoing.markers, we_ask);
            // FPDUs of 28 bytes bring a marker to each of their words in turn.
            for (msn, len) in (1..).zip([4; 140].into_iter().chain(480..520).chain([100_000])) {
                let message = Segment::send(msn, &pattern(len));
                ours.offer(1, len);
                ours.submit(Work::send(Buffer::from(pattern(len))).signalled(false));
                peer.expect(message.clone());
                peer.send_all(&message.split(9000));
                assert_eq!(ours.received(1), pattern(len));
            }
            let info = ours.info().unwrap();
            assert_eq!((info.receives_markers, info.sends_markers), (we_ask, peer_asks));
        }
    }
}

#[test]
fn the_reserved_bits_of_a_marker_are_ignored() {
    let rig = Rig::with(settings().markers(true));
    let (ours, mut peer) = rig.open_mpa(&plain());
    ours.offer(1, 600);
    let mut fpdu = peer.frame(&Segment::send(1, &pattern(600)));
    assert_eq!(fpdu[488..492], hex("0000 01e8"));
    fpdu[488..492].copy_from_slice(&hex("ffff 01eb"));
    Framing::seal(&mut fpdu);
    peer.send_bytes(&fpdu);
    assert_eq!(ours.received(1), pattern(600));
}

#[test]
fn a_marker_that_points_elsewhere_draws_a_marker_error() {
    let rig = Rig::with(settings().markers(true));
    let region = rig.region(600, Access::REMOTE_WRITE);
    let (ours, mut peer) = rig.open_mpa(&plain());
    ours.offer(1, 8);
    let mut fpdu = peer.frame(&write_to(region.span(), &[1; 600]));
    fpdu[491] += 4;
    Framing::seal(&mut fpdu);
    peer.send_bytes(&fpdu);
    peer.send(write_to(region.span(), b"later"));
    peer.expect(Segment::terminate(2, 0, 0x03));
    peer.expect_close();
    ours.flushed(1);
    region.assert_untouched();
}

#[test]
fn segments_are_as_long_as_the_mulpdu_and_no_longer() {
    for mtu in [1500, 1503, 9000] {
        let rig = Rig::on(Pair::new(Link::default().mtu(mtu)), settings());
        for request in [plain(), plain().markers()] {
            let (ours, mut peer) = rig.open_mpa(&request);
            let due = mulpdu(emss(&rig.net.b, mtu as usize), request.wants_markers());
            assert_eq!(longest_segment(&ours, &mut peer), due, "at MTU {mtu}");
        }
    }
}

#[test]
fn the_mulpdu_follows_the_path_mtu() {
    let net = Routed::new(Link::default());
    let rig = Rig::on(Pair { a: net.a.clone(), b: net.b.clone() }, settings());
    let (ours, mut peer) = rig.open_mpa(&plain());
    net.narrow(1300);
    longest_segment(&ours, &mut peer);
    assert_eq!(longest_segment(&ours, &mut peer), mulpdu(emss(&net.b, 1300), false));
}

#[test]
fn the_mulpdu_stays_between_128_and_64768() {
    let rig = Rig::with(settings().mpa_revision(1));
    let (ours, listener): (_, PeerListener) = (rig.pair(), rig.peer_listener());
    listener.socket().set_tcp_mss(100).unwrap();
    ours.start_connect(listener.address(), ()).unwrap();
    let mut peer = listener.accept();
    assert_eq!(peer.recv_startup().revision, 1);
    peer.send_startup(&Startup::reply().markers());
    assert!(longest_segment(&ours, &mut peer) >= 128);

    let net = Pair::new(Link::default().mtu(65_535));
    let rig = Rig::on(net, settings().transport(Transport::Kernel));
    let (ours, mut peer) = rig.open_mpa(&plain());
    let longest = (0..20).map(|_| longest_segment(&ours, &mut peer)).max().unwrap();
    assert!((16_384..=64_768).contains(&longest), "{longest}");
}

#[test]
fn incoming_fpdus_are_not_held_to_our_own_mulpdu() {
    for (markers, len) in [(false, 65_535 - 18), (true, 64_768 - 18)] {
        let rig = Rig::with(settings().markers(markers).tcp_buffer(64 << 10));
        let (ours, mut peer) = rig.open_mpa(&plain());
        for msn in 1..=3 {
            ours.offer(1, len);
            peer.send(Segment::send(msn, &pattern(len)));
            assert_eq!(ours.received(1), pattern(len));
        }
    }
}

#[test]
fn tcp_segments_start_on_fpdu_boundaries() {
    let rig = Rig::on(lab::Pair::new(lab::Link::default().offloads_off()), settings());
    let (ours, mut peer) = rig.open_mpa(&plain());
    barrier(&mut peer, 1);
    // This acknowledges the barrier's Response, which could else come again during the capture.
    peer.send(Segment::write(1, 0, b""));
    let (capture, origin) = (Capture::start(&rig.net.b, INTERFACE), peer.incoming.offset);
    let sizes = [10, 700, 700, 700, 5000, 1, 9000];
    let mut batch = sizes.map(|len| Work::send(Buffer::zeroed(len))).into();
    ours.post_all(&mut batch).unwrap();
    let mut boundaries = Vec::new();
    for _ in sizes {
        while {
            boundaries.push(peer.incoming.offset - origin);
            !peer.recv().is_last()
        } {}
        ours.done(0, Operation::Send);
    }
    // A segment of one byte only asks for an ACK.
    let rows = capture.finish().fields("ip.src == 192.0.2.1 && tcp.len > 1", &["tcp.seq_raw"]);
    let starts: Vec<u32> = rows.iter().map(|row| row[0].parse().unwrap()).collect();
    assert!(starts.len() >= 12);
    for start in &starts {
        let offset = start.wrapping_sub(starts[0]) as usize;
        assert!(boundaries.contains(&offset), "{offset} is not in {boundaries:?}");
    }
}

#[test]
fn only_a_peer_that_sets_siws_flag_gets_fpdus_of_several_segments() {
    const LARGE_FPDUS: u8 = 0x08;
    let rig = Rig::new();
    for (request, is_large) in [
        (plain(), false),
        (plain().with_flags(LARGE_FPDUS), true),
        (plain().markers().with_flags(LARGE_FPDUS), false),
    ] {
        let (ours, mut peer, reply) = rig.accept(&request, b"");
        assert!(request.wants_markers() || (reply.flags & LARGE_FPDUS != 0) == is_large);
        barrier(&mut peer, 1);
        ours.submit(Work::send(Buffer::zeroed(40_000)));
        // Eleven segments, less the length, the untagged header and the CRC.
        assert_eq!(peer.recv().payload.len() == 11 * 1448 - 24, is_large, "{request:?}");
    }
}
