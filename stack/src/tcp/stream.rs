//! A flow as its owner sees it.

use std::collections::VecDeque;

use placewire_nic::Port;

use super::context::Context;
use super::flow::Flow;
use crate::stream::{ByteStream, LentRecords, StreamStatus, TcpTraits};

/// Once the stream has failed or been shut down, it has no room.
pub(crate) struct Stream<'a> {
    pub(super) flow: &'a mut Flow,
    pub(super) index: usize,
    pub(super) context: &'a mut Context,
    pub(super) port: &'a dyn Port,
    pub(super) touched: &'a mut VecDeque<usize>,
}

impl Stream<'_> {
    #[inline]
    fn touch(&mut self) {
        if !std::mem::replace(&mut self.flow.touched, true) {
            self.touched.push_back(self.index);
        }
    }

    #[inline]
    fn is_writable(&self) -> bool {
        !self.flow.has_failed() && !self.flow.sender.is_closing()
    }
}

impl ByteStream for Stream<'_> {
    fn status(&self) -> StreamStatus {
        self.flow.status
    }

    fn segment_size(&self) -> usize {
        self.flow.sender.mss()
    }

    fn segment_room(&self) -> usize {
        self.flow.sender.segment_room()
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.is_writable() {
            self.flow.sender.queue.reserve(len, &mut self.context.pool)
        } else {
            None
        }
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        if len > 0 {
            self.flow.sender.commit(len);
            self.touch();
        }
    }

    #[inline]
    fn loan_room(&self) -> usize {
        // A port that takes large frames reads them from the queue, which makes that the one copy.
        if self.is_writable() && self.context.large_payload == 0 {
            self.flow.sender.queue.room()
        } else {
            0
        }
    }

    #[inline]
    fn borrow(&mut self, records: LentRecords) {
        self.flow.sender.borrow(records);
        self.touch();
    }

    fn return_loans(&mut self) {
        self.flow.return_loans(self.context);
    }

    #[inline]
    fn has_checked_crc(&self) -> bool {
        self.flow.receiver.has_sound_crc(&self.context.batch)
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        if !self.is_writable() {
            return 0;
        }
        self.touch();
        self.flow.sender.queue.write(bytes, &mut self.context.pool)
    }

    #[inline]
    fn received(&mut self) -> &[u8] {
        self.flow.receiver.received(&self.context.batch, self.port)
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        if len > 0 {
            self.flow.receiver.consume(len, &mut self.context.batch);
            self.flow.was_read = true;
            self.touch();
        }
    }

    fn peer_closed(&self) -> bool {
        self.flow.receiver.has_fin()
    }

    fn shutdown(&mut self) {
        self.flow.sender.close();
        self.touch();
    }

    #[inline]
    fn request_ack(&mut self) -> u64 {
        self.flow.sender.request_ack()
    }

    fn expect_prompt_acks(&mut self) {
        self.flow.sender.expect_prompt_acks();
    }

    fn hurry_only_requested_acks(&mut self) {
        self.flow.sender.pushes_only_awaited = true;
    }

    #[inline]
    fn acknowledged(&mut self) -> u64 {
        self.flow.sender.unacknowledged().start
    }

    fn tcp_traits(&self) -> TcpTraits {
        TcpTraits {
            peer_is_a_host: self.flow.peer_is_a_host(),
            sends_large_frames: self.context.large_payload > 0,
        }
    }

    fn backlog(&self) -> usize {
        self.flow.sender.queue.len()
    }

    fn is_drained(&self) -> bool {
        self.flow.sender.is_drained()
    }
}
