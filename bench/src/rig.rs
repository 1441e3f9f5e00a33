//! Runs a server and a client in the lab, each pinned to its core.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lab::{Command, Host, INTERFACE, Link, Node, Pair, Process};
use tempfile::TempDir;

use crate::cpu::{self, Load};
use crate::sample::Sample;
use crate::{Options, Result};

/// The congestion control of kernel TCP where no other is tried. It is Debian's, and does not pace.
pub(crate) const CUBIC: &str = "cubic";

/// A namespace may not choose every congestion control as its default, but a route may.
pub(crate) fn set_congestion_control(nodes: [&Node; 2], name: &str) {
    for node in nodes {
        node.ip(&format!("route replace 192.0.2.0/24 dev {INTERFACE} congctl {name}"));
    }
}

/// A new veth pair: `a` is for the client and `b` for the server.
pub(crate) fn veth(congestion_control: &str) -> Pair {
    let pair = Pair::new(Link::default());
    set_congestion_control([&pair.a, &pair.b], congestion_control);
    pair
}

/// Starts a server that listens on an IPv4 port of the kernel, and may not say when.
pub(crate) fn listen(server: Command, host: &Host, port: u16) -> Result<Process> {
    let server = server.spawn();
    let listening = format!(":{port:04X} 00000000:0000 0A");
    let sockets = || host.run(|| fs::read_to_string("/proc/thread-self/net/tcp"));
    lab::wait_until("the server to listen", || {
        !server.is_running() || sockets().is_ok_and(|sockets| sockets.contains(&listening))
    });
    if server.is_running() { Ok(server) } else { Err(format!("the server ended: {server}")) }
}

/// Fails if the kernel's TCP has sent data from the client's host or the server's.
///
/// A program reports only its own end, and often only one connection. But both ends of every
/// connection send an MPA frame, so the kernel's count shows any that was left to it.
pub(crate) fn check_bypassed(hosts: [&Host; 2]) -> Result<()> {
    for (host, end) in hosts.into_iter().zip(["client", "server"]) {
        let counters = host.run(|| fs::read_to_string("/proc/thread-self/net/netstat"));
        match data_segments_sent(&counters.unwrap_or_default()) {
            Some(0) => {}
            Some(count) => {
                return Err(format!("not bypassed: the {end}'s kernel sent {count} TCP segments"));
            }
            None => return Err("the kernel does not count TCPOrigDataSent".into()),
        }
    }
    Ok(())
}

fn data_segments_sent(netstat: &str) -> Option<u64> {
    let mut lines = netstat.lines().filter(|line| line.starts_with("TcpExt:"));
    let mut counters = lines.next()?.split(' ').zip(lines.next()?.split(' '));
    counters.find(|(name, _)| *name == "TCPOrigDataSent")?.1.parse().ok()
}

/// How many cores each end may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cores {
    One,
    Two,
}

impl Cores {
    /// What follows the name of a measurement.
    pub fn suffix(self) -> &'static str {
        if self == Self::Two { ", two cores" } else { "" }
    }
}

pub(crate) struct Rig {
    pub placewire: PathBuf,
    pub perf_arguments: Vec<String>,
    pub cores: [usize; 2],
    /// What each end gets beside its own, with [`Cores::Two`].
    pub second_cores: [usize; 2],
    /// The limit of each wait for a program.
    pub timeout: Duration,
    scratch: TempDir,
}

impl Rig {
    pub fn new(options: &Options) -> Result<Self> {
        let beside = || std::env::current_exe().unwrap_or_default().with_file_name("placewire");
        let given = options.binary.clone().unwrap_or_else(beside);
        let placewire = given.canonicalize().map_err(|e| {
            format!("cannot find {} ({e}): use `make bench`, or --binary", given.display())
        })?;
        if !rustix::process::geteuid().is_root() {
            return Err("the lab needs root to make network namespaces: use `make bench`".into());
        }
        let cores = cpu::choose(options.cores.as_deref())?;
        Ok(Self {
            placewire,
            perf_arguments: options.perf_arguments.clone(),
            cores,
            second_cores: cpu::choose_second(cores)?,
            timeout: Duration::from_secs_f64(30.0 + 20.0 * options.seconds),
            scratch: TempDir::new().map_err(|e| format!("no temporary directory: {e}"))?,
        })
    }

    /// A directory that lasts as long as the run.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn client(&self, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.client_on(Cores::One, host, program)
    }

    pub fn server(&self, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.server_on(Cores::One, host, program)
    }

    pub fn client_on(&self, cores: Cores, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.pinned(host, 0, cores).arg(program)
    }

    pub fn server_on(&self, cores: Cores, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.pinned(host, 1, cores).arg(program)
    }

    fn pinned(&self, host: &Host, end: usize, cores: Cores) -> Command {
        let list = match cores {
            Cores::One => self.cores[end].to_string(),
            Cores::Two => format!("{},{}", self.cores[end], self.second_cores[end]),
        };
        host.command("taskset").args(["-c", &list]).timeout(self.timeout)
    }

    /// Runs the client to its end, and reads its standard output with `parse`.
    pub fn measure(
        &self,
        server: &Process,
        client: Command,
        parse: impl FnOnce(&str) -> Result<Sample>,
    ) -> Result<Sample> {
        let (output, load) = Load::during(self.cores, || client.output());
        let parsed =
            if output.code == 0 { parse(&output.stdout) } else { Err("the client failed".into()) };
        match parsed {
            Ok(sample) => Ok(sample.charge(|seconds| load.busy_cores(seconds))),
            Err(why) => Err(format!("{why}\nclient: {output}server: {server}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_count_under_its_name() {
        let netstat = "TcpExt: TCPSynRetrans TCPOrigDataSent\nTcpExt: 3 17\nIpExt: InOctets\n";
        assert_eq!(data_segments_sent(netstat), Some(17));
        assert_eq!(data_segments_sent(&netstat.replace("Orig", "")), None);
    }
}
