//! Faults that users of other RDMA software have met, with the library at both ends.

use std::sync::Barrier;
use std::time::Duration;

use lab::{Bridge, Link, Pair};
use placewire::{
    Access, Buffer, EndpointBuilder, ErrorKind, Grant, Handshake, Operation, Span, Transport, Work,
};

use crate::rig::*;

/// Connects a new queue pair of `client` to one of `server`.
fn connect(client: &Station, server: &Station, terms: Handshake) -> (Ours, Ours) {
    let (near, far) = (client.pair(), server.pair());
    near.start_connect(server.address(), terms.clone()).unwrap();
    server.next_request().accept(&far, terms).unwrap();
    near.wait_connected().unwrap();
    (near, far)
}

fn stations(settings: EndpointBuilder) -> (Rig, Station) {
    let rig = Rig::with(settings.clone());
    let other = Station::new(&rig.net.b, settings);
    (rig, other)
}

fn assert_passes_a_send(from: &Ours, to: &Ours) {
    to.offer(1, 8);
    from.submit(Work::send(Buffer::from("text")).signalled(false));
    assert_eq!(to.received(1), b"text");
}

#[test]
fn both_ends_read_16_mib_from_each_other_with_an_ord_of_1_and_small_buffers() {
    const LEN: usize = 16 << 20;
    let (rig, other) = stations(settings().tcp_buffer(64 << 10));
    let (near, far) = connect(&rig, &other, Handshake::new().read_depths(1, 1));
    let regions = [&other, &*rig].map(|station| station.region(LEN, Access::REMOTE_READ));
    for (ours, source) in [&near, &far].into_iter().zip(&regions) {
        source.write_at(0, &pattern(LEN));
        (1..=2).for_each(|id| ours.submit(Work::read(Buffer::zeroed(LEN), source.span()).id(id)));
    }
    for (ours, id) in [(&near, 1), (&far, 1), (&near, 2), (&far, 2)] {
        assert!(ours.done(id, Operation::Read).into_buffers().next().unwrap()[..] == pattern(LEN));
    }
}

#[test]
fn an_endpoint_reaches_itself_and_another_on_its_host_by_kernel_tcp() {
    let rig = Rig::new();
    let neighbour = Station::new(&rig.net.a, settings().transport(Transport::Auto));
    for (client, server) in [(&*rig, &*rig), (&neighbour, &*rig), (&*rig, &neighbour)] {
        let (near, far) = connect(client, server, Handshake::new());
        assert_passes_a_send(&near, &far);
        assert_passes_a_send(&far, &near);
        assert_eq!(far.info().unwrap().transport.transport(), Transport::Kernel);
    }
}

#[test]
fn sends_beyond_the_posted_receives_wait_for_more() {
    let (rig, other) = stations(settings());
    let (near, far) = connect(&rig, &other, Handshake::new());
    (0..16).for_each(|id| far.offer(id, 1));
    (0..128).for_each(|id| near.submit(Work::send(Buffer::from(vec![id]))));
    (0..128).for_each(|_| _ = near.done(0, Operation::Send));
    for id in 0..128 {
        assert_eq!(far.received(id), [id as u8]);
        far.offer(id + 16, 1);
    }
}

#[test]
fn sends_that_never_get_a_receive_fail_with_that_cause_at_both_ends() {
    let (rig, other) = stations(settings().receive_wait(Duration::from_millis(200)));
    let (near, far) = connect(&rig, &other, Handshake::new());
    (0..16).for_each(|id| far.offer(id, 1));
    (0..128).for_each(|id| near.submit(Work::send(Buffer::from(vec![id]))));
    let words = ["no receive", "Send", "message 17"];
    assert_says(&far.closed().unwrap_err(), ErrorKind::TerminateSent, &words);
    assert_says(&near.closed().unwrap_err(), ErrorKind::TerminateReceived, &words);
    (0..16).for_each(|id| assert_eq!(far.received(id), [id as u8]));
}

#[test]
fn both_ends_name_the_operation_stag_and_range_at_fault() {
    let (rig, other) = stations(settings());
    let region = other.region(64, Grant::new(Access::REMOTE_WRITE).base(0x1000));
    let target = Span { offset: 0x1030, len: 24, ..region.span() };
    let stag = format!("STag {:#x}", target.stag);
    for (work, cause, operation) in [
        (Work::write(Buffer::zeroed(24), target), "out of bounds", "Write"),
        (Work::read(Buffer::zeroed(24), target), "rights", "Read"),
    ] {
        let (near, far) = connect(&rig, &other, Handshake::new());
        near.submit(work);
        let words = [cause, operation, "24 bytes", &stag, "0x1030"];
        assert_says(&far.closed().unwrap_err(), ErrorKind::TerminateSent, &words);
        assert_says(&near.closed().unwrap_err(), ErrorKind::TerminateReceived, &words);
    }

    // A Terminate does not quote an atomic's body, so each end has to remember it.
    let (near, far) = connect(&rig, &other, Handshake::new());
    near.submit(Work::fetch_add((), target, 1).id(1));
    let words = ["rights", "Atomic", &stag, "0x1030"];
    assert_says(&far.closed().unwrap_err(), ErrorKind::TerminateSent, &words);
    assert_says(&near.failed(1), ErrorKind::TerminateReceived, &words);
}

#[test]
fn of_100_000_sends_with_one_in_100_signalled_every_completion_comes_once() {
    const SENDS: u64 = 100_000;
    let (rig, other) = stations(settings());
    let (near, far) = connect(&rig, &other, Handshake::new());
    (0..256).for_each(|id| far.offer(id, 8));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for id in 0..SENDS {
                assert_eq!(far.received(id), id.to_be_bytes());
                far.offer(id + 256, 8);
            }
        });
        for id in 0..SENDS {
            let send = Work::send(Buffer::from(&id.to_be_bytes()[..])).id(id);
            near.submit(send.signalled(id % 100 == 99));
            if id % 100 == 99 {
                assert_eq!(near.done(id, Operation::Send).into_buffers().count(), 100);
            }
        }
    });
    near.assert_no_completion();
    far.assert_no_completion();
}

#[test]
fn a_full_mesh_of_eight_closes_at_once_100_times() {
    let net = Bridge::new(Link::default());
    let rig = Rig::on(Pair { a: net.a.clone(), b: net.b.clone() }, settings());
    let nodes = [net.b.clone()].into_iter().chain((0..6).map(|_| net.add_node()));
    let others: Vec<_> = nodes.map(|node| (Station::new(&node, settings()), node)).collect();
    let all: Vec<_> = others.iter().map(|(station, node)| (station, node)).collect();
    let all = [vec![(&*rig, &net.a)], all].concat();
    for _ in 0..100 {
        let mut ends: [Vec<Ours>; 8] = Default::default();
        for (client, server) in (0..8).flat_map(|client| (0..client).map(move |to| (client, to))) {
            all[client].1.enter();
            let (near, far) = connect(all[client].0, all[server].0, Handshake::new());
            ends[client].push(near);
            ends[server].push(far);
        }
        let together = &Barrier::new(8);
        std::thread::scope(|scope| {
            for mine in &ends {
                scope.spawn(move || {
                    together.wait();
                    mine.iter().for_each(|ours| ours.disconnect());
                    mine.iter().for_each(|ours| ours.closed().unwrap());
                });
            }
        });
    }
    let is_empty = |station: &Station| station.endpoint.counters().connections == 0;
    lab::wait_until("every connection to be freed", || all.iter().all(|one| is_empty(one.0)));
}
