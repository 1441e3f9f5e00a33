//! The keys of all JSON output, which are promised.

use std::collections::BTreeSet;

use lab::{Host, Link, Pair, Process, TwoLinks, assert_listing, wait_for, wait_until};
use serde_json::{Value, json};

use crate::rig::*;

/// Adds the path of each key, as jq would write it.
fn add_keys(keys: &mut BTreeSet<String>, path: &str, value: &Value) {
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(key, value)| add_keys(keys, &format!("{path}.{key}"), value));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(keys, &format!("{path}[]"), item));
        }
        _ => drop(keys.insert(format!("{path}\n"))),
    }
}

#[track_caller]
fn assert_keys(command: &str, outputs: &[Value]) {
    let mut keys = BTreeSet::new();
    outputs.iter().for_each(|output| add_keys(&mut keys, "", output));
    assert_listing(&format!("json-{command}.txt"), &keys.into_iter().collect::<String>());
}

#[test]
fn of_demo() {
    assert_keys("demo", &[program(&Host::new(), "demo --json").unprivileged().succeed().json()]);
}

#[test]
fn of_info() {
    // Without its offloads it gets advice.
    assert_keys(
        "info",
        &[program(&Pair::new(Link::default().offloads_off()).a, "info --json").succeed().json()],
    );
}

#[test]
fn of_perf() {
    // A bridge has a speed, which veth lacks, and MPTCP has paths.
    let net = Pair::new(Link::default());
    net.a.sh("ip address flush eth0; ip link add br0 up type bridge; ip link set eth0 master br0");
    net.a.ip("address add 192.0.2.1/24 dev br0");
    wait_until("the bridge", || net.a.ip("link show br0").contains("state UP"));
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --transport mptcp");
    assert_keys("perf", &[passes(perf(&net.a, "192.0.2.2 --transport mptcp --latency"))]);
    for (name, words) in
        [("perf-sweep", "--sizes 1 --transport mptcp"), ("perf-compare", "--compare")]
    {
        let client = program(&net.a, "perf 192.0.2.2 --json --latency --seconds 0.01").words(words);
        assert_keys(name, &[client.succeed().json()]);
    }
}

#[test]
fn of_stat() {
    let net = TwoLinks::new(Link::default());
    net.set_up_mptcp();
    let server = listen(&net.b, "ping --listen 192.0.2.2 --transport mptcp");
    let _client = program(&net.a, "ping 192.0.2.2 --count 0 --transport mptcp").spawn();
    let answer = wait_for("a connection with paths", || {
        let answer = program(&net.b, &format!("stat --json {}", server.id())).output().json();
        let connection = &answer["endpoints"][0]["connections"][0];
        (connection["state"] == "connected" && connection["paths"][0].is_object()).then_some(answer)
    });
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(512).unwrap();
    let target = ready(program(&net.b, "srp --listen ::1 --allow ::1").arg(image.path()));
    let _nfs_server = net.b.run(|| std::net::TcpListener::bind("[::1]:2049")).unwrap();
    let gateway = listen(&net.b, "nfs --listen ::1 --server ::1 --allow ::1 --gateway-rights");
    let _mount = net.b.run(|| {
        let endpoint = placewire::Endpoint::new().unwrap();
        let completions = endpoint.completion_queue(4).unwrap();
        let pair = endpoint.protection_domain().queue_pair(&completions).unwrap();
        pair.connect("[::1]:20049".parse().unwrap(), Vec::new()).map(|_| pair).unwrap()
    });
    let services = wait_for("a client of the gateway", || {
        let stat =
            |it: &Process| program(&net.b, &format!("stat --json {}", it.id())).output().json();
        let (disks, nfs) = (stat(&target), stat(&gateway));
        let (srp, nfs) = (&disks["endpoints"][0]["srp"], &nfs["endpoints"][0]["nfs"]);
        (srp.is_object() && nfs["clients"][0].is_object())
            .then(|| json!({"endpoints": [{"srp": srp, "nfs": nfs}]}))
    });
    assert_keys("stat", &[answer, services]);
}
