//! The settings that only `placewire-verbs` makes, to behave as InfiniBand does.

use std::time::Duration;

use super::Connection;
use crate::ScatterList;
use crate::queues::{Action, Resources, Work};

impl Connection {
    /// For a connection that has not started.
    pub(crate) fn complete_once_sent(&mut self) {
        self.session.requester.waits_for_acks = false;
    }

    pub(crate) fn set_receive_wait(&mut self, wait: Duration) {
        self.timeouts.receive = wait;
    }

    pub(crate) fn take_datagrams(&mut self) {
        self.session.inbound.takes_datagrams = true;
    }

    pub(crate) fn set_rnr_timer(&mut self, timer: Duration) {
        self.rnr_timer = timer;
    }

    /// It goes with the next work.
    pub(crate) fn set_rnr_retry(&mut self, resources: &mut Resources, count: u8) {
        let work = Work::new(Action::RnrRetry(count), ScatterList::default());
        self.session.requester.push_hidden(work);
        self.flush_if_closed(resources);
    }

    pub(crate) fn retry_rejections(&mut self) {
        self.dial.iter_mut().for_each(|dial| dial.retries_rejections = true);
    }

    pub(crate) fn send_room(&self) -> usize {
        self.session.requester.room()
    }
}
