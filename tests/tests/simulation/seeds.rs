//! Runs many seeds, and shows that the simulator is deterministic and notices faults.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex};
use std::{env, mem};

use placewire_nic::sim::Tap;

use crate::dice::Dice;
use crate::run::{Totals, run};
use crate::scenario::Scenario;

/// A sweep stops after this many seeds have failed.
const MOST_FAILURES: usize = 10;

/// The error is the panic's message.
fn attempt(seed: u64, adjust: fn(&mut Scenario), tap: Option<Tap>) -> Result<Totals, String> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut dice = Dice::new(seed);
        let mut scenario = Scenario::random(&mut dice);
        adjust(&mut scenario);
        run(seed, &scenario, dice, tap)
    }));
    outcome.map_err(|panic| match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return 0..1000 };
    let number = |text: &str| text.parse().expect("SEEDS is one seed, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn random_programs_match_the_model_under_random_faults() {
    let (mut sum, mut failures) = (Totals::default(), Vec::new());
    for seed in seeds() {
        match attempt(seed, |_| {}, None) {
            Ok(totals) => {
                sum.operations += totals.operations;
                sum.bytes += totals.bytes;
                sum.frames += totals.frames;
                sum.retransmissions += totals.retransmissions;
                sum.peer_bytes += totals.peer_bytes;
            }
            Err(cause) => {
                let failure = format!("seed {seed}: {cause}\n  replay: make soak SEEDS={seed}");
                eprintln!("{failure}");
                failures.push(failure);
            }
        }
        if failures.len() == MOST_FAILURES {
            break;
        }
        if (seed + 1) % 5000 == 0 {
            println!("at seed {}: {} failed", seed + 1, failures.len());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(sum.operations > 0, "SEEDS names no seed");
    println!("seeds {:?} passed: {sum:?}", seeds());
}

/// A hash of every frame, with its sender and its time.
fn fingerprint(seed: u64) -> (u64, Totals) {
    let hasher = Arc::new(Mutex::new(DefaultHasher::new()));
    let shared = Arc::clone(&hasher);
    let tap: Tap = Box::new(move |time, host, frame| {
        (time, host, frame).hash(&mut *shared.lock().unwrap());
        true
    });
    let totals = attempt(seed, |_| {}, Some(tap)).unwrap();
    (hasher.lock().unwrap().finish(), totals)
}

#[test]
fn a_seed_replays_frame_for_frame() {
    let first: Vec<_> = (0..30).map(fingerprint).collect();
    let mut second: Vec<_> = (0..30).rev().map(fingerprint).collect();
    second.reverse();
    assert_eq!(first, second);
    assert!(first.windows(2).all(|pair| pair[0].0 != pair[1].0));
    assert!(first.iter().any(|(_, totals)| totals.retransmissions > 0));
    assert!(first.iter().any(|(_, totals)| totals.peer_bytes > 0));
}

/// Why each of a few seeds fails when its frames pass through `fault`.
fn failures(adjust: fn(&mut Scenario), fault: fn(&mut [u8]) -> bool) -> Vec<String> {
    failures_among(30, adjust, fault)
}

fn failures_among(
    seeds: u64,
    adjust: fn(&mut Scenario),
    fault: fn(&mut [u8]) -> bool,
) -> Vec<String> {
    let tap = || Some(Box::new(move |_, _, frame: &mut [u8]| fault(frame)) as Tap);
    (0..seeds).filter_map(|seed| attempt(seed, adjust, tap()).err()).collect()
}

/// Exchanges two 16-bit words of a long frame, which the TCP checksum cannot see.
fn swap_words(frame: &mut [u8]) -> bool {
    if let Some(Ok([a, b])) =
        frame.get_mut(900..904).map(|bytes| <&mut [_; 2]>::try_from(bytes.as_chunks_mut::<2>().0))
    {
        mem::swap(a, b);
    }
    true
}

fn only_rdma(plan: &mut Scenario, crc: bool) {
    plan.peer = None;
    plan.hosts.iter_mut().for_each(|host| host.crc = crc);
}

#[test]
fn both_ends_of_the_exchange_with_smoltcp_notice_a_wrong_byte() {
    let alone = |plan: &mut Scenario| plan.connections.clear();
    let found = failures_among(200, alone, swap_words);
    for reader in ["our stream read a wrong byte", "smoltcp read a wrong byte"] {
        assert!(found.iter().any(|cause| cause.starts_with(reader)), "{found:#?}");
    }
}

#[test]
fn the_model_notices_a_wrong_byte() {
    let found = failures(|plan| only_rdma(plan, false), swap_words);
    assert!(found.iter().filter(|cause| cause.contains("wrong byte")).count() >= 10, "{found:#?}");
}

#[test]
fn the_crc_stops_a_wrong_byte_that_tcp_lets_through() {
    let found = failures(|plan| only_rdma(plan, true), swap_words);
    assert!(found.iter().filter(|cause| cause.contains("CRC")).count() >= 10, "{found:#?}");
    assert!(!found.iter().any(|cause| cause.contains("wrong byte")), "{found:#?}");
}

#[test]
fn a_run_that_stalls_fails() {
    // Shorter than the segments that the search for a path's MTU ends at.
    let found = failures(|plan| plan.faulty = false, |frame| frame.len() < 120);
    assert!(found.iter().filter(|cause| cause.starts_with("hang")).count() >= 10, "{found:#?}");
}
