//! `perf --verify` over DPDK.

use lab::{Command, Host, Link, Pair, Signal};

use crate::rig::*;

fn eal_arguments(device: &str) -> String {
    format!("--no-huge -m 128 --no-pci '--vdev={device}'")
}

fn on_port(command: Command, device: &str, address: &str) -> Command {
    command.args(["--dpdk", &eal_arguments(device), "--address", address])
}

#[test]
fn every_operation_passes_over_memif() {
    for mtu in ["1500", "9000"] {
        let (near, far, directory) = (Host::new(), Host::new(), tempfile::tempdir().unwrap());
        let socket = directory.path().join("link").display().to_string();
        let memif =
            |role| format!("net_memif0,role={role},bsize=10240,socket={socket},socket-abstract=no");
        let listener = program(&far, "perf --listen 192.0.2.2 --transport dpdk --mtu").arg(mtu);
        let listener = ready(on_port(listener, &memif("server"), "192.0.2.2/24"));
        for op in OPERATIONS {
            let client = perf(&near, &format!("192.0.2.2 --op {op}"))
                .env("PLACEWIRE_DPDK", eal_arguments(&memif("client")))
                .env("PLACEWIRE_ADDRESS", "192.0.2.1/24")
                .env("PLACEWIRE_MTU", mtu);
            assert_eq!(passes(client)["transport"], "dpdk");
        }
        listener.stop(Signal::INT).success();
    }
}

#[test]
fn a_dpdk_end_talks_to_an_xdp_end() {
    const DEVICE: &str = "net_af_packet0,iface=eth0";
    let net = Pair::new(Link::default().offloads_off());
    net.a.leave_to_dpdk();
    net.b.ip("address add 198.51.100.2/32 dev eth0");
    let listener = listen(&net.b, "perf --listen 198.51.100.2 --transport xdp");
    for op in OPERATIONS {
        let client = perf(&net.a, &format!("198.51.100.2 --gateway 192.0.2.2 --op {op}"));
        assert_eq!(passes(on_port(client, DEVICE, "192.0.2.1/24"))["transport"], "dpdk");
    }
    listener.stop(Signal::INT).success();

    let listener = program(&net.a, "perf --listen 192.0.2.1");
    let listener = ready(on_port(listener, DEVICE, "192.0.2.1/24"));
    listener.wait_for_line("over dpdk");
    for op in OPERATIONS {
        passes(perf(&net.b, &format!("192.0.2.1 --transport xdp --op {op}")));
    }
}

#[test]
fn a_dpdk_end_takes_the_checksums_that_a_kernel_leaves_unfinished() {
    let net = Pair::new(Link::default());
    net.a.leave_to_dpdk();
    // af_packet has no room for frames that are still to be cut.
    net.b.sh("ethtool -K eth0 tso off gso off");
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport kernel");
    let client = perf(&net.a, "192.0.2.2 --op read");
    passes(on_port(client, "net_af_packet0,iface=eth0", "192.0.2.1/24"));
}

#[test]
fn a_kernel_peer_takes_what_the_driver_cuts_up() {
    let (near, far) = (Host::new(), Host::new());
    let listener = program(&near, "perf --listen 192.0.2.1 --mtu 1480");
    let listener = ready(on_port(listener, "net_tap0,iface=wire", "192.0.2.1/24"));
    near.ip(&format!("link set wire netns {} name eth0", far.path()));
    far.ip("link set eth0 address 02:00:00:00:00:02 up");
    far.ip("address add 192.0.2.2/24 dev eth0");
    for op in ["read", "write"] {
        passes(perf(&far, &format!("192.0.2.1 --transport kernel --op {op}")));
    }
    listener.stop(Signal::INT).success();
}
