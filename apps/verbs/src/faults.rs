//! When the faults of `run --fault` are due.

use std::sync::atomic::{AtomicU64, Ordering};

use placewire_options::faults::{Effect, Fault, When};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

use crate::settings;

/// Counts one kind of event of one object. Each has its own dice, so that the order in which threads
/// run changes nothing.
pub struct Schedule {
    faults: Vec<Fault>,
    events: u64,
    dice: ChaCha8Rng,
}

/// The kinds of event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Send,
    Receive,
    Completion,
    SendOfAny,
    Registration,
}

fn event_of(effect: Effect) -> Event {
    match effect {
        Effect::Disconnect | Effect::SendError(_) => Event::Send,
        Effect::ReceiveError(_) => Event::Receive,
        Effect::Late(_) => Event::Completion,
        Effect::PortDown(_) => Event::SendOfAny,
        Effect::Register => Event::Registration,
    }
}

impl Schedule {
    /// `None` if no fault concerns `event`. Objects are told apart by the order of their making.
    pub fn new(event: Event) -> Option<Self> {
        static MADE: [AtomicU64; 5] = [const { AtomicU64::new(0) }; _];
        let options = settings::device().ok()?;
        let concerns = |fault: &Fault| event_of(fault.effect) == event;
        let faults = Vec::from_iter(options.fault.iter().copied().filter(concerns));
        (!faults.is_empty()).then(|| {
            let mut dice = ChaCha8Rng::seed_from_u64(options.seed);
            dice.set_stream(
                MADE[event as usize].fetch_add(1, Ordering::Relaxed) << 8 | event as u64,
            );
            Self { faults, events: 0, dice }
        })
    }

    /// Counts an event. Returns the first fault that it meets, and its number.
    pub fn next(&mut self) -> Option<(Fault, u64)> {
        self.events += 1;
        let is_due = |fault: &&Fault| match fault.when {
            When::Always => true,
            When::Nth(number) => number == self.events,
            When::Percent(percent) => {
                f64::from(self.dice.next_u32()) < percent / 100.0 * 2f64.powi(32)
            }
        };
        self.faults.iter().find(is_due).map(|&fault| (fault, self.events))
    }
}
