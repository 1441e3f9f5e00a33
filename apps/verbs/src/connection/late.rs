//! `--fault late`: completions that the program sees only after a while, and still in order.

use std::sync::{MutexGuard, Weak};
use std::time::{Duration, Instant};

use placewire::Notify;
use placewire_options::faults::{Effect, Fault};

use crate::abi::call::lock;
use crate::abi::events::Pointer;
use crate::objects::completions::{Cq, Late};
use crate::objects::registry::Registry;
use crate::sys::*;
use crate::timing::SHORT_CHECK;

/// Takes in what has completed, and tells an armed queue of what has fallen due.
pub fn settle(cq: &Cq) -> Option<MutexGuard<'_, Late>> {
    let mut guard = lock(cq.late.as_ref()?);
    let (Late { schedule, held, due, armed }, now) = (&mut *guard, Instant::now());
    cq.take(usize::MAX, |entry| match schedule.next() {
        Some((Fault { effect: Effect::Late(delay), .. }, _)) => {
            held.push_back((now + delay, entry))
        }
        _ => held.push_back((now, entry)),
    });
    while let Some((_, entry)) = held.pop_front_if(|held| held.0 <= now) {
        due.push_back(entry);
        let is_solicited = entry.is_solicited || entry.wc.status != IBV_WC_SUCCESS;
        if let Some(channel) = &cq.channel
            && armed.take_if(|armed| is_solicited || *armed == Notify::Next).is_some()
        {
            channel.push(&cq.owner, Pointer(cq.public()));
        }
    }
    Some(guard)
}

pub fn tick(registry: &mut Registry) -> Option<Duration> {
    registry.late_queues.iter().filter_map(Weak::upgrade).for_each(|cq| drop(settle(&cq)));
    (!registry.late_queues.is_empty()).then_some(SHORT_CHECK)
}
