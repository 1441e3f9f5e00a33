//! A TCP connection to the NFS server. Nothing here blocks.

use std::collections::VecDeque;
use std::io::{self, BufReader, IoSlice, Write};
use std::net::TcpStream;

use placewire::Buffer;
use rustix::event::{PollFd, PollFlags};
use socket2::{Socket, TcpKeepalive};

use crate::record::{Record, RecordReader};
use crate::timing::{KEEPALIVE_INTERVAL, USER_TIMEOUT};

/// How many reads a connection gets before the others have their turn.
pub(crate) const READ_BUDGET: usize = 16;

pub(crate) struct Upstream {
    stream: BufReader<TcpStream>,
    records: RecordReader,
    /// How much of the queue's first buffer has been written.
    written: usize,
    /// Each holds until a try would block.
    pub(crate) readable: bool,
    pub(crate) writable: bool,
}

impl Upstream {
    /// Takes a connected socket.
    pub(crate) fn new(socket: Socket) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_user_timeout(Some(USER_TIMEOUT))?;
        let probes =
            TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL);
        socket.set_tcp_keepalive(&probes)?;
        let (stream, records) = (BufReader::new(socket.into()), RecordReader::default());
        Ok(Self { stream, records, written: 0, readable: false, writable: true })
    }

    /// What to wait for, if anything.
    pub(crate) fn interest(&self) -> Option<PollFd<'_>> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.readable);
        flags.set(PollFlags::OUT, !self.writable);
        (!flags.is_empty()).then(|| PollFd::new(self.stream.get_ref(), flags))
    }

    pub(crate) fn note_ready(&mut self, flags: PollFlags) {
        let broken = PollFlags::ERR | PollFlags::HUP;
        self.readable |= flags.intersects(PollFlags::IN | broken);
        self.writable |= flags.intersects(PollFlags::OUT | broken);
    }

    pub(crate) fn read(&mut self) -> io::Result<Option<Record>> {
        attempt(self.records.step(&mut self.stream), &mut self.readable)
    }

    /// Writes once from the front of `queue`, and removes and returns the buffers that are out.
    pub(crate) fn write(&mut self, queue: &mut VecDeque<Buffer>) -> io::Result<Vec<Buffer>> {
        let mut slices: Vec<_> = queue.iter().take(256).map(|part| IoSlice::new(part)).collect();
        let mut unwritten = &mut slices[..];
        IoSlice::advance_slices(&mut unwritten, self.written);
        self.written +=
            attempt(self.stream.get_mut().write_vectored(unwritten), &mut self.writable)?;
        let mut out = Vec::new();
        while let Some(buffer) = queue.pop_front_if(|buffer| buffer.len() <= self.written) {
            self.written -= buffer.len();
            out.push(buffer);
        }
        Ok(out)
    }
}

/// Turns "would block" into nothing, and clears `ready`.
fn attempt<T: Default>(outcome: io::Result<T>, ready: &mut bool) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            *ready = false;
            Ok(T::default())
        }
        outcome => outcome,
    }
}
