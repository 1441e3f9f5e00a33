//! FPDUs: length, pad, CRC and markers (RFC 5044 §4).

use std::io::{self, Read};

const MARKER_INTERVAL: usize = 512;

/// The CRC of RFC 3720 §12.1, a bit at a time in the table and a byte at a time here.
pub fn crc32c(bytes: &[u8]) -> u32 {
    const TABLE: [u32; 256] = {
        let mut table = [0; 256];
        let mut step = 0;
        while step < 256 * 8 {
            let crc = if step % 8 == 0 { step as u32 / 8 } else { table[step / 8] };
            table[step / 8] = (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
            step += 1;
        }
        table
    };
    !bytes.iter().fold(!0, |crc: u32, &byte| (crc >> 8) ^ TABLE[usize::from(crc as u8 ^ byte)])
}

/// One direction of an MPA stream.
#[derive(Clone, Debug, Default)]
pub struct Framing {
    /// Whether the CRC counts.
    pub crc: bool,
    /// Whether the stream carries markers.
    pub markers: bool,
    /// Bytes since the end of the start-up frame.
    pub offset: usize,
}

impl Framing {
    /// The next FPDU of the stream, holding `ulpdu`.
    pub fn frame(&mut self, ulpdu: &[u8]) -> Vec<u8> {
        let mut plain = u16::try_from(ulpdu.len()).expect("a ULPDU's size").to_be_bytes().to_vec();
        plain.extend(ulpdu);
        plain.resize(plain.len().next_multiple_of(4) + 4, 0);

        let length_field = if self.marker_due(0) { 4 } else { 0 };
        let mut wire = Vec::with_capacity(plain.len());
        for word in plain.chunks(4) {
            if self.marker_due(wire.len()) {
                wire.extend((wire.len().saturating_sub(length_field) as u32).to_be_bytes());
            }
            wire.extend(word);
        }
        if self.crc {
            Self::seal(&mut wire);
        }
        self.offset += wire.len();
        wire
    }

    /// Gives an FPDU the CRC that fits its other bytes.
    pub fn seal(fpdu: &mut [u8]) {
        let (covered, crc) = fpdu.split_at_mut(fpdu.len() - 4);
        crc.copy_from_slice(&crc32c(covered).to_le_bytes());
    }

    /// Reads the next FPDU and returns its ULPDU, or `None` if the stream ends before it.
    ///
    /// Panics unless the FPDU is exactly what [`Self::frame`] makes of that ULPDU.
    pub fn deframe(&mut self, stream: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
        let mut first = [0];
        if stream.read(&mut first)? == 0 {
            return Ok(None);
        }
        let mut stream = first.chain(stream);
        let (mut wire, mut plain, mut length) = (Vec::new(), Vec::new(), 0_usize);
        while plain.len() < (2 + length).next_multiple_of(4) + 4 {
            let mut word = [0; 4];
            stream.read_exact(&mut word)?;
            if !self.marker_due(wire.len()) {
                plain.extend(word);
                length = u16::from_be_bytes([plain[0], plain[1]]).into();
            }
            wire.extend(word);
        }
        let (start, ulpdu) = (self.offset, &plain[2..2 + length]);
        let right = self.frame(ulpdu);
        let checked = if self.crc { wire.len() } else { wire.len() - 4 };
        if let Some(at) = (0..checked).find(|&at| wire[at] != right[at]) {
            let (found, due, size) = (wire[at], right[at], wire.len());
            panic!("byte {at} of {size} in the FPDU at {start} is {found:02x}, not {due:02x}");
        }
        Ok(Some(ulpdu.to_vec()))
    }

    fn marker_due(&self, within_fpdu: usize) -> bool {
        self.markers && (self.offset + within_fpdu).is_multiple_of(MARKER_INTERVAL)
    }
}
