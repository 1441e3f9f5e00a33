//! A kernel TCP socket as a byte stream.

use std::io::{self, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::time::Duration;

use placewire_nic::Unreachable;
use placewire_sys::socket::{ASK_FOR_ACK_REPORT, unacknowledged};
use placewire_sys::tcp_info::TcpInfo;
use rustix::event::epoll::EventFlags;
use socket2::MsgHdr;

use super::acks::{Acks, take_reports};
use super::socket::Socket;
use crate::Transport;
use crate::memory::pool::{ByteQueue, LONG_BLOCK, Pool, SHORT_BLOCK};
use crate::stream::{ByteStream, RECORD_TAIL, StreamError, StreamStatus, TcpTraits};
use crate::tcp::capture::{Sender, SyntheticCapture};

/// The segment size follows the path and the peer's window, so it is read again this often.
const SENDS_PER_MSS_CHECK: u32 = 64;

/// The end-of-record mark makes the next call start a segment, and so an FPDU.
pub(super) const SEND_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_EOR;

/// Up to this, a read or write costs mostly its system call.
pub(super) const SHORT: usize = SHORT_BLOCK;

/// RFC 9293 §3.7.1.
const DEFAULT_MSS: usize = 536;

pub(crate) struct KernelStream {
    pub(in crate::net) socket: Socket,
    pub(in crate::net) token: u64,
    /// It is on the network's list of streams to flush.
    pub(in crate::net) listed: bool,
    /// Is shown every byte that passes the socket, if the endpoint records.
    pub(in crate::net) capture: Option<Box<SyntheticCapture>>,
    /// What the kernel has taken counts as delivered.
    pub(in crate::net) is_trusted: bool,
    pub(super) acks: Acks,
    status: StreamStatus,
    input: ByteQueue,
    output: ByteQueue,
    mss: usize,
    sends: u32,
    /// What the last edges and calls have shown.
    readable: bool,
    has_read_little: bool,
    writable: bool,
    hung_up: bool,
    got_fin: bool,
    wants_fin: bool,
    sent_fin: bool,
}

impl KernelStream {
    pub(in crate::net) fn new(
        socket: Socket,
        transport: Transport,
        status: StreamStatus,
        token: u64,
    ) -> io::Result<Self> {
        socket.set_tcp_nodelay(true)?;
        let mut stream = Self {
            acks: Acks::new(&socket, transport != Transport::Mptcp),
            socket,
            token,
            listed: false,
            capture: None,
            is_trusted: false,
            status,
            input: ByteQueue::default(),
            output: ByteQueue::default(),
            mss: DEFAULT_MSS,
            sends: 0,
            readable: true,
            has_read_little: false,
            writable: true,
            hung_up: false,
            got_fin: false,
            wants_fin: false,
            sent_fin: false,
        };
        stream.read_mss();
        Ok(stream)
    }

    /// Takes in an edge that epoll reported.
    pub(in crate::net) fn note(&mut self, flags: EventFlags) {
        self.acks.note_edge();
        // A failure hangs the socket up, and a report of an ACK does not.
        if flags.contains(EventFlags::ERR)
            && (!take_reports(&self.socket) || flags.contains(EventFlags::HUP))
            && let Ok(Some(error)) = self.socket.take_error()
        {
            self.fail(&error);
        }
        self.hung_up |= flags.intersects(EventFlags::RDHUP | EventFlags::HUP);
        self.readable |= flags.contains(EventFlags::IN) || self.hung_up;
        if flags.contains(EventFlags::OUT) {
            self.writable = true;
            if self.status == StreamStatus::Connecting {
                self.status = StreamStatus::Open;
                self.read_mss();
            }
            self.flush();
        }
    }

    pub(in crate::net) fn has_output(&self) -> bool {
        self.output.len() > 0
    }

    /// Hands the queued bytes to the kernel. True if none is left.
    pub(in crate::net) fn flush(&mut self) -> bool {
        while self.has_output() && self.writable && self.status == StreamStatus::Open {
            let (bytes, flags) = (&*self.output.waiting(), SEND_FLAGS);
            let sent = if self.acks.wants_report() {
                let buffers = [IoSlice::new(bytes)];
                let message = MsgHdr::new().with_buffers(&buffers);
                self.socket.sendmsg(&message.with_control(&ASK_FOR_ACK_REPORT), flags)
            } else {
                self.socket.send_with_flags(bytes, flags)
            };
            self.note_sent(sent);
        }
        if self.wants_fin && !self.sent_fin && !self.has_output() {
            self.sent_fin = true;
            // It fails only on a connection that is over, which epoll reports.
            let _ = self.socket.shutdown(Shutdown::Write);
            self.record(|capture| capture.fin(Sender::Us));
        }
        !self.has_output()
    }

    #[inline]
    pub(super) fn note_sent(&mut self, sent: io::Result<usize>) {
        match sent {
            Ok(len) => {
                self.acks.note_write(len);
                if let Some(capture) = &mut self.capture {
                    capture.data(Sender::Us, &self.output.waiting()[..len]);
                }
                self.output.consume(len);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.writable = false,
            Err(error) => self.fail(&error),
        }
        self.sends = self.sends.wrapping_add(1);
        if self.sends.is_multiple_of(SENDS_PER_MSS_CHECK) {
            self.read_mss();
        }
    }

    #[inline]
    pub(super) fn output(&self) -> &[u8] {
        self.output.bytes()
    }

    #[inline]
    pub(super) fn has_short_output(&self) -> bool {
        (1..=SHORT).contains(&self.output.len())
            && self.writable
            && self.status == StreamStatus::Open
            && !self.acks.wants_report()
    }

    #[inline]
    pub(super) fn expects_short_input(&self) -> bool {
        self.has_read_little
            && self.readable
            && self.input.len() == 0
            && self.status == StreamStatus::Open
    }

    /// Takes what was read into `room` for it.
    #[inline]
    pub(super) fn take_short_input(
        &mut self,
        room: &[u8],
        read: io::Result<usize>,
        pool: &mut Pool,
    ) {
        if let Ok(len @ 1..) = read {
            self.input.room(len, pool)[..len].copy_from_slice(&room[..len]);
        }
        self.note_read(read, room.len());
    }

    pub(in crate::net) fn was_reset(&self) -> bool {
        matches!(self.status, StreamStatus::Failed(StreamError::Refused | StreamError::Reset))
    }

    pub(in crate::net) fn record(&mut self, event: impl FnOnce(&mut SyntheticCapture)) {
        if let Some(capture) = &mut self.capture {
            event(capture);
        }
    }

    fn read_mss(&mut self) {
        // Older kernels refuse the first way on a multipath socket.
        let mss =
            self.socket.tcp_mss().or_else(|_| TcpInfo::of(self.socket.as_fd()).map(|tcp| tcp.mss));
        self.mss = mss.map_or(self.mss, |mss| mss as usize).max(1);
    }

    pub(in crate::net) fn fail(&mut self, error: &io::Error) {
        self.fail_with(match error.kind() {
            io::ErrorKind::ConnectionRefused => StreamError::Refused,
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => StreamError::Reset,
            io::ErrorKind::TimedOut => StreamError::TimedOut,
            io::ErrorKind::HostUnreachable => StreamError::Unreachable(Unreachable::NoNeighbour),
            io::ErrorKind::NetworkUnreachable => StreamError::Unreachable(Unreachable::NoRoute),
            other => StreamError::Other(other),
        });
    }

    /// Fails, whatever has happened before, and leaves nothing to be read.
    pub(in crate::net) fn refuse_input(&mut self, error: StreamError) {
        let _ = self.socket.set_linger(Some(Duration::ZERO));
        let _ = rustix::net::connect_unspec(&*self.socket);
        self.input.consume(self.input.len());
        (self.status, self.got_fin) = (StreamStatus::Failed(error), false);
    }

    pub(in crate::net) fn fail_with(&mut self, error: StreamError) {
        if matches!(self.status, StreamStatus::Failed(_)) {
            return;
        }
        self.status = StreamStatus::Failed(error);
        if self.was_reset() {
            self.record(|capture| capture.reset(Sender::Peer));
        }
        // What arrived before the failure may hold the Terminate that explains it.
        self.readable = true;
    }

    pub(in crate::net) fn status(&self) -> StreamStatus {
        self.status
    }

    pub(in crate::net) fn peer_closed(&self) -> bool {
        self.got_fin || self.hung_up && self.status == StreamStatus::Open
    }

    pub(in crate::net) fn shutdown(&mut self) {
        self.wants_fin = true;
        self.flush();
    }

    /// Leaves it no block that it does not need.
    #[inline]
    pub(in crate::net) fn shrink(&mut self, pool: &mut Pool) {
        self.input.shrink(pool);
        if !self.has_output() {
            self.output.shrink(pool);
        }
    }

    fn fill(&mut self, pool: &mut Pool) {
        let read = (&*self.socket).read(self.input.room(LONG_BLOCK, pool));
        self.note_read(read, LONG_BLOCK);
    }

    #[inline]
    fn note_read(&mut self, read: io::Result<usize>, room: usize) {
        self.acks.note_read(*read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => {
                (self.got_fin, self.readable) = (self.status == StreamStatus::Open, false);
                if self.got_fin {
                    self.record(|capture| capture.fin(Sender::Peer));
                }
            }
            Ok(len) => {
                self.input.commit(len);
                self.has_read_little = len < SHORT;
                if let Some(capture) = &mut self.capture {
                    capture.data(Sender::Peer, self.input.waiting());
                }
                // A short read has emptied the socket, bar the end of the stream.
                self.readable = len == room || self.hung_up || self.status != StreamStatus::Open;
            }
            Err(error) => {
                if error.kind() != io::ErrorKind::WouldBlock {
                    self.fail(&error);
                }
                self.readable = false;
            }
        }
    }
}

/// A stream, with the blocks that it borrows while it has bytes.
pub(crate) struct KernelIo<'a> {
    pub(in crate::net) stream: &'a mut KernelStream,
    pub(in crate::net) pool: &'a mut Pool,
}

impl ByteStream for KernelIo<'_> {
    fn status(&self) -> StreamStatus {
        self.stream.status
    }

    fn segment_size(&self) -> usize {
        self.stream.mss
    }

    #[inline]
    fn segment_room(&self) -> usize {
        self.stream.mss - self.stream.output.end() % self.stream.mss
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        // The kernel cuts a call's bytes at each multiple of the segment size.
        let past_cut = (self.stream.output.end() + len) % self.stream.mss;
        let cut_in_tail = (1..RECORD_TAIL).contains(&past_cut) && len > past_cut;
        let must_flush = cut_in_tail || self.stream.output.end() + len > LONG_BLOCK;
        if must_flush && !self.stream.flush()
            || self.stream.status != StreamStatus::Open
            || self.stream.wants_fin
        {
            return None;
        }
        self.stream.output.room(len, self.pool).get_mut(..len)
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        self.stream.output.commit(len);
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        if self.stream.output.end() == LONG_BLOCK && !self.stream.flush()
            || self.stream.status != StreamStatus::Open
            || self.stream.wants_fin
        {
            return 0;
        }
        let room = self.stream.output.room(bytes.len(), self.pool);
        let len = bytes.len().min(room.len());
        room[..len].copy_from_slice(&bytes[..len]);
        self.stream.output.commit(len);
        len
    }

    #[inline]
    fn received(&mut self) -> &[u8] {
        if self.stream.input.len() == 0
            && self.stream.readable
            && self.stream.status != StreamStatus::Connecting
        {
            self.stream.fill(self.pool);
        }
        self.stream.input.waiting()
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.stream.input.consume(len);
    }

    fn peer_closed(&self) -> bool {
        self.stream.peer_closed()
    }

    fn shutdown(&mut self) {
        self.stream.shutdown();
    }

    #[inline]
    fn request_ack(&mut self) -> u64 {
        self.stream.acks.request(self.stream.output.len())
    }

    fn trust_the_kernel(&mut self) {
        self.stream.is_trusted = true;
        self.stream.acks.do_without_reports();
    }

    #[inline]
    fn acknowledged(&mut self) -> u64 {
        // Read first, so that no reply is seen before the ACK that it carries.
        self.received();
        self.stream.acks.acknowledged(&self.stream.socket, self.stream.sent_fin)
    }

    fn tcp_traits(&self) -> TcpTraits {
        let peer_is_a_host = TcpInfo::of(self.stream.socket.as_fd())
            .is_ok_and(|tcp| tcp.has_sack || tcp.has_timestamps);
        TcpTraits { peer_is_a_host, sends_large_frames: true }
    }

    fn backlog(&self) -> usize {
        self.stream.output.len()
    }

    /// Handing bytes to the kernel is not enough: it resets a closed socket that data arrives on,
    /// and then forgets what it had still to send.
    fn is_drained(&self) -> bool {
        // A FIN counts as a byte, and a peer that has had all the data need not acknowledge it.
        let fin = usize::from(self.stream.sent_fin);
        !self.stream.has_output()
            && unacknowledged(self.stream.socket.as_fd()).is_ok_and(|count| count <= fin)
    }
}
