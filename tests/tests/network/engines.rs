//! One endpoint with an engine for each of two queues.

use lab::{Host, Link, Pair};
use placewire::internals::while_locked;
use placewire::{Buffer, ErrorKind, Listener, Transport};

use crate::common::*;

fn two_engines(host: &Host, transport: Transport) -> [Side; 2] {
    let endpoint = Side::with(host, builder(transport).interface("eth0").engines(2)).endpoint;
    let side = |endpoint: placewire::Endpoint| Side {
        host: host.clone(),
        domain: endpoint.protection_domain(),
        endpoint,
    };
    Vec::from_iter(endpoint.engines().into_iter().map(side)).try_into().ok().unwrap()
}

fn listen_together(engines: &[Side; 2], host: std::net::Ipv4Addr) -> [Listener; 2] {
    let first = engines[0].listen(host);
    let second = engines[1].host.run(|| engines[1].endpoint.listen(first.address())).unwrap();
    [first, second]
}

/// The client's end, the server's, and the engine that took it.
fn connect(client: &Side, engines: &[Side; 2], listeners: &[Listener; 2]) -> (End, End, usize) {
    let near = client.end();
    client.host.run(|| near.start_connect(listeners[0].address(), ())).unwrap();
    let (engine, request) = lab::wait_for("a request", || {
        (0..2).find_map(|engine| Some((engine, listeners[engine].poll()?)))
    });
    let far = engines[engine].end();
    request.accept(&far, ()).unwrap();
    near.wait_connected().unwrap();
    (near, far, engine)
}

#[test]
fn each_serves_its_peers_while_the_other_is_locked() {
    for (transport, taken) in [
        (Transport::Xdp, Transport::Xdp),
        (Transport::Auto, Transport::Packet),
        (Transport::Kernel, Transport::Kernel),
    ] {
        let net = Pair::new(Link::default().queues(2));
        // Or a socket that times out, as those of the locked engine may, changes queues.
        net.a.sysctl("net/core/txrehash", "0");
        let (client, engines) =
            (Side::new(&net.a, Transport::Kernel), two_engines(&net.b, transport));
        let listeners = listen_together(&engines, net.b.v4);
        let connections = Vec::from_iter((0..32).map(|_| connect(&client, &engines, &listeners)));
        for (engine, other) in [(0, 1), (1, 0)] {
            let region = engines[engine].share(Buffer::zeroed(100 * KIB));
            let (span, mut served) = (region.span(), 0);
            while_locked(&engines[other].endpoint, || {
                for (near, far, _) in connections.iter().filter(|it| it.2 == engine) {
                    assert_eq!(far.transport(), taken);
                    near.write_and_read_back(span, served);
                    served += 1;
                }
            });
            assert!(served > 0, "{transport}: engine {engine} got no peer");
        }
    }
}

#[test]
fn frames_that_reach_the_other_queue_are_handed_on() {
    let net = Pair::new(Link::default().queues(2));
    let (engines, peer) =
        (two_engines(&net.a, Transport::Xdp), Side::new(&net.b, Transport::Kernel));
    let (there, here) = (peer.share(Buffer::zeroed(MIB)), engines[1].share(Buffer::zeroed(MIB)));
    // Of so many, some surely arrive on each queue.
    for round in 0..24 {
        let (near, _far) = engines[1].connect(&peer, net.b.v4);
        near.write_and_read_back(there.span(), round);
        let (near, _far) = peer.connect(&engines[1], net.a.v4);
        near.write_and_read_back(here.span(), round);
    }
    let [idle, busy] = engines.each_ref().map(|engine| engine.endpoint.counters());
    assert!(idle.frames_received > 0 && busy.frames_received > 0, "{idle:?}");
    assert_eq!(idle.connections, 0);
}

#[test]
fn local_peers_get_shared_memory_from_either() {
    let net = Pair::new(Link::default());
    let (client, engines) =
        (Side::new(&net.a, Transport::Auto), two_engines(&net.a, Transport::Auto));
    let listeners = listen_together(&engines, net.a.v4);
    for _ in 0..16 {
        assert_eq!(
            net.a.run(|| connect(&client, &engines, &listeners).0.transport()),
            Transport::Shm
        );
    }
}

#[test]
fn another_endpoint_cannot_join_their_port() {
    let net = Pair::new(Link::default());
    let [ours, others] = [(); 2].map(|()| two_engines(&net.a, Transport::Auto));
    let address = listen_together(&ours, net.a.v4).map(|listener| (listener.address(), listener));
    for side in [&ours[0], &others[0], &others[1]] {
        let error = net.a.run(|| side.endpoint.listen(address[0].0)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InUse);
    }
}

#[test]
fn what_cannot_be_shared_says_why() {
    let net = Pair::new(Link::default());
    let xdp = || builder(Transport::Xdp).engines(2);
    for (builder, cause) in [
        (xdp(), "the name of its interface"),
        (xdp().interface("eth0"), "ethtool -L eth0 combined 2"),
        (xdp().engines(0), "1 to 64 engines"),
    ] {
        let error = net.a.run(|| builder.open()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error}"
        );
    }
}
