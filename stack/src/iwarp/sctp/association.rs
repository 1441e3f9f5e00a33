//! An association's sessions, and the streams that they run on (RFC 5043 §8).

use rustc_hash::FxHashMap;
use slab::Slab;

use super::inbox::Budget;
use super::outbox::{Chunk, Outbox};
use super::session::{Session, Stage};
use crate::error::Violation;
use crate::iwarp::wire::chunk::{self, Body, NUMBER_LEN, SEGMENT};
use crate::iwarp::wire::startup::Side;
use crate::stream::StreamError;

/// How many streams to ask for in each direction. Further sessions get another association.
pub(crate) const STREAMS: u16 = 1024;

/// The least is that of RFC 5043 §9. The greatest keeps one chunk from filling a send buffer.
const SEGMENT_LIMITS: (usize, usize) = (516, 16 << 10);

/// Segments leave room for a SACK in their packet (RFC 5043 §9).
const SACK_LEN: usize = 16;

/// A session that has this many bytes in the outbox waits, so that it keeps no other out.
pub(super) const BACKLOG_LIMIT: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Connecting,
    Open,
    /// The peer has closed it in good order.
    ShutDown,
    Lost(StreamError),
}

/// Only the end that made the association starts sessions on it.
pub(crate) struct Association {
    side: Side,
    pub(super) phase: Phase,
    pub(super) sessions: Slab<Session>,
    /// The session on each stream that is in use. It may have left its stream before its owner.
    by_stream: FxHashMap<u16, usize>,
    streams: u16,
    /// Streams from this one on have never been used.
    fresh_stream: u16,
    freed_streams: Vec<u16>,
    /// How many sessions have not been released.
    owned: usize,
    pub(super) outbox: Outbox,
    /// The mark of the last chunk of a session that was aborted.
    abandoned_mark: u64,
    pub(super) segment_limit: usize,
    /// The peer has answered an enhanced Initiate in kind.
    pub(super) knows_enhanced: bool,
    /// The peer's listener may be gone, so new sessions try a new association.
    pub(super) is_retired: bool,
    /// A session with much left to deliver has delivered some.
    pub(super) is_catching_up: bool,
    budget: Budget,
    /// The tokens of the sessions that have news.
    woken: Vec<u64>,
}

impl Association {
    pub(crate) fn new(side: Side, budget: Budget) -> Self {
        Self {
            side,
            phase: Phase::Connecting,
            sessions: Slab::new(),
            by_stream: FxHashMap::default(),
            streams: STREAMS,
            fresh_stream: 0,
            freed_streams: Vec::new(),
            owned: 0,
            outbox: Outbox::default(),
            abandoned_mark: 0,
            segment_limit: SEGMENT_LIMITS.0,
            knows_enhanced: false,
            is_retired: false,
            is_catching_up: false,
            budget,
            woken: Vec::new(),
        }
    }

    pub(crate) fn free_spare_memory(&mut self) {
        self.outbox.chunks.free_unused();
        self.sessions.iter_mut().for_each(|(_, session)| session.inbox.segments.free_unused());
        self.sessions.shrink_to_fit();
    }

    /// For a timer, since an engine with even one busy connection never frees its spare memory.
    pub(crate) fn free_idle_inboxes(&mut self) {
        self.sessions.iter_mut().for_each(|(_, session)| session.inbox.free_if_idle());
    }

    /// The association is up, with this many pairs of streams, and the peer has announced DDP.
    pub(crate) fn establish(&mut self, streams: u16) {
        (self.phase, self.streams) = (Phase::Open, streams.min(STREAMS));
        self.freed_streams.retain(|&stream| stream < streams);
        for (_, session) in &mut self.sessions {
            if session.stream >= streams {
                session.fail(Violation::NoStream);
            }
            self.woken.extend(session.token);
        }
    }

    /// Sets the most user data that a chunk carries without being fragmented.
    pub(crate) fn set_chunk_limit(&mut self, len: usize) {
        let (least, greatest) = SEGMENT_LIMITS;
        self.segment_limit = len.saturating_sub(SACK_LEN + NUMBER_LEN).clamp(least, greatest);
    }

    /// Starts a session, unless the association has no room for one. Returns its key.
    pub(crate) fn open_session(&mut self, token: u64) -> Option<usize> {
        if self.side != Side::Initiator || self.is_retired || self.has_ended() {
            return None;
        }
        let stream = self.freed_streams.pop().or_else(|| {
            let stream = Some(self.fresh_stream).filter(|&stream| stream < self.streams)?;
            self.fresh_stream += 1;
            Some(stream)
        })?;
        let key = self.add_session(Side::Initiator, stream);
        self.set_token(key, token);
        Some(key)
    }

    pub(crate) fn set_token(&mut self, key: usize, token: u64) {
        self.sessions[key].token = Some(token);
    }

    fn add_session(&mut self, side: Side, stream: u16) -> usize {
        let key = self.sessions.insert(Session::new(side, stream, self.budget.clone()));
        self.by_stream.insert(stream, key);
        self.owned += 1;
        key
    }

    /// Takes in a chunk. If it starts a session, rightly or not, the caller gets the key and has
    /// to release it in the end.
    pub(crate) fn receive(&mut self, stream: u16, protocol: u32, bytes: &[u8]) -> Option<usize> {
        if self.phase != Phase::Open || stream >= self.streams {
            return None;
        }
        if let Some(&key) = self.by_stream.get(&stream) {
            let session = &mut self.sessions[key];
            session.receive(protocol, bytes);
            self.knows_enhanced |= session.startup.as_ref().is_some_and(|it| it.enhanced.is_some());
            self.wake(key);
            self.advance(key);
            return None;
        }
        // An initiator's Terminate may have crossed our refusal.
        let body = chunk::split(bytes).and_then(|(_, body)| Body::parse(protocol, body));
        if body == Ok(Body::Terminate) {
            return None;
        }
        // The peer now has this stream, so none of our sessions may count on a free one.
        self.is_retired = true;
        let key = self.add_session(Side::Responder, stream);
        self.sessions[key].receive(protocol, bytes);
        self.advance(key);
        Some(key)
    }

    /// The next chunk for SCTP, and whether another follows it.
    pub(crate) fn next_chunk(&self) -> Option<(Chunk<'_>, bool)> {
        Some((self.outbox.front()?, self.outbox.queued > self.outbox.taken + 1))
    }

    /// SCTP has taken [`Association::next_chunk`].
    pub(crate) fn chunk_taken(&mut self) {
        let Some(Chunk { stream, protocol, bytes }) = self.outbox.front() else { return };
        let len = bytes.len() - NUMBER_LEN;
        self.outbox.pop();
        let Some(&key) = self.by_stream.get(&stream) else { return };
        let session = &mut self.sessions[key];
        if protocol != SEGMENT {
            return self.advance(key);
        }
        session.backlog -= len;
        let has_room =
            session.backlog <= BACKLOG_LIMIT / 2 && std::mem::take(&mut session.is_blocked);
        if has_room || self.outbox.taken <= session.awaited_mark {
            self.wake(key);
        }
    }

    /// How many chunks SCTP has taken.
    pub(crate) fn chunks_taken(&self) -> u64 {
        self.outbox.taken
    }

    /// Whether a session waits to learn that the peer has the chunks that SCTP has taken.
    pub(crate) fn awaits_acknowledgement(&self) -> bool {
        let Outbox { awaited, acknowledged, taken, .. } = self.outbox;
        acknowledged < awaited.min(taken)
    }

    /// The peer has acknowledged the first `count` chunks.
    pub(crate) fn acknowledge(&mut self, count: u64) {
        let was_awaited = self.outbox.acknowledged < self.outbox.awaited;
        self.outbox.acknowledged = count;
        if was_awaited {
            let closing = self.sessions.iter().filter(|(_, session)| session.wants_to_close);
            for key in closing.map(|(key, _)| key).collect::<Vec<_>>() {
                self.wake(key);
                self.advance(key);
            }
        }
    }

    /// The peer has closed the association in good order, which closes each session as a FIN would.
    pub(crate) fn shut_down(&mut self) {
        self.outbox.acknowledged = self.outbox.taken;
        for (_, session) in &mut self.sessions {
            session.heard = Stage::Closed;
        }
        self.end(Phase::ShutDown);
    }

    pub(crate) fn lose(&mut self, error: StreamError) {
        self.end(Phase::Lost(error));
    }

    fn end(&mut self, phase: Phase) {
        self.phase = phase;
        self.outbox.clear();
        self.woken.extend(self.sessions.iter().filter_map(|(_, session)| session.token));
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::ShutDown | Phase::Lost(_))
    }

    /// Lets go of a session. What it has queued still goes out, and then its Terminate.
    pub(crate) fn release(&mut self, key: usize) {
        let session = &mut self.sessions[key];
        (session.token, session.is_released, session.wants_to_close) = (None, true, true);
        session.discard();
        self.owned -= 1;
        self.advance(key);
    }

    /// As [`Association::release`], since SCTP cannot reset one stream. But what it has queued is
    /// no reason to keep the association.
    pub(crate) fn abort(&mut self, key: usize) {
        let session = &self.sessions[key];
        if session.heard != Stage::Silent || session.side == Side::Initiator {
            self.abandoned_mark = self.abandoned_mark.max(session.last_mark);
        }
        self.release(key);
    }

    /// Whether every session has been released.
    pub(crate) fn is_idle(&self) -> bool {
        self.owned == 0
    }

    /// Whether more than one session has an owner.
    pub(crate) fn is_shared(&self) -> bool {
        self.owned > 1
    }

    /// Whether the peer may still be sent chunks of a session that was aborted.
    pub(crate) fn carries_abandoned_chunks(&self) -> bool {
        self.abandoned_mark > self.outbox.acknowledged
    }

    /// Whether, since the last call, a session has worked off some of a large backlog.
    pub(crate) fn take_catching_up(&mut self) -> bool {
        std::mem::take(&mut self.is_catching_up)
    }

    /// The tokens of the sessions for which something has changed.
    pub(crate) fn take_woken(&mut self) -> impl Iterator<Item = u64> {
        self.woken.drain(..)
    }

    pub(super) fn wake(&mut self, key: usize) {
        let token = self.sessions[key].token;
        self.woken.extend(token.filter(|token| self.woken.last() != Some(token)));
    }

    /// Takes a session as far towards its end as it may go now.
    pub(super) fn advance(&mut self, key: usize) {
        let has_ended = self.has_ended();
        let session = &mut self.sessions[key];
        if !has_ended {
            session.close_if_due(&mut self.outbox);
        }
        if !has_ended && !session.is_over(&self.outbox) {
            return;
        }
        let stream = session.stream;
        if self.by_stream.get(&stream) == Some(&key) {
            self.by_stream.remove(&stream);
            if session.side == Side::Initiator && stream < self.streams {
                self.freed_streams.push(stream);
            }
        }
        if session.is_released {
            self.sessions.remove(key);
        }
    }
}
