//! Atomics and Immediate Data (RFC 7306).

use lab::peer::{Atomic, Carrier, Segment, hex, opcode};
use placewire::{Access, Buffer, ErrorKind, Grant, Handshake, Operation, Work};

use crate::guards::{FILL, Guards, is_untouched};
use crate::rig::*;

/// The pseudocode of RFC 7306 §5.1.1: a ripple adder whose carry stops at each mask bit.
fn masked_sum(old: u64, add: u64, mask: u64) -> u64 {
    let (mut sum, mut carry) = (0, 0);
    for bit in 0..64 {
        let column = carry + (old >> bit & 1) + (add >> bit & 1);
        sum |= (column & 1) << bit;
        carry = column >> 1 & !(mask >> bit) & 1;
    }
    sum
}

/// Runs each atomic on a word that holds `old`, and expects the word to hold `new` afterwards.
fn assert_outcomes(cases: impl IntoIterator<Item = (u64, Atomic, u64)>) {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let region = rig.region(24, Access::REMOTE_ATOMIC);
    for (msn, (old, atomic, new)) in (1..).zip(cases) {
        region.write_at(8, &old.to_ne_bytes());
        let atomic = Atomic { id: !msn, target: at(region.span().slice(8, 8)), ..atomic };
        peer.send(Segment::atomic_request(msn, atomic));
        peer.expect(Segment::atomic_response(msn, !msn, old));
        region.assert_holds(8, &new.to_ne_bytes());
    }
    ours.assert_no_completion();
}

#[test]
fn fetch_add_drops_the_carry_at_each_mask_bit_and_ignores_the_compare_fields() {
    let values = [0, 1, 0xff, 0x0102_0304_0506_07ff, 0x8000_0000_8000_0000, u64::MAX];
    let mut cases = Vec::new();
    for mask in [0, 1 << 63, 0x8000_0000_8000_0000, 0x8080_8080_8080_8080, 0x11, u64::MAX] {
        for (old, add) in values.into_iter().flat_map(|old| values.map(|add| (old, add))) {
            let plain = Atomic::fetch_add(0, (0, 0), 0);
            let atomic = Atomic { operand: (add, mask), compare: (7, 9), ..plain };
            cases.push((old, atomic, masked_sum(old, add, mask)));
        }
    }
    assert_outcomes(cases);
}

#[test]
fn compare_swap_honours_both_masks_and_returns_the_old_value_either_way() {
    let swap =
        |compare, operand| Atomic { compare, operand, ..Atomic::compare_swap(0, (0, 0), 0, 0) };
    let old = 0x1122_3344_5566_7788;
    assert_outcomes([
        (old, swap((old, !0), (5, !0)), 5),
        (old, swap((old ^ 1 << 63, !0), (5, !0)), old),
        (old, swap((0xff88, 0xff), (5, !0)), 5),
        (old, swap((0x89, 0xff), (5, !0)), old),
        (old, swap((0, 0), (!0, 0xff00)), 0x1122_3344_5566_ff88),
        (old, swap((old, !0), (5, 0)), old),
    ]);
}

#[test]
fn the_reserved_bits_before_the_atomic_opcode_are_ignored() {
    assert_outcomes([(1, Atomic { operation: 0xffff_fff0, ..Atomic::fetch_add(0, (0, 0), 2) }, 3)]);
}

#[test]
fn the_atomic_response_has_its_exact_bytes() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(8, Access::REMOTE_ATOMIC);
    region.write_at(0, &41_u64.to_ne_bytes());
    peer.send(Segment::atomic_request(1, Atomic::fetch_add(7, at(region.span()), 1)));
    assert_eq!(peer.recv().bytes(), hex("414b 00*4 00000003 00000001 00*4 00000007 00*7 29"));
}

#[test]
fn it_is_the_address_that_must_be_aligned_and_not_the_offset() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(24, Grant::new(Access::REMOTE_ATOMIC).base(3));
    let add =
        |msn, to| Segment::atomic_request(msn, Atomic::fetch_add(1, (region.span().stag, to), 0));
    peer.send(add(1, 3));
    peer.expect(Segment::atomic_response(1, 1, u64::from_ne_bytes([FILL; 8])));
    assert_refused(&mut peer, add(2, 8), (0, 2, 0x07));
}

#[test]
fn outgoing_atomics_carry_their_operands_and_masks() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let add = || Work::fetch_add(Buffer::zeroed(8), THEIRS, 0x0102);
    let swap = || Work::compare_swap(Buffer::zeroed(8), THEIRS, 3, 4);
    let cases = [
        (add(), Operation::FetchAdd, 0, (0x0102, 0), (0, !0)),
        (add().with_add_mask(0x80), Operation::FetchAdd, 0, (0x0102, 0x80), (0, !0)),
        (swap(), Operation::CompareSwap, 2, (4, !0), (3, !0)),
        (swap().with_swap_masks(5, 6), Operation::CompareSwap, 2, (4, 6), (3, 5)),
    ];
    for (msn, (work, kind, operation, operand, compare)) in (1..).zip(cases) {
        ours.submit(work.id(1));
        let sent = peer.recv().as_atomic_request(msn);
        assert_eq!(sent, Atomic { operation, id: sent.id, target: at(THEIRS), operand, compare });
        ours.assert_no_completion();
        let old = 0x0102_0304_0506_0708;
        peer.send(Segment::atomic_response(msn, sent.id, old));
        let completion = ours.done(1, kind);
        assert_eq!(completion.value(), Some(old));
        assert_eq!(contents(completion), old.to_ne_bytes());
    }
}

#[test]
fn atomics_share_the_msns_and_the_ord_of_reads() {
    let rig = Rig::new();
    let ours = rig.pair();
    let mut peer = rig.join(&ours, Handshake::new().read_depths(1, 1));
    ours.submit(Work::read((), THEIRS).id(1));
    ours.submit(Work::fetch_add((), THEIRS, 1).id(2));
    ours.submit(Work::read((), THEIRS).id(3));
    let read = peer.recv().as_read_request(1);
    barrier(&mut peer, 1);
    peer.send(answer(read, b""));
    let atomic = peer.recv().as_atomic_request(2);
    barrier(&mut peer, 2);
    peer.send(Segment::atomic_response(1, atomic.id, 0));
    peer.recv().as_read_request(3);
    ours.done(1, Operation::Read);
    ours.done(2, Operation::FetchAdd);
}

#[test]
fn an_atomic_response_must_fit_its_request() {
    let rig = Rig::new();
    for (id_shift, len, code) in [(1, 12, 0x06), (0, 11, 0x07), (0, 13, 0x07)] {
        let (ours, mut peer) = rig.open();
        ours.submit(Work::fetch_add((), THEIRS, 1).id(1));
        let id = peer.recv().as_atomic_request(1).id;
        let mut fault = Segment::atomic_response(1, id + id_shift, 0);
        fault.payload.resize(len, 0);
        assert_refused(&mut peer, fault, (0, 2, code));
        ours.failed(1);
    }
}

#[test]
fn atomics_and_reads_run_in_order_after_the_writes_before_them() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let rights = Access::REMOTE_ATOMIC | Access::REMOTE_READ | Access::REMOTE_WRITE;
    let region = rig.region(8, rights);
    let word = region.span();
    peer.send_all(&[
        write_to(word, &10_u64.to_ne_bytes()),
        read_of(1, word),
        Segment::atomic_request(2, Atomic::fetch_add(20, at(word), 1)),
        read_of(3, word),
        Segment::atomic_request(4, Atomic::compare_swap(40, at(word), 11, 0)),
    ]);
    peer.expect(response(&10_u64.to_ne_bytes()));
    peer.expect(Segment::atomic_response(1, 20, 10));
    peer.expect(response(&11_u64.to_ne_bytes()));
    peer.expect(Segment::atomic_response(2, 40, 11));
    region.assert_holds(0, &[0; 8]);
}

#[test]
fn atomics_from_several_streams_never_see_the_same_value() {
    const EACH: u32 = 2000;
    let rig = Rig::new();
    let region = rig.region(8, Access::REMOTE_ATOMIC);
    region.write_at(0, &[0; 8]);
    let add = |msn| Segment::atomic_request(msn, Atomic::fetch_add(msn, at(region.span()), 1));
    let mut seen: Vec<u64> = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| rig.open()).map(|(ours, mut peer)| {
            scope.spawn(move || {
                let mut values = Vec::new();
                for first in (1..=EACH).step_by(20) {
                    peer.send_all(&(first..first + 20).map(add).collect::<Vec<_>>());
                    // Each thread also drives the engine, so that they contend for it.
                    ours.assert_no_completion();
                    let value =
                        |_| u64::from_be_bytes(peer.recv().payload[4..].try_into().unwrap());
                    values.extend((0..20).map(value));
                }
                values
            })
        });
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..4 * u64::from(EACH)));
}

#[test]
fn a_peer_without_the_extensions_fails_the_atomic_readably() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.submit(Work::fetch_add((), THEIRS, 1).id(1));
    let request = peer.recv();
    peer.send(Segment::terminate(0, 2, 0x06).quoting(&request));
    assert_says(&ours.failed(1), ErrorKind::TerminateReceived, &["opcode", "Atomic"]);
}

#[test]
fn a_write_with_immediate_data_is_two_messages_and_one_completion() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let data = pattern(5000);
    ours.submit(Work::write(Buffer::from(&data[..]), THEIRS).with_immediate(7).id(1));
    ours.submit(Work::write((), THEIRS).with_immediate(8).solicited(true).id(2));
    ours.submit(Work::send(()).id(3));
    ours.submit(Work::immediate(9).id(4));
    peer.expect(write_to(THEIRS, &data));
    peer.expect(Segment::immediate(1, 7));
    peer.expect(write_to(THEIRS, b""));
    peer.expect(Segment::immediate(2, 8).with_opcode(opcode::IMMEDIATE_SOLICITED));
    peer.expect(Segment::send(3, b""));
    peer.expect(Segment::immediate(4, 9));
    ours.done(1, Operation::Write);
    ours.done(2, Operation::Write);
    ours.done(3, Operation::Send);
    ours.done(4, Operation::Immediate);
}

#[test]
fn immediate_data_and_sends_share_one_queue_and_keep_their_order() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let (region, data) = (rig.region(5000, Access::REMOTE_WRITE), pattern(5000));
    let (_guards, unused) = Guards::around(8);
    ours.post_receive(1, unused).unwrap();
    ours.offer(2, 8);
    ours.post_receive(3, ()).unwrap();
    peer.send_all(&write_to(region.span(), &data).split(1400));
    peer.send_all(&[
        Segment::immediate(1, 0x0102_0304_0506_0708),
        Segment::send(2, b"8 bytes."),
        Segment::immediate(3, 0).with_opcode(opcode::IMMEDIATE_SOLICITED),
    ]);

    let summary =
        |done: &placewire::Completion| (done.value(), done.byte_len(), done.is_solicited());
    let first = ours.done(1, Operation::ReceiveImmediate);
    region.assert_holds(0, &data);
    assert_eq!(summary(&first), (Some(0x0102_0304_0506_0708), 5000, false));
    assert!(is_untouched(&first.into_buffers().next().unwrap()));
    assert_eq!(summary(&ours.done(2, Operation::Receive)), (None, 8, false));
    assert_eq!(summary(&ours.done(3, Operation::ReceiveImmediate)), (Some(0), 0, true));
}

#[test]
fn forms_that_iwarp_lacks_fail_when_posted() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let eight = || Buffer::zeroed(8);
    for (work, word) in [
        (Work::send(eight()).with_immediate(1), "immediate"),
        (Work::read(eight(), THEIRS).with_immediate(1), "immediate"),
        (Work::write(eight(), THEIRS).with_invalidate(1), "invalidate"),
        (Work::write(eight(), THEIRS).solicited(true), "solicited"),
        (Work::fetch_add(Buffer::zeroed(4), THEIRS, 1), "8"),
    ] {
        let refusal = ours.post(work).unwrap_err();
        assert_says(refusal.error(), ErrorKind::InvalidInput, &[word]);
        assert_eq!(refusal.into_buffers().count(), 1);
    }
    assert_works(&ours, &mut peer, 1);
}
