//! A call that a client repeats over its next connection must not be carried out twice.

use std::fs;

use lab::{Link, PATIENCE, Pair, Signal};

use crate::ganesha::Ganesha;
use crate::nfs3::{Mount, NO_SUCH_FILE, OK, REMOVE};
use crate::rig::{Rig, call, read_record, reply, short, write_record};
use crate::start_gateway;

const RIGHTS: [&str; 2] = ["--server 127.0.0.1", "--server 127.0.0.1 --gateway-rights"];

fn serve_a_file() -> (Pair, Ganesha) {
    let net = Pair::new(Link::default());
    let mut server = Ganesha::new(&net.b);
    fs::write(server.export().join("file"), "").unwrap();
    server.start();
    (net, server)
}

#[test]
fn the_server_knows_a_repeated_call_after_a_reconnect_and_after_a_killed_gateway() {
    for options in RIGHTS {
        let (net, server) = serve_a_file();
        let remove = |xid| Mount::new(&net, net.b.v4).remove(xid);
        let gateway = start_gateway(&net.b, options);
        assert_eq!(remove(1), OK);
        assert!(!server.export().join("file").exists());
        gateway.wait_for_line(": left");
        assert_eq!(remove(1), OK);
        gateway.stop(Signal::KILL);
        let _gateway = start_gateway(&net.b, options);
        assert_eq!(remove(1), OK);
        assert_eq!(remove(2), NO_SUCH_FILE);
    }
}

#[test]
fn it_does_so_in_whatever_order_a_hosts_connections_come_back() {
    let (net, _server) = serve_a_file();
    let mounts = || [(); 2].map(|()| Mount::new(&net, net.b.v4));
    let (gateway, [first, second]) = (start_gateway(&net.b, RIGHTS[0]), mounts());
    assert_eq!(first.remove(1), OK);
    // As from a client that has given up on a connection that the gateway still has.
    assert_eq!(second.remove(1), OK);
    gateway.stop(Signal::KILL);
    let (_gateway, [first, second]) = (start_gateway(&net.b, RIGHTS[0]), mounts());
    assert_eq!(second.remove(1), OK);
    assert_eq!(first.remove(2), NO_SUCH_FILE);
}

#[test]
fn clients_that_share_a_connection_get_their_own_replies_and_only_its_callers_end_with_it() {
    let rig = Rig::new("");
    let (first, second) = (rig.connect(), rig.connect());
    let remove = |name: &[u8]| [&call(1, 3, REMOVE), name].concat();
    first.send(&short(1, &remove(b"this")));
    first.ping();
    let (shared, _) = rig.server.as_ref().unwrap().accept().unwrap();
    shared.set_read_timeout(Some(PATIENCE)).unwrap();
    second.send(&short(1, &remove(b"that")));
    second.ping();
    for (session, name) in [(&first, b"this"), (&second, b"that")] {
        assert_eq!(read_record(&shared).unwrap(), remove(name));
        write_record(&shared, &reply(1, &[name])).unwrap();
        assert_eq!(session.receive(), short(1, &reply(1, &[name])));
    }

    first.send(&short(1, &remove(b"more")));
    first.ping();
    drop(shared);
    first.expect_end();
    second.ping();
}
