//! One RDMA channel: its requests, its credits and its end.

mod commands;
mod management;
mod units;

use std::collections::VecDeque;
use std::net::SocketAddr;

use placewire::{
    Buffer, Completion, CompletionQueue, Endpoint, Operation, ProtectionDomain, QueuePair,
    QueuePairOptions, Work,
};
use slab::Slab;

pub(crate) use self::units::Units;
use crate::attention::Nexus;
use crate::disk::Disks;
use crate::limits::{CHANNEL_BUDGET, CREDITS};
use crate::polling::Transfers;
use crate::pool::Pool;
use crate::task::{Abort, DiskSet, RANGE_COST, Stage, Task};
use crate::wire::{Login, Logout, Request};

/// An initiator that takes its responses never has this many tasks. One that guesses at its
/// credits without reading could have any number.
const MAX_TASKS: usize = 4096;

/// Room for all the work that the budget allows, a response to each task, and a logout.
const SEND_DEPTH: usize = CHANNEL_BUDGET / RANGE_COST + MAX_TASKS + 1;

/// The id of work that belongs to no task.
const NO_TASK: u64 = u64::MAX;

/// What all channels share.
pub(crate) struct Resources {
    pub(crate) disks: Disks,
    pub(crate) pool: Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Open,
    /// Waiting for the connection to close. Requests are ignored.
    Leaving,
    Closed,
}

pub(crate) struct Channel {
    pub(crate) queue_pair: QueuePair,
    pub(crate) peer: SocketAddr,
    pub(crate) nexus: Nexus,
    /// The disks whose tasks it has asked to abort, on all the channels of its nexus.
    pub(crate) wants_reset: DiskSet,
    /// Why it ended, if that was not in good order.
    pub(crate) fault: Option<String>,
    units: Units,
    domain: ProtectionDomain,
    state: State,
    immediate_offset: Option<usize>,
    tasks: Slab<Task>,
    waiting: VecDeque<usize>,
    managing: Vec<usize>,
    /// Work that is posted together at the end of the channel's turn.
    outbox: VecDeque<Work>,
    /// What the initiator may still send, and what the next response gives back.
    credits: u32,
    credits_due: u32,
    /// What its tasks have taken from the budget.
    charged: usize,
    /// The ordered task that has the channel to itself.
    alone: Option<usize>,
}

impl Channel {
    /// A channel with its receives posted, whose queue pair is ready to be accepted.
    pub(crate) fn new(
        endpoint: &Endpoint,
        completions: &CompletionQueue,
        peer: SocketAddr,
        login: &Login,
        units: Units,
    ) -> placewire::Result<Self> {
        // One more than the credits, so that a request too many is seen and not held back.
        let receives = CREDITS as usize + 1;
        let domain = endpoint.protection_domain();
        let queues = QueuePairOptions::new(completions).receive_depth(receives);
        let queue_pair = domain.queue_pair(queues.send_depth(SEND_DEPTH))?;
        let mut memory = Buffer::zeroed(receives * login.max_request);
        for index in (0..receives).rev() {
            queue_pair.post_receive(NO_TASK, memory.split_off(index * login.max_request))?;
        }
        Ok(Self {
            queue_pair,
            peer,
            nexus: Nexus { host: peer.ip(), ports: login.ports },
            wants_reset: 0,
            fault: None,
            units,
            domain,
            state: State::Open,
            immediate_offset: login.immediate_offset,
            tasks: Slab::new(),
            waiting: VecDeque::new(),
            managing: Vec::new(),
            outbox: VecDeque::new(),
            credits: CREDITS,
            credits_due: 0,
            charged: 0,
            alone: None,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.state == State::Open
    }

    /// Whether it has closed and the disk holds nothing of it, so that it can be dropped.
    pub(crate) fn is_finished(&self) -> bool {
        self.state == State::Closed && self.tasks.is_empty()
    }

    /// Whether it has closed, and none of `disks` holds anything of it.
    pub(crate) fn only_waits_for_other_than(&self, disks: DiskSet) -> bool {
        self.state == State::Closed && self.tasks.iter().all(|(_, task)| task.disks() & disks == 0)
    }

    pub(crate) fn complete(&mut self, completion: Completion, resources: &mut Resources) {
        if self.state == State::Closed {
            return;
        }
        if completion.result().is_err() {
            return self.close(self.queue_pair.error().map(|error| error.to_string()));
        }
        match completion.operation() {
            Operation::Receive | Operation::ReceiveImmediate => self.receive(completion, resources),
            _ if self.is_open() => self.work_done(completion.id() as usize, resources),
            _ => {}
        }
    }

    /// Starts the tasks that there is room for, and posts the work that has gathered.
    pub(crate) fn advance(&mut self, resources: &mut Resources) {
        self.start_waiting(resources);
        if self.is_open()
            && !self.outbox.is_empty()
            && let Err(error) = self.queue_pair.post_all(&mut self.outbox)
        {
            self.close(Some(error.to_string()));
        }
    }

    /// Tells the initiator why, and starts to close.
    pub(crate) fn log_out(&mut self, reason: Logout) {
        if self.is_open() {
            self.fault = (reason != Logout::Stopping).then(|| reason.to_string());
            // If it cannot be posted, the initiator learns of the end from the close.
            let _ = self.queue_pair.post(Work::send(Buffer::from(reason.encode())).id(NO_TASK));
            self.leave();
        }
    }

    /// Closes without waiting for the initiator. Only the tasks at the disk stay.
    pub(crate) fn close(&mut self, fault: Option<String>) {
        self.queue_pair.abort();
        self.state = State::Closed;
        self.fault = self.fault.take().or(fault);
        self.forget_requests();
        self.tasks.retain(|_, task| task.stage == Stage::AtDisk);
    }

    /// Adds the buffers that are on their way to or from the initiator.
    pub(crate) fn count_transfers(&self, transfers: &mut Transfers) {
        for (_, task) in self.tasks.iter().take_while(|_| self.charged > 0) {
            if let Some(region) = &task.region {
                transfers.add(region.span().len as usize, task.stage != Stage::Responding);
            }
        }
    }

    fn leave(&mut self) {
        self.queue_pair.disconnect();
        self.state = State::Leaving;
        self.forget_requests();
    }

    fn forget_requests(&mut self) {
        self.waiting.clear();
        self.managing.clear();
        self.outbox.clear();
        for (_, task) in &mut self.tasks {
            task.abort = Some(Abort::Silently);
            self.units.note_unanswered(task);
        }
    }

    fn receive(&mut self, completion: Completion, resources: &Resources) {
        let len =
            if completion.operation() == Operation::Receive { completion.byte_len() } else { 0 };
        let Some(buffer) = completion.into_buffers().next() else { return };
        let request = Request::parse(&buffer[..len], self.immediate_offset);
        if let Err(error) = self.queue_pair.post_receive(NO_TASK, buffer) {
            return self.close(Some(error.to_string()));
        }
        match request {
            _ if !self.is_open() => {}
            Err(reason) => self.log_out(reason),
            Ok(Request::Logout) => self.leave(),
            Ok(_) if self.credits == 0 || self.tasks.len() >= MAX_TASKS => {
                self.log_out(Logout::NoCredit);
            }
            Ok(Request::Command(command)) => {
                self.credits -= 1;
                let task = self.units.task_for(command, &resources.disks);
                self.waiting.push_back(self.tasks.insert(task));
            }
            Ok(Request::Management(request)) => {
                self.credits -= 1;
                self.manage(request);
            }
        }
    }
}
