//! Every fixed duration of the iWARP layers. The others follow the timeout.

use std::time::Duration;

/// The pause after a refused connection, which doubles from the first length to the second.
pub(super) const REDIAL_PAUSE: [Duration; 2] =
    [Duration::from_millis(2), Duration::from_millis(200)];
/// How long the news of a close waits for a Send to find a receive.
pub(crate) const LAST_CALL: Duration = Duration::from_millis(500);
/// How long a datagram that has begun may take, which is enough for TCP to send its rest twice more.
pub(super) const HALF_A_DATAGRAM: Duration = Duration::from_secs(1);
/// How often a connection looks whether the pages of a file that it is to send have been loaded. It is
/// about one read of an SSD.
pub(super) const PAGE_CHECK: Duration = Duration::from_micros(100);
/// How long an SCTP socket that others need is left unread for the sake of one session.
pub(super) const SHARED_SOCKET_PAUSE: Duration = Duration::from_millis(1);

/// Linux siw can leave the first FPDU unread until more data comes. While it is silent, it gets an
/// empty Write after each of these.
pub(super) const SIW_SILENCES: [Duration; 5] = [
    Duration::from_millis(20),
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(5),
];
/// A FIN that reaches siw while it is still returning from the call that sent a message makes it
/// fail that work, although the message arrived whole. Nothing on the wire tells when it has
/// returned, and many programs allow no Read to ask with. So our FIN waits this long.
pub(super) const SIW_FIN_DELAY: Duration = Duration::from_millis(100);

/// A wait that never ends, and still has a deadline to set timers by.
#[cfg(feature = "tokio")]
pub(super) const NO_LIMIT: Duration = Duration::from_secs(1 << 30);
