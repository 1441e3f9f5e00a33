//! What a running gateway has relayed, for whoever watches it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What has passed for one client, or for several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic<T = u64> {
    /// The calls that were passed on to the server.
    pub calls: T,
    /// The server's replies that were passed back.
    pub replies: T,
    /// The calls that got an error from the gateway, since they or their replies broke a rule.
    pub refused: T,
    /// The length of those calls.
    pub call_bytes: T,
    /// The length of those replies.
    pub reply_bytes: T,
}

/// One client's counts, which its relay keeps.
pub(crate) type Counts = Traffic<AtomicU64>;

impl Counts {
    pub(crate) fn note_call(&self, len: usize) {
        self.calls.fetch_add(1, Relaxed);
        self.call_bytes.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn note_reply(&self, len: usize) {
        self.replies.fetch_add(1, Relaxed);
        self.reply_bytes.fetch_add(len as u64, Relaxed);
    }

    pub(crate) fn note_refusal(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    fn added_to(&self, sum: Traffic) -> Traffic {
        Traffic {
            calls: sum.calls + self.calls.load(Relaxed),
            replies: sum.replies + self.replies.load(Relaxed),
            refused: sum.refused + self.refused.load(Relaxed),
            call_bytes: sum.call_bytes + self.call_bytes.load(Relaxed),
            reply_bytes: sum.reply_bytes + self.reply_bytes.load(Relaxed),
        }
    }
}

/// A gateway at one moment.
#[derive(Clone, Debug)]
pub struct Report {
    /// The connections that it has now, oldest first.
    pub clients: Vec<(SocketAddr, Traffic)>,
    /// Since it started, with the clients that have left.
    pub total: Traffic,
    /// The connections that it has accepted.
    pub accepted: u64,
    /// Those that it has turned away, at a limit or because the server could not be reached.
    pub rejected: u64,
}

#[derive(Default)]
struct Ledger {
    /// By the id of the queue pair.
    clients: BTreeMap<u64, (SocketAddr, Arc<Counts>)>,
    departed: Traffic,
    accepted: u64,
    rejected: u64,
}

/// Tells of a gateway from any thread. Nobody waits for anything else while holding its lock.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Ledger>>);

impl Monitor {
    /// How things stand now.
    pub fn report(&self) -> Report {
        let Ledger { clients, departed, accepted, rejected } = &*self.ledger();
        let own =
            |(address, counts): &(_, Arc<Counts>)| (*address, counts.added_to(Traffic::default()));
        Report {
            clients: clients.values().map(own).collect(),
            total: clients.values().fold(*departed, |sum, (_, counts)| counts.added_to(sum)),
            accepted: *accepted,
            rejected: *rejected,
        }
    }

    pub(crate) fn note_accepted(&self, id: u64, address: SocketAddr, counts: Arc<Counts>) {
        let mut ledger = self.ledger();
        ledger.clients.insert(id, (address, counts));
        ledger.accepted += 1;
    }

    pub(crate) fn note_rejected(&self) {
        self.ledger().rejected += 1;
    }

    pub(crate) fn note_departed(&self, id: u64) {
        let mut ledger = self.ledger();
        if let Some((_, counts)) = ledger.clients.remove(&id) {
            ledger.departed = counts.added_to(ledger.departed);
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
