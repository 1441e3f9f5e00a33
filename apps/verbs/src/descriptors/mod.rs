//! Which descriptors are ours. The program must not close one, or its next file gets our bytes.
//!
//! No place that opens one has to say so: see [`wrapped`].

mod wrapped;

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// The default of `fs.nr_open`. The kernel gives out the lowest number that is free.
const MOST: usize = 1 << 20;

/// A bit for each number. Signal handlers and forked children call `close`, so it has no lock.
static OURS: [AtomicU64; MOST / 64] = [const { AtomicU64::new(0) }; _];
/// No number from here on has been ours.
static END: AtomicUsize = AtomicUsize::new(0);

fn bit(descriptor: c_int) -> Option<(&'static AtomicU64, u64)> {
    let number = usize::try_from(descriptor).ok()?;
    Some((OURS.get(number / 64)?, 1 << (number % 64)))
}

fn claim(descriptor: c_int) {
    if let Some((word, bit)) = bit(descriptor) {
        END.fetch_max(descriptor as usize + 1, SeqCst);
        word.fetch_or(bit, SeqCst);
    }
}

/// True if it was ours.
fn release(descriptor: c_int) -> bool {
    bit(descriptor).is_some_and(|(word, bit)| word.fetch_and(!bit, SeqCst) & bit != 0)
}

pub fn is_ours(descriptor: c_int) -> bool {
    bit(descriptor).is_some_and(|(word, bit)| word.load(SeqCst) & bit != 0)
}

/// Ours among `numbers`, in order.
pub fn ours_in(numbers: RangeInclusive<u32>) -> impl Iterator<Item = u32> {
    let end = END.load(SeqCst) as u32;
    numbers.take_while(move |&number| number < end).filter(|&number| is_ours(number as c_int))
}
