//! Every duration of the program, with its reason.

use std::time::Duration;

/// The longest that a loop sleeps between two looks at the flag that a signal sets.
pub const STOP_CHECK: Duration = Duration::from_millis(100);

/// A listener sleeps on one queue only, so while it has clients it looks at the others this often.
pub const LISTENER_SLEEP: Duration = Duration::from_millis(10);

/// While `perf` tests run, their listener leaves them this often, for new clients and questions.
pub const CONTROL_CHECK: Duration = Duration::from_millis(1);
/// After this long with no traffic, that listener stops spinning.
pub const LONGEST_SPIN: Duration = Duration::from_millis(100);
/// A `perf` client may be silent for the timeout and this much more, since it may be filling its
/// memory.
pub const SETUP_GRACE: Duration = Duration::from_secs(20);
/// A `perf` client asks at least this often, since its listener may have a shorter timeout.
pub const LONGEST_KEEPALIVE: Duration = Duration::from_secs(1);
/// Enough for slow start, however long the test is.
pub const LONGEST_WARM_UP: Duration = Duration::from_millis(200);
/// How long an interrupted test waits for what is in flight.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Each test of `demo`, so that all are over in a few seconds.
pub const DEMO_TEST: Duration = Duration::from_millis(300);
/// `demo` has no `--timeout`, and this is ample for a peer in the same process.
pub const DEMO_TIMEOUT: Duration = Duration::from_secs(10);

/// How long `nfs` tries each address of its server's name, which is enough for one lost SYN.
pub const SERVER_PROBE: Duration = Duration::from_secs(2);

/// How long `stat` waits for a process, which may be stopped.
pub const STAT_TIMEOUT: Duration = Duration::from_secs(3);

/// How often the progress line is drawn: enough to look alive, and too seldom to show in a
/// percentile if it takes a measuring thread's core.
pub const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
