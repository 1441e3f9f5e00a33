//! Every duration of the gateway, with its reason.

use std::time::Duration;

/// How long the server's host may leave a SYN unanswered, while the client waits for its Reply.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the server's host may be silent, or take no bytes: `TCP_USER_TIMEOUT`.
pub(crate) const USER_TIMEOUT: Duration = Duration::from_secs(60);
/// It leaves room for three probes.
pub(crate) const KEEPALIVE_INTERVAL: Duration = USER_TIMEOUT.checked_div(4).unwrap();

/// How soon an idle gateway sees that it has to stop.
pub(crate) const STOP_CHECK: Duration = Duration::from_millis(200);
