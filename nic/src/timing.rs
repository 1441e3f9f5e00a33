//! Every duration of the ports and of the host's tables.
#![cfg_attr(not(all(feature = "xdp", feature = "dpdk")), allow(dead_code))]

use std::time::Duration;

/// For an XDP program to go. An owner that was just killed keeps it until its memory is freed.
pub const XDP_DETACH_TIMEOUT: Duration = Duration::from_millis(100);

/// For a closed socket's queue and locked memory, which the kernel frees in the background.
pub const XDP_UNBIND_TIMEOUT: Duration = Duration::from_secs(3);

/// For a link that was started or reset. An adapter may take several seconds to agree on a speed.
pub const LINK_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// Between two looks at any of those, or at a memif link that is down. None has an event to wait
/// for, and the quickest takes a few milliseconds.
pub const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A device that has sent nothing for this long is treated as down. A working one empties its ring
/// far sooner.
pub const TX_TIMEOUT: Duration = Duration::from_secs(1);

/// `SO_BUSY_POLL`. No call of ours blocks, so any value but zero just turns it on.
pub const BUSY_POLL: Duration = Duration::from_micros(20);

/// Before a neighbour or the kernel is asked again after a failure: `RETRANS_TIMER` of RFC 4861 §10.
pub const RETRANS_TIME: Duration = Duration::from_secs(1);

/// How long a route or a neighbour is trusted. Some changes, such as an ICMP redirect, come
/// unannounced.
pub const CACHE_LIFETIME: Duration = Duration::from_secs(10);
