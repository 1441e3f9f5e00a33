//! Whole programs against stock `rping`: `placewire ping` over AF_XDP, and an end on DPDK.

use std::net::IpAddr;
use std::time::Instant;

use lab::{Bridge, Guest, Host, Link, Node, Signal, placewire, play, role};
use placewire::{Dpdk, Transport};

use crate::common::*;
use crate::rping;
use crate::siw::start_server;

const IN_A_ROW: usize = 20;

fn over(transport: &str) -> String {
    format!("over {}", transport.replace("auto", "packet"))
}

fn ping_siw(node: &Node, guest: &Guest, address: IpAddr, port: u16) {
    let server = start_server(guest, "rping -s -P -V -S 65535 -a", (address, port));
    for (run, size) in [24, 64, 1500, 65_535].into_iter().cycle().take(IN_A_ROW).enumerate() {
        let transport = ["xdp", "packet", "auto"][run % 3];
        let words =
            format!("ping {server} --transport {transport} --timeout 60 --count 3 --size {size}");
        let output = node.command(placewire()).words(&words).succeed();
        assert!(output.stdout.contains("3 pings came back intact"), "{output}");
        assert!(output.stderr.contains(&over(transport)), "{output}");
    }
}

/// Runs `rping -V` this many times, and counts the texts that came back.
fn run_clients(guest: &Guest, address: IpAddr, port: u16, runs: usize) {
    let rping = format!("rping -c -v -V -C 3 -S $((64 + i * 200)) -a {address} -p {port}");
    let script = format!("for ((i = 0; i < {runs}; i++)); do {rping} || exit; done");
    let output = guest.run(&script).success();
    assert_eq!(output.stdout.matches("ping data: rdma-ping-").count(), 3 * runs, "{output}");
    assert!(!output.stderr.contains("mismatch"), "{output}");
}

fn serve_siw(node: &Node, guest: &Guest, address: IpAddr) {
    for transport in ["xdp", "packet", "auto"] {
        let words = format!("ping --listen {address} --transport {transport} --timeout 60");
        let listener = node.command(placewire()).words(&words).spawn();
        assert!(listener.wait_for_line("listening on").contains(&over(transport)));
        run_clients(guest, address, 7174, IN_A_ROW.div_ceil(3));
        let output = listener.stop(Signal::INT).success();
        assert!(
            !output.stderr.contains("dropped") && !output.stderr.contains("kernel"),
            "{output}"
        );
    }
}

/// Serves one client and then pings `server`, on the interface of this process's host.
fn play_dpdk_end(server: &str) {
    let device = "--no-huge -m 128 --no-pci --vdev=net_af_packet0,iface=eth0";
    let dpdk = Dpdk::new(device).address("192.0.2.2/24".parse().unwrap());
    let side = Side::with(&Host::current(), builder(Transport::Dpdk).dpdk(dpdk));
    let listener = side.endpoint.listen("192.0.2.2:7174".parse().unwrap()).unwrap();
    println!("listening");
    assert_eq!(rping::serve(&side, &listener, 3).transport(), Transport::Dpdk);

    let end = side.end();
    assert!(end.connect(server.parse().unwrap(), ()).unwrap().crc);
    assert_eq!(end.transport(), Transport::Dpdk);
    (0..10).for_each(|seed| rping::ping(&side, &end, 65_535 - seed, seed));
    end.disconnect();
    end.closed();
}

fn dpdk_talks_to_siw(node: &Node, guest: &Guest) {
    node.leave_to_dpdk();
    let server = start_server(guest, "rping -s -S 65535 -a", (guest.v4, 7300));
    let end = play(node, &server.to_string()).spawn();
    end.wait_for_line("listening");
    run_clients(guest, node.v4.into(), 7174, 1);
    assert!(end.wait().success().stdout.contains("1 passed"));
}

#[test]
fn stock_rping_works_in_both_roles_over_xdp_and_dpdk() {
    if let Some(server) = role() {
        return play_dpdk_end(&server);
    }
    let net = Bridge::new(Link::default());
    let guest = Guest::boot_for_verbs(&net);
    let families: [(IpAddr, IpAddr, u16); 2] =
        [(net.a.v4.into(), guest.v4.into(), 7174), (net.a.v6.into(), guest.v6.into(), 7175)];
    for (ours, theirs, port) in families {
        let start = Instant::now();
        ping_siw(&net.a, &guest, theirs, port);
        serve_siw(&net.a, &guest, ours);
        eprintln!("{IN_A_ROW} runs in each role with {theirs}: {:.1?}", start.elapsed());
    }
    dpdk_talks_to_siw(&net.b, &guest);
}
