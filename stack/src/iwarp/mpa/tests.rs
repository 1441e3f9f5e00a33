//! Framing against known bytes, and the receiver with its stream cut at every offset.

use std::convert::Infallible;

use super::deframer::Deframer;
use super::framer::Framer;
use crate::iwarp::lower::{Framing, Input, Verdict};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::fpdu::{crc, longest_segment};
use crate::iwarp::wire::tests::hex;
use crate::memory::pool::Pool;

fn framing(markers: bool) -> Framing {
    Framing { revision: 1, crc: true, sends_markers: markers, receives_markers: markers }
}

fn frame_all(framing: Framing, segments: &[Vec<u8>]) -> Vec<u8> {
    let (mut framer, mut stream) = (Framer::default(), Vec::new());
    for segment in segments {
        let mut fpdu = vec![0xa5; framer.wire_len(framing, segment.len())];
        let Ok(()) = framer.frame(framing, &mut fpdu, segment.len(), |out, _| {
            out.copy_from_slice(segment);
            Ok::<_, Infallible>(())
        });
        stream.extend(fpdu);
    }
    stream
}

fn deframe_all<'a>(
    framing: Framing,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> (Vec<Vec<u8>>, Option<Input>) {
    let (mut deframer, mut segments) = (Deframer::default(), Vec::new());
    let stop = pieces.into_iter().find_map(|piece| {
        let (used, stop) =
            deframer.deframe(framing, (piece, false), &mut Pool::default(), &mut |segment| {
                segments.push(segment.to_vec());
                Verdict::Taken
            });
        assert!(stop.is_some() || used == piece.len());
        stop
    });
    (segments, stop)
}

fn send_of_zeros(msn: u8, len: usize) -> Vec<u8> {
    hex(&format!("4143 00*11 {msn:02x} 00*4 00*{len}"))
}

#[track_caller]
fn check(markers: bool, segments: &[Vec<u8>], ending: &str) {
    let (stream, ending) = (frame_all(framing(markers), segments), hex(ending));
    assert_eq!(stream[stream.len() - ending.len()..], ending);
    assert_eq!(deframe_all(framing(markers), [&stream[..]]), (segments.to_vec(), None));
}

#[test]
fn the_crc_matches_rfc_3720_appendix_b4() {
    let command = "01c00000 00*12 14000000 00000400 00000014 00000018 28000000 00*4 02000000 00*4";
    for (bytes, expected) in [
        (hex("00*32"), "aa36918a"),
        (hex("ff*32"), "43aba862"),
        ((0..32).collect(), "4e79dd46"),
        ((0..32).rev().collect(), "5cdb3f11"),
        (hex(command), "563a96d9"),
    ] {
        assert_eq!(crc(&bytes)[..], hex(expected));
    }
}

#[test]
fn markers_match_figures_5_and_6_of_rfc_5044() {
    check(true, &[send_of_zeros(1, 24)], "00000000 002a4143 00*8 00000001 00*4 00*24 52239983");
    let second = "002a4143 00*8 00000002 00*4 00000014 00*24 84925898";
    check(true, &[send_of_zeros(1, 464), send_of_zeros(2, 24)], second);
}

#[test]
fn markers_fall_before_the_crc_and_inside_long_fpdus() {
    let short = "00000000 01fa4143 00*8 00000001 00*4 00*488 000001fc 38cf64e8";
    check(true, &[send_of_zeros(1, 488)], short);
    let long = "00000000 04c24143 00*8 00000001 00*492 000001fc 00*508 000003fc 00*204 082f573a";
    check(true, &[send_of_zeros(1, 1200)], long);
}

#[test]
fn the_pad_is_zeros_up_to_a_multiple_of_four() {
    check(false, &[hex("c140 00000001 00*8")], "000ec140 00000001 00*8 ebd34c5f");
    let send = hex("4143 00*8 00000001 00*4 61");
    check(false, &[send], "00134143 00*8 00000001 00*4 61000000 7a82544e");
}

#[test]
fn the_mulpdu_follows_rfc_5044_section_4_5() {
    for (emss, plain, marked) in
        [(1460, 1454, 1442), (1448, 1442, 1430), (8960, 8954, 8882), (1451, 1442, 1430)]
    {
        assert_eq!((longest_segment(emss, false), longest_segment(emss, true)), (plain, marked));
    }
    assert_eq!(longest_segment(65_483, false), 64_768);
}

/// Their lengths put markers between FPDUs, in headers, in pads and before CRCs.
fn mixed_segments() -> Vec<Vec<u8>> {
    let lengths = [502, 14, 485, 0, 1, 2, 3, 1100, 18, 19, 20, 21, 506, 497];
    lengths
        .into_iter()
        .map(|len: usize| (0..len).map(|at| (at * 7 + len) as u8).collect())
        .collect()
}

#[test]
fn a_cut_at_any_offset_changes_no_segment() {
    let segments = mixed_segments();
    for framing in [framing(false), framing(true)] {
        let stream = frame_all(framing, &segments);
        for cut in 0..=stream.len() {
            let (first, second) = stream.split_at(cut);
            assert_eq!(deframe_all(framing, [first, second]), (segments.clone(), None), "at {cut}");
        }
        for size in 1..600 {
            assert_eq!(
                deframe_all(framing, stream.chunks(size)),
                (segments.clone(), None),
                "by {size}"
            );
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_yields_only_the_segments_before_it() {
    let segments = mixed_segments();
    for framing in [framing(false), framing(true)] {
        let ends: Vec<_> = (1..=segments.len())
            .map(|count| frame_all(framing, &segments[..count]).len())
            .collect();
        for at in 0..ends[ends.len() - 1] {
            let mut stream = frame_all(framing, &segments);
            stream[at] ^= 1 << (at % 8);
            // Enough to complete an FPDU whose length field has grown.
            stream.resize(70_000, 0);
            let intact = ends.iter().filter(|&&end| end <= at).count();
            let expected = (segments[..intact].to_vec(), Some(Input::Corrupt(Code::CRC)));
            assert_eq!(deframe_all(framing, [&stream[..]]), expected, "at {at}");
        }
    }
}

#[test]
fn a_held_segment_is_offered_again_and_only_once_more() {
    let segments = mixed_segments();
    for (framing, size) in [(framing(false), 5000), (framing(false), 7), (framing(true), 100)] {
        let stream = frame_all(framing, &segments);
        let (mut deframer, mut taken, mut hold) = (Deframer::default(), Vec::new(), false);
        for mut piece in stream.chunks(size) {
            loop {
                let (used, stop) = deframer.deframe(
                    framing,
                    (piece, false),
                    &mut Pool::default(),
                    &mut |segment| {
                        hold = !hold;
                        taken.extend((!hold).then(|| segment.to_vec()));
                        if hold { Verdict::Held } else { Verdict::Taken }
                    },
                );
                piece = &piece[used..];
                if stop.is_none() {
                    break;
                }
            }
        }
        assert_eq!(taken, segments);
    }
}

#[test]
fn a_marker_is_judged_by_its_pointer_alone() {
    let unchecked = Framing { crc: false, ..framing(true) };
    let segments = [send_of_zeros(1, 600)];
    let mut stream = frame_all(unchecked, &segments);
    stream[512..516].copy_from_slice(&hex("ffff01ff"));
    assert_eq!(deframe_all(unchecked, [&stream[..]]), (segments.to_vec(), None));
    stream[512..516].copy_from_slice(&hex("00000200"));
    assert_eq!(deframe_all(unchecked, [&stream[..]]), (vec![], Some(Input::Corrupt(Code::MARKER))));
}
