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

/// The congestion controls that are worth a try, whichever of them is this machine's default.
pub(crate) fn congestion_controls() -> Vec<&'static str> {
    let available = fs::read_to_string("/proc/sys/net/ipv4/tcp_available_congestion_control");
    let has_bbr = available.is_ok_and(|names| names.split_whitespace().any(|name| name == "bbr"));
    [CUBIC].into_iter().chain(has_bbr.then_some("bbr")).collect()
}

/// A namespace may not choose every congestion control as its default, but a route may.
pub(crate) fn set_congestion_control(nodes: [&Node; 2], name: &str) {
    for node in nodes {
        node.ip(&format!("route replace 192.0.2.0/24 dev {INTERFACE} congctl {name}"));
    }
}

/// A new veth pair: `a` is for the client and `b` for the server.
pub(crate) fn veth(link: Link, congestion_control: &str) -> Pair {
    let pair = Pair::new(link);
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

pub(crate) struct Rig {
    pub placewire: PathBuf,
    pub perf_arguments: Vec<String>,
    pub cores: [usize; 2],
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
        Ok(Self {
            placewire,
            perf_arguments: options.perf_arguments.clone(),
            cores: cpu::choose(options.cores.as_deref())?,
            timeout: Duration::from_secs_f64(30.0 + 20.0 * options.seconds),
            scratch: TempDir::new().map_err(|e| format!("no temporary directory: {e}"))?,
        })
    }

    /// A directory that lasts as long as the run.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    pub fn client(&self, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.pinned(host, self.cores[0]).arg(program)
    }

    pub fn server(&self, host: &Host, program: impl AsRef<OsStr>) -> Command {
        self.pinned(host, self.cores[1]).arg(program)
    }

    fn pinned(&self, host: &Host, core: usize) -> Command {
        host.command("taskset").words(&format!("-c {core}")).timeout(self.timeout)
    }

    /// Runs the client to its end, reads its standard output with `parse`, and ends the server.
    pub fn measure(
        &self,
        server: Process,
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
