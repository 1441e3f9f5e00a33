//! The terms on which memory is registered.

use std::ops::BitOr;

use crate::{Error, ErrorKind};

pub(super) const READ_ONLY: Error = Error::fixed(
    ErrorKind::LocalProtection,
    "the memory is read-only: Bytes must have no other owner, and a file must be open for writing",
);

/// Rights to registered memory, joined with `|`. Local work may always read it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Access(u8);

impl Access {
    /// No right beyond local reading.
    pub const NONE: Self = Self(0);
    /// Receives and Reads may land in it.
    pub const LOCAL_WRITE: Self = Self(1);
    /// Peers may Read it.
    pub const REMOTE_READ: Self = Self(2);
    /// Peers may Write it. Includes [`Access::LOCAL_WRITE`].
    pub const REMOTE_WRITE: Self = Self(4 | 1);
    /// Peers may run atomics on it, which both read and write. Includes [`Access::LOCAL_WRITE`].
    pub const REMOTE_ATOMIC: Self = Self(8 | 1);

    /// Whether all of `rights` are among these.
    #[inline]
    pub fn contains(self, rights: Self) -> bool {
        self.0 & rights.0 == rights.0
    }

    #[inline]
    pub(crate) fn is_remote(self) -> bool {
        !Self::LOCAL_WRITE.contains(self)
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Rights, with the rarer terms of a registration. A plain [`Access`] converts to one.
///
/// The call that takes it fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if the
/// [base](Self::base) plus the length is 2^64 or more, and with [`InUse`](crate::ErrorKind::InUse)
/// if the [STag](Self::stag) is 0 or taken.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Grant {
    pub(super) access: Access,
    pub(super) base: u64,
    pub(super) queue_pair: Option<u64>,
    pub(super) stag: Option<u32>,
}

impl Grant {
    /// Grants `access` to every connection of the protection domain, with offsets from 0.
    pub fn new(access: Access) -> Self {
        Self { access, base: 0, queue_pair: None, stag: None }
    }

    /// Gives the first byte this tagged offset. C programs use the memory's address.
    pub fn base(self, base: u64) -> Self {
        Self { base, ..self }
    }

    /// Makes the STag valid only on the queue pair with this [id](crate::QueuePair::id), which
    /// has to be of the same domain. The number is not checked, and a shared receive queue
    /// cannot use such memory.
    pub fn only_for(self, queue_pair: u64) -> Self {
        Self { queue_pair: Some(queue_pair), ..self }
    }

    /// Asks for this STag, as verbs programs do for windows. It must be free, and not 0. By
    /// default it is random, which keeps peers from guessing it (RFC 5040 §8.1.1).
    pub fn stag(self, stag: u32) -> Self {
        Self { stag: Some(stag), ..self }
    }
}

impl From<Access> for Grant {
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}
