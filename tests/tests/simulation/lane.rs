//! One direction of a connection: posts a program, and checks its completions at both ends.

use std::collections::{BTreeMap, VecDeque};

use placewire::{
    Access, Buffer, Completion, ErrorKind, Grant, MemoryRegion, MemoryWindow, Operation,
    ProtectionDomain, QueuePair, ScatterList, Span, Work,
};
use placewire_sys::Time;

use crate::dice::Dice;
use crate::model::{Atomic, assert_bytes, assert_region};
use crate::program::{Action, GUARD, Place, Program, Step};
use crate::receives::Receives;

/// What a lane has to know of the end that it sends to.
pub struct Peer<'a> {
    pub domain: &'a ProtectionDomain,
    pub queue_pair: u64,
    pub counter: Span,
}

pub struct Lane<'a> {
    program: &'a Program,
    /// Whether the connection will end abruptly, so that work may fail.
    doomed: bool,
    staging: MemoryRegion,
    /// The regions that local invalidations name, by step.
    victims: BTreeMap<usize, MemoryRegion>,
    target: MemoryRegion,
    windows: Vec<MemoryWindow>,
    counter: Span,
    /// What its additions to the counter found.
    pub counts: Vec<u64>,
    /// Built, and not yet taken by the send queue.
    batch: VecDeque<Work>,
    built: usize,
    due: Time,
    completed: usize,
    send_failed: bool,
    /// The steps that use a receive and have not been delivered.
    undelivered: VecDeque<usize>,
    last_receive: Option<u64>,
    receive_failed: bool,
}

impl<'a> Lane<'a> {
    pub fn new(
        dice: &mut Dice,
        program: &'a Program,
        domain: &ProtectionDomain,
        peer: Peer<'_>,
        doomed: bool,
    ) -> Self {
        let open = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let mut register = |domain: &ProtectionDomain, bytes: &[u8], access| {
            domain.register(bytes.into(), Grant::new(access).base(dice.base())).unwrap()
        };
        let steps = || program.steps.iter().enumerate();
        let staging = register(domain, &program.staging.before, Access::LOCAL_WRITE);
        let target = register(peer.domain, &program.target.before, open);
        let victims = steps()
            .filter(|(_, step)| matches!(step.action, Action::InvalidateLocal))
            .map(|(index, _)| (index, register(domain, &[0], open)))
            .collect();
        let windows = (0..program.windows).map(|_| {
            let grant = Grant::new(open).base(dice.base()).only_for(peer.queue_pair);
            target.window(GUARD, program.target.before.len() - 2 * GUARD, grant).unwrap()
        });
        Self {
            program,
            doomed,
            staging,
            victims,
            windows: windows.collect(),
            target,
            counter: peer.counter,
            counts: Vec::new(),
            batch: VecDeque::new(),
            built: 0,
            due: Time(0),
            completed: 0,
            send_failed: false,
            undelivered: steps().filter(|step| step.1.action.uses_receive()).map(|s| s.0).collect(),
            last_receive: None,
            receive_failed: false,
        }
    }

    pub fn posted(&self) -> usize {
        self.built - self.batch.len()
    }

    pub fn is_posted(&self) -> bool {
        self.posted() == self.program.steps.len()
    }

    pub fn is_done(&self) -> bool {
        self.completed == self.program.steps.len() && (self.doomed || self.undelivered.is_empty())
    }

    pub fn wake(&self, now: Time) -> Time {
        if self.due > now && self.built < self.program.steps.len() { self.due } else { Time::NEVER }
    }

    pub fn describe(&self) -> String {
        let (steps, posted, completed) = (self.program.steps.len(), self.posted(), self.completed);
        let next = self.undelivered.front();
        format!("{posted} of {steps} posted, {completed} completed, next to deliver {next:?}")
    }

    /// Posts some of what is due, alone or as a batch. True if the queue took any.
    pub fn post(&mut self, dice: &mut Dice, now: Time, pair: &QueuePair, delay: usize) -> bool {
        let (posted, left) = (self.posted(), self.program.steps.len() - self.built);
        if self.batch.is_empty() && left > 0 && now >= self.due {
            let count = dice.pick(&[1, 1, 1, 4, 50]).min(left);
            if count > 1 || !self.post_alone(pair) {
                let batch = (self.built..self.built + count).map(|index| self.work(index));
                self.batch = batch.collect();
            }
            self.built += count;
            if dice.one_in(3) {
                self.due = now + dice.micros_up_to(delay);
            }
        }
        if !self.batch.is_empty()
            && let Err(error) = pair.post_all(&mut self.batch)
        {
            assert_eq!(error.kind(), ErrorKind::QueueFull, "{error}");
        }
        self.posted() > posted
    }

    fn post_alone(&self, pair: &QueuePair) -> bool {
        let Err(refusal) = pair.post(self.work(self.built)) else { return true };
        assert_eq!(refusal.error().kind(), ErrorKind::QueueFull, "{refusal}");
        let pieces = self.program.steps[self.built].pieces.iter();
        let owned = pieces.filter(|piece| piece.staged_at.is_none()).count();
        assert_eq!(refusal.into_buffers().count(), owned, "refused work lost a buffer");
        false
    }

    fn work(&self, index: usize) -> Work {
        let step = &self.program.steps[index];
        let (local, len) = (self.local(step), step.data.len());
        let work = match step.action {
            Action::Send(None) => Work::send(local),
            Action::Send(Some(window)) => {
                Work::send(local).with_invalidate(self.windows[window].span().stag)
            }
            Action::Write(place, None) => Work::write(local, self.remote(place, len)),
            Action::Write(place, Some(value)) => {
                Work::write(local, self.remote(place, len)).with_immediate(value)
            }
            Action::Immediate(value) => Work::immediate(value),
            Action::Read(place) => Work::read(local, self.remote(place, len)),
            Action::Atomic(place, atomic, _) => atomic_work(local, self.remote(place, 8), atomic),
            Action::Count => Work::fetch_add((), self.counter, 1),
            Action::InvalidateLocal => Work::invalidate(self.victims[&index].span().stag),
        };
        work.id(index as u64)
            .signalled(step.signalled)
            .solicited(step.solicited)
            .fenced(step.fenced)
    }

    fn local(&self, step: &Step) -> ScatterList {
        let pieces = step.pieces.iter().map(|piece| match piece.staged_at {
            Some(start) => self.staging.span().slice(start as u64, piece.part.len() as u64).into(),
            None if step.action.has_response() => Buffer::zeroed(piece.part.len()).into(),
            None => ScatterList::from(Buffer::from(&step.data[piece.part.clone()])),
        });
        pieces.collect()
    }

    fn remote(&self, place: Place, len: usize) -> Span {
        let (span, start) = match place.window {
            Some(window) => (self.windows[window].span(), place.start - GUARD),
            None => (self.target.span(), place.start),
        };
        span.slice(start as u64, len as u64)
    }

    /// Checks a completion of the send queue, and with it the unsignalled work before it.
    pub fn complete(&mut self, completion: Completion) {
        let (first, index) = (self.completed, completion.id() as usize);
        assert!((first..self.posted()).contains(&index), "step {index} completed out of turn");
        let steps = &self.program.steps;
        let silent = |step: &Step| !step.signalled && !self.send_failed;
        assert!(steps[first..index].iter().all(silent), "a completion before {index} was lost");
        let step = &steps[index];
        assert_eq!(completion.operation(), operation(step.action));
        let succeeded = judge(&completion, self.doomed, &mut self.send_failed);
        if succeeded {
            assert!(step.signalled, "unsignalled step {index} gave a completion");
            let (len, value) = match step.action {
                Action::Atomic(.., old) => (8, Some(old)),
                Action::Count => {
                    self.counts.push(completion.value().expect("an atomic found no value"));
                    (8, completion.value())
                }
                _ => (step.data.len(), None),
            };
            assert_eq!((completion.byte_len(), completion.value()), (len, value), "step {index}");
        }
        let mut buffers = completion.into_buffers();
        for at in first..=index {
            self.check_local(at, &mut buffers, succeeded || at < index);
        }
        assert!(buffers.next().is_none(), "step {index} gave back a buffer too many");
        self.completed = index + 1;
    }

    fn check_local(&self, index: usize, buffers: &mut placewire::Buffers, succeeded: bool) {
        let (step, what) = (&self.program.steps[index], "the local memory of finished work");
        for piece in &step.pieces {
            let expected = &step.data[piece.part.clone()];
            match piece.staged_at {
                Some(start) if succeeded => assert_region(&self.staging, start, expected, what),
                Some(_) => {}
                None => {
                    let buffer = buffers.next().expect("a buffer was lost");
                    assert_eq!(buffer.len(), expected.len());
                    if succeeded {
                        assert_bytes(&buffer, expected, what);
                    }
                }
            }
        }
        if let Some(victim) = self.victims.get(&index).filter(|_| succeeded) {
            assert!(!victim.is_valid(), "step {index} left its STag valid");
        }
    }

    /// Checks the completion of a receive at the peer.
    pub fn deliver(&mut self, completion: Completion, receives: &mut Receives) {
        let earlier = self.last_receive.replace(completion.id());
        assert!(earlier < self.last_receive, "receives completed out of order");
        let may_fail = self.doomed || self.undelivered.is_empty();
        if !judge(&completion, may_fail, &mut self.receive_failed) {
            return receives.take(completion, None);
        }
        let index = self.undelivered.pop_front().expect("a message was delivered twice");
        let step = &self.program.steps[index];
        let (kind, len, value, message) = match step.action {
            Action::Write(_, Some(value)) | Action::Immediate(value) => {
                let written = self.program.written_before_immediate(index);
                (Operation::ReceiveImmediate, written, Some(value), &[][..])
            }
            _ => (Operation::Receive, step.data.len(), None, &step.data[..]),
        };
        let window = match step.action {
            Action::Send(Some(window)) => Some(&self.windows[window]),
            _ => None,
        };
        let found = (completion.operation(), completion.byte_len(), completion.value());
        assert_eq!(found, (kind, len, value), "the delivery of step {index}");
        assert_eq!(completion.is_solicited(), step.solicited);
        assert_eq!(completion.invalidated(), window.map(|window| window.span().stag));
        assert!(!window.is_some_and(MemoryWindow::is_valid), "step {index} left its STag valid");
        let placed = self.program.placed_by(index);
        let expected = &self.program.target.after[placed.clone()];
        assert_region(&self.target, placed.start, expected, "a Write before a delivered message");
        receives.take(completion, Some(message));
    }

    /// Checks the regions once the connection has closed.
    pub fn check_memory(&self) {
        let Program { target, staging, .. } = self.program;
        let end = target.before.len() - GUARD;
        assert_region(&self.target, 0, &target.before[..GUARD], "the target's guard");
        assert_region(&self.target, end, &target.before[end..], "the target's guard");
        if !self.doomed {
            assert_region(&self.target, 0, &target.after, "the target region");
            assert_region(&self.staging, 0, &staging.after, "the staging region");
        }
    }
}

/// Whether the work succeeded. After one failure on a queue, all that follows must be flushed.
fn judge(completion: &Completion, may_fail: bool, has_failed: &mut bool) -> bool {
    match completion.result() {
        Ok(()) => assert!(!*has_failed, "work succeeded after a failure: {completion:?}"),
        Err(error) => {
            assert!(may_fail && error.kind() == ErrorKind::Flushed, "work failed: {completion:?}");
            *has_failed = true;
        }
    }
    !*has_failed
}

fn atomic_work(local: ScatterList, remote: Span, atomic: Atomic) -> Work {
    match atomic {
        Atomic::FetchAdd { add, mask } => {
            mask.into_iter().fold(Work::fetch_add(local, remote, add), Work::with_add_mask)
        }
        Atomic::CompareSwap { compare, swap, masks: None } => {
            Work::compare_swap(local, remote, compare, swap)
        }
        Atomic::CompareSwap { compare, swap, masks: Some((compared, swapped)) } => {
            Work::compare_swap(local, remote, compare, swap).with_swap_masks(compared, swapped)
        }
    }
}

fn operation(action: Action) -> Operation {
    match action {
        Action::Send(_) => Operation::Send,
        Action::Write(..) => Operation::Write,
        Action::Immediate(_) => Operation::Immediate,
        Action::Read(_) => Operation::Read,
        Action::Atomic(_, Atomic::CompareSwap { .. }, _) => Operation::CompareSwap,
        Action::Atomic(..) | Action::Count => Operation::FetchAdd,
        Action::InvalidateLocal => Operation::Invalidate,
    }
}
