//! The port's transmit side, and the flows that are steered to us.

use std::collections::VecDeque;
use std::io;

use placewire_nic::{Mac, Port};
use rustc_hash::FxHashMap;

use super::frame::{Ends, Envelope, Hop};
use super::header::Header;

/// More replies than this are dropped, as a full queue on the way would drop them.
const MAX_REPLIES: usize = 1024;

/// Segments without payload that wait for the port, which cannot send while it is receiving.
pub(super) struct Replies {
    source_mac: Mac,
    pub(super) port_offloads: bool,
    waiting: VecDeque<(Envelope, Header)>,
}

impl Replies {
    pub(super) fn new(port: &dyn Port) -> Self {
        Self {
            source_mac: port.mac(),
            port_offloads: port.offloads().checksums,
            waiting: VecDeque::with_capacity(MAX_REPLIES),
        }
    }

    pub(super) fn set_source_mac(&mut self, mac: Mac) {
        self.source_mac = mac;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn envelope(&self, ends: Ends, hop: Hop) -> Envelope {
        Envelope { ends, source_mac: self.source_mac, hop }
    }

    pub(super) fn push(&mut self, ends: Ends, to: impl Into<Hop>, header: Header) {
        if self.waiting.len() < MAX_REPLIES {
            self.waiting.push_back((self.envelope(ends, to.into()), header));
        }
    }

    /// Sends as many as the port takes, and counts them.
    #[inline(always)]
    pub(super) fn send(&mut self, port: &mut dyn Port) -> usize {
        let mut count = 0;
        while let Some((envelope, header)) = self.waiting.front() {
            let len = envelope.payload_at(header);
            let Some(frame) = port.reserve(len) else { break };
            envelope.fill(self.port_offloads, header, [&[]; 2], &mut frame[..len]);
            port.commit(len);
            self.waiting.pop_front();
            count += 1;
        }
        count
    }
}

/// Counts the flows that need each pair of ends steered. One that has ended may have a successor.
#[derive(Default)]
pub(super) struct Steering {
    users: FxHashMap<Ends, usize>,
    /// Ends that got their first user or lost their last while the port was busy.
    changed: Vec<Ends>,
}

impl Steering {
    pub(super) fn acquire(&mut self, port: &mut dyn Port, ends: Ends) -> io::Result<()> {
        port.steer(ends.local(), Some(ends.remote()))?;
        *self.users.entry(ends).or_default() += 1;
        Ok(())
    }

    /// For a flow whose frames come by its listener's steering until the next [`Steering::tidy`].
    pub(super) fn acquire_soon(&mut self, ends: Ends) {
        *self.users.entry(ends).or_default() += 1;
        self.changed.push(ends);
    }

    /// Takes effect at the next [`Steering::tidy`].
    pub(super) fn release(&mut self, ends: Ends) {
        self.users.entry(ends).and_modify(|users| *users -= 1);
        self.changed.push(ends);
    }

    #[inline(always)]
    pub(super) fn tidy(&mut self, port: &mut dyn Port) {
        while let Some(ends) = self.changed.pop() {
            match self.users.get(&ends) {
                Some(0) => {
                    self.users.remove(&ends);
                    port.unsteer(ends.local(), Some(ends.remote()));
                }
                // Beyond the port's limit, a flow lasts only as long as its listener.
                Some(_) => _ = port.steer(ends.local(), Some(ends.remote())),
                None => {}
            }
        }
    }
}
