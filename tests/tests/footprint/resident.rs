//! Resident memory under many connections, and under a flood of SYNs.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use lab::{Bridge, Link, PATIENCE, Pair, alone, resident, wait_until};
use placewire::{Transport, Work};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Protocol, Socket, Type};

use crate::common::*;

/// The resident memory once the endpoints have been quiet for long enough to give some back.
fn settled_resident() -> usize {
    let (start, mut last) = (Instant::now(), usize::MAX);
    loop {
        thread::sleep(Duration::from_millis(500));
        let now = resident();
        if now >= std::mem::replace(&mut last, now) && start.elapsed() > Duration::from_secs(4) {
            return now;
        }
    }
}

#[test]
fn idle_connections_are_small_over_xdp() {
    take_under_32_kib_each_and_give_it_back(Transport::Xdp, 10_000);
}

#[test]
fn idle_connections_are_small_over_kernel() {
    take_under_32_kib_each_and_give_it_back(Transport::Kernel, 10_000);
}

/// They share their buffering with the two above.
#[test]
fn idle_connections_are_small_over_auto_and_mptcp() {
    for transport in [Transport::Auto, Transport::Mptcp] {
        take_under_32_kib_each_and_give_it_back(transport, scaled(1000, 10_000));
    }
}

fn take_under_32_kib_each_and_give_it_back(transport: Transport, count: usize) {
    alone(|| {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        // Each end may take a descriptor.
        let count = count.min(limit.maximum.map_or(usize::MAX, |most| (most as usize - 200) / 2));
        let net = Pair::new(Link::default().mtu(9000));
        let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
        let listener = b.listen(net.b.v4);
        let (source, sink) = (a.share(patterned(0, MIB)), a.share(patterned(1, MIB)));
        let target = b.share(patterned(2, MIB));
        let connect = |count: usize, len: usize| {
            let connections = a.connect_many(&b, &listener, count);
            let [source, sink, target] =
                [&source, &sink, &target].map(|region| region.span().slice(0, len as u64));
            for (near, _) in &connections {
                near.run(Work::write(source, target));
                near.run(Work::read(sink, target));
            }
            connections
        };
        let _first = connect(1, MIB);
        let base = resident();
        let connections = connect(count, scaled(128 * KIB, MIB));
        // Both ends of each connection are in this process.
        let each = || settled_resident().saturating_sub(base) / (2 * count);
        let idle = each();
        assert!(connections.iter().all(|(near, far)| near.error().or(far.error()).is_none()));
        drop(connections);
        wait_until("the closes", || {
            [&a, &b].map(|it| it.endpoint.counters().connections) == [1; 2]
        });
        let closed = each();
        eprintln!("{transport}: {idle} resident bytes for each of {count}, {closed} once closed");
        assert!(idle < 32 * KIB && closed < idle / 8, "{idle}, then {closed}");
        check(0, &sink.deregister());
    });
}

/// A SYN with its checksum (RFC 9293 §3.1).
fn syn(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let octets = |end: SocketAddr| match end.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let ports = [from.port().to_be_bytes(), to.port().to_be_bytes()].concat();
    let rest = [0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0];
    let mut segment = [&ports[..], &rest].concat();
    let summed = [octets(from), octets(to), vec![0, 6, 0, 20], segment.clone()].concat();
    let sum: u32 = summed.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    segment[16..18].copy_from_slice(&(!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes());
    segment
}

#[test]
fn a_client_gets_in_among_100_000_syns_that_never_complete() {
    const BURST: u16 = 250;
    alone(|| {
        let net = Bridge::new(Link::default());
        let (flooder, other) = (&net.a, net.add_node());
        // Or its kernel would answer each SYN-ACK with a reset, and so free the entry.
        flooder.nft(
            "table inet lab { chain input { type filter hook input priority 0; \
             meta l4proto tcp counter drop; }; }\n",
        );
        let (server, client) =
            (Side::new(&net.b, Transport::Xdp), Side::new(&other, Transport::Kernel));
        let listener = server.listen(Ipv6Addr::UNSPECIFIED);
        let (port, region) = (listener.address().port(), server.share(patterned(0, KIB)));
        let gets_in = |address: IpAddr| {
            let (near, far) = (client.end(), server.end());
            thread::scope(|scope| {
                scope.spawn(|| far.accept(&listener));
                client.dial(&near, (address, port).into());
            });
            assert_eq!(far.transport(), Transport::Xdp);
            near.write_and_read_back(region.span(), 0);
        };
        gets_in(net.b.v4.into());
        gets_in(net.b.v6.into());

        let before = resident();
        let families: [(IpAddr, IpAddr); 2] =
            [(flooder.v4.into(), net.b.v4.into()), (flooder.v6.into(), net.b.v6.into())];
        for (from, to) in families {
            let target = SocketAddr::new(to, 0);
            let raw = || Socket::new(Domain::for_address(target), Type::RAW, Some(Protocol::TCP));
            let socket = flooder.run(raw).unwrap();
            flooder.command("ping").words(&format!("-c1 -w{} {to}", PATIENCE.as_secs())).succeed();
            for first in (10_000..60_000).step_by(BURST.into()) {
                let received = || server.endpoint.counters().frames_received;
                let wanted = received() + u64::from(BURST);
                for source in first..first + BURST {
                    let segment = syn((from, source).into(), (to, port).into());
                    socket.send_to(&segment, &target.into()).unwrap();
                }
                if first % 5000 == 2500 {
                    gets_in(to);
                }
                wait_until("the SYNs to arrive", || received() >= wanted);
            }
        }
        let (growth, counters) = (resident().saturating_sub(before), server.endpoint.counters());
        eprintln!("100,000 SYNs and 20 clients: resident memory grew by {} KiB", growth / KIB);
        assert!(counters.bad_checksums == 0 && counters.connections <= 22, "{counters:?}");
        assert!(growth < 4 * MIB);
    });
}
