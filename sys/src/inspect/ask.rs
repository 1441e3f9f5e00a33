//! The side that asks. Any user can make a socket with such a name, so no answer is trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, SocketAddrUnix};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::PREFIX;
use crate::unix::{new_socket, peer_of, receive_descriptor};

/// Room for 200,000 connections.
const MAX_DESCRIPTION: u64 = 128 << 20;

/// What one answerer said.
pub struct Reply {
    /// Its process, or 0 if that cannot be seen from here. Unless it could be connected to, this
    /// is only what its name claims.
    pub pid: u32,
    /// Its user, if it could be connected to.
    pub user: Option<u32>,
    /// Whatever it chose to send.
    pub description: Result<String, AskError>,
}

/// Why there is no description. Each text follows "process N".
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the texts tell")]
pub enum AskError {
    #[error("belongs to another user, and answers only that user and root")]
    Refused,
    #[error("is in another network namespace; ask from there, or as root")]
    Elsewhere,
    #[error("does not answer: it is stopped, or is not driving its endpoint")]
    Late,
    #[error("hung up without an answer: it has ended, or is at a limit")]
    HungUp,
    #[error("sent an answer that cannot be read")]
    Garbled,
    #[error("cannot be asked: {0}")]
    System(#[from] io::Error),
}

struct Request {
    pid: u32,
    user: Option<u32>,
    socket: Result<OwnedFd, AskError>,
}

/// Asks the processes with these ids, or all if there are none, in every network namespace that
/// /proc shows. Together they have `timeout` to answer. The replies come in order of process.
pub fn ask(pids: &[u32], timeout: Duration) -> impl Iterator<Item = Reply> {
    let claimed: Vec<u32> = pids.iter().filter_map(|&pid| own_id_of(pid)).collect();
    let is_wanted = |name: &Name| pids.is_empty() || claimed.contains(&name.pid);
    let mut requests = Vec::new();
    for task in one_task_of_each_namespace(pids) {
        let names: Vec<Name> = names_near(&task).into_iter().filter(is_wanted).collect();
        if !names.is_empty() {
            requests.extend(connect_near(&task, &names));
        }
    }
    requests.retain(|asked| pids.is_empty() || pids.contains(&asked.pid));
    requests.sort_by_key(|asked| asked.pid);
    let deadline = Instant::now() + timeout;
    requests.into_iter().map(move |Request { pid, user, socket }| Reply {
        pid,
        user,
        description: socket.and_then(|socket| receive(&socket, deadline)),
    })
}

/// The id by which a process knows itself, which differs in a container.
fn own_id_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.map_or(Some(pid), |ids| ids.split_whitespace().last()?.parse().ok())
}

const HERE: &str = "/proc/thread-self";

fn namespace_of(task: &Path) -> Option<u64> {
    Some(fs::metadata(task.join("ns/net")).ok()?.ino())
}

/// Their directories in /proc. The namespaces of other users' processes are hidden.
fn one_task_of_each_namespace(pids: &[u32]) -> Vec<PathBuf> {
    fn entries(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
    }
    let is_wanted = |process: &PathBuf| {
        let pid = process.file_name().and_then(|name| name.to_str()?.parse().ok());
        pid.is_some_and(|pid| pids.is_empty() || pids.contains(&pid))
    };
    let processes = entries("/proc".into()).filter(is_wanted);
    let tasks = processes.flat_map(|process| entries(process.join("task")));
    let mut found = BTreeMap::new();
    for task in std::iter::once(HERE.into()).chain(tasks) {
        if let Some(namespace) = namespace_of(&task) {
            found.entry(namespace).or_insert(task);
        }
    }
    found.into_values().collect()
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    pid: u32,
    text: String,
}

/// A set, since each waiting question is listed under its answerer's name too.
fn names_near(task: &Path) -> BTreeSet<Name> {
    let sockets = fs::read(task.join("net/unix")).unwrap_or_default();
    let name = |line: &str| {
        let text = line.rsplit_once(" @")?.1;
        let (pid, _) = text.strip_prefix(PREFIX)?.split_once('/')?;
        Some(Name { pid: pid.parse().ok()?, text: text.into() })
    };
    String::from_utf8_lossy(&sockets).lines().filter_map(name).collect()
}

/// Connects from a thread in the task's network namespace.
fn connect_near(task: &Path, names: &[Name]) -> Vec<Request> {
    let is_here = namespace_of(task) == namespace_of(HERE.as_ref());
    let enter = || -> io::Result<()> {
        let namespace = File::open(task.join("ns/net"))?;
        Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
    };
    let inside = || {
        let is_inside = is_here || enter().is_ok();
        let request = |name: &Name| {
            let unasked = |why| Some(Request { pid: name.pid, user: None, socket: Err(why) });
            match is_inside.then(|| connect(name)) {
                None => unasked(AskError::Elsewhere),
                Some(Ok(request)) => Some(request),
                Some(Err(error)) => match error.kind() {
                    // It has closed since it was listed.
                    io::ErrorKind::ConnectionRefused => None,
                    io::ErrorKind::WouldBlock => unasked(AskError::Late),
                    _ => unasked(error.into()),
                },
            }
        };
        names.iter().filter_map(request).collect()
    };
    let outcome = thread::scope(|scope| scope.spawn(inside).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn connect(name: &Name) -> io::Result<Request> {
    let socket = new_socket()?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.text.as_bytes())?)?;
    let peer = peer_of(socket.as_fd())?;
    Ok(Request { pid: peer.pid.unsigned_abs(), user: Some(peer.uid), socket: Ok(socket) })
}

fn receive(socket: &OwnedFd, deadline: Instant) -> Result<String, AskError> {
    let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
    // Whatever ends the wait, the call after it tells how things stand.
    let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&left.unwrap_or_default()));
    let file = receive_descriptor(socket.as_fd()).map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionReset => AskError::HungUp,
        io::ErrorKind::WouldBlock => AskError::Late,
        _ => error.into(),
    })?;
    read(&file.ok_or(AskError::Refused)?.into()).ok_or(AskError::Garbled)
}

fn read(file: &File) -> Option<String> {
    // Only a file in memory has seals, and reading any other kind could block.
    rustix::fs::fcntl_get_seals(file).ok()?;
    let len = Some(file.metadata().ok()?.len()).filter(|len| *len <= MAX_DESCRIPTION)?;
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, 0).ok()?;
    String::from_utf8(bytes).ok()
}
