//! Segments that must not be believed.

use std::collections::HashSet;
use std::net::SocketAddr;

use placewire_nic::sim::Interface;
use placewire_nic::{Checksum, Frame};

use super::rig::{CLIENT, Rig, SERVER, Scripted, ms, us};
use crate::stream::{ByteStream, StreamError, StreamStatus};
use crate::tcp::Settings;
use crate::tcp::addresses::{FourTuple, FrameAddresses};
use crate::tcp::checksum::Sum;
use crate::tcp::frame::{self, IcmpError, Parsed};
use crate::tcp::header::{ACK, Header, RST, SYN, Stamps};
use crate::tcp::listen::BACKLOG;

/// RFC 5961 §3.2 and §7.
#[test]
fn only_an_exact_reset_ends_a_flow() {
    let mut peer = Scripted::modern();
    let mut reset = |seq| peer.play(Header { flags: RST, ..peer.at(seq, 0) }, 0).len();
    assert_eq!([1 << 30, u32::MAX, 1, 2].map(&mut reset), [0, 0, 1, 0]);
    assert_eq!(peer.rig.status(SERVER), StreamStatus::Open);
    peer.play(Header { flags: RST, ..peer.header }, 0);
    assert_eq!(peer.rig.status(SERVER), StreamStatus::Failed(StreamError::Reset));
}

/// RFC 5961 §4.2.
#[test]
fn a_syn_on_an_open_flow_is_only_challenged() {
    let mut peer = Scripted::modern();
    let answer = peer.play(Header { flags: SYN, ..peer.at(5, 0) }, 0);
    assert_eq!((answer[0].header.flags, answer[0].header.ack), (ACK, peer.header.seq));
    assert_eq!(peer.rig.status(SERVER), StreamStatus::Open);
}

/// RFC 5961 §5.2.
#[test]
fn bytes_with_an_implausible_ack_are_dropped() {
    let mut peer = Scripted::modern();
    for ack in [1, u32::MAX, 1 << 31] {
        peer.play(peer.at(0, ack), 100);
    }
    assert_eq!(peer.rig.end(SERVER).received, 0);
}

/// RFC 7323 §5.3.
#[test]
fn bytes_from_before_a_wrap_are_dropped() {
    let mut peer = Scripted::modern();
    let stamped = |value| Some(Stamps { value, echo: 0 });
    peer.play(Header { stamps: stamped(2400), ..peer.header }, 0);
    assert_eq!(peer.play(Header { stamps: stamped(1000), ..peer.header }, 100).len(), 1);
    assert_eq!(peer.rig.end(SERVER).received, 0);
    peer.play(Header { stamps: stamped(2400), ..peer.header }, 100);
    assert_eq!(peer.rig.end(SERVER).received, 100);
}

/// RFC 5927 §4.1 and §7.2.
#[test]
fn an_icmp_error_must_quote_bytes_in_flight_and_ends_nothing() {
    let mut peer = Scripted::modern();
    peer.rig.send(SERVER, 1000);
    peer.rig.run_for(us(1));
    let (now, first, index) = (peer.rig.now(), peer.header.ack, peer.rig.end(SERVER).flow.0);
    let flow = &mut peer.rig.nodes[SERVER].tcp.demux.table.flows[index];
    flow.on_icmp(now, first.wrapping_add(1000), IcmpError::TooBig { mtu: 1000 });
    flow.on_icmp(now, first, IcmpError::Refused);
    assert_eq!((flow.sender.mss(), flow.status), (1448, StreamStatus::Open));
    flow.on_icmp(now, first, IcmpError::TooBig { mtu: 0 });
    assert_eq!(flow.sender.mss(), 576 - 52);
}

fn sound_frame() -> Vec<u8> {
    let ends = FourTuple::new(([192, 0, 2, 1], 1).into(), ([192, 0, 2, 2], 2).into());
    FrameAddresses { ends, source_mac: [2; 6], hop: [4; 6].into(), is_ecn_capable: false }
        .frame(&Header::default(), &[7; 46])
}

#[test]
fn an_unfinished_checksum_passes_only_where_the_port_allows() {
    let mut bytes = sound_frame();
    let pseudo = Sum::default().bytes(&bytes[26..34]).number(6).number(66).fold();
    let (allowed, strict) = (Checksum::MayBeUnfinished, Checksum::Unverified);
    for (field, checksum, passes) in
        [(pseudo, allowed, true), (pseudo, strict, false), (0, allowed, false)]
    {
        bytes[50..52].copy_from_slice(&field.to_be_bytes());
        match frame::parse(Frame { bytes: &bytes, checksum }) {
            Some(Parsed::Segment(segment)) => assert!(passes && segment.unchecked),
            other => assert!(!passes && matches!(other, Some(Parsed::BadChecksum))),
        }
    }
}

#[test]
fn a_port_that_verifies_is_left_the_tcp_checksum_and_no_other() {
    let is_bad = |bytes: &[u8], checksum| {
        matches!(frame::parse(Frame { bytes, checksum }), Some(Parsed::BadChecksum))
    };
    let mut bytes = sound_frame();
    bytes[50] ^= 1;
    assert!(is_bad(&bytes, Checksum::Unverified) && !is_bad(&bytes, Checksum::Verified));
    bytes[22] ^= 1;
    assert!(is_bad(&bytes, Checksum::Verified));
}

#[test]
fn initial_sequence_numbers_differ_by_secret_and_by_flow() {
    let mut numbers = HashSet::new();
    for seed in 0..10 {
        let mut rig = Rig::with(seed, &[Interface::default(); 2], Settings::default());
        let log = rig.watch();
        (0..10).for_each(|_| rig.connect(CLIENT));
        rig.run_for(us(40));
        numbers.extend(
            [CLIENT, SERVER]
                .map(|node| log.from(node))
                .concat()
                .iter()
                .map(|it| it.header.seq >> 8),
        );
    }
    assert_eq!(numbers.len(), 200);
}

#[test]
fn a_client_gets_in_during_a_syn_flood_that_makes_no_flow() {
    let mut rig = Rig::new();
    for count in 0..100_000u32 {
        let remote = SocketAddr::from(([198, 51, 100, count as u8], 1 + (count >> 8) as u16));
        rig.forge_from(remote, &Header { seq: count, flags: SYN, ..Header::default() }, &[]);
        rig.run_for(us(1));
        if count == 50_000 {
            rig.connect(CLIENT);
            rig.send(CLIENT, 1 << 20);
        }
    }
    assert_eq!((rig.flows(SERVER), rig.end(SERVER).received), (1, 1 << 20));
    assert_eq!(rig.counters(SERVER).syn_cookies, 100_001 - BACKLOG as u64);
    assert_eq!(rig.stream(SERVER).segment_size(), 1448);
    // Guessing is no way in.
    for guess in 0..1000 {
        let header = Header { seq: 1, ack: guess * 4_000_037, flags: ACK, ..Header::default() };
        rig.forge_from(([198, 51, 100, 1], 60_000).into(), &header, &[]);
    }
    rig.run_for(ms(11_000));
    rig.open(CLIENT);
    assert_eq!(
        (rig.flows(SERVER), rig.counters(SERVER).syn_cookies),
        (2, 100_001 - BACKLOG as u64)
    );
}
