//! The structures of the headers that C holds, and how many of each it has.

use std::sync::atomic::{AtomicIsize, Ordering};

use crate::sys::*;

/// # Safety
///
/// `Whole` must start with a `Self`.
pub unsafe trait Public {
    type Whole: Default;
    /// Its place in [`DESTROYERS`].
    const KIND: usize;
}

/// An extended completion queue, with the completion that the program is reading.
#[repr(C)]
#[derive(Default)]
pub struct ExtendedCq {
    pub public: ibv_cq_ex,
    pub current: ibv_wc,
    pub timestamp: u64,
}

macro_rules! kinds {
    ($($kind:literal: $public:ty, $whole:ty, $destroyer:literal;)*) => {
        $(
            // SAFETY: each extended structure repeats the plain one's fields, or holds it first.
            unsafe impl Public for $public {
                type Whole = $whole;
                const KIND: usize = $kind;
            }
        )*
        const DESTROYERS: &[&str] = &[$($destroyer),*];
    };
}

kinds! {
    0: ibv_qp, ibv_qp_ex, "ibv_destroy_qp";
    1: ibv_cq, ExtendedCq, "ibv_destroy_cq";
    2: ibv_srq, Self, "ibv_destroy_srq";
    3: ibv_ah, Self, "ibv_destroy_ah";
    4: ibv_mw, Self, "ibv_dealloc_mw";
    5: ibv_mr, Self, "ibv_dereg_mr";
    6: ibv_pd, Self, "ibv_dealloc_pd";
    7: ibv_comp_channel, Self, "ibv_destroy_comp_channel";
    8: rdma_cm_id, Self, "rdma_destroy_id";
    9: rdma_event_channel, Self, "rdma_destroy_event_channel";
}

static HELD: [AtomicIsize; DESTROYERS.len()] = [const { AtomicIsize::new(0) }; _];

pub fn count<C: Public>(change: isize) {
    HELD[C::KIND].fetch_add(change, Ordering::Relaxed);
}

/// For a child's `pthread_atfork` handler, since it cannot destroy its parent's objects.
pub fn forget_held() {
    HELD.iter().for_each(|held| held.store(0, Ordering::Relaxed));
}

/// The calls that the program has yet to make, and how often.
pub fn owed_calls() -> impl Iterator<Item = (&'static str, isize)> {
    let counts = HELD.iter().map(|held| held.load(Ordering::Relaxed));
    DESTROYERS.iter().copied().zip(counts).filter(|owed| owed.1 > 0)
}
