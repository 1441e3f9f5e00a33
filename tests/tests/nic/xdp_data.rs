//! Frames through the AF_XDP port.

use std::net::IpAddr;

use lab::{Bridge, Host, INTERFACE, Link, Node, Pair, wait_until};
use placewire_nic::Port;
use placewire_nic::xdp::{XdpPort, XdpSettings};

use crate::rig::*;

fn connected(link: Link, ring_size: u32) -> (Pair, XdpPort, XdpPort, Flow) {
    let net = Pair::new(link);
    let (a, mut b) = (open_with_ring(&net.a, ring_size), open_with_ring(&net.b, ring_size));
    let flow = Flow::between(&a, &mut b);
    (net, a, b, flow)
}

fn assert_nothing_lost(a: &XdpPort, b: &XdpPort, frames: usize) {
    let (a, b) = (a.counters(), b.counters());
    assert_eq!((a.sent, b.received), (frames as u64, frames as u64));
    assert_eq!((b.dropped, a.invalid_descriptors, b.invalid_descriptors), (0, 0, 0));
}

#[test]
fn frames_of_each_length_round_a_chunk_boundary_arrive_intact() {
    let (_net, mut a, mut b, flow) = connected(Link::default().mtu(16_000), 256);
    assert_eq!((a.mode().as_str(), a.max_frame()), ("generic mode, copy, 1 queue", 16_014));
    let boundaries = [56, 1514, 3840, 4096, 7680, 8192, 9014, 11_520, 15_360, 16_012];
    let lengths: Vec<usize> = boundaries.into_iter().flat_map(|len| len - 2..=len + 2).collect();
    for &len in &lengths {
        let frame = flow.frame(len, len);
        send(&mut a, &frame);
        assert!(receive(&mut b) == [frame], "a frame of {len} bytes");
    }
    assert_nothing_lost(&a, &b, lengths.len());
    assert!(a.reserve(16_015).is_none());
}

#[test]
fn frames_of_the_mtu_arrive_whichever_size_of_chunk_it_gets() {
    for mtu in [1778, 1779] {
        let (_net, mut a, mut b, flow) = connected(Link::default().mtu(mtu), 64);
        let frame = flow.frame(0, a.max_frame());
        send(&mut a, &frame);
        assert!(receive(&mut b) == [frame], "an MTU of {mtu}");
    }
}

#[test]
fn the_default_ring_holds_a_tcp_window() {
    for mtu in [1280, 1500, 4000, 9000] {
        let net = Pair::new(Link::default().mtu(mtu as u32));
        let (mut a, mut b) = (open(&net.a), try_open(&net.b, &XdpSettings::default()).unwrap());
        let frame = Flow::between(&a, &mut b).frame(0, mtu + 14);
        let (frames, mut received) = ((1usize << 20).div_ceil(mtu - 72), 0);
        (0..frames).for_each(|_| send(&mut a, &frame));
        wait_until("the whole window", || {
            received += drain(&mut b).len();
            assert_eq!(b.counters().dropped, 0, "an MTU of {mtu}");
            received == frames
        });
    }
}

#[test]
fn a_reservation_outlives_a_flush_and_may_shrink_to_one_chunk() {
    let (_net, mut a, mut b, flow) = connected(Link::default().mtu(9000), 64);
    for (reserved, len) in [(200, 100), (9014, 100), (9014, 9014)] {
        let frames = [flow.frame(0, 9014), flow.frame(1, len)];
        assert!(queue(&mut a, &frames[0]));
        a.reserve(reserved).unwrap()[..len].copy_from_slice(&frames[1]);
        wait_until("the first frame to leave", || a.flush());
        assert!(receive(&mut b) == frames[..1]);
        a.commit(len);
        wait_until("the second frame to leave", || a.flush());
        assert!(receive(&mut b) == frames[1..]);
    }
}

#[test]
fn only_what_is_committed_is_sent() {
    let (_net, mut a, mut b, flow) = connected(Link::default().mtu(9000), 64);
    for _ in 0..1000 {
        a.reserve(9014).expect("an abandoned reservation takes no room").fill(0xff);
    }
    let frame = flow.frame(1, 4000);
    a.reserve(9014).unwrap()[..4000].copy_from_slice(&frame);
    a.commit(4000);
    a.commit(4000);
    assert!(a.flush());
    assert!(receive(&mut b) == [frame]);
    assert_nothing_lost(&a, &b, 1);
}

fn stream_through_small_rings(mtu: usize) {
    let (_net, mut a, mut b, flow) = connected(Link::default().mtu(mtu as u32), 64);
    let frames: Vec<_> = (0..101).map(|number| flow.frame(number, mtu + 14)).collect();
    let (mut sent, mut received) = (0, 0);
    while sent * mtu < 64 << 20 {
        while queue(&mut a, &frames[sent % frames.len()]) {
            sent += 1;
        }
        assert!(sent > received && sent - received <= 64, "a full ring holds the caller back");
        wait_until("the ring to empty", || a.flush());
        while received < sent {
            for frame in receive(&mut b) {
                assert!(frame == frames[received % frames.len()], "frame {received}");
                received += 1;
            }
        }
    }
    let lone = flow.frame(0, 60);
    send(&mut a, &lone);
    assert_eq!(receive(&mut b), [lone]);
    assert_nothing_lost(&a, &b, sent + 1);
}

#[test]
fn small_rings_carry_64_mib_and_then_a_lone_frame() {
    stream_through_small_rings(1500);
}

#[test]
fn small_rings_carry_64_mib_of_jumbo_frames() {
    stream_through_small_rings(9000);
}

#[test]
fn a_batch_never_ends_inside_a_jumbo_frame() {
    let (_net, mut a, mut b, flow) = connected(Link::default().mtu(9000), 256);
    let frames: Vec<_> = (0..80).map(|number| flow.frame(number, 9014)).collect();
    frames.iter().for_each(|frame| send(&mut a, frame));
    let mut received = Vec::new();
    while received.len() < frames.len() {
        received.extend(receive(&mut b));
    }
    assert!(received == frames);
}

#[test]
fn a_paused_receiver_counts_its_drops_and_recovers() {
    let (_net, mut a, mut b, flow) = connected(Link::default(), 64);
    (0..200).for_each(|number| send(&mut a, &flow.frame(number, 100)));
    wait_until("the drops to be counted", || b.counters().dropped == 200 - 64);
    assert_eq!(drain(&mut b).len(), 64);
    send(&mut a, &flow.frame(200, 100));
    assert_eq!(receive(&mut b), [flow.frame(200, 100)]);
}

#[test]
fn descriptors_are_readable_just_while_frames_wait() {
    let (_net, mut a, mut b, flow) = connected(Link::default().queues(4), 64);
    assert!(!is_ready(&descriptors(&b)));
    send(&mut a, &flow.frame(0, 100));
    wait_until("a readable descriptor", || is_ready(&descriptors(&b)));
    assert_eq!(drain(&mut b).len(), 1);
    assert!(!is_ready(&descriptors(&b)));
}

#[test]
fn busy_polling_carries_frames() {
    let net = Pair::new(Link::default());
    let settings = XdpSettings { busy_poll: true, ..XdpSettings::default() };
    let [mut a, mut b] = [&net.a, &net.b].map(|host| try_open(host, &settings).unwrap());
    let flow = Flow::between(&a, &mut b);
    for frame in (0..100).map(|number| flow.frame(number, 100)) {
        send(&mut a, &frame);
        assert_eq!(receive(&mut b), [frame]);
    }
}

#[test]
fn namespaces_with_equal_indexes_stay_apart() {
    let [mut one, mut two] = [(); 2].map(|()| connected(Link::default(), 64));
    assert_eq!(interface(&one.0.b).index, interface(&two.0.b).index);
    let frames = [one.3.frame(1, 100), two.3.frame(2, 100)];
    send(&mut one.1, &frames[0]);
    send(&mut two.1, &frames[1]);
    assert_eq!([receive(&mut one.2), receive(&mut two.2)], frames.map(|frame| vec![frame]));
}

/// Returns the longest frame that the kernel of `peer` sent.
fn exchange_with_kernel(port: &mut XdpPort, node: &Node, peer: &Node) -> usize {
    let addresses: [IpAddr; 2] = [node.v4.into(), node.v6.into()];
    let longest = addresses.map(|address| {
        port.steer((address, PORT).into(), None).unwrap();
        receive_from_kernel(port, peer, (address, PORT).into(), 2 << 20)
    });
    assert_eq!(port.counters().invalid_descriptors, 0);
    longest[0].max(longest[1])
}

#[test]
fn a_kernel_peer_with_offloads_sends_large_frames() {
    for mtu in [1500, 9000] {
        let net = Pair::new(Link::default().mtu(mtu));
        assert!(exchange_with_kernel(&mut open(&net.a), &net.a, &net.b) > mtu as usize + 14);
    }
}

/// Only native mode can be busy polled.
fn open_native(host: &Host) -> XdpPort {
    try_open(host, &XdpSettings { busy_poll: true, ..XdpSettings::default() }).unwrap()
}

#[test]
fn in_native_mode_a_kernel_peer_beyond_a_bridge_sends_frames_of_the_mtu() {
    let net = Bridge::new(Link::default());
    assert_eq!(exchange_with_kernel(&mut open_native(&net.a), &net.a, &net.b), 1514);
}

#[test]
fn every_queue_is_served() {
    let net = Pair::new(Link::default().queues(4));
    let mut port = open_native(&net.a);
    assert_eq!(port.mode(), "native mode, copy, 4 queues");
    port.steer((net.a.v4, PORT).into(), None).unwrap();
    wait_until("connections on all four queues", || {
        receive_from_kernel(&mut port, &net.b, (net.a.v4, PORT).into(), 10_000);
        let statistics = net.a.command("ethtool").args(["-S", INTERFACE]).succeed().stdout;
        (0..4).all(|queue| {
            let counter = format!("rx_queue_{queue}_xdp_redirect: ");
            statistics.contains(&counter) && !statistics.contains(&format!("{counter}0\n"))
        })
    });
}

#[test]
fn generic_mode_takes_frames_that_the_kernel_has_not_cut() {
    // veth has no native mode while its peer sends on more queues than it receives on.
    let net = Pair::new(Link::default().queues(2));
    net.a.command("ethtool").args(["-L", INTERFACE, "rx", "1", "tx", "1"]).succeed();
    let mut port = open_native(&net.a);
    assert_eq!(port.mode(), "generic mode, copy, 1 queue");
    assert!(exchange_with_kernel(&mut port, &net.a, &net.b) > 16_384);
}
