//! SRP's information units, as Linux sends them over rdma_cm.

use std::fmt;

use placewire::Span;

use crate::limits::{CREDITS, MAX_DESCRIPTORS, MAX_REQUEST};
use crate::scsi::Sense;
use crate::{TargetPort, number, put};

pub(crate) const DESCRIPTOR_LEN: usize = 16;
const HEADER_LEN: usize = 48;
const SHORTEST_REQUEST_LIMIT: usize = 64;
const LONGEST_RESPONSE: u64 = 256;
const DIRECT_AND_INDIRECT: u64 = 0x06;
const IMMEDIATE_DATA: u8 = 0x80;

/// A login request: the private data of a connection request.
#[derive(Clone, Copy, Debug)]
pub struct Login {
    /// Comes back in the answer.
    pub tag: u64,
    /// The initiator's port identifier, then the target's.
    pub ports: [u8; 32],
    /// Whether the initiator's other channels stay.
    pub joins: bool,
    /// The longest request that the initiator will send.
    pub max_request: usize,
    /// Where a command's immediate data starts, if the initiator wants to send any.
    pub immediate_offset: Option<usize>,
}

/// Why a login is refused. The values are SRP's reason codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is no login request, or one that could never work.
    Unusable = 0x1_0000,
    /// The target has all the channels that it can hold.
    NoResources = 0x1_0001,
    /// The initiator wants to send longer requests than the target takes.
    RequestTooLong = 0x1_0002,
    /// The login names a target port that is not this one.
    OtherDisk = 0x1_0003,
    /// The initiator requires an unknown kind of descriptor.
    UnknownFormat = 0x1_0004,
    /// The initiator's host has all the channels that one may have.
    ChannelLimit = 0x1_0006,
}

impl Login {
    /// Reads the compact form that rdma_cm carries.
    ///
    /// # Errors
    ///
    /// With the reason to refuse it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let fixed: &[u8; 48] = bytes.first_chunk().ok_or(Refusal::Unusable)?;
        let (flags, max_request) = (fixed[10], number(&fixed[12..16]) as usize);
        if fixed[11] != 0 || flags & 3 > 1 || max_request < SHORTEST_REQUEST_LIMIT {
            return Err(Refusal::Unusable);
        }
        if max_request > MAX_REQUEST {
            return Err(Refusal::RequestTooLong);
        }
        if number(&fixed[8..10]) & !DIRECT_AND_INDIRECT != 0 {
            return Err(Refusal::UnknownFormat);
        }
        let offset = bytes.get(48..50).map(|field| number(field) as usize);
        Ok(Self {
            tag: number(&fixed[..8]),
            ports: std::array::from_fn(|index| fixed[16 + index]),
            joins: flags & 1 != 0,
            max_request,
            immediate_offset: offset.filter(|_| flags & IMMEDIATE_DATA != 0),
        })
    }

    pub(crate) fn target_port(&self) -> TargetPort {
        TargetPort { id_ext: number(&self.ports[16..24]), ioc_guid: number(&self.ports[24..]) }
    }

    /// SRP_LOGIN_RSP. `had_channels` says whether the initiator had others until this login.
    pub(crate) fn acceptance(&self, had_channels: bool) -> [u8; 52] {
        let mut unit = [0; 52];
        unit[0] = 0xc0;
        put(&mut unit[4..8], CREDITS.into());
        put(&mut unit[8..16], self.tag);
        put(&mut unit[16..20], self.max_request as u64);
        put(&mut unit[20..24], LONGEST_RESPONSE);
        put(&mut unit[24..26], DIRECT_AND_INDIRECT);
        unit[26] = match (had_channels, self.joins) {
            (false, _) => 0,
            (true, false) => 1,
            (true, true) => 2,
        };
        unit[26] |= self.immediate_offset.map_or(0, |_| IMMEDIATE_DATA);
        unit
    }
}

impl Refusal {
    /// SRP_LOGIN_REJ, in answer to `request`.
    pub(crate) fn encode(self, request: &[u8]) -> [u8; 32] {
        let mut unit = [0; 32];
        unit[0] = 0xc2;
        put(&mut unit[4..8], self as u64);
        put(&mut unit[8..16], request.get(..8).map_or(0, number));
        put(&mut unit[24..26], DIRECT_AND_INDIRECT);
        unit
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unusable => "it sent no usable SRP login request",
            Self::NoResources => "the target has its limit of channels",
            Self::RequestTooLong => "its requests would be longer than the limit",
            Self::OtherDisk => "it names another disk than this target serves",
            Self::UnknownFormat => "it requires an unknown descriptor format",
            Self::ChannelLimit => "its address has its limit of channels",
        })
    }
}

/// Why the target ends a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logout {
    /// The target is stopping.
    Stopping,
    /// The initiator sent more requests than it had credits for.
    NoCredit,
    /// A request's type is unknown.
    UnknownType,
    /// A response came that no request of the target's had asked for.
    StrayResponse,
    /// The same initiator has logged in afresh.
    Replaced,
    /// A request is too short for its type.
    BadLength,
}

impl Logout {
    /// SRP_T_LOGOUT.
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut unit = vec![0; 16];
        unit[0] = 0x80;
        unit[7] = match self {
            Self::Stopping | Self::NoCredit => 0,
            Self::UnknownType => 2,
            Self::StrayResponse => 3,
            Self::Replaced => 4,
            Self::BadLength => 8,
        };
        unit
    }
}

impl fmt::Display for Logout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stopping => "the target is stopping",
            Self::NoCredit => "it sent more requests than it had credits for",
            Self::UnknownType => "it sent a request of an unknown type",
            Self::StrayResponse => "it answered a request that was never sent",
            Self::Replaced => "it has logged in again",
            Self::BadLength => "it sent a request that is too short",
        })
    }
}

/// What an initiator sends on a channel.
#[derive(Debug)]
pub enum Request {
    /// SRP_CMD.
    Command(Command),
    /// SRP_TSK_MGMT.
    Management(Management),
    /// SRP_I_LOGOUT.
    Logout,
}

/// A SCSI command.
#[derive(Debug)]
pub struct Command {
    /// Comes back in the response.
    pub tag: u64,
    /// The logical unit.
    pub lun: u64,
    /// Whether it runs alone: after the commands before it, and before those after it.
    pub ordered: bool,
    /// The command descriptor block. No command that the target knows has a longer one.
    pub cdb: [u8; 16],
    /// The data-out and data-in buffers, unless their description is malformed.
    pub buffers: Option<(Data, Data)>,
}

/// A task management request.
#[derive(Clone, Copy, Debug)]
pub struct Management {
    /// Comes back in the response.
    pub tag: u64,
    /// The logical unit.
    pub lun: u64,
    /// SRP's code for what to do.
    pub function: u8,
    /// The tag of the command that it is about.
    pub task: u64,
}

/// Where one direction's data is.
#[derive(Debug, PartialEq, Eq)]
pub enum Data {
    /// In these ranges of the initiator's memory, in order. Empty if there is no buffer.
    Spans(Vec<Span>),
    /// In ranges whose list has to be fetched first.
    Table {
        /// The list.
        table: Span,
        /// What its lengths add up to.
        len: usize,
    },
    /// In the request itself.
    Immediate(Vec<u8>),
}

impl Data {
    /// The size of the buffer, in bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Spans(spans) => spans.iter().map(|span| span.len as usize).sum(),
            Self::Table { len, .. } => *len,
            Self::Immediate(bytes) => bytes.len(),
        }
    }

    /// How many ranges it has.
    pub fn ranges(&self) -> usize {
        match self {
            Self::Spans(spans) => spans.len(),
            Self::Table { table, .. } => table.len as usize / DESCRIPTOR_LEN,
            Self::Immediate(_) => 0,
        }
    }

    /// Reads a list of descriptors. `None` unless they are sound and add up to `len`.
    pub fn from_table(table: &[u8], len: usize) -> Option<Self> {
        let spans = table.as_chunks().0.iter().map(descriptor).collect::<Option<_>>()?;
        Some(Self::Spans(spans)).filter(|data| data.size() == len)
    }

    /// Takes one buffer's description off the front of `rest`, which is the tail of `unit`.
    fn parse(
        (format, count): (u8, u8),
        rest: &mut &[u8],
        unit: &[u8],
        immediate_offset: Option<usize>,
    ) -> Option<Self> {
        match format {
            0 => Some(Self::Spans(Vec::new())),
            1 => Some(Self::Spans(vec![take_descriptor(rest)?])),
            2 => {
                let table = take_descriptor(rest)?;
                let len = number(rest.split_off(..4)?) as usize;
                let cached = rest.split_off(..usize::from(count) * DESCRIPTOR_LEN)?;
                let table_len = table.len as usize;
                let plausible = cached.len()..=MAX_DESCRIPTORS * DESCRIPTOR_LEN;
                if !table_len.is_multiple_of(DESCRIPTOR_LEN) || !plausible.contains(&table_len) {
                    None
                } else if table_len == cached.len() {
                    Self::from_table(cached, len)
                } else {
                    Some(Self::Table { table, len })
                }
            }
            3 => {
                let len = number(rest.split_off(..4)?) as usize;
                let start = immediate_offset.filter(|&start| start >= unit.len() - rest.len())?;
                Some(Self::Immediate(unit.get(start..)?.get(..len)?.to_vec()))
            }
            _ => None,
        }
    }
}

fn descriptor(bytes: &[u8; DESCRIPTOR_LEN]) -> Option<Span> {
    let (offset, len) = (number(&bytes[..8]), number(&bytes[12..]));
    offset.checked_add(len.saturating_sub(1))?;
    Some(Span { stag: number(&bytes[8..12]) as u32, offset, len })
}

fn take_descriptor(rest: &mut &[u8]) -> Option<Span> {
    descriptor(rest.split_off(..DESCRIPTOR_LEN)?.first_chunk()?)
}

impl Request {
    /// Reads one information unit. `immediate_offset` is that of the channel's login.
    ///
    /// # Errors
    ///
    /// If it cannot even be answered, with the reason to end the channel.
    pub fn parse(unit: &[u8], immediate_offset: Option<usize>) -> Result<Self, Logout> {
        let header = unit.first_chunk::<HEADER_LEN>().ok_or(Logout::BadLength);
        match *unit.first().ok_or(Logout::BadLength)? {
            0x01 => header.map(|header| {
                Self::Management(Management {
                    tag: number(&header[8..16]),
                    lun: number(&header[20..28]),
                    function: header[30],
                    task: number(&header[32..40]),
                })
            }),
            0x02 => header.map(|header| {
                Self::Command(Command {
                    tag: number(&header[8..16]),
                    lun: number(&header[20..28]),
                    ordered: header[29] & 7 == 2,
                    cdb: std::array::from_fn(|index| header[32 + index]),
                    buffers: parse_buffers(header, unit, immediate_offset),
                })
            }),
            0x03 => Ok(Self::Logout),
            0x41 | 0x42 => Err(Logout::StrayResponse),
            _ => Err(Logout::UnknownType),
        }
    }
}

fn parse_buffers(
    header: &[u8; HEADER_LEN],
    unit: &[u8],
    immediate_offset: Option<usize>,
) -> Option<(Data, Data)> {
    // The length of the rest of the CDB counts words, and starts at bit 2.
    let mut rest = unit.get(HEADER_LEN + usize::from(header[31] & !3)..)?;
    let data_out = Data::parse((header[5] >> 4, header[6]), &mut rest, unit, immediate_offset)?;
    let data_in = Data::parse((header[5] & 15, header[7]), &mut rest, unit, None)?;
    Some((data_out, data_in))
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Status {
    Good,
    Check(Sense),
    Aborted,
    /// Task management's response code.
    Managed(u8),
}

/// One direction's lengths: that of the initiator's buffer, and what the command had for it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lengths {
    pub(crate) offered: usize,
    pub(crate) wanted: usize,
}

/// SRP_RSP. `lengths` are those of data-out and data-in.
pub(crate) fn response(tag: u64, credits: u32, status: Status, lengths: [Lengths; 2]) -> Vec<u8> {
    let mut unit = vec![0; 36];
    unit[0] = 0xc1;
    put(&mut unit[4..8], credits.into());
    put(&mut unit[8..16], tag);
    for (Lengths { offered, wanted }, (overflow, underflow, at)) in
        lengths.into_iter().zip([(0x04, 0x08, 20), (0x10, 0x20, 24)])
    {
        let wanted = if matches!(status, Status::Good) { wanted } else { 0 };
        if wanted != offered {
            unit[18] |= if wanted > offered { overflow } else { underflow };
            put(&mut unit[at..at + 4], wanted.abs_diff(offered) as u64);
        }
    }
    match status {
        Status::Good => {}
        Status::Aborted => unit[19] = 0x40,
        Status::Check(sense) => {
            let sense = sense.encode();
            (unit[18], unit[19], unit[31]) = (unit[18] | 0x02, 0x02, sense.len() as u8);
            unit.extend(sense);
        }
        Status::Managed(code) => {
            (unit[18], unit[35]) = (unit[18] | 0x01, 4);
            unit.extend([0, 0, 0, code]);
        }
    }
    unit
}
