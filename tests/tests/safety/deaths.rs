//! A process that dies loses no work that had completed, and its peer learns at once.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::thread;

use lab::{Bridge, Host, Link, PATIENCE, Pair, Signal, play, role};
use placewire::{Buffer, Operation, Span, Transport, Work};

use crate::common::*;
use crate::hosts::stateful_firewall;

const WAYS: [&str; 4] = ["kill", "terminate", "abort", "exec"];
const MESSAGES: usize = 64;
const LEN: usize = 8 * KIB;

fn die(way: &str) -> ! {
    let raise = |signal| rustix::process::kill_process(rustix::process::getpid(), signal).unwrap();
    match way {
        "kill" => raise(Signal::KILL),
        "terminate" => raise(Signal::TERM),
        "abort" => std::process::abort(),
        _ => panic!("{}", std::process::Command::new("sleep").arg("600").exec()),
    }
    loop {
        thread::park();
    }
}

fn send_and_die(transport: Transport, way: &str, server: SocketAddr) {
    let side = Side::new(&Host::current(), transport);
    let end = side.end();
    side.dial(&end, server);
    assert_eq!(end.transport() == Transport::Kernel, transport == Transport::Kernel);
    (0..MESSAGES).for_each(|number| end.post(Work::send(patterned(number, LEN))).unwrap());
    (0..MESSAGES).for_each(|_| drop(end.next()));
    die(way);
}

/// The receiver takes its time, and answers. An answer makes the kernel reset a dead socket.
fn lose_nothing(transport: Transport, loss: f64) {
    if let Some(role) = role() {
        let (way, server) = role.split_once(' ').unwrap();
        return send_and_die(transport, way, server.parse().unwrap());
    }
    let net = Bridge::new(Link::default());
    net.lose_percent(loss);
    let side = Side::new(&net.b, transport);
    let listener = side.listen(net.b.v4);
    for (run, way) in (0..scaled(5, 200)).flat_map(|run| WAYS.map(|way| (run, way))) {
        let _sender = play(&net.a, &format!("{way} {}", listener.address())).spawn();
        let end = side.end();
        end.accept(&listener);
        for number in 0..MESSAGES {
            end.post_receive(0, Buffer::zeroed(LEN)).unwrap();
            let mut completions = std::iter::from_fn(|| end.completions.wait(PATIENCE));
            let received = completions.find(|it| it.operation() == Operation::Receive).unwrap();
            assert!(received.result().is_ok(), "run {run}, {way}, Send {number}: {received:?}");
            check(number, &received.into_buffers().next().unwrap());
            end.post(Work::write((), Span { stag: 1, offset: 0, len: 0 })).unwrap();
        }
    }
    assert_eq!(net.dropped() > 0, loss > 0.0);
}

macro_rules! lose_nothing {
    ($($name:ident: $transport:ident, $loss:literal;)*) => {$(
        #[test]
        fn $name() {
            lose_nothing(Transport::$transport, $loss);
        }
    )*};
}

lose_nothing! {
    completed_sends_arrive_over_auto: Auto, 0.0;
    completed_sends_arrive_over_auto_with_loss: Auto, 5.0;
    completed_sends_arrive_over_xdp: Xdp, 0.0;
    completed_sends_arrive_over_xdp_with_loss: Xdp, 5.0;
    completed_sends_arrive_over_kernel: Kernel, 0.0;
    completed_sends_arrive_over_kernel_with_loss: Kernel, 5.0;
}

/// Far enough for the numbers of the handshake to be outside every window.
const STREAM_LEN: usize = 20 * MIB;

fn exchange_and_die(way: &str, address: SocketAddr, listens: bool) {
    let endpoint = builder(Transport::Auto).open().unwrap();
    let mut stream = if listens {
        let listener = endpoint.listen_stream(address).unwrap();
        println!("listening");
        listener.accept(PATIENCE).unwrap()
    } else {
        endpoint.connect_stream(address).unwrap()
    };
    assert_eq!(stream.transport().transport(), Transport::Packet);
    stream.read_exact(&mut vec![0; STREAM_LEN]).unwrap();
    stream.write_all(&vec![0; STREAM_LEN]).and_then(|()| stream.flush()).unwrap();
    die(way);
}

/// The peer is a socket that sends nothing more, and the firewall would drop it if it did.
#[test]
fn the_peer_of_a_dead_process_gets_a_reset_unasked() {
    if let Some(role) = role() {
        let [way, address, listens] = role.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        return exchange_and_die(way, address.parse().unwrap(), listens == "true");
    }
    let net = Pair::new(Link::default());
    stateful_firewall(&net.a);
    for (number, way) in WAYS.into_iter().enumerate() {
        let listens = number % 2 == 0;
        let node = if listens { &net.a } else { &net.b };
        let address: SocketAddr =
            if number < 2 { (node.v4, 7174).into() } else { (node.v6, 7174).into() };
        let listener = (!listens).then(|| net.b.run(|| TcpListener::bind(address)).unwrap());
        let process = play(&net.a, &format!("{way} {address} {listens}")).spawn();
        let mut peer = match listener {
            Some(listener) => listener.accept().unwrap().0,
            None => {
                process.wait_for_line("listening");
                net.b.run(|| TcpStream::connect(address)).unwrap()
            }
        };
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.write_all(&vec![0; STREAM_LEN]).unwrap();
        peer.read_exact(&mut vec![0; STREAM_LEN]).unwrap();
        assert_eq!(peer.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset, "{way}");
    }
}
