//! The commands of a disk (SPC-4, SBC-3). Nothing here does I/O: a command becomes an [`Action`].

mod inquiry;
mod luns;
mod mode;
mod opcodes;
mod sense;
mod unit;

use std::ops::Range;

pub use self::luns::unit_number;
use self::opcodes::Cdb;
pub use self::sense::Sense;
pub use self::unit::{BLOCK, Unit};
use self::unit::{BLOCKS_PER_PAGE_LOG2, MAX_FILL_BLOCKS, MAX_UNMAP_BLOCKS, MAX_UNMAP_RANGES};
use crate::limits::MAX_TRANSFER;
use crate::{number, put};

/// What a valid command comes to.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// It succeeds at once, with these bytes as data-in.
    Reply(Vec<u8>),
    /// It needs the medium.
    Access(Access),
}

/// Work for the medium, within its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// What to do.
    pub verb: Verb,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes. For [`Verb::Unmap`], those of its list.
    pub len: usize,
    /// Whether all that has been written must be on the disk before it succeeds.
    pub durable: bool,
}

/// The kinds of [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Reads into data-in.
    Read,
    /// Writes data-out.
    Write,
    /// Reads, to see that it can.
    Verify,
    /// Reads, and compares with data-out.
    Compare,
    /// Repeats the one block of data-out.
    Fill,
    /// The same, but zeros may become a hole.
    FillOrUnmap,
    /// Frees the ranges that data-out lists.
    Unmap,
    /// Nothing but what [`Access::durable`] asks for.
    Flush,
}

impl Access {
    /// How many bytes it takes from the initiator.
    pub fn data_out(&self) -> usize {
        match self.verb {
            Verb::Write | Verb::Compare | Verb::Unmap => self.len,
            Verb::Fill | Verb::FillOrUnmap => BLOCK as usize,
            Verb::Read | Verb::Verify | Verb::Flush => 0,
        }
    }

    /// How many bytes it gives the initiator.
    pub fn data_in(&self) -> usize {
        if self.verb == Verb::Read { self.len } else { 0 }
    }

    /// Whether it changes the medium.
    pub fn writes(&self) -> bool {
        matches!(self.verb, Verb::Write | Verb::Fill | Verb::FillOrUnmap | Verb::Unmap)
    }
}

const DONE: Action = Action::Reply(Vec::new());
const FLUSH: Action =
    Action::Access(Access { verb: Verb::Flush, offset: 0, len: 0, durable: true });

/// Checks a command for `unit`, which is one of `units` or does not exist, and says what to do.
///
/// # Errors
///
/// With the sense data of its CHECK CONDITION.
pub fn decode(unit: Option<&Unit>, units: usize, cdb: &Cdb) -> Result<Action, Sense> {
    use opcodes::{INQUIRY, REPORT_LUNS, REQUEST_SENSE};
    if !matches!(cdb[0], INQUIRY | REQUEST_SENSE | REPORT_LUNS) {
        return unit.ok_or(Sense::NO_SUCH_UNIT)?.decode(cdb);
    }
    opcodes::check(cdb)?;
    Ok(match cdb[0] {
        INQUIRY => reply(inquiry::answer(unit, cdb)?, &cdb[3..5]),
        REPORT_LUNS => reply(luns::report(units, cdb[2])?, &cdb[6..10]),
        // Sense data goes with each response, so none is ever left to ask for.
        _ => request_sense(unit.map_or(Sense::NO_SUCH_UNIT, |_| Sense::NONE), cdb),
    })
}

/// What a command comes to instead while the initiator has yet to hear of a resize, unless it is
/// one that runs all the same (SAM-5 §5.14). `is_valid` says that it would have succeeded.
pub(crate) fn tell_of_resize(cdb: &Cdb, is_valid: bool) -> Option<Result<Action, Sense>> {
    match cdb[0] {
        opcodes::INQUIRY | opcodes::REPORT_LUNS => None,
        opcodes::REQUEST_SENSE => is_valid.then(|| Ok(request_sense(Sense::CAPACITY_CHANGED, cdb))),
        _ => Some(Err(Sense::CAPACITY_CHANGED)),
    }
}

impl Unit {
    fn decode(&self, cdb: &Cdb) -> Result<Action, Sense> {
        use opcodes::*;
        check(cdb)?;
        let fua = cdb[1] & 0x08 != 0;
        match cdb[0] {
            READ_6 => self.transfer(Verb::Read, cdb, false),
            WRITE_6 => self.transfer(Verb::Write, cdb, false),
            READ_10 | READ_12 | READ_16 => self.transfer(Verb::Read, cdb, fua),
            WRITE_10 | WRITE_12 | WRITE_16 => self.transfer(Verb::Write, cdb, fua),
            VERIFY_10 | VERIFY_12 | VERIFY_16 => self.transfer(
                if cdb[1] & 0x02 == 0 { Verb::Verify } else { Verb::Compare },
                cdb,
                true,
            ),
            WRITE_SAME_10 | WRITE_SAME_16 => self.write_same(cdb),
            UNMAP => self.unmap(number(&cdb[7..9]) as usize),
            SYNCHRONIZE_CACHE_10 | SYNCHRONIZE_CACHE_16 => self.bytes(extent(cdb)).map(|_| FLUSH),
            START_STOP_UNIT => Ok(FLUSH),
            TEST_UNIT_READY | READ_CAPACITY_10 | READ_CAPACITY_16 if self.blocks == 0 => {
                Err(Sense::NO_MEDIUM)
            }
            TEST_UNIT_READY | PREVENT_ALLOW_REMOVAL | SEND_DIAGNOSTIC => Ok(DONE),
            MODE_SENSE_6 => Ok(reply(mode::sense(self, cdb, false)?, &cdb[4..5])),
            MODE_SENSE_10 => Ok(reply(mode::sense(self, cdb, true)?, &cdb[7..9])),
            READ_CAPACITY_10 => Ok(Action::Reply(self.short_capacity())),
            READ_CAPACITY_16 => Ok(reply(self.long_capacity(), &cdb[10..14])),
            REPORT_OPCODES => Ok(reply(report(cdb)?, &cdb[6..10])),
            _ => Err(Sense::INVALID_OPCODE),
        }
    }

    /// The byte ranges in the parameter list of UNMAP.
    ///
    /// # Errors
    ///
    /// If the list is malformed, or any range is past the end or a limit.
    pub fn unmap_ranges(&self, list: &[u8]) -> Result<Vec<Range<u64>>, Sense> {
        let (header, rest) = list.split_at_checked(8).ok_or(Sense::PARAMETER_LIST_LENGTH)?;
        let listed = rest.get(..number(&header[2..4]) as usize);
        let (listed, _) = listed.ok_or(Sense::PARAMETER_LIST_LENGTH)?.as_chunks::<16>();
        let extents = listed.iter().map(|entry| (number(&entry[..8]), number(&entry[8..12])));
        let blocks: u64 = extents.clone().map(|(_, count)| count).sum();
        if listed.len() > MAX_UNMAP_RANGES || blocks > MAX_UNMAP_BLOCKS {
            return Err(Sense::INVALID_PARAMETER);
        }
        extents.map(|extent| self.bytes(extent)).collect()
    }

    fn transfer(&self, verb: Verb, cdb: &Cdb, durable: bool) -> Result<Action, Sense> {
        self.access(verb, extent(cdb), MAX_TRANSFER as u64 / BLOCK, durable)
    }

    fn write_same(&self, cdb: &Cdb) -> Result<Action, Sense> {
        let verb = if cdb[1] & 0x08 == 0 { Verb::Fill } else { Verb::FillOrUnmap };
        match extent(cdb) {
            (_, 0) => Err(Sense::INVALID_FIELD),
            extent => self.access(verb, extent, MAX_FILL_BLOCKS, false),
        }
    }

    fn unmap(&self, len: usize) -> Result<Action, Sense> {
        self.permit(Access { verb: Verb::Unmap, offset: 0, len, durable: false })
    }

    fn access(
        &self,
        verb: Verb,
        (first, count): (u64, u64),
        limit: u64,
        durable: bool,
    ) -> Result<Action, Sense> {
        let Range { start, end } = self.bytes((first, count))?;
        if count > limit {
            return Err(Sense::INVALID_FIELD);
        }
        self.permit(Access { verb, offset: start, len: (end - start) as usize, durable })
    }

    fn permit(&self, access: Access) -> Result<Action, Sense> {
        if access.writes() && self.read_only {
            return Err(Sense::WRITE_PROTECTED);
        }
        Ok(if access.len == 0 { DONE } else { Action::Access(access) })
    }

    fn bytes(&self, (first, count): (u64, u64)) -> Result<Range<u64>, Sense> {
        let end = first.checked_add(count).filter(|&end| end <= self.blocks);
        end.map(|end| first * BLOCK..end * BLOCK).ok_or(Sense::OUT_OF_RANGE)
    }

    fn short_capacity(&self) -> Vec<u8> {
        let mut data = vec![0; 8];
        put(&mut data[..4], (self.blocks - 1).min(u32::MAX.into()));
        put(&mut data[4..], BLOCK);
        data
    }

    fn long_capacity(&self) -> Vec<u8> {
        const THIN_PROVISIONING: u8 = 0x80;
        let mut data = vec![0; 32];
        put(&mut data[..8], self.blocks - 1);
        put(&mut data[8..12], BLOCK);
        (data[13], data[14]) = (BLOCKS_PER_PAGE_LOG2, THIN_PROVISIONING);
        data
    }
}

/// The first block and the number of blocks. The opcode's group says where they are.
fn extent(cdb: &Cdb) -> (u64, u64) {
    match cdb[0] >> 5 {
        0 => (number(&cdb[1..4]), if cdb[4] == 0 { 256 } else { cdb[4].into() }),
        4 => (number(&cdb[2..10]), number(&cdb[10..14])),
        5 => (number(&cdb[2..6]), number(&cdb[6..10])),
        _ => (number(&cdb[2..6]), number(&cdb[7..9])),
    }
}

fn reply(mut data: Vec<u8>, allocation_length: &[u8]) -> Action {
    data.truncate(number(allocation_length) as usize);
    Action::Reply(data)
}

fn request_sense(sense: Sense, cdb: &Cdb) -> Action {
    let is_fixed = cdb[1] & 1 == 0;
    let data = if is_fixed { sense.encode().into() } else { sense.encode_as_descriptors().into() };
    reply(data, &cdb[4..5])
}
