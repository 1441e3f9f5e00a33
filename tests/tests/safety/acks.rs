//! Work completes on the peer's ACK, and that costs no delayed one.

use std::thread;
use std::time::{Duration, Instant};

use lab::peer::{Carrier, Peer, Segment, Startup};
use lab::{Bridge, Host, Link};
use placewire::{Buffer, Transport, Work};

use crate::common::*;

on_each_transport!(
    work_completes_only_once_the_peer_has_it,
    linux_is_not_left_to_delay_its_acks,
    placewire_on_linux_delays_no_ack,
    linux_may_close_right_after_the_last_send,
);

const TURNS: u32 = 100;
/// Linux delays an ACK by 40 ms, and a busy test machine may hold a few turns up for as long.
const BY_CHANCE: u64 = TURNS as u64 / 5;

fn work_completes_only_once_the_peer_has_it(transport: Transport) {
    let net = Bridge::new(Link::default());
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
    let (client, server) = a.connect(&b, net.b.v4);
    let region = b.share(Buffer::zeroed(5));
    server.post_receive(0, Buffer::zeroed(5)).unwrap();
    net.cut();
    client.post(Work::send(Buffer::from("hello"))).unwrap();
    client.post(Work::write(Buffer::from("world"), region.span())).unwrap();
    assert!(client.completions.wait(Duration::from_millis(300)).is_none());
    net.heal();
    drop([client.next(), client.next()]);
}

/// As Open MPI's Sends do.
#[test]
fn work_that_need_only_be_sent_completes_with_no_ack_and_still_arrives() {
    let net = Bridge::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Auto), Side::new(&net.b, Transport::Auto));
    let (client, server) = (a.end(), b.end());
    client.complete_once_sent();
    a.join(&client, &b.listen(net.b.v4), &server);
    server.post_receive(0, Buffer::zeroed(64)).unwrap();
    net.cut();
    client.run_for_buffer(Work::send(patterned(0, 64))).fill(0);
    net.heal();
    check(0, &server.next_buffer());
}

fn delayed_acks(host: &Host) -> u64 {
    let counts = host.sh("nstat -asz TcpExtDelayedACKs");
    counts.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// The peer keeps Linux in the mood of a dialogue, in which it holds each ACK for a reply.
fn linux_is_not_left_to_delay_its_acks(transport: Transport) {
    let net = Bridge::delayed(Link::default(), Duration::from_millis(1));
    let side = Side::new(&net.a, transport);
    let (listener, end) = (side.listen(net.a.v4), side.end());
    let mut peer = Peer::connect(&net.b, listener.address());
    peer.send_startup(&Startup::request().enhanced(1, 1));
    end.accept(&listener);
    let _ = peer.recv_startup();
    peer.send(Segment::write(1, 0, b""));
    let socket = peer.socket().try_clone().unwrap();
    let reader = thread::spawn(move || {
        let is_send = |segment: &Segment| !segment.payload.is_empty();
        let segments = std::iter::repeat_with(|| peer.recv());
        assert_eq!(segments.filter(is_send).take(TURNS as usize).count(), TURNS as usize);
        peer
    });
    let start = Instant::now();
    for _ in 0..TURNS {
        socket2::SockRef::from(&socket).set_tcp_quickack(false).unwrap();
        end.run(Work::send(Buffer::zeroed(64)));
    }
    eprintln!("{transport} to Linux: {:.2?} a turn, with 2 ms of delay", start.elapsed() / TURNS);
    let _peer = reader.join().unwrap();
    assert!(delayed_acks(&net.b) < BY_CHANCE, "{}", delayed_acks(&net.b));
}

/// A reply puts Linux in that mood, and the Send after it gets none.
fn placewire_on_linux_delays_no_ack(transport: Transport) {
    let net = Bridge::delayed(Link::default(), Duration::from_millis(1));
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, Transport::Kernel));
    let (client, server) = a.connect(&b, net.b.v4);
    let (region, mut time) = (b.share(Buffer::zeroed(64)), Duration::ZERO);
    for _ in 0..TURNS {
        client.run(Work::read(Buffer::zeroed(64), region.span()));
        server.post_receive(0, Buffer::zeroed(64)).unwrap();
        let start = Instant::now();
        client.run(Work::send(Buffer::zeroed(64)));
        time += start.elapsed();
    }
    eprintln!("{transport} to kernel: {:.2?} a turn, with 2 ms of delay", time / TURNS);
    assert!(delayed_acks(&net.b) < BY_CHANCE, "{}", delayed_acks(&net.b));
}

/// siw stops reading before it closes. Any byte that came meanwhile would turn its close into a reset.
fn linux_may_close_right_after_the_last_send(transport: Transport) {
    let net = Bridge::new(Link::default());
    let side = Side::new(&net.a, transport);
    let (listener, end) = (side.listen(net.a.v4), side.end());
    let mut peer = Peer::connect(&net.b, listener.address());
    peer.send_startup(&Startup::request().enhanced(1, 1));
    end.accept(&listener);
    let _ = peer.recv_startup();
    end.post_receive(0, Buffer::zeroed(5)).unwrap();
    peer.send(Segment::send(1, b"hello"));
    end.next();
    socket2::SockRef::from(peer.socket()).set_tcp_quickack(false).unwrap();
    end.post(Work::send(Buffer::zeroed(64))).unwrap();
    assert_eq!(peer.recv().payload.len(), 64);
    thread::sleep(Duration::from_millis(20));
    drop(peer);
    end.next();
    end.closed();
}
