//! Frames of up to 64 KiB cross a veth whole. What reaches a wire is cut up, and still right.

use std::net::IpAddr;

use lab::{Bridge, Capture, Host, Link, Pair, Pcap, Routed};
use placewire::{Buffer, EndpointBuilder, Transport, Work};

use crate::common::*;

const SIZES: [usize; 6] = [64 * KIB, 1429, 300_001, 20, 16 * KIB, 100_000];
const CHECKS: [&str; 4] = ["-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE"];

/// Writes a burst from the first side to the second, and returns what passed `place`.
fn record([a, b]: [Side; 2], address: IpAddr, place: (&Host, &str)) -> Pcap {
    let capture = Capture::start(place.0, place.1);
    let (client, _server) = a.connect(&b, address);
    let region = b.share(Buffer::zeroed(SIZES.iter().sum()));
    let spans = SIZES.iter().scan(0, |at, &len| Some((std::mem::replace(at, *at + len), len)));
    let write =
        |(at, len)| Work::write(patterned(at, len), region.span().slice(at as u64, len as u64));
    client.post_all(&mut spans.map(write).collect()).unwrap();
    SIZES.iter().for_each(|_| drop(client.next()));
    check(0, &region.deregister());
    capture.finish()
}

fn numbers(text: &str) -> Vec<usize> {
    text.split(',').map(|number| number.parse().unwrap()).collect()
}

/// Returns the length of the longest ULPDU.
fn assert_is_right_on_a_wire(pcap: &Pcap) -> usize {
    assert_eq!(pcap.count("frame.len > 1514"), 0);
    let tree = pcap.tshark(&[&CHECKS[..], &["-V", "-Y", "tcp"]].concat());
    for fault in ["Malformed", "Bad CRC", "incorrect", "Expert Info (Error"] {
        assert!(!tree.contains(fault), "tshark says {fault:?}");
    }
    // The Request, with its enhanced word, follows the SYN.
    let (mut position, mut lengths) = (25, Vec::new());
    for row in pcap.fields("iwarp_mpa.fpdu", &["tcp.nxtseq", "iwarp_mpa.ulpdulength"]) {
        let fpdus = numbers(&row[1]);
        position += fpdus.iter().map(|len| (2 + len).next_multiple_of(4) + 4).sum::<usize>();
        assert_eq!(numbers(&row[0]), [position], "a segment that ends an FPDU starts another");
        lengths.extend(fpdus);
    }
    assert_eq!(tree.matches("Good CRC32").count(), lengths.len());
    assert_eq!(lengths.iter().map(|len| len - 14).sum::<usize>(), SIZES.iter().sum::<usize>());
    lengths.into_iter().max().unwrap()
}

#[test]
fn they_cross_a_veth_whole() {
    for transport in [Transport::Auto, Transport::Packet, Transport::Xdp] {
        let net = Pair::new(Link::default());
        let sides = [&net.a, &net.b].map(|node| Side::new(node, transport));
        let pcap = record(sides, net.b.v4.into(), (&net.a, "eth0"));
        assert!(pcap.count("frame.len > 40000") >= 3, "{transport}");
    }
}

#[test]
fn large_fpdus_are_cut_along_segments_before_a_bridge() {
    for (transport, is_ipv6) in
        [(Transport::Auto, false), (Transport::Packet, true), (Transport::Xdp, false)]
    {
        let net = Bridge::new(Link::default().offloads_off());
        let sides = [&net.a, &net.b].map(|node| Side::new(node, transport));
        let address = if is_ipv6 { net.b.v6.into() } else { net.b.v4.into() };
        let longest = assert_is_right_on_a_wire(&record(sides, address, (&net.switch, "port2")));
        assert!(longest > 15_000, "{transport}: {longest}");
    }
}

/// The frames reach the router whole, and it has to cut them.
fn through_a_router(peer: EndpointBuilder) -> usize {
    let net = Routed::new(Link::default());
    net.router.sh("ethtool -K to-b tso off gso off tx off");
    net.b.sh("ethtool -K eth0 tx off");
    let sides = [Side::new(&net.a, Transport::Packet), Side::with(&net.b, peer)];
    assert_is_right_on_a_wire(&record(sides, net.b.v4.into(), (&net.b, "eth0")))
}

#[test]
fn large_fpdus_are_cut_along_segments_by_a_router() {
    assert!(through_a_router(builder(Transport::Packet)) > 15_000);
}

/// A port that records takes no large frames, so its end does not offer large FPDUs.
#[test]
fn a_peer_that_makes_no_offer_gets_an_fpdu_in_each_segment() {
    let directory = tempfile::tempdir().unwrap();
    let peer = builder(Transport::Packet).pcap(directory.path().join("own.pcap"));
    assert_eq!(through_a_router(peer), 1448 - 6);
}

#[test]
fn big_tcp_frames_of_the_kernel_are_taken_or_not_let_form() {
    for transport in [Transport::Auto, Transport::Packet, Transport::Xdp] {
        let net = Pair::new(Link::default());
        [&net.a, &net.b].iter().for_each(|node| drop(node.ip("link set eth0 gso_max_size 185000")));
        let capture = Capture::start(&net.a, "eth0");
        let (a, b) = (Side::new(&net.a, Transport::Kernel), Side::new(&net.b, transport));
        let (client, _server) = a.connect(&b, net.b.v6);
        let region = b.share(Buffer::zeroed(4 * MIB));
        client.run(Work::write(patterned(0, 4 * MIB), region.span()));
        check(0, &region.deregister());
        let pcap = capture.finish();
        assert_eq!(pcap.count("frame.len > 70000") > 0, transport != Transport::Xdp, "{transport}");
        // Or they were all lost, and sent again in pieces.
        let frames = b.endpoint.counters().frames_received;
        assert!(transport == Transport::Xdp || frames < 1000, "{transport}: {frames}");
    }
}
