//! Every fixed duration of the memory layer.

use std::time::Duration;

/// How long pages that were just loaded count as resident, whatever the kernel says. So a sender gets on
/// even where the kernel does not tell, or evicts them at once.
pub(super) const JUST_LOADED: Duration = Duration::from_secs(1);
