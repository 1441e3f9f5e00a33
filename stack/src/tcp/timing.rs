//! Every fixed duration of our TCP. The others follow the round trip or the timeout.

use std::time::Duration;

/// The retransmission timeout before any round trip has been measured. It also paces SYNs.
pub(super) const INITIAL_RTO: Duration = Duration::from_millis(100);
/// A peer that is not scheduled for a moment must not look like a loss.
pub(super) const MIN_RTO: Duration = Duration::from_millis(1);
/// No timer backs off beyond this.
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// How long Linux sends bytes again before it gives up, with the default `tcp_retries2`.
pub(super) const LINUX_TIMEOUT: Duration = Duration::from_secs(924);
/// Long enough to answer a repeated FIN. Timestamps and fresh sequence numbers guard a successor.
pub(super) const TIME_WAIT: Duration = MAX_BACKOFF;

/// How long an ACK waits for a reply to carry it. It is about a round trip on the fastest links,
/// so a wrong guess costs the sender no more than that.
pub(super) const REPLY_DELAY: Duration = Duration::from_micros(10);
/// How long the ACK of two full segments or more waits for the next.
pub(super) const BULK_DELAY: Duration = Duration::from_micros(25);
/// How long the ACK of less waits, unless it was pushed.
pub(super) const LONE_DELAY: Duration = Duration::from_micros(200);
/// The longest that a peer is taken to delay an ACK, which is Linux's limit.
pub(super) const MAX_PEER_DELAY: Duration = Duration::from_millis(200);
/// The least time between challenge ACKs (RFC 5961 §7).
pub(super) const CHALLENGE_INTERVAL: Duration = INITIAL_RTO;

/// Pacing lets go at least what leaves in this time, since no sleeper wakes more precisely.
pub(super) const LEAST_BURST: Duration = Duration::from_micros(25);
/// A path with a longer round trip leaves the data centre, where DCTCP does not belong (RFC 8257 §5).
pub(super) const DATA_CENTRE_RTT: Duration = Duration::from_millis(1);

/// After this long without payload, a flow frees its buffers.
pub(super) const IDLE: Duration = INITIAL_RTO;
/// The first wait for a full port, which doubles up to the second while it takes nothing.
pub(super) const PORT_WAIT: [Duration; 2] = [Duration::from_micros(10), Duration::from_millis(10)];
/// How often a path in use is asked for again, which keeps the kernel's neighbour entry fresh.
pub(super) const PATH_REFRESH: Duration = Duration::from_secs(1);
/// How long what was learnt of a path's MTU holds (RFC 1191 §6.3, RFC 4821 §7.3).
pub(super) const PATH_MTU_LIFETIME: Duration = Duration::from_secs(600);
/// A SYN cookie is good for one or two of these, which covers a client's retries.
pub(super) const COOKIE_PERIOD: Duration = Duration::from_secs(8);
