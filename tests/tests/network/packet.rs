//! What is particular to the packet transport, when it is named.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use lab::{Link, PATIENCE, Pair, Routed, placewire};
use placewire::{Buffer, ErrorKind, Transport};

use crate::common::*;

#[test]
fn processes_that_may_load_no_program_share_an_interface() {
    let net = Pair::new(Link::default());
    let perf = |host: &lab::Host, words: String| {
        let rights = "--inh-caps -all,+net_raw,+net_admin --ambient-caps -all,+net_raw,+net_admin --bounding-set -all,+net_raw,+net_admin";
        let program = host.command("setpriv").words(rights).arg(placewire());
        program.words("perf --transport packet").words(&words).spawn()
    };
    let listeners =
        [7001, 7002, 7003].map(|port| perf(&net.b, format!("--listen 192.0.2.2:{port}")));
    for listener in &listeners {
        assert!(listener.wait_for_line("listening on").contains("over packet"), "{listener}");
    }
    let test = |port| perf(&net.a, format!("192.0.2.2:{port} --verify --json --seconds 0.3"));
    for client in [7001, 7002, 7003].map(test) {
        let report = client.wait().success().json();
        assert!(report["transport"] == "packet" && report["errors"] == 0, "{report}");
    }
}

#[test]
fn more_connections_than_the_filter_lists_leave_the_kernels_alone() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Packet), Side::new(&net.b, Transport::Packet));
    let connections = a.connect_many(&b, &b.listen(net.b.v4), 300);
    let socket = net.a.run(|| TcpListener::bind((net.a.v4, 0))).unwrap();
    net.b.run(|| TcpStream::connect_timeout(&socket.local_addr().unwrap(), PATIENCE)).unwrap();
    let region = b.share(Buffer::zeroed(100 * KIB));
    for (index, (near, _)) in connections.iter().enumerate().step_by(23) {
        near.write_and_read_back(region.span(), index);
    }
}

#[test]
fn a_closed_listener_refuses_peers_keeps_its_connections_and_can_be_opened_again() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Kernel), Side::new(&net.b, Transport::Packet));
    let (listener, client, server) = (b.listen(net.b.v4), a.end(), b.end());
    a.join(&client, &listener, &server);
    let address = listener.address();
    drop(listener);
    let refused = net.a.run(|| a.end().connect(address, ())).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Refused);
    let region = b.share(Buffer::zeroed(MIB));
    client.write_and_read_back(region.span(), 0);

    let listener = net.b.run(|| b.endpoint.listen(address)).unwrap();
    for (side, transport) in [(&a, Transport::Packet), (&b, Transport::Kernel)] {
        let (near, far) = (side.end(), b.end());
        side.join(&near, &listener, &far);
        assert_eq!(far.transport(), transport);
    }
    client.write_and_read_back(region.span(), 1);
}

#[test]
fn a_listener_on_a_router_leaves_forwarded_connections_alone() {
    let net = Routed::new(Link::default());
    let router = Side::with(&net.router, builder(Transport::Packet).interface("to-a"));
    let listener = router.listen(Ipv4Addr::UNSPECIFIED);
    let address = SocketAddr::from((net.b.v4, listener.address().port()));
    let socket = net.b.run(|| TcpListener::bind(address)).unwrap();
    let client = net.a.run(|| TcpStream::connect_timeout(&address, PATIENCE)).unwrap();
    assert_eq!(socket.accept().unwrap().1, client.local_addr().unwrap());
    assert_eq!(router.endpoint.counters().frames_received, 0);
}

/// The socket then gives an error in the place of its next large frame.
#[test]
fn large_frames_arrive_after_the_link_has_been_down() {
    let net = Pair::new(Link::default());
    let (a, b) = (Side::new(&net.a, Transport::Packet), Side::new(&net.b, Transport::Packet));
    let ((client, _server), region) = (a.connect(&b, net.b.v4), b.share(Buffer::zeroed(MIB)));
    net.b.ip("link set eth0 down");
    net.b.ip("link set eth0 up");
    client.write_and_read_back(region.span(), 0);
    assert_eq!(b.endpoint.counters().frames_dropped, 0);
}

#[test]
fn it_works_on_a_bridge_and_behind_a_rate_limit() {
    let net = Pair::new(Link::default());
    net.b.sh("ip link add br0 up type bridge && ip link set eth0 master br0 && ip address flush dev eth0");
    net.b.ip("address add 192.0.2.2/24 dev br0");
    net.a.sh("tc qdisc add dev eth0 root tbf rate 200mbit burst 128k limit 8m");
    let (a, b) = (Side::new(&net.a, Transport::Packet), Side::new(&net.b, Transport::Packet));
    let ((client, server), region) = (a.connect(&b, net.b.v4), b.share(Buffer::zeroed(8 * MIB)));
    assert_eq!(server.transport(), Transport::Packet);
    client.write_and_read_back(region.span(), 0);
}
