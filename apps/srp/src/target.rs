//! The network's thread: logins, and a turn for each channel that something has happened to.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::time::Instant;

use placewire::{Completion, CompletionQueue, ConnectionRequest, Endpoint, Handshake, Listener};

use crate::attention::{Initiators, Nexus};
use crate::channel::{Channel, Resources, Units};
use crate::disk::{Disks, Medium};
use crate::journal::Journal;
use crate::limits::{MAX_CHANNELS, MAX_CHANNELS_PER_HOST, MAX_DISKS};
use crate::polling::{Polling, Transfers};
use crate::pool::Pool;
use crate::task::Abort;
use crate::timing::TICK;
use crate::wire::{Login, Logout, Refusal};
use crate::{Monitor, TargetPort};

const BATCH: usize = 256;

/// More than all channels can have outstanding. Only what is used takes memory.
const COMPLETIONS: usize = 1 << 22;

/// The Reads in flight if the initiator does not say: what Linux takes.
const DEFAULT_READ_DEPTH: u16 = 4;
const MAX_READ_DEPTH: u16 = 32;

/// An SRP target with its disks.
pub struct Target {
    endpoint: Endpoint,
    listener: Listener,
    /// Of each disk by itself.
    ports: Vec<TargetPort>,
    journals: Vec<Journal>,
    initiators: Initiators,
    completions: CompletionQueue,
    resources: Resources,
    /// By the id of their queue pairs.
    channels: BTreeMap<u64, Channel>,
    /// The channels that are due a turn.
    ready: BTreeSet<u64>,
    /// The channels with task management to answer.
    managing: BTreeSet<u64>,
    /// Lines for the operator.
    log: Vec<String>,
}

impl Target {
    /// Prepares to serve `media` to those who connect to `listener`, which is `endpoint`'s. A login
    /// gets all of them by [`TargetPort::of_list`], and one by its own port.
    ///
    /// # Errors
    ///
    /// If there are none or too many, or the process is out of descriptors or threads.
    pub fn new(
        endpoint: &Endpoint,
        listener: Listener,
        media: Vec<impl Medium>,
    ) -> io::Result<Self> {
        if !(1..=MAX_DISKS).contains(&media.len()) {
            return Err(io::Error::other(format!("a target serves from 1 to {MAX_DISKS} disks")));
        }
        let completions = endpoint.completion_queue(COMPLETIONS)?;
        let ports = Vec::from_iter(media.iter().map(Medium::port));
        let disks = Disks::start(media, endpoint, &completions)?;
        let journals = (disks.list.iter().enumerate()).map(|(lun, disk)| {
            Journal::new(disk.state().clone(), (ports.len() > 1).then_some(lun))
        });
        Ok(Self {
            endpoint: endpoint.clone(),
            listener,
            journals: journals.collect(),
            ports,
            initiators: Initiators::default(),
            completions,
            resources: Resources { disks, pool: Pool::default() },
            channels: BTreeMap::new(),
            ready: BTreeSet::new(),
            managing: BTreeSet::new(),
            log: Vec::new(),
        })
    }

    /// Tells of the disks while the target runs.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.resources.disks.list.iter().map(|disk| disk.state().clone()).collect())
    }

    /// Serves until `should_stop`, then logs every initiator out and flushes the disks. `report`
    /// gets a line for each login, logout, resize and disk error.
    ///
    /// # Errors
    ///
    /// If a flush has failed, the last one or any before.
    pub fn run(
        mut self,
        should_stop: impl Fn() -> bool,
        mut report: impl FnMut(&str),
    ) -> io::Result<()> {
        let mut batch = Vec::with_capacity(BATCH);
        let (mut next_tick, mut polling) = (Instant::now(), Polling::start());
        loop {
            if Instant::now() >= next_tick {
                if should_stop() {
                    break;
                }
                self.take_logins();
                let now = Instant::now();
                self.log.extend(self.journals.iter_mut().filter_map(|it| it.of_resize(now)));
                next_tick = now + TICK;
            }
            if self.completions.poll_many(&mut batch, BATCH) == 0
                && self.ready.is_empty()
                && !polling.keep_polling(&self.endpoint, self.transfers())
            {
                self.resources.disks.unless_finished(|| batch.extend(self.completions.wait(TICK)));
            }
            batch.drain(..).for_each(|completion| self.dispatch(completion));
            self.take_finished_jobs();
            self.answer_management();
            if !self.ready.is_empty() {
                self.give_turns();
                polling = Polling::start();
            }
            self.log.drain(..).for_each(|line| report(&line));
        }
        drop(self.listener);
        self.channels.values_mut().for_each(|channel| channel.log_out(Logout::Stopping));
        let outcomes = self.resources.disks.stop().into_iter().zip(&self.journals);
        let failures = Vec::from_iter(outcomes.filter_map(|(it, disk)| Some(disk.line(it.err()?))));
        if failures.is_empty() { Ok(()) } else { Err(io::Error::other(failures.join("; "))) }
    }

    fn transfers(&self) -> Transfers {
        let mut transfers = Transfers::default();
        self.channels.values().for_each(|channel| channel.count_transfers(&mut transfers));
        transfers
    }

    fn dispatch(&mut self, completion: Completion) {
        // The waker has no channel, nor has work that was flushed when one was dropped.
        let id = completion.queue_pair();
        let Some(channel) = self.channels.get_mut(&id) else { return };
        channel.complete(completion, &mut self.resources);
        self.ready.insert(id);
        if channel.is_managing() {
            self.managing.insert(id);
        }
        if let disks @ 1.. = std::mem::take(&mut channel.wants_reset) {
            let nexus = channel.nexus;
            self.for_each_of(nexus, |channel| channel.abort(disks, None, Abort::WithStatus));
        }
    }

    fn take_finished_jobs(&mut self) {
        while let Some(job) = self.resources.disks.take_finished() {
            if let Err(failure) = &job.result
                && let Some(line) = self.journals[job.disk].of_failure(failure)
                && self.log.last() != Some(&line)
            {
                self.log.push(line);
            }
            self.ready.insert(job.channel);
            let channel = self.channels.get_mut(&job.channel).expect("a channel outlives its jobs");
            channel.job_done(job, &mut self.resources);
        }
    }

    fn answer_management(&mut self) {
        let Self { channels, ready, managing, .. } = self;
        managing.retain(|id| {
            let Some(nexus) = channels.get(id).map(|channel| channel.nexus) else { return false };
            let of_nexus = channels.values().filter(|other| other.nexus == nexus);
            let aborting = of_nexus.fold(0, |disks, other| disks | other.aborting());
            let Some(channel) = channels.get_mut(id) else { return false };
            if channel.answer_management(aborting) {
                ready.insert(*id);
            }
            channel.is_managing()
        });
    }

    fn give_turns(&mut self) {
        while let Some(id) = self.ready.pop_first() {
            let Some(channel) = self.channels.get_mut(&id) else { continue };
            channel.advance(&mut self.resources);
            if channel.is_finished() {
                self.log.push(match &channel.fault {
                    Some(fault) => format!("{} is logged out: {fault}", channel.peer),
                    None => format!("{} logged out", channel.peer),
                });
                self.channels.remove(&id);
            }
        }
    }

    /// Returns whether there was any open channel.
    fn for_each_of(&mut self, nexus: Nexus, mut visit: impl FnMut(&mut Channel)) -> bool {
        let mut found = false;
        for (&id, channel) in &mut self.channels {
            if channel.nexus == nexus && channel.is_open() {
                visit(channel);
                self.ready.insert(id);
                found = true;
            }
        }
        found
    }

    fn take_logins(&mut self) {
        for _ in 0..BATCH {
            let Some(request) = self.listener.poll() else { break };
            let peer = request.info().remote;
            let line = match self.log_in(request) {
                Ok(()) => format!("{peer} logged in"),
                Err(cause) => format!("{peer} cannot log in: {cause}"),
            };
            self.log.push(line);
        }
        self.log.extend(self.listener.take_failure().map(|error| error.to_string()));
    }

    fn log_in(&mut self, request: ConnectionRequest) -> Result<(), Box<dyn std::error::Error>> {
        let (login, named, had_channels) = match self.admit(&request) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                let answer = refusal.encode(&request.info().private_data);
                request.reject(answer)?;
                return Err(refusal.to_string().into());
            }
        };
        let info = request.info();
        let (nexus, disks) =
            (Nexus { host: info.remote.ip(), ports: login.ports }, &self.resources.disks);
        let resizes = disks.list.iter().map(|disk| disk.state().resizes());
        let units = Units::new(named, disks, self.initiators.log_in(nexus, resizes));
        let channel = Channel::new(&self.endpoint, &self.completions, info.remote, &login, units)?;
        let reads = info.peer_ird.unwrap_or(DEFAULT_READ_DEPTH).min(MAX_READ_DEPTH);
        let handshake = Handshake::from(login.acceptance(had_channels));
        request.accept(&channel.queue_pair, handshake.read_depths(DEFAULT_READ_DEPTH, reads))?;
        self.channels.insert(channel.queue_pair.id(), channel);
        Ok(())
    }

    /// Also ends the channels that the login replaces, and tells which disks it names and
    /// whether the initiator had any channel.
    fn admit(
        &mut self,
        request: &ConnectionRequest,
    ) -> Result<(Login, Range<usize>, bool), Refusal> {
        let info = request.info();
        let (login, host) = (Login::parse(&info.private_data)?, info.remote.ip());
        // Linux logs in again by itself, and sends its writes to whatever answers at the address.
        let named = login.target_port().select(&self.ports).ok_or(Refusal::OtherDisk)?;
        if info.peer_ird == Some(0) {
            return Err(Refusal::Unusable);
        }
        let had_channels = self.for_each_of(Nexus { host, ports: login.ports }, |channel| {
            if !login.joins {
                channel.log_out(Logout::Replaced);
                channel.close(None);
            }
        });
        self.give_turns();
        // One that a hung disk keeps from ending must not keep the host from the other disks.
        let disks = named.clone().fold(0, |disks, disk| disks | 1 << disk);
        let counts = |it: &&Channel| it.nexus.host == host && !it.only_waits_for_other_than(disks);
        let from_host = self.channels.values().filter(counts);
        if from_host.count() >= MAX_CHANNELS_PER_HOST {
            return Err(Refusal::ChannelLimit);
        }
        if self.channels.len() >= MAX_CHANNELS {
            return Err(Refusal::NoResources);
        }
        Ok((login, named, had_channels))
    }
}
