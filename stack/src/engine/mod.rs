//! The engine: joins connections to transports, and runs them to completion on one thread.

mod burst;
mod json;
mod links;
mod listeners;
mod objects;
mod pairs;
mod plain;
mod reclaim;
mod spin;
mod stat;
#[cfg(feature = "tokio")]
mod tasks;
pub(crate) mod timing;

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use placewire_sys::Time;
use placewire_sys::inspect::Server;
use slab::Slab;

use self::burst::Burst;
use self::json::Service;
pub(crate) use self::objects::LinkId;
use self::objects::{Link, Listening, Pair};
pub(crate) use self::pairs::PairPlan;
use self::reclaim::Reclaim;
use self::spin::Spin;
use self::timing::{BURST_WAIT, DRAIN_CHECK};
use crate::iwarp::mpa::MpaSettings;
use crate::iwarp::rdmap::Timeouts;
use crate::memory::RegionTable;
use crate::net::{Network, Signal};
use crate::queues::Resources;
use crate::{Counters, Error, ErrorKind, Result};

const POLLS_PER_CLOCK_READING: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) mpa: MpaSettings,
    pub(crate) enhanced: bool,
    pub(crate) peer_to_peer: bool,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_connections: usize,
    #[cfg(feature = "tokio")]
    pub(crate) max_message: usize,
    pub(crate) backlog: usize,
    pub(crate) background: bool,
}

pub(crate) enum Clock {
    Real(Instant),
    #[cfg(feature = "internals")]
    Virtual(Box<dyn Fn() -> Time + Send>),
}

/// How often the program has posted and when it last sent that, and how many Writes have been placed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) postings: u64,
    pub(crate) posted_at: Time,
    pub(crate) writes: u64,
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) resources: Resources,
    pub(crate) network: Network,
    /// Something has happened that a blocked thread may be waiting for.
    pub(crate) has_changed: bool,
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
    burst: Burst,
    tally: Tally,
    reclaim: Reclaim,
    /// When to run a round that no event will ask for: to send the end of a burst, or to see whether
    /// the peer has acknowledged everything.
    due_at: Time,
    spin: Spin,
    polls_without_round: u32,
    last_id: u64,
    answerer: Option<Server>,
    answers_from: Time,
    pub(crate) service: Option<Service>,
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
            has_changed: false,
            clock,
            links: Slab::new(),
            pairs: Slab::new(),
            listeners: Vec::new(),
            ready: VecDeque::new(),
            timers: BTreeSet::new(),
            starved: Vec::new(),
            last_driven: None,
            burst: Burst::default(),
            tally: Tally::default(),
            reclaim: Reclaim::new(),
            due_at: Time::NEVER,
            spin: Spin::default(),
            polls_without_round: 0,
            last_id: 0,
            answerer: None,
            answers_from: Time::default(),
            service: None,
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

    #[inline]
    pub(crate) fn tally(&self) -> Tally {
        Tally { writes: self.resources.writes_placed, ..self.tally }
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
        self.round(woken, false)
    }

    fn round(&mut self, woken: bool, is_poll: bool) -> bool {
        let now = self.now();
        let busy = self.take_input(now, woken, is_poll);
        self.network.transmit(now);
        self.end_round(now, busy)
    }

    #[inline(always)]
    fn take_input(&mut self, now: Time, woken: bool, is_poll: bool) -> bool {
        self.burst.end(now, is_poll);
        let is_due = now >= self.due_at;
        if is_due {
            self.due_at = Time::NEVER;
        }
        self.spin.note_round(now);
        let mut busy = self.network.receive(now, woken) || is_due;
        while let Some(signal) = self.network.next_signal() {
            match signal {
                Signal::Ready(token) => self.schedule(token as usize),
                Signal::Stat => self.answer_stat(now),
                Signal::Exhausted { listener, error } => self.relieve(listener, error),
                Signal::Refused { listener, error } => self.report(listener, error),
                Signal::Accepted { listener, channel } => self.admit(now, listener, channel),
            }
        }
        while let Some(&(_, key)) = self.timers.first().filter(|first| first.0 <= now) {
            self.set_timer(key, Time::NEVER);
            self.schedule(key);
        }
        if !self.ready.is_empty() {
            self.reclaim.note_work(now, self.links.len().max(self.pairs.len()));
        }
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            busy = true;
            self.drive(now, key);
        }
        busy
    }

    #[inline(always)]
    fn end_round(&mut self, now: Time, busy: bool) -> bool {
        if busy {
            self.spin.note_work(now);
        } else {
            self.prefetch_receive();
        }
        if now >= self.reclaim.deadline() {
            self.reclaim_memory(now);
        }
        self.has_changed |= busy;
        busy
    }

    /// A poll's round, unless the program spins and plainly nothing has come.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        let may_skip =
            self.burst.is_over() && self.network.is_silent() && self.spin.may_skip(self.deadline());
        !may_skip && self.round(false, true)
    }

    /// Whether the caller of a poll that found nothing should let other threads run.
    #[inline]
    pub(crate) fn should_yield(&mut self) -> bool {
        self.spin.should_yield() && self.is_real_time()
    }

    /// Whether postings wait for the next round.
    #[inline]
    pub(crate) fn holds_a_burst(&self) -> bool {
        self.burst.is_held()
    }

    /// For a poll that found what it wanted at once. A program that is behind may never see an
    /// empty queue, and yet its polls keep the background thread away.
    #[inline]
    pub(crate) fn keep_up(&mut self) {
        self.polls_without_round = self.polls_without_round.wrapping_add(1);
        if self.polls_without_round.is_multiple_of(POLLS_PER_CLOCK_READING)
            && self.now() >= self.spin.last_round + BURST_WAIT / 2
        {
            self.round(false, true);
        }
    }

    /// When [`Engine::progress`] has to run even if nothing arrives.
    #[inline(always)]
    pub(crate) fn deadline(&self) -> Time {
        if !self.ready.is_empty() {
            return Time::default();
        }
        let timer = self.timers.first().map_or(Time::NEVER, |first| first.0);
        timer.min(self.due_at).min(self.reclaim.deadline()).min(self.network.deadline())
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

    /// Sends what a posting has queued, unless it is part of a burst. With no background thread
    /// nothing would send a burst's end, so then every posting goes at once.
    #[inline(always)]
    fn transmit_posted(&mut self) {
        self.tally.postings += 1;
        if !(self.settings.background && self.burst.holds_next()) {
            let now = self.now();
            self.network.transmit(now);
            self.burst.note_sent(now);
            self.tally.posted_at = now;
            self.spin.note_work(now);
        } else if self.burst.is_long() {
            self.round(false, true);
            self.burst.go_on();
        } else {
            self.due_at = self.due_at.min(self.burst.sent_at() + BURST_WAIT);
        }
    }

    #[cold]
    fn reclaim_memory(&mut self, now: Time) {
        if self.reclaim.is_due(now, self.links.len().max(self.pairs.len())) {
            self.links.shrink_to_fit();
            self.pairs.shrink_to_fit();
            self.network.free_spare_memory();
            placewire_sys::trim_heap();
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
