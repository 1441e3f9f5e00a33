//! Every Terminate that a peer can cause (RFC 5040 §4.8 and §7, RFC 5041 §7, RFC 7306 §8).

use std::time::Duration;

use lab::peer::{Atomic, Carrier, ReadRequest, Segment, hex, opcode};
use placewire::{Access, Buffer, ErrorKind, Grant, Handshake, Operation, Span, Work};

use crate::guards::{Guarded, Guards, is_untouched};
use crate::rig::*;

const BASE: u64 = 0x7f00_0000_1000;
const UNKNOWN: Span = Span { stag: 0xdead_beef, offset: BASE, len: 8 };

/// A connection with work on both queues, beside a bystander in the same domain.
struct Scene {
    peer: Box<dyn Carrier>,
    ours: Ours,
    /// The Read of 16 bytes that the peer has yet to answer.
    read: ReadRequest,
    /// 64 bytes at [`BASE`] with every right.
    open: Span,
    /// Memory that the fault must leave alone.
    regions: Vec<Guarded>,
    _guards: Vec<Guards>,
    rig: Rig,
}

fn every_right() -> Grant {
    Grant::new(Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC).base(BASE)
}

impl Scene {
    fn new() -> Self {
        let rig = Rig::new();
        let (ours, mut peer) = rig.open();
        let (guards, buffers): (Vec<_>, Vec<_>) = [16; 3].map(Guards::around).into_iter().unzip();
        let [first, second, sink] = buffers.try_into().unwrap();
        ours.post_receive(1, first).unwrap();
        ours.post_receive(2, second).unwrap();
        ours.submit(Work::read(sink, THEIRS).id(3));
        ours.submit(Work::send(()).fenced(true).signalled(false).id(4));
        let read = peer.recv().as_read_request(1);
        let region = rig.region(64, every_right());
        let (open, regions) = (region.span(), vec![region]);
        Self { peer: Box::new(peer), ours, read, open, regions, _guards: guards, rig }
    }

    fn keep(&mut self, region: Guarded) -> Span {
        let span = region.span();
        self.regions.push(region);
        span.slice(0, 8)
    }

    fn region(&mut self, grant: impl Into<Grant>) -> Span {
        self.keep(self.rig.region(64, grant))
    }

    fn in_another_domain(&mut self) -> Span {
        self.keep(Guarded::new(&self.rig.endpoint.protection_domain(), 64, every_right()))
    }

    fn for_another_stream(&mut self) -> Span {
        self.region(every_right().only_for(self.rig.pair().id()))
    }

    /// Expects a Terminate with bits M and D.
    #[track_caller]
    fn draws(self, fault: Segment, (layer, kind, code): (u8, u8, u8)) {
        self.play(fault.bytes(), Segment::terminate(layer, kind, code).quoting(&fault));
    }

    /// Expects a remote protection error with bits M, D and R.
    #[track_caller]
    fn read_draws(self, source: Span, code: u8) {
        let fault = read_of(1, source);
        self.play(fault.bytes(), Segment::terminate(0, 1, code).quoting_read(&fault));
    }

    /// Sends the fault between good segments, and checks all that must follow.
    #[track_caller]
    fn play(mut self, fault: Vec<u8>, terminate: Segment) {
        let (bystander, mut other_peer) = self.rig.open();
        let monitor = self.rig.region(16, Access::REMOTE_WRITE);
        self.peer.send_ulpdus(&[
            write_to(monitor.span(), b"before").bytes(),
            fault,
            write_to(monitor.span(), b"after the fault").bytes(),
            Segment::send(1, b"late").bytes(),
            write_to(UNKNOWN, b"a second fault").bytes(),
        ]);
        self.peer.expect(terminate.clone());
        self.peer.expect_close();

        let error = self.ours.closed().unwrap_err();
        assert_says(&error, ErrorKind::TerminateSent, &["192.0.2.2"]);
        assert!(!error.to_string().contains("unknown cause"), "{error}");
        assert_eq!(error.terminate().unwrap().as_bytes(), terminate.payload);
        let mut order: Vec<u64> = Vec::new();
        while let Some(completion) = self.ours.completions.poll() {
            completion.result().expect_err("flushed work");
            order.push(completion.id());
            assert!(completion.into_buffers().all(|buffer| is_untouched(&buffer)));
        }
        // Each queue keeps its own order; the sort is stable.
        order.sort_by_key(|&id| id > 2);
        assert_eq!(order, [1, 2, 3, 4]);
        monitor.assert_holds(0, b"before");
        for region in &self.regions {
            region.assert_untouched();
            assert!(region.is_valid());
        }
        assert_works(&bystander, &mut other_peer, 1);
    }
}

/// Ranges of 8 bytes that miss the 64 at [`BASE`] by one byte, or by 2^32.
fn out_of_bounds(open: Span) -> [Span; 4] {
    [BASE - 1, BASE + 57, BASE + 64, BASE + (1 << 32)].map(|offset| Span { offset, len: 8, ..open })
}

fn wrapping(open: Span) -> Span {
    Span { offset: u64::MAX - 3, len: 8, ..open }
}

#[test]
fn read_of_an_unknown_stag() {
    Scene::new().read_draws(UNKNOWN, 0x00);
    Scene::new().read_draws(Span { stag: 0, ..UNKNOWN }, 0x00);
}

#[test]
fn read_out_of_bounds() {
    for case in 0..4 {
        let scene = Scene::new();
        let source = out_of_bounds(scene.open)[case];
        scene.read_draws(source, 0x01);
    }
    let scene = Scene::new();
    let source = Span { len: u32::MAX.into(), ..scene.open };
    scene.read_draws(source, 0x01);
}

#[test]
fn read_without_the_right() {
    let mut scene = Scene::new();
    let source = scene.region(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    scene.read_draws(source, 0x02);
}

#[test]
fn read_of_another_domain_or_stream() {
    for foreign in [Scene::in_another_domain, Scene::for_another_stream] {
        let mut scene = Scene::new();
        let source = foreign(&mut scene);
        scene.read_draws(source, 0x03);
    }
}

#[test]
fn read_that_wraps() {
    let scene = Scene::new();
    let source = wrapping(scene.open);
    scene.read_draws(source, 0x04);
}

#[test]
fn invalidating_a_foreign_or_shared_stag() {
    let shared = |scene: &mut Scene| scene.open;
    for forbidden in [Scene::in_another_domain, Scene::for_another_stream, shared] {
        let mut scene = Scene::new();
        let stag = forbidden(&mut scene).stag;
        scene.draws(Segment::send_invalidate(1, stag, b"text"), (0, 1, 0x09));
    }
}

#[test]
fn invalidating_an_unknown_stag() {
    Scene::new().draws(Segment::send_invalidate(1, UNKNOWN.stag, b"text"), (0, 2, 0x09));
}

#[test]
fn wrong_rdmap_version() {
    for version in [0x00, 0x80, 0xc0] {
        let send = Segment { rdmap_control: version | opcode::SEND, ..Segment::send(1, b"text") };
        Scene::new().draws(send, (0, 2, 0x05));
    }
    let scene = Scene::new();
    let write = Segment { rdmap_control: opcode::WRITE, ..write_to(scene.open, b"text") };
    scene.draws(write, (0, 2, 0x05));
}

#[test]
fn unassigned_opcodes() {
    for opcode in 0xc..=0xf {
        Scene::new().draws(Segment::untagged(opcode, 0, 1, b"text"), (0, 2, 0x06));
    }
}

#[test]
fn opcode_at_odds_with_the_buffer_model() {
    Scene::new().draws(Segment::untagged(opcode::WRITE, 0, 1, b"text"), (0, 2, 0x06));
    for opcode in [opcode::SEND, opcode::TERMINATE] {
        let scene = Scene::new();
        let fault = write_to(scene.open, b"text").with_opcode(opcode);
        scene.draws(fault, (0, 2, 0x06));
    }
}

#[test]
fn opcode_on_the_wrong_queue() {
    let rig = Rig::new();
    let body = read_of(1, THEIRS.slice(0, 0)).payload;
    for (opcode, qn) in [(opcode::SEND, 1), (opcode::SEND, 2), (opcode::READ_REQUEST, 0)] {
        let (ours, mut peer) = rig.open();
        ours.offer(1, 64);
        let fault = Segment::untagged(opcode, qn, 1, &body);
        peer.send(fault.clone());
        // The RFCs do not say whether the opcode or the queue is to blame.
        let either = [(0, 2, 0x06), (1, 2, 0x01)];
        let either = either.map(|(layer, kind, code)| Segment::terminate(layer, kind, code));
        assert!(either.map(|terminate| terminate.quoting(&fault)).contains(&peer.recv()));
        ours.failed(1);
    }
}

#[test]
fn responses_that_nothing_asked_for() {
    let rig = Rig::new();
    let region = rig.region(64, every_right());
    let unasked = write_to(region.span(), b"text").with_opcode(opcode::READ_RESPONSE);
    for fault in [unasked, Segment::atomic_response(1, 1, 0)] {
        let (_ours, mut peer) = rig.open();
        assert_refused(&mut peer, fault, (0, 2, 0x06));
    }
    region.assert_untouched();
    Scene::new().draws(Segment::atomic_response(1, 1, 0), (0, 2, 0x06));
}

#[test]
fn read_response_that_differs_from_its_request() {
    let scene = Scene::new();
    let elsewhere = write_to(scene.open, &[1; 16]).with_opcode(opcode::READ_RESPONSE);
    scene.draws(elsewhere, (1, 1, 0x00));
    for (shift, len, code) in [(0, 17, (1, 1, 0x01)), (1, 16, (1, 1, 0x01)), (0, 15, (0, 2, 0x07))]
    {
        let scene = Scene::new();
        let fault = answer(scene.read, &vec![1; len]).advanced(shift);
        scene.draws(fault, code);
    }
}

#[test]
fn write_to_the_sink_of_a_read() {
    let scene = Scene::new();
    let fault = answer(scene.read, &[1; 16]).with_opcode(opcode::WRITE);
    scene.draws(fault, (1, 1, 0x00));
}

#[test]
fn bodies_of_the_wrong_length() {
    use opcode::{ATOMIC_REQUEST, IMMEDIATE, READ_REQUEST};
    for (opcode, qn, right) in [(READ_REQUEST, 1, 28), (ATOMIC_REQUEST, 1, 52), (IMMEDIATE, 0, 8)] {
        for len in [0, right - 1, right + 1] {
            Scene::new().draws(Segment::untagged(opcode, qn, 1, &vec![0; len]), (0, 2, 0x07));
        }
    }
}

#[test]
fn segments_shorter_than_their_header() {
    let (send, write) = (Segment::send(1, b"").bytes(), write_to(UNKNOWN, b"").bytes());
    for short in [&send[..0], &send[..1], &send[..17], &write[..13]] {
        Scene::new().play(short.to_vec(), Segment::terminate(0, 2, 0x07));
    }
}

#[test]
fn misaligned_atomic() {
    for shift in [1, 4, 7] {
        let scene = Scene::new();
        let atomic = Atomic::fetch_add(1, at(scene.open.slice(shift, 8)), 1);
        scene.draws(Segment::atomic_request(1, atomic), (0, 2, 0x07));
    }
}

#[test]
fn unknown_atomic_operations() {
    for operation in [1, 3, 15] {
        let scene = Scene::new();
        let atomic = Atomic { operation, ..Atomic::fetch_add(1, at(scene.open), 1) };
        scene.draws(Segment::atomic_request(1, atomic), (0, 2, 0x06));
    }
}

#[test]
fn atomic_on_forbidden_memory() {
    let targets: [fn(&mut Scene) -> Span; 5] = [
        |_| UNKNOWN,
        |scene| out_of_bounds(scene.open)[2],
        |scene| scene.region(Access::REMOTE_READ | Access::REMOTE_WRITE),
        Scene::in_another_domain,
        |scene| wrapping(scene.open),
    ];
    for (code, target) in (0x00..).zip(targets) {
        let mut scene = Scene::new();
        let atomic = Atomic::fetch_add(1, at(target(&mut scene)), 1);
        scene.draws(Segment::atomic_request(1, atomic), (0, 1, code));
    }
}

#[test]
fn write_to_an_unknown_stag() {
    Scene::new().draws(write_to(UNKNOWN, b"text"), (1, 1, 0x00));
}

#[test]
fn write_without_the_right() {
    for access in [Access::LOCAL_WRITE, Access::REMOTE_READ | Access::REMOTE_ATOMIC] {
        let mut scene = Scene::new();
        let sink = scene.region(access);
        scene.draws(write_to(sink, b"text"), (1, 1, 0x00));
    }
}

#[test]
fn write_out_of_bounds() {
    for case in 0..4 {
        let scene = Scene::new();
        let sink = out_of_bounds(scene.open)[case];
        scene.draws(write_to(sink, &[1; 8]), (1, 1, 0x01));
    }
}

#[test]
fn write_to_another_domain_or_stream() {
    for foreign in [Scene::in_another_domain, Scene::for_another_stream] {
        let mut scene = Scene::new();
        let sink = foreign(&mut scene);
        scene.draws(write_to(sink, b"text"), (1, 1, 0x02));
    }
}

#[test]
fn write_that_wraps() {
    let scene = Scene::new();
    let sink = wrapping(scene.open);
    scene.draws(write_to(sink, &[1; 8]), (1, 1, 0x03));
}

#[test]
fn wrong_ddp_version() {
    for version in [0, 2, 3] {
        let scene = Scene::new();
        let write = Segment { ddp_control: 0xc0 | version, ..write_to(scene.open, b"text") };
        scene.draws(write, (1, 1, 0x04));
        let send = Segment { ddp_control: 0x40 | version, ..Segment::send(1, b"text") };
        Scene::new().draws(send, (1, 2, 0x06));
    }
}

#[test]
fn invalid_queue_number() {
    for qn in [4, 0x100, u32::MAX] {
        Scene::new().draws(Segment::untagged(opcode::SEND, qn, 1, b"text"), (1, 2, 0x01));
    }
}

#[test]
fn send_with_no_receive_posted() {
    let rig = Rig::with(settings().receive_wait(Duration::from_millis(50)));
    let (ours, mut peer) = rig.open();
    peer.send(Segment::send(1, b"a"));
    let due = "4147 00*4 00000002 00000001 00*4 1202c000 0013 4143 00*8 00000001 00*4";
    assert_eq!(peer.recv().bytes(), hex(due));
    peer.expect_close();
    assert_says(&ours.closed().unwrap_err(), ErrorKind::TerminateSent, &["no receive"]);
}

#[test]
fn more_reads_than_the_ird() {
    let rig = Rig::new();
    let region = rig.region(32 << 20, Access::REMOTE_READ);
    let ours = rig.pair();
    let mut peer = rig.join(&ours, Handshake::new().read_depths(2, 0));
    let reads = [1, 2, 3].map(|msn| read_of(msn, region.span()));
    peer.send_all(&reads);
    ours.closed().unwrap_err();
    let terminate = std::iter::repeat_with(|| peer.recv()).find(Segment::is_last);
    assert_eq!(terminate, Some(Segment::terminate(1, 2, 0x02).quoting(&reads[2])));
}

#[test]
fn msn_out_of_range() {
    for msn in [0, 3, 0x8000_0001] {
        Scene::new().draws(Segment::send(msn, b"text"), (1, 2, 0x03));
    }
    Scene::new().draws(Segment::read_request(0, ReadRequest::EMPTY), (1, 2, 0x03));
}

#[test]
fn message_offset_outside_the_buffer() {
    for mo in [17, u32::MAX] {
        Scene::new().draws(Segment::send(1, b"text").advanced(mo), (1, 2, 0x04));
    }
}

#[test]
fn send_too_long_for_the_buffer() {
    Scene::new().draws(Segment::send(1, &[1; 17]), (1, 2, 0x05));
    Scene::new().draws(Segment::send(1, b"text").advanced(13), (1, 2, 0x05));
}

#[test]
fn send_whose_earlier_segments_never_came() {
    Scene::new().draws(Segment::send(1, b"tail").advanced(12), (0, 2, 0x07));
}

#[test]
fn a_local_failure_is_sent_in_place_of_the_request() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let source = rig.region(8, Access::NONE);
    ours.submit(Work::read((), THEIRS).id(1));
    ours.submit(Work::send(source.span()).fenced(true).id(2));
    ours.submit(Work::send(()).id(3));
    let read = peer.recv().as_read_request(1);
    drop(source);
    peer.send(answer(read, b""));
    peer.expect(Segment::terminate(0, 0, 0));
    peer.expect_close();
    ours.done(1, Operation::Read);
    assert_says(&ours.failed(2), ErrorKind::LocalProtection, &["STag"]);
    ours.flushed(3);
}

#[test]
fn a_receive_whose_memory_is_gone_is_a_local_ddp_failure() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let sink = rig.region(8, Access::LOCAL_WRITE);
    ours.post_receive(1, sink.span()).unwrap();
    let memory = sink.region.deregister();
    peer.send(Segment::send(1, b"text"));
    peer.expect(Segment::terminate(1, 0, 0));
    assert_says(&ours.failed(1), ErrorKind::LocalProtection, &["STag"]);
    assert!(is_untouched(&memory));
}

#[test]
fn a_read_that_fails_part_way_is_echoed_as_what_is_left() {
    let rig = Rig::new();
    let (_ours, mut peer) = rig.open();
    let region = rig.region(32 << 20, every_right());
    let whole = region.span();
    peer.send(read_of(1, whole));
    let mut segment = peer.recv();
    drop(region);
    let mut sent = 0;
    while segment.opcode() == opcode::READ_RESPONSE {
        sent += segment.payload.len() as u64;
        segment = peer.recv();
    }
    let (source, sink) = (whole.slice(sent, whole.len - sent), THEIRS.slice(sent, 0));
    let left = ReadRequest { sink: at(sink), size: source.len as u32, source: at(source) };
    assert_eq!(segment, Segment::terminate(0, 1, 0).quoting_read(&Segment::read_request(1, left)));
}

#[test]
fn a_terminate_follows_whole_segments_of_a_message_that_it_cuts_short() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    ours.submit(Work::write(Buffer::zeroed(32 << 20), THEIRS).id(1));
    assert_eq!(peer.recv().opcode(), opcode::WRITE);
    let fault = write_to(UNKNOWN, b"text");
    peer.send(fault.clone());
    ours.flushed(1);
    let last = std::iter::repeat_with(|| peer.recv()).find(Segment::is_last);
    assert_eq!(last, Some(Segment::terminate(1, 1, 0).quoting(&fault)));
    peer.expect_close();
}

#[test]
fn a_terminate_from_the_peer_is_reported_and_never_answered() {
    let rig = Rig::new();
    let region = rig.region(8, Access::REMOTE_WRITE);
    let bodies = ["", "11", "2002 0000", "0202 0000", "1100 e000", "1100 e000 0012 c140", "ff*60"];
    for body in bodies.map(hex) {
        let (ours, mut peer) = rig.open();
        ours.offer(1, 8);
        let terminate = Segment::untagged(opcode::TERMINATE, 2, 1, &body);
        peer.send_all(&[terminate, write_to(region.span(), b"late")]);
        peer.expect_close();
        let error = ours.closed().unwrap_err();
        assert_says(&error, ErrorKind::TerminateReceived, &["192.0.2.2"]);
        assert_eq!(error.terminate().unwrap().as_bytes(), &body[..body.len().min(52)]);
        ours.flushed(1);
    }
    region.assert_untouched();
}

#[test]
fn every_registered_code_from_the_peer_has_words() {
    let rig = Rig::new();
    let registry: [(u8, u8, &[u8]); 7] = [
        (0, 0, &[0x00, 0x42]),
        (0, 1, &[0x00, 0x01, 0x02, 0x03, 0x04, 0x09, 0xff]),
        (0, 2, &[0x05, 0x06, 0x07, 0x08, 0x09, 0xff]),
        (1, 0, &[0x00]),
        (1, 1, &[0x00, 0x01, 0x02, 0x03, 0x04]),
        (1, 2, &[0x01, 0x02, 0x03, 0x04, 0x05, 0x06]),
        (2, 0, &[0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07]),
    ];
    for (layer, kind, codes) in registry {
        for &code in codes {
            let (ours, mut peer) = rig.open();
            peer.send(Segment::terminate(layer, kind, code));
            let error = ours.closed().unwrap_err();
            assert_eq!(error.terminate().unwrap().code(), (layer, kind, code));
            assert!(!error.to_string().contains("unknown"), "{error}");
        }
    }
}

#[test]
fn the_read_that_a_terminate_quotes_gets_the_blame() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    (1..=3).for_each(|id| ours.submit(Work::read(Buffer::zeroed(24), THEIRS).id(id)));
    let requests = [peer.recv(), peer.recv(), peer.recv()];
    peer.send(Segment::terminate(0, 1, 0x02).quoting_read(&requests[1]));
    ours.flushed(1);
    let words = ["rights", "Read of 24 bytes", "0xabcdef01", "0xffff800012340000"];
    assert_says(&ours.failed(2), ErrorKind::TerminateReceived, &words);
    ours.flushed(3);
}
