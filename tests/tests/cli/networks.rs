//! `perf --verify` in every pairing of transports, on each kind of network.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use lab::{Bridge, Host, Link, Pair, Routed, Signal, wait_until};

use crate::rig::*;

const DATA_OPERATIONS: [&str; 3] = ["write", "read", "send"];

fn every_pairing(client: &Host, server: &Host, address: &str, ops: &[&str], options: &str) {
    for far in ["xdp", "kernel"] {
        let listener = listen(server, &format!("perf --listen {address} --transport {far}"));
        assert!(listener.stderr().contains(&format!(" over {far} ")), "{listener}");
        for (near, op) in
            ["xdp", "kernel"].iter().flat_map(|near| ops.iter().map(move |op| (near, op)))
        {
            let words = format!("{address} --transport {near} --op {op} {options}");
            assert_eq!(passes(perf(client, &words))["transport"], *near);
        }
        listener.stop(Signal::TERM).success();
    }
}

#[test]
fn at_default_offloads() {
    let net = Pair::new(Link::default());
    every_pairing(&net.a, &net.b, "192.0.2.2", &OPERATIONS, "");
}

#[test]
fn at_mtu_9000() {
    let net = Pair::new(Link::default().mtu(9000));
    every_pairing(&net.a, &net.b, "192.0.2.2", &DATA_OPERATIONS, "");
}

#[test]
fn with_four_queues() {
    let net = Pair::new(Link::default().queues(4));
    every_pairing(&net.a, &net.b, "192.0.2.2", &DATA_OPERATIONS, "--connections 16");
}

#[test]
fn over_link_local_ipv6() {
    let net = Pair::new(Link::default());
    every_pairing(&net.a, &net.b, "fe80::2%eth0", &["write", "read", "send", "stream"], "");
}

#[test]
fn through_a_router() {
    let net = Routed::new(Link::default());
    every_pairing(&net.a, &net.b, "198.51.100.2", &DATA_OPERATIONS, "");
    every_pairing(&net.a, &net.b, "[2001:db8:1::2]:4000", &["write"], "");
}

#[test]
fn through_a_bridge_that_drops_one_frame_in_a_hundred() {
    let net = Bridge::new(Link::default().offloads_off());
    for (near, far) in PAIRINGS {
        let _listener = listen(&net.b, &format!("perf --listen 192.0.2.2 --transport {far}"));
        for op in ["write", "read", "send", "stream"] {
            net.lose_percent(1.0);
            // The warm-up and the test move 2 MiB each at the least: about 3,000 frames.
            passes(perf(&net.a, &format!("192.0.2.2 --transport {near} --op {op}")));
            assert!(net.dropped() > 0, "{op} from {near} to {far} lost nothing");
        }
    }
}

/// Plain TCP has no CRC, so only the checksum stands between a damaged frame and `--verify`.
#[test]
fn a_frame_with_a_wrong_tcp_checksum_is_dropped() {
    let net = Bridge::new(Link::default().offloads_off());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport xdp");
    for near in ["xdp", "kernel"] {
        net.filter(
            "meta l4proto tcp meta length > 1000 numgen inc mod 100 0 counter @th,4000,16 set 0x5555",
        );
        passes(perf(&net.a, &format!("192.0.2.2 --transport {near} --op stream")));
        assert!(net.dropped() > 0, "no frame was damaged");
    }
}

#[test]
fn a_client_on_the_listeners_own_host_is_served() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport xdp");
    for op in OPERATIONS {
        let report = passes(perf(&net.b, &format!("192.0.2.2 --transport xdp --op {op}")));
        assert_eq!(report["transport"], "kernel");
    }
}

#[test]
fn icmp_and_kernel_tcp_carry_on_beside_a_test() {
    let net = Pair::new(Link::default());
    let port = net.b.run(|| TcpListener::bind("192.0.2.2:22")).unwrap();
    let mut near = net.a.run(|| TcpStream::connect("192.0.2.2:22")).unwrap();
    let (mut far, _) = port.accept().unwrap();

    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport xdp");
    let client = program(&net.a, "perf 192.0.2.2 --transport xdp --verify --json --seconds 600");
    let client = client.spawn();
    client.wait_for_line("connected to");
    wait_until("traffic", || sent_bytes(&net.a) > 1 << 20);
    net.a.command("ping").words("-c3 -i0.01 -w60 192.0.2.2").succeed();
    net.b.command("ping").words("-c3 -i0.01 -w60 2001:db8::1").succeed();
    let sent: Vec<u8> = (0..1 << 20).map(|at| (at % 251) as u8).collect();
    let mut received = vec![0; sent.len()];
    far.set_read_timeout(Some(lab::PATIENCE)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| near.write_all(&sent).unwrap());
        far.read_exact(&mut received).unwrap();
    });
    assert!(received == sent && client.is_running());
    assert_eq!(client.stop(Signal::INT).success().json()["errors"], 0);
}
