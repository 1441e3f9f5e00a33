//! docs/extensions.md, with the scripted peer at the other end.

use std::net::{Ipv4Addr, TcpListener};

use lab::peer::{Carrier, Peer, Rtr, Segment, Startup, opcode};
use lab::{Host, Process, placewire};

use crate::rig::*;

const OFFER: u8 = 0x04;
const AGREEMENT: u8 = 0x02;

fn start(host: &Host, options: &str, case: &str) -> Process {
    let program = compile("cc", "testing", "-lrdmacm -libverbs");
    run_with(host, &placewire(), options).arg(program).arg(case).spawn()
}

#[test]
fn they_are_taken_only_from_a_peer_that_has_offered_them() {
    let mut immediate = Segment::untagged(12, 0, 1, b"").bytes();
    // It asks to be confirmed.
    immediate[1] |= 0x20;
    for offers in [false, true] {
        let net = pair();
        let server = run(&net.b, "kernel").words("ucmatose -C 1 -S 8").spawn();
        wait_for_port(&net.b, &server, 7471);
        let mut peer = Peer::connect(&net.a, (net.b.v4, 7471).into());
        peer.send_startup(&Startup::request().crc().with_flags(if offers { OFFER } else { 0 }));
        assert_eq!(peer.recv_startup().flags & 0x07, if offers { AGREEMENT } else { 0 });
        peer.send_ulpdus(&[immediate.clone()]);
        let answer =
            std::iter::repeat_with(|| peer.recv()).find(|it| it.opcode() != opcode::SEND).unwrap();
        match offers {
            true => assert_eq!(answer, Segment::read_response(0, 0, b"")),
            false => assert_eq!(answer.opcode(), opcode::TERMINATE),
        }
    }
}

/// It echoes the offer, as siw does.
#[test]
fn as_roce_a_peer_without_them_gets_plain_iwarp_even_with_no_read_depth() {
    let host = Host::new();
    let listener = host.run(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 7471))).unwrap();
    let client = start(&host, "--as roce", "send_only");
    let mut peer = Peer::new(listener.accept().unwrap().0);
    assert_eq!(peer.recv_startup().flags & OFFER, OFFER);
    peer.send_startup(
        &Startup::reply().crc().with_flags(OFFER).enhanced(0, 0).peer_to_peer(&[Rtr::Write]),
    );
    let send = std::iter::repeat_with(|| peer.recv_ulpdu().unwrap()).find(|it| it.len() > 14);
    assert_eq!(send.unwrap(), Segment::send(1, &[0; 8]).bytes());
    client.wait().success();
}

#[test]
fn a_link_takes_only_whole_datagrams() {
    let host = Host::new();
    let server = start(&host, "", "one_datagram");
    let number: u32 = server.wait_for_line("number").split(' ').nth(1).unwrap().parse().unwrap();
    let link = |segment: Segment| {
        let mut peer = Peer::connect(&host, (Ipv4Addr::LOCALHOST, (number >> 8) as u16).into());
        let names =
            [*b"pwud", 0x0a_0001_u32.to_be_bytes(), number.to_be_bytes(), 0x1111_u32.to_be_bytes()];
        peer.send_startup(
            &Startup::request().crc().with_flags(OFFER).private_data(&names.concat()),
        );
        assert!(!peer.recv_startup().is_reject());
        peer.send(segment);
        peer
    };
    for unfit in [Segment::immediate(1, 7), Segment::send(1, &[0; 50]).not_last()] {
        assert_eq!(link(unfit).recv().opcode(), opcode::TERMINATE);
    }
    let _peer = link(Segment::send(1, &[0; 45]));
    assert!(server.wait().success().stdout.ends_with("length 45\n"));
}
