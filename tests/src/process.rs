//! Programs that run in a host, and end with the test however it ends.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus, Stdio};
use std::ptr::null;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::wait::{PATIENCE, poll_within, wait_until};

const NOBODY: u32 = 65534;

/// The `placewire` program of the running test's profile.
pub fn placewire() -> PathBuf {
    built("placewire")
}

/// A file that `cargo build --workspace` leaves in the running test's profile directory.
pub fn built(name: &str) -> PathBuf {
    let test = std::env::current_exe().expect("the test's own path");
    let path = test.ancestors().nth(2).expect("a test lives in PROFILE/deps").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --workspace`", path.display());
    path
}

/// A program that is about to run in a host.
#[must_use]
pub struct Command {
    namespace: Arc<File>,
    inner: std::process::Command,
    stdin: Vec<u8>,
    timeout: Duration,
    unprivileged: bool,
}

impl Command {
    pub(crate) fn new(namespace: Arc<File>, program: &OsStr) -> Self {
        let inner = std::process::Command::new(program);
        Self { namespace, inner, stdin: Vec::new(), timeout: PATIENCE, unprivileged: false }
    }

    /// Adds one argument.
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.inner.arg(arg);
        self
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.inner.args(args);
        self
    }

    /// Adds each word as an argument. No shell is involved.
    pub fn words(self, words: &str) -> Self {
        self.args(words.split_whitespace())
    }

    /// Sets an environment variable.
    pub fn env(mut self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.inner.env(key, value);
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.inner.current_dir(directory);
        self
    }

    /// Sets the standard input, which is empty by default.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Limits each wait for this program, in place of [`PATIENCE`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs it as `nobody`, with no capability.
    pub fn unprivileged(mut self) -> Self {
        self.unprivileged = true;
        self
    }

    /// Runs it to its end. Panics at the timeout.
    #[track_caller]
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it to its end. Panics unless it exits with 0.
    #[track_caller]
    pub fn succeed(self) -> Output {
        self.output().success()
    }

    /// Starts it.
    #[track_caller]
    pub fn spawn(self) -> Process {
        let Self { namespace, mut inner, stdin, timeout, unprivileged } = self;
        let name = format!("{:.300}", format!("{inner:?}"));
        // The build directory may lie where `nobody` cannot look, but a descriptor reaches it.
        let program = Path::new(inner.get_program());
        let opened = (unprivileged && program.is_absolute()).then(|| File::open(program).ok());
        if let Some(Some(file)) = &opened {
            inner = through_descriptor(&inner, file);
        }

        let guard = Guard::start();
        let [mut input, stdout, stderr] = [(); 3].map(|()| scratch_file());
        input.write_all(&stdin).and_then(|()| input.rewind()).expect("writing standard input");
        let share = |file: &File| file.try_clone().expect("a free descriptor");
        inner.stdin(input).stdout(share(&stdout)).stderr(share(&stderr));
        inner.process_group(guard.group().as_raw_pid());
        let descriptor = namespace.as_raw_fd();
        // SAFETY: `move_child` makes only system calls, so it is safe between fork and exec.
        unsafe { inner.pre_exec(move || move_child(descriptor, unprivileged)) };
        match inner.spawn() {
            Ok(child) => {
                let child = Mutex::new(child);
                Process { name, child, stdout, stderr, timeout, guard, _namespace: namespace }
            }
            Err(e) => panic!("cannot run {name} ({e}): `make test` installs what the tests need"),
        }
    }
}

fn through_descriptor(command: &std::process::Command, program: &File) -> std::process::Command {
    let mut copy = std::process::Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    copy.arg0(command.get_program()).args(command.get_args());
    copy.envs(command.get_envs().filter_map(|(key, value)| Some((key, value?))));
    copy.current_dir(command.get_current_dir().unwrap_or(Path::new("/")));
    copy
}

/// Output goes to nameless files, so a talkative program never blocks and needs no reader thread.
fn scratch_file() -> File {
    let file = tempfile::tempfile().expect("a temporary file");
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND).expect("append mode");
    file
}

fn move_child(namespace: i32, unprivileged: bool) -> io::Result<()> {
    let check = |result: i32| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    let sysfs = c"sysfs".as_ptr();
    // SAFETY: each pointer is a C string literal, or null where the call allows that.
    unsafe {
        check(libc::setns(namespace, libc::CLONE_NEWNET))?;
        // /sys shows the interfaces of whoever mounted it, so the child gets a private one. In the
        // namespace that the tests began in, the one that is there is the right one.
        check(libc::unshare(libc::CLONE_NEWNS))?;
        check(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_SLAVE | libc::MS_REC, null()))?;
        match check(libc::mount(sysfs, c"/sys".as_ptr(), sysfs, 0, null())) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {}
            mounted => mounted?,
        }
        // A test started in the background of a shell inherits these as ignored.
        libc::signal(libc::SIGINT, libc::SIG_DFL);
        libc::signal(libc::SIGQUIT, libc::SIG_DFL);
        if unprivileged {
            check(libc::setgroups(0, null()))?;
            check(libc::setgid(NOBODY))?;
            check(libc::setuid(NOBODY))?;
        }
    }
    Ok(())
}

/// The leader of a process group, which kills the group when the test's end of a pipe closes.
///
/// Unlike a parent-death signal, this reaches grandchildren and outlives the spawning thread.
struct Guard(Child);

impl Guard {
    fn start() -> Self {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", "read -r _; kill -KILL 0"]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let ignore_terminal_signals = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                // SAFETY: ignoring a signal installs no handler.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            Ok(())
        };
        // SAFETY: the closure makes only system calls, so it is safe between fork and exec.
        unsafe { shell.pre_exec(ignore_terminal_signals) };
        Self(shell.spawn().expect("the lab needs sh"))
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(self.group(), Signal::KILL);
        let _ = self.0.wait();
    }
}

/// A running program. Dropping it kills its whole process group.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: File,
    stderr: File,
    timeout: Duration,
    guard: Guard,
    _namespace: Arc<File>,
}

impl Process {
    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// Whether it has not ended yet.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(&self) -> usize {
        memory_of(&self.id().to_string(), "VmHWM:")
    }

    /// The share of a core that its threads use together over the next `span`.
    pub fn cpu_share(&self, span: Duration) -> f64 {
        let mut clock = 0;
        // SAFETY: `clock` is valid for the write.
        let result = unsafe { libc::clock_getcpuclockid(self.pid().as_raw_pid(), &raw mut clock) };
        let used = || {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is valid for the write.
            let is_read = result == 0 && unsafe { libc::clock_gettime(clock, &raw mut time) } == 0;
            assert!(is_read && self.is_running(), "no processor time of {self}");
            Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
        };
        let (before, start) = (used(), Instant::now());
        std::thread::sleep(span);
        (used() - before).div_duration_f64(start.elapsed())
    }

    /// Waits for a whole line that contains `text`, on either stream, and returns it.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let found = poll_within(self.timeout, || {
            let ended = !self.is_running();
            let line = find_line(&self.stdout(), text).or_else(|| find_line(&self.stderr(), text));
            (line.is_some() || ended).then_some(line)
        });
        match found.flatten() {
            Some(line) => line,
            None => panic!("no line with {text:?} from {self}"),
        }
    }

    /// Sends it a signal. Panics if it has ended, so [`freeze`](Self::freeze) one that could.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "too late to signal {self}");
        rustix::process::kill_process(self.pid(), signal).expect("signalling a child");
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        wait_until("the program to stop", || {
            assert!(self.is_running(), "too late to stop {self}");
            matches!(rustix::process::waitid(WaitId::Pid(self.pid()), options), Ok(Some(_)))
        });
    }

    /// Sends SIGINT to it and its children, as Ctrl-C does.
    pub fn interrupt_group(&self) {
        rustix::process::kill_process_group(self.guard.group(), Signal::INT)
            .expect("signalling a child");
    }

    /// Waits for its end. Panics at the timeout.
    #[track_caller]
    pub fn wait(self) -> Output {
        let Some(status) = poll_within(self.timeout, || self.status()) else {
            panic!("still running after {:?}: {self}", self.timeout);
        };
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Output { command: self.name.clone(), code, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends it a signal and waits for its end.
    #[track_caller]
    pub fn stop(self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child.lock().unwrap())
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("waiting for a child")
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.status().map_or("running".into(), |status| status.to_string());
        let (name, stdout, stderr) = (&self.name, self.stdout(), self.stderr());
        write!(f, "{name} ({state})\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("at the time of the panic: {self}");
        }
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// The bytes under `key` in /proc/`process`/status.
pub(crate) fn memory_of(process: &str, key: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).expect("a process");
    let kib = status.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
    kib.and_then(|kib| kib.parse::<usize>().ok()).expect("a size in its status") << 10
}

pub(crate) fn find_line(output: &str, text: &str) -> Option<String> {
    let mut whole = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    whole.find(|line| line.contains(text)).map(str::to_owned)
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().expect("the output's size").len() as usize];
    file.read_exact_at(&mut bytes, 0).expect("reading a program's output");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a program left behind.
#[derive(Clone, Debug)]
pub struct Output {
    /// The command line.
    pub command: String,
    /// The exit status, or 128 plus the signal that ended it.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Panics unless the program exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.code == 0, "failed: {self}");
        self
    }

    /// Parses standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(e) => panic!("no JSON ({e}) from {self}"),
        }
    }
}

/// Checks that the program failed with `status` and said only one line, which has `cause`.
#[track_caller]
pub fn assert_one_sentence(output: &Output, status: i32, cause: &str) {
    let is_one_line = output.stdout.is_empty() && output.stderr.lines().count() == 1;
    assert!(output.code == status && is_one_line && output.stderr.contains(cause), "{output}");
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr } = self;
        write!(f, "{command} (status {code})\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
