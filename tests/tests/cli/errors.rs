//! Each failure gives one sentence with its cause, and the right exit status.

use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use lab::peer::{PeerListener, Startup};
use lab::{Bridge, Host, Link, Pair, placewire};

use crate::rig::*;

/// Each client command over each transport.
const CLIENTS: [&str; 4] = [
    "perf --transport xdp",
    "perf --transport kernel",
    "ping --transport xdp",
    "ping --transport kernel",
];

#[track_caller]
fn fails(host: &Host, words: &str, status: i32, cause: &str) {
    assert_one_sentence(&program(host, words).output(), status, cause);
}

#[test]
fn no_privilege() {
    let net = Pair::new(Link::default());
    for words in ["perf --listen 192.0.2.1", "ping 192.0.2.2"] {
        let output = program(&net.a, words).words("--transport xdp").unprivileged().output();
        assert_one_sentence(&output, 1, "xdp needs privilege: run as root");
        let output = program(&net.a, words).words("--transport packet").unprivileged().output();
        assert_one_sentence(&output, 1, "packet needs privilege: run as root");
    }
    let listener = ready(program(&net.a, "perf --listen 192.0.2.1").unprivileged());
    listener.wait_for_line("over kernel (packet was passed over: packet needs privilege");
}

#[test]
fn a_busy_queue() {
    let net = Pair::new(Link::default());
    let _owner = listen(&net.a, "perf --listen 192.0.2.1 --transport xdp");
    fails(&net.a, "ping --listen 192.0.2.1 --transport xdp", 1, "eth0 is busy");
    fails(&net.a, "perf 192.0.2.2 --transport xdp", 1, "eth0 is busy");
    listen(&net.a, "ping --listen 192.0.2.1").wait_for_line("over packet");
    passes(perf(&net.b, "192.0.2.1"));
}

#[test]
fn a_port_in_use() {
    let net = Pair::new(Link::default());
    let _owner = net.a.run(|| TcpListener::bind("192.0.2.1:4000")).unwrap();
    for command in CLIENTS {
        fails(&net.a, &format!("{command} --listen 192.0.2.1:4000"), 1, "the port is in use");
    }
}

#[test]
fn no_route() {
    let net = Pair::new(Link::default());
    for command in CLIENTS {
        fails(&net.a, &format!("{command} 198.51.100.9"), 1, "no route");
    }
}

#[test]
fn a_refusing_peer() {
    let net = Pair::new(Link::default());
    for command in CLIENTS {
        fails(&net.a, &format!("{command} 192.0.2.2"), 1, "refused");
    }
}

#[test]
fn a_silent_peer() {
    let net = Bridge::new(Link::default());
    let _mute = net.b.run(|| TcpListener::bind("192.0.2.2:4001")).unwrap();
    net.filter("tcp dport 4000 drop");
    for (command, port) in CLIENTS.iter().flat_map(|command| [(command, 4000), (command, 4001)]) {
        let start = Instant::now();
        fails(&net.a, &format!("{command} 192.0.2.2:{port} --timeout 0.3"), 1, "timed out");
        assert!(start.elapsed() < Duration::from_secs(10), "the default timeout was used");
    }
}

#[test]
fn a_peer_that_is_not_iwarp() {
    let net = Pair::new(Link::default());
    let server = PeerListener::bind(&net.b, net.b.v4);
    for command in CLIENTS {
        let client = program(&net.a, &format!("{command} {}", server.address())).spawn();
        let mut peer = server.accept();
        peer.send_bytes(b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n");
        assert_one_sentence(&client.wait(), 1, "is not an iWARP listener");
    }
}

#[test]
fn a_listener_for_another_command() {
    let host = Host::new();
    let _listeners = ["perf", "ping"].map(|name| listen(&host, &format!("{name} --listen ::1")));
    fails(&host, "ping [::1]:18515", 1, "serves only `placewire perf`");
    fails(&host, "perf [::1]:7174", 1, "serves only `placewire ping`");
}

#[test]
fn a_peers_text_never_drives_the_terminal() {
    let host = Host::new();
    let server = PeerListener::bind(&host, [127, 0, 0, 1]);
    let client = program(&host, &format!("perf --mpa-revision 1 {}", server.address())).spawn();
    let mut peer = server.accept();
    let _request = peer.recv_startup();
    peer.send_startup(&Startup::reply().reject().private_data(b"no\x1b[2J\nway"));
    assert_one_sentence(&client.wait(), 1, r"no\u{1b}[2J\nway");
}

#[test]
fn a_mistyped_address() {
    let net = Pair::new(Link::default());
    for (address, cause) in [
        ("192.0.2", "IPv4 has four numbers"),
        ("192.0.2.2:99999", "the port must be"),
        ("192.0.2.2/24", "leave out the /"),
        ("[2001:db8::2", "the ] is missing"),
        ("fe80::2%eth9", "eth9"),
        ("fe80::2", "needs an interface"),
    ] {
        fails(&net.a, &format!("perf {address}"), 2, cause);
        fails(&net.a, &format!("ping --listen {address}"), 2, cause);
    }
    fails(&net.a, "perf --listen 192.0.2.9", 1, "address");
    fails(&Host::new(), "ping no-such-host.invalid", 1, "cannot find an address");
}

#[test]
fn wrong_usage() {
    let host = Host::new();
    for (words, cause) in [
        ("prf", "perf"),
        ("perf", "ADDR"),
        ("perf ::1 --listen ::1", "cannot be used with"),
        ("perf --listen ::1 --op read", "cannot be used with"),
        ("perf ::1 --op copy", "choose from write"),
        ("perf ::1 --size 4q", "write a size as"),
        ("perf ::1 --size -1", "from 0 B to 2 GiB"),
        ("perf ::1 --size 0 --latency", "an empty Write"),
        ("perf ::1 --seconds 0", "from a millisecond"),
        ("perf ::1 --connections 0", "from 1 to 10000"),
        ("perf ::1 --sctp-address ::1", "an SCTP address is of no use to the auto transport"),
        ("perf ::1 --transport rdma", "is not a transport"),
        ("perf ::1 --mpa-revision 3", "from 1 to 2"),
        ("perf ::1 --interface eth9", "eth9"),
        ("perf ::1 --address 192.0.2.1/24", "--dpdk"),
        ("perf ::1 --transport dpdk", "dpdk"),
        ("ping ::1 --size 64k", "to 65535 B"),
        ("ping --listen ::1 --allow 192.0.2.0/33", "the prefix"),
    ] {
        fails(&host, words, 2, cause);
    }
    assert_eq!(program(&host, "").output().code, 2);
    assert!(program(&host, "perf --help").succeed().stdout.contains("PLACEWIRE_TRANSPORT"));
}

#[test]
fn output_that_cannot_be_written_is_no_panic() {
    let host = Host::new();
    let _listeners = ["perf", "ping"].map(|name| listen(&host, &format!("{name} --listen ::1")));
    for words in ["--help", "info", "info --json", "demo", "ping ::1", "perf ::1 --seconds 0.01"] {
        let status = host.run(|| {
            let (_, closed) = std::io::pipe().unwrap();
            let mut command = std::process::Command::new(placewire());
            command.args(words.split(' ')).stdout(closed.try_clone().unwrap()).stderr(closed);
            command.status().unwrap()
        });
        // Another test's fork may hold the reading end for a moment, and let the writes succeed.
        assert!(matches!(status.code(), Some(0 | 1)), "{words}: {:?}", status.into_raw());
    }
    let full = host.command("sh").args(["-c", "exec \"$0\" info >/dev/full"]).arg(placewire());
    assert_one_sentence(&full.output(), 1, "cannot write to standard output");
}
