//! perftest, under `placewire run`.

use lab::Command;

use super::count_for;
use crate::Result;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Cores, Rig};
use crate::sample::Sample;

const PERFTEST: &str = "**`ib_write_lat`** is Debian's, with `-R`, under `placewire run` with its \
    default settings. Its latency is half a round trip. It spins on its memory, so the library's \
    background thread has to place each Write, on the program's own core unless there is a second. \
    It makes as many trips as fill the time, and at least 1,000.";

const PORT: u16 = 18515;

/// This leaves ten beyond the 99th percentile.
const LEAST_TRIPS: u64 = 1000;

pub(super) fn under_run(rig: &Rig, placewire: Command, options: &str) -> Command {
    placewire.env("XDG_CACHE_HOME", rig.scratch()).arg("run").words(options).arg("--")
}

pub(crate) fn write_latency(cores: Cores) -> Measurement {
    let name = format!("ib_write_lat, 64 B{}, latency", cores.suffix());
    Measurement::new(name, PERFTEST, move |rig, seconds| {
        // It takes a count, and a trip can last microseconds or whole time slices.
        let (first, mean_us) = write_trips(rig, cores, LEAST_TRIPS)?;
        match count_for(seconds, 64, 2.0 * mean_us, 8.0) {
            count if count < 2 * LEAST_TRIPS => Ok(first),
            count => Ok(write_trips(rig, cores, count)?.0),
        }
    })
}

/// Also returns the mean latency.
fn write_trips(rig: &Rig, cores: Cores, count: u64) -> Result<(Sample, f64)> {
    let (pair, test) = (rig::veth(CUBIC), format!("ib_write_lat -R -F -s 64 -n {count}"));
    let server = under_run(rig, rig.server_on(cores, &pair.b, &rig.placewire), "");
    let server = rig::listen(server.words(&test), &pair.b, PORT)?;
    let client = under_run(rig, rig.client_on(cores, &pair.a, &rig.placewire), "");
    let mut mean_us = 0.0;
    let sample =
        rig.measure(&server, client.words(&test).arg(pair.b.v4.to_string()), |output| {
            rig::check_bypassed([&pair.a, &pair.b])?;
            let sample;
            (sample, mean_us) = parse_perftest(output)?;
            Ok(sample)
        })?;
    Ok((sample, mean_us))
}

/// The columns are the size, the count, then min, max, median, mean, deviation, p99 and p99.9.
fn parse_perftest(output: &str) -> Result<(Sample, f64)> {
    let row = numbers(output).find(|row| row.len() == 9).ok_or("its output lacks a result")?;
    Ok((Sample::latency(row[4], Some(row[7]))?, row[5]))
}

/// The lines that hold only numbers.
pub(super) fn numbers(text: &str) -> impl Iterator<Item = Vec<f64>> {
    text.lines().filter_map(|line| line.split_whitespace().map(|word| word.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_median_and_the_tail_of_perftest() {
        let output =
            " #bytes #iterations t_min[usec]\n 64 1000 3.1 90.0 3.5 3.9 1.2 6.0 40.0\n---\n";
        assert_eq!(parse_perftest(output), Ok((Sample::latency(3.5, Some(6.0)).unwrap(), 3.9)));
        assert!(parse_perftest("").is_err());
    }
}
