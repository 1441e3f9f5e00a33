//! Links that corrupt, overflow or come up late, and hosts that are hard to tell apart.

use std::io::Read;
use std::thread;
use std::time::Duration;

use lab::{Bridge, Link, PATIENCE, Pair, wait_until};
use placewire::{Buffer, Handshake, Transport, Work};

use crate::common::*;
use crate::streams::{connect_to_kernel, consume, produce};

on_each_transport!(
    connecting_waits_for_a_link_that_comes_up_late,
    both_ends_read_16_mib_at_depth_1_through_small_buffers,
    a_full_mesh_closes_at_once,
);

#[test]
fn tcp_catches_a_changed_byte_when_the_crc_is_off() {
    let net = Bridge::new(Link::default().offloads_off());
    let settings = || builder(Transport::Xdp).crc(false);
    let (a, b) = (Side::with(&net.a, settings()), Side::with(&net.b, settings()));
    let (client, _server) = a.connect(&b, net.b.v4);
    assert!(!client.info().unwrap().crc);
    // A raw write, after which nftables does not mend the checksum.
    net.filter("meta length > 1000 numgen random mod 100 < 2 @th,1600,16 set 0x5a5a");
    client.write_and_read_back(b.share(Buffer::zeroed(8 * MIB)).span(), 0);
    for side in [a, b] {
        let counters = side.endpoint.counters();
        assert!(counters.bad_checksums > 0 && counters.retransmissions > 0, "{counters:?}");
    }
}

#[test]
fn a_paused_receiver_counts_its_drops_and_recovers() {
    let net = Pair::new(Link::default());
    let a = Side::with(&net.a, builder(Transport::Xdp).tcp_buffer(16 * MIB));
    let b = Side::with(&net.b, builder(Transport::Xdp).tcp_buffer(16 * MIB).background(false));
    let listener = b.listen(net.b.v4);
    // Their first windows together overfill the receive ring.
    let connections = Vec::from_iter((0..300).map(|_| {
        let (near, far) = (a.end(), b.end());
        a.host.run(|| near.start_connect(listener.address(), ())).unwrap();
        far.accept(&listener);
        wait_until("the Reply", || {
            b.endpoint.progress();
            near.state() == placewire::State::Connected
        });
        far.post_receive(0, Buffer::zeroed(64 * KIB)).unwrap();
        (near, far)
    }));
    for (index, (near, _)) in connections.iter().enumerate() {
        near.post(Work::send(patterned(index, 64 * KIB))).unwrap();
    }
    wait_until("the ring to overflow", || b.endpoint.counters().frames_dropped > 0);
    for (index, (_, far)) in connections.iter().enumerate() {
        check(index, &far.next_buffer());
    }
}

#[test]
fn every_size_of_buffer_carries_a_bulk_transfer() {
    for buffer in [64 * KIB, 300_000, MIB, 16 * MIB] {
        let net = Pair::new(Link::default());
        let settings = || builder(Transport::Xdp).tcp_buffer(buffer);
        let (a, b) = (Side::with(&net.a, settings()), Side::with(&net.b, settings()));
        let (client, _server) = a.connect(&b, net.b.v4);
        client.write_and_read_back(b.share(Buffer::zeroed(32 * MIB)).span(), buffer);
        let (sender, receiver) = (a.endpoint.counters(), b.endpoint.counters());
        let (dropped, again) = (receiver.frames_dropped, sender.retransmissions);
        eprintln!("buffers of {buffer} bytes: {dropped} frames dropped, {again} sent again");
        assert!(again < (32 * MIB / 1448 / 2) as u64, "{sender:?}");
    }
}

#[test]
fn small_pieces_reach_a_slow_reader_whose_window_updates_are_lost() {
    const LEN: usize = 10_000_000;
    struct Slow<R>(R);
    impl<R: Read> Read for Slow<R> {
        fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
            thread::sleep(Duration::from_millis(2));
            self.0.read(out)
        }
    }
    let net = Bridge::new(Link::default());
    let side = Side::new(&net.a, Transport::Xdp);
    let (ours, theirs) = connect_to_kernel(&side, &net.b, net.b.v4);
    socket2::SockRef::from(&theirs).set_recv_buffer_size(64 * KIB).unwrap();
    net.filter("iifname port2 tcp window > 0 numgen random mod 100 < 10 counter drop");
    thread::scope(|scope| {
        scope.spawn(|| consume(Slow(&theirs), LEN));
        produce(&ours, LEN, 64);
        ours.shutdown();
    });
    assert!(net.dropped() > 0);
}

#[test]
fn networks_with_the_same_addresses_and_indexes_stay_apart_in_one_process() {
    let nets = [(); 2].map(|()| Pair::new(Link::default()));
    assert_eq!(nets[0].b.interface_index("eth0"), nets[1].b.interface_index("eth0"));
    let connections = nets.each_ref().map(|net| {
        let (a, b) = (Side::new(&net.a, Transport::Xdp), Side::new(&net.b, Transport::Xdp));
        let listener = net.b.run(|| b.endpoint.listen((net.b.v4, 7174).into())).unwrap();
        let (client, server) = (a.end(), b.end());
        let from = Handshake::new().source((net.a.v4, 40_000).into());
        thread::scope(|scope| {
            scope.spawn(|| server.accept(&listener));
            net.a.run(|| client.connect(listener.address(), from)).unwrap();
        });
        (client, server, b.share(Buffer::zeroed(4 * MIB)))
    });
    thread::scope(|scope| {
        for (index, (client, _, region)) in connections.iter().enumerate() {
            scope.spawn(move || client.write_and_read_back(region.span(), index));
        }
    });
}

fn connecting_waits_for_a_link_that_comes_up_late(transport: Transport) {
    let net = Bridge::new(Link::default());
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
    net.switch.ip("link set port1 down");
    let (listener, client, server) = (b.listen(net.b.v4), a.end(), b.end());
    thread::scope(|scope| {
        scope.spawn(|| a.dial(&client, listener.address()));
        assert!(listener.wait(Duration::from_millis(500)).is_none());
        net.switch.ip("link set port1 up");
        server.accept(&listener);
    });
    client.write_and_read_back(b.share(Buffer::zeroed(MIB)).span(), 0);
}

fn both_ends_read_16_mib_at_depth_1_through_small_buffers(transport: Transport) {
    let net = Pair::new(Link::default());
    let sides = [&net.a, &net.b].map(|node| {
        node.sysctl("net/ipv4/tcp_rmem", "4096 65536 65536");
        node.sysctl("net/ipv4/tcp_wmem", "4096 65536 65536");
        Side::with(node, builder(transport).tcp_buffer(64 * KIB))
    });
    let (listener, ends) = (sides[1].listen(net.b.v4), sides.each_ref().map(Side::end));
    let depth_1 = || Handshake::new().read_depths(1, 1);
    thread::scope(|scope| {
        scope.spawn(|| listener.wait(PATIENCE).unwrap().accept(&ends[1], depth_1()).unwrap());
        net.a.run(|| ends[0].connect(listener.address(), depth_1())).unwrap();
    });
    let regions = [1, 0].map(|far| sides[far].share(patterned(far, 16 * MIB)));
    for (end, region) in ends.iter().zip(&regions) {
        for quarter in (0..16 * MIB as u64).step_by(4 * MIB) {
            let source = region.span().slice(quarter, 4 * MIB as u64);
            end.post(Work::read(Buffer::zeroed(4 * MIB), source)).unwrap();
        }
    }
    for (end, far) in ends.iter().zip([1, 0]) {
        (0..4).for_each(|quarter| check(far + quarter * 4 * MIB, &end.next_buffer()));
    }
}

fn a_full_mesh_closes_at_once(transport: Transport) {
    let net = Bridge::new(Link::default());
    let nodes = Vec::from_iter((0..8).map(|_| net.add_node()));
    let sides = Vec::from_iter(nodes.iter().map(|node| Side::new(node, transport)));
    let listeners = Vec::from_iter(sides.iter().zip(&nodes).map(|(s, node)| s.listen(node.v4)));
    for _ in 0..scaled(20, 100) {
        let mut ends: [Vec<End>; 8] = Default::default();
        for (near, far) in (0..8).flat_map(|near| (0..near).map(move |far| (near, far))) {
            let (client, server) = (sides[near].end(), sides[far].end());
            sides[near].join(&client, &listeners[far], &server);
            ends[near].push(client);
            ends[far].push(server);
        }
        thread::scope(|scope| {
            for own in &ends {
                scope.spawn(move || {
                    own.iter().for_each(|end| end.disconnect());
                    own.iter().for_each(End::closed);
                });
            }
        });
    }
    let is_empty = |side: &Side| side.endpoint.counters().connections == 0;
    wait_until("every connection to be freed", || sides.iter().all(is_empty));
}
