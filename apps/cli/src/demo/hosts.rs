//! The demo's two hosts: network namespaces with no name, joined by a veth pair.
//!
//! Only this process keeps them alive, so the kernel removes them however it ends.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Stdio};
use std::{io, thread};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::failure::{Failure, Result};

pub struct Host {
    /// `None` for the namespace that the program was started in.
    namespace: Option<File>,
    pub address: Ipv4Addr,
}

impl Host {
    pub const LOOPBACK: Self = Self { namespace: None, address: Ipv4Addr::LOCALHOST };

    /// Two new hosts on one link.
    pub fn pair() -> Result<[Self; 2]> {
        let (near, far) = (new_namespace()?, new_namespace()?);
        let far_path = format!("/proc/{}/fd/{}", std::process::id(), far.as_raw_fd());
        let hosts = [(near, 1), (far, 2)].map(|(namespace, number)| Self {
            namespace: Some(namespace),
            address: Ipv4Addr::new(192, 0, 2, number),
        });
        hosts[0].ip(&format!("link add name veth0 type veth peer name veth0 netns {far_path}"))?;
        for host in &hosts {
            host.ip(&format!("address add {}/24 dev veth0", host.address))?;
            host.ip("link set veth0 up")?;
        }
        Ok(hosts)
    }

    /// Runs `work` on a thread inside this host.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_a_thread(|| {
            if let Some(namespace) = &self.namespace {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            }
            work()
        })
    }

    fn ip(&self, words: &str) -> Result<()> {
        let output = self.run(|| {
            let output = Command::new("ip").args(words.split(' ')).stdin(Stdio::null()).output();
            output.map_err(|error| {
                Failure::new(format_args!("cannot run `ip` ({error}); install iproute2"))
            })
        })?;
        if output.status.success() {
            return Ok(());
        }
        let cause = String::from_utf8_lossy(&output.stderr);
        Err(Failure::new(format_args!("cannot set up a veth pair ({})", cause.trim())))
    }
}

fn new_namespace() -> Result<File> {
    on_a_thread(|| {
        #[expect(deprecated, reason = "it is unsound only for the descriptor table")]
        rustix::thread::unshare(UnshareFlags::NEWNET).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => Failure::new(
                "network namespaces and the bypass need privilege; run the demo as root to see them",
            ),
            _ => Failure::new(format_args!("cannot make a network namespace ({error})")),
        })?;
        Ok(File::open("/proc/thread-self/ns/net")?)
    })
}

/// A namespace belongs to a thread, so the caller's own stays as it is.
fn on_a_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
