//! The batches that the AF_XDP port lends.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lab::{Link, Pair, wait_until};
use placewire_nic::Port;
use socket2::{Domain, Socket, Type};

use crate::rig::*;

#[test]
fn lent_chunks_are_kept_from_the_kernel_until_they_are_released() {
    let net = Pair::new(Link::default());
    let (mut a, mut b) = (open(&net.a), open_with_ring(&net.b, 64));
    let flow = Flow::between(&a, &mut b);
    (0..65).for_each(|number| send(&mut a, &flow.frame(number, 100)));
    wait_until("a full ring", || b.counters().dropped == 1);
    assert_eq!(b.receive(), 64);

    send(&mut a, &flow.frame(65, 100));
    wait_until("a frame that finds no chunk", || b.counters().dropped == 2);
    assert!((0..64).all(|index| b.frame(index).bytes == flow.frame(index, 100)));
    assert!(!b.is_silent(), "a caller that skipped `receive` would never get another frame");

    b.release();
    b.release();
    assert!(b.is_silent() && catch_unwind(AssertUnwindSafe(|| b.frame(0).bytes.len())).is_err());
    send(&mut a, &flow.frame(66, 100));
    wait_until("the port to tell of the frame", || !b.is_silent());
    assert_eq!(receive(&mut b), [flow.frame(66, 100)]);
}

#[test]
fn sending_leaves_a_batch_of_whole_and_joined_frames_alone() {
    let net = Pair::new(Link::default().mtu(9000));
    let (mut a, mut b) = (open(&net.a), open_with_ring(&net.b, 64));
    let (there, back) = (Flow::between(&a, &mut b), Flow::between(&b, &mut a));
    let frames = [9014, 60, 5000, 3840, 9014].map(|len| there.frame(len, len));
    frames.iter().for_each(|frame| send(&mut a, frame));
    let mut expected = frames.iter();
    while expected.len() > 0 {
        let count = borrow(&mut b);
        for len in [100, 9014].repeat(100) {
            send(&mut b, &back.frame(0, len));
        }
        assert!((0..count).all(|index| b.frame(index).bytes == expected.next().unwrap()));
    }
}

#[test]
fn the_limit_of_a_batch_is_for_all_queues_together() {
    let net = Pair::new(Link::default().queues(4));
    let (mut port, address) = (open(&net.b), SocketAddr::from((net.b.v4, PORT)));
    port.steer(address, None).unwrap();
    net.a.sh("ping -c1 -w60 192.0.2.2");
    let connect = |_| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
        socket.connect(&address.into()).expect_err("nothing answers the SYN");
        socket
    };
    let _sockets = net.a.run(|| Vec::from_iter((0..200).map(connect)));
    let mut received = 0;
    while received < 200 {
        let count = borrow(&mut port);
        received += batch(&port, count).len();
    }
}
