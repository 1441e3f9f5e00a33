//! The life of a queue pair: its state, and the posting of work.

mod closing;
mod running;
mod start_up;
mod verbs;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use placewire_sys::Time;

use super::inbound::Inbound;
use super::session::Session;
use super::watchdog::Watchdog;
use super::{Offer, Requester, Step};
use crate::iwarp::lower::{LowerLayer, StartupFrame};
use crate::iwarp::quirks::Quirks;
use crate::iwarp::timing::LAST_CALL;
use crate::queues::{Receive, ReceiveSource, Resources, Work};
use crate::{Buffers, ConnectionInfo, Error, PostError, ReadDepths, Result, State};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// For starting, and for a close that makes no progress.
    pub(crate) peer: Duration,
    /// Whether that also limits work that makes no progress.
    pub(crate) limits_stalls: bool,
    /// For a Send to wait for a receive.
    pub(crate) receive: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let (peer, receive) = (Duration::from_secs(10), Duration::from_secs(5));
        Self { peer, limits_stalls: true, receive }
    }
}

/// An initiator's start-up.
struct Dial {
    offer: Offer,
    request: StartupFrame,
    sent: bool,
    retry_until: Time,
    /// A rejection counts as a refusal.
    retries_rejections: bool,
    /// It was refused, and tries again when its time is up.
    resting: bool,
    pause: Duration,
}

pub(crate) struct Connection {
    state: State,
    session: Session,
    timeouts: Timeouts,
    peer: SocketAddr,
    dial: Option<Box<Dial>>,
    peer_startup: Option<StartupFrame>,
    depths: Option<ReadDepths>,
    /// When starting or closing has taken too long.
    give_up_at: Time,
    /// When the Send that is held back has waited too long, or its last call ends.
    hold_until: Time,
    /// When to look again whether the file that goes out next is in memory.
    check_pages_at: Time,
    /// It behaves as a socket does. Its work is as safe as a write to one, and need be no safer.
    has_mailbox: bool,
    /// How long a held Send may wait for each retry that its sender allows.
    rnr_timer: Duration,
    /// How long the news that the peer has left waits for that Send, and until when.
    last_call: Duration,
    last_call_until: Option<Time>,
    /// The program has disconnected, and so wants no Send after the end.
    has_disconnected: bool,
    /// It counts among its domain's streams, since it may still deliver.
    is_stream: bool,
    quirks: Quirks,
    watchdog: Watchdog,
    /// How far our work had come when a close last earned more time.
    closing_mark: (u64, usize),
    sent_fin: bool,
    error: Option<Error>,
}

impl Connection {
    pub(crate) fn new(
        resources: &mut Resources,
        requester: Requester,
        (receive_completions, source): (usize, ReceiveSource),
        timeouts: Timeouts,
    ) -> Self {
        let scope = requester.scope();
        resources.regions.add_stream(scope.domain);
        Self {
            state: State::Idle,
            session: Session::new(requester, Inbound::new(scope, receive_completions, source)),
            timeouts,
            peer: (Ipv4Addr::UNSPECIFIED, 0).into(),
            dial: None,
            peer_startup: None,
            depths: None,
            give_up_at: Time::NEVER,
            hold_until: Time::NEVER,
            check_pages_at: Time::NEVER,
            has_mailbox: false,
            rnr_timer: Duration::ZERO,
            last_call: LAST_CALL,
            last_call_until: None,
            has_disconnected: false,
            is_stream: true,
            quirks: Quirks::NONE,
            watchdog: Watchdog::new(),
            closing_mark: (0, 0),
            sent_fin: false,
            error: None,
        }
    }

    /// Makes it behave as a socket: a peer's Sends wait for as long as the program does not take them.
    /// For a connection that has not started.
    #[cfg(feature = "tokio")]
    pub(crate) fn use_mailbox(&mut self, depth: usize) {
        (self.timeouts.receive, self.last_call) = (crate::iwarp::timing::NO_LIMIT, Duration::ZERO);
        self.has_mailbox = true;
        self.session.requester.depth = depth;
        self.session.inbound.use_mailbox();
    }

    pub(crate) fn id(&self) -> u64 {
        self.session.requester.scope().queue_pair
    }

    pub(crate) fn state(&self) -> State {
        self.state
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Time {
        let own = self.give_up_at.min(self.hold_until).min(self.check_pages_at);
        own.min(self.quirks.deadline()).min(self.watchdog.look_at)
    }

    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.session.is_held
    }

    pub(crate) fn shared_queue(&self) -> Option<usize> {
        self.session.inbound.shared_queue()
    }

    #[inline]
    pub(crate) fn prefetch_receive(&mut self, resources: &mut Resources) {
        self.session.inbound.prefetch_next(resources);
    }

    pub(crate) fn reclaim(&mut self) -> Buffers {
        self.session.requester.reclaim()
    }

    /// Fills in RDMAP's part.
    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        if let Some(startup) = &self.peer_startup {
            info.note_startup(startup);
        }
        info.read_depths = self.depths;
        info.ready_to_receive = self.session.ready_to_receive;
        info.bytes_sent = self.session.segmenter.payload_bytes;
        info.bytes_received = self.session.payload_bytes_received;
        info.receives_used = self.session.inbound.receives_used;
    }

    #[inline]
    pub(crate) fn admit(&self, resources: &mut Resources, work: &mut Work) -> Result<()> {
        self.session.requester.admit(resources, work)
    }

    /// Sends short, unsignalled work that [`Connection::admit`] has passed. False if it has to be
    /// posted.
    #[inline]
    pub(crate) fn send_at_once(
        &mut self,
        lower: &mut impl LowerLayer,
        resources: &mut Resources,
        work: &mut Work,
    ) -> bool {
        self.state == State::Connected && self.session.send_at_once(lower, resources, work)
    }

    /// Queues work that [`Connection::admit`] has passed.
    #[inline]
    pub(crate) fn post(&mut self, resources: &mut Resources, work: Work) {
        self.session.requester.push(work);
        self.flush_if_closed(resources);
    }

    #[inline]
    pub(crate) fn post_receive(
        &mut self,
        resources: &mut Resources,
        receive: Receive,
    ) -> Result<(), PostError> {
        self.session.inbound.post(resources, receive)?;
        self.flush_if_closed(resources);
        Ok(())
    }
}
