//! A random program for one send queue, with the result that each operation must have.
//!
//! Operations overlap freely in the peer's memory. One is fenced where the RFCs would otherwise
//! allow two outcomes, so a program has exactly one, and it depends on all the ordering rules.

use std::ops::Range;

use crate::dice::Dice;
use crate::model::{Atomic, Memory, overlap};

/// How many bytes on each side of the memory in use must stay as they are.
pub const GUARD: usize = 16;

/// A place in the peer's target region, reached by the region's STag or by a window's.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub start: usize,
    pub window: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// May invalidate one of the windows.
    Send(Option<usize>),
    Write(Place, Option<u64>),
    Immediate(u64),
    Read(Place),
    /// With the value that it finds.
    Atomic(Place, Atomic, u64),
    /// Adds 1 to the word that all of the peer's connections share.
    Count,
    InvalidateLocal,
}

impl Action {
    pub fn has_response(self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..) | Self::Count)
    }

    pub fn uses_receive(self) -> bool {
        matches!(self, Self::Send(_) | Self::Immediate(_) | Self::Write(_, Some(_)))
    }
}

/// Part of an operation's local memory: a buffer of its own, or a range of the staging region.
pub struct Piece {
    /// Its part of the operation's data.
    pub part: Range<usize>,
    pub staged_at: Option<usize>,
}

pub struct Step {
    pub action: Action,
    pub pieces: Vec<Piece>,
    /// What the pieces hold when it completes.
    pub data: Vec<u8>,
    pub signalled: bool,
    pub solicited: bool,
    pub fenced: bool,
}

impl Step {
    fn changes(&self) -> Range<usize> {
        match self.action {
            Action::Write(place, _) => place.start..place.start + self.data.len(),
            Action::Atomic(place, ..) => place.start..place.start + 8,
            _ => 0..0,
        }
    }
}

pub struct Program {
    pub steps: Vec<Step>,
    /// The peer's memory that the operations name.
    pub target: Memory,
    /// Registered local memory. What a Read leaves there, later work may send on.
    pub staging: Memory,
    /// Each opens the target between its guards. All but the last get invalidated, in order.
    pub windows: usize,
}

impl Program {
    /// Without `responses` it has no Reads or atomics, as an ORD of 0 demands.
    pub fn random(dice: &mut Dice, responses: bool) -> Self {
        // Few long messages or many short ones, so that each seed takes about as long.
        let (count, longest) =
            dice.pick(&[(3, 200_000), (10, 70_000), (40, 10_000), (60, 3000), (150, 200)]);
        let count = if dice.one_in(16) { 8 * count } else { count };
        let target = Memory::new(dice.bytes(longest + longest / 2 + 2 * GUARD));
        let staging = Memory::new(dice.bytes(GUARD));
        let mut program = Self { steps: Vec::new(), target, staging, windows: 1 };
        let (signal_rate, favourite) = (dice.pick(&[1, 1, 2, 20]), dice.below(10));
        for index in 0..=dice.below(count) {
            let kind = if dice.one_in(3) { favourite } else { dice.below(10) };
            // The first goes on the wire, since a responder may have to wait for one.
            let allowed = (responses || !(5..9).contains(&kind)) && (index > 0 || kind != 9);
            let kind = if allowed { kind } else { dice.below(5) };
            let len = length(dice, longest);
            let mut step = program.step(dice, kind, len);
            step.signalled = dice.one_in(signal_rate) || matches!(step.action, Action::Count);
            program.steps.push(step);
        }
        program.steps.last_mut().unwrap().signalled = true;
        program
    }

    fn step(&mut self, dice: &mut Dice, kind: usize, len: usize) -> Step {
        let mut fenced = dice.one_in(16);
        let (action, mut data) = match kind {
            0 | 1 => {
                let window = dice.one_in(5).then_some(self.windows - 1);
                self.windows += usize::from(window.is_some());
                fenced |= window.is_some() && self.target.needs_fence(&(0..usize::MAX));
                (Action::Send(window), dice.bytes(len).to_vec())
            }
            2 | 3 => {
                let place = self.place(dice, len);
                fenced |= self.target.needs_fence(&(place.start..place.start + len));
                (
                    Action::Write(place, dice.one_in(3).then(|| dice.word())),
                    dice.bytes(len).to_vec(),
                )
            }
            4 => (Action::Immediate(dice.word()), Vec::new()),
            5 | 6 => {
                let place = self.place(dice, len);
                (Action::Read(place), self.target.after[place.start..][..len].to_vec())
            }
            7 => {
                let mut place = self.place(dice, 8);
                place.start -= place.start % 8;
                let atomic = atomic(dice, self.target.word(place.start));
                let old = self.target.run(place.start, atomic);
                let local = if dice.one_in(2) { old.to_ne_bytes().to_vec() } else { Vec::new() };
                (Action::Atomic(place, atomic, old), local)
            }
            8 => (Action::Count, Vec::new()),
            _ => (Action::InvalidateLocal, Vec::new()),
        };
        let pieces = match action {
            Action::Send(_) | Action::Write(..) => self.source(dice, &mut data, &mut fenced),
            _ => Vec::new(),
        };
        if fenced {
            self.target.fence();
            self.staging.fence();
        }
        let solicited = action.uses_receive() && dice.one_in(3);
        let mut step = Step { action, pieces, data, signalled: true, solicited, fenced };
        match action {
            Action::Write(place, _) => self.target.write(place.start, &step.data),
            Action::Read(place) | Action::Atomic(place, ..) => {
                let len = if matches!(action, Action::Read(_)) { len } else { 8 };
                self.target.unsettle(place.start..place.start + len);
                step.pieces = self.sink(dice, &step.data);
            }
            _ => {}
        }
        step
    }

    fn place(&self, dice: &mut Dice, len: usize) -> Place {
        let slack = self.target.after.len() - 2 * GUARD - len;
        let any = dice.up_to(slack);
        let start = GUARD + dice.pick(&[0, slack, any, any, any]);
        Place { start, window: dice.one_in(2).then_some(self.windows - 1) }
    }

    /// Some pieces take the latest bytes of the staging region in place of those of `data`.
    fn source(&mut self, dice: &mut Dice, data: &mut [u8], fenced: &mut bool) -> Vec<Piece> {
        let mut pieces = cut(dice, data.len());
        for Piece { part, staged_at } in &mut pieces {
            let staged = self.staging.after.len();
            if part.len() <= staged && dice.one_in(6) {
                let range = staged - part.len()..staged;
                *fenced |= self.staging.needs_fence(&range);
                *staged_at = Some(range.start);
                data[part.clone()].copy_from_slice(&self.staging.after[range]);
            } else if dice.one_in(4) {
                *staged_at = Some(self.staging.append(&data[part.clone()]));
            }
        }
        pieces
    }

    fn sink(&mut self, dice: &mut Dice, data: &[u8]) -> Vec<Piece> {
        let mut pieces = cut(dice, data.len());
        for Piece { part, staged_at } in &mut pieces {
            if dice.one_in(2) {
                let start = self.staging.append(dice.bytes(part.len() + GUARD));
                self.staging.write(start, &data[part.clone()]);
                self.staging.unsettle(start..start + part.len());
                *staged_at = Some(start);
            }
        }
        pieces
    }

    /// The length that immediate data at `index` reports: that of the Write just before it.
    pub fn written_before_immediate(&self, index: usize) -> usize {
        if let Action::Write(..) = self.steps[index].action {
            return self.steps[index].data.len();
        }
        let mut earlier = self.steps[..index].iter().rev();
        match earlier.find(|step| !matches!(step.action, Action::InvalidateLocal)) {
            Some(Step { action: Action::Write(_, None), data, .. }) => data.len(),
            _ => 0,
        }
    }

    /// Bytes of the target that must have their last value once the message at `index` is
    /// delivered: those of the latest Write up to it that nothing changes again.
    pub fn placed_by(&self, index: usize) -> Range<usize> {
        let is_write = |step: &Step| matches!(step.action, Action::Write(..));
        let Some(write) = self.steps[..=index].iter().rposition(is_write) else { return 0..0 };
        let mut range = self.steps[write].changes();
        for later in self.steps[write + 1..].iter().map(Step::changes) {
            if overlap(&range, &later) && later.end < range.end {
                range.start = later.end;
            } else if overlap(&range, &later) {
                range.end = later.start.max(range.start);
            }
        }
        range
    }
}

/// Often near the size of a marker interval or of a segment.
fn length(dice: &mut Dice, longest: usize) -> usize {
    let len = match dice.below(8) {
        0 => dice.up_to(4),
        1 => dice.up_to(100),
        2 => dice.pick(&[512, 1220, 1448, 2896, 8948, 65_536]) - dice.up_to(64),
        _ => dice.up_to(longest),
    };
    len.min(longest)
}

fn cut(dice: &mut Dice, len: usize) -> Vec<Piece> {
    let mut end = 0;
    let pieces = dice.cut(len).into_iter().map(|len| {
        end += len;
        Piece { part: end - len..end, staged_at: None }
    });
    pieces.collect()
}

fn atomic(dice: &mut Dice, old: u64) -> Atomic {
    let (masked, sparse) = (dice.one_in(2), dice.word() & dice.word() & dice.word());
    if dice.one_in(2) {
        return Atomic::FetchAdd { add: dice.word(), mask: masked.then_some(sparse) };
    }
    // Equal, off by one bit, or different only where a mask hides it.
    let one_bit = 1 << dice.below(64);
    let compare = old ^ dice.pick(&[0, one_bit, sparse]);
    Atomic::CompareSwap {
        compare,
        swap: dice.word(),
        masks: masked.then(|| (!sparse, dice.word())),
    }
}
