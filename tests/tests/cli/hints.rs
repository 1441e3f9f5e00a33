//! Each hint of `perf` and `info` has to be true of the run in hand.

use lab::{Host, Link, Pair, TwoLinks, wait_for, wait_until};

use crate::rig::*;

#[test]
fn a_lack_of_memory_gets_only_the_cures_that_would_help() {
    let host = Host::new();
    let _first = listen(&host, "perf --listen 127.0.0.1:7000");
    // Each of its threads may use a sixteenth of the memory.
    let _second = listen(&host, "perf --listen 127.0.0.1:7001 --threads 16 --transport kernel");
    for (words, cure) in [
        ("127.0.0.1:7001 --size 300M --latency", "free; use a smaller size\n"),
        (
            "127.0.0.1:7000 --size 1M --depth 8192 --verify",
            "lower --depth, or leave out --verify\n",
        ),
        // The second port has a listener, so more threads there would not help.
        ("127.0.0.1:7000 --size 1M --depth 260 --verify --threads 2", "leave out --verify\n"),
    ] {
        assert_one_sentence(&program(&host, "perf").words(words).output(), 1, cure);
    }
}

#[test]
fn a_report_has_advice_only_for_the_interface_that_was_used() {
    let (net, directory) =
        (Pair::new(Link::default().offloads_off()), tempfile::tempdir().unwrap());
    let path = directory.path().join("report.txt");
    let _listener = listen(&net.a, "perf --listen 192.0.2.1");
    let report = |words| {
        program(&net.a, "perf 192.0.2.1 --seconds 0.01 --report").arg(&path).words(words).succeed();
        std::fs::read_to_string(&path).unwrap()
    };
    let of_one = report("");
    assert!(of_one.contains("driver veth") && !of_one.contains("faster:"), "{of_one}");
    assert!(report("--sizes 1k,2k").contains("2 KiB │"));
}

#[test]
fn several_paths_have_no_share_of_one_link() {
    let net = TwoLinks::new(Link::default());
    net.a.sh("ip address flush eth0; ip link add br0 up type bridge; ip link set eth0 master br0");
    net.a.ip("address add 192.0.2.1/24 dev br0");
    wait_until("the bridge", || net.a.ip("link show br0").contains("state UP"));
    for host in [&net.a, &net.b] {
        host.ip("mptcp limits set subflows 4 add_addr_accepted 4");
    }
    net.b.ip("mptcp endpoint add 198.51.100.2 signal");
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport mptcp");
    let report = wait_for("two paths", || {
        Some(passes(perf(&net.a, "192.0.2.2 --transport mptcp")))
            .filter(|it| it["paths"][1].is_object())
    });
    assert!(report.get("link_share").is_none(), "{report}");
}

#[test]
fn info_knows_of_members_links_that_are_down_loopback_and_privilege() {
    let net = Pair::new(Link::default().offloads_off());
    net.a.sh("ip link add br0 type bridge; ip link add port0 type veth peer name spare0
         ip link set port0 master br0 up; ethtool -K spare0 tso off");
    let text = program(&net.a, "info").unprivileged().succeed().stdout;
    let of = |name| text.split("\n\n").find(|part| part.starts_with(name)).unwrap();
    assert!(of("port0").contains("kernel  no: port0 is a member of br0: use br0"), "{text}");
    assert!(!of("spare0").contains("faster") && of("eth0").contains("tso on`, as root"), "{text}");
    assert!(of("lo").contains("auto takes it unless shm"), "{text}");
}
