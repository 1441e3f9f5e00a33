//! The private data with which both ends tell their sizes (RFC 8797 §4).

use crate::limits::INLINE;

const FORMAT_AND_VERSION: [u8; 5] = [0xf6, 0xab, 0x0e, 0x18, 1];
const REMOTE_INVALIDATION: u8 = 1;
const SIZE_UNIT: usize = 1024;

/// What a client takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PeerSettings {
    /// The longest Send that may go to it.
    pub(crate) inline: usize,
    pub(crate) remote_invalidation: bool,
}

impl PeerSettings {
    /// The message may lie at any offset, or be missing (RFC 8797 §5).
    pub(crate) fn from_private_data(bytes: &[u8]) -> Self {
        let message = bytes.windows(8).find(|window| window.starts_with(&FORMAT_AND_VERSION));
        let (flags, receive_size) = message.map_or((0, 0), |message| (message[5], message[7]));
        Self {
            inline: INLINE.min((usize::from(receive_size) + 1) * SIZE_UNIT),
            remote_invalidation: flags & REMOTE_INVALIDATION != 0,
        }
    }
}

pub(crate) fn our_private_data() -> Vec<u8> {
    let size = (INLINE / SIZE_UNIT - 1) as u8;
    [&FORMAT_AND_VERSION[..], &[REMOTE_INVALIDATION, size, size]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_found_at_any_offset_or_default() {
        let peer = |bytes: &[u8]| {
            let peer = PeerSettings::from_private_data(bytes);
            (peer.inline, peer.remote_invalidation)
        };
        assert_eq!(peer(&[9, 0xf6, 0xab, 0x0e, 0x18, 1, 0x01, 3, 1, 9]), (2048, true));
        assert_eq!(peer(&[0xf6, 0xab, 0x0e, 0x18, 1, 0xfe, 0, 255]), (4096, false));
        assert_eq!(peer(&[0xf6, 0xab, 0x0e, 0x18, 2, 1, 3, 3]), (1024, false));
        assert_eq!(peer(&[0xf6, 0xab, 0x0e, 0x18, 1, 1, 3]), (1024, false));
        assert_eq!(peer(&[]), (1024, false));
    }
}
