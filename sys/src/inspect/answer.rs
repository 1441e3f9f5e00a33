//! The side that is asked. It has no thread, and never waits.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;
use rustix::net::{self, SocketAddrUnix};
use rustix::process::{Resource, geteuid, getrlimit};

use super::PREFIX;
use crate::Private;
use crate::unix::{FLAGS, is_same_user, new_socket, peer_of, send_descriptors};

const BACKLOG: i32 = 64;

/// The socket on which a process is asked. It is readable while a question waits.
pub struct Server(Private<OwnedFd>);

impl Server {
    /// Listens in the calling thread's network namespace. Nobody should be able to guess `random`.
    pub fn open(random: u64) -> io::Result<Self> {
        let socket = Private::open(new_socket)?;
        let name = format!("{PREFIX}{}/{random:x}", std::process::id());
        net::bind(&*socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&*socket, BACKLOG)?;
        Ok(Self(socket))
    }

    /// Answers those who wait, and refuses all but root and this process's user. It calls
    /// `describe` at most once. Returns whether it refused any. If it fails, some may still wait.
    pub fn answer(&self, mut describe: impl FnMut() -> String) -> io::Result<bool> {
        let (mut description, mut has_refused) = (None, false);
        // No more can have been waiting, and each newcomer makes the socket readable anew.
        for _ in 0..=BACKLOG {
            let asker = match net::accept_with(&*self.0, FLAGS) {
                Err(Errno::AGAIN) => break,
                asker => asker?,
            };
            // An asker that has left is owed nothing.
            let reply = |files: &[BorrowedFd<'_>]| _ = send_descriptors(asker.as_fd(), files);
            if !may_ask(peer_of(asker.as_fd())?.uid) {
                has_refused = true;
                reply(&[]);
            } else if let Ok(file) = description.get_or_insert_with(|| memory_file(&describe())) {
                reply(&[(*file).as_fd()]);
            }
        }
        Ok(has_refused)
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn may_ask(user: u32) -> bool {
    user == 0 || is_same_user(user, geteuid().as_raw())
}

fn memory_file(text: &str) -> io::Result<File> {
    // Passing the limit would end the process with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < text.len() as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut file = File::from(memfd_create("placewire-stat", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    Ok(file)
}
