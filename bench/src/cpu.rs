//! The two cores: which they are, and how busy.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::Result;

const READING_INTERVAL: Duration = Duration::from_millis(25);
const QUIET_CHECK: Duration = Duration::from_millis(400);

fn allowed() -> Result<Vec<usize>> {
    let mask = sched_getaffinity(None).map_err(|e| format!("cannot list the cores: {e}"))?;
    Ok(Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu))))
}

/// The same for all threads of one physical core.
fn siblings(cpu: usize) -> Option<Vec<u8>> {
    fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok()
}

/// The cores of the client and the server.
pub(crate) fn choose(wanted: Option<&[usize]>) -> Result<[usize; 2]> {
    let allowed = allowed()?;
    match (wanted, &allowed[..]) {
        (Some(&[a, b]), _) if a != b && allowed.contains(&a) && allowed.contains(&b) => Ok([a, b]),
        (Some(_), _) => Err(format!("--cores takes two different ones of {allowed:?}")),
        (None, [others @ .., last]) if !others.is_empty() => {
            let apart = others.iter().rfind(|&&cpu| siblings(cpu) != siblings(*last));
            Ok([*apart.unwrap_or(&others[0]), *last])
        }
        (None, _) => Err("each end needs a core of its own, and there is only one".into()),
    }
}

/// A second core for the client and one for the server. With fewer than four, it is the other's.
pub(crate) fn choose_second(first: [usize; 2]) -> Result<[usize; 2]> {
    Ok(second_among(&allowed()?, first, siblings))
}

fn second_among<T: PartialEq>(
    allowed: &[usize],
    [client, server]: [usize; 2],
    physical: impl Fn(usize) -> T,
) -> [usize; 2] {
    let beside = |taken: &[usize]| {
        let is_apart = |&cpu: &usize| taken.iter().all(|&other| physical(other) != physical(cpu));
        allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).max_by_key(is_apart)
    };
    let both =
        beside(&[client, server]).and_then(|one| Some([one, beside(&[client, server, one])?]));
    both.unwrap_or([server, client])
}

/// The share of the two cores that other programs are using.
pub(crate) fn background_share(cores: [usize; 2]) -> f64 {
    let ((), load) = Load::during(cores, || std::thread::sleep(QUIET_CHECK));
    // A reader that got no turn in all that time has found a busy machine.
    load.busy_cores(QUIET_CHECK.as_secs_f64()).map_or(1.0, |busy| busy.clamp(0.0, 2.0) / 2.0)
}

/// Readings of the time and of the cores' idle time, both in seconds.
///
/// Counting whole cores takes in the kernel's threads, which no process is charged for.
pub(crate) struct Load(Vec<(f64, f64)>);

impl Load {
    pub fn during<T>(cores: [usize; 2], work: impl FnOnce() -> T) -> (T, Self) {
        let (working, finished) = mpsc::channel::<()>();
        let reader = std::thread::spawn(move || {
            let (start, mut readings) = (Instant::now(), Vec::new());
            let hertz = rustix::param::clock_ticks_per_second() as f64;
            while finished.recv_timeout(READING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
                let idle = idle_ticks(&stat, cores).map(|ticks| ticks as f64 / hertz);
                readings.extend(idle.map(|idle| (start.elapsed().as_secs_f64(), idle)));
            }
            Self(readings)
        });
        let outcome = work();
        drop(working);
        (outcome, reader.join().expect("reading /proc/stat does not panic"))
    }

    /// How many cores were busy while data flowed for `seconds`. The programs do not say when that
    /// was, so this takes the busiest span of most of that length.
    pub fn busy_cores(&self, seconds: f64) -> Option<f64> {
        let from = |&(start, idle_before): &(f64, f64)| {
            let &(end, idle) = self.0.iter().find(|(time, _)| time - start >= 0.7 * seconds)?;
            Some(2.0 - (idle - idle_before) / (end - start))
        };
        self.0.iter().filter_map(from).max_by(f64::total_cmp)
    }
}

/// The `idle` and `iowait` columns of proc_stat(5), summed over the cores.
fn idle_ticks(stat: &str, cores: [usize; 2]) -> Option<u64> {
    let of_core = |core: &usize| {
        let line = stat.lines().find_map(|line| line.strip_prefix(&format!("cpu{core} ")))?;
        line.split(' ').skip(3).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    cores.iter().map(of_core).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_idle_time_of_just_the_two_cores() {
        let stat = "cpu  9 9 9 9 9\ncpu10 1 1 1 7000 1 1\ncpu0 1 1 1 100 20 1\ncpu1 1 1 1 3 4 1\n";
        assert_eq!(idle_ticks(stat, [0, 1]), Some(127));
        assert_eq!(idle_ticks(stat, [0, 2]), None);
    }

    #[test]
    fn second_cores_are_shared_only_on_a_machine_with_fewer_than_four() {
        assert_eq!(second_among(&[0, 1, 2], [1, 2], |cpu| cpu), [2, 1]);
        assert_eq!(second_among(&[0, 1, 2, 3], [2, 3], |cpu| cpu), [1, 0]);
        assert_eq!(second_among(&Vec::from_iter(0..8), [5, 7], |cpu| cpu / 2), [3, 1]);
    }

    #[test]
    fn an_idle_start_and_exit_do_not_dilute_the_load() {
        let idle = [0.0, 2.0, 4.0, 4.5, 5.0, 5.5, 7.5, 9.5];
        let load = Load((0..).map(f64::from).zip(idle).collect());
        assert_eq!(load.busy_cores(4.0), Some(1.5));
        assert_eq!(load.busy_cores(20.0), None);
    }
}
