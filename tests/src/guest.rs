//! A Linux SoftiWARP peer: a virtual machine on a bridge, which runs commands on request.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tempfile::TempDir;

use crate::process::find_line;
use crate::topology::Subnet;
use crate::wait::poll_within;
use crate::{Bridge, Link, Output, Process};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/siw-guest");
const AGENT: &str = include_str!("guest-agent.sh");

/// Limits the boot and each wait. The guest is emulated, and many times slower than its host.
const PATIENCE: Duration = Duration::from_secs(300);

/// A running guest, with the interface `eth0`, the RDMA device `siw0` and the host's `/usr`.
pub struct Guest {
    /// In 192.0.2.0/24, with the bridge's next free number.
    pub v4: Ipv4Addr,
    /// In 2001:db8::/64.
    pub v6: Ipv6Addr,
    /// In fe80::/64.
    pub link_local: Ipv6Addr,
    /// Its port on the bridge's switch, for captures.
    pub port: String,
    machine: Process,
    directory: TempDir,
    jobs: AtomicU32,
}

impl Guest {
    /// Boots a guest with siw's default settings.
    pub fn boot(bridge: &Bridge) -> Self {
        Self::boot_with(bridge, &[])
    }

    /// Boots a guest for verbs programs.
    pub fn boot_for_verbs(bridge: &Bridge) -> Self {
        let guest = Self::boot(bridge);
        // Each program loads every provider that is listed, which takes long under emulation.
        guest.run("find /etc/libibverbs.d -type f ! -name siw.driver -delete").success();
        guest
    }

    /// Boots a guest whose one RDMA device is Soft-RoCE's `rxe0`.
    pub fn boot_with_rxe(bridge: &Bridge) -> Self {
        let guest = Self::boot(bridge);
        let script = "rdma link delete siw0 && modprobe rdma_rxe && rdma link add rxe0 type rxe netdev eth0 \
                      && find /etc/libibverbs.d -type f ! -name rxe.driver -delete";
        guest.run(script).success();
        guest
    }

    /// Boots a guest with more options of `siw-guest run`, such as `["--share", DIRECTORY]`.
    pub fn boot_with(bridge: &Bridge, options: &[&str]) -> Self {
        prepare();
        let number = bridge.take_number();
        let (v4, v6, link_local) = Subnet::Near.addresses(number);
        let port = format!("port{number}");
        let directory = TempDir::with_prefix("siw-guest-").expect("a temporary directory");
        let path = directory.path();
        let machine = (bridge.switch.command(SCRIPT).env("TMPDIR", path))
            .words(&format!("run --timeout 7200 --bridge br0 --tap {port}"))
            .words(&format!("--addr {v4}/24 --addr {v6}/64 --addr {link_local}/64"))
            .words(&format!("--mtu {}", bridge.link.mtu))
            .args(["--share".as_ref(), path, "--console".as_ref(), &path.join("console")])
            .args(options)
            .args(["--", &format!("cd '{}'\n{AGENT}", path.display())])
            .spawn();
        let guest = Self { v4, v6, link_local, port, machine, directory, jobs: AtomicU32::new(0) };
        guest.wait_for("the boot", || guest.share().join("ready").exists().then_some(()));
        guest
    }

    /// Boots a guest, and runs the calling test program there with these variables and arguments:
    /// for tests that need what only its kernel has, such as SCTP. Returns how many passed.
    #[track_caller]
    pub fn run_own_tests(variables: &[(&str, &str)], arguments: &str) -> usize {
        let program = std::env::current_exe().expect("the test's own path");
        let profile = program.ancestors().nth(2).expect("a test lives in PROFILE/deps");
        let bridge = Bridge::new(Link::default());
        let guest = Self::boot_with(&bridge, &["--share", &profile.to_string_lossy()]);
        let variables: String =
            variables.iter().map(|(key, value)| format!("{key}='{value}' ")).collect();
        let program = program.display();
        // Some tests map gigabytes that they never touch.
        let overcommit = "echo 1 >/proc/sys/vm/overcommit_memory";
        let job = guest.spawn(&format!("{overcommit}; {variables}'{program}' {arguments}"));
        // The limit is each test's, so that a busy machine may take as long as it needs.
        while job.status().is_none() {
            let before = job.read("out").len();
            let has_moved = || job.status().is_some() || job.read("out").len() != before;
            guest.wait_for("the next test", || has_moved().then_some(()));
        }
        let output = job.wait().success().stdout;
        println!("{output}");
        let count = output.rsplit_once("test result: ok. ").and_then(|end| end.1.split_once(' '));
        count.and_then(|(count, _)| count.parse().ok()).expect("the tests' summary")
    }

    /// A directory that both sides see at the same path. Commands start in it.
    pub fn share(&self) -> &Path {
        self.directory.path()
    }

    /// The guest's kernel log.
    pub fn console(&self) -> String {
        read(&self.share().join("console"))
    }

    /// Changes a setting of siw for later connections, such as `peer_to_peer`.
    #[track_caller]
    pub fn set_siw(&self, key: &str, value: u8) {
        self.run(&format!("echo {value} >/sys/module/siw/parameters/{key}")).success();
    }

    /// Runs a bash script to its end.
    #[track_caller]
    pub fn run(&self, script: &str) -> Output {
        self.spawn(script).wait()
    }

    /// Starts a bash script. It runs beside later ones, until its own end or the guest's.
    pub fn spawn(&self, script: &str) -> Job<'_> {
        let stem = self.share().join(format!("job{}", self.jobs.fetch_add(1, Ordering::Relaxed)));
        std::fs::write(&stem, script)
            .and_then(|()| std::fs::rename(&stem, stem.with_extension("sh")))
            .expect("handing the guest a job");
        Job { guest: self, script: script.to_owned(), stem }
    }

    /// Waits until something in the guest listens on this TCP port, as an iWARP listener does.
    #[track_caller]
    pub fn wait_for_listener(&self, port: u16) {
        let listening = format!("grep -qE ':{port:04X} 0+:0000 0A' /proc/net/tcp /proc/net/tcp6");
        self.run(&format!("until {listening}; do sleep 0.05; done")).success();
    }

    #[track_caller]
    fn wait_for<T>(&self, what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
        let outcome = poll_within(PATIENCE, || {
            let ended = !self.machine.is_running();
            let value = poll();
            (value.is_some() || ended).then_some(value)
        });
        match outcome {
            Some(Some(value)) => value,
            Some(None) => panic!("the guest ended during the wait for {what}\n{}", self.console()),
            None => panic!("waited {PATIENCE:?} in vain for {what}\n{}", self.console()),
        }
    }
}

/// A script that runs in a [`Guest`].
pub struct Job<'a> {
    guest: &'a Guest,
    script: String,
    stem: PathBuf,
}

impl Job<'_> {
    /// Waits for a line that contains `text`, on either stream, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let line = self.guest.wait_for(&format!("{text:?} from {:?}", self.script), || {
            let ended = self.status().is_some();
            let line = find_line(&(self.read("out") + &self.read("err")), text);
            (line.is_some() || ended).then_some(line)
        });
        match line {
            Some(line) => line,
            None => panic!("no line with {text:?} from {}", self.output()),
        }
    }

    /// Waits until it has ended and closed its output.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.guest.wait_for(&format!("the end of {:?}", self.script), || self.status());
        self.output()
    }

    fn status(&self) -> Option<i32> {
        self.read("status").strip_suffix('\n')?.parse().ok()
    }

    fn output(&self) -> Output {
        let (command, code) = (self.script.clone(), self.status().unwrap_or(-1));
        Output { command, code, stdout: self.read("out"), stderr: self.read("err") }
    }

    fn read(&self, extension: &str) -> String {
        read(&self.stem.with_extension(extension))
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the guest at the time of the panic: {}", self.output());
        }
    }
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// Builds the guest unless it is cached. That needs apt, so it happens outside the lab's hosts.
fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        let output = std::process::Command::new(SCRIPT).arg("prepare").output();
        let output = output.expect("the lab needs bash and tests/siw-guest");
        let reason = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "cannot build the siw guest:\n{reason}");
    });
}
