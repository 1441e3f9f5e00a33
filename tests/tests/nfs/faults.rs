//! Clients and servers that misbehave, stall or die.

use std::io::Write;
use std::net::{IpAddr, Shutdown, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use lab::{PATIENCE, wait_until};
use placewire::{Endpoint, ErrorKind, Span, Transport};

use crate::rig::{
    CREDITS, ERROR, LINUX, Lists, MSG, NOMSG, Rig, call, err_chunk, read_record, reply, short,
    words, write_record,
};
use crate::{MIB, PORT, noise};

/// A stalled client's share, and room for the allocator. Unbounded, each test would take 128 MiB.
const MEMORY_BOUND: usize = 32 * MIB;

#[test]
fn a_malformed_header_gets_its_error_and_the_connection_carries_on() {
    let rig = Rig::new("");
    let (session, other) = (rig.connect(), rig.connect());
    let memory = rig.gateway.peak_memory();
    let (body, other_xid) = (call(1, 3, 7), session.source(&call(2, 3, 7)));
    let span = |len| Span { stag: 9, offset: 0, len };
    let reading = |reads: &[_], procedure, body: &[u8]| {
        Lists { reads, ..Lists::default() }.message(1, procedure, body)
    };
    let writing = |writes: &[&[Span]]| Lists { writes, ..Lists::default() }.message(1, MSG, &body);
    let raw = |rest: &[u32]| words(&[&[1, 1, 1], rest].concat());
    for (what, message) in [
        ("an unknown procedure", raw(&[5, 0, 0, 0])),
        ("RDMA_MSGP", raw(&[2, 0, 0, 0, 0, 0])),
        ("no call", raw(&[MSG, 0, 0, 0])),
        ("no chunk for a long call", raw(&[NOMSG, 0, 0, 0])),
        ("a bad boolean", [raw(&[MSG, 0, 2, 0]), body.clone()].concat()),
        ("a Read list that is cut short", raw(&[MSG, 1, 40, 9, 8])),
        ("a huge segment count", raw(&[MSG, 0, 1, u32::MAX, 9, 8, 0, 0])),
        ("a call that is cut short", short(1, &body[..30])),
        ("two XIDs", short(1, &call(2, 3, 0))),
        ("two XIDs in a long call", reading(&[(0, other_xid.span())], NOMSG, &[])),
        ("an inline call at position zero", reading(&[(0, span(8))], MSG, &body)),
        ("a long call with a body", reading(&[(0, span(40))], NOMSG, &body)),
        ("an odd position", reading(&[(38, span(8))], MSG, &body)),
        ("a position past the end", reading(&[(44, span(8))], MSG, &body)),
        ("chunks that overlap", reading(&[(32, span(8)), (36, span(8))], MSG, &body)),
        ("a byte too many", reading(&[(40, span(2 * MIB as u64 - 39))], MSG, &body)),
        ("256 GiB", reading(&[(40, span(u32::MAX.into())); 64], MSG, &body)),
        ("65 segments", writing(&[&[span(8); 65]])),
        ("17 Write chunks", writing(&[&[][..]; 17])),
        ("a segment that wraps", writing(&[&[Span { offset: u64::MAX - 3, ..span(8) }]])),
    ] {
        session.send(&message);
        assert_eq!(session.receive(), err_chunk(1), "for {what}");
        other.ping();
    }
    session.send(&words(&[1, 2, 1, MSG, 0, 0, 0]));
    assert_eq!(session.receive(), words(&[1, 2, CREDITS, ERROR, 1, 1, 1]));
    // Too short to trust, RDMA_DONE and RDMA_ERROR get no answer.
    for message in [vec![], raw(&[MSG, 0, 0]), raw(&[3, 0, 0, 0]), raw(&[ERROR, 1, 1, 1])] {
        session.send(&message);
    }
    session.ping();
    assert!(rig.gateway.peak_memory() < memory + 4 * MIB);
    assert_eq!(rig.gateway.stderr().matches("refused call").count(), 1, "{}", rig.gateway);
}

#[test]
fn a_client_that_breaks_the_transport_is_cut_off_alone() {
    let rig = Rig::new("");
    let other = rig.connect();

    let greedy = rig.connect();
    // Linux sends a few past its credits, in place of calls whose processes were killed.
    for xid in 0..2 * CREDITS {
        greedy.send(&short(xid, &call(xid, 3, 0)));
        assert_eq!(greedy.server_takes(), call(xid, 3, 0));
    }
    greedy.send(&short(999, &call(999, 3, 0)));
    greedy.expect_end();
    rig.gateway.wait_for_line("more than twice the calls that its 64 credits");

    let unregistered = [(40, Span { stag: 9, offset: 0, len: 8 })];
    let bad_stag =
        Lists { reads: &unregistered, ..Lists::default() }.message(1, MSG, &call(1, 3, 7));
    for message in [bad_stag, short(1, &[call(1, 3, 7), noise(4032)].concat())] {
        let session = rig.connect();
        session.send(&message);
        session.expect_end();
        assert!(session.serving(read_record).is_err(), "no part of the call reaches the server");
    }
    other.ping();
}

#[test]
fn one_host_cannot_take_the_places_of_all() {
    let rig = Rig::new("");
    let builder = Endpoint::builder().transport(Transport::Kernel).timeout(PATIENCE);
    let endpoint = rig.net.a.run(|| builder.open()).unwrap();
    let completions = endpoint.completion_queue(1).unwrap();
    let connect = |gateway: IpAddr| -> placewire::Result<_> {
        let queue_pair = endpoint.protection_domain().queue_pair(&completions)?;
        rig.net.a.run(|| queue_pair.connect((gateway, PORT).into(), LINUX))?;
        Ok((queue_pair, rig.server.as_ref().unwrap().accept().unwrap()))
    };
    let _held: Vec<_> = (0..128).map(|_| connect(rig.net.b.v4.into()).unwrap()).collect();
    let refusal = connect(rig.net.b.v4.into()).expect_err("a rejection");
    assert_eq!(refusal.kind(), ErrorKind::Rejected);
    rig.gateway.wait_for_line("its address has 128 connections");
    connect(rig.net.b.v6.into()).unwrap();
}

#[test]
fn a_stalled_server_holds_its_client_back_in_bounded_memory() {
    let rig = Rig::new("");
    let (session, other) = (rig.connect(), rig.connect());
    let (memory, data) = (rig.gateway.peak_memory(), noise(2 * MIB - 40));
    let source = session.source(&data);
    let lists = Lists { reads: &[(40, source.span())], ..Lists::default() };
    (0..CREDITS).for_each(|xid| session.send(&lists.message(xid, MSG, &call(xid, 3, 7))));
    let fetched = || session.queue_pair.info().unwrap().bytes_sent;
    until_still(|| session.serving(|_| (0..20).for_each(|_| other.ping())), fetched);
    for xid in 0..CREDITS {
        assert!(session.server_takes() == [&call(xid, 3, 7), &data[..]].concat());
    }
    assert!(
        rig.gateway.peak_memory() < memory + MEMORY_BOUND,
        "{memory} to {}",
        rig.gateway.peak_memory()
    );
}

#[test]
fn a_stalled_client_holds_its_server_back_in_bounded_memory() {
    let rig = Rig::new("--timeout 60");
    let (session, other) = (rig.connect_with(&[]).unwrap(), rig.connect());
    let (memory, data, sink) =
        (rig.gateway.peak_memory(), noise(2 * MIB - 24), session.sink(2 * MIB));
    let lists = Lists { reply: Some(&[sink.span()]), ..Lists::default() };
    for xid in 0..CREDITS {
        session.send(&lists.message(xid, MSG, &call(xid, 3, 16)));
        session.server_takes();
    }
    let answered = AtomicU32::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for xid in 0..CREDITS {
                write_record(&session.server, &reply(xid, &[&data])).unwrap();
                answered.fetch_add(1, Ordering::Relaxed);
            }
        });
        let answered = || answered.load(Ordering::Relaxed).into();
        until_still(|| (0..20).for_each(|_| other.ping()), answered);
        (0..CREDITS).for_each(|xid| assert_eq!(session.receive(), lists.message(xid, NOMSG, &[])));
    });
    assert!(sink.deregister()[..] == reply(CREDITS - 1, &[&data]));
    assert!(
        rig.gateway.peak_memory() < memory + MEMORY_BOUND,
        "{memory} to {}",
        rig.gateway.peak_memory()
    );
}

/// Repeats `work` until `progress` has started, and then stayed as it was several times.
fn until_still(work: impl Fn(), progress: impl Fn() -> u64) {
    let (mut last, mut still) = (0, 0);
    wait_until("the stall", || {
        work();
        let now = progress();
        (last, still) = (now, if now == last && now > 0 { still + 1 } else { 0 });
        still == 5
    });
}

#[test]
fn a_server_that_dies_in_a_reply_gives_no_data_and_clients_are_rejected_until_it_is_back() {
    let mut rig = Rig::new("");
    let session = rig.connect();
    let sink = session.sink(8192);
    let lists = Lists { writes: &[&[sink.span()]], ..Lists::default() };
    session.send(&lists.message(1, MSG, &call(1, 3, 6)));
    session.server_takes();
    let answer = reply(1, &[&words(&[0, 0, 8192, 0, 8192]), &noise(8192)]);
    let record = [words(&[1 << 31 | answer.len() as u32]), answer].concat();
    (&session.server).write_all(&record[..record.len() - 1]).unwrap();
    session.server.shutdown(Shutdown::Both).unwrap();
    session.expect_end();
    assert!(sink.deregister()[..] == [0xee; 8192]);
    rig.gateway.wait_for_line("the NFS server closed its connection");

    rig.server = None;
    // A process that another test is starting may hold the listening socket for a moment.
    wait_until("the server's end", || rig.net.b.sh("ss -Hltn sport = 2049").is_empty());
    let error = rig.connect_with(&LINUX).err().expect("a rejection");
    assert_eq!(error.kind(), ErrorKind::Rejected);
    rig.gateway.wait_for_line("cannot reach the NFS server 127.0.0.1:2049: Connection refused");

    rig.server = Some(rig.net.b.run(|| TcpListener::bind("[::]:2049")).unwrap());
    let session = rig.connect();
    session.ping();
    session.server_sends(b"this is not RPC");
    session.expect_end();
    rig.gateway.wait_for_line("not RPC");
}
