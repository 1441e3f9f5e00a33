//! Resident memory under many connections, and under a flood of SYNs.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use lab::{Bridge, Guest, Host, Link, PATIENCE, Pair, alone, play, resident, role, wait_until};
use placewire::{Access, Dpdk, Event, MemoryRegion, Span, Transport, Work};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Protocol, Socket, Type};

use crate::common::*;

/// The resident memory once the endpoints have been quiet for long enough to give some back. On a
/// busy machine they get to that late, so it waits for as long as there is more than `expected`.
fn settled_resident(expected: usize) -> usize {
    // A connection's watchdog looks once more, an eighth of the timeout after its last work.
    thread::sleep(PATIENCE / 8 + Duration::from_secs(4));
    let (mut last, give_up_at) = (usize::MAX, Instant::now() + PATIENCE);
    loop {
        thread::sleep(Duration::from_millis(500));
        let now = resident();
        if now >= std::mem::replace(&mut last, now)
            && (now < expected || Instant::now() > give_up_at)
        {
            return now;
        }
    }
}

#[test]
fn idle_connections_are_small_over_xdp() {
    alone(|| measure_both_ends(Transport::Xdp, 10_000, usual_len()));
}

#[test]
fn idle_connections_are_small_over_kernel() {
    alone(|| measure_both_ends(Transport::Kernel, 10_000, usual_len()));
}

/// It and MPTCP share their buffering with the two above.
#[test]
fn idle_connections_are_small_over_auto() {
    alone(|| measure_both_ends(Transport::Auto, scaled(1000, 10_000), usual_len()));
}

#[test]
fn idle_connections_are_small_over_mptcp() {
    alone(|| measure_both_ends(Transport::Mptcp, scaled(1000, 10_000), usual_len()));
}

#[test]
fn idle_connections_are_small_over_shm() {
    alone(|| measure_both_ends(Transport::Shm, scaled(1000, 8000), usual_len()));
}

#[test]
fn idle_connections_are_small_over_sctp() {
    assert_eq!(Guest::run_own_tests(&[], "--ignored --nocapture sctp_in_the_guest 2>&1"), 1);
}

#[test]
#[ignore = "it needs the guest's kernel"]
fn sctp_in_the_guest() {
    // The guest's hard limit is below what `connect_many` asks for.
    setrlimit(Resource::Nofile, Rlimit { current: Some(20_000), maximum: Some(20_000) }).unwrap();
    // It is emulated, so it has time for many connections or for long messages.
    measure_both_ends(Transport::Sctp, scaled(1000, 10_000), scaled(128 * KIB, 8 * KIB));
}

/// A process has only one port, so the listener is in another, and is not measured.
#[test]
fn idle_connections_are_small_over_dpdk() {
    const READY: &str = "the listener is ready";
    const SOCKET: &str = "MEMIF_SOCKET";
    let Some(role) = role() else {
        let (hosts, directory) = ([Host::new(), Host::new()], tempfile::tempdir().unwrap());
        let part = |host, role| play(host, role).env(SOCKET, directory.path().join("link"));
        let server = part(&hosts[0], "server").spawn();
        server.wait_for_line(READY);
        return eprint!("{}", part(&hosts[1], "client").succeed().stderr);
    };
    let socket = std::env::var(SOCKET).unwrap();
    let device = format!("net_memif0,role={role},bsize=10240,socket={socket},socket-abstract=no");
    let address = if role == "server" { "192.0.2.2/24" } else { "192.0.2.1/24" };
    let dpdk = Dpdk::new(format!("--no-huge -m 128 --no-pci '--vdev={device}'"));
    let dpdk = dpdk.address(address.parse().unwrap()).mtu(9000);
    let endpoint = builder(Transport::Dpdk).dpdk(dpdk).open().unwrap();
    let (domain, completions) =
        (endpoint.protection_domain(), endpoint.completion_queue(16).unwrap());
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let listening = SocketAddr::from(([192, 0, 2, 2], 7174));
    if role == "server" {
        let (events, listener) =
            (endpoint.event_queue().unwrap(), endpoint.listen(listening).unwrap());
        let target = domain.register(patterned(2, MIB), rights).unwrap();
        let mut pairs = HashMap::new();
        println!("{READY}");
        while let Some(event) = events.wait(PATIENCE) {
            if let Event::Closed(id) = event {
                pairs.remove(&id);
            }
            while let Some(request) = listener.poll() {
                let pair = domain.queue_pair(&completions).unwrap();
                request.accept(&pair, target.span().to_bytes()).unwrap();
                pairs.insert(pair.id(), pair);
            }
        }
        return;
    }
    let count = most_connections(10_000, 1);
    let [source, sink] =
        [0, 1].map(|start| domain.register(patterned(start, MIB), rights).unwrap());
    let connect = |count: usize, len: usize| {
        let pairs = Vec::from_iter((0..count).map(|_| domain.queue_pair(&completions).unwrap()));
        for batch in pairs.chunks(250) {
            batch.iter().for_each(|pair| pair.start_connect(listening, ()).unwrap());
            for pair in batch {
                let target =
                    Span::from_bytes(&pair.wait_connected().unwrap().private_data).unwrap();
                for work in there_and_back(&source, target, &sink, len) {
                    pair.post(work).unwrap();
                    completions.wait(PATIENCE).expect("a completion").result().unwrap();
                }
            }
        }
        pairs
    };
    // The rings and the packet pool are the port's, and become resident as they are first used.
    drop(connect(64, MIB));
    measure(Transport::Dpdk, (count, 1), usual_len(), connect, |pairs| {
        assert!(pairs.iter().all(|pair| pair.error().is_none()));
        drop(pairs);
        wait_until("the closes", || endpoint.counters().connections == 1);
    });
    check(0, &sink.deregister());
}

fn usual_len() -> usize {
    scaled(128 * KIB, MIB)
}

/// Each end that is in this process may take a descriptor.
fn most_connections(wanted: usize, ends: usize) -> usize {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    wanted.min(limit.maximum.map_or(usize::MAX, |most| (most as usize - 200) / ends))
}

fn there_and_back(
    source: &MemoryRegion,
    target: Span,
    sink: &MemoryRegion,
    len: usize,
) -> [Work; 2] {
    let [source, sink] = [source, sink].map(|region| region.span().slice(0, len as u64));
    [Work::write(source, target), Work::read(sink, target)]
}

fn measure_both_ends(transport: Transport, count: usize, len: usize) {
    let count = most_connections(count, 2);
    let mut net = Pair::new(Link::default().mtu(9000));
    let _link = (transport == Transport::Shm).then(|| std::mem::replace(&mut net.b, net.a.clone()));
    let (a, b) = (Side::new(&net.a, transport), Side::new(&net.b, transport));
    let listener = b.listen(net.b.v4);
    let (source, sink) = (a.share(patterned(0, MIB)), a.share(patterned(1, MIB)));
    let target = b.share(patterned(2, MIB));
    let connect = |count: usize, len: usize| {
        let connections = a.connect_many(&b, &listener, count);
        for (near, _) in &connections {
            for work in there_and_back(&source, target.span(), &sink, len) {
                near.run(work);
            }
        }
        connections
    };
    measure(transport, (count, 2), len, connect, |connections| {
        assert!(connections.iter().all(|(near, far)| near.error().or(far.error()).is_none()));
        drop(connections);
        wait_until("the closes", || {
            [&a, &b].map(|it| it.endpoint.counters().connections) == [1; 2]
        });
    });
    check(0, &sink.deregister());
}

/// Each connection has `ends` in this process, and each has to take under 32 KiB and give it back.
/// `connect` makes so many connections, and moves so many bytes each way on each.
fn measure<T>(
    transport: Transport,
    (count, ends): (usize, usize),
    len: usize,
    connect: impl Fn(usize, usize) -> T,
    close: impl FnOnce(T),
) {
    let _first = connect(1, MIB);
    let base = resident();
    let connections = connect(count, len);
    let each = |expected| {
        settled_resident(base + expected * ends * count).saturating_sub(base) / (ends * count)
    };
    let idle = each(32 * KIB);
    close(connections);
    let closed = each(idle / 4);
    eprintln!("{transport}: {idle} resident bytes for each of {count}, {closed} once closed");
    // glibc keeps up to 64 MiB at the top of a thread's arena, which `malloc_trim` leaves alone.
    assert!(idle < 32 * KIB && closed < idle / 4, "{idle}, then {closed}");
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
