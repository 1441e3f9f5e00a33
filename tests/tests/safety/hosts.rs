//! Whatever a host does to a socket, it does to `auto`.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use lab::{Host, Link, PATIENCE, Routed};
use placewire::{Buffer, ErrorKind, Transport};

use crate::common::*;

const PORT: u16 = 7174;
const LEN: usize = 100 * KIB;
/// How long a connection that is never answered is waited for.
const BRIEF: Duration = Duration::from_millis(1500);

/// The client is `a`, at 192.0.2.1, and the server is `b`, at 198.51.100.2.
struct Case {
    net: Routed,
    listen: SocketAddr,
    dial: SocketAddr,
    interface: Option<&'static str>,
}

/// Which ends `auto` takes over: the client's, and the server's.
type Bypassed = [bool; 2];
const BOTH: Bypassed = [true, true];
const CLIENT: Bypassed = [true, false];
const SERVER: Bypassed = [false, true];
const NEITHER: Bypassed = [false, false];

impl Case {
    fn new() -> Self {
        let net = Routed::new(Link::default());
        let address = (net.b.v4, PORT).into();
        Self { net, listen: address, dial: address, interface: None }
    }

    fn at(self, address: &str) -> Self {
        let address = SocketAddr::new(address.parse().unwrap(), PORT);
        Self { listen: address, dial: address, ..self }
    }

    /// The client's address as the server sees it, and the transports of both ends.
    fn attempt(
        &self,
        [near, far]: [Transport; 2],
        timeout: Duration,
    ) -> Result<(IpAddr, [Transport; 2]), ErrorKind> {
        let settings = |transport| {
            self.interface.into_iter().fold(builder(transport), |it, name| it.interface(name))
        };
        let a = Side::with(&self.net.a, settings(near).timeout(timeout));
        let b = Side::with(&self.net.b, settings(far));
        let listener = b.host.run(|| b.endpoint.listen(self.listen)).unwrap();
        let (client, server) = (a.end(), b.end());
        a.host.run(|| client.start_connect(self.dial, ())).map_err(|error| error.kind())?;
        let request = lab::wait_for("a request or a failure", || {
            listener.poll().map(Ok).or_else(|| client.error().map(Err))
        });
        request.map_err(|error| error.kind())?.accept(&server, ()).unwrap();
        client.wait_connected().unwrap();
        let region = b.share(Buffer::zeroed(LEN));
        client.write_and_read_back(region.span(), 1);
        let outcome =
            (server.info().unwrap().remote.ip(), [client.transport(), server.transport()]);
        client.disconnect();
        server.closed();
        client.closed();
        Ok(outcome)
    }

    /// Each pairing of `auto` and `kernel` connects, from the same address, and moves data.
    #[track_caller]
    fn works(&self, from: &str, bypassed: Bypassed) {
        for transports in pairings() {
            let is_taken = |end: usize| transports[end] == Transport::Auto && bypassed[end];
            let taken =
                [0, 1].map(|end| if is_taken(end) { Transport::Packet } else { Transport::Kernel });
            let expected = Ok((from.parse().unwrap(), taken));
            assert_eq!(self.attempt(transports, PATIENCE), expected, "{transports:?}");
        }
    }

    /// Each pairing fails in the same way.
    #[track_caller]
    fn fails(&self, kind: ErrorKind) {
        let timeout = if kind == ErrorKind::TimedOut { BRIEF } else { PATIENCE };
        for transports in pairings() {
            assert_eq!(self.attempt(transports, timeout), Err(kind), "{transports:?}");
        }
    }
}

/// The kernel's own comes first.
fn pairings() -> impl Iterator<Item = [Transport; 2]> {
    let each = [Transport::Kernel, Transport::Auto];
    each.into_iter().flat_map(move |near| each.map(|far| [near, far]))
}

/// Adds a chain to a table of its own. `place` is its type, hook and priority.
pub fn chain(host: &Host, family: &str, place: &str, rules: &str) {
    let name = place.split(' ').nth(2).unwrap();
    host.nft(&format!("table {family} lab {{ chain at_{name} {{ type {place};\n{rules}\n}}; }}\n"));
}

/// Lets in ICMPv6, the server's port, and what connection tracking knows.
pub fn stateful_firewall(host: &Host) {
    let rules = "policy drop; ct state invalid drop; ct state established,related accept
                 meta l4proto 58 accept; tcp dport 7174 ct state new accept";
    chain(host, "inet", "filter hook input priority 0", rules);
    chain(host, "inet", "filter hook output priority 0", "ct state invalid drop");
}

fn drops_at(host: fn(&Routed) -> &Host, family: &str, hook: &str) {
    let case = Case::new();
    chain(host(&case.net), family, &format!("filter hook {hook}"), "tcp dport 7174 drop");
    case.fails(ErrorKind::TimedOut);
}

/// Joins each node to the router a second time, by `eth1`, with no address.
fn add_second_links(net: &Routed) {
    Link::default().connect((&net.a, "eth1"), (&net.router, "to-a1"));
    Link::default().connect((&net.b, "eth1"), (&net.router, "to-b1"));
}

#[test]
fn a_plain_host() {
    let case = Case::new();
    case.works("192.0.2.1", BOTH);
    case.at("2001:db8:1::2").works("2001:db8::1", BOTH);
}

#[test]
fn a_drop_at_ingress() {
    drops_at(|net| &net.b, "netdev", "ingress device eth0 priority 0");
}

#[test]
fn a_drop_at_prerouting() {
    drops_at(|net| &net.b, "inet", "prerouting priority raw");
}

#[test]
fn a_drop_at_input() {
    drops_at(|net| &net.b, "inet", "input priority 0");
}

#[test]
fn a_drop_at_output() {
    drops_at(|net| &net.a, "inet", "output priority 0");
}

#[test]
fn a_drop_at_postrouting() {
    drops_at(|net| &net.a, "inet", "postrouting priority 0");
}

#[test]
fn a_drop_at_egress() {
    drops_at(|net| &net.a, "netdev", "egress device eth0 priority 0");
}

#[test]
fn a_filter_that_rejects() {
    let case = Case::new().at("2001:db8:1::2");
    chain(
        &case.net.b,
        "inet",
        "filter hook input priority 0",
        "tcp dport 7174 reject with tcp reset",
    );
    case.fails(ErrorKind::Refused);
}

#[test]
fn a_filter_that_lets_only_the_syn_out() {
    let case = Case::new();
    chain(&case.net.a, "inet", "filter hook output priority 0", "tcp flags & syn == 0 drop");
    case.fails(ErrorKind::TimedOut);
}

#[test]
fn stateful_firewalls_that_allow_it_and_forget_it_afterwards() {
    let case = Case::new();
    let hosts: [&Host; 2] = [&case.net.a, &case.net.b];
    hosts.into_iter().for_each(stateful_firewall);
    case.works("192.0.2.1", BOTH);
    for host in hosts {
        let entries =
            host.run(|| std::fs::read_to_string("/proc/thread-self/net/nf_conntrack")).unwrap();
        assert!(entries.contains("dport=7174") && !entries.contains("ESTABLISHED"), "{entries}");
    }
}

#[test]
fn a_syn_proxy() {
    let case = Case::new();
    case.net.b.sysctl("net/netfilter/nf_conntrack_tcp_loose", "0");
    chain(
        &case.net.b,
        "inet",
        "filter hook prerouting priority raw",
        "tcp dport 7174 tcp flags syn notrack",
    );
    let rule =
        "tcp dport 7174 ct state invalid,untracked synproxy mss 1460 wscale 7 timestamp sack-perm";
    chain(&case.net.b, "inet", "filter hook input priority 0", rule);
    case.works("192.0.2.1", CLIENT);
}

#[test]
fn an_ipsec_policy_with_no_keys() {
    let case = Case::new();
    case.net.a.ip("xfrm policy add dst 198.51.100.2 dir out tmpl proto esp mode transport");
    case.fails(ErrorKind::TimedOut);
}

#[test]
fn an_ipsec_policy_that_waits_for_its_keys() {
    let case = Case::new();
    case.net
        .a
        .ip("xfrm policy add dst 198.51.100.0/24 dir out tmpl proto esp mode transport level use");
    case.works("192.0.2.1", SERVER);
}

#[test]
fn an_ipsec_policy_that_comes_after_the_takeover_ends_what_it_covers() {
    let net = Routed::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Auto), Side::new(&net.b, Transport::Auto));
    let [(covered, _far), (spared, _far_too)] = [(); 2].map(|()| a.connect(&b, net.b.v4));
    let port = covered.info().unwrap().local.port();
    net.a.ip(&format!(
        "xfrm policy add dst 198.51.100.2 proto tcp sport {port} dir out tmpl proto esp"
    ));
    let error = covered.wait_closed(PATIENCE).unwrap().unwrap_err();
    assert!(error.to_string().contains("IPsec"), "{error}");
    let region = b.share(Buffer::zeroed(LEN));
    spared.write_and_read_back(region.span(), 1);
    assert_eq!(spared.transport(), Transport::Packet);
}

#[test]
fn an_ipsec_policy_that_takes_nothing_in_plain_text() {
    let case = Case::new();
    case.net.b.ip("xfrm policy add src 192.0.2.1 dir in tmpl proto esp mode transport");
    case.fails(ErrorKind::TimedOut);
}

/// Encrypts what `from` sends to `to`.
fn encrypt(from: &lab::Node, to: &lab::Node, mode: &str) {
    let ends = format!("src {} dst {}", from.v4, to.v4);
    let key = format!("0x{}", "5a".repeat(20));
    for (host, direction) in [(from, "out"), (to, "in")] {
        host.ip(&format!(
            "xfrm state add {ends} proto esp spi 1 mode {mode} aead rfc4106(gcm(aes)) {key} 128"
        ));
        host.ip(&format!(
            "xfrm policy add {ends} dir {direction} tmpl {ends} proto esp mode {mode}"
        ));
    }
}

#[test]
#[ignore = "it runs in the guest, which has ESP"]
fn ipsec_in_both_directions() {
    let case = Case::new();
    encrypt(&case.net.a, &case.net.b, "transport");
    encrypt(&case.net.b, &case.net.a, "transport");
    case.works("192.0.2.1", NEITHER);
}

/// The server's interface shows the kernel these packets again, once they are decrypted.
#[test]
#[ignore = "it runs in the guest, which has ESP"]
fn an_ipsec_tunnel_in_one_direction() {
    let case = Case::new();
    encrypt(&case.net.a, &case.net.b, "tunnel");
    case.works("192.0.2.1", NEITHER);
}

#[test]
fn source_nat() {
    let case = Case::new();
    case.net.a.ip("address add 192.0.2.9/24 dev eth0");
    chain(&case.net.a, "ip", "nat hook postrouting priority srcnat", "snat to 192.0.2.9");
    case.works("192.0.2.9", SERVER);
}

#[test]
fn destination_nat_at_the_server() {
    let mut case = Case::new();
    chain(
        &case.net.b,
        "ip",
        "nat hook prerouting priority dstnat",
        "tcp dport 80 redirect to 7174",
    );
    case.dial.set_port(80);
    case.works("192.0.2.1", CLIENT);
}

#[test]
fn destination_nat_at_the_client() {
    let mut case = Case::new();
    chain(
        &case.net.a,
        "ip",
        "nat hook output priority -100",
        "ip daddr 203.0.113.1 dnat to 198.51.100.2",
    );
    case.dial.set_ip([203, 0, 113, 1].into());
    case.works("192.0.2.1", SERVER);
}

#[test]
fn nat_at_a_router() {
    let case = Case::new();
    chain(&case.net.router, "ip", "nat hook postrouting priority srcnat", "masquerade");
    case.works("198.51.100.254", BOTH);
}

#[test]
fn a_routing_rule_that_forbids_the_port() {
    let case = Case::new();
    case.net.a.ip("rule add ipproto tcp dport 7174 unreachable");
    case.fails(ErrorKind::Unreachable);
}

#[test]
fn a_routing_rule_that_picks_another_gateway() {
    let case = Case::new();
    case.net.a.ip("neighbour add 192.0.2.253 lladdr 02:00:00:00:00:01 dev eth0");
    case.net.a.ip("route replace default via 192.0.2.253");
    case.net.a.ip("route add default via 192.0.2.254 table 7");
    case.net.a.ip("rule add ipproto tcp dport 7174 table 7");
    case.works("192.0.2.1", SERVER);
}

#[test]
#[ignore = "it runs in the guest, which has VRFs"]
fn a_vrf() {
    let case = Case { interface: Some("red"), ..Case::new() };
    for (node, gateway) in [(&case.net.a, "192.0.2.254"), (&case.net.b, "198.51.100.254")] {
        node.ip("link add red up type vrf table 7");
        node.ip("link set eth0 master red");
        node.ip(&format!("route add default via {gateway} vrf red"));
    }
    case.works("192.0.2.1", NEITHER);
}

#[test]
#[ignore = "it runs in the guest, which has VLANs"]
fn a_vlan() {
    let case = Case::new().at("203.0.113.2");
    for (host, parent, number) in [(&*case.net.b, "eth0", 2), (&case.net.router, "to-b", 254)] {
        host.ip(&format!("link add tagged link {parent} up type vlan id 7"));
        host.ip(&format!("address add 203.0.113.{number}/24 dev tagged"));
    }
    case.net.b.ip("route replace default via 203.0.113.254");
    case.works("192.0.2.1", BOTH);
    case.net.b.sh("tc qdisc add dev eth0 root pfifo");
    case.works("192.0.2.1", CLIENT);
}

/// The server's address moves to a device of this kind, with its port as a member.
fn above_the_port(kind: &str) -> Case {
    let case = Case::new();
    let server = &case.net.b;
    server.ip(&format!("link add upper type {kind}"));
    server.sh("ip address flush eth0 && ip link set eth0 down && ip link set eth0 master upper");
    server.sh(
        "ip link set eth0 up && ip link set upper up && ip address add 198.51.100.2/24 dev upper",
    );
    server.ip("route add default via 198.51.100.254");
    lab::wait_until("the device", || server.ip("link show upper").contains("state UP"));
    case
}

#[test]
#[ignore = "it runs in the guest, which has bonds"]
fn a_bond() {
    above_the_port("bond mode active-backup").works("192.0.2.1", BOTH);
}

#[test]
fn a_bridge() {
    let case = above_the_port("bridge");
    let server = &case.net.b;
    server.sh(
        "for on in /proc/sys/net/bridge/bridge-nf-call-*; do [ ! -e $on ] || echo 0 >$on; done",
    );
    stateful_firewall(server);
    case.works("192.0.2.1", BOTH);
    server.nft("table bridge lab {}\n");
    case.works("192.0.2.1", CLIENT);
    server.nft("delete table bridge lab\n");
    server.sh("tc qdisc add dev eth0 root pfifo");
    case.works("192.0.2.1", CLIENT);
    server.sh("tc qdisc del dev eth0 root && ip link add overlay master upper type vxlan id 7 dstport 4789");
    case.works("192.0.2.1", CLIENT);
}

#[test]
#[ignore = "it runs in the guest, which may load br_netfilter"]
fn a_bridge_that_shows_its_frames_to_the_firewall() {
    let case = above_the_port("bridge");
    case.net.b.sh("modprobe br_netfilter");
    stateful_firewall(&case.net.b);
    case.works("192.0.2.1", CLIENT);
}

#[test]
fn macvlan() {
    let case = Case::new().at("198.51.100.3");
    case.net.b.ip("link add child link eth0 up type macvlan mode bridge");
    // Or the parent answers for the child too, and sometimes first.
    case.net.b.sysctl("net/ipv4/conf/all/arp_ignore", "1");
    case.net.b.ip("address flush dev eth0");
    case.net.b.ip("address add 198.51.100.3/24 dev child");
    case.net.b.ip("route add default via 198.51.100.254");
    case.works("192.0.2.1", BOTH);
}

#[test]
fn vxlan() {
    let case = Case::new().at("203.0.113.2");
    for (near, far, number) in [(&case.net.a, &case.net.b, 1), (&case.net.b, &case.net.a, 2)] {
        near.ip(&format!(
            "link add overlay up mtu 1450 type vxlan id 7 dstport 4789 remote {}",
            far.v4
        ));
        near.ip(&format!("address add 203.0.113.{number}/24 dev overlay"));
    }
    case.works("203.0.113.1", NEITHER);
}

#[test]
fn two_ports_in_one_subnet() {
    let case = Case::new().at("198.51.100.3");
    let Routed { b, router, .. } = &case.net;
    add_second_links(&case.net);
    b.ip("address add 198.51.100.3/24 dev eth1");
    router.ip("route add 198.51.100.3 dev to-b1");
    case.works("192.0.2.1", CLIENT);
}

/// Each node sends by `eth0`, and receives by `eth1`.
fn asymmetric() -> Case {
    let case = Case::new();
    add_second_links(&case.net);
    case.net.router.ip("route add 192.0.2.1 dev to-a1");
    case.net.router.ip("route add 198.51.100.2 dev to-b1");
    case
}

#[test]
fn asymmetric_routes() {
    asymmetric().works("192.0.2.1", NEITHER);
}

#[test]
fn asymmetric_routes_and_a_reverse_path_filter() {
    let case = asymmetric();
    let address = case.net.b.ip("-brief link show eth1");
    let address = address.split_whitespace().nth(2).unwrap();
    case.net.router.ip(&format!("neighbour add 198.51.100.2 lladdr {address} dev to-b1"));
    case.net.b.sysctl("net/ipv4/conf/all/rp_filter", "1");
    case.fails(ErrorKind::TimedOut);
}

#[test]
fn a_rate_limit() {
    let case = Case::new();
    case.net.a.sh("tc qdisc add dev eth0 root tbf rate 1gbit burst 128k latency 50ms");
    case.works("192.0.2.1", SERVER);
}

#[test]
fn marks_that_the_network_demands() {
    let case = Case::new();
    for node in [&case.net.a, &case.net.b] {
        let marks = "ip dscp set af31 ip ttl set 200; meta l4proto tcp ip6 dscp set af31 ip6 hoplimit set 200";
        chain(node, "inet", "filter hook postrouting priority 0", marks);
    }
    let demands =
        "policy drop; ip dscp af31 ip ttl >= 199 accept; ip6 dscp af31 ip6 hoplimit >= 199 accept";
    chain(&case.net.router, "inet", "filter hook forward priority 0", demands);
    case.works("192.0.2.1", BOTH);
    case.at("2001:db8:1::2").works("2001:db8::1", BOTH);
}

#[test]
fn a_packet_mark_that_the_interface_demands() {
    let case = Case::new();
    chain(&case.net.a, "inet", "filter hook output priority 0", "tcp dport 7174 meta mark set 1");
    chain(
        &case.net.a,
        "netdev",
        "filter hook egress device eth0 priority 0",
        "meta l4proto tcp meta mark != 1 drop",
    );
    case.works("192.0.2.1", SERVER);
}

#[test]
fn a_tcp_with_no_options() {
    let case = Case::new();
    for option in ["timestamps", "sack", "window_scaling"] {
        case.net.a.sysctl(&format!("net/ipv4/tcp_{option}"), "0");
    }
    case.works("192.0.2.1", BOTH);
}

#[test]
fn a_tcp_that_asks_for_ecn() {
    let case = Case::new();
    case.net.a.sysctl("net/ipv4/tcp_ecn", "1");
    case.net.b.sysctl("net/ipv4/tcp_ecn", "1");
    case.works("192.0.2.1", BOTH);
}

/// A kernel without it refuses the setting.
#[test]
fn a_tcp_that_asks_for_the_best_ecn_that_it_has() {
    let case = Case::new();
    let ask =
        |host: &Host| host.sh("echo 3 >/proc/sys/net/ipv4/tcp_ecn; cat /proc/sys/net/ipv4/tcp_ecn");
    let is_accurate = [&case.net.a, &case.net.b].map(|node| ask(node).trim() == "3") == [true; 2];
    case.works("192.0.2.1", if is_accurate { NEITHER } else { BOTH });
}
