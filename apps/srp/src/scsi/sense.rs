//! Why a command failed.

/// A sense key, with its additional sense code and qualifier (SPC-4 §4.5).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense(pub u8, pub u8, pub u8);

impl Sense {
    pub(crate) const NONE: Self = Self(0, 0, 0);
    pub(crate) const NO_MEDIUM: Self = Self(0x2, 0x3a, 0x00);
    pub(crate) const WRITE_ERROR: Self = Self(0x3, 0x0c, 0x00);
    pub(crate) const READ_ERROR: Self = Self(0x3, 0x11, 0x00);
    pub(crate) const INVALID_INFORMATION_UNIT: Self = Self(0x5, 0x0e, 0x03);
    pub(crate) const PARAMETER_LIST_LENGTH: Self = Self(0x5, 0x1a, 0x00);
    pub(crate) const INVALID_OPCODE: Self = Self(0x5, 0x20, 0x00);
    pub(crate) const OUT_OF_RANGE: Self = Self(0x5, 0x21, 0x00);
    pub(crate) const INVALID_FIELD: Self = Self(0x5, 0x24, 0x00);
    pub(crate) const NO_SUCH_UNIT: Self = Self(0x5, 0x25, 0x00);
    pub(crate) const INVALID_PARAMETER: Self = Self(0x5, 0x26, 0x00);
    pub(crate) const CANNOT_SAVE: Self = Self(0x5, 0x39, 0x00);
    pub(crate) const CAPACITY_CHANGED: Self = Self(0x6, 0x2a, 0x09);
    pub(crate) const WRITE_PROTECTED: Self = Self(0x7, 0x27, 0x00);
    pub(crate) const NO_SPACE: Self = Self(0x7, 0x27, 0x07);
    pub(crate) const MISCOMPARE: Self = Self(0xe, 0x1d, 0x00);

    /// Whether the medium is to blame, and not the command.
    pub(crate) fn is_of_medium(self) -> bool {
        matches!(self, Self::WRITE_ERROR | Self::READ_ERROR | Self::NO_SPACE)
    }

    /// The fixed format.
    pub(crate) fn encode(self) -> [u8; 18] {
        let mut data = [0; 18];
        (data[0], data[2], data[7], data[12], data[13]) = (0x70, self.0, 10, self.1, self.2);
        data
    }

    /// The descriptor format.
    pub(super) fn encode_as_descriptors(self) -> [u8; 8] {
        [0x72, self.0, self.1, self.2, 0, 0, 0, 0]
    }
}
