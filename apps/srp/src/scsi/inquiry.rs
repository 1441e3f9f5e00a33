//! INQUIRY: what the disk is, and its limits.

use super::Sense;
use super::opcodes::Cdb;
use super::unit::{
    BLOCK, BLOCKS_PER_PAGE_LOG2, MAX_FILL_BLOCKS, MAX_UNMAP_BLOCKS, MAX_UNMAP_RANGES, Unit,
};
use crate::limits::MAX_TRANSFER;
use crate::put;

const VENDOR: &[u8; 8] = b"PLACEWIR";
const PRODUCT: &[u8; 16] = b"placewire srp   ";
const REVISION: &[u8; 4] = b"1   ";
/// SAM-5, SRP, SPC-4 and SBC-3, each with no version claimed.
const STANDARDS: [u16; 4] = [0x00a0, 0x0940, 0x0460, 0x04c0];

const SUPPORTED_PAGES: u8 = 0x00;
const SERIAL_NUMBER: u8 = 0x80;
const IDENTIFICATION: u8 = 0x83;
const BLOCK_LIMITS: u8 = 0xb0;
const CHARACTERISTICS: u8 = 0xb1;
const PROVISIONING: u8 = 0xb2;

pub(super) fn answer(unit: Option<&Unit>, cdb: &Cdb) -> Result<Vec<u8>, Sense> {
    match (cdb[1] & 1 != 0, cdb[2]) {
        (false, 0) => Ok(standard(unit.is_some())),
        (true, page) => vital_product_data(unit.ok_or(Sense::NO_SUCH_UNIT)?, page),
        (false, _) => Err(Sense::INVALID_FIELD),
    }
}

fn standard(exists: bool) -> Vec<u8> {
    const LEN: u8 = 96;
    const SPC_4: u8 = 6;
    const COMMAND_QUEUING: u8 = 0x02;
    let device = if exists { 0x00 } else { 0x7f };
    let mut data = vec![device, 0, SPC_4, 2, LEN - 5, 0, 0, COMMAND_QUEUING];
    data.extend(VENDOR.iter().chain(PRODUCT).chain(REVISION));
    data.resize(58, 0);
    data.extend(STANDARDS.iter().flat_map(|standard| standard.to_be_bytes()));
    data.resize(LEN.into(), 0);
    data
}

fn vital_product_data(unit: &Unit, page: u8) -> Result<Vec<u8>, Sense> {
    let body = match page {
        SUPPORTED_PAGES => vec![
            SUPPORTED_PAGES,
            SERIAL_NUMBER,
            IDENTIFICATION,
            BLOCK_LIMITS,
            CHARACTERISTICS,
            PROVISIONING,
        ],
        SERIAL_NUMBER => format!("{:016x}", unit.serial).into_bytes(),
        IDENTIFICATION => {
            let locally_assigned_naa = 3 << 60 | unit.serial & (u64::MAX >> 4);
            [&[0x01, 0x03, 0, 8][..], &locally_assigned_naa.to_be_bytes()].concat()
        }
        BLOCK_LIMITS => block_limits(),
        CHARACTERISTICS => vec![0; 60],
        // UNMAP and both forms of WRITE SAME can unmap, and the disk is thin.
        PROVISIONING => vec![0, 0xe0, 0x02, 0],
        _ => return Err(Sense::INVALID_FIELD),
    };
    Ok([vec![0, page, 0, body.len() as u8], body].concat())
}

fn block_limits() -> Vec<u8> {
    const WRITE_SAME_NEEDS_A_COUNT: u8 = 0x01;
    let mut page = [0; 64];
    page[4] = WRITE_SAME_NEEDS_A_COUNT;
    put(&mut page[6..8], 1 << BLOCKS_PER_PAGE_LOG2);
    put(&mut page[8..12], MAX_TRANSFER as u64 / BLOCK);
    put(&mut page[20..24], MAX_UNMAP_BLOCKS);
    put(&mut page[24..28], MAX_UNMAP_RANGES as u64);
    put(&mut page[28..32], 1 << BLOCKS_PER_PAGE_LOG2);
    put(&mut page[36..44], MAX_FILL_BLOCKS);
    page[4..].into()
}
