//! When a socket is left unread for the sake of a session that has fallen behind.
//!
//! Reading faster than a busy program takes its messages would only fill an inbox. But all that
//! shares the socket waits too. A session that takes nothing is never waited for.

use placewire_sys::Time;

use crate::iwarp::timing::SHARED_SOCKET_PAUSE;

/// For how many rounds in a row a socket is left unread.
const MAX_ROUNDS: u32 = 64;

#[derive(Default)]
pub(crate) struct Pause {
    /// Since the last round, a session has worked off some of a large backlog.
    pub(crate) is_wanted: bool,
    rounds: u32,
    read_at: Time,
}

impl Pause {
    /// Whether this round leaves the socket unread. `is_alone` tells if it serves just one session.
    pub(crate) fn holds(&mut self, now: Time, is_alone: impl FnOnce() -> bool) -> bool {
        let holds = std::mem::take(&mut self.is_wanted)
            && self.rounds < MAX_ROUNDS
            && (now < self.read_at + SHARED_SOCKET_PAUSE || is_alone());
        (self.rounds, self.read_at) =
            if holds { (self.rounds + 1, self.read_at) } else { (0, now) };
        holds
    }
}
