//! Logins, requests, descriptor tables and SCSI commands into the SRP target's parsers.
#![no_main]

use placewire_srp::limits::{MAX_DESCRIPTORS, MAX_DISKS, MAX_REQUEST, MAX_TRANSFER};
use placewire_srp::scsi::{Action, BLOCK, Unit, Verb, decode, unit_number};
use placewire_srp::wire::{Data, Login, Request};

const SIZES: [u64; 5] = [0, 1, 4096, 1 << 33, i64::MAX as u64 / BLOCK];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[choices, offset], bytes)) = data.split_first_chunk() else { return };
    let unit = Unit {
        blocks: SIZES[usize::from(choices >> 4) % SIZES.len()],
        read_only: choices & 4 != 0,
        serial: 1,
    };
    if let Ok(login) = Login::parse(bytes) {
        assert!(login.max_request <= MAX_REQUEST);
    }
    if let Some(table) = Data::from_table(bytes, offset.into()) {
        assert_eq!(table.size(), offset.into());
        check_buffer(&table, bytes);
    }
    for range in unit.unmap_ranges(bytes).into_iter().flatten() {
        assert!(range.start <= range.end && range.end <= unit.blocks * BLOCK);
    }
    let immediate_offset = (choices & 8 != 0).then_some(offset.into());
    if let Ok(Request::Command(command)) = Request::parse(bytes, immediate_offset) {
        if let Some((data_out, data_in)) = &command.buffers {
            check_buffer(data_out, bytes);
            check_buffer(data_in, bytes);
            assert!(!matches!(data_in, Data::Immediate(_)));
        }
        let units = [1, 2, 3, MAX_DISKS][usize::from(choices & 3)];
        let exists = unit_number(command.lun, units).is_some();
        if let Ok(action) = decode(exists.then_some(&unit), units, &command.cdb) {
            check_action(&action, &unit, exists);
        }
    }
});

/// A description holds no more memory than it came in, and names no range that wraps.
fn check_buffer(data: &Data, bytes: &[u8]) {
    match data {
        Data::Spans(spans) => {
            assert!(spans.len() * 16 <= bytes.len());
            assert!(
                spans.iter().all(|span| u128::from(span.offset) + u128::from(span.len) <= 1 << 64)
            );
        }
        Data::Table { .. } => assert!((1..=MAX_DESCRIPTORS).contains(&data.ranges())),
        Data::Immediate(immediate) => assert!(immediate.len() <= bytes.len()),
    }
}

/// Whatever reaches the medium is within it, within the limits, and permitted.
fn check_action(action: &Action, unit: &Unit, exists: bool) {
    match action {
        Action::Reply(bytes) => assert!(bytes.len() <= 4096),
        Action::Access(access) => {
            assert!(exists && !(unit.read_only && access.writes()));
            assert!(access.data_out() + access.data_in() <= MAX_TRANSFER);
            assert!(access.len > 0 || access.verb == Verb::Flush);
            let end = access.offset + access.len as u64;
            assert!(end <= unit.blocks * BLOCK || access.verb == Verb::Unmap);
        }
    }
}
