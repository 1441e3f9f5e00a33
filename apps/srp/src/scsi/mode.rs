//! MODE SENSE. Nothing can be changed, so there is no MODE SELECT.

use super::Sense;
use super::opcodes::Cdb;
use super::unit::{BLOCK, Unit};
use crate::put;

const ALL_PAGES: u8 = 0x3f;
const CHANGEABLE: u8 = 1;
const SAVED: u8 = 3;

/// Each page's code, length and first bytes. The rest are zeros.
const PAGES: [(u8, u8, [u8; 4]); 3] = [
    // Error recovery.
    (0x01, 10, [0; 4]),
    // Caching: the write cache is on, which is what makes initiators flush it.
    (0x08, 18, [0x04, 0, 0, 0]),
    // Control: a task set for each initiator, any order, and aborted tasks get a status.
    (0x0a, 10, [0x20, 0x10, 0, 0x40]),
];

/// `long` says that it is the 10-byte command.
pub(super) fn sense(unit: &Unit, cdb: &Cdb, long: bool) -> Result<Vec<u8>, Sense> {
    let (values, wanted) = (cdb[2] >> 6, cdb[2] & ALL_PAGES);
    if values == SAVED {
        return Err(Sense::CANNOT_SAVE);
    }
    let mut pages = Vec::new();
    for (code, len, start) in PAGES {
        if wanted == code || wanted == ALL_PAGES {
            pages.extend([code, len]);
            pages.extend(if values == CHANGEABLE { [0; 4] } else { start });
            pages.resize(pages.len() + usize::from(len) - start.len(), 0);
        }
    }
    if pages.is_empty() || !matches!(cdb[3], 0x00 | 0xff) {
        return Err(Sense::INVALID_FIELD);
    }
    let descriptor = block_descriptor(unit, cdb[1]);
    let (write_protected, takes_fua) = (u8::from(unit.read_only) << 7, 0x10);
    let (flags, described) = (write_protected | takes_fua, descriptor.len() as u8);
    let rest = described + pages.len() as u8;
    let header = if long {
        vec![0, rest + 6, 0, flags, u8::from(described == 16), 0, 0, described]
    } else {
        vec![rest + 3, 0, flags, described]
    };
    Ok([header, descriptor, pages].concat())
}

fn block_descriptor(unit: &Unit, options: u8) -> Vec<u8> {
    let (unwanted, long) = (options & 0x08 != 0, options & 0x10 != 0);
    if unwanted {
        return Vec::new();
    }
    let mut descriptor = vec![0; if long { 16 } else { 8 }];
    let half = descriptor.len() / 2;
    put(&mut descriptor[..half], if long { unit.blocks } else { unit.blocks.min(u32::MAX.into()) });
    put(&mut descriptor[half..], BLOCK);
    descriptor
}
