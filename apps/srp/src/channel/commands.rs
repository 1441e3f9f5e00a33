//! A command's way: its table and data come by RDMA Read, it visits the disk, and its data and
//! response go back. Each task has at most one signalled piece of work, which carries its key.

use placewire::{Access as Rights, Buffer, MemoryRegion, Span, Work};

use super::{Channel, Resources, State};
use crate::disk::{Failure, Job};
use crate::limits::CHANNEL_BUDGET;
use crate::scsi::{Access, Action, Sense};
use crate::task::{Abort, Stage, Task};
use crate::wire::{self, Data, Status};

/// One core does one thing at a time, and more buffers would only leave its cache.
const ONE_CORE_BUDGET: usize = 9 << 18;

impl Channel {
    pub(super) fn start_waiting(&mut self, resources: &mut Resources) {
        let budget = if resources.disks.share_one_core { ONE_CORE_BUDGET } else { CHANNEL_BUDGET };
        while let Some(&key) = self.waiting.front().filter(|&&key| self.may_start(key, budget)) {
            self.waiting.pop_front();
            let task = &mut self.tasks[key];
            task.charge = task.cost();
            self.charged += task.charge;
            self.alone = task.ordered.then_some(key);
            match task.data {
                Data::Table { table, .. } => {
                    task.stage = Stage::FetchingTable;
                    let buffer = resources.pool.take(table.len as usize);
                    if let Some(local) = self.lend(key, buffer) {
                        self.outbox.push_back(Work::read(local, table).id(key as u64));
                    }
                }
                _ => self.run(key, resources),
            }
        }
    }

    fn may_start(&self, key: usize, budget: usize) -> bool {
        let task = &self.tasks[key];
        self.alone.is_none()
            && (self.charged == 0 || self.charged + task.cost() <= budget)
            && (!task.ordered || self.charged == 0)
    }

    /// Runs a command whose ranges are known.
    fn run(&mut self, key: usize, resources: &mut Resources) {
        let (task, pool) = (&mut self.tasks[key], &mut resources.pool);
        self.units.interrupt(task);
        let access = match &task.action {
            Err(sense) => {
                let status = Status::Check(*sense);
                return self.respond(key, status);
            }
            Ok(Action::Reply(bytes)) => {
                let data = (!bytes.is_empty()).then(|| pool.copy_of(bytes));
                return self.succeed(key, data);
            }
            Ok(Action::Access(access)) => *access,
        };
        match (access.data_out(), access.data_in(), &task.data) {
            (0, 0, _) => self.submit(key, access, None, resources),
            (0, len, _) => {
                let mut data = pool.take(len);
                if resources.disks.list[disk_of(task)].read_cached(access, &mut data) {
                    self.succeed(key, Some(data));
                } else {
                    self.submit(key, access, Some(data), resources);
                }
            }
            (len, _, Data::Immediate(bytes)) => {
                let data = pool.copy_of(&bytes[..len]);
                self.submit(key, access, Some(data), resources);
            }
            (len, ..) => {
                task.stage = Stage::FetchingData;
                self.move_data(key, pool.take(len), |local, remote, is_last| {
                    Work::read(local, remote).signalled(is_last)
                });
            }
        }
    }

    pub(super) fn work_done(&mut self, key: usize, resources: &mut Resources) {
        let task = &mut self.tasks[key];
        let buffer = task.region.take().map(MemoryRegion::deregister);
        match (task.stage, &task.action) {
            (Stage::Responding, _) => self.remove(key),
            _ if task.abort.is_some() => drop(self.end_if_aborted(key)),
            (Stage::FetchingData, &Ok(Action::Access(access))) => {
                return self.submit(key, access, buffer, resources);
            }
            _ => match Data::from_table(buffer.as_deref().unwrap_or(&[]), task.data.size()) {
                Some(data) => {
                    task.data = data;
                    self.run(key, resources);
                }
                None => self.respond(key, Status::Check(Sense::INVALID_INFORMATION_UNIT)),
            },
        }
        resources.pool.give(buffer);
    }

    pub(crate) fn job_done(&mut self, job: Job, resources: &mut Resources) {
        let Job { task: key, access, data, result, .. } = job;
        match result {
            _ if self.end_if_aborted(key) => {}
            Ok(()) if access.data_in() > 0 => return self.succeed(key, data),
            Ok(()) => self.respond(key, Status::Good),
            // The image has shrunk under it, which the initiator hears first.
            Err(Failure { sense: Sense::OUT_OF_RANGE, .. }) => {
                self.tasks[key].action = Err(Sense::OUT_OF_RANGE);
                self.run(key, resources);
            }
            Err(failure) => self.respond(key, Status::Check(failure.sense)),
        }
        resources.pool.give(data);
    }

    /// For a task that neither the disk nor posted work is using. True if it was aborted.
    pub(super) fn end_if_aborted(&mut self, key: usize) -> bool {
        match self.tasks[key].abort {
            None => return false,
            Some(Abort::WithStatus) => self.respond(key, Status::Aborted),
            Some(Abort::Silently) => {
                self.credits_due += 1;
                self.remove(key);
            }
        }
        true
    }

    pub(super) fn respond(&mut self, key: usize, status: Status) {
        let task = &mut self.tasks[key];
        let credits = 1 + std::mem::take(&mut self.credits_due);
        self.credits += credits;
        task.stage = Stage::Responding;
        self.units.count(task, status);
        let response = wire::response(task.tag, credits, status, task.lengths);
        self.outbox.push_back(Work::send(Buffer::from(response)).id(key as u64));
    }

    fn succeed(&mut self, key: usize, data_in: Option<Buffer>) {
        // Set first, so that a close on the way does not take the task for the disk's.
        self.tasks[key].stage = Stage::Responding;
        if let Some(data) = data_in {
            self.move_data(key, data, |local, remote, _| {
                Work::write(local, remote).signalled(false)
            });
        }
        if self.state == State::Open {
            self.respond(key, Status::Good);
        }
    }

    fn submit(
        &mut self,
        key: usize,
        access: Access,
        data: Option<Buffer>,
        resources: &mut Resources,
    ) {
        self.tasks[key].stage = Stage::AtDisk;
        let (channel, disk) = (self.queue_pair.id(), disk_of(&self.tasks[key]));
        let job = Job { channel, task: key, disk, access, data, result: Ok(()) };
        resources.disks.list[disk].submit(job);
    }

    /// Lays `buffer` over the task's ranges, and queues what `work` makes of each local part, its
    /// remote part, and whether it is the last.
    fn move_data(&mut self, key: usize, buffer: Buffer, work: impl Fn(Span, Span, bool) -> Work) {
        let Some(local) = self.lend(key, buffer) else { return };
        let Data::Spans(spans) = &self.tasks[key].data else { return };
        let mut done = 0;
        for &remote in spans {
            let len = remote.len.min(local.len - done);
            if len > 0 {
                let work = work(local.slice(done, len), remote, done + len == local.len);
                self.outbox.push_back(work.id(key as u64));
                done += len;
            }
        }
    }

    /// Lets posted work use parts of `buffer`, which no peer can reach. Failure closes the channel.
    fn lend(&mut self, key: usize, buffer: Buffer) -> Option<Span> {
        match self.domain.register(buffer, Rights::LOCAL_WRITE) {
            Ok(region) => Some(self.tasks[key].region.insert(region).span()),
            Err(error) => {
                self.close(Some(error.to_string()));
                None
            }
        }
    }

    fn remove(&mut self, key: usize) {
        self.charged -= self.tasks.remove(key).charge;
        self.alone.take_if(|alone| *alone == key);
    }
}

fn disk_of(task: &Task) -> usize {
    task.disk.expect("only a command for a disk comes to an access")
}
