//! Short reads and writes of many streams in one system call, which saves a fifth of what each costs.
//!
//! It only goes ahead of the streams. Each does for itself whatever is left.

use std::os::fd::AsFd;

use placewire_sys::socket_batch::{MOST_SOCKETS, SocketBatch};
use slab::Slab;

use super::stream::{KernelStream, SEND_FLAGS, SHORT};
use crate::memory::pool::Pool;

/// Fewer streams gain nothing.
const FEWEST: usize = 4;

#[derive(Default)]
pub(in crate::net) struct Batch {
    /// Only futures post to many connections between two rounds.
    pub(in crate::net) is_wanted: bool,
    sockets: Option<SocketBatch>,
    chosen: Vec<usize>,
    rooms: Vec<[u8; SHORT]>,
}

impl Batch {
    /// False if there are too few, or there is no io_uring.
    #[inline]
    fn choose(
        &mut self,
        keys: &[usize],
        streams: &Slab<KernelStream>,
        suits: fn(&KernelStream) -> bool,
    ) -> bool {
        if !self.is_wanted || keys.len() < FEWEST {
            return false;
        }
        self.chosen.clear();
        self.chosen.extend(keys.iter().filter(|&&key| streams.get(key).is_some_and(suits)));
        // A key comes twice if its stream has been replaced.
        self.chosen.sort_unstable();
        self.chosen.dedup();
        self.chosen.len() >= FEWEST && self.sockets.get_or_insert_with(SocketBatch::open).works()
    }

    #[inline]
    pub(in crate::net) fn send(&mut self, keys: &[usize], streams: &mut Slab<KernelStream>) {
        let (true, Some(sockets)) =
            (self.choose(keys, streams, KernelStream::has_short_output), &mut self.sockets)
        else {
            return;
        };
        for keys in self.chosen.chunks(MOST_SOCKETS) {
            let sends =
                keys.iter().map(|&key| (streams[key].socket.as_fd(), streams[key].output()));
            for (&key, sent) in keys.iter().zip(sockets.send(sends, SEND_FLAGS)) {
                // A failure to send may come with no event.
                streams[key].acks.has_news |= sent.is_err();
                streams[key].note_sent(sent);
            }
        }
    }

    #[inline]
    pub(in crate::net) fn receive(
        &mut self,
        keys: &[usize],
        streams: &mut Slab<KernelStream>,
        pool: &mut Pool,
    ) {
        let (true, Some(sockets)) =
            (self.choose(keys, streams, KernelStream::expects_short_input), &mut self.sockets)
        else {
            return;
        };
        self.rooms.resize(MOST_SOCKETS, [0; SHORT]);
        for keys in self.chosen.chunks(MOST_SOCKETS) {
            let rooms = keys
                .iter()
                .zip(&mut self.rooms)
                .map(|(&key, room)| (streams[key].socket.as_fd(), &mut room[..]));
            let results = sockets.receive(rooms);
            for ((&key, room), read) in keys.iter().zip(&self.rooms).zip(results) {
                streams[key].take_short_input(room, read, pool);
            }
        }
    }
}
