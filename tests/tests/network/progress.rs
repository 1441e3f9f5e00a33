//! Work gets done however the program calls, waits or stays away.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use lab::peer::{Carrier, PeerListener, Startup};
use lab::{Bridge, Host, Link, PATIENCE, Pair, play, role};
use placewire::{Buffer, Event, Notify, Span, Transport, Work};
use rustix::event::{PollFd, PollFlags, poll};

use crate::common::*;

on_each_transport!(
    threads_with_a_connection_each_share_an_endpoint,
    threads_share_one_connection_and_one_queue,
    descriptors_tell_of_events_and_completions,
    reads_are_served_while_the_program_stays_away,
    the_end_of_a_burst_goes_with_no_further_call,
    completed_work_outlives_the_process,
);

fn sides(transport: Transport) -> (Pair, Side, Side) {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
    (net, a, b)
}

fn is_readable(descriptor: &impl AsFd, within: Duration) -> bool {
    let mut wanted = [PollFd::new(descriptor, PollFlags::IN)];
    let within = within.try_into().unwrap();
    rustix::io::retry_on_intr(|| poll(&mut wanted, Some(&within))).unwrap() == 1
}

fn threads_with_a_connection_each_share_an_endpoint(transport: Transport) {
    let (net, a, b) = sides(transport);
    let address = net.b.v4;
    let converse = |seed: usize| {
        let (client, server) = a.connect(&b, address);
        for round in 0..200 {
            let (start, len) = (seed * 1000 + round, (seed + 1) * round * 37);
            client.write_and_read_back(b.share(Buffer::zeroed(len)).span(), start);
            client.post_receive(0, Buffer::zeroed(len)).unwrap();
            server.run(Work::send(patterned(start, len)));
            check(start, &client.next_buffer());
        }
        client.disconnect();
        server.closed();
        client.closed();
    };
    thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || converse(seed)))));
}

fn threads_share_one_connection_and_one_queue(transport: Transport) {
    const THREADS: u64 = 4;
    const ADDS: u64 = 2000;
    let (net, a, b) = sides(transport);
    let (client, _server) = a.connect(&b, net.b.v4);
    let counter = b.share(Buffer::zeroed(8));
    let seen = Mutex::new(Vec::new());
    let add = || {
        for _ in 0..ADDS {
            let old = client.run(Work::fetch_add((), counter.span(), 1)).value().unwrap();
            seen.lock().unwrap().push(old);
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(add))));
    let mut seen = seen.into_inner().unwrap();
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..THREADS * ADDS), "a completion was lost or repeated");
}

fn descriptors_tell_of_events_and_completions(transport: Transport) {
    let (net, a, b) = sides(transport);
    let (events, listener) = (b.endpoint.event_queue().unwrap(), b.listen(net.b.v4));
    let (client, server) = (a.end(), b.end());
    assert!(events.arm() && !is_readable(&events, Duration::ZERO));
    thread::scope(|scope| {
        scope.spawn(|| a.dial(&client, listener.address()));
        assert!(is_readable(&events, PATIENCE));
        assert_eq!(events.poll(), Some(Event::Incoming(listener.id())));
        listener.poll().expect("the request").accept(&server, ()).unwrap();
    });
    assert_eq!(events.poll(), Some(Event::Connected(server.id())));

    for round in 0..500 {
        server.post_receive(round, Buffer::zeroed(8)).unwrap();
        // Polls in between send the background thread to sleep, and arming has to wake it.
        assert!((0..round % 20).all(|_| server.completions.poll().is_none()));
        assert!(server.completions.arm(Notify::Next));
        assert!(!is_readable(&server.completions, Duration::ZERO));
        client.run(Work::send(patterned(0, 8)));
        assert!(is_readable(&server.completions, PATIENCE), "in round {round}");
        assert_eq!(server.completions.poll().expect("the receive").id(), round);
    }

    assert!(events.arm());
    client.disconnect();
    assert!(is_readable(&events, PATIENCE));
    assert_eq!(events.poll(), Some(Event::Closed(server.id())));
}

#[test]
fn one_completion_queue_serves_a_mix_of_transports() {
    let (net, a, b) = sides(Transport::Auto);
    let other = Host::new();
    Link::default().connect((&net.a, "eth1"), (&other, "eth0"));
    net.a.ip("address add 198.51.100.1/24 dev eth1");
    other.ip("address add 198.51.100.2/24 dev eth0");
    let (c, local) = (Side::new(&other, Transport::Kernel), Side::new(&net.a, Transport::Kernel));

    let completions = a.endpoint.completion_queue(1024).unwrap();
    let peers = [(&b, net.b.v4), (&c, Ipv4Addr::new(198, 51, 100, 2)), (&local, net.a.v4)];
    let connections = peers.map(|(peer, address)| {
        let (near, far) = (a.end_on(&completions), peer.end());
        a.join(&near, &peer.listen(address), &far);
        let region = peer.share(patterned(near.id() as usize, 100 * 10_000));
        (near, far, region)
    });
    let transports = connections.each_ref().map(|(near, ..)| near.transport());
    assert_eq!(transports, [Transport::Packet, Transport::Packet, Transport::Kernel]);

    for id in 0..100 {
        for (near, _, region) in &connections {
            let piece = region.span().slice(id * 10_000, 10_000);
            near.post(Work::read(Buffer::zeroed(10_000), piece).id(id)).unwrap();
        }
    }
    let mut counts = HashMap::new();
    for _ in 0..300 {
        let completion = connections[0].0.next();
        let count = counts.entry(completion.queue_pair()).or_insert(0);
        assert_eq!(completion.id(), *count);
        let start = completion.queue_pair() + *count * 10_000;
        check(start as usize, &completion.into_buffers().next().unwrap());
        *count += 1;
    }
}

fn reads_are_served_while_the_program_stays_away(transport: Transport) {
    const ROUNDS: usize = 40;
    let (net, a, b) = sides(transport);
    let (client, server) = a.connect(&b, net.b.v4);
    let region = b.share(patterned(0, MIB));
    // Odd while the server's program stays away.
    let (phase, start) = (AtomicUsize::new(0), Instant::now());
    let reach = |wanted: usize, pause: fn()| {
        while phase.load(Ordering::SeqCst) != wanted {
            assert!(start.elapsed() < 2 * PATIENCE, "stuck before phase {wanted}");
            pause();
        }
    };
    let (compute, sleep) = (std::hint::spin_loop, || thread::sleep(Duration::from_millis(1)));
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..ROUNDS {
                // It has driven the engine itself until now, so the handover is tested each time.
                assert!((0..1000).all(|_| server.completions.poll().is_none()));
                phase.fetch_add(1, Ordering::SeqCst);
                reach(2 * round + 2, if round % 2 == 0 { compute } else { sleep });
            }
        });
        for round in 0..ROUNDS {
            reach(2 * round + 1, sleep);
            check(0, &client.run_for_buffer(Work::read(Buffer::zeroed(MIB), region.span())));
            phase.fetch_add(1, Ordering::SeqCst);
        }
    });
}

fn the_end_of_a_burst_goes_with_no_further_call(transport: Transport) {
    let (net, a, b) = sides(transport);
    let (client, server) = a.connect(&b, net.b.v4);
    for (round, len) in (1..=60).zip([8, 1000, 100_000].into_iter().cycle()) {
        (0..round).for_each(|id| server.post_receive(id, Buffer::zeroed(len)).unwrap());
        // The background thread is met both on watch and off duty.
        assert!((0..round % 2 * 100).all(|_| client.completions.poll().is_none()));
        (0..round).for_each(|_| client.post(Work::send(patterned(0, len))).unwrap());
        let start = Instant::now();
        (0..round).for_each(|id| assert_eq!(server.next().id(), id));
        // A keep-alive would push the burst out too, after a third of the timeout.
        assert!(start.elapsed() < PATIENCE / 6, "a burst of {round} was left waiting");
        (0..round).for_each(|_| drop(client.next()));
    }
}

#[test]
fn a_first_burst_leaves_as_it_is_posted() {
    let (net, a, b) = sides(Transport::Xdp);
    let (client, _server) = a.connect(&b, net.b.v4);
    let region = b.share(Buffer::zeroed(8));
    assert!((0..100).all(|_| client.completions.poll().is_none()));
    for posted in 1..=9 {
        let before = a.endpoint.counters().frames_sent;
        client.post(Work::write(Buffer::zeroed(8), region.span()).signalled(false)).unwrap();
        assert!(a.endpoint.counters().frames_sent > before, "posting {posted} waits");
    }
}

/// The peer reads nothing until all the work has completed, and frames are lost meanwhile.
fn completed_work_outlives_the_process(transport: Transport) {
    const MESSAGES: usize = 100;
    const LEN: usize = 1000;
    if let Some(address) = role() {
        let endpoint = builder(transport).mpa_revision(1).open().unwrap();
        let completions = endpoint.completion_queue(MESSAGES).unwrap();
        let pair = endpoint.protection_domain().queue_pair(&completions).unwrap();
        pair.connect(address.parse().unwrap(), ()).unwrap();
        for index in 0..MESSAGES {
            let target = Span { stag: 1, offset: 0, len: LEN as u64 };
            pair.post(Work::write(patterned(index, LEN), target)).unwrap();
            completions.wait(PATIENCE).expect("a completion").result().unwrap();
        }
        return println!("all complete");
    }
    let net = Bridge::new(Link::default().offloads_off());
    let listener = PeerListener::bind(&net.b, net.b.v4);
    listener.socket().set_recv_buffer_size(MIB).unwrap();
    let writer = play(&net.a, &listener.address().to_string()).spawn();
    let mut peer = listener.accept();
    assert!(peer.recv_startup().revision == 1);
    net.lose_percent(3.0);
    peer.send_startup(&Startup::reply().crc());
    writer.wait_for_line("all complete");
    let mut payloads = std::iter::repeat_with(|| peer.recv().payload).filter(|p| !p.is_empty());
    (0..MESSAGES).for_each(|index| check(index, &payloads.next().unwrap()));
    writer.wait().success();
}
