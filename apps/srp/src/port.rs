//! The target port identifier, by which a login names the disks that it means.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::fnv1a;

/// It prints and parses as in a line for Linux's `add_target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetPort {
    /// The disk's serial number, which its host and its path decide.
    pub id_ext: u64,
    /// Which of the files that have had that path it is.
    pub ioc_guid: u64,
}

impl TargetPort {
    /// The port that stands for these disks in this order. That of one disk is its own.
    pub fn of_list(disks: &[Self]) -> Self {
        let hash = |field: fn(&Self) -> u64| {
            fnv1a(&[&Vec::from_iter(disks.iter().flat_map(|disk| field(disk).to_be_bytes()))])
        };
        match disks {
            [only] => *only,
            _ => Self { id_ext: hash(|disk| disk.id_ext), ioc_guid: hash(|disk| disk.ioc_guid) },
        }
    }

    /// Which of `disks` a login to this port gets, as its logical units from 0 on: one disk, or the
    /// start of the list. So a port and a unit's number mean the same disk whatever else is served,
    /// which matters since Linux logs in again by itself and carries on writing.
    pub(crate) fn select(self, disks: &[Self]) -> Option<Range<usize>> {
        let (alone, starts) = ((0..disks.len()).map(|at| at..at + 1), 2..=disks.len());
        let mut choices = alone.chain(starts.map(|end| 0..end));
        choices.find(|choice| Self::of_list(&disks[choice.clone()]).answers_to(self))
    }

    /// Whether a login to `named` means this port. One that gives the serial number twice means
    /// whichever file has the path.
    fn answers_to(self, named: Self) -> bool {
        named.id_ext == self.id_ext && [self.ioc_guid, self.id_ext].contains(&named.ioc_guid)
    }
}

impl fmt::Display for TargetPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "id_ext={:016x},ioc_guid={:016x}", self.id_ext, self.ioc_guid)
    }
}

impl FromStr for TargetPort {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let field = |key| {
            let digits = line.trim().split(',').find_map(|pair| pair.strip_prefix(key));
            let value = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
            value.ok_or_else(|| format!("it lacks {key}HEX; give the line that the target prints"))
        };
        Ok(Self { id_ext: field("id_ext=")?, ioc_guid: field("ioc_guid=")? })
    }
}
