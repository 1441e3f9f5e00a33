//! `placewire srp` under `srp-load`, and `dd` on the same image.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use lab::Host;

use super::load::{self, Direction};
use crate::Result;
use crate::format::MIB;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Cores, Rig};
use crate::sample::Sample;

const METHOD: &str = "**SRP** is `placewire srp` under `srp-load`, both with their default settings: \
    sequential commands of 1 MiB on one channel, 32 in flight. The image has 512 MiB and is in the \
    page cache. **dd** reads the same image to /dev/null, or overwrites it from /dev/zero, in blocks \
    of 1 MiB and through the page cache too. `perf` is the 64 KiB Writes over `auto` for a disk's \
    reads, and the Reads for its writes. In a round in which `perf` misses its own target, that \
    target counts in its place.";

const IMAGE_MIB: usize = 512;

pub(crate) fn throughput(direction: Direction, cores: Cores) -> Measurement {
    let name = format!("placewire srp, 1 MiB {direction}s{}", cores.suffix());
    Measurement::new(name, METHOD, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let serve = format!("srp --listen {} --allow {}/32", pair.b.v4, pair.a.v4);
        let target = rig.server_on(cores, &pair.b, &rig.placewire).words(&serve);
        let target = target.arg(image(rig)?).spawn();
        target.wait_for_line("listening on");
        let disk = target.wait_for_line("id_ext=");
        let test =
            format!("{} --op {direction} --size {MIB} --depth 32 --seconds {seconds}", pair.b.v4);
        let client = rig.client_on(cores, &pair.a, rig.placewire.with_file_name("srp-load"));
        rig.measure(&target, client.args(["--disk", &disk]).words(&test), |output| {
            rig::check_bypassed([&pair.a, &pair.b])?;
            load::parse(output, &load::bypass())
        })
    })
}

pub(crate) fn dd(direction: Direction) -> Measurement {
    Measurement::new(format!("dd, 1 MiB {direction}s"), METHOD, move |rig, seconds| {
        let (host, image) = (Host::new(), image(rig)?);
        let files = match direction {
            Direction::Read => [format!("if={}", image.display()), "of=/dev/null".into()],
            Direction::Write => ["if=/dev/zero".into(), format!("of={}", image.display())],
        };
        let (mut spent, mut blocks) = (0.0, 0.0);
        while spent < seconds {
            let dd = rig.server(&host, "dd").env("LC_ALL", "C").args(&files);
            let output = dd.words(&format!("bs=1M count={IMAGE_MIB} conv=notrunc")).succeed();
            spent += time_of_dd(&output.stderr).ok_or(format!("dd told no time: {output}"))?;
            blocks += IMAGE_MIB as f64;
        }
        Sample::throughput(blocks * MIB as f64 * 8e-9 / spent, blocks / spent, spent)
    })
}

/// Its own count leaves out the time to start it, which is long beside one pass over the image.
fn time_of_dd(report: &str) -> Option<f64> {
    report.split_once("copied, ")?.1.split_once(" s")?.0.parse().ok()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_time_that_dd_took() {
        let report =
            "512+0 records out\n536870912 bytes (537 MB, 512 MiB) copied, 0.0625 s, 8.6 GB/s\n";
        assert_eq!(time_of_dd(report), Some(0.0625));
        assert_eq!(time_of_dd("512+0 records out\n"), None);
    }
}
