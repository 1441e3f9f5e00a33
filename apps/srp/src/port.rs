//! The target port identifier, by which a login names the disk that it means.

use std::fmt;
use std::str::FromStr;

/// It prints and parses as in a line for Linux's `add_target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetPort {
    /// The disk's serial number, which its host and its path decide.
    pub id_ext: u64,
    /// Which of the files that have had that path it is.
    pub ioc_guid: u64,
}

impl TargetPort {
    /// Whether a login to `named` means this port. One that gives the serial number twice means
    /// whichever file has the path.
    pub(crate) fn answers_to(self, named: Self) -> bool {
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
