//! What a sender remembers of the losses that it is repairing.

use std::time::Duration;

use placewire_sys::Time;

use crate::tcp::congestion::Congestion;

/// The repair of one window's losses.
#[derive(Clone, Copy)]
pub(super) struct Episode {
    pub until: u64,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The congestion window was reduced, and stays as it is meanwhile.
    Congestion,
    /// Nothing shows congestion yet.
    Damage,
    Timeout,
    SmallerPath,
}

/// What it takes to go back on a reduction.
pub(super) struct Undo {
    pub congestion: Congestion,
    /// The timestamp of the first retransmission, until an echo has been compared with it.
    pub stamp: Option<u32>,
    /// Retransmitted bytes that have not been reported as duplicates.
    pub resent: u64,
    pub timed_out: bool,
}

pub(super) struct Probe {
    pub end: u64,
    pub stamp: u32,
    pub lone: bool,
}

pub(super) struct Recovery {
    pub max_wait: Duration,
    pub episode: Option<Episode>,
    pub undo: Option<Undo>,
    pub probe: Option<Probe>,
    /// Whether a probe has gone since anything was last delivered.
    pub probed: bool,
    /// Whether the peer has been asked for its ACK since then.
    pub hurried: bool,
    /// It holds no ACK back for long, so asking for one would only add to its load.
    pub peer_is_prompt: bool,
    /// The next segment goes whatever the congestion window, or however small the peer's.
    pub urgent: bool,
    pub timer_start: Time,
    pub expiries: u32,
    pub reordering_over: Time,
    pub duplicates: usize,
}

impl Recovery {
    pub(super) fn new(max_wait: Duration) -> Self {
        Self {
            max_wait,
            episode: None,
            undo: None,
            probe: None,
            probed: false,
            hurried: false,
            peer_is_prompt: false,
            urgent: false,
            timer_start: Time::NEVER,
            expiries: 0,
            reordering_over: Time::NEVER,
            duplicates: 0,
        }
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.urgent
    }

    pub(super) fn is_calm(&self) -> bool {
        self.episode.is_none() && !self.urgent
    }

    /// Takes no loss before `until` for congestion.
    pub(super) fn excuse_losses(&mut self, until: u64) {
        self.episode.get_or_insert(Episode { until, cause: Cause::SmallerPath });
    }

    #[inline]
    pub(super) fn sent(&mut self, now: Time, resent: u64, first_in_flight: bool) {
        self.urgent = false;
        if first_in_flight {
            (self.timer_start, self.expiries) = (now, 0);
        }
        if let Some(undo) = &mut self.undo {
            undo.resent += resent;
        }
    }
}
