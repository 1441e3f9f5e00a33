//! What `perf` measures and reports.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use lab::{Bridge, Host, Link, PATIENCE, Pair, placewire};

use crate::rig::*;

#[test]
fn the_json_has_its_keys_and_they_agree() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    for (op, latency) in OPERATIONS.into_iter().flat_map(|op| [(op, ""), (op, "--latency")]) {
        let report = passes(perf(&net.a, &format!("192.0.2.2 --op {op} --size 1k {latency}")));
        let number = |key: &str| report[key].as_f64().unwrap();
        let size = if op == "atomic" { 8 } else { 1024 };
        assert!(report["transport"] == "packet" && report["op"] == op, "{report}");
        assert!(report["size"] == size && report["connections"] == 1, "{report}");
        assert!(report["crc"] == (op != "stream") && number("seconds") >= 0.1, "{report}");
        let rate = number("messages") / number("seconds");
        assert!((number("messages_per_second") / rate - 1.0).abs() < 1e-6, "{report}");
        assert!((number("gbps") * 1e9 / (rate * number("size") * 8.0) - 1.0).abs() < 1e-6);
        assert!(report.get("link_share").is_none(), "veth has no speed: {report}");
        assert_eq!(report.get("latency_us").is_some(), !latency.is_empty());
        if let Some(latency) = report.get("latency_us") {
            let [p50, p99] = ["p50", "p99"].map(|key| latency[key].as_f64().unwrap());
            assert!(0.0 < p50 && p50 <= p99, "{report}");
        }
    }
}

/// Load can only make these longer, so only the lower bounds and the ratio are checked.
#[test]
fn latency_is_one_way_for_a_ping_pong_and_whole_for_the_rest() {
    let net = Bridge::delayed(Link::default(), std::time::Duration::from_millis(100));
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    thread::scope(|scope| {
        for (op, trips) in OPERATIONS.into_iter().zip([1.0, 2.0, 1.0, 2.0, 1.0]) {
            let client = perf(&net.a, &format!("192.0.2.2 --transport kernel --latency --op {op}"));
            scope.spawn(move || {
                let report = passes(client);
                let p50 = report["latency_us"]["p50"].as_f64().unwrap();
                // The test has one exchange, so it lasts as long as that.
                let whole = report["seconds"].as_f64().unwrap() * 1e6;
                assert!(report["messages"] == 1 && p50 > trips * 99_000.0, "{report}");
                assert!((p50 / (whole * trips / 2.0) - 1.0).abs() < 0.01, "{report}");
            });
        }
    });
}

#[test]
fn the_share_of_the_link_is_given_where_its_speed_is_known() {
    let net = Pair::new(Link::default());
    net.a.sh("ip address flush eth0; ip link add br0 up type bridge; ip link set eth0 master br0");
    net.a.ip("address add 192.0.2.1/24 dev br0");
    lab::wait_until("the bridge", || net.a.ip("link show br0").contains("state UP"));
    assert!(net.a.sh("ethtool br0").contains("Speed: 10000Mb/s"));
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    let report = passes(perf(&net.a, "192.0.2.2"));
    let [gbps, share] = ["gbps", "link_share"].map(|key| report[key].as_f64().unwrap());
    assert!(report["link_gbps"] == 10.0 && (share * 10.0 - gbps).abs() < 1e-9, "{report}");
    let output = program(&net.a, "perf 192.0.2.2 --seconds 0.01").succeed();
    assert!(output.stdout.contains("% of the link's 10 Gb/s"), "{output}");
}

#[test]
fn odd_sizes_and_depths_arrive_intact() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    let shapes =
        ["0 --depth 1", "1 --depth 8192", "1449 --depth 11", "1 --latency", "100001 --latency"];
    for (op, shape) in ["write", "read", "send"].iter().flat_map(|op| shapes.map(|it| (op, it))) {
        passes(perf(&net.a, &format!("192.0.2.2 --op {op} --size {shape}")));
    }
}

#[test]
fn a_message_of_a_gibibyte_arrives_intact() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen 127.0.0.1 --timeout 60");
    let report = passes(perf(&host, "127.0.0.1 --size 1G --timeout 60").timeout(5 * PATIENCE));
    assert_eq!(report["size"], 1 << 30);
}

#[test]
fn ten_thousand_connections_need_no_raised_limit() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --timeout 60");
    let words =
        "perf 192.0.2.2 --verify --json --seconds 0.1 --connections 10000 --size 64 --timeout 60";
    let client = net.a.command("prlimit").arg("--nofile=1024:").arg(placewire()).words(words);
    let report = passes(client.timeout(3 * PATIENCE));
    assert!(report["connections"] == 10_000 && report["messages"].as_u64() >= Some(10_000));
}

#[test]
fn connections_take_turns_when_their_messages_are_large() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport kernel");
    let before = sent_bytes(&net.a);
    let report = passes(perf(&net.a, "192.0.2.2 --connections 12 --size 4M --transport kernel"));
    // The warm-up gives each connection one message.
    let least = (12 + report["messages"].as_u64().unwrap()) << 22;
    assert!(report["depth"] == 1 && sent_bytes(&net.a) - before >= least, "{report}");
}

#[test]
fn both_ends_can_share_a_core() {
    let net = Pair::new(Link::default());
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..).find(|&core| allowed.is_set(core)).unwrap().to_string();
    let pinned = |host: &Host| host.command("taskset").args(["-c", &core]).arg(placewire());
    let _listener = ready(pinned(&net.b).words("perf --listen 192.0.2.2"));
    for mode in ["--latency", "--op read", "--op stream --latency"] {
        passes(pinned(&net.a).words("perf 192.0.2.2 --json --seconds 0.1").words(mode));
    }
}

/// Relays port 4000 to perf's, and flips one byte in one direction of the first lane.
fn damage(host: &Host, towards_listener: bool, at: usize) -> thread::JoinHandle<()> {
    let port = host.run(|| TcpListener::bind("127.0.0.1:4000")).unwrap();
    let copy = |mut from: &TcpStream, mut to: &TcpStream, flip: Option<usize>| {
        let (mut bytes, mut done) = (vec![0; 1 << 16], 0);
        while let Ok(len @ 1..) = from.read(&mut bytes) {
            if let Some(at) = flip.filter(|at| (done..done + len).contains(at)) {
                bytes[at - done] ^= 0x10;
            }
            done += len;
            let _ = to.write_all(&bytes[..len]);
        }
        let _ = to.shutdown(Shutdown::Write);
    };
    host.thread(move || {
        thread::scope(|scope| {
            for flip in [None, Some(at)] {
                let near = port.accept().unwrap().0;
                let far = TcpStream::connect("127.0.0.1:18515").unwrap();
                let (near_too, far_too) = (near.try_clone().unwrap(), far.try_clone().unwrap());
                scope.spawn(move || copy(&near, &far, flip.filter(|_| towards_listener)));
                scope.spawn(move || copy(&far_too, &near_too, flip.filter(|_| !towards_listener)));
            }
        });
    })
}

#[test]
fn verify_finds_a_single_wrong_byte() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen 127.0.0.1 --no-crc");
    // Byte 400 is in the first message, and byte 50 in the value of the first Atomic Response.
    for (mode, towards_listener, at) in [
        ("write", true, 400),
        ("send", true, 400),
        ("read", false, 400),
        ("atomic", false, 50),
        ("write --latency", true, 400),
        ("write --latency", false, 400),
        ("send --latency", false, 400),
    ] {
        let relay = damage(&host, towards_listener, at);
        let output =
            perf(&host, &format!("127.0.0.1:4000 --no-crc --size 4k --op {mode}")).output();
        assert!(output.code == 1 && output.json()["errors"] == 1, "{output}");
        assert!(output.stderr.ends_with("1 byte arrived wrong\n"), "{output}");
        relay.join().unwrap();
    }
}

/// Between two kernels on veth nothing checks a checksum.
#[test]
fn verify_finds_wrong_bytes_in_a_stream() {
    let net = Bridge::new(Link::default());
    net.filter("meta l4proto tcp meta length > 1000 @th,4000,32 set 0x55555555");
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport kernel");
    let output = perf(&net.a, "192.0.2.2 --transport kernel --op stream").output();
    assert!(output.code == 1 && output.json()["errors"].as_u64() > Some(0), "{output}");
}

#[test]
fn threads_run_a_test_each_and_add_up() {
    let net = Pair::new(Link::default().queues(2));
    for transport in ["auto", "xdp --interface eth0"] {
        let options = format!("--threads 2 --transport {transport}");
        let listener = listen(&net.b, &format!("perf --listen 192.0.2.2 {options}"));
        for op in ["write", "stream"] {
            let report =
                passes(perf(&net.a, &format!("192.0.2.2 --op {op} --connections 4 {options}")));
            assert_eq!(report["threads"], 2);
        }
        let log = listener.stop(lab::Signal::INT).success().stderr;
        assert_eq!(log.matches("test done").count(), 4, "{log}");
    }
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    let output = perf(&net.a, "192.0.2.2 --threads 2").output();
    assert_one_sentence(&output, 1, "give the listener --threads 2 too");
    assert_one_sentence(&perf(&net.a, "192.0.2.2:65535 --threads 2").output(), 2, "the next port");
}

#[test]
fn a_report_tells_of_the_result_or_the_failure_and_of_the_host() {
    let (net, directory) = (Pair::new(Link::default()), tempfile::tempdir().unwrap());
    let path = directory.path().join("report.txt");
    let run = || {
        (
            perf(&net.a, "192.0.2.2 --report").arg(&path).output(),
            std::fs::read_to_string(&path).unwrap(),
        )
    };
    let (output, report) = run();
    assert!(output.code == 1 && report.contains("connection refused"), "{report}");

    net.a.sh("ethtool -K eth0 tso off");
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    let (output, report) = run();
    let release = net.a.sh("uname -r");
    for fact in ["write over packet", "bandwidth", &release, "driver veth", "tso on`", " sent, "] {
        assert!(output.code == 0 && report.contains(fact), "{fact}: {report}");
    }
    assert!(!report.contains("192.0.2."), "{report}");

    std::fs::write(&path, "my notes").unwrap();
    let (output, report) = run();
    assert_one_sentence(&output, 2, "is not a report to replace");
    assert_eq!(report, "my notes");
}
