//! Messages of every awkward size arrive intact.

use std::time::Instant;

use lab::{Link, Pair};
use placewire::{Buffer, MemoryRegion, Transport, Work};

use crate::common::*;

const GUARD: usize = 64;
const UNTOUCHED: [u8; GUARD] = [0; GUARD];

/// Zero, and all sizes near those that fill one, two and three segments. Headers, options and
/// markers take up to 200 bytes of each.
fn sizes(mtu: usize) -> impl Iterator<Item = usize> {
    let boundaries = (1..=3).flat_map(move |n| n * (mtu - 70) - 200..=n * (mtu - 40));
    (0..=8).chain(boundaries).chain(65_440..=65_540)
}

/// Writes, reads and sends `len` bytes, and finds the bytes after them unchanged.
fn move_each_way(client: &End, server: &End, region: &MemoryRegion, len: usize) {
    let (target, mut seen) = (region.span().slice(0, len as u64), vec![0; len + GUARD]);
    region.write_at(0, &seen);
    client.write_and_read_back(target, len);
    region.read_at(0, &mut seen);
    check(len, &seen[..len]);
    assert_eq!(seen[len..], UNTOUCHED, "after a Write of {len} bytes");

    server.post_receive(0, Buffer::zeroed(len + GUARD)).unwrap();
    client.run(Work::send(patterned(len + 1, len)));
    let receive = server.next();
    assert_eq!(receive.byte_len(), len);
    let received = receive.into_buffers().next().unwrap();
    check(len + 1, &received[..len]);
    assert_eq!(received[len..], UNTOUCHED, "after a Send of {len} bytes");
}

fn sweep(near: Transport, far: Transport, mtu: u32, markers: bool) {
    let net = Pair::new(Link::default().mtu(mtu));
    let a = Side::with(&net.a, builder(near).markers(markers));
    let b = Side::with(&net.b, builder(far).markers(markers));
    let (client, server) = if markers { a.connect(&b, net.b.v6) } else { a.connect(&b, net.b.v4) };
    assert_eq!((client.transport(), server.transport()), (near, far));
    let region = b.share(Buffer::zeroed(128 * KIB));
    sizes(mtu as usize).for_each(|len| move_each_way(&client, &server, &region, len));
}

fn each_size_round_a_segment_boundary(transport: Transport) {
    sweep(transport, transport, 1500, false);
}

on_each_transport!(each_size_round_a_segment_boundary);

#[test]
fn each_size_in_jumbo_frames_from_xdp_to_kernel() {
    sweep(Transport::Xdp, Transport::Kernel, 9000, false);
}

#[test]
fn each_size_with_markers_over_ipv6_from_kernel_to_xdp() {
    sweep(Transport::Kernel, Transport::Xdp, 1500, true);
}

#[test]
fn one_gibibyte_is_written_read_and_sent_over_xdp() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Xdp), Side::new(&net.b, Transport::Xdp));
    let (client, server) = a.connect(&b, net.b.v4);
    let region = b.share(Buffer::zeroed(GIB));
    let (near, start) = (patterned(0, GIB), Instant::now());

    let mut near = client.run_for_buffer(Work::write(near, region.span()));
    near.fill(0);
    let mut near = client.run_for_buffer(Work::read(near, region.span()));
    check(0, &near);
    let far = region.deregister();
    check(0, &far);

    fill(1, &mut near);
    server.post_receive(0, far).unwrap();
    client.run(Work::send(near));
    let receive = server.next();
    assert_eq!(receive.byte_len(), GIB);
    check(1, &receive.into_buffers().next().unwrap());
    eprintln!("1 GiB written, read and sent, with the checks: {:.1?}", start.elapsed());
}
