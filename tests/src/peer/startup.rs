//! MPA Request and Reply frames (RFC 5044 §7.1.1, RFC 6581 §6 and §9).

use std::io::{self, Read};

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;
const PEER_TO_PEER: u32 = 0x8000_0000;

/// A kind of ready-to-receive message, as its bit in the enhanced word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rtr {
    /// Flag B.
    Send = 0x4000_0000,
    /// Flag C.
    Write = 0x8000,
    /// Flag D.
    Read = 0x4000,
}

impl Rtr {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Send, Self::Write, Self::Read];
}

/// A Request or a Reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Startup {
    /// The 16 characters that open it.
    pub key: String,
    /// M, C, R, S and the reserved bits.
    pub flags: u8,
    /// The revision.
    pub revision: u8,
    /// The enhanced word of RFC 6581.
    pub word: Option<u32>,
    /// The private data after that word.
    pub data: Vec<u8>,
}

impl Startup {
    /// A revision 1 Request with no flag.
    pub fn request() -> Self {
        Self { key: "MPA ID Req Frame".into(), flags: 0, revision: 1, word: None, data: Vec::new() }
    }

    /// A revision 1 Reply with no flag.
    pub fn reply() -> Self {
        Self { key: "MPA ID Rep Frame".into(), ..Self::request() }
    }

    /// Sets these bits of the flags.
    pub fn with_flags(self, flags: u8) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Sets C.
    pub fn crc(self) -> Self {
        self.with_flags(CRC)
    }

    /// Sets M: asks the other end to send markers.
    pub fn markers(self) -> Self {
        self.with_flags(MARKERS)
    }

    /// Sets R.
    pub fn reject(self) -> Self {
        self.with_flags(REJECT)
    }

    /// Sets the revision alone.
    pub fn with_revision(self, revision: u8) -> Self {
        Self { revision, ..self }
    }

    /// Sets S, revision 2 and the sender's own IRD and ORD.
    pub fn enhanced(self, ird: u16, ord: u16) -> Self {
        let word = Some(u32::from(ird) << 16 | u32::from(ord));
        Self { revision: 2, word, ..self.with_flags(ENHANCED) }
    }

    /// Sets A, and the flags of these kinds.
    pub fn peer_to_peer(self, kinds: &[Rtr]) -> Self {
        let word = self.word.expect("an enhanced frame") | PEER_TO_PEER;
        Self { word: Some(kinds.iter().fold(word, |word, &kind| word | kind as u32)), ..self }
    }

    /// Sets the private data.
    pub fn private_data(self, data: &[u8]) -> Self {
        Self { data: data.to_vec(), ..self }
    }

    /// Whether C is set.
    pub fn wants_crc(&self) -> bool {
        self.flags & CRC != 0
    }

    /// Whether M is set.
    pub fn wants_markers(&self) -> bool {
        self.flags & MARKERS != 0
    }

    /// Whether R is set.
    pub fn is_reject(&self) -> bool {
        self.flags & REJECT != 0
    }

    /// Whether A is set.
    pub fn is_peer_to_peer(&self) -> bool {
        self.word.is_some_and(|word| word & PEER_TO_PEER != 0)
    }

    /// The kinds that B, C and D flag.
    pub fn rtr_kinds(&self) -> Vec<Rtr> {
        Rtr::ALL.into_iter().filter(|&kind| self.word.unwrap_or(0) & kind as u32 != 0).collect()
    }

    /// IRD and ORD, if it is enhanced.
    pub fn ird_and_ord(&self) -> Option<(u16, u16)> {
        self.word.map(|word| ((word >> 16) as u16 & 0x3fff, word as u16 & 0x3fff))
    }

    /// Its bytes.
    pub fn bytes(&self) -> Vec<u8> {
        let mut private = self.word.map_or(Vec::new(), |word| word.to_be_bytes().to_vec());
        private.extend(&self.data);
        let length = (private.len() as u16).to_be_bytes();
        [self.key.as_bytes(), &[self.flags, self.revision], &length, &private].concat()
    }

    pub(super) fn read(stream: &mut impl Read) -> io::Result<Self> {
        let mut head = [0; 20];
        stream.read_exact(&mut head)?;
        let [ref key @ .., flags, revision, high, low] = head;
        let mut data = vec![0; u16::from_be_bytes([high, low]).into()];
        assert!(data.len() <= 512, "{} bytes of private data after {head:02x?}", data.len());
        stream.read_exact(&mut data)?;
        let word = (revision >= 2 && flags & ENHANCED != 0).then(|| {
            assert!(data.len() >= 4, "S is set, but the enhanced word is missing");
            data.drain(..4).fold(0, |word, byte| word << 8 | u32::from(byte))
        });
        Ok(Self { key: String::from_utf8_lossy(key).into(), flags, revision, word, data })
    }
}
