//! The MPA Request and Reply (RFC 5044 §7.1.1), and the enhanced word (RFC 6581 §9).

use super::{put, u16_at};
use crate::error::Violation;
use crate::limits::MAX_PRIVATE_DATA;

pub(crate) const HEADER_LEN: usize = 20;
const KEY_LEN: usize = 16;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;
/// Reserved in the RFCs. It is siw's `MPA_RR_FLAG_GSO_EXP`.
const LARGE_FPDUS: u8 = 0x08;
/// Reserved too. They offer and accept our extensions, and differ because siw echoes what it gets.
const EXTENSIONS: [u8; 2] = [0x04, 0x02];

/// Who sends a frame: the initiator a Request, the responder a Reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Initiator,
    Responder,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::Initiator => Self::Responder,
            Self::Responder => Self::Initiator,
        }
    }

    fn key(self) -> &'static [u8; KEY_LEN] {
        match self {
            Self::Initiator => b"MPA ID Req Frame",
            Self::Responder => b"MPA ID Rep Frame",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StartupError {
    #[error("it sent \"{}\" where the iWARP start-up frame belongs", .0.escape_ascii())]
    WrongKey(Vec<u8>),
    #[error("it speaks MPA revision {0}, and only 1 and 2 are known")]
    Revision(u8),
    #[error("it announced {0} bytes of private data, and MPA allows {MAX_PRIVATE_DATA}")]
    PrivateDataTooLong(usize),
    #[error("its enhanced start-up frame is too short to hold IRD and ORD")]
    NoEnhancedWord,
    #[error("its start-up frame is not as long as it says")]
    Length,
    #[error(transparent)]
    Sctp(Violation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StartupHeader {
    pub(crate) markers: bool,
    pub(crate) crc: bool,
    pub(crate) reject: bool,
    pub(crate) enhanced: bool,
    /// The sender takes FPDUs that are longer than a TCP segment.
    pub(crate) large_fpdus: bool,
    pub(crate) extensions: bool,
    pub(crate) revision: u8,
    /// The enhanced word counts too.
    pub(crate) private_len: usize,
}

impl StartupHeader {
    /// `None` until the header is whole. A wrong key fails at its first byte, so that a peer of
    /// another protocol is found out however little it sends.
    pub(crate) fn parse(bytes: &[u8], sender: Side) -> Result<Option<Self>, StartupError> {
        let key = &bytes[..bytes.len().min(KEY_LEN)];
        if !sender.key().starts_with(key) {
            return Err(StartupError::WrongKey(key.to_vec()));
        }
        if bytes.len() < HEADER_LEN {
            return Ok(None);
        }
        let (flags, revision, private_len) = (bytes[16], bytes[17], u16_at(bytes, 18).into());
        if !(1..=2).contains(&revision) {
            return Err(StartupError::Revision(revision));
        }
        if private_len > MAX_PRIVATE_DATA {
            return Err(StartupError::PrivateDataTooLong(private_len));
        }
        Ok(Some(Self {
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            reject: flags & REJECT != 0 && sender == Side::Responder,
            enhanced: flags & ENHANCED != 0 && revision >= 2,
            large_fpdus: flags & LARGE_FPDUS != 0,
            extensions: flags & EXTENSIONS[sender as usize] != 0,
            revision,
            private_len,
        }))
    }

    pub(crate) fn emit(&self, sender: Side, out: &mut [u8]) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        put(out, 0, *sender.key());
        out[16] = flag(self.markers, MARKERS)
            | flag(self.crc, CRC)
            | flag(self.reject, REJECT)
            | flag(self.enhanced, ENHANCED)
            | flag(self.large_fpdus, LARGE_FPDUS)
            | flag(self.extensions, EXTENSIONS[sender as usize]);
        out[17] = self.revision;
        put(out, 18, (self.private_len as u16).to_be_bytes());
    }
}

/// A set of ready-to-receive kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RtrKinds {
    pub(crate) send: bool,
    pub(crate) write: bool,
    pub(crate) read: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EnhancedWord {
    pub(crate) peer_to_peer: bool,
    pub(crate) rtr: RtrKinds,
    /// `None` leaves the depth to the programs (RFC 6581 §9.1).
    pub(crate) ird: Option<u16>,
    pub(crate) ord: Option<u16>,
}

impl EnhancedWord {
    pub(crate) const LEN: usize = 4;
    const DEPTH: u16 = 0x3fff;

    pub(crate) fn parse(bytes: &[u8; Self::LEN]) -> Self {
        let (first, second) = (u16_at(bytes, 0), u16_at(bytes, 2));
        let depth = |half: u16| Some(half & Self::DEPTH).filter(|&depth| depth != Self::DEPTH);
        let peer_to_peer = first & 0x8000 != 0;
        let rtr = RtrKinds {
            send: peer_to_peer && first & 0x4000 != 0,
            write: peer_to_peer && second & 0x8000 != 0,
            read: peer_to_peer && second & 0x4000 != 0,
        };
        Self { peer_to_peer, rtr, ird: depth(first), ord: depth(second) }
    }

    pub(crate) fn emit(&self, out: &mut [u8]) {
        let half = |high: bool, low: bool, depth: Option<u16>| {
            u16::from(high) << 15 | u16::from(low) << 14 | depth.unwrap_or(Self::DEPTH)
        };
        put(out, 0, half(self.peer_to_peer, self.rtr.send, self.ird).to_be_bytes());
        put(out, 2, half(self.rtr.write, self.rtr.read, self.ord).to_be_bytes());
    }
}
