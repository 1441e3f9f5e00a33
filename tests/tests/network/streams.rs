//! The stream API against an ordinary kernel socket.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use lab::{Bridge, Host, Link, PATIENCE, Pair, Routed};
use placewire::{Stream, Transport};

use crate::common::*;

pub fn produce(mut to: impl Write, len: usize, piece: usize) {
    let mut bytes = vec![0; piece];
    for at in (0..len).step_by(piece) {
        let bytes = &mut bytes[..piece.min(len - at)];
        fill(at, bytes);
        to.write_all(bytes).unwrap();
    }
}

/// Reads to the end of the stream, which has to come after `len` bytes.
pub fn consume(mut from: impl Read, len: usize) {
    let (mut bytes, mut at) = (vec![0; 100_000], 0);
    loop {
        let count = match from.read(&mut bytes) {
            // A socket with a timeout fails its read at any signal, even an ignored SIGCHLD.
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome.unwrap(),
        };
        if count == 0 {
            return assert_eq!(at, len);
        }
        check(at, &bytes[..count]);
        at += count;
    }
}

fn with_patience(mut ours: Stream, theirs: TcpStream) -> (Stream, TcpStream) {
    assert_eq!(ours.transport().transport(), Transport::Xdp);
    ours.set_timeout(PATIENCE);
    theirs.set_read_timeout(Some(PATIENCE)).unwrap();
    theirs.set_write_timeout(Some(PATIENCE)).unwrap();
    (ours, theirs)
}

pub fn connect_to_kernel(side: &Side, peer: &Host, ip: impl Into<IpAddr>) -> (Stream, TcpStream) {
    let address = SocketAddr::new(ip.into(), 0);
    let listener = peer.run(|| TcpListener::bind(address)).unwrap();
    let ours = side.host.run(|| side.endpoint.connect_stream(listener.local_addr().unwrap()));
    with_patience(ours.unwrap(), listener.accept().unwrap().0)
}

fn accept_from_kernel(side: &Side, peer: &Host, ip: impl Into<IpAddr>) -> (Stream, TcpStream) {
    let address = SocketAddr::new(ip.into(), 0);
    let listener = side.host.run(|| side.endpoint.listen_stream(address)).unwrap();
    let theirs = peer.run(|| TcpStream::connect_timeout(&listener.address(), PATIENCE)).unwrap();
    with_patience(listener.accept(PATIENCE).expect("a connection"), theirs)
}

/// Moves `len` bytes each way at once, and closes each direction by itself.
fn exchange(name: &str, side: &Side, (ours, theirs): (Stream, TcpStream), len: usize) {
    let start = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| consume(&ours, len));
        scope.spawn(|| consume(&theirs, len));
        scope.spawn(|| {
            produce(&theirs, len, 100_000);
            theirs.shutdown(Shutdown::Write).unwrap();
        });
        produce(&ours, len, 100_000);
        ours.shutdown();
    });
    let counters = side.endpoint.counters();
    assert_eq!(counters.bad_checksums, 0);
    let (size, time) = (len / MIB, start.elapsed());
    let (again, sent) = (counters.retransmissions, counters.frames_sent);
    eprintln!("{name}: {size} MiB each way in {time:.1?}; {again} of {sent} frames sent again");
}

#[test]
fn one_gibibyte_goes_each_way() {
    let net = Pair::new(Link::default());
    let side = Side::new(&net.a, Transport::Xdp);
    exchange("one link", &side, connect_to_kernel(&side, &net.b, net.b.v4), GIB);
}

#[test]
fn a_router_with_a_smaller_next_hop_is_crossed() {
    let net = Routed::new(Link::default());
    net.narrow(1300);
    let (side, len) = (Side::new(&net.a, Transport::Xdp), scaled(32 * MIB, GIB));
    exchange("narrow router, IPv4", &side, connect_to_kernel(&side, &net.b, net.b.v4), len);
    exchange("narrow router, IPv6", &side, accept_from_kernel(&side, &net.b, net.a.v6), len);
}

#[test]
fn a_delay_of_20_ms_is_crossed() {
    let net = Bridge::delayed(Link::default(), Duration::from_millis(10));
    let (side, len) = (Side::new(&net.a, Transport::Xdp), scaled(64 * MIB, GIB));
    exchange("20 ms round trip", &side, accept_from_kernel(&side, &net.b, net.a.v4), len);
}

#[test]
fn a_loss_of_one_frame_in_a_hundred_is_repaired() {
    let net = Bridge::new(Link::default().offloads_off());
    net.lose_percent(1.0);
    let (side, len) = (Side::new(&net.a, Transport::Xdp), scaled(16 * MIB, GIB));
    exchange("1% loss", &side, connect_to_kernel(&side, &net.b, net.b.v6), len);
    assert!(side.endpoint.counters().retransmissions > 0);
}
