//! Drives both ends of a pair of rings by a script, which can also write anywhere in their memory.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use super::layer::ShmLayer;
use crate::iwarp::lower::{Input, LowerLayer, Segment, StartupFrame, Verdict};
use crate::iwarp::wire::startup::Side;
use crate::memory::rings::{LONGEST_RECORD, Rings};

/// Until the script scribbles, every segment must arrive whole and in order, and a sleeper must be
/// woken. Afterwards, every call must still return, with no access outside the memory.
///
/// # Panics
///
/// If one of those does not hold.
pub fn feed(script: &[u8]) {
    let (made, file) = Rings::create().expect("memory");
    let taken = Rings::take(file.as_fd()).expect("its mapping");
    let mut ends = [ShmLayer::new(made, Side::Initiator), ShmLayer::new(taken, Side::Responder)];
    let (file, mut is_sound) = (File::from(file), true);
    let mut in_flight: [VecDeque<(usize, u8)>; 2] = Default::default();
    for &[step, high, low, value] in script.as_chunks().0 {
        let (me, number) = (usize::from(step & 1), usize::from(u16::from_be_bytes([high, low])));
        match step >> 1 & 15 {
            0..=6 => {
                let len = (number >> (step >> 5)).min(LONGEST_RECORD);
                let is_asleep = value & 1 == 0 && !ends[1 - me].has_news();
                ends[me].take_wake();
                if is_asleep {
                    ends[1 - me].ask_for_wake();
                }
                let Ok(went) = ends[me].send(len, |out, _| {
                    out.fill(value);
                    Ok::<_, Infallible>(())
                });
                in_flight[me].extend(went.then_some((len, value)));
                let must_wake = is_sound && is_asleep && ends[1 - me].has_news();
                assert!(ends[me].take_wake() || !must_wake, "a reader sleeps on");
            }
            7..=10 => {
                let (expected, mut left) = (&mut in_flight[1 - me], number);
                let input = ends[me].receive(|Segment { head, bytes }| {
                    let Some(fewer) = left.checked_sub(1) else { return Verdict::Held };
                    let (copy, due) = (bytes.to_vec(), expected.pop_front());
                    assert!(head.len() >= copy.len().min(Segment::SHORTEST_HEAD));
                    let is_due = |(len, value)| copy == vec![value; len] && copy.starts_with(head);
                    assert!(!is_sound || due.is_some_and(is_due), "a segment is wrong");
                    left = fewer;
                    Verdict::Taken
                });
                let is_empty = matches!(input, Input::Drained | Input::Closed);
                assert!(!(is_sound && is_empty) || expected.is_empty(), "a segment is lost");
            }
            11 => ends[me].rings.free_pages(),
            12 if value == 0 => ends[me].shutdown(),
            12 => {
                // An end that has hung up writes no more.
                if value == 1 {
                    ends[1 - me].shutdown();
                }
                ends[me].note_doorbell(value == 1);
            }
            13 if !is_sound => {
                ends[me].send_startup(&StartupFrame::default());
                drop((ends[1 - me].take_startup(), ends[me].backlog()));
            }
            14 if value < 64 => {
                // The control words, or a line of a ring.
                let at = if value < 16 { number % 1152 } else { number % 11_264 * 64 };
                let bytes = [low, high, value >> 4 & 1, step >> 7];
                file.write_at(&bytes, at as u64).expect("a write within the file");
                is_sound = false;
            }
            _ => drop(ends[me].take_news()),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha12Rng;
    use rand_chacha::rand_core::{RngCore, SeedableRng};

    #[test]
    fn random_scripts_lose_no_segment_and_survive_scribbling() {
        for seed in 0..300 {
            let mut script = vec![0; 4096];
            ChaCha12Rng::seed_from_u64(seed).fill_bytes(&mut script);
            // Half of the scripts neither scribble nor close, and so go round many laps.
            script.iter_mut().skip(3).step_by(4).for_each(|value| *value |= (seed as u8 & 1) << 6);
            super::feed(&script);
        }
    }
}
