//! Whole connections over memory: known bytes, and the same result however the stream is cut.

use std::time::Duration;

use crate::internals::{Loopback, LoopbackSettings};
use crate::iwarp::wire::tests::hex;
use crate::{Access, Buffer, ErrorKind, Span, State, Work};

fn output(end: &mut Loopback) -> Vec<u8> {
    end.take_output(<[u8]>::to_vec)
}

fn end(initiator: bool, markers: bool) -> Loopback {
    Loopback::new(LoopbackSettings { initiator, markers, segment_size: 536, ..<_>::default() })
        .unwrap()
}

/// An end that has started at revision 1, with the start-up frames out of the way.
fn plain(initiator: bool) -> Loopback {
    let mut end =
        Loopback::new(LoopbackSettings { initiator, enhanced: false, ..<_>::default() }).unwrap();
    end.feed(if initiator {
        b"MPA ID Rep Frame\x40\x01\0\0"
    } else {
        b"MPA ID Req Frame\x40\x01\0\0"
    });
    assert_eq!((output(&mut end).len(), end.state()), (20, State::Connected));
    end
}

const SEND_OF_A: &str = "00134143 00*8 00000001 00*4 61000000 7a82544e";
const IMMEDIATE: &str = "001a4148 00*8 00000002 00*4 01020304 05060708 a98a5e54";

#[test]
fn sends_immediates_and_writes_go_out_as_the_known_bytes() {
    let mut end = plain(true);
    end.post(Work::send(Buffer::from("a"))).unwrap();
    assert_eq!(output(&mut end), hex(SEND_OF_A));
    end.post(Work::immediate(0x0102_0304_0506_0708)).unwrap();
    assert_eq!(output(&mut end), hex(IMMEDIATE));
    end.post(Work::write((), Span { stag: 1, offset: 0, len: 0 })).unwrap();
    assert_eq!(output(&mut end), hex("000ec140 00000001 00*8 ebd34c5f"));
}

#[test]
fn the_known_bytes_of_a_send_and_an_immediate_are_delivered() {
    let mut end = plain(false);
    (0..2).for_each(|id| end.post_receive(id, Buffer::zeroed(2)).unwrap());
    end.feed(&hex(&format!("{SEND_OF_A} {IMMEDIATE}")));
    let (send, immediate) = (end.poll().unwrap(), end.poll().unwrap());
    assert_eq!((send.byte_len(), immediate.value()), (1, Some(0x0102_0304_0506_0708)));
    assert_eq!(&send.into_buffers().next().unwrap()[..], b"a\0");
}

#[test]
fn an_atomic_and_its_response_are_the_known_bytes() {
    use crate::iwarp::wire::bodies::{AtomicRequest, AtomicResponse};
    use crate::iwarp::wire::segment::Header;
    use crate::queues::Atomic;

    let request = hex(
        "0046414a 00*4 00000001 00000001 00*8 00000007 00000100 00*7 08 00*7 01 00*16 ff*8 c7f788d1",
    );
    let response = hex("001e414b 00*4 00000003 00000001 00*4 00000007 00*7 29 b9ebafe8");
    let bodies = [&request, &response].map(|fpdu| {
        let (covered, crc) = fpdu.split_at(fpdu.len() - 4);
        assert_eq!(crate::internals::crc(covered), crc);
        Header::parse(&covered[2..]).unwrap().1
    });
    let atomic = Atomic::FetchAdd { add: 1, field_tops: 0 };
    assert_eq!(AtomicRequest { id: 7, stag: 0x100, offset: 8, atomic }.to_bytes(), bodies[0]);
    assert_eq!(AtomicResponse { id: 7, old: 41 }.to_bytes(), bodies[1]);
}

#[test]
fn a_send_that_waits_too_long_for_a_receive_draws_the_known_terminate() {
    let mut end = plain(false);
    end.feed(&hex(SEND_OF_A));
    end.advance(Duration::from_millis(4999));
    assert_eq!(output(&mut end), []);
    end.advance(Duration::from_millis(1));
    let terminate =
        "002a4147 00*4 00000002 00000001 00*4 1202c000 00134143 00*8 00000001 00*4 e5f91083";
    assert_eq!(output(&mut end), hex(terminate));
}

#[test]
fn a_reply_with_no_ready_to_receive_draws_the_known_terminate() {
    let mut end = end(true, false);
    output(&mut end);
    end.feed(b"MPA ID Rep Frame\x50\x02\0\x04\x80\x01\0\x01");
    assert_eq!(output(&mut end), hex("00164147 00*4 00000002 00000001 00*4 20070000 1bd2babe"));
    assert_eq!(end.error().unwrap().kind(), ErrorKind::TerminateSent);
}

#[test]
fn messages_are_cut_as_in_rfc_5041_section_5_2() {
    let settings =
        LoopbackSettings { initiator: true, enhanced: false, segment_size: 1508, ..<_>::default() };
    let mut end = Loopback::new(settings).unwrap();
    end.feed(b"MPA ID Rep Frame\x40\x01\0\0");
    output(&mut end);
    // This segment size gives a MULPDU of 1,502.
    end.post(Work::write(Buffer::zeroed(2048), Span { stag: 9, offset: 16_384, len: 2048 }))
        .unwrap();
    end.post(Work::send(Buffer::zeroed(2048))).unwrap();
    let stream = output(&mut end);
    assert_eq!(stream[..16], hex("05de 8140 00000009 00*6 4000"));
    assert_eq!(stream[1508..][..16], hex("023e c140 00000009 00*6 45d0"));
    assert_eq!(stream[2088..][..20], hex("05de 0143 00*8 00000001 00000000"));
    assert_eq!(stream[3596..][..20], hex("0246 4143 00*8 00000001 000005cc"));
}

const ALL_RIGHTS: [Access; 3] = [Access::REMOTE_READ, Access::REMOTE_WRITE, Access::REMOTE_ATOMIC];

fn responder(markers: bool) -> (Loopback, Span) {
    let mut end = end(false, markers);
    let span = end.register(
        Buffer::zeroed(2048),
        ALL_RIGHTS.into_iter().fold(Access::NONE, |all, one| all | one),
    );
    (0..4).for_each(|id| end.post_receive(id, [Buffer::zeroed(300), Buffer::zeroed(700)]).unwrap());
    (end, span)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 + 1).collect()
}

/// All that an initiator sends: start-up, and then every operation.
fn recorded_stream(markers: bool) -> Vec<u8> {
    let (mut initiator, (mut peer, span)) = (end(true, markers), responder(markers));
    let mut stream = output(&mut initiator);
    peer.feed(&stream);
    initiator.feed(&output(&mut peer));
    for work in [
        Work::write(Buffer::from(pattern(1201)), span.slice(101, 1201)).with_immediate(5),
        Work::send(Buffer::from(pattern(999))).solicited(true),
        Work::send(()),
        Work::read(Buffer::zeroed(700), span),
        Work::fetch_add((), span, 3),
        Work::compare_swap((), span.slice(8, 8), 0, 7),
    ] {
        initiator.post(work).unwrap();
    }
    stream.extend(output(&mut initiator));
    stream
}

/// The memory, the completions and the answers that a responder makes of these pieces.
fn outcome<'a>(
    markers: bool,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<u8>, Vec<String>, Vec<u8>) {
    let (mut end, span) = responder(markers);
    pieces.into_iter().for_each(|piece| end.feed(piece));
    let memory = end.memory(span).to_vec();
    let describe = |done: crate::Completion| {
        let summary =
            format!("{} {:?} {} {:?}", done.id(), done.operation(), done.byte_len(), done.value());
        format!(
            "{summary} {:?}",
            done.into_buffers().flat_map(|buffer| buffer.to_vec()).collect::<Vec<u8>>()
        )
    };
    (memory, std::iter::from_fn(|| end.poll()).map(describe).collect(), output(&mut end))
}

#[test]
fn the_receiver_gives_the_same_result_with_its_stream_cut_at_every_offset() {
    for markers in [false, true] {
        let stream = recorded_stream(markers);
        let whole = outcome(markers, [&stream[..]]);
        let (memory, completions, answers) = &whole;
        assert_eq!(memory[..16], [3u64.to_ne_bytes(), 7u64.to_ne_bytes()].concat());
        assert_eq!(memory[101..1302], pattern(1201));
        assert_eq!(completions.len(), 3);
        assert!(completions[0].starts_with("0 ReceiveImmediate 1201 Some(5)"));
        assert_eq!(
            completions[1],
            format!("1 Receive 999 None {:?}", [pattern(999), vec![0]].concat())
        );
        assert!(answers.len() > 24 + 700 + 2 * 36);
        for cut in 0..stream.len() {
            let (first, second) = stream.split_at(cut);
            assert!(outcome(markers, [first, second]) == whole, "at {cut}, markers {markers}");
        }
        assert!(outcome(markers, stream.chunks(1)) == whole, "byte by byte, markers {markers}");
    }
}

#[test]
fn an_empty_write_for_siw_does_not_hide_a_write_from_the_immediate_data_after_it() {
    let (mut writer, mut target) = (plain(true), plain(false));
    let span = target.register(Buffer::zeroed(5), Access::REMOTE_WRITE);
    target.post_receive(0, ()).unwrap();
    writer.post(Work::write(Buffer::from("hello"), span)).unwrap();
    target.feed(&output(&mut writer));
    writer.advance(Duration::from_millis(20));
    let empty_write = output(&mut writer);
    assert_eq!(empty_write, hex("000ec140 00000001 00*8 ebd34c5f"));
    writer.post(Work::immediate(7)).unwrap();
    target.feed(&[empty_write, output(&mut writer)].concat());
    let immediate = target.poll().unwrap();
    assert_eq!((immediate.value(), immediate.byte_len()), (Some(7), 5));
}

/// The FPDU of a segment whose length needs no pad.
fn fpdu(segment: &str) -> Vec<u8> {
    let segment = hex(segment);
    let covered = [&(segment.len() as u16).to_be_bytes(), &segment[..]].concat();
    [&covered[..], &crate::internals::crc(&covered)].concat()
}

#[test]
fn a_repeated_segment_does_not_stand_in_for_a_missing_one() {
    let mut end = plain(false);
    end.post_receive(0, Buffer::zeroed(8)).unwrap();
    end.feed(&fpdu("0143 00*8 00000001 00000000 11*4").repeat(2));
    end.feed(&fpdu("4143 00*8 00000001 00000008"));
    assert_eq!(end.poll().unwrap().result().unwrap_err().terminate().unwrap().code(), (0, 2, 7));

    let mut end = plain(true);
    end.post(Work::read(Buffer::zeroed(8), Span { stag: 1, offset: 0, len: 8 })).unwrap();
    let sink = crate::iwarp::wire::u32_at(&output(&mut end), 20);
    end.feed(&fpdu(&format!("8142 {sink:08x} 00*8 11*4")));
    end.feed(&fpdu(&format!("c142 {sink:08x} 00*8 11*4")));
    assert_eq!(end.poll().unwrap().result().unwrap_err().terminate().unwrap().code(), (0, 2, 7));
}

#[test]
fn a_peer_cannot_put_off_our_close_with_reads_of_its_own() {
    let mut end = plain(true);
    let span = end.register(Buffer::zeroed(4), Access::REMOTE_READ);
    end.post(Work::read(Buffer::zeroed(4), span)).unwrap();
    end.disconnect();
    for msn in 1..=3 {
        end.advance(Duration::from_secs(4));
        end.feed(&fpdu(&format!(
            "4141 00*4 00000001 {msn:08x} 00*16 00000004 {:08x} 00*8",
            span.stag
        )));
    }
    assert_eq!(end.error().map(crate::Error::kind), Some(ErrorKind::TimedOut));
}
