//! What the tests of every port share.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;

use lab::{Host, INTERFACE, PATIENCE, wait_for, wait_until};
use placewire_nic::host::{self, Interface};
use placewire_nic::xdp::{XdpPort, XdpSettings};
use placewire_nic::{Checksum, Mac, Port, PortError};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::frames::{ACK, ETHERNET_HEADER, SYN, Segment, ethernet, pattern};

pub const PORT: u16 = 7174;

pub fn interface_named(host: &Host, name: &str) -> Interface {
    let interfaces = host.run(host::interfaces).unwrap();
    interfaces.into_iter().find(|interface| interface.name == name).expect("the interface")
}

pub fn interface(host: &Host) -> Interface {
    interface_named(host, INTERFACE)
}

pub fn try_open(host: &Host, settings: &XdpSettings) -> Result<XdpPort, PortError> {
    let interface = interface(host);
    host.run(|| XdpPort::open(&interface, settings))
}

pub fn open(host: &Host) -> XdpPort {
    open_with_ring(host, 256)
}

pub fn open_with_ring(host: &Host, ring_size: u32) -> XdpPort {
    let settings = XdpSettings { ring_size: Some(ring_size), ..XdpSettings::default() };
    try_open(host, &settings).unwrap_or_else(|error| panic!("{error}"))
}

/// Queues a frame, unless the ring is full.
pub fn queue(port: &mut dyn Port, frame: &[u8]) -> bool {
    let has_room = port.reserve(frame.len()).map(|room| room.copy_from_slice(frame)).is_some();
    if has_room {
        port.commit(frame.len());
    }
    has_room
}

pub fn send(port: &mut dyn Port, frame: &[u8]) {
    wait_until("room in the ring", || queue(port, frame) || (port.flush() && queue(port, frame)));
    wait_until("the frame to leave", || port.flush());
}

/// The batch that is lent, which has to be within its limits.
pub fn batch(port: &dyn Port, count: usize) -> Vec<(Vec<u8>, Checksum)> {
    let frames = Vec::from_iter((0..count).map(|index| port.frame(index)));
    let before_last: usize = frames.iter().rev().skip(1).map(|frame| frame.bytes.len()).sum();
    assert!(count <= 64 && before_last < 256 << 10, "{count} frames, {before_last} bytes");
    frames.iter().map(|frame| (frame.bytes.to_vec(), frame.checksum)).collect()
}

fn drain_with_checksums(port: &mut dyn Port) -> Vec<(Vec<u8>, Checksum)> {
    let mut frames = Vec::new();
    while let count @ 1.. = port.receive() {
        frames.extend(batch(port, count));
    }
    frames
}

pub fn receive_with_checksums(port: &mut dyn Port) -> Vec<(Vec<u8>, Checksum)> {
    wait_for("a frame", || Some(drain_with_checksums(port)).filter(|frames| !frames.is_empty()))
}

pub fn drain(port: &mut dyn Port) -> Vec<Vec<u8>> {
    drain_with_checksums(port).into_iter().map(|(frame, _)| frame).collect()
}

pub fn receive(port: &mut dyn Port) -> Vec<Vec<u8>> {
    receive_with_checksums(port).into_iter().map(|(frame, _)| frame).collect()
}

/// Waits for a batch, and leaves it lent.
pub fn borrow(port: &mut dyn Port) -> usize {
    wait_for("a batch", || Some(port.receive()).filter(|&count| count > 0))
}

pub fn descriptors(port: &dyn Port) -> Vec<BorrowedFd<'_>> {
    (0..).map_while(|queue| port.descriptor(queue)).collect()
}

/// Whether `poll` reports anything, errors too, on one of the descriptors.
pub fn is_ready(descriptors: &[BorrowedFd<'_>]) -> bool {
    let mut waits: Vec<_> = descriptors.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    poll(&mut waits, Some(&Timespec::default())).unwrap() > 0
}

/// Frames of one flow, each with its own number and contents.
pub struct Flow {
    pub from: (Mac, SocketAddr),
    pub to: (Mac, SocketAddr),
}

impl Flow {
    /// From 192.0.2.1 to 192.0.2.2, which `to` is made to steer.
    pub fn between(from: &dyn Port, to: &mut dyn Port) -> Self {
        let address = |host| SocketAddr::from(([192, 0, 2, host], PORT));
        to.steer(address(2), None).unwrap();
        Self { from: (from.mac(), address(1)), to: (to.mac(), address(2)) }
    }

    /// A frame of `len` bytes, which is at least 54.
    pub fn frame(&self, number: usize, len: usize) -> Vec<u8> {
        let mut segment = Segment::new(self.from.1, self.to.1);
        (segment.sequence, segment.payload) = (number as u32, pattern(number, len - 54));
        ethernet(self.from.0, self.to.0, &segment.packet())
    }
}

/// Plays the receiving end of a TCP connection from the kernel of `peer`, and checks each byte.
/// Returns the longest frame.
pub fn receive_from_kernel(
    port: &mut dyn Port,
    peer: &Host,
    local: SocketAddr,
    len: usize,
) -> usize {
    let expected = pattern(0, len);
    let data = expected.clone();
    let sender = peer.thread(move || {
        let mut stream = TcpStream::connect_timeout(&local, PATIENCE).unwrap();
        stream.write_all(&data).unwrap();
        socket2::SockRef::from(&stream).set_linger(Some(Default::default())).unwrap();
        stream
    });
    let headers = ETHERNET_HEADER + if local.is_ipv4() { 40 } else { 60 };
    let [high, low] = ((port.max_frame() - headers) as u16).to_be_bytes();
    let (mut first, mut taken, mut longest) = (0, 0, 0);
    while taken < len {
        for (frame, checksum) in receive_with_checksums(port) {
            let segment = Segment::parse(&frame, checksum == Checksum::MayBeUnfinished);
            let mut answer = Segment::new(segment.to, segment.from);
            if segment.flags & SYN != 0 {
                first = segment.sequence.wrapping_add(1);
                (answer.flags, answer.options) = (SYN | ACK, vec![2, 4, high, low]);
            } else if segment.payload.is_empty() {
                continue;
            } else {
                let at = segment.sequence.wrapping_sub(first) as usize;
                let end = at + segment.payload.len();
                assert!(segment.payload == expected[at..end], "wrong bytes at {at}");
                (taken, answer.sequence) = (if at <= taken { end.max(taken) } else { taken }, 1);
            }
            answer.acknowledged = first.wrapping_add(taken as u32);
            longest = longest.max(frame.len());
            let answer = ethernet(port.mac(), *frame[6..].first_chunk().unwrap(), &answer.packet());
            send(port, &answer);
        }
    }
    // The reset that ends the connection must not be taken for part of the next.
    drop(sender.join().unwrap());
    while !receive(port).iter().any(|frame| Segment::parse(frame, true).flags & 0x04 != 0) {}
    longest
}
