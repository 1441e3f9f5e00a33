//! The host's configuration changes under a running AF_XDP connection to a kernel peer.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use lab::{Bridge, Capture, Host, INTERFACE, Link, PATIENCE, Pair, Routed, wait_until};
use placewire::{Buffer, ErrorKind, MemoryRegion, Transport, Work};

use crate::common::*;

const NEW_MAC: &str = "02:00:00:00:00:42";

struct Running {
    client: End,
    _server: End,
    region: MemoryRegion,
}

impl Running {
    fn new(near: &Host, far: &Host, address: impl Into<IpAddr>) -> Self {
        let (a, b) = (Side::new(near, Transport::Xdp), Side::new(far, Transport::Kernel));
        let (client, _server) = a.connect(&b, address);
        let running = Self { client, _server, region: b.share(Buffer::zeroed(256 * KIB)) };
        running.exchange(0);
        running
    }

    fn exchange(&self, start: usize) {
        self.client.write_and_read_back(self.region.span(), start);
    }

    /// Waits until the longest frames that `far` gets from us have `wanted` bytes.
    fn expect_frames_of(&self, far: &Host, wanted: usize) {
        let local = self.client.info().unwrap().local.port();
        wait_until(&format!("frames of {wanted} bytes"), || {
            let capture = Capture::start(far, INTERFACE);
            self.exchange(wanted);
            let rows = capture.finish().fields(&format!("tcp.srcport == {local}"), &["frame.len"]);
            let longest = rows.iter().map(|row| row[0].parse::<usize>().unwrap()).max().unwrap();
            // An FPDU is a multiple of 4 bytes.
            (wanted - 3..=wanted).contains(&longest)
        });
    }
}

#[test]
fn a_new_mac_of_our_own_is_followed() {
    let net = Bridge::new(Link::default());
    // As a switch with port security does, this one takes only the interface's present address.
    let running = Running::new(&net.a, &net.b, net.b.v4);
    net.a.ip(&format!("link set eth0 address {NEW_MAC}"));
    net.filter(&format!("iifname port1 ether saddr != {NEW_MAC} drop"));
    net.b.ip("neighbour flush all");
    running.exchange(1);
}

#[test]
fn a_new_mac_of_the_peer_is_followed() {
    let net = Bridge::new(Link::default());
    let running = Running::new(&net.a, &net.b, net.b.v6);
    net.b.sysctl("net/ipv6/conf/eth0/ndisc_notify", "1");
    net.b.ip(&format!("link set eth0 address {NEW_MAC}"));
    running.exchange(1);
}

#[test]
fn a_new_gateway_is_followed() {
    let net = Routed::new(Link::default());
    let running = Running::new(&net.a, &net.b, net.b.v4);
    // The old gateway's neighbour entry stays, and leads nowhere.
    net.a.ip("neighbour replace 192.0.2.254 dev eth0 lladdr 02:00:00:00:00:99 nud permanent");
    net.router.ip("address add 192.0.2.253/24 dev to-a");
    running.client.post(Work::read((), running.region.span())).unwrap();
    net.a.ip("route replace default via 192.0.2.253");
    running.client.next();
    running.exchange(1);
}

#[test]
fn a_route_that_comes_back_is_used_again() {
    let net = Routed::new(Link::default());
    let running = Running::new(&net.a, &net.b, net.b.v6);
    net.a.ip("-6 route delete default");
    wait_until("the traffic to stop", || {
        running.client.post(Work::read((), running.region.span())).unwrap();
        running.client.completions.wait(Duration::from_millis(300)).is_none()
    });
    net.a.ip("-6 route add default via 2001:db8::fe");
    running.client.next();
    running.exchange(1);
}

#[test]
fn the_mtu_is_followed_down_and_up_again() {
    let net = Pair::new(Link::default().mtu(9000).offloads_off());
    let running = Running::new(&net.a, &net.b, net.b.v4);
    for mtu in [1400, 9000] {
        for host in [&net.a, &net.b] {
            host.ip(&format!("link set eth0 mtu {mtu}"));
        }
        running.expect_frames_of(&net.b, mtu + 14);
    }
}

#[test]
fn an_mtu_raised_after_attaching_breaks_no_new_connection() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Xdp), Side::new(&net.b, Transport::Kernel));
    let region = b.share(Buffer::zeroed(MIB));
    let _before = a.connect(&b, net.b.v4);
    for host in [&net.a, &net.b] {
        host.ip("link set eth0 mtu 9000");
    }
    a.connect(&b, net.b.v4).0.write_and_read_back(region.span(), 0);
}

#[test]
fn a_wildcard_listener_serves_an_address_added_later() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Kernel), Side::new(&net.b, Transport::Xdp));
    let listener = b.listen(Ipv4Addr::UNSPECIFIED);
    net.b.ip("address add 192.0.2.20/24 dev eth0");
    let address = (Ipv4Addr::new(192, 0, 2, 20), listener.address().port()).into();
    let region = b.share(Buffer::zeroed(MIB));
    // Until the XDP program has the address, the kernel's socket serves it.
    wait_until("a connection over xdp", || {
        let (client, server) = (a.end(), b.end());
        std::thread::scope(|scope| {
            scope.spawn(|| server.accept(&listener));
            a.dial(&client, address);
        });
        client.write_and_read_back(region.span(), 0);
        server.transport() == Transport::Xdp
    });
}

#[test]
fn an_address_that_is_gone_for_good_is_named() {
    let net = Pair::new(Link::default());
    let a = Side::with(&net.a, builder(Transport::Xdp).timeout(Duration::from_secs(3)));
    let (client, _server) = a.connect(&Side::new(&net.b, Transport::Kernel), net.b.v4);
    net.a.ip("address delete 192.0.2.1/24 dev eth0");
    let error = client.wait_closed(PATIENCE).expect("an error").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("the local address is gone"), "{error}");
}
