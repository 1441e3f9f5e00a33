//! The two cores: which they are, and how busy.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::Result;

const READING_INTERVAL: Duration = Duration::from_millis(25);
const QUIET_CHECK: Duration = Duration::from_millis(400);

/// The cores of the client and the server.
pub(crate) fn choose(wanted: Option<&[usize]>) -> Result<[usize; 2]> {
    let mask = sched_getaffinity(None).map_err(|e| format!("cannot list the cores: {e}"))?;
    let allowed = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)));
    let siblings = |cpu: usize| {
        fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok()
    };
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
    fn an_idle_start_and_exit_do_not_dilute_the_load() {
        let idle = [0.0, 2.0, 4.0, 4.5, 5.0, 5.5, 7.5, 9.5];
        let load = Load((0..).map(f64::from).zip(idle).collect());
        assert_eq!(load.busy_cores(4.0), Some(1.5));
        assert_eq!(load.busy_cores(20.0), None);
    }
}
