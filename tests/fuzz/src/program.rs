//! The program at the fuzzed end: posts work, and checks that each piece completes once.

use std::collections::VecDeque;

use placewire::internals::Loopback;
use placewire::{Buffer, Operation, ScatterList, Span, Work};

use crate::arena::{Arena, REGION_LEN};
use crate::script::Script;

const REMOTE: Span = Span { stag: 0x1234, offset: 0x1000, len: 1 << 20 };

struct Posted {
    id: u64,
    len: usize,
    signalled: bool,
}

#[derive(Default)]
pub struct Program {
    sends: VecDeque<Posted>,
    receives: VecDeque<Posted>,
    last_id: u64,
    has_failed: bool,
    has_failed_receive: bool,
}

impl Program {
    pub fn post(&mut self, script: &mut Script, connection: &mut Loopback, arena: &mut Arena) {
        let kind = script.byte() % 8;
        let len = if matches!(kind, 4 | 5) { script.pick(&[8, 0]) } else { script.length() };
        let local = memory(script, arena, len);
        let work = match kind {
            0 | 1 => Work::read(local, REMOTE),
            2 => Work::send(local),
            3 => Work::write(local, REMOTE).with_immediate(1),
            4 => Work::fetch_add(local, REMOTE, 1),
            5 => Work::compare_swap(local, REMOTE, 1, 2),
            6 => Work::write(local, REMOTE),
            _ => Work::invalidate(arena.stag(script)),
        };
        let (id, signalled) = (self.next_id(), !script.flag());
        if connection.post(work.id(id).signalled(signalled).fenced(script.flag())).is_ok() {
            self.sends.push_back(Posted { id, len, signalled });
        }
    }

    pub fn receive(&mut self, script: &mut Script, connection: &mut Loopback, arena: &mut Arena) {
        let (id, len) = (self.next_id(), if script.flag() { script.length() } else { 2000 });
        if connection.post_receive(id, memory(script, arena, len)).is_ok() {
            self.receives.push_back(Posted { id, len, signalled: true });
        }
    }

    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn poll(&mut self, connection: &mut Loopback) {
        while let Some(completion) = connection.poll() {
            let received =
                matches!(completion.operation(), Operation::Receive | Operation::ReceiveImmediate);
            let queue = if received { &mut self.receives } else { &mut self.sends };
            while queue.pop_front_if(|work| !work.signalled && work.id < completion.id()).is_some()
            {
            }
            let work = queue.pop_front().expect("work completed twice");
            assert_eq!(completion.id(), work.id, "work completed out of turn");
            let failed = completion.result().is_err();
            // Sends that came before the end are kept for receives that are posted after it.
            let is_kept = received && !self.has_failed_receive;
            self.has_failed_receive |= received && failed;
            assert!(failed || is_kept || !self.has_failed, "work succeeded after a failure");
            assert!(failed || work.signalled, "unsignalled work gave a completion");
            self.has_failed |= failed;
            if completion.operation() == Operation::Receive {
                assert!(completion.byte_len() <= work.len, "a message is longer than its receive");
            }
        }
    }

    /// For a connection that has closed.
    pub fn finish(mut self, connection: &mut Loopback) {
        self.poll(connection);
        let mut left = self.sends.iter().chain(&self.receives);
        assert!(!left.any(|work| work.signalled), "work never completed");
    }
}

/// A buffer, which the sanitizer guards, and perhaps part of a region after it.
fn memory(script: &mut Script, arena: &mut Arena, len: usize) -> ScatterList {
    if !script.flag() {
        return Buffer::zeroed(len).into();
    }
    let registered = script.up_to(len);
    let start = script.pick(&[0, REGION_LEN - registered]);
    let mut memory = ScatterList::from(Buffer::zeroed(len - registered));
    memory.push(arena.local(start, registered));
    memory
}
