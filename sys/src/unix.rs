//! Abstract Unix sockets, which belong to a network namespace and vanish with their process.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socket_with,
};

use crate::socket::{get_option, u32_at};

/// What each socket is made or accepted with.
pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// How a user namespace shows the users that it has no number for.
const UNMAPPED: u32 = 65_534;

/// A stream socket that never blocks.
pub fn new_socket() -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?)
}

/// The process id is 0 if the peer cannot be seen from here, which rustix's type cannot hold.
pub fn peer_of(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = [0; size_of::<libc::ucred>()];
    get_option(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, &mut peer)?;
    let [pid, uid, gid] = [0, 4, 8].map(|at| u32_at(&peer, at));
    Ok(libc::ucred { pid: pid.cast_signed(), uid, gid })
}

/// Whether two ids that the kernel gave are known to be of one user.
pub fn is_same_user(one: u32, other: u32) -> bool {
    let maps_everyone = || {
        let map = fs::read_to_string("/proc/self/uid_map");
        map.is_ok_and(|map| map.split_whitespace().eq(["0", "0", "4294967295"]))
    };
    one == other && (one != UNMAPPED || maps_everyone())
}

/// Sends one byte, with at most one descriptor.
pub fn send_descriptors(socket: BorrowedFd<'_>, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Takes one byte, and the descriptor that came with it. A peer that has hung up is an error of the
/// kind [`io::ErrorKind::ConnectionReset`].
pub fn receive_descriptor(socket: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut attached, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let into = &mut [IoSliceMut::new(&mut byte)];
    if recvmsg(socket, into, &mut attached, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let mut messages = attached.drain();
    Ok(messages.find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    }))
}
