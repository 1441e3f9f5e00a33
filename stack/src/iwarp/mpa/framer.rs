//! Makes FPDUs of segments (RFC 5044 §4, §5).

use crate::iwarp::lower::Framing;
use crate::iwarp::wire::fpdu::{self, CRC_LEN, LENGTH_LEN, MARKER_INTERVAL, MARKER_LEN, Markers};
use crate::iwarp::wire::put;
use crate::memory::sums::RunningCrc;

#[derive(Default)]
pub(super) struct Framer {
    /// Bytes sent since the place of the last marker.
    position: usize,
}

impl Framer {
    /// The length of the next FPDU, if its segment has `len` bytes.
    #[inline]
    pub(super) fn wire_len(&self, framing: Framing, len: usize) -> usize {
        let unmarked = fpdu::unmarked_len(len);
        if !framing.sends_markers {
            return unmarked;
        }
        unmarked + MARKER_LEN * Markers::new(self.position, unmarked).count
    }

    /// Builds the next FPDU in `out`, which is [`Framer::wire_len`] long.
    #[inline]
    pub(super) fn frame<E>(
        &mut self,
        framing: Framing,
        out: &mut [u8],
        len: usize,
        fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>,
    ) -> Result<(), E> {
        let unmarked = fpdu::unmarked_len(len);
        // The pad lies within the word before the CRC.
        put(out, unmarked - CRC_LEN - 4, [0; 4]);
        put(out, 0, (len as u16).to_be_bytes());
        let mut crc = RunningCrc::new(if framing.crc && !framing.sends_markers { len } else { 0 });
        crc.add(&out[..LENGTH_LEN]);
        fill(&mut out[LENGTH_LEN..LENGTH_LEN + len], &mut crc)?;
        if framing.sends_markers {
            insert_markers(out, Markers::new(self.position, unmarked));
            self.position = (self.position + out.len()) % MARKER_INTERVAL;
        }
        let covered = out.len() - CRC_LEN;
        let crc =
            if framing.crc { crc.finish(&out[..covered]).to_le_bytes() } else { [0; CRC_LEN] };
        put(out, covered, crc);
        Ok(())
    }
}

/// Spreads the unmarked FPDU at the start of `out` over all of it, from the back.
fn insert_markers(out: &mut [u8], markers: Markers) {
    let mut end = out.len();
    for index in (0..markers.count).rev() {
        let at = markers.offset(index);
        let shift = MARKER_LEN * (index + 1);
        out.copy_within(at + MARKER_LEN - shift..end - shift, at + MARKER_LEN);
        put(out, at, (markers.pointer(index) as u32).to_be_bytes());
        end = at;
    }
}
