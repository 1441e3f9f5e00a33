//! Queue pairs: their making, connecting, posting and end.

use std::collections::VecDeque;
use std::net::SocketAddr;

use placewire_sys::Time;

use super::Engine;
use super::objects::{Mapping, Pair, Role};
use crate::iwarp::ddp::segmenter::SEGMENT_COST;
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::rdmap::{Connection, Offer, Requester, SEND_SHARE, Step};
use crate::iwarp::wire::startup::Side;
use crate::memory::Scope;
use crate::net::{Origin, Service};
use crate::queues::{Receive, ReceiveQueue, ReceiveSource};
use crate::stream::{StreamError, StreamStatus};
use crate::{Buffer, ConnectionInfo, Error, ErrorKind, PostError, Result, State, Work};

/// The keys and sizes that a new queue pair gets.
pub(crate) struct PairPlan {
    pub(crate) domain: u64,
    pub(crate) send_completions: usize,
    pub(crate) receive_completions: usize,
    pub(crate) send_depth: usize,
    pub(crate) receive_depth: usize,
    pub(crate) shared_receives: Option<usize>,
}

impl Engine {
    /// Returns its key and its id.
    pub(crate) fn create_pair(&mut self, plan: &PairPlan) -> (usize, u64) {
        let scope = Scope { domain: plan.domain, queue_pair: self.new_id() };
        let sink_stag = self.resources.regions.unused_stag();
        let requester = Requester::new(scope, plan.send_completions, plan.send_depth, sink_stag);
        let checks_late = self.resources.checks_receives_late;
        let own = || ReceiveSource::Own(ReceiveQueue::new(plan.receive_depth, checks_late));
        let receives = (
            plan.receive_completions,
            plan.shared_receives.map_or_else(own, ReceiveSource::Shared),
        );
        let connection =
            Connection::new(&mut self.resources, requester, receives, self.settings.timeouts);
        (
            self.pairs.insert(Pair {
                connection,
                link: None,
                last_info: None,
                origin: Origin::default(),
            }),
            scope.queue_pair,
        )
    }

    /// Returns the connection, so that its buffers can be freed without the lock.
    pub(crate) fn destroy_pair(&mut self, pair: usize) -> Connection {
        let now = self.now();
        self.return_loans(pair);
        self.detach(now, pair, None);
        self.network.transmit(now);
        self.reclaim.note_work(now, self.pairs.len());
        let connection = self.pairs.remove(pair).connection;
        if let Some(queue) = connection.shared_queue() {
            self.starved.retain(|starved| starved.0 != pair);
            self.feed_starved(queue);
        }
        connection.abandon(&mut self.resources);
        connection
    }

    /// What has been queued still goes, though its work is about to end.
    fn return_loans(&mut self, pair: usize) {
        if let Some(key) = self.pairs[pair].link {
            self.links[key].split(&mut self.network).0.return_loans();
        }
    }

    pub(crate) fn deregister(&mut self, region: usize) -> Buffer {
        if let Some(lender) = self.resources.regions.buffer(region).lender() {
            self.network.return_loans(self.now(), &lender);
        }
        self.resources.regions.deregister(region)
    }

    pub(crate) fn connection(&mut self, pair: usize) -> &mut Connection {
        &mut self.pairs[pair].connection
    }

    pub(crate) fn set_rnr_retry(&mut self, pair: usize, count: u8) {
        self.pairs[pair].connection.set_rnr_retry(&mut self.resources, count);
    }

    pub(crate) fn pair_info(&mut self, pair: usize) -> Option<ConnectionInfo> {
        let Pair { connection, link, last_info, .. } = &self.pairs[pair];
        let mut info = link
            .map(|key| self.links[key].describe(&mut self.network))
            .or_else(|| last_info.clone())?;
        connection.describe(&mut info);
        Some(info)
    }

    /// If it fails, the queue pair is still idle.
    pub(crate) fn connect(
        &mut self,
        pair: usize,
        remote: SocketAddr,
        origin: Origin,
        offer: Offer,
    ) -> Result<()> {
        self.pairs[pair].connection.require_idle()?;
        let request = offer.request()?;
        self.pairs[pair].origin = origin;
        let remote = self.dial(pair, remote)?;
        if let Some(key) = self.pairs[pair].link {
            self.links[key].mapping = Mapping::AskIfRefused;
        }
        let now = self.now();
        self.pairs[pair].connection.connect(remote, offer, request, now);
        self.network.transmit(now);
        Ok(())
    }

    fn dial(&mut self, pair: usize, remote: SocketAddr) -> Result<SocketAddr> {
        self.check_connection_limit()?;
        let (now, token) = (self.now(), self.next_token());
        let ends = (remote, self.pairs[pair].origin);
        let channel = self.network.connect(now, ends, Service::Rdma, token)?;
        let remote = channel.remote;
        self.pairs[pair].link = Some(self.add_link(channel, Side::Initiator, Role::Pair(pair)).key);
        Ok(remote)
    }

    fn redial(&mut self, key: usize, pair: usize, remote: SocketAddr) {
        self.pairs[pair].last_info = self.pair_info(pair);
        self.pairs[pair].link = None;
        self.abort_link(key);
        if let Err(error) = self.dial(pair, remote) {
            self.pairs[pair].connection.end(&mut self.resources, Some(error));
        }
    }

    /// Keeps a refusal from the connection until the peer's port mapper has had its say.
    #[cold]
    pub(super) fn drive_dialling(&mut self, now: Time, key: usize, pair: usize) {
        let link = &mut self.links[key];
        let status = link.split(&mut self.network).0.status();
        match (&link.mapping, status) {
            (Mapping::Asked(query), _) => match query.outcome(now) {
                None => return,
                Some(mapped) if mapped != link.channel.remote => {
                    return self.redial(key, pair, mapped);
                }
                Some(_) => link.mapping = Mapping::Settled,
            },
            (_, StreamStatus::Connecting) => {}
            (_, StreamStatus::Failed(StreamError::Refused))
                if let Some(query) =
                    self.network.ask_port_mapper(now, &link.channel, key as u64) =>
            {
                let deadline = query.deadline;
                link.mapping = Mapping::Asked(Box::new(query));
                return self.set_timer(key, deadline);
            }
            _ => link.mapping = Mapping::Settled,
        }
        self.drive_pair(now, key, pair);
    }

    pub(crate) fn disconnect(&mut self, pair: usize) {
        let now = self.now();
        let Pair { connection, link, .. } = &mut self.pairs[pair];
        match (connection.disconnect(&mut self.resources, now), *link) {
            (true, Some(key)) => self.drive_pair(now, key, pair),
            _ => {
                connection.end(&mut self.resources, None);
                self.detach(now, pair, None);
            }
        }
        self.has_changed = true;
        self.network.transmit(now);
    }

    /// Flushes at once, without waiting for queued work or for the peer.
    pub(crate) fn abort(&mut self, pair: usize) {
        let now = self.now();
        let error = Error::fixed(ErrorKind::ConnectionLost, "the connection was aborted here");
        self.return_loans(pair);
        let connection = &mut self.pairs[pair].connection;
        connection.want_no_more(&mut self.resources);
        connection.end(&mut self.resources, Some(error));
        self.detach(now, pair, None);
        self.has_changed = true;
        self.network.transmit(now);
    }

    #[inline]
    pub(crate) fn post(&mut self, pair: usize, work: Work) -> Result<(), PostError> {
        self.queue(pair, work)?;
        self.transmit_posted();
        Ok(())
    }

    /// Posts, and leaves it to the caller to have the bytes sent.
    #[inline(always)]
    pub(crate) fn queue(&mut self, pair: usize, mut work: Work) -> Result<(), PostError> {
        let connection = &mut self.pairs[pair].connection;
        if let Err(error) = connection.admit(&mut self.resources, &mut work) {
            return Err(work.refuse(error));
        }
        if !self.send_at_once(pair, &mut work) {
            self.pairs[pair].connection.post(&mut self.resources, work);
            self.frame_posted(pair);
        }
        Ok(())
    }

    /// Stops at the first refusal, which stays in `batch` with all after it.
    pub(crate) fn post_all(&mut self, pair: usize, batch: &mut VecDeque<Work>) -> Result<()> {
        let gone = self.send_first_at_once(pair, batch);
        batch.drain(..gone);
        let (connection, mut admitted, before) =
            (&mut self.pairs[pair].connection, Ok(()), batch.len());
        while let Some(work) = batch.pop_front_if(|work| {
            admitted = connection.admit(&mut self.resources, work);
            admitted.is_ok()
        }) {
            connection.post(&mut self.resources, work);
        }
        if batch.len() < before {
            self.frame_posted(pair);
        }
        self.transmit_posted();
        admitted
    }

    /// Counts those at the front of `batch` that did not need the queue.
    #[inline]
    fn send_first_at_once(&mut self, pair: usize, batch: &mut VecDeque<Work>) -> usize {
        self.has_changed = true;
        let Pair { connection, link: Some(key), .. } = &mut self.pairs[pair] else { return 0 };
        let (lower, resources) =
            (&mut self.links[*key].split(&mut self.network).0, &mut self.resources);
        // A kernel socket can take any amount, and the other connections wait for this lock.
        let (mut share, mut gone) = (SEND_SHARE, 0);
        for work in batch {
            share = share.saturating_sub(work.local.len() + SEGMENT_COST);
            if share == 0
                || work.signalled
                || connection.admit(resources, work).is_err()
                || !connection.send_at_once(lower, resources, work)
            {
                break;
            }
            gone += 1;
        }
        gone
    }

    #[inline]
    fn send_at_once(&mut self, pair: usize, work: &mut Work) -> bool {
        self.has_changed = true;
        let Pair { connection, link: Some(key), .. } = &mut self.pairs[pair] else { return false };
        connection.send_at_once(
            &mut self.links[*key].split(&mut self.network).0,
            &mut self.resources,
            work,
        )
    }

    #[inline]
    fn frame_posted(&mut self, pair: usize) {
        self.has_changed = true;
        let Pair { connection, link: Some(key), .. } = &mut self.pairs[pair] else { return };
        let key = *key;
        let step = connection
            .transmit(&mut self.links[key].split(&mut self.network).0, &mut self.resources);
        if !matches!(step, Step::Wait) {
            self.take_step(self.now(), key, pair, step);
        }
    }

    #[inline(always)]
    pub(crate) fn post_receive(&mut self, pair: usize, receive: Receive) -> Result<(), PostError> {
        let Pair { connection, link, .. } = &mut self.pairs[pair];
        connection.post_receive(&mut self.resources, receive)?;
        self.has_changed |= connection.state() == State::Closed;
        if let Some(key) = link.filter(|_| connection.is_held()) {
            self.schedule(key);
        }
        Ok(())
    }

    pub(crate) fn post_shared_receive(
        &mut self,
        queue: usize,
        domain: u64,
        receive: Receive,
    ) -> Result<(), PostError> {
        let resources = &mut self.resources;
        resources.shared_receives[queue].post(
            &mut resources.regions,
            Scope { domain, queue_pair: 0 },
            receive,
        )?;
        self.feed_starved(queue);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn drive_pair(&mut self, now: Time, key: usize, pair: usize) {
        let connection = &mut self.pairs[pair].connection;
        let step = connection.drive(
            &mut self.links[key].split(&mut self.network).0,
            &mut self.resources,
            now,
        );
        let deadline = connection.deadline();
        if let Some(queue) = connection.shared_queue() {
            self.note_starved(pair, queue);
        }
        self.last_driven = Some(pair);
        self.set_timer(key, deadline);
        self.take_step(now, key, pair, step);
    }

    /// Programs post receives long before their use, so the memory has left the cache and the TLB.
    /// An idle round has the time to fetch it.
    #[inline]
    pub(super) fn prefetch_receive(&mut self) {
        if let Some(pair) = self.last_driven.take().and_then(|key| self.pairs.get_mut(key)) {
            pair.connection.prefetch_receive(&mut self.resources);
        }
    }

    fn note_starved(&mut self, pair: usize, queue: usize) {
        let at = self.starved.iter().position(|starved| starved.0 == pair);
        match (at, self.pairs[pair].connection.is_held()) {
            (None, true) => self.starved.push((pair, queue)),
            (Some(at), false) => drop(self.starved.remove(at)),
            _ => {}
        }
        // One that was woken for a receive may have ended without taking it.
        self.feed_starved(queue);
    }

    /// Gives the queue's receives to the Send that has waited longest.
    fn feed_starved(&mut self, queue: usize) {
        while self.resources.shared_receives[queue].len() > 0
            && let Some(at) = self.starved.iter().position(|starved| starved.1 == queue)
        {
            let (pair, _) = self.starved.remove(at);
            let Pair { connection, link, .. } = &mut self.pairs[pair];
            if let Some(key) = *link {
                return self.schedule(key);
            }
            connection.flush_if_closed(&mut self.resources);
            self.starved.extend(connection.is_held().then_some((pair, queue)));
            self.has_changed = true;
        }
    }

    #[inline]
    fn take_step(&mut self, now: Time, key: usize, pair: usize, step: Step) {
        match step {
            Step::Wait => {}
            Step::Again => self.schedule(key),
            Step::Ended(terminate_message) => self.detach(now, pair, terminate_message),
            Step::Abandoned => {
                self.detach(now, pair, None);
                if self.links.contains(key) {
                    self.abort_link(key);
                }
            }
            Step::Redial => self.redial(key, pair, self.links[key].channel.remote),
        }
    }

    fn detach(&mut self, now: Time, pair: usize, terminate_message: Option<crate::Terminate>) {
        let Some(key) = self.pairs[pair].link else { return };
        self.pairs[pair].last_info = self.pair_info(pair);
        self.pairs[pair].link = None;
        self.last_error = self.pairs[pair].connection.error().cloned().or(self.last_error.take());
        if let Some(queue) = self.pairs[pair].connection.shared_queue() {
            self.note_starved(pair, queue);
        }
        let linger = self.pairs[pair].connection.linger(terminate_message, now);
        self.linger(now, key, linger);
    }
}
