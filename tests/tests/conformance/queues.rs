//! Shared receive queues, completion queues and solicited events (RFC 5042 §6.4, RFC 5040 §5.3).

use std::os::fd::AsFd;
use std::time::Duration;

use lab::PATIENCE;
use lab::peer::{Carrier, Segment, opcode};
use placewire::{Buffer, ErrorKind, Event, Notify, Operation, SharedReceiveQueue, Work};
use rustix::event::{PollFd, PollFlags};

use crate::rig::*;

fn sharing(rig: &Rig, shared: &SharedReceiveQueue) -> (Ours, impl Carrier + use<>) {
    let ours = rig.pair_with(|options| options.shared_receives(shared));
    let peer = rig.join(&ours, ());
    (ours, peer)
}

fn shared_queue(rig: &Rig, receives: u64) -> SharedReceiveQueue {
    let shared = rig.domain.shared_receive_queue(16).unwrap();
    (1..=receives).for_each(|id| shared.post_receive(id, Buffer::zeroed(8)).unwrap());
    shared
}

fn becomes_readable(fd: &impl AsFd, within: Duration) -> bool {
    let limit = within.try_into().unwrap();
    rustix::event::poll(&mut [PollFd::new(fd, PollFlags::IN)], Some(&limit)).unwrap() == 1
}

#[test]
fn interleaved_sends_of_two_streams_get_a_shared_receive_each() {
    let rig = Rig::new();
    let shared = shared_queue(&rig, 2);
    let ((left, mut left_peer), (right, mut right_peer)) =
        (sharing(&rig, &shared), sharing(&rig, &shared));
    let [head, tail] = Segment::send(1, b"leftmost").split(4).try_into().unwrap();
    left_peer.send(head);
    barrier(&mut left_peer, 1);
    right_peer.send(Segment::send(1, b"right"));
    assert_eq!(right.received(2), b"right");
    left_peer.send(tail);
    assert_eq!(left.received(1), b"leftmost");
}

#[test]
fn the_low_water_event_comes_once_and_the_greedy_peer_can_be_named() {
    let rig = Rig::new();
    let shared = shared_queue(&rig, 6);
    let ((greedy, mut peer), (modest, _other_peer)) =
        (sharing(&rig, &shared), sharing(&rig, &shared));
    let events = rig.endpoint.event_queue().unwrap();
    shared.arm_low_water(3);
    for msn in 1..=6 {
        peer.send(Segment::send(msn, b""));
        greedy.received(msn.into());
        assert_eq!(events.poll(), (msn == 4).then_some(Event::LowWater(shared.id())));
    }
    assert_eq!([&greedy, &modest].map(|ours| ours.info().unwrap().receives_used), [6, 0]);
}

#[test]
fn streams_that_wait_on_an_empty_shared_queue_all_resume() {
    let rig = Rig::new();
    let shared = shared_queue(&rig, 0);
    let mut streams = [(); 3].map(|()| sharing(&rig, &shared));
    for (_, peer) in &mut streams {
        peer.send_all(&[Segment::send(1, b"one"), Segment::send(2, b"two")]);
        peer.expect_silence();
    }
    (0..6).for_each(|_| shared.post_receive(1, Buffer::zeroed(8)).unwrap());
    for (ours, _) in &streams {
        assert_eq!([ours.received(1), ours.received(1)], [b"one", b"two"]);
    }
}

#[test]
fn a_failed_stream_flushes_only_the_shared_receive_that_it_had_begun() {
    let rig = Rig::new();
    let shared = shared_queue(&rig, 3);
    let ((failing, mut peer), (other, mut other_peer)) =
        (sharing(&rig, &shared), sharing(&rig, &shared));
    assert_refused(&mut peer, Segment::send(1, &[1; 9]), (1, 2, 0x05));
    assert_says(&failing.failed(1), ErrorKind::TerminateSent, &["too long"]);
    failing.assert_no_completion();
    assert_eq!(shared.available(), 2);
    other_peer.send(Segment::send(1, b"fine"));
    assert_eq!(other.received(2), b"fine");
}

#[test]
fn only_solicited_events_and_failures_wake_a_queue_armed_for_them() {
    let rig = Rig::new();
    let (ours, mut peer) = rig.open();
    (1..=5).for_each(|id| ours.offer(id, 8));
    let wakers = [
        Segment::send(2, b"").with_opcode(opcode::SEND_SOLICITED),
        Segment::immediate(3, 0).with_opcode(opcode::IMMEDIATE_SOLICITED),
        Segment::send(4, &[1; 9]),
    ];
    assert!(ours.completions.arm(Notify::Solicited));
    peer.send(Segment::send(1, b""));
    barrier(&mut peer, 1);
    ours.received(1);
    for (id, waker) in (2..).zip(wakers) {
        assert!(!becomes_readable(&ours.completions, Duration::ZERO));
        peer.send(waker);
        assert!(becomes_readable(&ours.completions, PATIENCE));
        assert_eq!(ours.completions.poll().expect("delivery before the event").id(), id);
        ours.completions.arm(Notify::Solicited);
    }
}

#[test]
fn a_completion_queue_that_is_too_small_refuses_work_and_loses_nothing() {
    let rig = Rig::new();
    let (bystander, mut other_peer) = rig.open();
    let small = rig.endpoint.completion_queue(4).unwrap();
    let streams = [(); 6].map(|()| {
        let queue_pair = rig.domain.queue_pair(&small).unwrap();
        queue_pair.post_receive(7, Buffer::zeroed(8)).unwrap();
        let peer = rig.join(&queue_pair, ());
        (queue_pair, peer)
    });
    let streams = streams.map(|(queue_pair, mut peer)| {
        peer.send(Segment::send(1, b"text"));
        barrier(&mut peer, 1);
        (queue_pair, peer)
    });
    let refusal = streams[0].0.post(Work::send(())).unwrap_err();
    assert_says(refusal.error(), ErrorKind::QueueFull, &["completion queue"]);
    assert_works(&bystander, &mut other_peer, 1);

    for (queue_pair, _) in &streams {
        let completion = small.poll().unwrap();
        assert_eq!(completion.queue_pair(), queue_pair.id());
        assert_eq!(contents(completion), b"text");
    }
    streams[0].0.post(Work::send(())).unwrap();
}

#[test]
fn unsignalled_buffers_return_with_the_next_completion() {
    let rig = Rig::new();
    let (ours, _peer) = rig.open();
    for (id, text) in [(1, "a"), (2, "b"), (3, "c")] {
        ours.submit(Work::send(Buffer::from(text)).id(id).signalled(id == 3));
    }
    let buffers = ours.done(3, Operation::Send).into_buffers();
    assert_eq!(buffers.map(|buffer| buffer[0]).collect::<Vec<_>>(), b"abc");
}
