//! A Send that waits for a receive, and a peer that waits in a debugger.

use std::thread;
use std::time::Duration;

use lab::{Link, Pair, Signal, placewire};
use placewire::{Buffer, Endpoint, ErrorKind, QueuePairOptions, Transport, Work};

use crate::common::*;

on_each_transport!(
    sends_outlast_their_senders_close_until_the_receiver_closes_too,
    a_shared_receive_queue_gets_them_too,
    an_early_send_holds_up_no_answer_and_keeps_its_order,
);

fn sides(transport: Transport) -> (Pair, Side, Side) {
    let net = Pair::new(Link::default());
    let settings = || Endpoint::builder().transport(transport).timeout(lab::PATIENCE);
    let (a, b) = (Side::with(&net.a, settings()), Side::with(&net.b, settings()));
    (net, a, b)
}

fn send_three_and_close(client: &End, server: &End) {
    (0..3).for_each(|number| drop(client.run(Work::send(patterned(number, 5000)))));
    client.disconnect();
    server.closed();
    client.closed();
}

fn sends_outlast_their_senders_close_until_the_receiver_closes_too(transport: Transport) {
    let (net, a, b) = sides(transport);
    let (client, server) = a.connect(&b, net.b.v4);
    send_three_and_close(&client, &server);
    for number in 0..2 {
        server.post_receive(0, Buffer::zeroed(5000)).unwrap();
        check(number, &server.next_buffer());
    }
    server.disconnect();
    server.post_receive(0, Buffer::zeroed(5000)).unwrap();
    let flushed = server.completions.poll().unwrap();
    assert_eq!(flushed.result().unwrap_err().kind(), ErrorKind::Flushed);
}

fn a_shared_receive_queue_gets_them_too(transport: Transport) {
    let (net, a, b) = sides(transport);
    let (shared, client) = (b.domain.shared_receive_queue(4).unwrap(), a.end());
    let server = b.end_with(|options: QueuePairOptions| options.shared_receives(&shared));
    a.join(&client, &b.listen(net.b.v4), &server);
    send_three_and_close(&client, &server);
    for number in 0..3 {
        shared.post_receive(0, Buffer::zeroed(5000)).unwrap();
        check(number, &server.next_buffer());
    }
}

/// More is ahead of the answer than the TCP buffers hold.
fn an_early_send_holds_up_no_answer_and_keeps_its_order(transport: Transport) {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
    let (client, server) = a.connect(&b, net.b.v4);
    let (source, flag) = (a.share(patterned(7, KIB)), b.share(Buffer::zeroed(1)));
    client.post(Work::send(patterned(0, 10 * MIB))).unwrap();
    client.post(Work::write(Buffer::from("!"), flag.span())).unwrap();
    client.post(Work::send(patterned(1, KIB))).unwrap();
    let flag = || {
        let mut byte = [0];
        flag.read_at(0, &mut byte);
        byte
    };
    for _ in 0..2 {
        check(7, &server.run_for_buffer(Work::read(Buffer::zeroed(KIB), source.span())));
        server.run(Work::fetch_add((), source.span(), 0));
    }
    assert_eq!(flag(), [0]);
    for (number, len) in [10 * MIB, KIB].into_iter().enumerate() {
        server.post_receive(0, Buffer::zeroed(len)).unwrap();
        check(number, &server.next_buffer());
    }
    assert_eq!(&flag(), b"!");
}

/// Stops the server of a running `rping` for longer than the default timeout.
fn stop_a_verbs_program(options: &str) -> (lab::Process, lab::Process, Pair) {
    let net = Pair::new(Link::default());
    let start = |node: &lab::Node, words: &str| {
        let run = format!("run {options} -- stdbuf -oL rping -a 192.0.2.2 {words}");
        node.command(placewire()).words(&run).spawn()
    };
    let server = start(&net.b, "-s -d");
    server.wait_for_line("rdma_listen");
    let client = start(&net.a, "-c -v -V");
    client.wait_for_line("ping data");
    let children = format!("/proc/{0}/task/{0}/children", server.id());
    let rping: i32 = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    let signal = |signal| {
        rustix::process::kill_process(rustix::process::Pid::from_raw(rping).unwrap(), signal)
            .unwrap();
    };
    signal(Signal::STOP);
    thread::sleep(Duration::from_secs(14));
    signal(Signal::CONT);
    (client, server, net)
}

fn waits_for_a_stopped_peer(options: &str) {
    let (client, _server, _net) = stop_a_verbs_program(options);
    let before = client.stdout().len();
    lab::wait_until("the pings to go on", || {
        assert!(client.is_running(), "{}", client.stderr());
        client.stdout().len() > before + 10_000
    });
}

#[test]
fn a_verbs_program_waits_for_a_stopped_peer_over_auto() {
    waits_for_a_stopped_peer("");
}

#[test]
fn a_verbs_program_waits_for_a_stopped_peer_over_kernel() {
    waits_for_a_stopped_peer("--transport kernel");
}

#[test]
fn unless_it_was_given_a_timeout() {
    let (client, _server, _net) = stop_a_verbs_program("--timeout 3");
    client.wait_for_line("timed out");
}
