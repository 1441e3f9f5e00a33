//! The command line.

use std::io::ErrorKind;
use std::net::TcpListener;

use lab::{Host, Link, Pair, Signal};

use crate::nfs;
use crate::rig::{LINUX, Rig, read_record};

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
