//! The program's commands over SCTP.

use std::net::SocketAddr;

use lab::{Command, Host, Process, Signal, placewire, wait_until};
use placewire::{Buffer, ErrorKind};

use crate::rig::*;

fn program(host: &Host, words: &str) -> Command {
    let command = host.command(placewire()).words(words).env("XDG_CACHE_HOME", "/tmp");
    command.env("PLACEWIRE_TRANSPORT", "sctp").env("PLACEWIRE_TIMEOUT", "60")
}

#[track_caller]
fn listen(words: &str) -> Process {
    let listener = program(&net().b, words).spawn();
    assert!(listener.wait_for_line("listening on").contains("sctp"), "{listener}");
    listener
}

#[test]
#[ignore = "runs in the guest"]
fn perf_verifies_every_operation_over_ipv4_and_ipv6() {
    let listener = listen("perf --listen [::]");
    for address in ["192.0.2.2", "2001:db8::2"] {
        for test in ["write", "read", "send --connections 3", "atomic"] {
            let words =
                format!("perf {address} --verify --json --seconds 0.3 --depth 8 --op {test}");
            let report = program(&net().a, &words).succeed().json();
            assert!(report["transport"] == "sctp" && report["errors"] == 0, "{report}");
            assert!(report["messages"].as_u64() > Some(0), "{report}");
        }
    }
    let stream = program(&net().a, "perf 192.0.2.2 --op stream").output();
    let cause = "a plain stream is TCP, which the sctp transport does not carry";
    assert!(stream.code == 1 && stream.stderr.contains(cause), "{stream}");
    let compare =
        program(&net().a, "perf 192.0.2.2 --compare --transport auto --json --seconds 0.01");
    let result = compare.succeed().json();
    assert!(result["best"] == "sctp" && result["auto"].is_null(), "{result}");
    listener.stop(Signal::TERM).success();
}

#[test]
#[ignore = "runs in the guest"]
fn ping_reaches_a_link_local_peer_and_one_on_its_own_host() {
    let _listener = listen("ping --listen [::]");
    for (host, address) in [(&net().a, "fe80::2%eth0"), (&net().b, "127.0.0.1")] {
        let output = program(host, &format!("ping {address} --count 3 --size 60000")).succeed();
        assert!(output.stdout.contains("3 pings came back intact"), "{output}");
        assert!(output.stderr.contains("over sctp") && !output.stderr.contains("MPA"), "{output}");
    }
}

#[test]
#[ignore = "runs in the guest"]
fn the_srp_target_and_the_nfs_gateway_answer() {
    let client = side(&net().a);
    let address = |port| SocketAddr::from((net().b.v4, port));
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let target =
        listen(&format!("srp --listen 192.0.2.2 --allow 192.0.2.1 {}", image.path().display()));
    target.wait_for_line("listens on 192.0.2.2 alone, so its peers have one path");
    let error = client.host.run(|| client.end().connect(address(5555), "no login".as_bytes()));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Rejected);

    // An RPC call, in the transport header of RFC 8166, reaches the server as a TCP record.
    let server = net().b.run(|| std::net::TcpListener::bind("127.0.0.1:2049")).unwrap();
    let _gateway =
        listen("nfs --gateway-rights --listen 0.0.0.0 --server 127.0.0.1 --allow 192.0.2.1");
    let (near, call) =
        (client.end(), [7, 0, 2, 100_003, 3, 0, 0, 0, 0, 0u32].map(u32::to_be_bytes));
    client.dial(&near, address(20049));
    let header = [7, 1, 1, 0, 0, 0, 0u32].map(u32::to_be_bytes);
    near.run(placewire::Work::send(Buffer::from([&header[..], &call].concat().concat())));
    server.set_nonblocking(true).unwrap();
    let record = lab::wait_for("the call", || {
        let (mut stream, mut record) = (server.accept().ok()?.0, [0; 44]);
        stream.set_read_timeout(Some(lab::PATIENCE)).unwrap();
        std::io::Read::read_exact(&mut stream, &mut record).ok().map(|()| record)
    });
    assert_eq!(record[4..], call.concat());
}

#[test]
#[ignore = "runs in the guest"]
fn verbs_programs_run_with_and_without_the_connection_manager() {
    for (table, port, server, client) in [
        ("sctp/eps", " 7174 ", "rping -s -C 5 -S 9000 -V", "rping -c -a 192.0.2.2 -C 5 -S 9000 -V"),
        (
            "tcp",
            ":4853 ",
            "ibv_rc_pingpong -g 0 -c -e -n 9",
            "ibv_rc_pingpong -g 0 -c -e -n 9 192.0.2.2",
        ),
    ] {
        let server = program(&net().b, "run --report --").words(server).spawn();
        wait_until("the listener", || {
            assert!(server.is_running(), "{server}");
            let read = || std::fs::read_to_string(format!("/proc/thread-self/net/{table}"));
            net().b.run(read).unwrap().contains(port)
        });
        let client = program(&net().a, "run --report --").words(client).succeed();
        for end in [client, server.wait().success()] {
            assert!(end.stderr.contains("transport=sctp "), "{end}");
            assert!(!end.stderr.contains("bytes_received=0"), "{end}");
            assert!(!end.stdout.contains("invalid data"), "{end}");
        }
    }
}
