//! The commands that the disk knows, and the bits of each that it understands.

use super::Sense;
use crate::{number, put};

pub(super) type Cdb = [u8; 16];

pub(super) const TEST_UNIT_READY: u8 = 0x00;
pub(super) const REQUEST_SENSE: u8 = 0x03;
pub(super) const READ_6: u8 = 0x08;
pub(super) const WRITE_6: u8 = 0x0a;
pub(super) const INQUIRY: u8 = 0x12;
pub(super) const MODE_SENSE_6: u8 = 0x1a;
pub(super) const START_STOP_UNIT: u8 = 0x1b;
pub(super) const SEND_DIAGNOSTIC: u8 = 0x1d;
pub(super) const PREVENT_ALLOW_REMOVAL: u8 = 0x1e;
pub(super) const READ_CAPACITY_10: u8 = 0x25;
pub(super) const READ_10: u8 = 0x28;
pub(super) const WRITE_10: u8 = 0x2a;
pub(super) const VERIFY_10: u8 = 0x2f;
pub(super) const SYNCHRONIZE_CACHE_10: u8 = 0x35;
pub(super) const WRITE_SAME_10: u8 = 0x41;
pub(super) const UNMAP: u8 = 0x42;
pub(super) const MODE_SENSE_10: u8 = 0x5a;
pub(super) const READ_16: u8 = 0x88;
pub(super) const WRITE_16: u8 = 0x8a;
pub(super) const VERIFY_16: u8 = 0x8f;
pub(super) const SYNCHRONIZE_CACHE_16: u8 = 0x91;
pub(super) const WRITE_SAME_16: u8 = 0x93;
pub(super) const READ_CAPACITY_16: u8 = 0x9e;
pub(super) const REPORT_LUNS: u8 = 0xa0;
pub(super) const REPORT_OPCODES: u8 = 0xa3;
pub(super) const READ_12: u8 = 0xa8;
pub(super) const WRITE_12: u8 = 0xaa;
pub(super) const VERIFY_12: u8 = 0xaf;

/// A byte of which every bit has a meaning.
const X: u8 = 0xff;
const DPO_FUA: u8 = 0x18;
const DPO_BYTCHK: u8 = 0x12;
const GROUP: u8 = 0x1f;

/// Each command's "CDB usage data" (SPC-4 §6.35.3): its opcode, its service action if it has one,
/// and elsewhere the bits that may be set.
const USAGE: &[&[u8]] = &[
    &[TEST_UNIT_READY, 0, 0, 0, 0, 0],
    &[REQUEST_SENSE, 0x01, 0, 0, X, 0],
    &[READ_6, 0x1f, X, X, X, 0],
    &[WRITE_6, 0x1f, X, X, X, 0],
    &[INQUIRY, 0x01, X, X, X, 0],
    &[MODE_SENSE_6, 0x08, X, X, X, 0],
    &[START_STOP_UNIT, 0x01, 0, 0x0f, 0xf5, 0],
    &[SEND_DIAGNOSTIC, 0x17, 0, 0, 0, 0],
    &[PREVENT_ALLOW_REMOVAL, 0, 0, 0, 0x03, 0],
    &[READ_CAPACITY_10, 0, 0, 0, 0, 0, 0, 0, 0, 0],
    &[READ_10, DPO_FUA, X, X, X, X, GROUP, X, X, 0],
    &[WRITE_10, DPO_FUA, X, X, X, X, GROUP, X, X, 0],
    &[VERIFY_10, DPO_BYTCHK, X, X, X, X, GROUP, X, X, 0],
    &[SYNCHRONIZE_CACHE_10, 0x06, X, X, X, X, GROUP, X, X, 0],
    &[WRITE_SAME_10, 0x08, X, X, X, X, GROUP, X, X, 0],
    &[UNMAP, 0, 0, 0, 0, 0, GROUP, X, X, 0],
    &[MODE_SENSE_10, 0x18, X, X, 0, 0, 0, X, X, 0],
    &[READ_16, DPO_FUA, X, X, X, X, X, X, X, X, X, X, X, X, GROUP, 0],
    &[WRITE_16, DPO_FUA, X, X, X, X, X, X, X, X, X, X, X, X, GROUP, 0],
    &[VERIFY_16, DPO_BYTCHK, X, X, X, X, X, X, X, X, X, X, X, X, GROUP, 0],
    &[SYNCHRONIZE_CACHE_16, 0x06, X, X, X, X, X, X, X, X, X, X, X, X, GROUP, 0],
    &[WRITE_SAME_16, 0x08, X, X, X, X, X, X, X, X, X, X, X, X, GROUP, 0],
    &[READ_CAPACITY_16, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, X, X, X, X, 0, 0],
    &[REPORT_LUNS, 0, X, 0, 0, 0, X, X, X, X, 0, 0],
    &[REPORT_OPCODES, 0x0c, 0x87, X, X, X, X, X, X, X, 0, 0],
    &[READ_12, DPO_FUA, X, X, X, X, X, X, X, X, GROUP, 0],
    &[WRITE_12, DPO_FUA, X, X, X, X, X, X, X, X, GROUP, 0],
    &[VERIFY_12, DPO_BYTCHK, X, X, X, X, X, X, X, X, GROUP, 0],
];

/// A command timeouts descriptor that promises nothing.
const NO_TIMEOUTS: [u8; 12] = [0, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

fn usage_of(opcode: u8) -> Option<&'static [u8]> {
    USAGE.iter().copied().find(|usage| usage[0] == opcode)
}

fn service_action(usage: &[u8]) -> Option<u8> {
    matches!(usage[0], READ_CAPACITY_16 | REPORT_OPCODES).then_some(usage[1])
}

/// Refuses a command that asks for anything that the disk would otherwise ignore.
pub(super) fn check(cdb: &Cdb) -> Result<(), Sense> {
    let usage = usage_of(cdb[0]).ok_or(Sense::INVALID_OPCODE)?;
    let has_unknown_bit = cdb.iter().zip(usage).any(|(byte, known)| byte & !known != 0);
    if has_unknown_bit || service_action(usage).is_some_and(|action| action != cdb[1]) {
        return Err(Sense::INVALID_FIELD);
    }
    Ok(())
}

/// REPORT SUPPORTED OPERATION CODES.
pub(super) fn report(cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    let timeouts: &[u8] = if cdb[2] & 0x80 == 0 { &[] } else { &NO_TIMEOUTS };
    let usage = usage_of(cdb[3]);
    let action = usage.and_then(service_action);
    let matches = action.is_none_or(|action| u64::from(action) == number(&cdb[4..6]));
    match (cdb[2] & 7, usage, action) {
        (0, ..) => Ok(report_all(timeouts)),
        (1, _, Some(_)) | (2, Some(_), None) | (4.., ..) => Err(Sense::INVALID_FIELD),
        (_, Some(usage), _) if matches => {
            let supported = if timeouts.is_empty() { 0x03 } else { 0x83 };
            Ok([&[0, supported, 0, usage.len() as u8], usage, timeouts].concat())
        }
        _ => Ok(vec![0, 0x01, 0, 0]),
    }
}

fn report_all(timeouts: &[u8]) -> Vec<u8> {
    let mut data = vec![0; 4];
    for usage in USAGE {
        let action = service_action(usage);
        let flags = u8::from(!timeouts.is_empty()) << 1 | u8::from(action.is_some());
        data.extend([usage[0], 0, 0, action.unwrap_or(0), 0, flags, 0, usage.len() as u8]);
        data.extend(timeouts);
    }
    let len = data.len() - 4;
    put(&mut data[..4], len as u64);
    data
}
