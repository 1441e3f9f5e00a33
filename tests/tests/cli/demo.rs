//! `demo` and `info`.

use std::collections::BTreeSet;
use std::fs;

use lab::{Host, Link, Pair, Signal, wait_until};
use serde_json::{Value, json};

use crate::rig::*;

fn assert_every_operation_moved_data(result: &Value, transport: &str) {
    assert!(result["transport"] == transport && result["errors"] == 0, "{result}");
    let tests = result["tests"].as_array().unwrap();
    for op in ["write", "read", "send", "atomic"] {
        let of_op = || tests.iter().filter(|test| test["op"] == op && test["verify"] == true);
        assert!(of_op().any(|test| test["latency_us"]["p50"].as_f64() > Some(0.0)), "{result}");
        assert!(of_op().all(|test| test["gbps"].as_f64() > Some(0.0)), "{result}");
    }
}

#[test]
fn the_demo_runs_over_packet_and_leaves_its_host_alone() {
    let net = Pair::new(Link::default());
    let before = interfaces(&net.a);
    assert_every_operation_moved_data(&program(&net.a, "demo --json").succeed().json(), "packet");
    assert_eq!(interfaces(&net.a), before);
}

#[test]
fn without_privilege_the_demo_says_so_and_runs_over_shared_memory() {
    let output = program(&Host::new(), "demo --json").unprivileged().succeed();
    assert!(output.stderr.contains("loopback") && output.stderr.contains("privilege"), "{output}");
    assert_every_operation_moved_data(&output.json(), "shm");
}

#[test]
fn the_demos_namespaces_vanish_however_it_ends() {
    for signal in [Signal::INT, Signal::KILL] {
        let host = Host::new();
        let demo = program(&host, "demo").spawn();
        demo.wait_for_line("64 B latency");
        demo.freeze();
        // A veth pair goes when the namespace of either end does, and keeps neither alive.
        let files = fs::read_dir(format!("/proc/{}/fd", demo.id())).unwrap();
        let namespaces: BTreeSet<_> = (files.map(|file| file.unwrap().path()))
            .filter(|file| {
                fs::read_link(file).is_ok_and(|to| to.to_string_lossy().contains("net:"))
            })
            .collect();
        for (index, file) in namespaces.iter().enumerate() {
            let file = file.display();
            host.ip(&format!("link add spy{index} type veth peer name spy netns {file}"));
        }
        let spies = || host.ip("-o link show type veth").lines().count();
        assert_eq!(spies(), 2);
        demo.signal(signal);
        if signal != Signal::KILL {
            demo.signal(Signal::CONT);
        }
        assert_eq!(demo.wait().code, 128 + signal.as_raw());
        wait_until("the namespaces to go", || spies() == 0);
    }
}

fn interface(result: &Value, name: &str) -> Value {
    let interfaces = result["interfaces"].as_array().unwrap();
    interfaces.iter().find(|interface| interface["name"] == name).unwrap().clone()
}

#[test]
fn info_tells_what_works_and_the_cure_for_what_does_not() {
    let net = Pair::new(Link::default().mtu(9000).queues(4));
    net.a.ip("link add spare0 type veth peer name spare1");
    let before = interfaces(&net.a);
    let result = program(&net.a, "info --json").succeed().json();
    let eth0 = interface(&result, "eth0");
    assert_eq!(eth0["addresses"], json!(["192.0.2.1", "2001:db8::1", "fe80::1"]));
    assert!(eth0["mtu"] == 9000 && eth0["queues"] == 4 && eth0["auto"] == "packet", "{eth0}");
    assert_eq!(eth0["transports"]["xdp"], json!({"works": true, "reason": null}));
    assert_eq!(interface(&result, "lo")["auto"], "kernel");
    let down = &interface(&result, "spare0")["transports"]["kernel"];
    assert!(down["reason"].as_str().unwrap().contains("ip link set spare0 up"), "{down}");

    let output = program(&net.a, "info").unprivileged().succeed();
    assert!(output.stdout.contains("xdp     no: xdp needs privilege: run as root"), "{output}");
    assert!(output.stdout.contains("kernel  yes, and auto takes it"), "{output}");
    assert_eq!(interfaces(&net.a), before);
}
