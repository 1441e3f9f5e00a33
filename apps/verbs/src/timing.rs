//! Every duration of the library, with its reason.

use std::time::Duration;

/// Programs count on a sender waiting for ever for a receive, as with an `rnr_retry` of 7.
pub const RECEIVE_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a refused connection is tried again. perftest and qperf tell their peer to connect just
/// before they listen. An adapter's slower start-up hides that.
pub const RETRY_REFUSED: Duration = Duration::from_secs(2);

/// siw sends no ready-to-receive, yet the server of `ib_write_lat` writes first. siw resets if
/// bytes come before it has read our Reply, which this leaves it ample time for.
pub const SEND_FIRST_AFTER: Duration = Duration::from_secs(1);

/// The longest that a disconnection waits behind completions, for programs that wait for the event
/// and do not poll.
pub const DISCONNECT_DELAY: Duration = Duration::from_secs(1);
/// Polling raises no event, so this is how late a program that does poll learns of the close.
pub const DISCONNECT_CHECK: Duration = Duration::from_millis(2);

/// Without rdma_cm, it stands in for an adapter's retries: how long a posted send waits for a peer
/// that has not named us in turn, and a completion queue stays empty before it tells of a peer that
/// has left.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);
/// Posting and polling read no clock, so the event thread samples them.
pub const PEER_CHECK: Duration = PEER_TIMEOUT.checked_div(20).unwrap();

/// If the event thread cannot get its locks in this time, the exiting thread holds one.
pub const EXIT_LOCK_TIMEOUT: Duration = Duration::from_secs(3);

/// Nothing tells when the program's last thread ends, so the process outlives it by up to this.
pub const LAST_THREAD_CHECK: Duration = Duration::from_millis(50);

/// How long an unmapping sleeps for a copy that spinning did not outlast: about a megabyte's worth.
pub const COPY_CHECK: Duration = Duration::from_micros(100);

/// How long a datagram waits for a receive, and a sender for room. An adapter would drop it at once,
/// but here a receiver that keeps up may have been off its core.
pub const DATAGRAM_WAIT: Duration = Duration::from_millis(200);
/// How long the end of a queue pair waits for its datagrams to leave.
pub const DATAGRAM_DRAIN: Duration = Duration::from_secs(1);

/// Nothing tells of the end of the search for a neighbour, or of a late completion that falls due.
pub const SHORT_CHECK: Duration = Duration::from_millis(1);
/// What librdmacm gives the search for a neighbour where the program names no time.
pub const RESOLVE_TIMEOUT: Duration = Duration::from_secs(2);

/// The wait that a `min_rnr_timer` stands for: 10 µs times 1, 2, 3, 4, 6, 8, 12 and so on.
pub fn rnr_timer(code: u8) -> Duration {
    let code = if code.is_multiple_of(32) { 32 } else { code % 32 };
    let tens = if code == 1 { 1 } else { (2 + u64::from(code % 2)) << (code / 2 - 1) };
    Duration::from_micros(10 * tens)
}
