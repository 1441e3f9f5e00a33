//! Which connections move to shared memory, and what the others are told.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use lab::peer::{Peer, PeerListener, Startup};
use lab::{Host, Link, PATIENCE, Pair, placewire, wait_for};
use placewire::{Buffer, Error, ErrorKind, Transport};

use crate::common::*;

const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;

#[track_caller]
fn assert_carries(near: &End, far: &End, server: &Side, transport: Transport) {
    assert_eq!([near.transport(), far.transport()], [transport; 2], "{:?}", near.info());
    near.write_and_read_back(server.share(Buffer::zeroed(MIB)).span(), 7);
}

fn join(client: &Side, address: SocketAddr, listener: &placewire::Listener, far: &End) -> End {
    let near = client.end();
    std::thread::scope(|scope| {
        scope.spawn(|| far.accept(listener));
        client.dial(&near, address);
    });
    near
}

fn failure(side: &Side, address: SocketAddr) -> Error {
    side.host.run(|| side.end().connect(address, ())).unwrap_err()
}

#[test]
fn auto_moves_at_every_address_of_the_host_and_leaves_no_tcp_connection() {
    let net = Pair::new(Link::default());
    let [client, server] = [(); 2].map(|()| Side::new(&net.a, Transport::Auto));
    let everywhere = server.listen(Ipv6Addr::UNSPECIFIED);
    let addresses: [IpAddr; 5] = [
        LOOPBACK.into(),
        Ipv4Addr::new(127, 3, 2, 1).into(),
        Ipv6Addr::LOCALHOST.into(),
        net.a.v4.into(),
        net.a.v6.into(),
    ];
    for address in addresses {
        for listener in [&server.listen(address), &everywhere] {
            let (far, address) = (server.end(), (address, listener.address().port()).into());
            let near = join(&client, address, listener, &far);
            assert_carries(&near, &far, &server, Transport::Shm);
            let (near, far) = (near.info().unwrap(), far.info().unwrap());
            assert_eq!((near.remote, near.local), (address, far.remote));
            assert_eq!(net.a.sh("ss -Htn state connected"), "");
        }
    }
    let (far, address) = (server.end(), net.a.link_local_of(&net.a, everywhere.address().port()));
    assert_carries(&join(&client, address, &everywhere, &far), &far, &server, Transport::Shm);
}

#[test]
fn a_global_source_shares_memory_with_a_link_local_address() {
    let net = Pair::new(Link::default());
    let side = Side::new(&net.a, Transport::Auto);
    let (listener, near, far) = (side.listen(Ipv6Addr::UNSPECIFIED), side.end(), side.end());
    let address = net.a.link_local_of(&net.a, listener.address().port());
    net.a.run(|| {
        near.start_connect(address, placewire::Handshake::new().source((net.a.v6, 0).into()))
            .unwrap();
        far.accept(&listener);
        near.wait_connected().unwrap();
    });
    assert_carries(&near, &far, &side, Transport::Shm);
}

#[test]
fn an_endpoint_reaches_itself() {
    for transport in [Transport::Auto, Transport::Shm] {
        let side = Side::new(&Host::new(), transport);
        let (near, far) = side.connect(&side, LOOPBACK);
        assert_carries(&near, &far, &side, Transport::Shm);
    }
}

#[test]
fn it_needs_no_privilege_and_works_between_users() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let copy = directory.path().join("placewire");
    host.sh(&format!(
        "install {} {} && chmod 755 {:?}",
        placewire().display(),
        copy.display(),
        directory.path()
    ));
    let ping = |words: &str, is_root: bool| {
        let command = host.command(&copy).arg("ping").words(words);
        if is_root { command } else { command.unprivileged() }
    };
    for (port, (server, client)) in (7000..).zip([(false, false), (true, false), (false, true)]) {
        let server = ping(&format!("--listen 127.0.0.1:{port}"), server).spawn();
        server.wait_for_line("listening on");
        let output = ping(&format!("127.0.0.1:{port} --count 3"), client).succeed();
        assert!(format!("{output}").contains("over shm"), "{output}");
    }
}

#[test]
fn a_peer_that_names_the_kernel_gets_it() {
    let host = Host::new();
    let (auto, kernel) = (Side::new(&host, Transport::Auto), Side::new(&host, Transport::Kernel));
    let (near, far) = kernel.connect(&auto, LOOPBACK);
    assert_carries(&near, &far, &auto, Transport::Kernel);
    let (near, far) = auto.connect(&kernel, LOOPBACK);
    assert_carries(&near, &far, &kernel, Transport::Kernel);
    let choice = near.info().unwrap().transport.to_string();
    assert!(choice.contains("the listener is not placewire with"), "{choice}");
}

#[test]
fn other_software_on_the_host_sees_plain_mpa() {
    let host = Host::new();
    let side = Side::new(&host, Transport::Auto);
    let (theirs, end) = (PeerListener::bind(&host, LOOPBACK), side.end());
    host.run(|| end.start_connect(theirs.address(), ())).unwrap();
    assert_eq!(theirs.accept().recv_startup().key, Startup::request().key);

    let (ours, end) = (side.listen(LOOPBACK), side.end());
    let mut peer = Peer::connect(&host, ours.address());
    peer.send_startup(&Startup::request());
    end.accept(&ours);
    assert_eq!(peer.recv_startup().key, Startup::reply().key);
}

#[test]
fn a_plain_stream_stays_with_the_kernel() {
    let host = Host::new();
    let side = Side::new(&host, Transport::Auto);
    host.enter();
    let listener = side.endpoint.listen_stream((LOOPBACK, 0).into()).unwrap();
    let mut near = side.endpoint.connect_stream(listener.address()).unwrap();
    near.write_all(b"x").and_then(|()| near.flush()).unwrap();
    listener.accept(PATIENCE).unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(near.transport().transport(), Transport::Kernel);
}

#[test]
fn by_name_it_works_or_says_why_not() {
    let net = Pair::new(Link::default());
    let (shm, kernel) = (Side::new(&net.a, Transport::Shm), Side::new(&net.a, Transport::Kernel));
    let other = net.a.run(|| TcpListener::bind((LOOPBACK, 0))).unwrap();
    for (address, kind, cause) in [
        ((net.b.v4, 7174).into(), ErrorKind::Unsupported, "shm reaches only this host"),
        (other.local_addr().unwrap(), ErrorKind::Unsupported, "the listener is not placewire"),
        ((LOOPBACK, 1).into(), ErrorKind::Refused, "refused"),
    ] {
        let error = failure(&shm, address);
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    }

    let listener = shm.listen(net.a.v4);
    for client in [&kernel, &Side::new(&net.b, Transport::Kernel)] {
        failure(client, listener.address());
        let error = wait_for("the listener's report", || listener.take_failure());
        assert!(error.to_string().contains("not placewire on this host"), "{error}");
    }
}

#[test]
fn the_firewall_decides() {
    for transport in [Transport::Auto, Transport::Shm] {
        let host = Host::new();
        let side = Side::new(&host, transport);
        let listener = side.listen(LOOPBACK);
        let rule = format!("tcp dport {} reject with tcp reset", listener.address().port());
        host.nft(&format!(
            "table inet lab {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}\n"
        ));
        assert_eq!(failure(&side, listener.address()).kind(), ErrorKind::Refused);
        assert!(listener.poll().is_none());

        host.nft("flush ruleset\n");
        let (near, far) = (side.end(), side.end());
        side.join(&near, &listener, &far);
        assert_carries(&near, &far, &side, Transport::Shm);
    }
}

#[test]
fn a_redirected_connection_reaches_the_listener_that_a_socket_would() {
    let host = Host::new();
    let side = Side::new(&host, Transport::Auto);
    let [named, reached] = [(); 2].map(|()| side.listen(LOOPBACK));
    let [from, to] = [&named, &reached].map(|listener| listener.address().port());
    host.nft(&format!(
        "table ip lab {{ chain output {{ type nat hook output priority 0; \
         tcp dport {from} redirect to :{to}; }}; }}\n"
    ));
    let far = side.end();
    let near = join(&side, named.address(), &reached, &far);
    assert_carries(&near, &far, &side, Transport::Kernel);
    assert!(named.poll().is_none());
}

#[test]
fn allow_keeps_a_local_peer_out() {
    let host = Host::new();
    let server = Side::with(&host, builder(Transport::Auto).allow("192.0.2.0/24".parse().unwrap()));
    let listener = server.listen(LOOPBACK);
    failure(&Side::new(&host, Transport::Auto), listener.address());
    assert!(listener.poll().is_none());
}

/// The listener starts at each moment of the client's first try, as two programs that start together do.
#[test]
fn a_listener_that_starts_while_the_client_connects_still_shares_memory() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::time::{Duration, Instant};

    let host = lab::Host::new();
    let (near, far) = (Side::new(&host, Transport::Auto), Side::new(&host, Transport::Auto));
    for turn in 0..400u16 {
        let address = ([127, 0, 0, 1], 7000 + turn).into();
        let (ready, client, server) =
            ([(); 2].map(|()| AtomicBool::new(false)), near.end(), far.end());
        let start = |end: usize, delay: u16| {
            host.enter();
            ready[end].store(true, SeqCst);
            while !ready[1 - end].load(SeqCst) {
                std::thread::yield_now();
            }
            let at = Instant::now() + Duration::from_micros(delay.into());
            while Instant::now() < at {}
        };
        let info = std::thread::scope(|scope| {
            scope.spawn(|| {
                start(0, turn);
                server.accept(&far.endpoint.listen(address).unwrap());
            });
            let dialling = scope.spawn(|| {
                start(1, 200);
                client.connect(address, placewire::Handshake::new().retry_refused(lab::PATIENCE))
            });
            dialling.join().unwrap().unwrap()
        });
        assert_eq!(info.transport.transport(), Transport::Shm, "{}", info.transport);
    }
}

#[test]
fn a_listener_on_one_interface_shares_memory_whichever_thread_drives_the_client() {
    let net = lab::Pair::new(lab::Link::default());
    let side = Side::with(&net.b, builder(Transport::Auto).interface("eth0").background(false));
    let (listener, client, server) = (side.listen(net.b.v4), side.end(), side.end());
    net.b.run(|| client.start_connect(listener.address(), ())).unwrap();
    // No interface of this host has the listener's address.
    lab::Host::new().run(|| {
        server.accept(&listener);
        assert_eq!(client.wait_connected().unwrap().transport.transport(), Transport::Shm);
    });
}
