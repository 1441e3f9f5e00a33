//! The geometry of an FPDU (RFC 5044 §4): length, segment, pad, markers and CRC.

pub(crate) const LENGTH_LEN: usize = 2;
pub(crate) const CRC_LEN: usize = 4;
pub(crate) const MARKER_LEN: usize = 4;
pub(crate) const MARKER_INTERVAL: usize = 512;

/// The bounds of the MULPDU (RFC 5044 §3).
pub(crate) const MIN_MULPDU: usize = 128;
pub(crate) const MAX_MULPDU: usize = 64_768;

/// The CRC field for the bytes before it, least significant byte first (RFC 5044 §4.4).
#[inline]
pub(crate) fn crc(covered: &[u8]) -> [u8; CRC_LEN] {
    crate::memory::sums::crc32c(covered).to_le_bytes()
}

/// The length of the FPDU for a segment, without markers.
#[inline]
pub(crate) fn unmarked_len(segment_len: usize) -> usize {
    (LENGTH_LEN + segment_len).next_multiple_of(4) + CRC_LEN
}

/// The longest segment whose FPDU fits `room` bytes of TCP payload (RFC 5044 §4.5).
#[inline]
pub(crate) fn longest_segment(room: usize, markers: bool) -> usize {
    let marker_bytes = if markers { MARKER_LEN * room.div_ceil(MARKER_INTERVAL) } else { 0 };
    room.saturating_sub(LENGTH_LEN + CRC_LEN + room % 4 + marker_bytes).min(MAX_MULPDU)
}

/// Where the markers fall in one FPDU (RFC 5044 §4.3).
#[derive(Clone, Copy)]
pub(crate) struct Markers {
    first: usize,
    pub(crate) count: usize,
}

impl Markers {
    /// For an FPDU that starts `position` bytes after a marker's place in the stream.
    pub(crate) fn new(position: usize, unmarked_len: usize) -> Self {
        let first = (MARKER_INTERVAL - position) % MARKER_INTERVAL;
        let count = unmarked_len.saturating_sub(first).div_ceil(MARKER_INTERVAL - MARKER_LEN);
        Self { first, count }
    }

    /// The offset of marker `index` in the FPDU as it is sent.
    pub(crate) fn offset(self, index: usize) -> usize {
        self.first + index * MARKER_INTERVAL
    }

    /// Its distance from the length field, which a leading marker comes before.
    pub(crate) fn pointer(self, index: usize) -> usize {
        let leading = if self.first == 0 { MARKER_LEN } else { 0 };
        self.offset(index).saturating_sub(leading)
    }
}
