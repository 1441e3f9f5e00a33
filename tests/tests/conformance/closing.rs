//! The end of a stream, and the return of its work (RFC 5041 §6.2, RFC 5040 §6.2, RFC 5044 §7.2).

use std::time::{Duration, Instant};

use lab::peer::{Carrier, Segment, Startup};
use placewire::{Access, Buffer, ErrorKind, Event, Handshake, Operation, State, Work};

use crate::rig::*;

/// More than the buffers at both ends hold.
const LONG: usize = 16 << 20;

#[test]
fn a_disconnect_sends_queued_work_first_and_flushes_later_work() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.offer(9, 8);
    ours.submit(Work::write(Buffer::from(pattern(LONG)), THEIRS).id(1));
    ours.submit(Work::read(Buffer::zeroed(4), THEIRS).id(2));
    ours.disconnect();
    ours.submit(Work::send(()).id(3));
    peer.expect(write_to(THEIRS, &pattern(LONG)));
    let read = peer.recv().as_read_request(1);
    peer.send(answer(read, b"last"));
    peer.expect_close();
    peer.finish();
    ours.closed().unwrap();
    ours.done(1, Operation::Write);
    assert_eq!(contents(ours.done(2, Operation::Read)), b"last");
    ours.flushed(3);
    ours.flushed(9);
}

#[test]
fn sending_goes_on_after_the_peers_half_close() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(LONG, Access::REMOTE_READ);
    ours.submit(Work::write(region.span(), THEIRS).id(1));
    peer.send(read_of(1, region.span()));
    peer.finish();
    let mut opcodes =
        [(); 2].map(|()| peer.recv_message()).map(|all| (all.opcode(), all.payload.len()));
    opcodes.sort_unstable();
    assert_eq!(opcodes, [(0, LONG), (2, LONG)]);
    peer.expect_close();
    ours.done(1, Operation::Write);
    ours.closed().unwrap();
}

#[test]
fn what_came_before_the_peers_close_is_delivered() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.offer(1, 8);
    ours.offer(2, 8);
    peer.send(Segment::send(1, b"goodbye"));
    peer.finish();
    ours.closed().unwrap();
    assert_eq!(ours.received(1), b"goodbye");
    ours.flushed(2);
}

#[test]
fn a_close_in_the_middle_of_a_message_is_an_error() {
    let rig = Rig::new();
    let region = rig.region(8, Access::REMOTE_WRITE);
    for case in 0..3 {
        let (ours, mut peer) = rig.open();
        ours.submit(Work::read(Buffer::zeroed(8), THEIRS).id(1));
        ours.offer(2, 8);
        let read = peer.recv().as_read_request(1);
        let begun =
            [Segment::send(1, b"half"), write_to(region.span(), b"half"), answer(read, b"half")];
        peer.send(begun[case].clone().not_last());
        peer.finish();
        assert_says(&ours.closed().unwrap_err(), ErrorKind::ConnectionLost, &["middle"]);
        ours.flushed(1);
        ours.flushed(2);
    }
}

#[test]
fn a_close_in_the_middle_of_an_fpdu_is_an_error() {
    let rig = Rig::new();
    let region = rig.region(8, Access::REMOTE_WRITE);
    for len in [1, 16, 23] {
        let (ours, mut peer) = rig.open_mpa(&Startup::request());
        let fpdu = peer.frame(&write_to(region.span(), b"text"));
        peer.send_bytes(&fpdu[..len]);
        peer.finish();
        assert_says(&ours.closed().unwrap_err(), ErrorKind::ConnectionLost, &["middle"]);
    }
    region.assert_untouched();
}

#[test]
fn a_reset_returns_all_work_in_order_and_later_work_once() {
    let rig = Rig::new();
    let receives = rig.endpoint.completion_queue(16).unwrap();
    let ours = rig.pair_with(|options| options.receive_completions(&receives));
    let mut peer = rig.join(&ours, ());
    ours.submit(Work::read(Buffer::zeroed(1), THEIRS).id(1).signalled(false));
    for id in 2..=6 {
        let send = Work::send(Buffer::zeroed(id as usize)).id(id);
        ours.submit(send.signalled(id % 2 == 0).fenced(id == 4));
    }
    (1..=6).for_each(|id| ours.offer(id, id as usize));
    peer.recv().as_read_request(1);
    peer.abort();
    assert_says(&ours.closed().unwrap_err(), ErrorKind::ConnectionLost, &["192.0.2.2", "reset"]);
    ours.submit(Work::send(Buffer::zeroed(7)).id(7).signalled(false));
    ours.offer(7, 7);

    for queue in [&ours.completions, &receives] {
        for id in 1..=7 {
            let completion = queue.poll().unwrap();
            assert_eq!(completion.id(), id);
            assert_says(&completion.result().unwrap_err(), ErrorKind::Flushed, &["reset"]);
            assert!(completion.into_buffers().map(|buffer| buffer.len() as u64).eq([id]));
        }
        assert!(queue.poll().is_none());
    }
}

#[test]
fn disconnecting_is_harmless_at_any_moment_and_gives_one_event() {
    let rig = Rig::new();
    let endings: [fn(&Ours, &mut dyn Carrier); 4] = [
        |ours, peer| {
            peer.finish();
            ours.closed().unwrap();
        },
        |ours, peer| {
            peer.abort();
            ours.closed().unwrap_err();
        },
        |ours, peer| {
            ours.disconnect();
            ours.disconnect();
            peer.expect_close();
            peer.finish();
        },
        |_, peer| peer.finish(),
    ];
    for end in endings {
        let (ours, mut peer) = rig.open();
        barrier(&mut peer, 1);
        let events = rig.endpoint.event_queue().unwrap();
        end(&ours, &mut peer);
        ours.disconnect();
        assert_eq!(events.wait(lab::PATIENCE), Some(Event::Closed(ours.id())));
        ours.disconnect();
        assert_eq!((ours.state(), events.poll()), (State::Closed, None));
    }
}

#[test]
fn a_peer_that_might_be_siw_gets_time_to_complete_its_last_send() {
    let endings: [fn(Ours) -> Option<Ours>; 3] = [
        |ours| Some(ours).inspect(|ours| ours.disconnect()),
        |ours| Some(ours).inspect(|ours| ours.abort()),
        |_| None,
    ];
    let rig = Rig::new();
    for end in endings {
        let (ours, mut peer) = rig.open_mpa(&Startup::request().enhanced(0, 0));
        ours.offer(1, 8);
        peer.send(Segment::send(1, b"last"));
        assert_eq!(ours.received(1), b"last");
        let start = Instant::now();
        let _kept = end(ours);
        peer.expect_close();
        assert!(start.elapsed() >= Duration::from_millis(100));
    }
}

#[test]
fn a_peer_that_never_closes_is_given_up() {
    let rig = Rig::with(settings().timeout(SHORT));
    let (ours, mut peer) = rig.open();
    ours.offer(1, 8);
    ours.disconnect();
    peer.expect_close();
    assert_says(&ours.closed().unwrap_err(), ErrorKind::TimedOut, &["close"]);
    ours.flushed(1);
    lab::wait_until("the connection to be freed", || rig.endpoint.counters().connections == 0);
}

#[test]
fn a_disconnect_from_either_end_breaks_the_wait_for_a_receive() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    peer.send(Segment::send(1, b"early"));
    peer.expect_silence();
    ours.disconnect();
    assert_says(&ours.closed().unwrap_err(), ErrorKind::TerminateSent, &["no receive"]);

    let (ours, mut peer) = rig.open();
    peer.send(Segment::send(1, b"early"));
    peer.finish();
    ours.closed().unwrap();
    ours.offer(1, 8);
    assert_eq!(ours.received(1), b"early");
}

#[test]
fn a_longer_last_call_keeps_a_send_for_a_receive_that_comes_after_the_close() {
    let rig = Rig::new();
    let ours = rig.pair();
    let mut peer = rig.join(&ours, Handshake::new().last_call(lab::PATIENCE));
    peer.send(Segment::send(1, b"early"));
    peer.finish();
    assert!(ours.wait_closed(Duration::from_secs(1)).is_none());
    ours.offer(1, 8);
    assert_eq!(ours.received(1), b"early");
    ours.closed().unwrap();
}

#[test]
fn completed_work_arrives_though_the_endpoint_is_dropped_at_once() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let _link_stays = rig.net.clone();
    ours.submit(Work::send(Buffer::from(pattern(LONG))).id(1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            peer.expect(Segment::send(1, &pattern(LONG)));
            peer.expect_close();
        });
        ours.done(1, Operation::Send);
        drop((ours, rig));
    });
}

#[test]
fn a_thousand_failed_connections_leave_nothing_behind() {
    let rig = Rig::new();
    let kernel_sockets = || rig.net.a.sh("ss -Htan").lines().count();
    let before = kernel_sockets();
    for round in 0..1000 {
        let (ours, mut peer) = rig.open();
        let _region = rig.region(8, Access::REMOTE_WRITE);
        match round % 3 {
            0 => peer.abort(),
            1 => peer.finish(),
            _ => assert_refused(&mut peer, write_to(THEIRS, b"x"), (1, 1, 0x00)),
        }
        assert_eq!(ours.closed().is_ok(), round % 3 == 1);
        ours.submit(Work::send(()).id(1));
        ours.offer(2, 8);
        ours.flushed(1);
        ours.flushed(2);
        ours.assert_no_completion();
    }
    lab::wait_until("the counts to return to 0", || {
        let counters = rig.endpoint.counters();
        (counters.connections, counters.queue_pairs, counters.regions) == (0, 0, 0)
    });
    assert_eq!(kernel_sockets(), before);
}

#[test]
fn a_fault_after_our_own_close_does_not_keep_the_connection() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.disconnect();
    peer.expect_close();
    peer.send(write_to(THEIRS, b"x"));
    peer.finish();
    assert_says(&ours.closed().unwrap_err(), ErrorKind::TerminateSent, &["STag"]);
    lab::wait_until("the connection to be freed", || rig.endpoint.counters().connections == 0);
}
