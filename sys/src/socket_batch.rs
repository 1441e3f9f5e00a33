//! Sends or receives on many sockets in one system call, by io_uring. Nothing ever waits.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode, squeue};

/// The most sockets of one call.
pub const MOST_SOCKETS: usize = 64;

/// An io_uring whose requests all end within the call that makes them.
pub struct SocketBatch {
    ring: Option<IoUring>,
}

impl SocketBatch {
    /// Where io_uring is forbidden, as in most containers, it does nothing and gives no results.
    pub fn open() -> Self {
        // Without the second flag, of Linux 5.18, a request that fails keeps the rest from starting.
        Self {
            ring: IoUring::builder().dontfork().setup_submit_all().build(MOST_SOCKETS as u32).ok(),
        }
    }

    /// Whether it gives results.
    pub fn works(&self) -> bool {
        self.ring.is_some()
    }

    /// A `send` with these flags on each.
    pub fn send<'a>(
        &mut self,
        sends: impl Iterator<Item = (BorrowedFd<'a>, &'a [u8])>,
        flags: i32,
    ) -> Results {
        let request = |(socket, bytes): (BorrowedFd, &[u8])| {
            let send =
                opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32);
            send.flags(flags | libc::MSG_DONTWAIT).build()
        };
        // SAFETY: the sockets and the bytes are borrowed for longer than this call.
        unsafe { self.run(sends.map(request)) }
    }

    /// A `recv` on each.
    pub fn receive<'a>(
        &mut self,
        receives: impl Iterator<Item = (BorrowedFd<'a>, &'a mut [u8])>,
    ) -> Results {
        let request = |(socket, room): (BorrowedFd, &mut [u8])| {
            let receive =
                opcode::Recv::new(Fd(socket.as_raw_fd()), room.as_mut_ptr(), room.len() as u32);
            receive.flags(libc::MSG_DONTWAIT).build()
        };
        // SAFETY: the sockets are borrowed, and the rooms exclusively, for longer than this call.
        unsafe { self.run(receives.map(request)) }
    }

    /// Runs the first [`MOST_SOCKETS`] requests. One that the kernel does not take has no result, nor has any
    /// after it, nor any of a later call.
    ///
    /// # Safety
    ///
    /// What they name must be valid until it returns.
    unsafe fn run(&mut self, requests: impl Iterator<Item = squeue::Entry>) -> Results {
        let mut results = Results { all: [0; _], next: 0, count: 0 };
        let Some(ring) = &mut self.ring else { return results };
        let mut queue = ring.submission();
        for (index, request) in requests.take(MOST_SOCKETS).enumerate() {
            // SAFETY: it has ended, or can never start, by the end of this function.
            unsafe { queue.push(&request.user_data(index as u64)) }.expect("the ring was empty");
        }
        let asked = queue.len();
        drop(queue);
        results.count = ring.submit().unwrap_or(0);
        let mut ended = 0;
        loop {
            for completion in ring.completion() {
                results.all[completion.user_data() as usize] = completion.result();
                ended += 1;
            }
            if ended == results.count {
                break;
            }
            // None may wait, so this is only for a kernel that hands one to a thread.
            std::thread::yield_now();
        }
        if results.count < asked {
            // The rest still lie in the ring, with memory that will be gone.
            self.ring = None;
        }
        results
    }
}

/// What the system call would have returned for each socket, in order.
pub struct Results {
    all: [i32; MOST_SOCKETS],
    next: usize,
    count: usize,
}

impl Iterator for Results {
    type Item = io::Result<usize>;

    fn next(&mut self) -> Option<Self::Item> {
        let result = *self.all[..self.count].get(self.next)?;
        self.next += 1;
        Some(usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)))
    }
}
