//! The engine on the simulated network, in virtual time.

mod batches;
mod congestion;
mod edges;
mod failures;
mod goodput;
mod guards;
mod lifecycle;
mod recovery;
mod rig;
mod scale;
mod sweep;
mod traffic;

use std::{env, panic};

/// Runs `count` seeds, or those of `TCP_SEEDS=FIRST..END`. A failure tells how to replay it.
pub(super) fn for_seeds(count: u64, run: fn(u64)) {
    let seeds = env::var("TCP_SEEDS").unwrap_or(format!("0..{count}"));
    let (first, end) = seeds.split_once("..").expect("TCP_SEEDS is FIRST..END");
    for seed in first.parse().unwrap()..end.parse::<u64>().unwrap() {
        let passed = panic::catch_unwind(|| run(seed)).is_ok();
        assert!(passed, "replay with TCP_SEEDS={seed}..{}", seed + 1);
    }
}
