//! Nothing on the data path allocates, and no cache grows without bound.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::net::Ipv6Addr;

use lab::{Link, Pair, wait_until};
use placewire_nic::host::HostRoutes;
use placewire_nic::{NextHop, Port, Routes, Unreachable};
use placewire_sys::Time;

use crate::rig::*;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// The largest allocation of this thread since the value was last taken.
    static LARGEST: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn largest_allocation(work: impl FnOnce()) -> usize {
    LARGEST.take();
    work();
    LARGEST.take()
}

#[test]
fn the_xdp_port_moves_frames_without_allocating() {
    let net = Pair::new(Link::default().mtu(9000).queues(2));
    let (mut a, mut b) = (open(&net.a), open(&net.b));
    let flow = Flow::between(&a, &mut b);
    let frames = [60, 1514, 9014].map(|len| flow.frame(0, len));
    let exchange = || {
        for frame in frames.iter().cycle().take(1000) {
            send(&mut a, frame);
            wait_until("the frame", || b.receive() == 1 && b.frame(0).bytes == frame);
        }
    };
    assert_eq!(largest_allocation(exchange), 0);
}

#[test]
fn a_known_route_allocates_nothing_and_many_take_bounded_memory() {
    let net = Pair::new(Link::default());
    let index = interface(&net.a).index;
    let mut routes = net.a.run(|| HostRoutes::open(index)).unwrap();
    let is_ready = |routes: &mut HostRoutes| {
        matches!(routes.next_hop(Time(0), net.a.v4.into(), net.b.v4.into()), NextHop::Ready { .. })
    };
    wait_until("the neighbour", || {
        routes.follow();
        is_ready(&mut routes)
    });
    assert_eq!(largest_allocation(|| assert!(is_ready(&mut routes))), 0);

    let mut ask_for_many = |batch| {
        for host in 0..20_000 {
            let remote = Ipv6Addr::new(0x2001, 0xdb8, 9, 0, 0, 0, batch, host).into();
            let answer = routes.next_hop(Time(0), net.a.v6.into(), remote);
            assert_eq!(answer, NextHop::Unreachable(Unreachable::NoRoute));
        }
    };
    let full_cache = largest_allocation(|| ask_for_many(0));
    assert!(largest_allocation(|| ask_for_many(1)) < full_cache);
}
