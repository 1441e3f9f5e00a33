//! rdma-core's own tools, qperf and fio.

use lab::{Host, Signal};

use crate::rig::*;

#[test]
fn ibv_devinfo_shows_an_active_iwarp_device_and_attaches_nothing() {
    let net = pair();
    let output = over_xdp(&net.a, "ibv_devinfo -v").succeed();
    for text in ["placewire0", "iWARP (1)", "PORT_ACTIVE", "Ethernet", "ffff:c000:0201"] {
        assert!(output.stdout.contains(text), "no {text}: {output}");
    }
    assert!(output.stderr.contains("moved nothing over RDMA"), "{output}");
}

#[test]
fn rping_checks_its_data_over_ipv4_and_ipv6() {
    let (_turn, net) = (alone(), pair());
    // With -q it makes its own queue pair.
    for (address, more) in [("192.0.2.2", ""), ("2001:db8::2", ""), ("192.0.2.2", "-q")] {
        let common = format!("-a {address} -C 20 -S 9000 -V {more}");
        let ends =
            converse(&net, 7174, &format!("rping -s {common}"), &format!("rping -c {common}"));
        ends.iter().for_each(|end| assert_moved(end, "xdp", 2 * 20 * 9000));
    }
}

#[test]
fn rping_is_told_that_nothing_listens() {
    let net = pair();
    let client = over_xdp(&net.a, "rping -c -a 192.0.2.2 -C 1").spawn();
    client.wait_for_line("RDMA_CM_EVENT_REJECTED");
    assert!(client.stderr().contains("192.0.2.2:7174"), "{}", client.stderr());
}

#[test]
fn ucmatose_runs_many_connections_and_migrates_them() {
    let (_turn, net) = (alone(), pair());
    let common = "ucmatose -c 8 -C 10 -S 1000 -m";
    let ends = converse(&net, 7471, common, &format!("{common} -s 192.0.2.2"));
    ends.iter().for_each(|end| assert_moved(end, "xdp", 2 * 8 * 10 * 1000));
}

#[test]
fn rdma_server_and_client_use_the_synchronous_calls() {
    let (_turn, net) = (alone(), pair());
    for end in converse(&net, 7471, "rdma_server", "rdma_client -s 192.0.2.2") {
        assert_eq!(reports(&end, "xdp"), [(16, 16)], "{end}");
    }
}

#[test]
fn the_pingpongs_connect_without_rdma_cm() {
    let (_turn, net) = (alone(), pair());
    // GIDs 0, 1 and 2 are the IPv4, global IPv6 and link-local addresses.
    for program in [
        "ibv_rc_pingpong -g 0 -c",
        "ibv_rc_pingpong -g 1 -c -e",
        "ibv_rc_pingpong -g 2 -c -e",
        "ibv_srq_pingpong -g 0 -c -e -q 4",
    ] {
        let server = format!("{program} -n 40");
        for end in converse(&net, 18515, &server, &format!("{server} 192.0.2.2")) {
            assert!(!end.stdout.contains("invalid data"), "{end}");
            assert_moved(&end, "xdp", 40 * 4096);
        }
    }
}

#[test]
fn a_peer_that_is_named_by_its_lid_is_refused_with_the_cure() {
    let (_turn, net) = (alone(), pair());
    let server = over_xdp(&net.b, "ibv_rc_pingpong").spawn();
    wait_for_port(&net.b, &server, 18515);
    over_xdp(&net.a, "ibv_rc_pingpong 192.0.2.2").output();
    let server = server.wait();
    assert!(server.code != 0 && server.stderr.contains("name the peer by its GID"), "{server}");
}

#[test]
fn an_ordinary_user_runs_both_ends_on_one_host() {
    let (_turn, host, prefix) = (alone(), Host::new(), installed());
    let start = |words: &str| {
        let command = host.command(prefix.path().join("bin/placewire")).unprivileged();
        command.words("run --report --transport kernel --").words(words)
    };
    for (port, server, client, bytes) in [
        (7174, "rping -s -C 9 -V", "rping -c -a 127.0.0.1 -C 9 -V", 2 * 9 * 64),
        (18515, "ibv_rc_pingpong -g 0 -c -n 9", "ibv_rc_pingpong -g 0 -c -n 9 127.0.0.1", 9 * 8192),
    ] {
        let server = start(server).spawn();
        wait_for_port(&host, &server, port);
        finish(server, start(client)).iter().for_each(|end| assert_moved(end, "kernel", bytes));
    }
}

#[test]
fn a_second_process_on_an_interface_is_bypassed_too() {
    let (_turn, net) = (alone(), pair());
    let first = run(&net.a, "auto").words("rping -s -a 192.0.2.1").spawn();
    wait_for_port(&net.a, &first, 7174);
    let server = run(&net.b, "auto").words("rping -s -a 192.0.2.2 -C 5 -V").spawn();
    wait_for_port(&net.b, &server, 7174);
    let [server, second] =
        finish(server, run(&net.a, "auto").words("rping -c -a 192.0.2.2 -C 5 -V"));
    assert_moved(&server, "packet", 640);
    assert_moved(&second, "packet", 640);
}

#[test]
fn qperf_runs_its_reliable_connected_tests() {
    let (_turn, net) = (alone(), pair());
    let server = over_xdp(&net.b, "qperf").spawn();
    wait_for_port(&net.b, &server, 19765);
    for test in [
        "rc_bi_bw",
        "rc_bw",
        "rc_lat",
        "rc_rdma_read_bw",
        "rc_rdma_read_lat",
        "rc_rdma_write_bw",
        "rc_rdma_write_lat",
        "rc_rdma_write_poll_lat",
        "rc_compare_swap_mr",
        "rc_fetch_add_mr",
        "ver_rc_compare_swap",
        "ver_rc_fetch_add",
    ] {
        // In these the server stops posting receives while Sends are queued. The client's close
        // and its exit may then each wait the whole timeout for those to be taken.
        let timeout = if matches!(test, "rc_bi_bw" | "rc_bw") { 5 } else { 30 };
        let qperf = format!("env PLACEWIRE_TIMEOUT={timeout} qperf 192.0.2.2 -cm1 -t 1 -to 30");
        let client = over_xdp(&net.a, &qperf).arg(test).output();
        let has_result = client.code == 0 && client.stdout.contains(" = ");
        assert!(has_result, "{client}\nthe server: {}", server.stderr());
        assert_moved(&client, "xdp", 8);
        // The server's child has to let go of the interface before the next one can have it.
        lab::wait_until("the interface", || !net.b.ip("link show eth0").contains("xdp"));
    }
    assert_moved(&server.stop(Signal::TERM), "xdp", 1);
}

#[test]
fn fio_moves_a_file_with_each_verb() {
    let (_turn, net) = (alone(), pair());
    let common = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m";
    for verb in ["write", "read", "send"] {
        let server = format!("{common} --rw=read --iodepth=16");
        let client = format!("{common} --rw=write --iodepth=1 --hostname=192.0.2.2 --verb={verb}");
        let ends = converse(&net, 8998, &server, &client);
        ends.iter().for_each(|end| assert_moved(end, "xdp", 4 << 20));
    }
}
