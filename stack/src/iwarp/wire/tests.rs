//! The codecs against known bytes, and against themselves.

use proptest::prelude::*;

use super::bodies::{AtomicRequest, ReadRequest};
use super::segment::Header;
use super::startup::EnhancedWord;
use crate::Terminate;
use crate::queues::Atomic;

/// Reads hex digits in groups, where `xx*n` is `n` copies of a byte.
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let group = |group: &str| {
        let (digits, count) = group.split_once('*').unwrap_or((group, "1"));
        let bytes =
            (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16));
        bytes.map(Result::unwrap).collect::<Vec<u8>>().repeat(count.parse().unwrap())
    };
    text.split_whitespace().flat_map(group).collect()
}

#[test]
fn a_terminate_reads_as_its_cause_and_its_culprit() {
    for (body, words) in [
        (
            "1101c000 004e c140 00001234 00*7 10",
            "the range is out of bounds (Terminate 1/1/01), in a Write segment of 64 bytes to STag 0x1234 at 0x10",
        ),
        (
            "0102e000 002e 4141 00*4 00000001 00000001 00*4 00*12 00000040 00001234 00*7 08",
            "the access rights forbid it (Terminate 0/1/02), in a Read of 64 bytes from STag 0x1234 at 0x8",
        ),
        ("20020000", "the CRC is wrong (Terminate 2/0/02)"),
        ("1101c000 004e c1", "the range is out of bounds (Terminate 1/1/01)"),
        ("7777", "unknown cause (Terminate 7/7/77)"),
        ("", "a Terminate too short to hold a cause"),
    ] {
        assert_eq!(Terminate::parse(&hex(body)).to_string(), words);
    }
}

#[test]
fn a_terminate_in_the_form_of_linux_siw_still_reads_rightly() {
    for (body, words) in [
        ("02020000", "the CRC is wrong (Terminate 0/2/02)"),
        (
            "10000700 0000 4141 00*4 00000001 00*3 40 00*32",
            "invalid STag, as of a region that was dropped (Terminate 1/0/00), in a Read",
        ),
    ] {
        assert_eq!(Terminate::parse(&hex(body)).to_string(), words);
    }
}

proptest! {
    #[test]
    fn a_header_that_parses_is_emitted_the_same(last: bool, opcode in 0..12u8, queue in 0..4u8, mut bytes: [u8; 18]) {
        let tagged = matches!(opcode, 0 | 2);
        (bytes[0], bytes[1]) = (u8::from(tagged) << 7 | u8::from(last) << 6 | 1, 0x40 | opcode);
        bytes[6..10].copy_from_slice(&[0, 0, 0, queue]);
        let own_queue = [queue, 1, queue, 0, 0, 0, 0, 2, 0, 0, 1, 3][usize::from(opcode)];
        prop_assert_eq!(Header::parse(&bytes).is_ok(), queue == own_queue);
        if let Ok((header, payload)) = Header::parse(&bytes) {
            let mut emitted = vec![0xa5; bytes.len() - payload.len()];
            header.emit(&mut emitted);
            prop_assert_eq!(&emitted, &bytes[..if tagged { 14 } else { 18 }]);
        }
    }

    #[test]
    fn bodies_survive_a_round_trip(read: [u8; 28], word: [u8; 4], id: u32, operands: [u64; 5]) {
        prop_assert_eq!(ReadRequest::parse(&read).unwrap().to_bytes(), read);
        let [offset, compare, compare_mask, swap, swap_mask] = operands;
        let swapping = Atomic::CompareSwap { compare, compare_mask, swap, swap_mask };
        for atomic in [swapping, Atomic::FetchAdd { add: swap, field_tops: swap_mask }] {
            let request = AtomicRequest { id, stag: !id, offset, atomic };
            prop_assert_eq!(AtomicRequest::parse(&request.to_bytes()), Ok(request));
        }
        let (word, mut emitted) = ([word[0] | 0x80, word[1], word[2], word[3]], [0; 4]);
        EnhancedWord::parse(&word).emit(&mut emitted);
        prop_assert_eq!(emitted, word);
    }

    /// The model adds bit by bit, as RFC 7306 §5.1.1 describes it.
    #[test]
    fn a_masked_add_drops_the_carry_out_of_each_field(old: u64, add: u64, field_tops: u64) {
        let (mut sum, mut carry) = (0, 0);
        for bit in 0..64 {
            let column = (old >> bit & 1) + (add >> bit & 1) + carry;
            sum |= (column & 1) << bit;
            carry = column >> 1 & !(field_tops >> bit);
        }
        prop_assert_eq!(Atomic::FetchAdd { add, field_tops }.apply(old), sum);
    }

    #[test]
    fn any_terminate_has_printable_words(body in prop::collection::vec(any::<u8>(), 0..80)) {
        let words = Terminate::parse(&body).to_string();
        prop_assert!(words.chars().all(|c| c == ' ' || c.is_ascii_graphic()));
    }
}
