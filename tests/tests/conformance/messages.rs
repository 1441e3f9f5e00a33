//! Writes, Reads and Sends as DDP segments (RFC 5041 §4 and §5, RFC 5040 §4 and §5).

use lab::peer::{Buffer as Target, Carrier, ReadRequest, Segment, opcode};
use placewire::{Access, Buffer, Grant, Operation, Span, Work};

use crate::guards::{Guards, is_untouched};
use crate::rig::*;

/// Nothing, each pad, each side of one and two segments at MTU 1500, and many segments.
fn sizes() -> impl Iterator<Item = usize> {
    (0..=4).chain(1420..=1445).chain(2840..=2885).chain([300_000])
}

/// The message as a peer might send it, with an empty one as a single segment.
fn in_segments(message: Segment) -> Vec<Segment> {
    if message.payload.is_empty() { vec![message] } else { message.split(1421) }
}

#[test]
fn outgoing_writes_and_sends_are_segmented_with_rising_offsets() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    for (msn, data) in (1..).zip(sizes().map(pattern)) {
        ours.submit(Work::write(Buffer::from(&data[..]), THEIRS).id(1));
        ours.submit(Work::send(Buffer::from(&data[..])).id(2));
        peer.expect(write_to(THEIRS, &data));
        peer.expect(Segment::send(msn, &data));
        assert_eq!(ours.done(1, Operation::Write).byte_len(), data.len());
        assert_eq!(ours.done(2, Operation::Send).byte_len(), data.len());
    }
}

#[test]
fn an_empty_message_is_exactly_one_segment() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.submit(Work::write((), THEIRS));
    ours.submit(Work::send(()));
    assert_eq!([peer.recv(), peer.recv()], [write_to(THEIRS, b""), Segment::send(1, b"")]);
}

#[test]
fn a_write_is_placed_at_its_offset_with_no_receive_and_no_completion() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.offer(1, 8);
    for (msn, data) in (1..).zip(sizes().map(pattern)) {
        let grant = Grant::new(Access::REMOTE_WRITE).base(0xffff_ffff_0000_0001);
        let region = rig.region(3 + data.len(), grant);
        peer.send_all(&in_segments(write_to(region.span(), &data).advanced(3)));
        barrier(&mut peer, msn);
        region.assert_holds(3, &data);
    }
    ours.assert_no_completion();
    peer.send(Segment::send(1, b"first"));
    assert_eq!(ours.received(1), b"first");
}

#[test]
fn each_send_fills_one_receive_an_empty_one_too() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    for (msn, data) in (1..).zip(sizes().map(pattern)) {
        let (_guards, buffer) = Guards::around(data.len() + msn as usize % 2);
        ours.post_receive(msn.into(), buffer).unwrap();
        peer.send_all(&in_segments(Segment::send(msn, &data)));
        let completion = ours.done(msn.into(), Operation::Receive);
        assert_eq!(completion.byte_len(), data.len());
        let buffer = completion.into_buffers().next().unwrap();
        assert!(buffer[..data.len()] == data && is_untouched(&buffer[data.len()..]));
    }
}

#[test]
fn a_read_is_answered_to_its_sink_without_the_program() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(300_005, Grant::new(Access::REMOTE_READ).base(1 << 40));
    region.write_at(5, &pattern(300_000));
    for (msn, len) in (1..).zip(sizes()) {
        peer.send(read_of(msn, region.span().slice(5, len as u64)));
        peer.expect(response(&pattern(len)));
    }
    ours.assert_no_completion();
}

#[test]
fn a_read_asks_once_and_completes_on_its_last_segment() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    for (msn, data) in (1..).zip(sizes().map(pattern)) {
        let (_guards, sink) = Guards::around(data.len());
        ours.submit(Work::read(sink, THEIRS).id(1));
        let read = peer.recv().as_read_request(msn);
        assert_eq!((read.source, read.size as usize), (at(THEIRS), data.len()));
        let mut segments = in_segments(answer(read, &data));
        let last = segments.pop().unwrap();
        peer.send_all(&segments);
        barrier(&mut peer, msn);
        ours.assert_no_completion();
        peer.send(last);
        assert_eq!(contents(ours.done(1, Operation::Read)), data);
    }
}

#[test]
fn a_read_lands_in_memory_with_local_rights_only_which_a_write_cannot_reach() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let sink = rig.region(8, Access::LOCAL_WRITE);
    ours.submit(Work::read(sink.span().slice(2, 4), THEIRS).id(1));
    let read = peer.recv().as_read_request(1);
    peer.send(answer(read, b"data"));
    ours.done(1, Operation::Read);
    assert_refused(&mut peer, write_to(sink.span(), b"overrule"), (1, 1, 0x00));
    sink.assert_holds(2, b"data");
}

#[test]
fn the_stags_and_offsets_of_empty_messages_are_not_checked() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let closed = rig.region(8, Access::NONE).span().stag;
    for (msn, (stag, to)) in (1..).zip([(0, 0), (0xdead_beef, u64::MAX), (closed, 1 << 63)]) {
        peer.send(Segment::write(stag, to, b""));
        let read = ReadRequest { sink: (!stag, !to), size: 0, source: (stag, to) };
        peer.send(Segment::read_request(msn, read));
        peer.expect(Segment::read_response(!stag, !to, b""));

        ours.submit(Work::read((), THEIRS).id(1));
        assert_eq!(peer.recv().as_read_request(msn).size, 0);
        peer.send(Segment::read_response(stag, to, b""));
        ours.done(1, Operation::Read);
    }
}

#[test]
fn the_four_sends_have_their_opcodes_and_repeat_the_invalidate_stag() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let data = pattern(4000);
    let send = || Work::send(Buffer::from(&data[..]));
    ours.submit(send());
    peer.expect(Segment::send(1, &data));
    ours.submit(send().with_invalidate(0x1234_5678));
    peer.expect(Segment::send_invalidate(2, 0x1234_5678, &data));
    ours.submit(send().solicited(true));
    peer.expect(Segment::send(3, &data).with_opcode(5));
    ours.submit(send().solicited(true).with_invalidate(9));
    peer.expect(Segment::send_invalidate(4, 9, &data).with_opcode(6));
}

#[test]
fn the_four_sends_are_told_apart_on_receipt() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let kinds = [(3, false, false), (4, false, true), (5, true, false), (6, true, true)];
    for (msn, (opcode, solicited, invalidates)) in (1..).zip(kinds) {
        let region = rig.region(8, Access::REMOTE_WRITE);
        let stag = region.span().stag;
        ours.offer(1, 8);
        // Outside opcodes 4 and 6 the Invalidate STag must be ignored.
        peer.send_all(&Segment::send_invalidate(msn, stag, b"text").with_opcode(opcode).split(3));
        let completion = ours.done(1, Operation::Receive);
        assert_eq!(completion.is_solicited(), solicited);
        assert_eq!(completion.invalidated(), invalidates.then_some(stag));
        assert_eq!(region.is_valid(), !invalidates);
        assert_eq!(contents(completion), b"text");
    }
}

#[test]
fn reserved_bits_of_the_control_bytes_are_ignored() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(4, Access::REMOTE_WRITE | Access::REMOTE_READ);
    ours.offer(1, 8);
    let (write, read) = (write_to(region.span(), b"text"), read_of(1, region.span()));
    for mut segment in [write, read, Segment::send(1, b"text")] {
        segment.ddp_control |= 0x3c;
        segment.rdmap_control |= 0x30;
        if let Target::Untagged { invalidate, .. } = &mut segment.buffer {
            *invalidate = !0;
        }
        peer.send(segment);
    }
    peer.expect(response(b"text"));
    assert_eq!(ours.received(1), b"text");
}

#[test]
fn msns_count_messages_per_queue_and_direction_from_1() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    (1..=3).for_each(|msn| barrier(&mut peer, msn));
    for (send_msn, read_msn) in [(1, 1), (3, 2)] {
        ours.submit(Work::send(Buffer::zeroed(5000)));
        ours.submit(Work::write((), THEIRS));
        ours.submit(Work::read((), THEIRS));
        ours.submit(Work::send(()));
        peer.expect(Segment::send(send_msn, &[0; 5000]));
        peer.expect(write_to(THEIRS, b""));
        peer.recv().as_read_request(read_msn);
        peer.expect(Segment::send(send_msn + 1, b""));
    }
}

#[test]
fn segments_may_come_out_of_order_or_twice_and_delivery_waits_for_the_last() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let (region, data) = (rig.region(40, Access::REMOTE_WRITE), pattern(40));
    ours.offer(1, 40);
    ours.offer(2, 40);
    let (writes, sends) =
        (write_to(region.span(), &data).split(10), Segment::send(1, &data).split(10));
    for index in [2, 0, 1, 0] {
        peer.send_all(&[writes[index].clone(), sends[index].clone()]);
    }
    barrier(&mut peer, 1);
    ours.assert_no_completion();
    peer.send_all(&[writes[3].clone(), sends[3].clone()]);
    assert_eq!(ours.received(1), data);
    region.assert_holds(0, &data);

    assert_refused(&mut peer, sends[3].clone(), (1, 2, 0x03));
    ours.flushed(2);
}

#[test]
fn a_read_request_may_itself_be_segmented() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(4, Access::REMOTE_READ);
    region.write_at(0, b"text");
    peer.send_all(&read_of(1, region.span()).split(5));
    peer.expect(response(b"text"));
}

#[test]
fn a_message_may_not_change_its_opcode_part_way() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.offer(1, 8);
    let [first, second] = Segment::send(1, b"text").split(2).try_into().unwrap();
    peer.send(first);
    assert_refused(&mut peer, second.with_opcode(opcode::SEND_SOLICITED), (0, 2, 0x06));
    ours.failed(1);
}

#[test]
fn scatter_and_gather_lists_make_one_message() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let data = pattern(5000);
    let pieces = [&data[..1], &[], &data[1..2000], &data[2000..]];
    ours.submit(Work::send(pieces.map(Buffer::from)).signalled(false));
    peer.expect(Segment::send(1, &data));

    let region = rig.region(6000, Access::LOCAL_WRITE);
    let scattered: [Span; 2] = [region.span().slice(4000, 1500), region.span().slice(0, 3500)];
    ours.post_receive(1, scattered).unwrap();
    peer.send_all(&Segment::send(1, &data).split(1400));
    ours.done(1, Operation::Receive);
    let bytes = region.bytes();
    assert_eq!([&bytes[4000..5500], &bytes[..3500]].concat(), data);
    assert!(is_untouched(&bytes[3500..4000]) && is_untouched(&bytes[5500..]));
}

#[test]
fn an_early_send_waits_for_its_receive_and_holds_back_what_follows() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(8, Access::REMOTE_WRITE);
    peer.send_all(&[Segment::send(1, b"early"), write_to(region.span(), b"behind")]);
    peer.expect_silence();
    region.assert_untouched();
    ours.offer(1, 8);
    assert_eq!(ours.received(1), b"early");
    barrier(&mut peer, 1);
    region.assert_holds(0, b"behind");
}
