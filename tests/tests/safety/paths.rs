//! Paths that drop or leave unfinished what a kernel's TCP copes with.

use lab::peer::{Carrier, Peer, Segment, Startup};
use lab::{Bridge, Capture, Link, Pair};
use placewire::{Buffer, Transport, Work};

use crate::common::*;

#[test]
fn a_path_that_drops_large_packets_in_silence_is_survived_and_measured() {
    let net = Bridge::new(Link::default().mtu(9000).offloads_off());
    let (a, b) = (Side::new(&net.a, Transport::Auto), Side::new(&net.b, Transport::Auto));
    let (client, _server) = a.connect(&b, net.b.v4);
    assert_eq!(client.transport(), Transport::Packet);
    let region = b.share(Buffer::zeroed(MIB));
    net.filter("ip length > 1400 counter drop");
    (0..4).for_each(|round| client.write_and_read_back(region.span(), round));
    assert!(net.dropped() > 0);

    let capture = Capture::start(&net.switch, "port2");
    client.write_and_read_back(region.span().slice(0, 100_000), 9);
    assert!(capture.finish().count("ip.len > 1300") > 100);
}

#[test]
fn no_segment_ends_inside_the_last_word_of_a_message() {
    let net = Pair::new(Link::default());
    let side = Side::new(&net.a, Transport::Xdp);
    let (listener, end) = (side.listen(net.a.v4), side.end());
    let mut peer = Peer::connect(&net.b, listener.address());
    peer.send_startup(&Startup::request().enhanced(1, 1));
    end.accept(&listener);
    let _ = peer.recv_startup();
    peer.send(Segment::write(1, 0, b""));
    let mut cut = 0;
    for len in 1400..1460 {
        end.run(Work::send(Buffer::zeroed(len)));
        let first = peer.recv().payload.len();
        if first < len {
            assert!(
                len - first >= 8 && peer.recv().payload.len() == len - first,
                "{first} of {len}"
            );
            cut += 1;
        }
    }
    assert!((8..52).contains(&cut), "{cut}");
}

/// The kernel leaves a checksum to the device, and no virtual one fills it in.
#[test]
fn an_unfinished_checksum_is_taken_behind_macvlan() {
    let net = Pair::new(Link::default());
    net.b.ip("link add child link eth0 up type macvlan mode bridge");
    // Or the parent answers for the child too, and sometimes first.
    net.b.sysctl("net/ipv4/conf/all/arp_ignore", "1");
    net.b.ip("address flush dev eth0");
    net.b.ip("address add 192.0.2.2/24 dev child");
    let (a, b) = (Side::new(&net.a, Transport::Kernel), Side::new(&net.b, Transport::Xdp));
    let (client, server) = a.connect(&b, net.b.v4);
    assert_eq!(server.transport(), Transport::Xdp);
    let region = b.share(Buffer::zeroed(MIB));
    client.write_and_read_back(region.span(), 0);
    let counters = b.endpoint.counters();
    assert!(counters.unfinished_checksums > 0 && counters.bad_checksums == 0, "{counters:?}");
}
