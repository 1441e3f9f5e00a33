//! The command line.

use std::io::ErrorKind;
use std::net::TcpListener;

use lab::{Host, Link, Pair, Signal, placewire, prometheus_samples, wait_for};
use serde_json::json;

use crate::nfs;
use crate::rig::{LINUX, Rig, err_chunk, read_record, short};

#[test]
fn it_prints_a_mount_command_for_each_address_and_stops_cleanly() {
    let rig = Rig::new("");
    assert_eq!(
        rig.gateway.stdout(),
        "mount -t nfs -o proto=rdma,port=20049 '192.0.2.2:/' /mnt\n\
         mount -t nfs -o proto=rdma6,port=20049 '[2001:db8::2]:/' /mnt\n"
    );
    let session = rig.connect();
    session.ping();
    rig.gateway.signal(Signal::TERM);
    session.expect_end();
    rig.gateway.wait().success();
}

#[test]
fn wrong_usage_names_the_cure() {
    let host = Host::new();
    for (options, cure) in [
        ("--listen 127.0.0.1 --server 127.0.0.1", "--allow CIDR"),
        ("--listen 127.0.0.1 --allow 127.0.0.1/32", "--server"),
        ("--listen 127.0.0.1 --allow 127.0.0.1/32 --server 0.0.0.0", "needs a host"),
        ("--listen ::1 --allow ::1 --server ::1 --privileged-port", "needs --gateway-rights"),
    ] {
        let output = nfs(&host, options).output();
        assert!(output.code == 2 && output.stderr.contains(cure), "{output}");
    }
}

#[test]
fn a_client_outside_the_allow_list_never_reaches_the_server() {
    let net = Pair::new(Link::default());
    let server = net.b.run(|| TcpListener::bind("[::]:2049")).unwrap();
    server.set_nonblocking(true).unwrap();
    let gateway = nfs(&net.b, "--listen 192.0.2.2 --server 127.0.0.1 --allow 192.0.2.9/32").spawn();
    gateway.wait_for_line("listening on");
    let rig = Rig { net, gateway, server: Some(server) };
    assert!(rig.connect_with(&LINUX).is_err());
    assert_eq!(rig.server.unwrap().accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_killed_gateway_resets_the_server_so_that_no_old_call_lingers() {
    let rig = Rig::new("");
    let session = rig.connect();
    session.ping();
    rig.gateway.signal(Signal::KILL);
    assert_eq!(read_record(&session.server).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn stat_shows_the_server_the_clients_and_their_calls() {
    let mut rig = Rig::new("");
    let (staying, leaving) = (rig.connect(), rig.connect());
    [&staying, &staying, &leaving].into_iter().for_each(|session| session.ping());
    // The transport's header and the call disagree about the XID.
    staying.send(&short(5, &crate::rig::call(6, 3, 0)));
    assert_eq!(staying.receive(), err_chunk(5));
    drop(leaving);
    rig.server = None;
    assert!(rig.connect_with(&LINUX).is_err());
    let stat = |options: &str| {
        let command = || {
            rig.net.b.command(placewire()).words(&format!("stat {} {options}", rig.gateway.id()))
        };
        wait_for("an answer", || Some(command().output()).filter(|it| it.code == 0))
    };
    let gateway = wait_for("a client to leave", || {
        Some(stat("--json").json()["endpoints"][0]["nfs"].take())
            .filter(|it| it["clients"][1].is_null())
    });
    let keys = ["calls", "call_bytes", "replies", "reply_bytes", "refused_calls"];
    assert_eq!(json!(keys.map(|key| &gateway[key])), json!([3, 120, 3, 72, 1]));
    assert_eq!(json!(keys.map(|key| &gateway["clients"][0][key])), json!([2, 80, 2, 48, 1]));
    assert!(gateway["accepted_clients"] == 2 && gateway["rejected_clients"] == 1, "{gateway}");
    let text = stat("").stdout;
    for part in ["NFS server 127.0.0.1:2049", "in all: calls 3 (120 bytes)", "client 192.0.2.1:"] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    let samples = prometheus_samples(&stat("--prometheus").stdout);
    for (name, value) in [("calls_total", 3), ("client_calls_total", 2), ("clients", 1)] {
        let sample = samples.iter().find(|it| it.name == format!("placewire_nfs_{name}"));
        assert_eq!(sample.map(|it| it.value), Some(value), "{name}");
    }
}
