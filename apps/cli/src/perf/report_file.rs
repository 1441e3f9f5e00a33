//! `--report`: one file with all that a reader needs to judge a result or a fault. It lists no
//! interface's address.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use placewire::{Endpoint, Transport};

use super::outcome::Outcome;
use super::report::interface_of;
use crate::failure::{Failure, Result};
use crate::info;
use crate::output::printable;

const TITLE: &str = "placewire perf report\n";

pub struct ReportFile(File, PathBuf);

impl ReportFile {
    /// Before the test, so that a wrong path costs no time.
    pub fn create(path: &Path) -> Result<Self> {
        let failed =
            |cause| Failure::usage(format_args!("cannot write {}: {cause}", path.display()));
        let mut start = Vec::new();
        if path.is_file() {
            let read = File::open(path)
                .and_then(|old| old.take(TITLE.len() as u64).read_to_end(&mut start));
            read.map_err(failed)?;
        }
        if !start.is_empty() && start != TITLE.as_bytes() {
            return Err(failed(io::Error::other("it exists, and is not a report to replace")));
        }
        Ok(Self(File::create(path).map_err(failed)?, path.into()))
    }

    pub fn write(mut self, outcome: &Outcome) -> Result<()> {
        let Outcome { reports, endpoint, .. } = outcome;
        let mut choices =
            Vec::from_iter(reports.iter().map(|it| format!("transport  {}", it.info.transport)));
        choices.dedup();
        let mut lines = [&[String::new()], &choices[..], &outcome.lines].concat();
        let failures = reports.iter().flat_map(|report| &report.failure).chain(&outcome.failure);
        lines
            .extend(failures.map(|failure| format!("failed     {}", failure.cause.escape_debug())));
        let engines = endpoint.iter().flat_map(Endpoint::engines);
        lines.extend(engines.map(|engine| {
            let it = engine.counters();
            format!(
                "frames     {} sent, {} again, {} received, {} dropped, {} with a bad checksum",
                it.frames_sent,
                it.retransmissions,
                it.frames_received,
                it.frames_dropped,
                it.bad_checksums
            )
        }));
        lines.extend([String::new(), format!("placewire  {}", env!("CARGO_PKG_VERSION"))]);
        lines.extend(host());
        // The settings of an interface that carried none of the frames would make nothing faster.
        let of_kernel = reports.iter().find(|report| report.transport() != Transport::Dpdk);
        let used = of_kernel.and_then(|report| interface_of(&report.info)).map(|it| it.name);
        for interface in
            placewire::survey()?.iter().filter(|it| it.auto.is_some() && it.name != "lo")
        {
            lines.push(String::new());
            lines.extend(info::describe(interface, Vec::new()));
            lines
                .extend(info::advice(interface).filter(|_| used.as_ref() == Some(&interface.name)));
        }
        let text = String::from_iter(lines.iter().map(printable));
        write!(self.0, "{TITLE}{text}").map_err(|error| {
            Failure::new(format_args!("cannot write {}: {error}", self.1.display()))
        })
    }
}

fn host() -> [String; 2] {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (release, processors) = (read("/proc/sys/kernel/osrelease"), read("/proc/cpuinfo"));
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, name)| name);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    [format!("Linux      {}", release.trim()), format!("processor  {model}, usable cores: {cores}")]
}
