//! The engine: joins connections to transports, and runs them to completion on one thread.

mod json;
mod links;
mod listeners;
mod pairs;
mod plain;
mod spin;
mod stat;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use placewire_sys::Time;
use placewire_sys::inspect::Answerer;
use slab::Slab;

use self::links::Link;
pub(crate) use self::links::LinkId;
use self::listeners::Listening;
pub(crate) use self::listeners::Service;
use self::pairs::Pair;
pub(crate) use self::pairs::PairPlan;
use self::spin::Spin;
use crate::iwarp::mpa::MpaSettings;
use crate::iwarp::rdmap::Timeouts;
use crate::memory::RegionTable;
use crate::net::{Network, Signal};
use crate::queues::Resources;
use crate::{Counters, Error, ErrorKind, Result};

/// How many postings in a row each go to the wire at once. Those that follow with no poll in
/// between are a burst, and wait for the next poll so that they share segments.
const EAGER_POSTS: u32 = 4;

/// How long the end of a burst waits for a poll before the background thread sends it.
const BURST_WAIT: Duration = Duration::from_micros(50);

const POLLS_PER_CLOCK_READING: u32 = 4;

/// How often a wait for the peer's last acknowledgement looks for it.
const DRAIN_CHECK: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mpa: MpaSettings,
    pub(crate) enhanced: bool,
    pub(crate) peer_to_peer: bool,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_connections: usize,
    pub(crate) backlog: usize,
    pub(crate) background: bool,
}

pub(crate) enum Clock {
    Real(Instant),
    #[cfg(feature = "internals")]
    Virtual(Box<dyn Fn() -> Time + Send>),
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) resources: Resources,
    pub(crate) network: Network,
    /// Something has happened that a blocked thread may be waiting for.
    pub(crate) stirred: bool,
    clock: Clock,
    links: Slab<Link>,
    pairs: Slab<Pair>,
    /// By the network's key for them.
    listeners: Vec<Option<Listening>>,
    /// The links to drive, in turn.
    ready: VecDeque<usize>,
    timers: BTreeSet<(Time, usize)>,
    /// The queue pairs whose Send waits for a shared receive queue, each with that queue.
    starved: Vec<(usize, usize)>,
    /// The queue pair that is likeliest to get the next message.
    last_driven: Option<usize>,
    posts_since_progress: u32,
    /// When to run a round that no event will ask for: to send the end of a burst, or to see whether
    /// the peer has acknowledged everything.
    due_at: Time,
    spin: Spin,
    polls_without_round: u32,
    last_id: u64,
    answerer: Option<Answerer>,
    answers_from: Time,
    /// Why a connection last failed, which outlives its queue pair for `placewire stat`.
    last_error: Option<Error>,
}

impl Engine {
    pub(crate) fn new(
        settings: Settings,
        regions: RegionTable,
        network: Network,
        clock: Clock,
    ) -> Self {
        Self {
            settings,
            resources: Resources::new(regions),
            network,
            stirred: false,
            clock,
            links: Slab::new(),
            pairs: Slab::new(),
            listeners: Vec::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            starved: Vec::new(),
            last_driven: None,
            posts_since_progress: 0,
            due_at: Time::NEVER,
            spin: Spin::default(),
            polls_without_round: 0,
            last_id: 0,
            answerer: None,
            answers_from: Time::default(),
            last_error: None,
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> Time {
        match &self.clock {
            Clock::Real(origin) => Time::default() + origin.elapsed(),
            #[cfg(feature = "internals")]
            Clock::Virtual(read) => read(),
        }
    }

    #[inline]
    pub(crate) fn last_round(&self) -> Time {
        self.spin.last_round
    }

    pub(crate) fn is_real_time(&self) -> bool {
        matches!(self.clock, Clock::Real(_))
    }

    /// A number that no other object of this engine has had. Never 0.
    pub(crate) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// One round: a batch in, a turn for each link that is ready, a batch out. `woken` says that
    /// the descriptor may be readable. True if there was anything to do.
    pub(crate) fn progress(&mut self, woken: bool) -> bool {
        let now = self.now();
        let is_due = now >= self.due_at;
        if is_due {
            self.due_at = Time::NEVER;
        }
        self.spin.note_round(now);
        let mut busy = self.network.receive(now, woken) || is_due;
        while let Some(signal) = self.network.next_signal() {
            match signal {
                Signal::Ready(token) => self.schedule(token as usize),
                Signal::Question => self.answer_questions(now),
                Signal::Exhausted { listener, error } => self.relieve(listener, error),
                Signal::Accepted { listener, channel } => self.admit(now, listener, channel),
            }
        }
        while let Some(&(_, key)) = self.timers.first().filter(|first| first.0 <= now) {
            self.set_timer(key, Time::NEVER);
            self.schedule(key);
        }
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            busy = true;
            self.drive(now, key);
        }
        self.transmit(now);
        if !busy {
            self.prefetch_receive();
        }
        self.posts_since_progress = 0;
        self.stirred |= busy;
        busy
    }

    /// A poll's round, unless the program spins and plainly nothing has come.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        if self.network.is_silent() && self.spin.may_skip(self.deadline()) {
            self.posts_since_progress = 0;
            return false;
        }
        self.progress(false)
    }

    /// For a poll that found what it wanted at once. A program that is behind may never see an
    /// empty queue, and yet its polls keep the background thread away.
    #[inline]
    pub(crate) fn keep_up(&mut self) {
        self.polls_without_round = self.polls_without_round.wrapping_add(1);
        if self.polls_without_round.is_multiple_of(POLLS_PER_CLOCK_READING)
            && self.now() >= self.spin.last_round + BURST_WAIT
        {
            self.progress(false);
        }
    }

    /// When [`Engine::progress`] has to run even if nothing arrives.
    #[inline(always)]
    pub(crate) fn deadline(&self) -> Time {
        if !self.ready.is_empty() {
            return Time::default();
        }
        let timer = self.timers.first().map_or(Time::NEVER, |first| first.0);
        timer.min(self.due_at).min(self.network.deadline())
    }

    /// Makes the descriptor readable by the deadline.
    pub(crate) fn set_alarm(&mut self) {
        let (now, deadline) = (self.now(), self.deadline());
        self.network.wake_by(now, deadline);
    }

    pub(crate) fn counters(&self) -> Counters {
        let (connections, queue_pairs, regions) =
            (self.links.len(), self.pairs.len(), self.resources.regions.len());
        let mut counters = Counters { connections, queue_pairs, regions, ..Counters::default() };
        self.network.count(&mut counters);
        counters
    }

    #[inline]
    fn transmit(&mut self, now: Time) {
        self.network.transmit(now);
    }

    /// Sends what a posting has queued, unless it is part of a burst. With no background thread
    /// nothing would send a burst's end, so then every posting goes at once.
    #[inline(always)]
    fn transmit_posted(&mut self) {
        self.posts_since_progress = self.posts_since_progress.saturating_add(1);
        if self.posts_since_progress <= EAGER_POSTS || !self.settings.background {
            self.transmit(self.now());
        } else {
            self.due_at = self.due_at.min(self.spin.last_round + BURST_WAIT);
        }
    }

    fn check_drain_soon(&mut self) {
        self.due_at = self.due_at.min(self.now() + DRAIN_CHECK);
    }

    fn check_connection_limit(&self) -> Result<()> {
        if self.links.len() >= self.settings.max_connections {
            let text = format!(
                "this endpoint has its limit of {} connections",
                self.settings.max_connections
            );
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        Ok(())
    }
}
