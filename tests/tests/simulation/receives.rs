//! Posts receives, early or late, and checks what is left in them.

use std::collections::BTreeMap;

use placewire::{
    Access, Buffer, Completion, ErrorKind, MemoryRegion, PostError, ProtectionDomain, ScatterList,
};
use placewire_sys::Time;

use crate::dice::Dice;
use crate::model::assert_bytes;
use crate::program::GUARD;

const UNTOUCHED: u8 = 0xa5;

/// The receives of one queue, shared or not.
pub struct Receives {
    domain: ProtectionDomain,
    /// The least size of each receive that is still to be posted, last first.
    sizes: Vec<usize>,
    /// By id: the length of each piece, and its region unless it is a buffer.
    posted: BTreeMap<u64, Vec<(usize, Option<MemoryRegion>)>>,
    next_id: u64,
    longest_delay: usize,
    due: Time,
}

impl Receives {
    pub fn new(domain: &ProtectionDomain, mut sizes: Vec<usize>, longest_delay: usize) -> Self {
        sizes.reverse();
        let (domain, posted) = (domain.clone(), BTreeMap::new());
        Self { domain, sizes, posted, next_id: 0, longest_delay, due: Time(0) }
    }

    pub fn wake(&self, now: Time) -> Time {
        if self.due > now && !self.sizes.is_empty() { self.due } else { Time::NEVER }
    }

    /// How many are posted and have not completed.
    pub fn outstanding(&self) -> usize {
        self.posted.len()
    }

    pub fn is_done(&self) -> bool {
        self.sizes.is_empty() && self.posted.is_empty()
    }

    /// Posts the next one if it is due. True if it did.
    pub fn post(
        &mut self,
        dice: &mut Dice,
        now: Time,
        post: impl FnOnce(u64, ScatterList) -> Result<(), PostError>,
    ) -> bool {
        let Some(&least) = self.sizes.last().filter(|_| now >= self.due) else { return false };
        let (mut memory, mut pieces) = (ScatterList::default(), Vec::new());
        let size = least + dice.pick(&[0, 0, 1, 100]);
        for len in dice.cut(size) {
            let region = dice.one_in(4).then(|| {
                let guarded = Buffer::from(vec![UNTOUCHED; len + 2 * GUARD]);
                self.domain.register(guarded, Access::LOCAL_WRITE).unwrap()
            });
            match &region {
                Some(region) => memory.push(region.span().slice(GUARD as u64, len as u64)),
                None => memory.push(Buffer::from(vec![UNTOUCHED; len])),
            }
            pieces.push((len, region));
        }
        if let Err(refusal) = post(self.next_id, memory) {
            assert_eq!(refusal.error().kind(), ErrorKind::QueueFull, "{refusal}");
            return false;
        }
        self.posted.insert(self.next_id, pieces);
        self.next_id += 1;
        self.sizes.pop();
        if dice.one_in(4) {
            self.due = now + dice.micros_up_to(self.longest_delay);
        }
        true
    }

    /// Checks that the receive holds `message` and nothing else. A failed one may hold anything.
    pub fn take(&mut self, completion: Completion, message: Option<&[u8]>) {
        let pieces = self.posted.remove(&completion.id()).expect("a receive completed twice");
        let (mut buffers, mut found) = (completion.into_buffers(), Vec::new());
        for (len, region) in pieces {
            if let Some(region) = region {
                let guarded = region.deregister();
                assert_bytes(&guarded[..GUARD], &[UNTOUCHED; GUARD], "a receive's guard");
                assert_bytes(&guarded[GUARD + len..], &[UNTOUCHED; GUARD], "a receive's guard");
                found.extend_from_slice(&guarded[GUARD..][..len]);
            } else {
                let buffer = buffers.next().expect("a receive's buffer was lost");
                assert_eq!(buffer.len(), len);
                found.extend_from_slice(&buffer);
            }
        }
        assert!(buffers.next().is_none(), "a receive gave back a buffer too many");
        if let Some(message) = message {
            let (filled, rest) = found.split_at(message.len());
            assert_bytes(filled, message, "a received message");
            assert_bytes(rest, &vec![UNTOUCHED; rest.len()], "the rest of a receive");
        }
    }
}
