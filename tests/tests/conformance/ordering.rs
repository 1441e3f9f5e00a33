//! The order of operations and completions (RFC 5040 §5.5 and §6.1).

use lab::peer::{Carrier, Segment};
use placewire::{Access, Buffer, Handshake, Operation, Work};

use crate::rig::*;

#[test]
fn work_goes_out_past_a_read_but_completes_after_it() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.submit(Work::send(Buffer::from("one")).id(1));
    ours.submit(Work::read(Buffer::zeroed(3), THEIRS).id(2));
    ours.submit(Work::write(Buffer::from("three"), THEIRS).id(3));
    ours.submit(Work::send(Buffer::from("four")).id(4));
    // A Send completes once the transport has it, though the peer has read nothing.
    ours.done(1, Operation::Send);

    peer.expect(Segment::send(1, b"one"));
    let read = peer.recv().as_read_request(1);
    peer.expect(write_to(THEIRS, b"three"));
    peer.expect(Segment::send(2, b"four"));
    ours.assert_no_completion();
    peer.send(answer(read, b"two"));
    assert_eq!(contents(ours.done(2, Operation::Read)), b"two");
    ours.done(3, Operation::Write);
    ours.done(4, Operation::Send);
}

#[test]
fn a_send_is_delivered_after_the_writes_and_sends_before_it() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let (region, data) = (rig.region(1 << 20, Access::REMOTE_WRITE), pattern(1 << 20));
    (1..=3).for_each(|id| ours.offer(id, 8));
    let mut segments = write_to(region.span(), &data).split(1400);
    segments.extend((1..=3).map(|msn| Segment::send(msn, &[msn as u8])));
    std::thread::scope(|scope| {
        scope.spawn(|| peer.send_all(&segments));
        assert_eq!(ours.received(1), [1]);
        region.assert_holds(0, &data);
    });
    assert_eq!([ours.received(2), ours.received(3)], [[2], [3]]);
}

#[test]
fn a_read_sees_the_writes_and_sends_before_it() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(8, Access::REMOTE_WRITE | Access::REMOTE_READ);
    ours.post_receive(1, region.span().slice(4, 4)).unwrap();
    let whole = region.span();
    peer.send_all(&[write_to(whole, b"writ"), Segment::send(1, b"sent"), read_of(1, whole)]);
    peer.expect(response(b"writsent"));
}

#[test]
fn read_responses_go_out_in_the_order_of_their_requests() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(1 << 20, Access::REMOTE_READ);
    region.write_at(0, &pattern(1 << 20));
    let sizes = [1 << 20, 1, 0, 5000, 2];
    let reads = (1..).zip(sizes).map(|(msn, len)| read_of(msn, region.span().slice(0, len)));
    peer.send_all(&reads.collect::<Vec<_>>());
    for len in sizes {
        peer.expect(response(&pattern(len as usize)));
    }
}

#[test]
fn a_fence_holds_work_back_until_every_earlier_read_and_atomic_is_done() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(4, Access::LOCAL_WRITE);
    ours.submit(Work::read(region.span(), THEIRS));
    ours.submit(Work::fetch_add((), THEIRS, 1));
    ours.submit(Work::write(region.span(), THEIRS).fenced(true));
    ours.submit(Work::send(()));
    let (read, atomic) = (peer.recv().as_read_request(1), peer.recv().as_atomic_request(2));
    barrier(&mut peer, 1);
    peer.send(answer(read, b"read"));
    barrier(&mut peer, 2);
    barrier(&mut peer, 3);
    peer.send(Segment::atomic_response(1, atomic.id, 0));
    peer.expect(write_to(THEIRS, b"read"));
    peer.expect(Segment::send(1, b""));
}

#[test]
fn a_read_that_waits_for_the_ord_holds_up_later_work_but_no_response() {
    let rig = Rig::new();
    let ours = rig.pair();
    let mut peer = rig.join(&ours, Handshake::new().read_depths(1, 1));
    ours.submit(Work::read((), THEIRS));
    ours.submit(Work::read((), THEIRS));
    ours.submit(Work::send(()));
    let first = peer.recv().as_read_request(1);
    barrier(&mut peer, 1);
    barrier(&mut peer, 2);
    peer.send(answer(first, b""));
    peer.recv().as_read_request(2);
    peer.expect(Segment::send(1, b""));
}

#[test]
fn responses_and_our_own_messages_never_interleave_their_segments() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(4 << 20, Access::REMOTE_READ);
    (0..3).for_each(|_| ours.submit(Work::write(region.span(), THEIRS)));
    peer.send_all(&[1, 2, 3].map(|msn| read_of(msn, region.span())));
    let mut opcodes = [(); 6].map(|()| peer.recv_message().opcode());
    opcodes.sort_unstable();
    assert_eq!(opcodes, [0, 0, 0, 2, 2, 2]);
}

#[test]
fn a_local_invalidate_waits_for_the_work_before_it_and_sends_nothing() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(16 << 20, Access::REMOTE_WRITE);
    ours.submit(Work::write(region.span(), THEIRS).id(1));
    ours.submit(Work::invalidate(region.span().stag).id(2));
    peer.expect(write_to(THEIRS, &region.bytes()));
    ours.done(1, Operation::Write);
    ours.done(2, Operation::Invalidate);
    assert!(!region.is_valid());
    assert_refused(&mut peer, write_to(region.span(), b"late"), (1, 1, 0x00));
    region.assert_untouched();
}
