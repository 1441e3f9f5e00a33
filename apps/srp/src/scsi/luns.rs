//! The numbers of logical units, in peripheral device addressing (SAM-5 §4.7.7.2).

use super::Sense;

/// The number is the second of eight bytes.
const SHIFT: u32 = 48;

/// Which of `units` logical units the eight bytes `lun` name, if any.
pub fn unit_number(lun: u64, units: usize) -> Option<usize> {
    Some((lun >> SHIFT) as usize).filter(|&number| number < units && lun.trailing_zeros() >= SHIFT)
}

/// REPORT LUNS.
pub(super) fn report(units: usize, selection: u8) -> Result<Vec<u8>, Sense> {
    const WELL_KNOWN_ONLY: u8 = 1;
    let listed = match selection {
        0 | 2 => units as u64,
        WELL_KNOWN_ONLY => 0,
        _ => return Err(Sense::INVALID_FIELD),
    };
    let (header, luns) = ((listed * 8) << 32, (0..listed).map(|number| number << SHIFT));
    Ok(std::iter::once(header).chain(luns).flat_map(u64::to_be_bytes).collect())
}
