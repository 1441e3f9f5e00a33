//! When to send the ACKs that the kernel holds back, and to look for those that it has not reported.

use std::time::Duration;

use placewire_sys::Time;

use super::stream::KernelStream;
use crate::net::timing::{ACK_CHECK, ACK_CHECK_EACH};

/// A list may hold a key that is gone, or has been reused.
pub(in crate::net) struct AckTimers {
    owing: Vec<usize>,
    owed_at: Time,
    waiting: Vec<usize>,
    look_at: Time,
    pause: Duration,
}

impl AckTimers {
    pub(in crate::net) fn new() -> Self {
        let (owing, waiting) = (Vec::with_capacity(64), Vec::with_capacity(64));
        Self { owing, owed_at: Time::NEVER, waiting, look_at: Time::NEVER, pause: ACK_CHECK[0] }
    }

    #[inline]
    pub(in crate::net) fn deadline(&self) -> Time {
        self.owed_at.min(self.look_at)
    }

    /// Follows up on a stream that was used and then flushed. True if its owner has news.
    #[inline]
    pub(in crate::net) fn review(
        &mut self,
        now: Time,
        key: usize,
        stream: &mut KernelStream,
    ) -> bool {
        let acks = &mut stream.acks;
        if std::mem::take(&mut acks.has_written) {
            acks.delay.on_output(now);
        }
        if std::mem::take(&mut acks.has_read) {
            let due = acks.delay.on_input(now);
            if due <= now {
                acknowledge(stream);
            } else if !std::mem::replace(&mut acks.is_owed, true) {
                self.owing.push(key);
                self.owed_at = self.owed_at.min(due);
            }
        } else if !acks.is_owed && self.owing.pop_if(|last| *last == key).is_some() {
            self.owed_at = if self.owing.is_empty() { Time::NEVER } else { self.owed_at };
        }
        let acks = &mut stream.acks;
        if acks.is_waiting() && !std::mem::replace(&mut acks.is_watched, true) {
            self.waiting.push(key);
            self.pause = ACK_CHECK[0];
            self.look_at = self.look_at.min(self.next_look(now));
        }
        std::mem::take(&mut acks.has_news)
    }

    fn next_look(&self, now: Time) -> Time {
        match self.waiting.len() as u32 {
            0 => Time::NEVER,
            count => now + self.pause + ACK_CHECK_EACH * count,
        }
    }

    /// Does what is due, and tells `wake` the token of each stream whose owner is to look.
    #[cold]
    pub(in crate::net) fn on_timer(
        &mut self,
        now: Time,
        streams: &mut slab::Slab<KernelStream>,
        mut wake: impl FnMut(u64),
    ) {
        if self.owed_at <= now {
            self.owed_at = Time::NEVER;
            for key in self.owing.drain(..) {
                streams.get_mut(key).filter(|it| it.acks.is_owed).into_iter().for_each(acknowledge);
            }
        }
        if self.look_at <= now {
            self.waiting.retain(|&key| {
                let Some(stream) = streams.get_mut(key) else { return false };
                stream.acks.is_watched &= stream.acks.is_waiting();
                if stream.acks.is_watched {
                    stream.acks.note_edge();
                    wake(stream.token);
                }
                stream.acks.is_watched
            });
            self.pause = (2 * self.pause).min(ACK_CHECK[1]);
            self.look_at = self.next_look(now);
        }
    }
}

/// Sends the ACK that the kernel may be holding back for a reply.
fn acknowledge(stream: &mut KernelStream) {
    stream.acks.is_owed = false;
    // It fails only where ACKs are not ours to time.
    let _ = stream.socket.set_tcp_quickack(true);
}
