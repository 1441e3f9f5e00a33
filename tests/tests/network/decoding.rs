//! tshark, which shares no code with us, reads our AF_XDP traffic as iWARP.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lab::{Bridge, Capture, Link, PATIENCE, Pcap, wait_until};
use placewire::{Buffer, EndpointBuilder, Span, Transport, Work};

use crate::common::*;

/// RFC 5040 §4.2 and RFC 7306 §4.1, without the Immediate Data that tshark does not know.
const OPCODES: [u8; 10] = [0, 1, 2, 3, 4, 5, 6, 7, 10, 11];
/// tshark miscounts the markers of an FPDU that has some and ends where the next is due. These
/// sizes make no such FPDU.
const SIZES: [usize; 8] = [0, 1, 2, 3, 100, 1400, 1500, 5000];

/// Runs every operation, ends with a Terminate, and returns the frames.
fn record(settings: EndpointBuilder, address: impl Fn(&Bridge) -> IpAddr) -> Pcap {
    let net = Bridge::new(Link::default().offloads_off());
    let capture = Capture::start(&net.switch, "port1");
    let (a, b) = (Side::with(&net.a, settings.clone()), Side::with(&net.b, settings));
    let (client, server) = a.connect(&b, address(&net));
    let region = b.share(Buffer::zeroed(64 * KIB));
    let send = |work: Work| {
        server.post_receive(0, Buffer::zeroed(64 * KIB)).unwrap();
        client.run(work);
        server.next();
    };
    for len in SIZES {
        // With markers, tshark also needs each FPDU in a segment of its own.
        let received = || server.info().unwrap().bytes_received;
        let wanted = received() + len as u64;
        let buffer = client.run_for_buffer(Work::write(patterned(0, len), region.span()));
        wait_until("the Write", || received() == wanted);
        client.run(Work::read(buffer, region.span()));
        for solicited in [false, true] {
            let doomed = b.share(Buffer::zeroed(1));
            let work = || Work::send(patterned(0, len)).solicited(solicited);
            send(work());
            send(work().with_invalidate(doomed.span().stag));
        }
    }
    client.run(Work::fetch_add((), region.span(), 5));
    client.run(Work::compare_swap((), region.span(), 5, 6));
    client.run(Work::write(patterned(0, 8), Span { offset: 1 << 20, ..region.span() }));
    client.wait_closed(PATIENCE).expect("the Terminate").unwrap_err();
    capture.finish()
}

/// Every value of a field, from all the FPDUs of all the frames.
fn values(pcap: &Pcap, field: &str) -> Vec<String> {
    let rows = pcap.fields(field, &[field]);
    rows.iter().flat_map(|row| row[0].split(',')).map(str::to_owned).collect()
}

fn assert_is_sound_iwarp(pcap: &Pcap) {
    let checksums = ["-o", "tcp.check_checksum:TRUE", "-o", "ip.check_checksum:TRUE"];
    let tree = pcap.tshark(&[&checksums[..], &["-V", "-Y", "tcp"]].concat());
    for fault in ["Malformed", "Bad CRC", "incorrect", "Expert Info (Error"] {
        assert!(!tree.contains(fault), "tshark says {fault:?}");
    }
    assert_eq!(tree.matches("Request frame header").count(), 1);
    assert_eq!(tree.matches("Reply frame header").count(), 1);

    let opcodes = values(pcap, "iwarp_rdma.opcode");
    assert_eq!(tree.matches("Good CRC32").count(), opcodes.len());
    let number = |text: &String| u8::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    assert_eq!(BTreeSet::from_iter(opcodes.iter().map(number)), OPCODES.into());

    // Six messages of each size, so no FPDU has escaped the decoder.
    let lengths = values(pcap, "data.len");
    let payload: usize = lengths.iter().map(|len| len.parse::<usize>().unwrap()).sum();
    assert_eq!(payload, 6 * SIZES.iter().sum::<usize>() + 8);
    assert!(tree.contains("Base or bounds violation"), "the Terminate's cause");
}

#[test]
fn every_operation_decodes_with_good_crcs() {
    assert_is_sound_iwarp(&record(builder(Transport::Xdp), |net| net.b.v4.into()));
}

#[test]
fn revision_1_over_ipv6_decodes() {
    let pcap = record(builder(Transport::Xdp).mpa_revision(1), |net| net.b.v6.into());
    assert_is_sound_iwarp(&pcap);
    assert_eq!(values(&pcap, "iwarp_mpa.rev"), ["1", "1"]);
}

#[test]
fn markers_decode() {
    let pcap = record(builder(Transport::Xdp).markers(true), |net| net.b.v4.into());
    assert_is_sound_iwarp(&pcap);
    let markers = values(&pcap, "iwarp_mpa.marker_fpduptr").len();
    assert!(markers >= 6 * SIZES.iter().sum::<usize>() / 512, "only {markers} markers");
}
