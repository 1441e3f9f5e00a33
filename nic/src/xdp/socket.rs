//! Opens the sockets of xsk-rs, and keeps them from child processes.
//!
//! A child that had a socket's descriptor, or a mapping of one of its rings, would keep the queue
//! bound after our death.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::error::Error;
use std::ffi::{CStr, c_int};
use std::mem::ManuallyDrop;
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::{fs, io, ptr};

use placewire_sys::fork::{self, Private};
use placewire_sys::socket::set_option;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mm::{Advice, madvise};
use xsk_rs::config::{
    BindFlags, FrameSize, Interface, LibxdpFlags, QueueSize, SocketConfig, UmemConfig,
};
use xsk_rs::{CompQueue, FillQueue, FrameDesc, RxQueue, TxQueue, Umem};

use super::settings::Config;
use crate::port::error::Cause;
use crate::port::lent::MAX_FRAMES;
use crate::timing::BUSY_POLL;

/// A bound socket. Drop its other rings first, so that it closes while forks are held back.
pub(super) struct Socket {
    /// In a cell, since xsk-rs needs `&mut` even to look at it.
    pub rx: ManuallyDrop<RefCell<RxQueue>>,
    pub umem: Umem,
    pub flags: BindFlags,
    pub queue: u32,
    descriptor: RawFd,
    generation: u32,
}

/// What else comes with the first socket of a queue.
pub(super) struct Rings {
    pub tx: TxQueue,
    pub fill: FillQueue,
    pub completion: CompQueue,
    /// The chunks that are in no ring.
    pub chunks: Vec<FrameDesc>,
}

type Bound = (Socket, TxQueue, Option<(FillQueue, CompQueue)>);

impl Socket {
    /// Registers a UMEM for `queue`, and binds with the first of `modes` that the driver has.
    pub fn open(
        config: &Config,
        queue: u32,
        modes: &[BindFlags],
    ) -> Result<(Private<Self>, Rings), Cause> {
        Private::open_with(|| {
            let count = config.receive_chunks
                + if queue < config.engines { config.transmit_chunks } else { 0 };
            let (umem, chunks) = register(config, count)?;
            let mut bound = Self::bind(config, &umem, queue, modes[0]);
            for &flags in &modes[1..] {
                if matches!(bound, Err(Cause::Failed { .. })) {
                    bound = Self::bind(config, &umem, queue, flags);
                }
            }
            let (socket, tx, rings) = bound?;
            let (fill, completion) = rings.expect("the first socket of a UMEM gets its rings");
            Ok((socket, Rings { tx, fill, completion, chunks }))
        })
    }

    /// Another socket on the queue and the UMEM of this one.
    pub fn share(&self, config: &Config) -> Result<(Private<Self>, TxQueue), Cause> {
        let bind = || Self::bind(config, &self.umem, self.queue, self.flags);
        Private::open_with(|| bind().map(|(socket, tx, _)| (socket, tx)))
    }

    fn bind(config: &Config, umem: &Umem, queue: u32, flags: BindFlags) -> Result<Bound, Cause> {
        // Without a program of its own to load, libxdp also has nothing to print.
        let options = SocketConfig::builder()
            .libxdp_flags(LibxdpFlags::XSK_LIBXDP_FLAGS_INHIBIT_PROG_LOAD)
            .rx_queue_size(queue_size(config.ring))
            .tx_queue_size(queue_size(config.transmit_chunks))
            .bind_flags(flags)
            .build();
        let name = name_of(config.interface)?;
        // SAFETY: libxdp's program is inhibited, as the sharing of a queue requires.
        let bound = unsafe { xsk_rs::Socket::new(options, umem, &name, queue) };
        let (tx, rx, rings) = bound.map_err(|error| match os_error(&error) {
            error if error.raw_os_error() == Some(libc::EBUSY) => Cause::QueueBusy { queue },
            error => Cause::of("binding a socket", error),
        })?;
        let (descriptor, generation) = (rx.fd().as_raw_fd(), fork::generation());
        let rx = ManuallyDrop::new(RefCell::new(rx));
        let socket = Self { rx, umem: umem.clone(), flags, queue, descriptor, generation };
        // libxdp omits `SOCK_CLOEXEC`, and `posix_spawn` is not held back, so this cannot wait.
        fcntl_setfd(&socket, FdFlags::CLOEXEC).map_err(io::Error::from)?;
        socket.dont_fork().map_err(|error| Cause::of("finding its rings in /proc", error))?;
        if config.busy_poll {
            socket.prefer_busy_poll().map_err(|e| Cause::of("turning on busy polling", e))?;
        }
        Ok((socket, tx, rings))
    }

    /// Keeps the rings and the UMEM out of children. xsk-rs does not tell where the rings are.
    fn dont_fork(&self) -> io::Result<()> {
        let name = format!("socket:[{}]", rustix::fs::fstat(self)?.st_ino);
        // SAFETY: the default descriptor names no bytes, at the start of the UMEM.
        let umem = unsafe { self.umem.data(&FrameDesc::default()) }.as_ptr().addr();
        let range_if_ours = |line: &str| {
            let mut fields = line.split_ascii_whitespace();
            let (start, end) = fields.next()?.split_once('-')?;
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).ok());
            (start? == umem || fields.nth(4)? == name).then_some(start?..end?)
        };
        let maps = fs::read("/proc/thread-self/maps")?;
        for range in String::from_utf8_lossy(&maps).lines().filter_map(range_if_ours) {
            let start = ptr::without_provenance_mut(range.start);
            // SAFETY: the mapping is this socket's, which no child uses or unmaps.
            unsafe { madvise(start, range.len(), Advice::LinuxDontFork) }?;
        }
        Ok(())
    }

    /// Makes each system call on the socket run the driver itself, where it would have woken it.
    fn prefer_busy_poll(&self) -> io::Result<()> {
        let set = |option, value: c_int| {
            set_option(self.as_fd(), libc::SOL_SOCKET, option, &value.to_ne_bytes())
        };
        set(libc::SO_PREFER_BUSY_POLL, 1)?;
        set(libc::SO_BUSY_POLL, BUSY_POLL.as_micros() as c_int)?;
        set(libc::SO_BUSY_POLL_BUDGET, MAX_FRAMES as c_int)
    }

    #[inline]
    pub fn is_zero_copy(&self) -> bool {
        self.flags.contains(BindFlags::XDP_ZEROCOPY)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `rx` keeps the descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.descriptor) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A child may have mapped something else at those addresses. There this handle is leaked,
        // which keeps xsk-rs from unmapping anything.
        if self.generation == fork::generation() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.rx) };
        }
    }
}

fn register(config: &Config, chunks: usize) -> Result<(Umem, Vec<FrameDesc>), Cause> {
    // The kernel tells that it has taken a chunk only after it has handed the frame over. With no
    // room to spare, a chunk that came straight back would find the fill ring full.
    let options = UmemConfig::builder()
        .frame_size(FrameSize::new(config.chunk as u32).expect("a chunk has at least 2 KiB"))
        .fill_queue_size(queue_size((config.receive_chunks + config.ring).next_power_of_two()))
        .comp_queue_size(queue_size(config.transmit_chunks))
        .build()
        .expect("a chunk's size is a power of two");
    let chunks = NonZeroU32::new(chunks as u32).expect("no ring is empty");
    Umem::new(options, chunks, false).map_err(|error| match os_error(&error) {
        error if error.raw_os_error() == Some(libc::ENOBUFS) => {
            Cause::LockedMemory { needed: config.locked_memory() }
        }
        error => Cause::of("registering memory", error),
    })
}

fn queue_size(entries: usize) -> QueueSize {
    QueueSize::new(entries as u32).expect("a ring's size is a power of two")
}

/// libxdp takes no index, and a name need not be UTF-8.
fn name_of(index: u32) -> Result<Interface, Cause> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the room that the call needs.
    if unsafe { libc::if_indextoname(index, name.as_mut_ptr()) }.is_null() {
        let error = io::Error::last_os_error();
        let is_gone = error.raw_os_error() == Some(libc::ENXIO);
        return Err(if is_gone { Cause::Gone } else { error.into() });
    }
    // SAFETY: the call has left a C string there.
    Ok(Interface::new(unsafe { CStr::from_ptr(name.as_ptr()) }.into()))
}

fn os_error(error: &dyn Error) -> io::Error {
    let code = error.source().and_then(|it| it.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}
