//! Every fixed duration of the transports. The others follow the timeout.

use std::time::Duration;

/// While only bypasses carry traffic, the kernel's descriptors are looked at this often, so that
/// a poll makes no system call.
pub(super) const KERNEL_CHECK: Duration = Duration::from_millis(1);
/// A port without a descriptor is looked at after naps that grow with its silence, within these.
pub(super) const PORT_NAP: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(4)];
/// The kernel drops its report of an ACK while the receive buffer is full. So the sockets that wait
/// for one are also looked at after pauses that double between these lengths.
pub(super) const ACK_CHECK: [Duration; 2] = [KERNEL_CHECK, Duration::from_millis(100)];
/// What each of them adds to the pause, since each costs a system call.
pub(super) const ACK_CHECK_EACH: Duration = Duration::from_micros(10);
/// How soon to accept again after the process ran out of descriptors or memory.
pub(super) const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How soon to try again to open a pipe that has no reader, or to send on a full SCTP socket.
/// Waiting for that to become writable would wake a sleeper at every acknowledgement.
pub(super) const RETRY: Duration = Duration::from_millis(2);
/// How long a new MPTCP connection gets to make its other paths, which takes a few round trips.
pub(super) const JOINING: Duration = Duration::from_secs(1);
/// Among many rings, one that has been idle for this long, or up to twice that, is no longer polled.
pub(super) const RING_IDLE: Duration = Duration::from_millis(1);
/// One that has been idle for this long, or up to twice that, gives its pages back.
pub(super) const RING_PAGES_IDLE: Duration = Duration::from_millis(500);
/// How long a refusal waits for the peer's port mapper. A host without one mostly says so at once.
pub(super) const PORT_QUERY_WAIT: Duration = Duration::from_millis(200);
