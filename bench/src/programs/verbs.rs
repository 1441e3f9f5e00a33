//! perftest and Open MPI, under `placewire run`.

use std::fs;

use lab::{Cluster, Command};

use super::count_for;
use crate::Result;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Cores, Rig};
use crate::sample::Sample;

const PERFTEST: &str = "**`ib_write_lat`** is Debian's, with `-R`, under `placewire run` with its \
    default settings. Its latency is half a round trip. It spins on its memory, so the library's \
    background thread has to place each Write, on the program's own core unless there is a second. \
    It makes as many trips as fill the time, and at least 1,000.";

const NETPIPE: &str = "**Open MPI** is NetPIPE's `NPopenmpi` with a rank on each host, either under \
    `placewire run --transport xdp` or with `--mca pml ob1 --mca btl tcp,self`. Its latency is the \
    mean of half a round trip, in the best of NetPIPE's trials.";

const PORT: u16 = 18515;

/// This leaves ten beyond the 99th percentile.
const LEAST_TRIPS: u64 = 1000;

fn under_run(rig: &Rig, placewire: Command, options: &str) -> Command {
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

pub(crate) fn mpi_latency(is_ours: bool) -> Measurement {
    let name = format!("Open MPI over {}, 64 B, latency", if is_ours { "xdp" } else { "TCP" });
    Measurement::new(name, NETPIPE, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let cluster = Cluster::new([pair.a.clone(), pair.b.clone()]);
        let mpirun = if is_ours {
            cluster.mpirun(under_run(rig, pair.a.command(&rig.placewire), "--transport xdp"), 1)
        } else {
            let wrapper = pair.a.command("env").env("XDG_CACHE_HOME", rig.scratch());
            cluster.mpirun(wrapper, 1).words("--mca pml ob1 --mca btl tcp,self")
        };
        let [first, second] = rig.cores;
        let pin = format!(r#"exec taskset -c $((OMPI_COMM_WORLD_RANK ? {second} : {first})) "$@""#);
        let count = count_for(seconds, 64, 60.0, 8.0);
        let test = format!("NPopenmpi -l 64 -u 64 -p 0 -n {count} -o results");
        let output =
            mpirun.args(["sh", "-c", &pin, "sh"]).words(&test).timeout(rig.timeout).output();
        let results = fs::read_to_string(cluster.directory().join("results"));
        match results {
            Ok(results) if output.code == 0 && !output.stderr.contains("moved nothing") => {
                parse_netpipe(&results)
            }
            _ => Err(format!("the job failed: {output}")),
        }
    })
}

/// The columns are bytes, Mb/s (of 2^20 bits) and seconds. The rate has the most digits.
fn parse_netpipe(results: &str) -> Result<Sample> {
    let row = numbers(results).find(|row| row.len() == 3).ok_or("its output lacks a result")?;
    Sample::latency(row[0] * 8.0 / (row[1] * 1.048_576), None)
}

/// The lines that hold only numbers.
fn numbers(text: &str) -> impl Iterator<Item = Vec<f64>> {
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

    #[test]
    fn reads_netpipes_rate_as_a_time() {
        let sample = parse_netpipe("      64 61.035156   0.00000800\n").unwrap();
        assert!((sample.headline().1 - 8.0).abs() < 1e-3, "{sample:?}");
    }
}
