//! How one process asks another for a description of itself.
//!
//! Each answerer listens on an abstract Unix socket, which vanishes with its process. Connecting
//! is the question. The answer is one byte, with a memory file that holds the description, so a
//! slow reader holds nobody up. A refusal has no file.

mod answer;
mod ask;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

pub use answer::Server;
pub use ask::{AskError, Reply, ask};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::socket::{get_option, u32_at};

/// A socket's name is this, the process id, a slash and a random number.
const PREFIX: &str = "placewire/stat/";

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn new_socket() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?)
}

/// The process id is 0 if the peer cannot be seen from here, which rustix's type cannot hold.
fn peer_of(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = [0; size_of::<libc::ucred>()];
    get_option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, &mut peer)?;
    let [pid, uid, gid] = [0, 4, 8].map(|at| u32_at(&peer, at));
    Ok(libc::ucred { pid: pid.cast_signed(), uid, gid })
}
