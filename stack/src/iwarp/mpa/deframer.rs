//! Finds the segments in a stream of FPDUs, however it is cut (RFC 5044 §6).

use crate::iwarp::lower::{Framing, Input, Verdict};
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::fpdu::{self, CRC_LEN, LENGTH_LEN, MARKER_INTERVAL, MARKER_LEN, Markers};
use crate::iwarp::wire::u16_at;
use crate::memory::pool::{ByteQueue, Pool};

#[derive(Default)]
pub(super) struct Deframer {
    /// An FPDU that came in pieces or has markers. All others are read where they lie.
    stage: ByteQueue,
    /// The staged FPDU is whole, checked and free of markers.
    checked: bool,
    /// Bytes before the staged FPDU since the place of the last marker.
    position: usize,
}

impl Deframer {
    pub(super) fn is_between_frames(&self) -> bool {
        self.stage.len() == 0
    }

    /// Offers the segments that `bytes` completes. Returns how many bytes it used, which is all
    /// of them unless it also returns a reason to stop.
    #[inline]
    pub(super) fn deframe(
        &mut self,
        framing: Framing,
        (bytes, has_checked_crc): (&[u8], bool),
        pool: &mut Pool,
        on_segment: &mut impl FnMut(&[u8]) -> Verdict,
    ) -> (usize, Option<Input>) {
        let mut rest = bytes;
        let stop = loop {
            if let Some(fpdu) = self.whole_fpdu(framing, rest) {
                if !(has_checked_crc && fpdu.len() == bytes.len() || crc_passes(framing, fpdu)) {
                    break Some(Input::Corrupt(Code::CRC));
                }
                if on_segment(segment_of(fpdu)) == Verdict::Held {
                    break Some(Input::Held);
                }
                rest = &rest[fpdu.len()..];
                continue;
            }
            if !self.checked {
                if rest.is_empty() || !self.gather(framing, &mut rest, pool) {
                    break None;
                }
                if let Err(code) = self.check_stage(framing) {
                    break Some(Input::Corrupt(code));
                }
            }
            if on_segment(segment_of(self.stage.waiting())) == Verdict::Held {
                break Some(Input::Held);
            }
            self.stage.consume(self.stage.len());
            self.stage.shrink(pool);
            self.checked = false;
        };
        (bytes.len() - rest.len(), stop)
    }

    #[inline]
    fn whole_fpdu<'a>(&self, framing: Framing, bytes: &'a [u8]) -> Option<&'a [u8]> {
        if framing.receives_markers || self.stage.len() > 0 || bytes.len() < LENGTH_LEN {
            return None;
        }
        bytes.get(..fpdu::unmarked_len(u16_at(bytes, 0).into()))
    }

    /// Moves bytes to the stage. True once it holds a whole FPDU.
    #[inline(always)]
    fn gather(&mut self, framing: Framing, rest: &mut &[u8], pool: &mut Pool) -> bool {
        loop {
            let missing = self.known_len(framing) - self.stage.len();
            if missing == 0 || rest.is_empty() {
                return missing == 0;
            }
            let (taken, left) = rest.split_at(missing.min(rest.len()));
            self.stage.room(missing, pool)[..taken.len()].copy_from_slice(taken);
            self.stage.commit(taken.len());
            *rest = left;
        }
    }

    /// The length of the staged FPDU, or of as much as it takes to learn that.
    fn known_len(&mut self, framing: Framing) -> usize {
        match self.staged_unmarked_len(framing) {
            Err(needed) => needed,
            Ok(len) if framing.receives_markers => {
                len + MARKER_LEN * Markers::new(self.position, len).count
            }
            Ok(len) => len,
        }
    }

    fn staged_unmarked_len(&mut self, framing: Framing) -> Result<usize, usize> {
        let at = if framing.receives_markers && self.position == 0 { MARKER_LEN } else { 0 };
        let field = self.stage.waiting().get(at..at + LENGTH_LEN).ok_or(at + LENGTH_LEN)?;
        Ok(fpdu::unmarked_len(u16_at(field, 0).into()))
    }

    fn check_stage(&mut self, framing: Framing) -> Result<(), Code> {
        if !crc_passes(framing, self.stage.waiting()) {
            return Err(Code::CRC);
        }
        if let (true, Ok(len)) = (framing.receives_markers, self.staged_unmarked_len(framing)) {
            let markers = Markers::new(self.position, len);
            strip_markers(self.stage.waiting(), markers)?;
            self.position = (self.position + self.stage.len()) % MARKER_INTERVAL;
        }
        self.checked = true;
        Ok(())
    }
}

#[inline]
fn crc_passes(framing: Framing, fpdu: &[u8]) -> bool {
    let (covered, crc) = fpdu.split_at(fpdu.len() - CRC_LEN);
    !framing.crc || fpdu::crc(covered) == crc
}

#[inline]
fn segment_of(fpdu: &[u8]) -> &[u8] {
    &fpdu[LENGTH_LEN..LENGTH_LEN + usize::from(u16_at(fpdu, 0))]
}

/// Closes the FPDU up towards its start.
fn strip_markers(fpdu: &mut [u8], markers: Markers) -> Result<(), Code> {
    for index in 0..markers.count {
        let at = markers.offset(index);
        // The reserved half and the two low bits mean nothing (RFC 5044 §4.2, erratum 1427).
        if u16_at(fpdu, at + 2) & !3 != markers.pointer(index) as u16 {
            return Err(Code::MARKER);
        }
        let end = markers.offset(index + 1).min(fpdu.len());
        fpdu.copy_within(at + MARKER_LEN..end, at - MARKER_LEN * index);
    }
    Ok(())
}
