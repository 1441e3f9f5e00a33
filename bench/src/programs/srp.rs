//! `placewire srp` under `srp-load`, and `dd` on the same image.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use lab::{Command, Host, Link};

use super::placewire::{Perf, Transport};
use super::{json, number_at};
use crate::Result;
use crate::format::{MIB, size};
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};
use crate::sample::Sample;

const METHOD: &str = "**SRP** is `placewire srp` under `srp-load`, both on AF_XDP at MTU 1500 with \
    the CRC on: sequential commands on one channel, 32 in flight. The image has 512 MiB and is in \
    the page cache. The target has several threads, so the two ends share both cores. **dd** reads \
    the same image to /dev/null, or overwrites it from /dev/zero, in blocks of 1 MiB and through \
    the page cache too.";

const IMAGE_MIB: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    pub fn name(self) -> &'static str {
        if self == Self::Read { "read" } else { "write" }
    }

    /// What the network alone does: a disk's read is an RDMA Write, and its write an RDMA Read.
    pub fn perf(self) -> Measurement {
        let operation = if self == Self::Read { "Write" } else { "Read" };
        Perf { operation, ..Perf::writes(Transport::Xdp, MIB) }.throughput()
    }

    pub fn dd(self) -> Measurement {
        Measurement::new(format!("dd, 1 MiB {}s", self.name()), METHOD, move |rig, seconds| {
            let (host, image) = (Host::new(), image(rig)?);
            let (start, mut blocks) = (Instant::now(), 0.0);
            while start.elapsed().as_secs_f64() < seconds {
                let (source, sink) = match self {
                    Self::Read => (image.to_string_lossy(), "/dev/null".into()),
                    Self::Write => ("/dev/zero".into(), image.to_string_lossy()),
                };
                let dd =
                    rig.server(&host, "dd").args([format!("if={source}"), format!("of={sink}")]);
                dd.words(&format!("bs=1M count={IMAGE_MIB} conv=notrunc")).succeed();
                blocks += IMAGE_MIB as f64;
            }
            let seconds = start.elapsed().as_secs_f64();
            Sample::throughput(blocks * MIB as f64 * 8e-9 / seconds, blocks / seconds, seconds)
        })
    }

    /// The slower of the disk alone and the network alone.
    pub fn ceiling(self) -> Measurement {
        let name = format!("the lesser of dd and placewire perf, for 1 MiB {}s", self.name());
        Measurement::new(name, METHOD, move |rig, seconds| {
            let [disk, network] =
                [self.dd(), self.perf()].map(|one| one.settings[0].1(rig, seconds));
            Ok(std::cmp::min_by(disk?, network?, |a, b| a.score().total_cmp(&b.score())))
        })
    }

    pub fn throughput(self, bytes: usize) -> Measurement {
        let name = format!("placewire srp, {} {}s", size(bytes), self.name());
        Measurement::new(name, METHOD, move |rig, seconds| {
            let pair = rig::veth(Link::default(), CUBIC);
            let serve =
                format!("srp --transport xdp --listen {} --allow {}/32", pair.b.v4, pair.a.v4);
            let target = on_both_cores(rig, &pair.b).arg(&rig.placewire).words(&serve);
            let target = target.arg(image(rig)?).spawn();
            target.wait_for_line("listening on");
            let disk = target.wait_for_line("id_ext=");
            let load = on_both_cores(rig, &pair.a).arg(rig.placewire.with_file_name("srp-load"));
            let load = load.args(["--disk", &disk]).words(&format!(
                "{} --transport xdp --op {} --size {bytes} --depth 32 --seconds {seconds}",
                pair.b.v4,
                self.name()
            ));
            rig.measure(target, load, |output| {
                let report = json(output)?;
                let number = |pointer| number_at(&report, pointer);
                Sample::throughput(
                    number("/gbps")?,
                    number("/messages_per_second")?,
                    number("/seconds")?,
                )
            })
        })
    }
}

fn on_both_cores(rig: &Rig, host: &Host) -> Command {
    let [first, second] = rig.cores;
    host.command("taskset").words(&format!("-c {first},{second}")).timeout(rig.timeout)
}

/// The run's image, with no hole. What an earlier measurement wrote is flushed first, so that its
/// write-back does not fall into this one. Then it is read, since a host may evict idle pages.
fn image(rig: &Rig) -> Result<PathBuf> {
    let path = rig.scratch().join("srp.img");
    let prepare = || {
        let mut file = File::options().append(true).create(true).open(&path)?;
        let block = vec![0x5a; MIB];
        while file.metadata()?.len() < (IMAGE_MIB * MIB) as u64 {
            file.write_all(&block)?;
        }
        file.sync_data()?;
        io::copy(&mut File::open(&path)?, &mut io::sink())
    };
    prepare().map_err(|e| format!("cannot make {}: {e}", path.display()))?;
    Ok(path)
}
