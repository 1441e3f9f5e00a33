//! Segments without payload that wait for the port.

use std::collections::VecDeque;

use placewire_nic::{Mac, Port};

use super::addresses::{FourTuple, FrameAddresses, Hop};
use super::emit::Headers;
use super::header::Header;

/// More than this are dropped, as a full queue on the way would drop them.
const MOST_WAITING: usize = 1024;

pub(super) struct ControlQueue {
    pub source_mac: Mac,
    waiting: VecDeque<(FrameAddresses, Header)>,
}

impl ControlQueue {
    pub(super) fn new(source_mac: Mac) -> Self {
        Self { source_mac, waiting: VecDeque::with_capacity(MOST_WAITING) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn addresses(&self, ends: FourTuple, hop: Hop) -> FrameAddresses {
        FrameAddresses { ends, source_mac: self.source_mac, hop, is_ecn_capable: false }
    }

    pub(super) fn push(&mut self, ends: FourTuple, to: impl Into<Hop>, header: Header) {
        if self.waiting.len() < MOST_WAITING {
            self.waiting.push_back((self.addresses(ends, to.into()), header));
        }
    }

    /// Sends as many as the port takes, and counts them.
    #[inline(always)]
    pub(super) fn send(&mut self, port: &mut dyn Port) -> usize {
        let mut count = 0;
        while let Some((addresses, header)) = self.waiting.front()
            && let has_offload = port.offloads().checksums
            && Headers::new(addresses, header, 0).send(port, has_offload, [&[]; 2])
        {
            self.waiting.pop_front();
            count += 1;
        }
        count
    }
}
