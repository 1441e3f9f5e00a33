//! Enhanced start-up: read depths, peer-to-peer mode and fallback (RFC 6581).

use std::collections::VecDeque;

use lab::peer::{Buffer as Target, Carrier, Peer, ReadRequest, Rtr, Segment, Startup, hex, opcode};
use placewire::{Buffer, ErrorKind, Handshake, Operation, ReadDepths, ReadyToReceive, Work};

use crate::rig::*;

/// The value that leaves a depth to the programs.
const UNSTATED: u16 = 0x3fff;

fn depths(ird: u16, ord: u16) -> Handshake {
    Handshake::new().read_depths(ird, ord)
}

fn request(ird: u16, ord: u16) -> Startup {
    Startup::request().crc().enhanced(ird, ord)
}

fn reply(ird: u16, ord: u16) -> Startup {
    Startup::reply().crc().enhanced(ird, ord)
}

fn reported(kind: Rtr) -> Option<ReadyToReceive> {
    Some(match kind {
        Rtr::Send => ReadyToReceive::Send,
        Rtr::Write => ReadyToReceive::Write,
        Rtr::Read => ReadyToReceive::Read,
    })
}

/// Every set of kinds but the empty one.
fn offers() -> impl Iterator<Item = Vec<Rtr>> {
    let kinds = |set: u8| (0..3).filter(move |bit| set >> bit & 1 != 0).map(|bit| Rtr::ALL[bit]);
    (1..8).map(move |set| kinds(set).collect())
}

/// The next segment that is not one of the empty Writes that wake Linux siw.
fn recv_past_empty_writes(peer: &mut Peer) -> Segment {
    let is_news = |next: &Segment| next.opcode() != opcode::WRITE || !next.payload.is_empty();
    std::iter::repeat_with(|| peer.recv()).find(is_news).unwrap()
}

/// Posts 100 Reads, and checks that exactly `ord` are outstanding while more wait.
fn assert_ord_holds(ours: &Ours, peer: &mut Peer, ord: u16) {
    if ord == 0 {
        let refusal = ours.post(Work::read(Buffer::zeroed(8), THEIRS)).unwrap_err();
        return assert_says(refusal.error(), ErrorKind::InvalidInput, &["ORD"]);
    }
    (1..=100).for_each(|id| ours.submit(Work::read(Buffer::zeroed(8), THEIRS).id(id)));
    let (mut outstanding, mut seen) = (VecDeque::new(), 0);
    for id in 1..=100_u64 {
        while outstanding.len() < ord.into() && seen < 100 {
            seen += 1;
            outstanding.push_back(recv_past_empty_writes(peer).as_read_request(seen));
        }
        // A Read beyond the ORD would come before the barrier's Response.
        peer.send(Segment::read_request(id as u32, ReadRequest::EMPTY));
        assert_eq!(recv_past_empty_writes(peer), Segment::read_response(1, 0, b""));
        let mut pieces = answer(outstanding.pop_front().unwrap(), &id.to_be_bytes()).split(3);
        pieces.swap(0, 1);
        peer.send_all(&pieces);
        assert_eq!(contents(ours.done(id, Operation::Read)), id.to_be_bytes());
    }
}

#[test]
fn the_default_request_is_enhanced_and_offers_every_first_message() {
    let rig = Rig::new();
    let (_ours, _peer, request) = rig.connect(depths(3, 5).private_data(*b"hi"));
    assert_eq!(request.bytes()[16..], hex("58 02 0006 c003 c005 6869"));
}

#[test]
fn without_peer_to_peer_mode_no_first_message_is_offered_or_sent() {
    let rig = Rig::with(settings().peer_to_peer(false));
    let (ours, mut peer, request) = rig.connect(depths(3, 5));
    assert_eq!(request.word, Some(0x0003_0005));
    peer.send_startup(&Startup { word: Some(0x4005_c003), ..reply(0, 0) });
    let info = ours.wait_connected().unwrap();
    assert_eq!((info.peer_to_peer, info.ready_to_receive), (false, None));
    peer.expect_silence();
    assert_works(&ours, &mut peer, 1);
}

#[test]
fn the_reply_is_enhanced_only_if_the_request_was() {
    let rig = Rig::new();
    let plain = Startup::request().private_data(b"data");
    for request in [plain.clone(), plain.clone().with_revision(2), plain.with_flags(0x10)] {
        let (ours, _peer, reply) = rig.accept(&request, b"back");
        assert_eq!((reply.flags, &reply.data[..]), (0x40, &b"back"[..]));
        assert!(reply.revision <= request.revision);
        assert_eq!(ours.info().unwrap().private_data, b"data");
    }
    let data = pattern(508);
    let terms = depths(2, 1).private_data(data.clone());
    let (ours, _peer, answer) = rig.accept(&request(1, 2).private_data(&data), terms);
    assert_eq!(answer, reply(2, 1).private_data(&data));
    let info = ours.info().unwrap();
    assert_eq!((info.mpa_revision, info.private_data), (2, data));
}

#[test]
fn the_responder_keeps_its_ord_within_the_initiators_ird() {
    let rig = Rig::new();
    for their_ird in [0, 1, 16, UNSTATED] {
        for their_ord in [0, 1, 16, UNSTATED] {
            let (ours, mut peer, reply) = rig.accept(&request(their_ird, their_ord), depths(20, 8));
            let ord = their_ird.min(8);
            let told = |theirs, ours| if theirs == UNSTATED { UNSTATED } else { ours };
            assert_eq!(reply.ird_and_ord(), Some((told(their_ord, 20), told(their_ird, ord))));

            let (info, stated) =
                (ours.info().unwrap(), |depth| (depth != UNSTATED).then_some(depth));
            assert_eq!((info.peer_ird, info.peer_ord), (stated(their_ird), stated(their_ord)));
            assert_eq!(info.read_depths, Some(ReadDepths { incoming: 20, outgoing: ord }));
            peer.send(Segment::write(1, 0, b""));
            assert_ord_holds(&ours, &mut peer, ord);
        }
    }
}

#[test]
fn the_initiator_lowers_its_ord_and_raises_its_ird_to_suit_the_reply() {
    let rig = Rig::with(settings().peer_to_peer(false));
    for their_ird in [0, 1, 16, UNSTATED] {
        for (their_ord, ird) in [(0, 4), (1, 4), (16, 16), (UNSTATED, 4)] {
            let (ours, mut peer, _) = rig.connect(depths(4, 8));
            peer.send_startup(&reply(their_ird, their_ord));
            let ord = their_ird.min(8);
            let agreed = ours.wait_connected().unwrap().read_depths;
            assert_eq!(agreed, Some(ReadDepths { incoming: ird, outgoing: ord }));
            assert_ord_holds(&ours, &mut peer, ord);

            let first = if ord == 0 { 1 } else { 101 };
            let msns = first..first + u32::from(ird);
            let reads = msns.clone().map(|msn| Segment::read_request(msn, ReadRequest::EMPTY));
            peer.send_all(&reads.collect::<Vec<_>>());
            msns.for_each(|_| peer.expect(Segment::read_response(1, 0, b"")));
        }
    }
}

#[test]
fn an_ord_that_the_initiator_cannot_serve_draws_a_terminate() {
    let rig = Rig::new();
    let (ours, mut peer, _) = rig.connect(());
    peer.send_startup(&reply(1, UNSTATED - 1).peer_to_peer(&Rtr::ALL));
    peer.expect(Segment::terminate(2, 0, 0x06));
    peer.expect_close();
    assert_says(&ours.wait_connected().unwrap_err(), ErrorKind::TerminateSent, &["IRD"]);
}

#[test]
fn read_depths_pass_with_a_rejection_in_both_directions() {
    let rig = Rig::new();
    for (asked, told) in [((2, 3), (7, 9)), ((UNSTATED, UNSTATED), (UNSTATED, UNSTATED))] {
        let mut peer = rig.request(&request(asked.0, asked.1));
        rig.next_request().reject(depths(7, 9)).unwrap();
        assert_eq!(peer.recv_startup(), reply(told.0, told.1).reject());
    }

    let (ours, mut peer, _) = rig.connect(());
    peer.send_startup(&reply(7, 9).reject().private_data(b"why"));
    assert_eq!(ours.wait_connected().unwrap_err().private_data(), Some(&b"why"[..]));
    let info = ours.info().unwrap();
    assert_eq!((info.peer_ird, info.peer_ord), (Some(7), Some(9)));
}

#[test]
fn the_responder_ignores_the_kinds_when_a_is_clear() {
    let rig = Rig::new();
    let stray = Startup { word: Some(0x4001_c001), ..request(0, 0) };
    let (ours, mut peer, answer) = rig.accept(&stray, depths(1, 1));
    assert_eq!(answer, reply(1, 1));
    ours.offer(1, 8);
    peer.send(Segment::send(1, b""));
    assert_eq!(ours.received(1), b"");
}

#[test]
fn the_responder_flags_the_kinds_in_common_or_one_of_its_own() {
    let rig = Rig::new();
    for offered in offers().chain([Vec::new()]) {
        let (_ours, _peer, reply) = rig.accept(&request(1, 1).peer_to_peer(&offered), ());
        let flagged = reply.rtr_kinds();
        assert!(reply.is_peer_to_peer() && !flagged.is_empty(), "{reply:?}");
        assert!(offered.iter().all(|kind| flagged.contains(kind)), "{flagged:?} to {offered:?}");
    }
}

#[test]
fn each_kind_of_first_message_frees_the_responder_and_is_not_shown_to_the_program() {
    let rig = Rig::new();
    for kind in Rtr::ALL {
        let (ours, mut peer, reply) =
            rig.accept(&request(0, 0).peer_to_peer(&[kind]), depths(0, 0));
        ours.offer(1, 8);
        ours.submit(Work::send(Buffer::from("held")).signalled(false));
        peer.expect_silence();
        let mut due = vec![Segment::send(1, b"held")];
        peer.send(match kind {
            Rtr::Send => Segment::send(1, b""),
            Rtr::Write => Segment::write(0, 0, b""),
            Rtr::Read => {
                assert_eq!(reply.ird_and_ord(), Some((1, 0)));
                due.push(Segment::read_response(1, 0, b""));
                Segment::read_request(1, ReadRequest::EMPTY)
            }
        });
        while !due.is_empty() {
            let next = peer.recv();
            _ = due.remove(due.iter().position(|due| *due == next).expect("an expected segment"));
        }
        peer.send(Segment::send(if kind == Rtr::Send { 2 } else { 1 }, b"real"));
        assert_eq!(ours.received(1), b"real");
        barrier(&mut peer, if kind == Rtr::Read { 2 } else { 1 });
        assert_eq!(ours.info().unwrap().ready_to_receive, reported(kind));
    }
}

#[test]
fn the_initiator_sends_exactly_one_agreed_first_message_before_its_work() {
    let rig = Rig::new();
    for flagged in offers() {
        let (ours, mut peer, _) = rig.connect(());
        ours.submit(Work::send(Buffer::from("work")).id(1));
        ours.submit(Work::read((), THEIRS).id(2));
        peer.send_startup(&reply(2, 0).peer_to_peer(&flagged));
        let first = peer.recv();
        let kind = match (first.opcode(), first.buffer) {
            (opcode::WRITE, Target::Tagged { stag, to }) => {
                assert_ne!(stag, 0, "some adapters refuse STag 0");
                assert_eq!(first, Segment::write(stag, to, b""));
                Rtr::Write
            }
            (opcode::READ_REQUEST, _) => {
                let read = first.as_read_request(1);
                assert!(read.size == 0 && read.source.0 != 0 && read.sink.0 != 0, "{read:?}");
                peer.send(answer(read, b""));
                Rtr::Read
            }
            _ => {
                assert_eq!(first, Segment::send(1, b""));
                Rtr::Send
            }
        };
        assert!(flagged.contains(&kind), "{kind:?} to {flagged:?}");
        peer.expect(Segment::send(1 + u32::from(kind == Rtr::Send), b"work"));
        let read = peer.recv().as_read_request(1 + u32::from(kind == Rtr::Read));
        peer.send(answer(read, b""));
        ours.done(1, Operation::Send);
        ours.done(2, Operation::Read);
        ours.assert_no_completion();
        assert_eq!(ours.info().unwrap().ready_to_receive, reported(kind));
    }
}

#[test]
fn a_reply_with_no_usable_first_message_draws_a_terminate() {
    let rig = Rig::new();
    for unusable in [reply(1, 1).peer_to_peer(&[]), reply(1, 1)] {
        let (ours, mut peer, _) = rig.connect(());
        ours.submit(Work::send(()).id(1));
        peer.send_startup(&unusable);
        let due = hex("00164147 00*4 00000002 00000001 00*4 20070000 1bd2babe");
        assert_eq!(peer.recv_bytes(due.len()), due);
        peer.expect_close();
        let error = ours.wait_connected().unwrap_err();
        assert_says(&error, ErrorKind::TerminateSent, &["ready-to-receive"]);
        ours.flushed(1);
    }
}

#[test]
fn the_initiator_falls_back_to_revision_1() {
    let rig = Rig::new();
    let refusals: [fn(&mut Peer); 3] =
        [Peer::finish, Peer::abort, |peer| peer.send_startup(&Startup::reply())];
    for refuse in refusals {
        let (ours, listener) = (rig.pair(), rig.peer_listener());
        ours.submit(Work::send(Buffer::from("work")));
        ours.start_connect(listener.address(), b"data").unwrap();
        let mut first = listener.accept();
        assert_eq!(first.recv_startup().revision, 2);
        refuse(&mut first);

        let mut second = listener.accept();
        assert_eq!(second.recv_startup(), Startup::request().crc().private_data(b"data"));
        second.send_startup(&Startup::reply());
        second.expect(Segment::send(1, b"work"));
        let info = ours.wait_connected().unwrap();
        assert_eq!((info.mpa_revision, info.peer_to_peer), (1, false));
    }
}

#[test]
fn the_fallback_is_tried_only_once() {
    let rig = Rig::new();
    let (ours, listener) = (rig.pair(), rig.peer_listener());
    ours.start_connect(listener.address(), ()).unwrap();
    for revision in [2, 1] {
        assert_eq!(listener.accept().recv_startup().revision, revision);
    }
    assert_says(&ours.wait_connected().unwrap_err(), ErrorKind::Protocol, &["closed"]);
}

#[test]
fn a_silent_responder_that_may_be_linux_siw_is_woken_by_an_empty_write() {
    let rig = Rig::new();
    let (ours, mut peer, _) = rig.connect(());
    peer.send_startup(&reply(1, 1).peer_to_peer(&[Rtr::Write]));
    let first = peer.recv();
    assert_eq!((first.opcode(), first.payload.len()), (opcode::WRITE, 0));
    peer.expect(first);
    ours.assert_no_completion();
}
