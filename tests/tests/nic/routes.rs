//! Interfaces, routes and neighbours, as the kernel has them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use lab::{Host, Link, Pair, Routed, wait_until};
use placewire_nic::host::{self, HostRoutes, Route};
use placewire_nic::{Mac, NextHop, Routes, Unreachable};
use placewire_sys::Time;

use crate::rig::{interface, interface_named, is_ready};

const OTHER_MAC: Mac = [2, 0, 0, 0, 0, 0x42];

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn route(host: &Host, remote: &str, through: Option<u32>) -> io::Result<Route> {
    host.run(|| host::route(SocketAddr::new(ip(remote), 1), None, through))
}

/// Uses [`HostRoutes`] as an engine does, but asks again only when it is told of a change.
struct Follower {
    routes: HostRoutes,
    start: Instant,
}

impl Follower {
    fn new(host: &Host) -> Self {
        let index = interface(host).index;
        Self { routes: host.run(|| HostRoutes::open(index)).unwrap(), start: Instant::now() }
    }

    fn ask(&mut self, (local, remote): (&str, &str)) -> NextHop {
        self.routes.next_hop(Time(0) + self.start.elapsed(), ip(local), ip(remote))
    }

    #[track_caller]
    fn expect(&mut self, path: (&str, &str), expected: NextHop) {
        let mut answer = self.ask(path);
        wait_until(&format!("{expected:?} for {path:?}, after {answer:?}"), || {
            if is_ready(&[self.routes.descriptor().unwrap()]) && self.routes.follow() {
                answer = self.ask(path);
            }
            answer == expected
        });
    }
}

fn ready(mac: Mac, mtu: usize) -> NextHop {
    NextHop::Ready { mac, mtu }
}

const V4: (&str, &str) = ("192.0.2.1", "192.0.2.2");
const V6: (&str, &str) = ("2001:db8::1", "2001:db8::2");
const FAR_V4: (&str, &str) = ("192.0.2.1", "198.51.100.2");
const FAR_V6: (&str, &str) = ("2001:db8::1", "2001:db8:1::2");

#[test]
fn interfaces_are_those_of_the_calling_thread() {
    let net = Pair::new(Link::default().mtu(9000).queues(4));
    net.a.sh("ip link set eth0 address 02:00:00:00:00:42; ethtool -L eth0 rx 3");
    let (lo, eth0) = (interface_named(&net.a, "lo"), interface(&net.a));
    assert!(lo.is_loopback && lo.is_up && !lo.is_ethernet && lo.kind.is_none());
    assert_eq!((eth0.index, eth0.mac), (net.a.interface_index("eth0"), OTHER_MAC));
    assert_eq!((eth0.mtu, eth0.receive_queues, eth0.kind.as_deref()), (9000, 3, Some("veth")));
    assert_eq!(eth0.addresses, ["192.0.2.1", "2001:db8::1", "fe80::1"].map(ip));
    assert!(eth0.is_up && eth0.has_carrier && eth0.master.is_none() && !eth0.has_xdp_program);
    assert_eq!(net.a.run(|| host::interface(eth0.index)).unwrap(), eth0);
    for missing in [0, 999, u32::MAX] {
        assert_eq!(net.a.run(|| host::interface(missing)).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_route_names_its_interface_and_source() {
    let net = Pair::new(Link::default());
    let index = interface(&net.a).index;
    for (source, remote) in [V4, V6, ("192.0.2.1", "::ffff:192.0.2.2")] {
        let expected = Route { interface: index, source: ip(source), is_local: false };
        assert_eq!(route(&net.a, remote, None).unwrap(), expected);
        assert_eq!(route(&net.a, remote, Some(index)).unwrap(), expected);
    }
    for own in ["192.0.2.1", "2001:db8::1", "127.0.0.1", "::1", "0.0.0.0", "::"] {
        assert!(route(&net.a, own, None).unwrap().is_local, "{own}");
        assert!(route(&net.a, own, Some(index)).unwrap().is_local, "{own}");
    }

    let scoped = net.a.link_local_of(&net.b, 1);
    let expected = Route { interface: index, source: ip("fe80::1"), is_local: false };
    assert_eq!(net.a.run(|| host::route(scoped, None, None)).unwrap(), expected);
    assert_eq!(route(&net.a, "fe80::2", Some(index)).unwrap(), expected);
    assert!(route(&net.a, "fe80::1", Some(index)).unwrap().is_local);
    assert_eq!(route(&net.a, "fe80::2", None).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn no_route_is_unreachable_even_through_a_named_interface() {
    let net = Pair::new(Link::default());
    net.a.sh("ip route add blackhole 198.51.100.3; ip route add prohibit 2001:db8:1::3");
    let nowhere = ["198.51.100.2", "198.51.100.3", "192.0.2.255", "2001:db8:1::2", "2001:db8:1::3"];
    for remote in nowhere {
        for through in [None, Some(interface(&net.a).index)] {
            let error = route(&net.a, remote, through).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NetworkUnreachable, "{remote}: {error}");
        }
    }
}

#[test]
fn a_named_interface_is_used_though_another_is_preferred() {
    let net = Routed::new(Link::default());
    net.a.sh("ip link add near up type veth peer name far; ip link set far up");
    net.a.sh("ip route add 198.51.100.0/24 dev near; ip route add 2001:db8:1::/64 dev near");
    let (eth0, near) = (interface(&net.a).index, interface_named(&net.a, "near").index);
    let gateway = ready(interface_named(&net.router, "to-a").mac, 1500);
    for path in [FAR_V4, FAR_V6] {
        assert_eq!(route(&net.a, path.1, None).unwrap().interface, near);
        assert_eq!(route(&net.a, path.1, Some(eth0)).unwrap().interface, eth0);
        Follower::new(&net.a).expect(path, gateway);
    }
}

#[test]
fn neighbours_are_resolved_unasked_by_any_kernel_traffic() {
    let net = Pair::new(Link::default().mtu(9000));
    let mut follower = Follower::new(&net.a);
    for path in [V4, V6, ("fe80::1", "fe80::2")] {
        follower.expect(path, ready(interface(&net.b).mac, 9000));
    }
}

#[test]
fn an_interface_without_a_link_local_address_resolves_ipv6_neighbours() {
    let net = Pair::new(Link::default());
    net.a.ip("address del fe80::1/64 dev eth0");
    Follower::new(&net.a).expect(V6, ready(interface(&net.b).mac, 1500));
}

#[test]
fn gateways_and_route_mtus_are_followed() {
    let net = Routed::new(Link::default());
    let (mut follower, gateway) = (Follower::new(&net.a), interface_named(&net.router, "to-a").mac);
    follower.expect(FAR_V4, ready(gateway, 1500));
    follower.expect(FAR_V6, ready(gateway, 1500));
    net.a.ip("-4 route replace default via inet6 2001:db8::fe dev eth0 mtu 1400 congctl cubic");
    follower.expect(FAR_V4, ready(gateway, 1400));
    net.a.ip("-6 route replace default via 2001:db8::fe mtu 1300");
    follower.expect(FAR_V6, ready(gateway, 1300));
    net.a.ip("link set eth0 mtu 1350");
    follower.expect(FAR_V4, ready(gateway, 1350));
    net.a.sh("ip route del default; ip -6 route del default");
    follower.expect(FAR_V4, NextHop::Unreachable(Unreachable::NoRoute));
    follower.expect(FAR_V6, NextHop::Unreachable(Unreachable::NoRoute));
}

#[test]
fn the_ipv6_mtu_of_an_interface_is_obeyed() {
    let net = Pair::new(Link::default());
    net.a.sysctl("net/ipv6/conf/eth0/mtu", "1400");
    let (mut follower, peer) = (Follower::new(&net.a), interface(&net.b).mac);
    follower.expect(V6, ready(peer, 1400));
    follower.expect(V4, ready(peer, 1500));
}

#[test]
fn a_silent_neighbour_is_reported_and_tried_again() {
    let net = Pair::new(Link::default());
    net.a.sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "50");
    let (mut follower, path) = (Follower::new(&net.a), ("192.0.2.1", "192.0.2.9"));
    follower.expect(path, NextHop::Unreachable(Unreachable::NoNeighbour));
    net.b.ip("address add 192.0.2.9/24 dev eth0");
    follower.start -= Duration::from_secs(1);
    follower.expect(path, ready(interface(&net.b).mac, 1500));
}

#[test]
fn a_stale_neighbour_is_refreshed_and_a_permanent_one_is_left_alone() {
    let net = Pair::new(Link::default());
    net.a.sysctl("net/ipv4/neigh/eth0/delay_first_probe_time", "0");
    net.a.sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "50");
    net.a.ip("neigh add 192.0.2.2 lladdr 02:00:00:00:00:42 dev eth0 nud stale");
    net.a.ip("neigh add 2001:db8::2 lladdr 02:00:00:00:00:42 dev eth0 nud permanent");
    let (mut follower, peer) = (Follower::new(&net.a), interface(&net.b).mac);
    assert_eq!(follower.ask(V6), ready(OTHER_MAC, 1500));
    follower.expect(V4, ready(peer, 1500));
    assert!(net.a.ip("neigh show 2001:db8::2").contains("PERMANENT"));
}

#[test]
fn changes_of_neighbour_address_and_link_are_followed() {
    let net = Pair::new(Link::default());
    let (mut follower, peer) = (Follower::new(&net.a), ready(interface(&net.b).mac, 1500));
    let gone = NextHop::Unreachable;
    follower.expect(V4, peer);
    for (host, change, expected) in [
        (
            &net.a,
            "neigh replace 192.0.2.2 lladdr 02:00:00:00:00:42 dev eth0",
            ready(OTHER_MAC, 1500),
        ),
        (&net.a, "neigh del 192.0.2.2 dev eth0", peer),
        (&net.a, "address del 192.0.2.1/24 dev eth0", gone(Unreachable::AddressGone)),
        (&net.a, "address add 192.0.2.1/24 dev eth0", peer),
        (&net.b, "link set eth0 down", gone(Unreachable::LinkDown)),
        (&net.b, "link set eth0 up", peer),
        (&net.a, "link set eth0 down", gone(Unreachable::LinkDown)),
        (&net.a, "link del eth0", gone(Unreachable::LinkGone)),
    ] {
        host.ip(change);
        follower.expect(V4, expected);
    }
    follower.routes.follow();
    assert!(!is_ready(&[follower.routes.descriptor().unwrap()]));
}

#[test]
fn a_change_lost_to_an_overflow_is_noticed() {
    let net = Pair::new(Link::default());
    let mut follower = Follower::new(&net.a);
    follower.expect(V4, ready(interface(&net.b).mac, 1500));
    let noise =
        "neigh add 192.0.2.9 lladdr 02:00:00:00:00:09 dev eth0\nneigh del 192.0.2.9 dev eth0\n";
    let change = "neigh replace 192.0.2.2 lladdr 02:00:00:00:00:42 dev eth0\n";
    net.a.command("ip").args(["-batch", "-"]).stdin(noise.repeat(5000) + change).succeed();
    assert!(follower.routes.follow());
    assert_eq!(follower.ask(V4), ready(OTHER_MAC, 1500));
}
