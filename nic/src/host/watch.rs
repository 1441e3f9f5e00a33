//! A thread that reports an interface's addresses as they change, for a port whose own calls
//! must not enter the kernel.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use super::interface::{self, index_in};
use super::netlink::Netlink;
use crate::Mac;

const RETRY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Watches until it is dropped.
pub(crate) struct Watcher {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    /// Calls `changed` once before returning, and again after each change.
    pub fn start(
        index: u32,
        mut changed: impl FnMut(Mac, Vec<IpAddr>) + Send + 'static,
    ) -> io::Result<Self> {
        let groups = [libc::RTNLGRP_LINK, libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR];
        let mut notifications = Netlink::subscribe(&groups)?;
        let mut requests = Netlink::open()?;
        let mut report = move || -> io::Result<()> {
            if let Some(link) = interface::link(&mut requests, index)? {
                let all = interface::addresses(&mut requests)?.into_iter();
                changed(link.mac, all.filter(|(of, _)| *of == index).map(|(_, ip)| ip).collect());
            }
            Ok(())
        };
        report()?;

        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let stopped = Arc::clone(&stop);
        let watch = move || {
            let mut is_behind = false;
            loop {
                let mut waits = [
                    PollFd::new(&stopped, PollFlags::IN),
                    PollFd::new(&notifications, PollFlags::IN),
                ];
                if poll(&mut waits, is_behind.then_some(&RETRY)).is_ok()
                    && !waits[0].revents().is_empty()
                {
                    return;
                }
                let is_complete = notifications
                    .drain(|message| is_behind |= index_in(message.body) == Some(index));
                is_behind = (is_behind || !is_complete) && report().is_err();
            }
        };
        let builder = thread::Builder::new().name("placewire-addr".into());
        let thread = with_signals_blocked(|| builder.spawn(watch))?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if rustix::io::write(&self.stop, &1u64.to_ne_bytes()).is_ok()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}

/// A new thread inherits the mask, and so takes no signal that the program is waiting for.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all` before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = spawn();
    // SAFETY: the call above, whose arguments are valid, initialised `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
