//! Segmentation and merged receives against the kernel's TCP, over virtio and DPDK's tap driver.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use lab::{Capture, Host, INTERFACE, Link, PATIENCE, Pair, Pcap, alone, wait_until};
use placewire_nic::dpdk::DpdkPort;
use placewire_nic::{Checksum, LargeFrame, Port, host};

use super::{settings, start, vhost};
use crate::frames::{ACK, SYN, Segment, ethernet, pattern, sum};
use crate::rig::*;

const PSH: u8 = 0x08;
const OWN: [&str; 2] = ["192.0.2.1", "2001:db8::1"];
const FAR: [&str; 2] = ["192.0.2.2", "2001:db8::2"];

fn at(ip: &str) -> SocketAddr {
    SocketAddr::new(ip.parse().unwrap(), PORT)
}

fn add_ipv6(port: &DpdkPort) {
    let tap = host::interface(port.interface()).unwrap().name;
    Host::current().ip(&format!("address add {}/64 dev {tap} nodad", OWN[1]));
}

/// A virtio port in this host, whose wire leaves from `a`.
fn virtio(link: Link) -> (Pair, DpdkPort) {
    let (net, directory) = (Pair::new(link), tempfile::tempdir().unwrap());
    net.a.leave_to_dpdk();
    let path = directory.path().join("vhost");
    vhost::serve(&path, &net.a);
    let port = start(&settings(&format!("net_virtio_user0,path={}", path.display()), 1, 1500));
    add_ipv6(&port);
    (net, port)
}

/// Sends the kernel of `peer` two large frames of `len` bytes with a small one after each, and
/// checks what its socket reads. Returns what its interface saw.
fn send_to_kernel(
    port: &mut DpdkPort,
    peer: &Host,
    family: usize,
    len: usize,
    segment: usize,
) -> Pcap {
    let listener = peer.run(|| TcpListener::bind((at(FAR[family]).ip(), 0))).unwrap();
    socket2::SockRef::from(&listener).set_recv_buffer_size(1 << 20).unwrap();
    let (own, far) = (at(OWN[family]), listener.local_addr().unwrap());
    port.steer(own, Some(far)).unwrap();
    let (capture, macs) = (Capture::start(peer, INTERFACE), (port.mac(), interface(peer).mac));
    let frame = |segment: &Segment| ethernet(macs.0, macs.1, &segment.packet());
    let mut next = Segment::new(own, far);
    send(port, &frame(&Segment { flags: SYN, sequence: u32::MAX, ..next.clone() }));
    next.acknowledged = Segment::parse(&receive(port)[0], true).sequence.wrapping_add(1);
    send(port, &frame(&next));
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_nonblocking(true).unwrap();

    next.flags = ACK | PSH;
    for round in 0..2 {
        let data = pattern(round, len + 10);
        let mut whole = frame(&Segment { payload: data[..len].into(), ..next.clone() });
        let (tcp_at, addresses) = [(34, 26..34), (54, 22..54)][family].clone();
        let pseudo = [&whole[addresses], &[0, 6], &(20 + len as u16).to_be_bytes()].concat();
        whole[tcp_at + 16..][..2].copy_from_slice(&sum(&pseudo).to_be_bytes());
        let (headers, payload) = whole.split_at(tcp_at + 20);
        let payload = payload.split_at(round * ((len / 3) | 1)).into();
        assert!(port.send_large(LargeFrame { headers, tcp_at, payload, segment }));
        next.sequence += len as u32;
        send(port, &frame(&Segment { payload: data[len..].into(), ..next.clone() }));
        next.sequence += 10;
        let mut read = Vec::new();
        wait_until("the bytes", || {
            drain(port);
            stream.read_to_end(&mut read).is_err() && read.len() >= data.len()
        });
        assert!(read == data);
    }
    assert_eq!(port.counters().invalid_descriptors, 0);
    let pcap = capture.finish();
    // The reset that this ends with goes to the tap.
    port.unsteer(own, Some(far));
    pcap
}

/// Has the kernel of `peer` send ten segments, which have to come in longer frames, verified.
fn receive_merged(port: &mut DpdkPort, peer: &Host, own: SocketAddr) {
    port.steer(own, None).unwrap();
    let far = peer.thread(move || TcpStream::connect_timeout(&own, PATIENCE).unwrap());
    let syn = Segment::parse(&receive(port)[0], true);
    let mut answer = Segment::new(own, syn.from);
    (answer.flags, answer.acknowledged) = (SYN | ACK, syn.sequence.wrapping_add(1));
    answer.options = [[2, 4], 1400_u16.to_be_bytes()].concat();
    let answer = ethernet(port.mac(), interface(peer).mac, &answer.packet());
    send(port, &answer);
    let (mut stream, data) = (far.join().unwrap(), pattern(0, 14_000));
    stream.write_all(&data).unwrap();
    let (mut read, mut longest) = (Vec::new(), 0);
    while read.len() < data.len() {
        for (frame, checksum) in receive_with_checksums(port) {
            let segment = Segment::parse(&frame, true);
            if segment.sequence.wrapping_sub(syn.sequence) as usize == read.len() + 1 {
                assert_eq!(checksum, Checksum::Verified);
                longest = longest.max(frame.len());
                read.extend(segment.payload);
            }
        }
    }
    assert!(read == data && longest > 2800, "the longest frame had {longest} bytes");
    port.unsteer(own, None);
}

/// The length of each segment, all of which have to be in order and, if `are_finished`, sound.
fn lengths(pcap: &Pcap, are_finished: bool) -> Vec<usize> {
    let checks = format!(
        "-o tcp.check_checksum:TRUE -o ip.check_checksum:TRUE -Y tcp.len>0&&tcp.srcport=={PORT} \
         -T fields -e tcp.len -e tcp.seq_raw -e tcp.checksum.status -e ip.checksum.status"
    );
    let (rows, mut position) = (pcap.tshark(&Vec::from_iter(checks.split_whitespace())), 0);
    let length = |row: &str| {
        let row = Vec::from_iter(row.split_whitespace().map(|it| it.parse::<usize>().unwrap()));
        assert!(row[1] == position && (row[2] == 1 || !are_finished), "{row:?}");
        assert_ne!(row.get(3), Some(&0), "a wrong IP checksum");
        position += row[0];
        row[0]
    };
    rows.lines().map(length).collect()
}

fn assert_is_cut(port: &mut DpdkPort, peer: &Host, family: usize, len: usize, segment: usize) {
    let mut round = Vec::from_iter((0..len).step_by(segment).map(|at| segment.min(len - at)));
    round.push(10);
    assert_eq!(lengths(&send_to_kernel(port, peer, family, len, segment), true), round.repeat(2));
}

#[test]
fn virtio_carries_large_frames_whole_in_both_directions() {
    alone(|| {
        let (net, mut port) = virtio(Link::default());
        for own in OWN.map(at) {
            receive_merged(&mut port, &net.b, own);
        }
        let mode = "net_virtio_user driver, offloaded checksums, segmentation, merged receives";
        assert_eq!(port.mode(), mode);
        let len = port.offloads().large_payload;
        assert!(len > 63 << 10);
        for family in 0..2 {
            let pcap = send_to_kernel(&mut port, &net.b, family, len, 1440);
            assert_eq!(lengths(&pcap, false), [len, 10, len, 10]);
        }
    });
}

#[test]
fn what_virtio_sends_is_cut_into_sound_segments() {
    alone(|| {
        let (net, mut port) = virtio(Link::default().offloads_off());
        assert!(port.offloads().large_payload > 0, "{}", port.mode());
        // The last is too short for some adapters, so the port cuts it, into more than a burst.
        for (family, len, segment) in [(0, 40_001, 1460), (1, 40_001, 1439), (0, 9001, 100)] {
            assert_is_cut(&mut port, &net.b, family, len, segment);
        }
    });
}

#[test]
fn the_tap_takes_merged_frames_and_unfinished_checksums() {
    alone(|| {
        let (net, mut port) = virtio(Link::default());
        let tap = host::interface(port.interface()).unwrap().name;
        let capture = Capture::start(&Host::current(), &tap);
        for own in OWN.map(at) {
            let (listener, data) = (TcpListener::bind(own).unwrap(), pattern(0, 200_000));
            let datagrams = UdpSocket::bind(own).unwrap();
            let near = thread::spawn(move || {
                let (mut stream, mut read) = (listener.accept().unwrap().0, Vec::new());
                stream.read_to_end(&mut read).and_then(|_| stream.write_all(&read)).unwrap();
                assert_eq!(datagrams.recv(&mut read).unwrap(), 5);
            });
            let far = net.b.thread(move || {
                let mut stream = TcpStream::connect_timeout(&own, PATIENCE).unwrap();
                let socket = UdpSocket::bind((stream.local_addr().unwrap().ip(), 0)).unwrap();
                socket.send_to(b"hello", own).unwrap();
                stream.write_all(&data).and(stream.shutdown(std::net::Shutdown::Write)).unwrap();
                let mut echo = Vec::new();
                stream.read_to_end(&mut echo).unwrap();
                assert!(echo == data);
            });
            wait_until("the kernels' exchange", || {
                drain(&mut port).is_empty() && near.is_finished() && far.is_finished()
            });
            near.join().and(far.join()).unwrap();
        }
        // tshark needs a host other than this process's own.
        let merged =
            Pcap::open(capture.finish().path()).fields("tcp.len > 1500", &["eth.type"]).concat();
        assert!(["0x0800", "0x86dd"].iter().all(|kind| merged.iter().any(|it| it == kind)));
    });
}

#[test]
fn the_port_cuts_what_the_tap_driver_cannot() {
    alone(|| {
        let mut port = start(&settings("net_tap0,iface=wire", 1, 1490));
        assert_eq!(port.mode(), "net_tap driver, offloaded checksums, segmentation");
        add_ipv6(&port);
        let peer = Host::new();
        Host::current().ip(&format!("link set wire netns {} name eth0", peer.path()));
        peer.ip("link set eth0 address 02:00:00:00:00:02 up");
        peer.ip(&format!("address add {}/24 dev eth0", FAR[0]));
        peer.ip(&format!("address add {}/64 dev eth0 nodad", FAR[1]));
        // The driver cuts the first. It would spoil an odd length, and refuse IPv6 or 65 segments.
        for (family, len, segment) in
            [(0, 40_001, 1450), (0, 40_001, 1449), (1, 40_001, 1430), (0, 65 * 300, 300)]
        {
            assert_is_cut(&mut port, &peer, family, len, segment);
        }
    });
}
