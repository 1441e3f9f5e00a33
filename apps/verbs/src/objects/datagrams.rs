//! What a UD queue pair has in place of one connection. See [`crate::connection::datagram`].

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use placewire::{CompletionQueue, QueuePair, SharedReceiveQueue};
use rustc_hash::FxHashMap;

use super::address::Path;

pub struct Datagrams {
    /// Its own, or those of the program's shared queue.
    pub receives: SharedReceiveQueue,
    /// Gets the datagrams that are lost with a link.
    pub lost: CompletionQueue,
    pub links: Mutex<Links>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Destination {
    pub path: Path,
    pub number: u32,
    pub qkey: u32,
}

/// A connection that carries datagrams one way.
pub struct Link {
    pub queue_pair: QueuePair,
    /// `None` if it leads here.
    pub destination: Option<Destination>,
    /// The last datagram found no room, so the next does not wait for any.
    pub is_congested: AtomicBool,
}

#[derive(Default)]
pub struct Links {
    pub by_id: FxHashMap<u64, Arc<Link>>,
    pub by_destination: FxHashMap<Destination, Arc<Link>>,
}
