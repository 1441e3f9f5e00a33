//! The machine and the options that the figures belong to.

use std::fs;
use std::process::Command;

use crate::rig::Rig;
use crate::{Options, cpu};

const PEER_PACKAGES: [&str; 6] =
    ["iperf3", "sockperf", "ucx-utils", "perftest", "nfs-ganesha", "libdpdk-dev"];

const MOST_BACKGROUND_SHARE: f64 = 0.2;

#[derive(Default)]
pub(crate) struct Setup {
    pub processor: String,
    pub is_virtual: bool,
    pub kernel: String,
    pub cores: [usize; 2],
    pub second_cores: [usize; 2],
    /// How much of those cores other programs were using at the start.
    pub background_share: f64,
    pub seconds: f64,
    pub perf_arguments: Vec<String>,
    /// Each is a name and a version. There are none outside Debian.
    pub packages: Vec<String>,
}

impl Setup {
    /// A program that spins on a shared core can be a thousand times slower.
    pub fn warning(&self) -> Option<String> {
        let percent = 100.0 * self.background_share;
        (self.background_share > MOST_BACKGROUND_SHARE).then(|| {
            format!("Other programs kept the cores {percent:.0}% busy: do not trust these figures.")
        })
    }

    pub fn describe(options: &Options, rig: &Rig) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let cpu = read("/proc/cpuinfo");
        let model = cpu.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let release = read("/proc/sys/kernel/osrelease");
        let mut query = Command::new("dpkg-query");
        query.args(["-Wf", "${Package} ${source:Upstream-Version}\n"]).args(PEER_PACKAGES);
        let packages = query.output().map(|output| output.stdout).unwrap_or_default();
        Self {
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name).into(),
            is_virtual: cpu.contains(" hypervisor"),
            kernel: release.trim().split('-').next().unwrap_or_default().into(),
            cores: rig.cores,
            second_cores: rig.second_cores,
            background_share: cpu::background_share(rig.cores),
            seconds: options.seconds,
            perf_arguments: options.perf_arguments.clone(),
            packages: String::from_utf8_lossy(&packages).lines().map(String::from).collect(),
        }
    }
}
