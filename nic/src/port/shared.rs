//! One interface for several engines, each of which has some of its queues.
//!
//! The adapter picks a frame's queue. A listener's new peer is served by the engine that its first
//! frame reaches. A frame that reaches another engine than its connection's is copied over, through a
//! queue without locks. The one lock is taken when connections come and go, and then once more for
//! each connection whose frames have to be copied.

use std::hash::BuildHasher;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use placewire_sys::wake::EventFd;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::ends;
use super::lent::MAX_FRAMES;
use crate::{Checksum, Frame, LargeFrame, Mac, Offloads, Port, PortCounters};

/// One bit stands for each.
pub const MOST_ENGINES: usize = 64;
/// How many frames may wait for an engine. More are lost, as in a full ring.
const INBOX: usize = 1024;
/// How many handshakes are kept with the engine that began them, should their frames change queues.
const HANDSHAKES: usize = 4096;

type Ends = (SocketAddr, SocketAddr);
type Copied = (Vec<u8>, Checksum);

struct Inbox {
    frames: ArrayQueue<Copied>,
    /// The buffers of frames that were read.
    spare: ArrayQueue<Vec<u8>>,
    doorbell: EventFd,
    was_rung: AtomicBool,
}

struct Directory {
    /// The engines that have steered each connection and listener.
    owners: FxHashMap<(SocketAddr, Option<SocketAddr>), u64>,
    handshakes: Box<[Option<(Ends, usize)>]>,
}

struct Common {
    directory: Mutex<Directory>,
    /// Counts the connections that have gone, whose ends another engine may get next.
    removals: CachePadded<AtomicU64>,
    inboxes: Box<[Inbox]>,
}

/// One engine's share of an interface.
pub struct SharedPort {
    port: Box<dyn Port>,
    engine: usize,
    common: Arc<Common>,
    own: FxHashSet<Ends>,
    /// The owners of others' connections, as of so many removals.
    others: (FxHashMap<Ends, usize>, u64),
    /// The batch: these of the port's, and then those that were copied over.
    kept: Vec<usize>,
    copied: Vec<Copied>,
    dropped: u64,
}

/// Makes each port get just what is steered on it. Any of `ports` may get what is steered on any.
pub fn share(ports: Vec<Box<dyn Port>>) -> io::Result<Vec<SharedPort>> {
    assert!(ports.len() <= MOST_ENGINES, "each engine needs a bit");
    let inbox = |_| {
        let (frames, spare) = (ArrayQueue::new(INBOX), ArrayQueue::new(INBOX));
        Ok(Inbox { frames, spare, doorbell: EventFd::new()?, was_rung: AtomicBool::new(false) })
    };
    let handshakes = vec![None; HANDSHAKES].into();
    let common = Arc::new(Common {
        directory: Mutex::new(Directory { owners: FxHashMap::default(), handshakes }),
        removals: CachePadded::default(),
        inboxes: ports.iter().map(inbox).collect::<io::Result<_>>()?,
    });
    let shared = |(engine, port)| SharedPort {
        port,
        engine,
        common: Arc::clone(&common),
        own: FxHashSet::default(),
        others: Default::default(),
        kept: Vec::new(),
        copied: Vec::new(),
        dropped: 0,
    };
    Ok(ports.into_iter().enumerate().map(shared).collect())
}

impl Common {
    fn lock(&self) -> MutexGuard<'_, Directory> {
        self.directory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Directory {
    /// The engine for a peer that has no connection yet, whose frame has reached `engine`.
    fn choose(&mut self, ends: Ends, engine: usize) -> usize {
        let local = ends.0;
        let any: IpAddr = if local.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let listening = |local| self.owners.get(&(local, None)).copied();
        let Some(engines) = listening(local).or_else(|| listening((any, local.port()).into()))
        else {
            return engine;
        };
        let slot = &mut self.handshakes[FxBuildHasher.hash_one(ends) as usize % HANDSHAKES];
        let earlier = slot.filter(|&(known, by)| known == ends && engines & 1 << by != 0);
        let next =
            (engine + engines.rotate_right(engine as u32).trailing_zeros() as usize) % MOST_ENGINES;
        slot.insert(earlier.unwrap_or((ends, next))).1
    }
}

impl SharedPort {
    #[inline]
    fn owner(&mut self, ends: Ends) -> usize {
        if self.own.contains(&ends) {
            return self.engine;
        }
        let (others, as_of) = &mut self.others;
        let removals = self.common.removals.load(Ordering::Acquire);
        if std::mem::replace(as_of, removals) != removals {
            others.clear();
        }
        others.get(&ends).copied().unwrap_or_else(|| {
            let mut directory = self.common.lock();
            match directory.owners.get(&(ends.0, Some(ends.1))) {
                Some(owner) => *others.entry(ends).or_insert(owner.trailing_zeros() as usize),
                None => directory.choose(ends, self.engine),
            }
        })
    }

    fn hand_over(&mut self, index: usize, owner: usize) {
        let (inbox, frame) = (&self.common.inboxes[owner], self.port.frame(index));
        let mut bytes = inbox.spare.pop().unwrap_or_default();
        frame.bytes.clone_into(&mut bytes);
        self.dropped += u64::from(inbox.frames.push((bytes, frame.checksum)).is_err());
        if !inbox.was_rung.swap(true, Ordering::AcqRel) {
            inbox.doorbell.signal();
        }
    }

    fn take_inbox(&mut self) {
        let inbox = &self.common.inboxes[self.engine];
        // While the ring is yet to be heard the flag stays set, and it is cleared next time.
        if inbox.was_rung.load(Ordering::Relaxed) && inbox.doorbell.clear() {
            inbox.was_rung.swap(false, Ordering::AcqRel);
        }
        self.copied.extend((0..MAX_FRAMES).map_while(|_| inbox.frames.pop()));
        if !inbox.frames.is_empty() && !inbox.was_rung.swap(true, Ordering::AcqRel) {
            inbox.doorbell.signal();
        }
    }

    fn return_copies(&mut self) {
        let spare = &self.common.inboxes[self.engine].spare;
        self.copied.drain(..).for_each(|(bytes, _)| drop(spare.push(bytes)));
        self.kept.clear();
    }
}

impl Port for SharedPort {
    fn mac(&self) -> Mac {
        self.port.mac()
    }

    fn max_frame(&self) -> usize {
        self.port.max_frame()
    }

    fn offloads(&self) -> Offloads {
        self.port.offloads()
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        let mut directory = self.common.lock();
        self.port.steer(local, remote)?;
        *directory.owners.entry((local, remote)).or_default() |= 1 << self.engine;
        self.own.extend(remote.map(|remote| (local, remote)));
        Ok(())
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        let mut directory = self.common.lock();
        let engines = directory.owners.entry((local, remote)).or_default();
        *engines &= !(1 << self.engine);
        if *engines == 0 {
            directory.owners.remove(&(local, remote));
            self.port.unsteer(local, remote);
        }
        if remote.is_some_and(|remote| self.own.remove(&(local, remote))) {
            self.common.removals.fetch_add(1, Ordering::Release);
        }
    }

    fn receive(&mut self) -> usize {
        self.return_copies();
        // Frames come in runs of one flow, which need only one look-up.
        let mut last = None;
        for index in 0..self.port.receive() {
            let owner = match (ends(self.port.frame(index).bytes), last) {
                (None, _) => self.engine,
                (Some(ends), Some((before, owner))) if ends == before => owner,
                (Some(ends), _) => last.insert((ends, self.owner(ends))).1,
            };
            if owner == self.engine { self.kept.push(index) } else { self.hand_over(index, owner) }
        }
        if self.kept.is_empty() {
            self.port.release();
        }
        self.take_inbox();
        self.kept.len() + self.copied.len()
    }

    #[inline]
    fn frame(&self, index: usize) -> Frame<'_> {
        match self.kept.get(index) {
            Some(&index) => self.port.frame(index),
            None => {
                let (bytes, checksum) = &self.copied[index - self.kept.len()];
                Frame { bytes, checksum: *checksum }
            }
        }
    }

    fn release(&mut self) {
        self.return_copies();
        self.port.release();
    }

    fn is_silent(&self) -> bool {
        self.port.is_silent() && self.common.inboxes[self.engine].frames.is_empty()
    }

    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.port.reserve(len)
    }

    fn commit(&mut self, len: usize) {
        self.port.commit(len);
    }

    fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        self.port.send_large(frame)
    }

    fn flush(&mut self) -> bool {
        self.port.flush()
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        match queue.checked_sub(1) {
            None => Some(self.common.inboxes[self.engine].doorbell.as_fd()),
            Some(queue) => self.port.descriptor(queue),
        }
    }

    fn counters(&self) -> PortCounters {
        let counters = self.port.counters();
        PortCounters { dropped: counters.dropped + self.dropped, ..counters }
    }
}
