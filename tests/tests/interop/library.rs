//! The library against siw, across the settings of both.

use std::time::Instant;

use lab::{Bridge, Guest, Link, Node, PATIENCE};
use placewire::{Buffer, EndpointBuilder, ErrorKind, Span, Transport, Work};

use crate::common::*;
use crate::rping;
use crate::siw::start_server;

/// The longest text of `rping`.
const LARGE: usize = 65_535;

fn close(end: End) {
    end.disconnect();
    end.closed();
}

fn fifty_connections_to_siw(node: &Node, guest: &Guest) {
    let address = start_server(guest, "rping -s -P -S 3000 -a", (guest.v4, 7174));
    for (crc, peer_to_peer) in [(true, true), (true, false), (false, true), (false, false)] {
        let side = Side::with(node, builder(Transport::Xdp).crc(crc).peer_to_peer(peer_to_peer));
        for seed in 0..11 {
            let end = side.end();
            let info = side.dial(&end, address);
            assert_eq!((info.mpa_revision, info.crc, info.peer_to_peer), (2, crc, peer_to_peer));
            rping::ping(&side, &end, 3000 - seed, seed);
            close(end);
        }
    }
    // At revision 1 `rping -s` gets no read depth. `rdma_server` only answers one Send.
    for (crc, port) in [true, false].into_iter().cycle().zip(7200..7206) {
        let address = start_server(guest, "rdma_server -s", (guest.v4, port));
        let side = Side::with(node, builder(Transport::Xdp).crc(crc).mpa_revision(1));
        let end = side.end();
        let info = side.dial(&end, address);
        assert_eq!((info.mpa_revision, info.crc), (1, crc));
        rping::ask(&end, Span { stag: 0, offset: 0, len: 0 });
        close(end);
    }
}

/// Serves `runs` clients in a row, and checks each connection with `inspect`.
fn serve(
    (node, guest): (&Node, &Guest),
    settings: EndpointBuilder,
    (runs, count, size): (usize, usize, usize),
    inspect: impl Fn(placewire::ConnectionInfo),
) {
    let side = Side::with(node, settings);
    let listener = side.listen(node.v4);
    let port = listener.address().port();
    let rping = format!("rping -c -V -C {count} -S {size} -a {} -p {port}", node.v4);
    let clients = guest.spawn(&format!("for ((i = 0; i < {runs}; i++)); do {rping} || exit; done"));
    (0..runs).for_each(|_| inspect(rping::serve(&side, &listener, count).info().unwrap()));
    let output = clients.wait().success();
    assert!(!output.stderr.contains("mismatch"), "{output}");
}

fn fifty_connections_from_siw(node: &Node, guest: &Guest) {
    for (revision, peer_to_peer, runs) in [(2, false, 6), (2, true, 6), (1, false, 5)] {
        guest.set_siw("mpa_version", revision);
        guest.set_siw("peer_to_peer", peer_to_peer.into());
        for (ours, theirs) in [(true, false), (false, false), (false, true)] {
            guest.set_siw("mpa_crc_required", theirs.into());
            serve((node, guest), builder(Transport::Xdp).crc(ours), (runs, 2, 3000), |info| {
                let agreed = (info.mpa_revision, info.crc, info.peer_to_peer);
                assert_eq!(agreed, (revision, ours || theirs, peer_to_peer));
            });
        }
    }
}

#[test]
fn fifty_connections_in_a_row_work_in_each_direction() {
    let net = Bridge::new(Link::default());
    let (guest, start) = (Guest::boot_for_verbs(&net), Instant::now());
    fifty_connections_to_siw(&net.a, &guest);
    eprintln!("50 connections to siw: {:.1?}", start.elapsed());
    let start = Instant::now();
    fifty_connections_from_siw(&net.a, &guest);
    eprintln!("51 connections from siw: {:.1?}", start.elapsed());
}

/// siw finds a false CRC error if a TCP segment ends inside an FPDU's pad and CRC. Lengths of
/// every remainder, lost frames and a small window each give a chance to cut there.
fn large_messages_pass_the_crc(net: &Bridge, guest: &Guest) {
    let address = start_server(guest, &format!("rping -s -P -S {LARGE} -a"), (guest.v4, 7174));
    let usual = guest.run("cat /proc/sys/net/ipv4/tcp_rmem").success().stdout;
    for (window, loss) in [(usual.trim(), 0.0), (usual.trim(), 2.0), ("4096 9000 9000", 0.0)] {
        guest.run(&format!("echo {window} >/proc/sys/net/ipv4/tcp_rmem")).success();
        net.lose_percent(loss);
        for transport in [Transport::Packet, Transport::Kernel] {
            let side = Side::new(&net.a, transport);
            let (end, start) = (side.end(), Instant::now());
            assert!(side.dial(&end, address).crc);
            (0..40).for_each(|seed| rping::ping(&side, &end, LARGE - seed * 37, seed));
            close(end);
            let accept = |info: placewire::ConnectionInfo| assert!(info.crc);
            drop(side);
            serve((&net.a, guest), builder(transport), (1, 20, LARGE), accept);
            eprintln!("{transport}, tcp_rmem {window}, {loss}% loss: {:.1?}", start.elapsed());
        }
    }
}

fn terminates_read_sensibly(node: &Node, guest: &Guest) {
    let nowhere = Span { stag: 0x1234_5600, offset: 0x1000, len: 64 };
    let faults = [
        (
            Work::write(Buffer::zeroed(64), nowhere),
            ["invalid STag", "Write segment of 64 bytes to STag 0x12345600"],
        ),
        (Work::read(Buffer::zeroed(64), nowhere), ["invalid STag", "in a Read"]),
        (Work::send(Buffer::zeroed(64)), ["no receive was posted", "Send segment of 64 bytes"]),
    ];
    let side = Side::new(node, Transport::Xdp);
    for ((work, words), port) in faults.into_iter().zip(7200..) {
        let end = side.end();
        side.dial(&end, start_server(guest, "rping -s -a", (guest.v4, port)));
        rping::ping(&side, &end, 64, 0);
        end.post(work).unwrap();
        let error = end.wait_closed(PATIENCE).expect("a Terminate").unwrap_err();
        eprintln!("{error}");
        assert_eq!(error.kind(), ErrorKind::TerminateReceived, "{error}");
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    }
}

#[test]
fn large_messages_pass_and_terminates_read_sensibly() {
    let net = Bridge::new(Link::default());
    let guest = Guest::boot_for_verbs(&net);
    large_messages_pass_the_crc(&net, &guest);
    terminates_read_sensibly(&net.a, &guest);
}
