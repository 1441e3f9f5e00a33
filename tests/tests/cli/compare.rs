//! `perf --compare`.

use lab::{Command, Host, Link, Pair};
use serde_json::{Value, json};

use crate::rig::*;

fn compare(host: &Host, words: &str) -> Command {
    program(host, "perf --compare --verify --seconds 0.01").words(words)
}

/// Checks that these were measured and all others left out, and that the best has the best figure.
#[track_caller]
fn measured(client: Command, transports: &[&str]) -> Value {
    let result = client.arg("--json").succeed().json();
    assert_eq!(column(&result["tests"], "transport"), json!(transports), "{result}");
    assert_eq!(result["left_out"].as_array().unwrap().len(), 7 - transports.len(), "{result}");
    let merit = |test: &Value| match test["latency_us"]["p50"].as_f64() {
        Some(latency) => -latency,
        None => test["gbps"].as_f64().unwrap(),
    };
    let tests = result["tests"].as_array().unwrap();
    let best = tests.iter().find(|test| test["transport"] == result["best"]).unwrap();
    assert!(tests.iter().all(|test| merit(test) <= merit(best)), "{result}");
    assert!(result["errors"] == 0 && result["auto"] == transports[0], "{result}");
    result
}

fn reason<'a>(result: &'a Value, transport: &str) -> &'a str {
    let mut left_out = result["left_out"].as_array().unwrap().iter();
    left_out.find(|it| it["transport"] == transport).unwrap()["reason"].as_str().unwrap()
}

#[test]
fn between_hosts_xdp_is_tried_only_on_request() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport mptcp");
    let before = interfaces(&net.a);
    let result = measured(compare(&net.a, "192.0.2.2"), &["packet", "kernel", "mptcp"]);
    assert!(reason(&result, "xdp").contains("--include xdp"), "{result}");
    assert!(reason(&result, "sctp").contains("both ends"), "{result}");
    let all = ["packet", "kernel", "mptcp", "xdp"];
    measured(compare(&net.a, "192.0.2.2 --latency --include XDP,packet"), &all);
    assert_eq!(interfaces(&net.a), before);

    let result = measured(compare(&net.a, "192.0.2.2").unprivileged(), &["kernel", "mptcp"]);
    for reason in ["packet", "xdp"].map(|transport| reason(&result, transport)) {
        assert!(reason.contains("needs privilege") && !reason.contains("--include"), "{result}");
    }
}

#[test]
fn packet_is_not_forced_where_auto_would_not_take_it() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport kernel");
    net.a.nft(
        "table inet t { chain c { type filter hook output priority 0; meta mark set 1; }; }\n",
    );
    let result = measured(compare(&net.a, "192.0.2.2"), &["kernel"]);
    assert!(reason(&result, "packet").contains("a mark or a priority"), "{result}");
    assert!(reason(&result, "mptcp").contains("fell back"), "{result}");
    measured(compare(&net.a, "192.0.2.2 --include packet"), &["kernel", "packet"]);
}

#[test]
fn on_one_host_it_compares_shared_memory_with_the_kernel() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen 127.0.0.1");
    let result = measured(compare(&host, "127.0.0.1 --include xdp"), &["shm", "kernel"]);
    assert!(reason(&result, "xdp").contains("on this host"), "{result}");
    let output = compare(&host, "127.0.0.1").succeed();
    for part in ["       shm │", "    kernel │", "Left out:\n  packet ", "\nBest at this end: "]
    {
        assert!(
            output.stdout.contains(part) && output.stderr.is_empty(),
            "no {part:?} in {output}"
        );
    }
}

#[test]
fn what_cannot_be_compared_fails_with_one_cause() {
    let host = Host::new();
    for (words, status, cause) in [
        ("", 1, "connection refused"),
        ("--transport xdp", 2, "chooses the transports itself"),
        ("--pcap /dev/null", 2, "cannot record"),
        ("--include kernel", 2, "only packet and xdp"),
        ("--interface eth9", 2, "eth9"),
    ] {
        assert_one_sentence(&compare(&host, "::1").words(words).output(), status, cause);
    }
    assert_one_sentence(&program(&host, "perf ::1 --include xdp").output(), 2, "--compare");
}
