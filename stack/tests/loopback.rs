//! The public API over kernel TCP on loopback, which needs no privilege.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use placewire::{
    Access, Buffer, CompletionQueue, Endpoint, EndpointBuilder, ErrorKind, Event, ProtectionDomain,
    QueuePair, Work,
};

const PATIENCE: Duration = Duration::from_secs(60);

struct End {
    endpoint: Endpoint,
    domain: ProtectionDomain,
    completions: CompletionQueue,
    pair: QueuePair,
}

fn end(builder: EndpointBuilder) -> End {
    let endpoint = builder.timeout(PATIENCE).open().unwrap();
    let (domain, completions) =
        (endpoint.protection_domain(), endpoint.completion_queue(64).unwrap());
    End { pair: domain.queue_pair(&completions).unwrap(), endpoint, domain, completions }
}

fn connect(client: &End, server: &End) {
    let listener = server.endpoint.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| client.pair.connect(listener.address(), ()).unwrap());
        listener.wait(PATIENCE).unwrap().accept(&server.pair, ()).unwrap();
    });
}

/// A small window keeps most of what is sent in the sender's kernel.
fn slow_listener() -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    socket2::SockRef::from(&listener).set_recv_buffer_size(4096).unwrap();
    listener
}

/// An end with a long Send under way, to a bare socket that has accepted it.
fn end_and_socket(signalled: bool) -> (End, TcpStream) {
    let listener = slow_listener();
    let client = end(Endpoint::builder().mpa_revision(1).markers(true));
    client.pair.start_connect(listener.local_addr().unwrap(), ()).unwrap();
    let mut socket = listener.accept().unwrap().0;
    socket.read_exact(&mut [0; 20]).unwrap();
    socket.write_all(b"MPA ID Rep Frame\x40\x01\0\0").unwrap();
    client.pair.wait_connected().unwrap();
    client.pair.post(Work::send(Buffer::zeroed(100_000)).signalled(signalled)).unwrap();
    (client, socket)
}

#[test]
fn a_read_is_served_after_a_program_stops_polling() {
    let (client, server) = (end(Endpoint::builder()), end(Endpoint::builder()));
    connect(&client, &server);
    let region = server.domain.register(Buffer::from("x"), Access::REMOTE_READ).unwrap();
    // The background thread is met under short leases, and under long ones.
    for milliseconds in [1, 5, 20, 50, 50, 50] {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(milliseconds) {
            assert!(server.completions.poll().is_none());
        }
        client.pair.post(Work::read(Buffer::zeroed(1), region.span())).unwrap();
        client.completions.wait(PATIENCE / 4).expect("no answer").result().unwrap();
    }
}

#[test]
fn a_program_whose_polls_all_succeed_still_drives_the_engine() {
    let (client, server) = (end(Endpoint::builder().background(false)), end(Endpoint::builder()));
    connect(&client, &server);
    let ours = client.domain.register(Buffer::zeroed(1), Access::REMOTE_WRITE).unwrap();
    // Its work is flushed as it is posted, so the queue is never found empty.
    let closed = client.domain.queue_pair(&client.completions).unwrap();
    closed.abort();
    server.pair.post(Work::write(Buffer::from("x"), ours.span())).unwrap();
    let (start, mut byte) = (Instant::now(), [0]);
    while byte != *b"x" {
        assert!(start.elapsed() < PATIENCE / 4, "the peer's Write was never placed");
        closed.post(Work::send(())).unwrap();
        client.completions.poll().unwrap();
        ours.read_at(0, &mut byte);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_send_can_wait_for_ever_for_its_receive() {
    let (client, server) =
        (end(Endpoint::builder()), end(Endpoint::builder().receive_wait(Duration::MAX)));
    connect(&client, &server);
    let region = server.domain.register(Buffer::zeroed(1), Access::REMOTE_WRITE).unwrap();
    let batch = [Work::write(Buffer::from("x"), region.span()), Work::send(Buffer::from("early"))];
    client.pair.post_all(&mut batch.into()).unwrap();
    // The two share a segment, so the Send is held once the Write is in.
    while server.pair.info().unwrap().bytes_received == 0 {
        server.endpoint.progress();
    }
    server.pair.post_receive(0, Buffer::zeroed(8)).unwrap();
    assert_eq!(server.completions.wait(PATIENCE / 4).unwrap().byte_len(), 5);
}

#[test]
fn a_reset_that_loses_data_is_no_orderly_close() {
    let (client, socket) = end_and_socket(false);
    client.pair.disconnect();
    drop(socket);
    let error = client.pair.wait_closed(PATIENCE).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionLost);
}

#[test]
fn dropping_the_endpoint_waits_for_a_slow_reader_who_also_writes() {
    let (client, mut socket) = end_and_socket(false);
    let dropping = std::thread::spawn(move || drop(client));
    std::thread::sleep(Duration::from_millis(1500));
    socket.write_all(b"late").unwrap();
    let mut received = Vec::new();
    socket.read_to_end(&mut received).unwrap();
    assert!(received.len() > 100_000);
    drop(socket);
    dropping.join().unwrap();
}

#[test]
fn a_long_batch_goes_out_only_by_its_share_however_much_the_kernel_would_take() {
    let [client, server] = [(); 2].map(|()| end(Endpoint::builder().background(false)));
    connect(&client, &server);
    let region = server.domain.register(Buffer::zeroed(1024), Access::REMOTE_WRITE).unwrap();
    let write = |_| Work::write(Buffer::zeroed(1024), region.span()).signalled(false);
    let mut batch = (0..1000).map(write).collect();
    assert_eq!(client.pair.post_all(&mut batch).unwrap_err().kind(), ErrorKind::QueueFull);
    assert!(batch.len() > 400, "only {} are left", batch.len());
}

#[test]
fn dpdk_without_a_port_names_the_first_thing_that_is_missing() {
    let error = Endpoint::builder().transport(placewire::Transport::Dpdk).open().unwrap_err();
    let cure = if cfg!(feature = "dpdk") { "EAL arguments" } else { "the feature `dpdk`" };
    assert!(error.to_string().contains(cure), "{error}");
}

#[test]
fn draining_waits_for_a_queue_pair_that_is_still_closing() {
    let (End { endpoint, pair, .. }, mut socket) = end_and_socket(true);
    pair.disconnect();
    let (done, drained) = mpsc::channel();
    std::thread::spawn(move || {
        endpoint.drain();
        done.send(()).unwrap();
    });
    assert!(drained.recv_timeout(Duration::from_secs(1)).is_err(), "the peer has read nothing");
    assert!(io::copy(&mut socket, &mut io::sink()).unwrap() > 100_000);
    // The peer has everything, and need not close.
    drained.recv_timeout(PATIENCE / 4).unwrap();
}

#[test]
fn draining_does_not_wait_for_open_connections() {
    let (End { endpoint, pair: _pair, .. }, _socket) = end_and_socket(true);
    let (done, drained) = mpsc::channel();
    std::thread::spawn(move || {
        (0..1000).for_each(|_| endpoint.drain());
        done.send(()).unwrap();
    });
    drained.recv_timeout(PATIENCE / 4).unwrap();
}

#[test]
fn a_new_event_queue_hears_of_the_requests_that_wait() {
    let endpoint = end(Endpoint::builder()).endpoint;
    let listener = endpoint.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let first = endpoint.event_queue().unwrap();
    let mut peer = TcpStream::connect(listener.address()).unwrap();
    peer.write_all(b"MPA ID Req Frame\x40\x01\0\0").unwrap();
    assert_eq!(first.wait(PATIENCE / 4), Some(Event::Incoming(listener.id())));
    drop(first);
    assert_eq!(endpoint.event_queue().unwrap().poll(), Some(Event::Incoming(listener.id())));
}

#[test]
fn a_listener_is_announced_again_once_its_failure_is_taken() {
    let endpoint = end(Endpoint::builder()).endpoint;
    let listener = endpoint.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let events = endpoint.event_queue().unwrap();
    for _ in 0..2 {
        drop(TcpStream::connect(listener.address()).unwrap());
        assert_eq!(events.wait(PATIENCE / 4), Some(Event::Incoming(listener.id())));
        assert!(listener.take_failure().is_some());
    }
}

#[test]
fn a_shutdown_ends_a_write_that_is_blocked() {
    let listener = slow_listener();
    let endpoint = end(Endpoint::builder()).endpoint;
    let stream = Arc::new(endpoint.connect_stream(listener.local_addr().unwrap()).unwrap());
    let _peer = listener.accept().unwrap();
    let (done, failed) = mpsc::channel();
    let writer = Arc::clone(&stream);
    std::thread::spawn(move || done.send(io::copy(&mut io::repeat(0), &mut &*writer)));
    assert!(failed.recv_timeout(Duration::from_secs(1)).is_err());
    stream.shutdown();
    let outcome = failed.recv_timeout(PATIENCE / 4).unwrap();
    assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn every_duration_may_be_the_longest() {
    let never = Duration::MAX;
    let endpoint = Endpoint::builder().timeout(never).receive_wait(never).open().unwrap();
    let (domain, completions) =
        (endpoint.protection_domain(), endpoint.completion_queue(4).unwrap());
    let [client, server] = [(); 2].map(|()| domain.queue_pair(&completions).unwrap());
    let listener = endpoint.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let terms = placewire::Handshake::new().retry_refused(never).last_call(never);
    client.start_connect(listener.address(), terms.clone()).unwrap();
    listener.wait(never).unwrap().accept(&server, terms.send_first_after(never)).unwrap();
    client.post(Work::send(Buffer::from("x"))).unwrap();
    client.post(Work::read((), placewire::Span { stag: 1, offset: 0, len: 0 })).unwrap();
    completions.wait(never).unwrap().result().unwrap();
    server.post_receive(0, Buffer::zeroed(1)).unwrap();
    client.disconnect();
    client.wait_closed(never).unwrap().unwrap();
}

/// The call that hands the engine over and the drop wake the background thread only once between them.
#[test]
fn an_endpoint_closes_right_after_a_hand_over() {
    let (done, has_ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for _ in 0..200 {
            let completions = Endpoint::new().unwrap().completion_queue(1).unwrap();
            let start = std::time::Instant::now();
            while start.elapsed() < std::time::Duration::from_millis(1) {
                assert!(completions.poll().is_none());
            }
            assert!(completions.arm(placewire::Notify::Next));
        }
        done.send(())
    });
    has_ended.recv_timeout(std::time::Duration::from_secs(20)).expect("a drop hangs");
}
