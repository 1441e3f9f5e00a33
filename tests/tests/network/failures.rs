//! A peer or a link that fails in the middle of a transfer.

use std::thread;
use std::time::{Duration, Instant};

use lab::{Bridge, Link, PATIENCE, Process, Signal, alone, play, role};
use placewire::{Access, Buffer, ErrorKind, Span, Transport, Work};
use rustix::time::{ClockId, clock_gettime};

use crate::common::*;

const TIMEOUT: Duration = Duration::from_secs(3);
/// What a busy test machine may add to it.
const SLACK: Duration = Duration::from_secs(4);
const LEN: usize = MIB;
const DEPTH: u64 = 8;
const RECEIVE: u64 = u64::MAX;

on_each_transport!(
    a_killed_peer,
    a_peer_frozen_during_writes,
    a_peer_frozen_during_reads,
    a_link_taken_down,
    a_link_without_carrier,
    a_deleted_link,
    an_outage_of_two_seconds_is_ridden_out,
);

type Operation = fn(Buffer, Span) -> Work;
const WRITE: Operation = |buffer, span| Work::write(buffer, span);
const READ: Operation = |buffer, span| Work::read(buffer, span);

fn serve(transport: Transport) {
    let endpoint = builder(transport).open().unwrap();
    let (domain, completions) = (endpoint.protection_domain(), endpoint.completion_queue(1));
    let pair = domain.queue_pair(&completions.unwrap()).unwrap();
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let region = domain.register(Buffer::zeroed(LEN), rights).unwrap();
    let listener = endpoint.listen("192.0.2.2:7174".parse().unwrap()).unwrap();
    println!("listening");
    listener.wait(PATIENCE).unwrap().accept(&pair, region.span().to_bytes()).unwrap();
    thread::sleep(2 * PATIENCE);
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// Keeps work in flight until `fault` ends the connection with one of the `expected` errors.
fn suffer(
    (near, far): (Transport, Transport),
    operation: Operation,
    expected: &[ErrorKind],
    fault: impl FnOnce(&Bridge, &Process),
) {
    if role().is_some() {
        return serve(far);
    }
    // Alone, so that all the processor time is this endpoint's.
    alone(|| {
        let net = Bridge::new(Link::default());
        // A frozen program's host takes bytes until its buffer is full, at times a few for each probe.
        net.b.sysctl("net/ipv4/tcp_rmem", "4096 65536 65536");
        let peer = play(&net.b, "peer").spawn();
        peer.wait_for_line("listening");
        let side = Side::with(&net.a, builder(near).timeout(TIMEOUT));
        let client = side.end();
        let info = side.dial(&client, (net.b.v4, 7174).into());
        let target = Span::from_bytes(&info.private_data).unwrap();
        client.post_receive(RECEIVE, Buffer::zeroed(1)).unwrap();
        let post = |buffer, id| client.post(operation(buffer, target).id(id)).unwrap();
        (0..DEPTH).for_each(|id| post(Buffer::zeroed(LEN), id));
        (DEPTH..2 * DEPTH).for_each(|id| post(client.next_buffer(), id));

        fault(&net, &peer);
        let (start, used) = (Instant::now(), processor_time());
        let (mut due, mut posted, mut receive_came) = (DEPTH, 2 * DEPTH, false);
        while due < posted || !receive_came {
            let completion = client.completions.wait(TIMEOUT + SLACK).expect("an error in time");
            let (id, result) = (completion.id(), completion.result());
            let buffer = completion.into_buffers().next().expect("its buffer");
            match result {
                Ok(()) => post(buffer, std::mem::replace(&mut posted, id + DEPTH + 1)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Flushed, "{error}"),
            }
            if id == RECEIVE {
                receive_came = true;
            } else {
                assert_eq!(id, due);
                due += 1;
            }
        }
        let (time, error) = (start.elapsed(), client.error().expect("the cause"));
        assert!(expected.contains(&error.kind()), "{error:?}");
        assert!(time < TIMEOUT + SLACK, "{error:?} after {time:?}");

        assert!(client.completions.wait(Duration::from_millis(500)).is_none());
        let used = processor_time() - used;
        assert!(used < Duration::from_millis(250), "a busy loop took {used:?}");
        assert_eq!(side.endpoint.counters().connections, 0);
        eprintln!("{near} to {far}: after {time:.1?}, with {used:.0?} of processor time: {error}");
    });
}

fn a_killed_peer(transport: Transport) {
    let kill = |_: &Bridge, peer: &Process| peer.signal(Signal::KILL);
    suffer((transport, transport), WRITE, &[ErrorKind::ConnectionLost], kill);
}

fn freeze(transports: (Transport, Transport), operation: Operation) {
    suffer(transports, operation, &[ErrorKind::TimedOut], |_, peer| peer.freeze());
}

fn a_peer_frozen_during_writes(transport: Transport) {
    freeze((transport, transport), WRITE);
}

/// Over kernel TCP the frozen peer's host goes on acknowledging, so TCP sees nothing wrong.
fn a_peer_frozen_during_reads(transport: Transport) {
    freeze((transport, transport), READ);
}

#[test]
fn a_frozen_kernel_peer_whose_host_answers_window_probes() {
    freeze((Transport::Xdp, Transport::Kernel), WRITE);
}

fn lose_link(transport: Transport, operation: Operation, fault: impl FnOnce(&Bridge) -> String) {
    let expected = [ErrorKind::Unreachable, ErrorKind::TimedOut];
    let expected = if transport != Transport::Kernel { &expected[..1] } else { &expected };
    suffer((transport, transport), operation, expected, |net, _| drop(fault(net)));
}

fn a_link_taken_down(transport: Transport) {
    lose_link(transport, WRITE, |net| net.a.ip("link set eth0 down"));
}

fn a_link_without_carrier(transport: Transport) {
    lose_link(transport, READ, |net| net.switch.ip("link set port1 down"));
}

fn a_deleted_link(transport: Transport) {
    lose_link(transport, WRITE, |net| net.a.ip("link delete eth0"));
}

fn an_outage_of_two_seconds_is_ridden_out(transport: Transport) {
    let net = Bridge::new(Link::default());
    let settings = || placewire::Endpoint::builder().transport(transport);
    let (a, b) = (Side::with(&net.a, settings()), Side::with(&net.b, settings()));
    let (client, _server) = a.connect(&b, net.b.v4);
    let region = b.share(Buffer::zeroed(LEN));
    thread::scope(|scope| {
        let outages = scope.spawn(|| {
            net.cut();
            thread::sleep(Duration::from_secs(2));
            net.heal();
            let moved = || client.info().unwrap().bytes_received;
            let before = moved();
            lab::wait_until("the transfer to resume", || moved() > before + LEN as u64);
            net.a.ip("link set eth0 down");
            thread::sleep(Duration::from_secs(2));
            net.a.ip("link set eth0 up");
        });
        let rounds = (0..).take_while(|_| !outages.is_finished());
        rounds.for_each(|round| client.write_and_read_back(region.span(), round));
    });
    client.write_and_read_back(region.span(), 7);
}
