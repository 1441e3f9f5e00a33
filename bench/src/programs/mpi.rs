//! Jobs of two Open MPI ranks: NetPIPE and OpenFOAM.

use std::fs;
use std::time::{Duration, Instant};

use lab::{Cluster, Command, Output};

use super::count_for;
use super::verbs::{numbers, under_run};
use crate::Result;
use crate::format::size;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};
use crate::sample::Sample;

const NETPIPE: &str = "**NetPIPE** is Debian's `NPopenmpi`, with each rank pinned to its core. It runs \
    under `placewire run` with its default settings, under plain `mpirun` on one host, or with \
    `--mca pml ob1 --mca btl tcp,self`. Its figures are of half a round trip, in the best of its trials.";

const OPENFOAM: &str = "**OpenFOAM** is `icoFoam` on a cavity of 32 by 32 cells in two parts, started \
    as NetPIPE is. The time is that of the whole job, start-up included, and every run has to give \
    the same fields, byte for byte. The memory is the larger of the two solvers' peaks, as GNU `time` \
    tells it.";

/// Enough for the faster side to run for more than ten seconds.
const OPENFOAM_STEPS: u32 = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Job {
    /// On two hosts.
    Ours,
    Tcp,
    /// On one host.
    OursLocal,
    PlainLocal,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::Ours => "under `run`",
            Self::Tcp => "over TCP",
            Self::OursLocal => "under `run`, one host",
            Self::PlainLocal => "plain, one host",
        }
    }

    /// `add_program` completes the command, and may prepare the cluster's directory first.
    fn run(
        self,
        rig: &Rig,
        add_program: impl FnOnce(&Cluster, Command) -> Command,
    ) -> Result<(Cluster, Output, Duration)> {
        let pair = rig::veth(CUBIC);
        let hosts = if matches!(self, Self::Ours | Self::Tcp) { 2 } else { 1 };
        let cluster = Cluster::new(&[pair.a.clone(), pair.b.clone()][..hosts]);
        let wrapper = match self {
            Self::Ours | Self::OursLocal => under_run(rig, pair.a.command(&rig.placewire), ""),
            Self::Tcp | Self::PlainLocal => {
                pair.a.command("env").env("XDG_CACHE_HOME", rig.scratch())
            }
        };
        let flags = if self == Self::Tcp { "--mca pml ob1 --mca btl tcp,self" } else { "" };
        let [first, second] = rig.cores;
        let pin = format!(r#"exec taskset -c $((OMPI_COMM_WORLD_RANK ? {second} : {first})) "$@""#);
        let mpirun = cluster.mpirun(wrapper, 2 / hosts).words(flags).args(["sh", "-c", &pin, "sh"]);
        let mpirun = add_program(&cluster, mpirun.timeout(rig.timeout));
        let start = Instant::now();
        let (output, elapsed) = (mpirun.output(), start.elapsed());
        let has_fallen_back =
            ["moved nothing", "uses kernel TCP"].map(|it| output.stderr.contains(it));
        if output.code != 0 || has_fallen_back.contains(&true) {
            return Err(format!("the job failed: {output}"));
        }
        Ok((cluster, output, elapsed))
    }

    /// Latency for a short message, and bandwidth for a long one.
    pub fn netpipe(self, len: usize) -> Measurement {
        let name = format!("NetPIPE {}, {}", self.name(), size(len));
        Measurement::new(name, NETPIPE, move |rig, seconds| {
            // It makes three trials of so many round trips.
            let count = count_for(seconds / 6.0, len, 6.0, 20.0);
            let test = format!("NPopenmpi -l {len} -u {len} -p 0 -n {count} -o results");
            let (cluster, ..) = self.run(rig, |_, mpirun| mpirun.words(&test))?;
            parse_netpipe(
                &fs::read_to_string(cluster.directory().join("results")).unwrap_or_default(),
            )
        })
    }

    pub fn openfoam(self) -> Measurement {
        Measurement::new(format!("OpenFOAM {}", self.name()), OPENFOAM, move |rig, _| {
            let (cluster, output, elapsed) = self.run(rig, |cluster, mpirun| {
                cluster.make_cavity("cavity", 32, OPENFOAM_STEPS);
                let solver =
                    "env WM_PROJECT_DIR=/usr/share/openfoam icoFoam -parallel -case cavity";
                // Its log of each step would otherwise go through the launcher.
                let quiet = ["sh", "-c", r#"exec "$@" >/dev/null"#, "sh"];
                // By itself `time` writes a character at a time, which mixes the two ranks' lines.
                let mpirun = mpirun.args(quiet).words("time -a -o /dev/stderr -f peak=%M");
                mpirun.words(solver).timeout(Duration::from_secs(600))
            })?;
            let (fields, first) = (cluster.cavity_fields("cavity"), rig.scratch().join("fields"));
            match fs::read(&first) {
                Ok(first) if first != fields => return Err("the fields differ between runs".into()),
                Ok(_) => {}
                Err(_) => fs::write(first, fields).map_err(|error| error.to_string())?,
            }
            let peaks =
                output.stderr.lines().filter_map(|it| it.strip_prefix("peak=")?.parse().ok());
            let kibibytes: u32 = peaks.max().ok_or("its output lacks the memory")?;
            Sample::job(elapsed.as_secs_f64(), f64::from(kibibytes) / 1024.0)
        })
    }
}

/// The columns are bytes, Mb/s (of 2^20 bits) and seconds. The rate has the most digits.
fn parse_netpipe(results: &str) -> Result<Sample> {
    let row = numbers(results).find(|row| row.len() == 3).ok_or("its output lacks a result")?;
    let (bits, megabits) = (row[0] * 8.0, row[1] * 1.048_576);
    if row[0] < 4096.0 {
        return Sample::latency(bits / megabits, None);
    }
    Sample::throughput(megabits / 1e3, megabits * 1e6 / bits, row[2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_netpipes_rate_as_a_time_or_a_bandwidth() {
        let headline = |row| parse_netpipe(row).unwrap().headline().1;
        assert!((headline("      64 61.035156   0.00000800\n") - 8.0).abs() < 1e-3);
        assert!((headline(" 1048576 20000.0 0.0004\n") - 20.97).abs() < 1e-2);
    }
}
