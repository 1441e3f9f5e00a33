//! Ways round two faults of DPDK 22.11's memif driver.
//!
//! When the peer leaves, DPDK's interrupt thread unmaps the rings, even in the middle of a burst.
//! So that thread is held in a callback while the link is up, and is let go only between bursts.
//!
//! A closed server keeps its listening socket, with a handler that points to freed memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use placewire_sys::wake::EventFd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{self, SocketAddrAny, SocketAddrUnix, SocketType, sockopt};

use super::shim;
use crate::timing::POLL_INTERVAL;

/// Keeps bursts and the interrupt thread apart.
pub(super) struct BurstLock {
    shared: Arc<Shared>,
    /// Disconnects once the interrupt thread has closed the device.
    closed: Receiver<()>,
}

struct Shared {
    is_link_up: AtomicBool,
    peer: AtomicU32,
    burst: Mutex<()>,
    is_closing: AtomicBool,
    wake: EventFd,
}

/// The interrupt thread's side.
struct Alarm {
    shared: Arc<Shared>,
    device: *mut shim::pw_device,
    socket_name: String,
    _closed: Sender<()>,
}

impl BurstLock {
    /// # Safety
    /// The device must be open, and be closed only by [`BurstLock::close_device`].
    pub unsafe fn new(device: *mut shim::pw_device, socket_name: &str) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            is_link_up: AtomicBool::new(false),
            peer: AtomicU32::new(0),
            burst: Mutex::new(()),
            is_closing: AtomicBool::new(false),
            wake: EventFd::new()?,
        });
        let ((_closed, closed), socket_name) = (mpsc::channel(), socket_name.to_owned());
        Box::new(Alarm { shared: Arc::clone(&shared), device, socket_name, _closed }).schedule()?;
        Ok(Self { shared, closed })
    }

    #[inline]
    pub fn is_link_up(&self) -> bool {
        self.shared.is_link_up.load(Ordering::Acquire)
    }

    /// A number that changes each time the link comes up.
    pub fn peer(&self) -> u32 {
        self.shared.peer.load(Ordering::Relaxed)
    }

    /// The rings stay mapped while the guard lives. `None` means that the link is down.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, ()>> {
        let guard = self.is_link_up().then(|| self.shared.burst.try_lock().ok())??;
        self.is_link_up().then_some(guard)
    }

    /// Has the interrupt thread close the device, since the peer may be leaving at the same time.
    pub fn close_device(self) {
        self.shared.is_closing.store(true, Ordering::Release);
        self.shared.wake.signal();
        let _ = self.closed.recv();
    }
}

impl Alarm {
    fn schedule(self: Box<Self>) -> io::Result<()> {
        extern "C" fn run(alarm: *mut c_void) {
            // SAFETY: this is the box that `schedule` gave up, and an alarm fires once.
            unsafe { Box::from_raw(alarm.cast::<Alarm>()) }.run();
        }
        let (alarm, delay) = (Box::into_raw(self), POLL_INTERVAL.as_micros() as u64);
        // SAFETY: DPDK is running, and passes the pointer to `run` unless it fails.
        shim::check(unsafe { shim::rte_eal_alarm_set(delay, Some(run), alarm.cast()) })
            .map(drop)
            // SAFETY: no alarm was set, so the box is still ours.
            .inspect_err(|_| drop(unsafe { Box::from_raw(alarm) }))
    }

    fn run(self: Box<Self>) {
        // SAFETY: the device stays open until `close`, which ends the alarm.
        if unsafe { shim::pw_link_is_up(self.device) } {
            self.hold_until_needed();
        }
        if self.shared.is_closing.load(Ordering::Acquire) {
            self.close();
        } else {
            // Without memory for an alarm no burst runs, as if the link were down.
            let _ = self.schedule();
        }
    }

    fn hold_until_needed(&self) {
        let Shared { is_link_up, peer, burst, wake, .. } = &*self.shared;
        let sockets = self.sockets().chain([wake.as_fd()]);
        let mut waits =
            Vec::from_iter(sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        peer.fetch_add(1, Ordering::Relaxed);
        is_link_up.store(true, Ordering::Release);
        let _ = poll(&mut waits, None);
        is_link_up.store(false, Ordering::Release);
        drop(burst.lock().unwrap_or_else(PoisonError::into_inner));
    }

    fn close(self) {
        // SAFETY: the device's owner has given it up, and waits in `close_device`.
        unsafe { shim::pw_close(self.device) };
        let Ok(placeholder) = EventFd::new() else { return };
        for socket in self.sockets().filter(|fd| sockopt::socket_acceptconn(fd) == Ok(true)) {
            // SAFETY: the driver has abandoned the socket. DPDK still lists its number, so that
            // stays taken.
            unsafe {
                libc::dup3(placeholder.as_fd().as_raw_fd(), socket.as_raw_fd(), libc::O_CLOEXEC)
            };
        }
    }

    /// The driver's control sockets, which it offers no way to ask for.
    fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let is_named = |address: Option<SocketAddrAny>| {
            let address = address.and_then(|address| SocketAddrUnix::try_from(address).ok());
            let name = address.as_ref().and_then(|a| a.abstract_name().or_else(|| a.path_bytes()));
            name.and_then(|name| name.split(|&byte| byte == 0).next())
                == Some(self.socket_name.as_bytes())
        };
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok())
            // SAFETY: only this thread closes the driver's sockets. Any other descriptor is merely
            // asked for its name, which fails harmlessly if it has been closed.
            .map(|number| unsafe { BorrowedFd::borrow_raw(number) })
            .filter(|fd| sockopt::socket_type(fd) == Ok(SocketType::SEQPACKET))
            .filter(move |fd| {
                is_named(net::getsockname(fd).ok()) || is_named(net::getpeername(fd).ok().flatten())
            })
    }
}
