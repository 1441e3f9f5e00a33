//! A host: a network namespace that only descriptors keep alive.

#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::process::Stdio;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::Command;

/// A network namespace with loopback up. Clones refer to the same one.
#[derive(Clone, Debug)]
pub struct Host {
    namespace: Arc<File>,
}

impl Host {
    /// Makes a host with no link. Its IPv6 addresses are usable at once, and none is automatic.
    #[expect(clippy::new_without_default, reason = "a namespace is no default value")]
    pub fn new() -> Self {
        let namespace = join(thread::spawn(|| {
            // SAFETY: only the network namespace is unshared, not the descriptor table.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.unwrap_or_else(|e| {
                panic!("the lab needs root to make network namespaces ({e}): use `make test`")
            });
            File::open("/proc/thread-self/ns/net").expect("the lab needs /proc")
        }));
        let host = Self { namespace: Arc::new(namespace) };
        host.sysctl("net/ipv6/conf/default/accept_dad", "0");
        host.sysctl("net/ipv6/conf/default/addr_gen_mode", "1");
        host.sysctl("net/ipv6/conf/default/keep_addr_on_down", "1");
        host.ip("link set lo up");
        host
    }

    /// The host of the calling thread, for a copy of a test that the lab has started in one.
    pub fn current() -> Self {
        let namespace = File::open("/proc/thread-self/ns/net").expect("the lab needs /proc");
        Self { namespace: Arc::new(namespace) }
    }

    /// Runs `work` on a thread inside this host. Sockets and threads that it makes stay here.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let outcome = thread::scope(|scope| {
            let inside = scope.spawn(|| {
                self.enter();
                work()
            });
            inside.join()
        });
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Starts `work` on a thread inside this host.
    pub fn thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let host = self.clone();
        thread::spawn(move || {
            host.enter();
            work()
        })
    }

    /// Moves the calling thread into this host, for good.
    pub fn enter(&self) {
        rustix::thread::move_into_link_name_space(self.fd(), Some(LinkNameSpaceType::Network))
            .expect("entering a lab host");
    }

    /// Prepares to run `program` in this host.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(Arc::clone(&self.namespace), program.as_ref())
    }

    /// Runs a shell script that has to succeed, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.command("sh").args(["-ec", script]).succeed().stdout
    }

    /// Runs `ip` with these words, and returns its standard output.
    #[track_caller]
    pub fn ip(&self, words: &str) -> String {
        // Each topology takes a dozen of these. They end at once and do not read /sys, so they do
        // without the fork, the guard and the mounts of a `Command`.
        let (options, line): (Vec<_>, Vec<_>) =
            words.split_whitespace().partition(|word| word.starts_with('-'));
        let output = self.run(|| {
            let mut ip = std::process::Command::new("ip");
            ip.args(options).args(["-batch", "-"]).stdin(Stdio::piped());
            let mut child = ip.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            // It waits for its input. If it could end during the spawn, which blocks signals, its
            // SIGCHLD would interrupt a system call of some other test.
            writeln!(child.stdin.take().expect("a pipe"), "{}", line.join(" "))?;
            child.wait_with_output()
        });
        let output = output.expect("the lab needs `ip`: `make test` installs it");
        assert!(output.status.success(), "ip {words}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Loads an nftables script.
    #[track_caller]
    pub fn nft(&self, script: &str) {
        self.command("nft").args(["-f", "-"]).stdin(script).succeed();
    }

    /// Sets one of this host's settings, such as `net/ipv4/ip_forward`.
    pub fn sysctl(&self, key: &str, value: &str) {
        assert!(key.starts_with("net/"), "{key} would change the real machine");
        self.run(|| std::fs::write(format!("/proc/sys/{key}"), value))
            .unwrap_or_else(|e| panic!("setting {key}: {e}"));
    }

    /// The index of an interface, which is also its IPv6 scope.
    pub fn interface_index(&self, name: &str) -> u32 {
        let line = self.ip(&format!("-o link show {name}"));
        line.split(':').next().and_then(|index| index.parse().ok()).expect("an interface index")
    }

    /// A path that names this namespace, for `ip link set ... netns` and `nsenter`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.namespace.as_raw_fd())
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.namespace.as_fd()
    }
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
