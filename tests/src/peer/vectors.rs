//! The scripted peer against known bytes, so that it can judge the product.

use super::*;

/// Checks both directions, for an FPDU that starts at `offset`.
#[track_caller]
fn check(markers: bool, offset: usize, segment: Segment, wire: &str) {
    let (framing, wire) = (Framing { crc: true, markers, offset }, hex(wire));
    assert_eq!(framing.clone().frame(&segment.bytes()), wire);
    let ulpdu = framing.clone().deframe(&mut &wire[..]).unwrap().unwrap();
    assert_eq!(Segment::parse(&ulpdu), segment);
}

#[test]
fn the_crcs_of_rfc_3720_appendix_b4() {
    let read = "01c00000 00*12 14000000 00000400 00000014 00000018 28000000 00*4 02000000 00*4";
    for (bytes, crc) in [
        (hex("00*32"), "aa36918a"),
        (hex("ff*32"), "43aba862"),
        ((0..32).collect(), "4e79dd46"),
        ((0..32).rev().collect(), "5cdb3f11"),
        (hex(read), "563a96d9"),
    ] {
        assert_eq!(crc32c(&bytes).to_le_bytes()[..], hex(crc));
    }
}

#[test]
fn figures_5_and_6_of_rfc_5044() {
    let first = "00000000 002a4143 00*8 00000001 00*4 00*24 52239983";
    check(true, 0, Segment::send(1, &[0; 24]), first);
    let second = "002a4143 00*8 00000002 00*4 00000014 00*24 84925898";
    check(true, 492, Segment::send(2, &[0; 24]), second);
}

#[test]
fn markers_before_the_crc_and_inside_a_long_fpdu() {
    let short = "00000000 01fa4143 00*8 00000001 00*4 00*488 000001fc 38cf64e8";
    check(true, 0, Segment::send(1, &[0; 488]), short);
    let long = "00000000 04c24143 00*8 00000001 00*492 000001fc 00*508 000003fc 00*204 082f573a";
    check(true, 0, Segment::send(1, &[0; 1200]), long);
}

#[test]
fn each_kind_of_message() {
    let send = Segment::send(1, b"a");
    for (segment, wire) in [
        (Segment::write(1, 0, b""), "000ec140 00000001 00*8 ebd34c5f"),
        (send.clone(), "00134143 00*8 00000001 00*4 61000000 7a82544e"),
        (
            Segment::immediate(2, 0x0102_0304_0506_0708),
            "001a4148 00*8 00000002 00*4 01020304 05060708 a98a5e54",
        ),
        (
            Segment::atomic_request(1, Atomic::fetch_add(7, (0x100, 8), 1)),
            "0046414a 00*4 00000001 00000001 00*8 00000007 00000100 00*7 08 00*7 01 00*16 ff*8 \
             c7f788d1",
        ),
        (
            Segment::atomic_response(1, 7, 41),
            "001e414b 00*4 00000003 00000001 00*4 00000007 00*7 29 b9ebafe8",
        ),
        (
            Segment::terminate(1, 2, 2).quoting(&send),
            "002a4147 00*4 00000002 00000001 00*4 1202c000 00134143 00*8 00000001 00*4 e5f91083",
        ),
        (Segment::terminate(2, 0, 7), "00164147 00*4 00000002 00000001 00*4 20070000 1bd2babe"),
    ] {
        check(false, 0, segment, wire);
    }
}

#[test]
fn an_enhanced_request() {
    let frame = Startup::request().crc().enhanced(1, 2).peer_to_peer(&[Rtr::Write]);
    let frame = frame.private_data(b"x");
    let wire = [b"MPA ID Req Frame".to_vec(), hex("5002 0005 8001 8002 78")].concat();
    assert_eq!(frame.bytes(), wire);
    assert_eq!(Startup::read(&mut &wire[..]).unwrap(), frame);
}

#[test]
fn any_wrong_byte_of_an_fpdu_is_noticed() {
    let framing = Framing { crc: true, markers: true, offset: 496 };
    let good = framing.clone().frame(&Segment::send(1, b"a").bytes());
    for at in 0..good.len() {
        let (mut framing, mut bad) = (framing.clone(), good.clone());
        bad[at] ^= 1;
        let outcome = std::panic::catch_unwind(move || framing.deframe(&mut &bad[..]).is_ok());
        assert!(!outcome.unwrap_or(false), "byte {at}");
    }
}
