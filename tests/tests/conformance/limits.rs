//! Each stated limit: exactly the limit works, and one more is refused by name and harms nothing.

use lab::peer::{Carrier, ReadRequest, Segment, Startup};
use placewire::limits::*;
use placewire::{
    Access, Buffer, Error, ErrorKind, Handshake, Operation, QueuePairOptions, ScatterList, State,
    Transport, Work,
};
use rustix::process::{Resource, Rlimit};
use rustix::thread::CapabilitySet;

use crate::rig::*;

#[track_caller]
fn assert_names(error: &Error, limit: usize) {
    assert_says(error, ErrorKind::LimitReached, &[&limit.to_string()]);
}

/// Expects the listener to turn a new connection away.
#[track_caller]
fn assert_turned_away(rig: &Rig, limit: usize) {
    if let Ok(stream) = rig.net.b.run(|| std::net::TcpStream::connect(rig.address())) {
        lab::peer::Peer::new(stream).expect_close_or_reset();
    }
    assert_names(&rig.next_failure(), limit);
}

#[test]
fn pieces_in_a_list() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let list = |count| pattern(count).chunks(1).map(Buffer::from).collect::<ScatterList>();
    for refusal in
        [ours.post(Work::send(list(MAX_PIECES + 1))), ours.post_receive(1, list(MAX_PIECES + 1))]
    {
        let refusal = refusal.unwrap_err();
        assert_names(refusal.error(), MAX_PIECES);
        assert_eq!(refusal.into_buffers().count(), MAX_PIECES + 1);
    }
    ours.submit(Work::send(list(MAX_PIECES)).signalled(false));
    peer.expect(Segment::send(1, &pattern(MAX_PIECES)));
    ours.post_receive(1, list(MAX_PIECES)).unwrap();
    peer.send(Segment::send(1, &[7; MAX_PIECES]));
    assert_eq!(ours.received(1), [7; MAX_PIECES]);
}

#[test]
fn the_length_of_a_message() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    let refusal = ours.post(Work::send(Buffer::zeroed(MAX_MESSAGE + 1))).unwrap_err();
    assert_names(refusal.error(), MAX_MESSAGE);
    ours.submit(Work::read(Buffer::zeroed(MAX_MESSAGE), THEIRS));
    assert_eq!(peer.recv().as_read_request(1).size, u32::MAX);

    // The far end of the longest message, without moving 4 GiB to get there.
    let region = rig.domain.register(Buffer::zeroed(MAX_MESSAGE), Access::REMOTE_WRITE).unwrap();
    peer.send(write_to(region.span(), b"end").advanced(u32::MAX - 3));
    barrier(&mut peer, 1);
    assert!(region.deregister().ends_with(b"end"));
}

#[test]
fn private_data() {
    for (revision, limit) in [(1, MAX_PRIVATE_DATA), (2, MAX_ENHANCED_PRIVATE_DATA)] {
        let rig = Rig::with(settings().mpa_revision(revision));
        let ours = rig.pair();
        let error = ours.start_connect(rig.peer_listener().address(), pattern(limit + 1));
        assert_names(&error.unwrap_err(), limit);

        let (_other, _peer, request) = rig.connect(pattern(limit));
        assert_eq!(request.data, pattern(limit));
        let mut peer = rig.request(&request);
        assert_names(&rig.next_request().accept(&ours, pattern(limit + 1)).unwrap_err(), limit);
        assert!(peer.recv_startup().is_reject());
        assert_eq!(ours.state(), State::Idle);
    }
}

#[test]
fn read_depths() {
    let rig = Rig::new();
    let ours = rig.pair_with(|options| options.send_depth(2000));
    let depths = |ird, ord| Handshake::new().read_depths(ird, ord);
    for too_deep in [depths(MAX_READ_DEPTH + 1, 1), depths(1, MAX_READ_DEPTH + 1)] {
        let error = ours.start_connect(rig.peer_listener().address(), too_deep).unwrap_err();
        assert_names(&error, MAX_READ_DEPTH.into());
    }
    let mut peer = rig.join(&ours, depths(MAX_READ_DEPTH, MAX_READ_DEPTH));
    let msns = 1..=u32::from(MAX_READ_DEPTH);
    (0..=MAX_READ_DEPTH).for_each(|_| ours.submit(Work::read((), THEIRS)));
    msns.clone().for_each(|msn| _ = peer.recv().as_read_request(msn));
    let reads = msns.clone().map(|msn| Segment::read_request(msn, ReadRequest::EMPTY));
    peer.send_all(&reads.collect::<Vec<_>>());
    msns.for_each(|_| peer.expect(Segment::read_response(1, 0, b"")));
}

#[test]
fn the_greatest_depths_of_queues() {
    let rig = Rig::new();
    let completions = rig.endpoint.completion_queue(MAX_COMPLETIONS).unwrap();
    assert_names(&rig.endpoint.completion_queue(MAX_COMPLETIONS + 1).unwrap_err(), MAX_COMPLETIONS);
    let makers: [&dyn Fn(usize) -> Option<Error>; 3] = [
        &|depth| rig.domain.queue_pair(QueuePairOptions::new(&completions).send_depth(depth)).err(),
        &|depth| {
            rig.domain.queue_pair(QueuePairOptions::new(&completions).receive_depth(depth)).err()
        },
        &|depth| rig.domain.shared_receive_queue(depth).err(),
    ];
    for make in makers {
        assert!(make(MAX_QUEUE_DEPTH).is_none());
        assert_names(&make(MAX_QUEUE_DEPTH + 1).unwrap(), MAX_QUEUE_DEPTH);
    }
}

#[test]
fn full_work_queues() {
    let rig = Rig::new();
    let ours = rig.pair_with(|options| options.send_depth(3).receive_depth(2));
    let mut peer = rig.join(&ours, ());
    (1..=3).for_each(|id| ours.submit(Work::read((), THEIRS).id(id)));
    let refusal = ours.post(Work::send(())).unwrap_err();
    assert_says(refusal.error(), ErrorKind::QueueFull, &["send queue"]);
    for msn in 1..=3 {
        let read = peer.recv().as_read_request(msn);
        peer.send(answer(read, b""));
        ours.done(msn.into(), Operation::Read);
    }
    assert_works(&ours, &mut peer, 1);

    let shared = rig.domain.shared_receive_queue(2).unwrap();
    for id in 1..=3 {
        for posted in [ours.post_receive(id, ()), shared.post_receive(id, ())] {
            let refused = posted.err().map(|refusal| refusal.error().kind());
            assert_eq!(refused, (id == 3).then_some(ErrorKind::QueueFull));
        }
    }
}

#[test]
fn regions_and_windows() {
    let rig = Rig::with(settings().max_regions(2));
    let mut region = rig.region(8, Access::REMOTE_READ);
    let window = region.window(0, 8, Access::REMOTE_READ).unwrap();
    assert_names(&region.window(0, 8, Access::REMOTE_READ).unwrap_err(), 2);
    let refusal = rig.domain.register(Buffer::from("mine"), Access::NONE).unwrap_err();
    assert_names(refusal.error(), 2);
    assert_eq!(&refusal.into_buffers().next().unwrap()[..], b"mine");
    region.reregister(Access::NONE).unwrap();
    drop(window);
    rig.region(8, Access::NONE);
}

#[test]
fn connections() {
    let rig = Rig::with(settings().max_connections(2));
    let ((first, mut first_peer), second) = (rig.open(), rig.open());
    assert_turned_away(&rig, 2);
    assert_names(&rig.pair().start_connect(rig.peer_listener().address(), ()).unwrap_err(), 2);
    assert_works(&first, &mut first_peer, 1);
    drop(second);
    lab::wait_until("room", || rig.endpoint.counters().connections == 1);
    rig.assert_serves();
}

#[test]
fn requests_that_wait_for_the_program() {
    let rig = Rig::with(settings().backlog(3));
    let waiting = [(); 3].map(|()| rig.request(&Startup::request()));
    lab::wait_until("three requests", || rig.endpoint.counters().connections == 3);
    lab::wait_until("them to be read", || !rig.endpoint.progress());
    assert_turned_away(&rig, 3);
    for mut peer in waiting {
        let ours = rig.pair();
        rig.next_request().accept(&ours, ()).unwrap();
        assert!(!peer.recv_startup().is_reject());
        assert_works(&ours, &mut peer, 1);
    }
    rig.assert_serves();
}

#[test]
fn a_tiny_locked_memory_limit() {
    lab::alone(|| {
        let net = lab::Pair::new(lab::Link::default());
        let tiny = Rlimit { current: Some(64 << 10), maximum: Some(64 << 10) };
        rustix::process::setrlimit(Resource::Memlock, tiny).unwrap();
        let mut capabilities = rustix::thread::capabilities(None).unwrap();
        capabilities.effective -= CapabilitySet::IPC_LOCK | CapabilitySet::SYS_RESOURCE;
        rustix::thread::set_capabilities(None, capabilities).unwrap();

        net.a.enter();
        let error = settings().open().unwrap().listen((net.a.v4, 0).into()).unwrap_err();
        assert!(error.to_string().contains("ulimit -l"), "{error}");

        let rig = Rig::on(net, settings().transport(Transport::Auto));
        assert_eq!(rig.listener.transport().transport(), Transport::Packet);
        let (_ours, mut peer) = rig.open();
        let region = rig.region(64 << 20, Access::REMOTE_WRITE);
        peer.send(write_to(region.span(), b"not pinned"));
        barrier(&mut peer, 1);
        region.assert_holds(0, b"not pinned");
    });
}
