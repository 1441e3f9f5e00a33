//! What one end brings to a connection.

use std::net::SocketAddr;
use std::time::Duration;

use crate::ReadDepths;
use crate::engine::Settings;
use crate::iwarp::rdmap::Offer;
use crate::iwarp::timing::LAST_CALL;

/// The terms on which to connect, accept or reject.
///
/// Private data as bytes, or `()` for none, converts to one. The call that takes it fails with
/// [`LimitReached`](crate::ErrorKind::LimitReached) if the private data or a read depth is above
/// its [limit](crate::limits). A term for connecting is ignored in accepting, and the reverse.
#[derive(Clone, Debug)]
#[must_use]
pub struct Handshake {
    pub(super) private_data: Vec<u8>,
    pub(super) depths: ReadDepths,
    pub(super) source: Option<SocketAddr>,
    pub(super) retry_refused: Duration,
    pub(super) send_first_after: Option<Duration>,
    pub(super) last_call: Duration,
    pub(super) extensions: bool,
    pub(super) retries_rejections: bool,
    pub(super) traffic_class: u8,
}

impl Default for Handshake {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            depths: ReadDepths { incoming: 64, outgoing: 64 },
            source: None,
            retry_refused: Duration::ZERO,
            send_first_after: None,
            last_call: LAST_CALL,
            extensions: false,
            retries_rejections: false,
            traffic_class: 0,
        }
    }
}

impl Handshake {
    /// No private data, and read depths of 64.
    pub fn new() -> Self {
        Self::default()
    }

    /// Bytes for the peer's program, within the [`limits`](crate::limits). Linux siw takes less
    /// than 252.
    pub fn private_data(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { private_data: bytes.into(), ..self }
    }

    /// The IRD and ORD to offer. At MPA revision 2 the two ends settle on depths that suit both;
    /// at revision 1 the programs have to agree. Linux siw takes up to 128.
    pub fn read_depths(self, incoming: u16, outgoing: u16) -> Self {
        Self { depths: ReadDepths { incoming, outgoing }, ..self }
    }

    /// The local address to connect from. Port 0 picks a free one. SCTP always picks its own,
    /// since its connections to a peer share one.
    pub fn source(self, address: SocketAddr) -> Self {
        Self { source: Some(address), ..self }
    }

    /// For how long to try again while nothing listens at the address. Each try has the
    /// endpoint's whole timeout. Default: the first refusal is final.
    pub fn retry_refused(self, retry_refused: Duration) -> Self {
        Self { retry_refused, ..self }
    }

    /// When accepting a peer that shows the signs of Linux siw: sends posted work after this long, even if
    /// the peer has sent nothing. RFC 5044 §7.1.2 forbids that, but siw does it, so its programs
    /// may wait for the accepting end to speak. Default: never.
    pub fn send_first_after(self, wait: Duration) -> Self {
        Self { send_first_after: Some(wait), ..self }
    }

    /// How long the news that the peer has closed waits for its Sends to find receives, within
    /// [`receive_wait`](crate::EndpointBuilder::receive_wait). Receives that are posted later still
    /// get those Sends, until this end disconnects. Default: half a second.
    pub fn last_call(self, last_call: Duration) -> Self {
        Self { last_call, ..self }
    }

    pub(super) fn into_offer(self, settings: &Settings) -> Offer {
        let Self { private_data, depths, extensions, .. } = self;
        Offer {
            private_data,
            depths,
            extensions,
            enhanced: settings.enhanced,
            peer_to_peer: settings.peer_to_peer,
        }
    }
}

impl From<()> for Handshake {
    fn from((): ()) -> Self {
        Self::new()
    }
}

impl From<&[u8]> for Handshake {
    fn from(bytes: &[u8]) -> Self {
        Self::new().private_data(bytes)
    }
}

impl From<Vec<u8>> for Handshake {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new().private_data(bytes)
    }
}

impl<const N: usize> From<[u8; N]> for Handshake {
    fn from(bytes: [u8; N]) -> Self {
        Self::new().private_data(bytes)
    }
}

impl<const N: usize> From<&[u8; N]> for Handshake {
    fn from(bytes: &[u8; N]) -> Self {
        Self::new().private_data(bytes)
    }
}
