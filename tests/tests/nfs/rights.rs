//! Whom the server takes a client for.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use lab::{Host, Link, PATIENCE, Pair, Signal, assert_one_sentence};
use placewire::ErrorKind;
use rustix::net::{AddressFamily, SocketType};

use crate::ganesha::Ganesha;
use crate::nfs3::{Mount, OK, READ_ONLY};
use crate::rig::{LINUX, Rig, Session};
use crate::{PORT, nfs, start_gateway};

const UNTRACKED: &str =
    "table inet raw { chain output { type filter hook output priority raw; oif lo notrack; }; }\n";

fn seen(session: &Session) -> SocketAddr {
    let peer = session.server.peer_addr().unwrap();
    (peer.ip().to_canonical(), peer.port()).into()
}

#[test]
fn a_client_with_a_read_only_export_cannot_write_unless_it_is_given_the_gateways_rights() {
    let net = Pair::new(Link::default());
    let mut server = Ganesha::read_only_to_clients(&net.b);
    let file = server.export().join("file");
    fs::write(&file, "").unwrap();
    server.start();
    for address in ["127.0.0.1", "[::1]", "192.0.2.2"] {
        let _gateway = start_gateway(&net.b, &format!("--server {address}"));
        assert_eq!(Mount::new(&net, net.b.v4).remove(1), READ_ONLY, "by {address}");
        assert_eq!(Mount::new(&net, net.b.v6).remove(2), READ_ONLY, "by {address}");
        assert!(file.exists());
    }
    let _gateway = start_gateway(&net.b, "--server 127.0.0.1 --gateway-rights");
    assert_eq!(Mount::new(&net, net.b.v4).remove(3), OK);
    assert!(!file.exists());
}

#[test]
fn the_server_sees_each_clients_address_behind_a_strict_firewall_that_masquerades() {
    let rig = Rig::new("--allow fe80::/64");
    let Pair { a, b } = &rig.net;
    b.sysctl("net/ipv4/conf/all/rp_filter", "1");
    b.nft(
        "table inet host {
            chain input {
                type filter hook input priority filter; policy drop;
                ct state invalid drop; iif lo accept; meta l4proto icmpv6 accept
                tcp dport 20049 accept
            }
            chain postrouting { type nat hook postrouting priority srcnat; oif lo masquerade; }
        }\n",
    );
    for (gateway, client) in [
        ((b.v4, PORT).into(), IpAddr::from(a.v4)),
        ((b.v6, PORT).into(), a.v6.into()),
        (a.link_local_of(b, PORT), a.link_local.into()),
    ] {
        let session = rig.connect_to(gateway, &LINUX).unwrap();
        assert_eq!(seen(&session).ip(), client);
        session.ping();
    }
}

#[test]
fn the_port_is_privileged_only_if_the_clients_is() {
    let rig = Rig::new("");
    rig.net.a.sysctl("net/ipv4/ip_unprivileged_port_start", "0");
    for (ports, privileged) in [("1024 1024", false), ("1023 1023", true), ("40000 50000", false)] {
        rig.net.a.sysctl("net/ipv4/ip_local_port_range", ports);
        assert_eq!(seen(&rig.connect()).port() < 1024, privileged, "from {ports}");
    }
}

#[test]
fn with_the_gateways_rights_the_port_is_privileged_only_on_request() {
    let ordinary = seen(&Rig::new("--gateway-rights").connect());
    assert!(ordinary.ip().is_loopback() && ordinary.port() >= 1024, "{ordinary}");
    let rig = Rig::new("--gateway-rights --privileged-port");
    let sessions = [rig.connect(), rig.connect()];
    assert!(sessions.iter().all(|session| seen(session).port() < 1024));

    let options = "--listen 127.0.0.1 --server 127.0.0.1 --allow 127.0.0.1/32";
    let gateway = nfs(&Host::new(), options).words("--gateway-rights --privileged-port");
    assert_one_sentence(&gateway.unprivileged().output(), 1, "CAP_NET_BIND_SERVICE");
}

#[test]
fn it_refuses_to_start_where_the_server_would_not_see_the_clients() {
    let net = Pair::new(Link::default());
    let _server = net.b.run(|| TcpListener::bind("127.0.0.1:2050")).unwrap();
    let check = |server: &str, unprivileged: bool, cause: &str| {
        let gateway = || {
            let options = "--transport kernel --listen 192.0.2.2 --allow 192.0.2.1 --server";
            let gateway = nfs(&net.b, options).arg(server);
            if unprivileged { gateway.unprivileged() } else { gateway }
        };
        let refusal = gateway().output();
        assert_one_sentence(&refusal, 1, cause);
        assert!(refusal.stderr.contains("--gateway-rights"), "{refusal}");
        let stated = gateway().arg("--gateway-rights").spawn();
        stated.wait_for_line("listening on");
        stated.stop(Signal::TERM).success();
    };
    check("192.0.2.1", false, "192.0.2.1 is not on this host");
    check("127.0.0.1:2050", false, "listens on 127.0.0.1 and not on every address");
    check("127.0.0.1", true, "CAP_NET_ADMIN");
    net.b.nft(UNTRACKED);
    check("127.0.0.1", false, "netfilter rules");
}

#[test]
fn a_client_is_rejected_if_the_host_stops_translating() {
    let rig = Rig::new("");
    rig.net.b.nft("flush ruleset\n");
    assert_eq!(seen(&rig.connect()).ip(), rig.net.a.v4);
    rig.net.b.nft(UNTRACKED);
    assert_eq!(rig.connect_with(&LINUX).err().expect("a rejection").kind(), ErrorKind::Rejected);
    rig.gateway.wait_for_line("netfilter rules");
}

/// Both ends of a connection straight from the client's host to the server.
fn connect_by_tcp(net: &Pair, server: &TcpListener, port: u16) -> [TcpStream; 2] {
    let client = net.a.run(|| {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::net::bind(&socket, &SocketAddr::from((net.a.v4, port))).unwrap();
        rustix::net::connect(&socket, &SocketAddr::from((net.b.v4, 2049))).unwrap();
        socket.into()
    });
    [client, server.accept().unwrap().0]
}

#[track_caller]
fn assert_carries([client, server]: &[TcpStream; 2]) {
    for (mut from, mut to) in [(client, server), (server, client)] {
        let mut bytes = [0; 4];
        from.write_all(b"ping").unwrap();
        to.set_read_timeout(Some(PATIENCE)).unwrap();
        to.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"ping");
    }
}

#[test]
fn the_clients_own_tcp_works_even_from_the_port_that_the_gateway_shows() {
    let net = Pair::new(Link::default());
    let server = net.b.run(|| TcpListener::bind("[::]:2049")).unwrap();
    // From the port that a gateway tries first, and while nothing tracks connections.
    let earlier = connect_by_tcp(&net, &server, 61_001);
    let gateway = start_gateway(&net.b, "--server 127.0.0.1");
    let rig = Rig { net, gateway, server: Some(server) };
    let session = rig.connect();
    assert_eq!(seen(&session).ip(), rig.net.a.v4);
    let later = connect_by_tcp(&rig.net, rig.server.as_ref().unwrap(), seen(&session).port());
    assert_carries(&earlier);
    assert_carries(&later);
    session.ping();
    rig.gateway.stop(Signal::KILL);
    assert_carries(&earlier);
}

#[test]
fn a_killed_gateway_leaves_no_setting_changed() {
    let net = Pair::new(Link::default());
    let settings = || {
        net.b.sh("nft list ruleset; ip -br address
             for family in -4 -6; do ip $family rule; ip $family route show table all; done
             grep -r . /proc/sys/net/ipv4/conf /proc/sys/net/ipv4/ip_*")
    };
    let before = settings();
    let server = Some(net.b.run(|| TcpListener::bind("[::]:2049")).unwrap());
    let gateway = start_gateway(&net.b, "--server 127.0.0.1");
    let rig = Rig { net: net.clone(), gateway, server };
    let session = rig.connect();
    assert_eq!(seen(&session).ip(), net.a.v4);
    rig.gateway.stop(Signal::KILL);
    assert_eq!(settings(), before);
}
