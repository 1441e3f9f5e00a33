//! The codes of a Terminate (RFC 5040 §4.8), and their meaning in words.

/// Layer, type and code, as the first two bytes of a Terminate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub(super) u16);

impl Code {
    pub(crate) const LOCAL_FAULT: Self = Self(0x0000);
    pub(crate) const SOURCE_STAG: Self = Self(0x0100);
    pub(crate) const SOURCE_BOUNDS: Self = Self(0x0101);
    pub(crate) const SOURCE_RIGHTS: Self = Self(0x0102);
    pub(crate) const SOURCE_STREAM: Self = Self(0x0103);
    pub(crate) const SOURCE_WRAP: Self = Self(0x0104);
    pub(crate) const INVALIDATE_FORBIDDEN: Self = Self(0x0109);
    pub(crate) const RDMAP_VERSION: Self = Self(0x0205);
    pub(crate) const UNEXPECTED_OPCODE: Self = Self(0x0206);
    pub(crate) const MALFORMED: Self = Self(0x0207);
    pub(crate) const INVALIDATE_UNKNOWN: Self = Self(0x0209);
    pub(crate) const PLACEMENT_FAULT: Self = Self(0x1000);
    pub(crate) const SINK_STAG: Self = Self(0x1100);
    pub(crate) const SINK_BOUNDS: Self = Self(0x1101);
    pub(crate) const SINK_STREAM: Self = Self(0x1102);
    pub(crate) const SINK_WRAP: Self = Self(0x1103);
    pub(crate) const TAGGED_VERSION: Self = Self(0x1104);
    pub(crate) const INVALID_QUEUE: Self = Self(0x1201);
    pub(crate) const NO_BUFFER: Self = Self(0x1202);
    pub(crate) const INVALID_MSN: Self = Self(0x1203);
    pub(crate) const INVALID_OFFSET: Self = Self(0x1204);
    pub(crate) const TOO_LONG: Self = Self(0x1205);
    pub(crate) const UNTAGGED_VERSION: Self = Self(0x1206);
    pub(crate) const CRC: Self = Self(0x2002);
    pub(crate) const MARKER: Self = Self(0x2003);
    pub(crate) const INSUFFICIENT_IRD: Self = Self(0x2006);
    pub(crate) const NO_MATCHING_RTR: Self = Self(0x2007);

    /// From the registry of RFC 6580 §3.
    pub(super) fn meaning(self) -> Option<&'static str> {
        Some(match self.0 {
            0x0000..=0x00ff | 0x1000 | 0x2005 => "a local failure",
            0x0100 => "invalid STag, as of a region that was dropped",
            0x1100 => "invalid STag, or no right to write",
            0x0101 | 0x1101 => "the range is out of bounds",
            0x0102 => "the access rights forbid it",
            0x0103 | 0x1102 => "the STag does not belong to this connection",
            0x0104 | 0x1103 => "the offset wraps round",
            0x0109 | 0x0209 => "the STag cannot be invalidated",
            0x01ff => "an unspecified protection fault",
            0x0205 => "wrong RDMAP version",
            0x0206 => "unexpected opcode",
            0x0207 => "a malformed message or a misaligned atomic",
            0x0208 => "a failure of the whole adapter",
            0x02ff => "an unspecified fault",
            0x1104 | 0x1206 => "wrong DDP version",
            0x1201 => "invalid queue number",
            0x1202 => "no receive was posted, or too many Reads were in flight",
            0x1203 => "the message sequence number is out of range",
            0x1204 => "the message offset is outside the buffer",
            0x1205 => "the message is too long for the receive buffer",
            0x2001 => "the TCP connection was lost",
            0x2002 => "the CRC is wrong",
            0x2003 => "a marker disagrees with the frame's length",
            0x2004 => "invalid MPA Request or Reply",
            0x2006 => "not enough room for incoming Reads (IRD)",
            0x2007 => "no kind of ready-to-receive message in common",
            _ => return None,
        })
    }
}
