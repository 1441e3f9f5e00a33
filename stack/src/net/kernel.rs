//! A kernel TCP socket as a byte stream.

use std::io::{self, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use placewire_nic::Unreachable;
use placewire_sys::Private;
use placewire_sys::socket::{ASK_FOR_ACK_REPORT, unacknowledged};
use placewire_sys::tcp_info::TcpInfo;
use rustix::event::epoll::EventFlags;
use socket2::{Domain, MsgHdr, Protocol, TcpKeepalive, Type};

use super::Transport;
use super::kernel_acks::{Acks, take_reports};
use crate::stream::{ByteStream, MAX_RECORD, RECORD_TAIL, StreamError, StreamStatus, TcpTraits};
use crate::tcp;
use crate::tcp::transcript::{Sender, Transcript};

/// Large enough to spread a system call's cost, and small enough to stay in the cache.
const BUFFER_LEN: usize = 2 * MAX_RECORD;

/// The segment size follows the path and the peer's window, so it is read again this often.
const SENDS_PER_MSS_CHECK: u32 = 64;

/// RFC 9293 §3.7.1.
const DEFAULT_MSS: usize = 536;

/// A forked child that kept one would keep its connection open after we have died.
pub(super) type Socket = Private<socket2::Socket>;

impl tcp::KernelSocket for Socket {}

pub(super) fn new_socket(address: SocketAddr, transport: Transport) -> io::Result<Socket> {
    let kind = Type::STREAM.nonblocking();
    let protocol = (transport == Transport::Mptcp).then_some(Protocol::MPTCP);
    Private::open(|| socket2::Socket::new(Domain::for_address(address), kind, protocol))
}

pub(super) fn probe_interval(timeout: Duration) -> Duration {
    (timeout / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600))
}

/// Probes find a dead peer while idle; the user timeout decides when to give up.
pub(super) fn keep_alive(socket: &Socket, settings: &tcp::Settings) -> io::Result<()> {
    let tcp::Settings { timeout, outlasts_timeout: false, .. } = *settings else { return Ok(()) };
    let probe = probe_interval(timeout);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(timeout.min(Duration::from_millis(i32::MAX as u64))))
}

/// The bytes from `start` to `end` wait to be sent or read.
struct Queue {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Queue {
    fn new() -> Self {
        Self { bytes: vec![0; BUFFER_LEN].into(), start: 0, end: 0 }
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn waiting(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
        }
    }
}

pub(crate) struct KernelStream {
    pub(super) socket: Socket,
    pub(super) token: u64,
    /// It is on the network's list of streams to flush.
    pub(super) listed: bool,
    /// Is shown every byte that passes the socket, if the endpoint records.
    pub(super) transcript: Option<Box<Transcript>>,
    pub(super) acks: Acks,
    status: StreamStatus,
    input: Queue,
    output: Queue,
    mss: usize,
    sends: u32,
    /// What the last edges and calls have shown.
    readable: bool,
    writable: bool,
    hung_up: bool,
    got_fin: bool,
    wants_fin: bool,
    sent_fin: bool,
}

impl KernelStream {
    pub(super) fn new(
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
            transcript: None,
            status,
            input: Queue::new(),
            output: Queue::new(),
            mss: DEFAULT_MSS,
            sends: 0,
            readable: true,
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
    pub(super) fn note(&mut self, flags: EventFlags) {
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

    pub(super) fn has_output(&self) -> bool {
        self.output.len() > 0
    }

    /// Hands the queued bytes to the kernel. True if none is left.
    pub(super) fn flush(&mut self) -> bool {
        while self.has_output() && self.writable && self.status == StreamStatus::Open {
            // The end-of-record mark makes the next call start a segment, and so an FPDU.
            let (bytes, flags) = (self.output.waiting(), libc::MSG_NOSIGNAL | libc::MSG_EOR);
            let sent = if self.acks.wants_report() {
                let buffers = [IoSlice::new(bytes)];
                let message = MsgHdr::new().with_buffers(&buffers);
                self.socket.sendmsg(&message.with_control(&ASK_FOR_ACK_REPORT), flags)
            } else {
                self.socket.send_with_flags(bytes, flags)
            };
            match sent {
                Ok(len) => {
                    self.acks.note_write(len);
                    if let Some(transcript) = &mut self.transcript {
                        transcript.data(Sender::Us, &self.output.waiting()[..len]);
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
        if self.wants_fin && !self.sent_fin && !self.has_output() {
            self.sent_fin = true;
            // It fails only on a connection that is over, which epoll reports.
            let _ = self.socket.shutdown(Shutdown::Write);
            self.record(|transcript| transcript.fin(Sender::Us));
        }
        !self.has_output()
    }

    pub(super) fn was_reset(&self) -> bool {
        matches!(self.status, StreamStatus::Failed(StreamError::Refused | StreamError::Reset))
    }

    pub(super) fn record(&mut self, event: impl FnOnce(&mut Transcript)) {
        if let Some(transcript) = &mut self.transcript {
            event(transcript);
        }
    }

    fn read_mss(&mut self) {
        // Older kernels refuse the first way on a multipath socket.
        let mss =
            self.socket.tcp_mss().or_else(|_| TcpInfo::of(self.socket.as_fd()).map(|tcp| tcp.mss));
        self.mss = mss.map_or(self.mss, |mss| mss as usize).max(1);
    }

    pub(super) fn fail(&mut self, error: &io::Error) {
        if matches!(self.status, StreamStatus::Failed(_)) {
            return;
        }
        self.status = StreamStatus::Failed(match error.kind() {
            io::ErrorKind::ConnectionRefused => StreamError::Refused,
            io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe => StreamError::Reset,
            io::ErrorKind::TimedOut => StreamError::TimedOut,
            io::ErrorKind::HostUnreachable => StreamError::Unreachable(Unreachable::NoNeighbour),
            io::ErrorKind::NetworkUnreachable => StreamError::Unreachable(Unreachable::NoRoute),
            other => StreamError::Other(other),
        });
        if self.was_reset() {
            self.record(|transcript| transcript.reset(Sender::Peer));
        }
        // What arrived before the failure may hold the Terminate that explains it.
        self.readable = true;
    }

    fn fill(&mut self) {
        let read = (&*self.socket).read(&mut self.input.bytes);
        self.acks.note_read(*read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => {
                (self.got_fin, self.readable) = (self.status == StreamStatus::Open, false);
                if self.got_fin {
                    self.record(|transcript| transcript.fin(Sender::Peer));
                }
            }
            Ok(len) => {
                if let Some(transcript) = &mut self.transcript {
                    transcript.data(Sender::Peer, &self.input.bytes[..len]);
                }
                self.input.end = len;
                // A short read has emptied the socket, bar the end of the stream.
                self.readable =
                    len == BUFFER_LEN || self.hung_up || self.status != StreamStatus::Open;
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

impl ByteStream for KernelStream {
    fn status(&self) -> StreamStatus {
        self.status
    }

    fn segment_size(&self) -> usize {
        self.mss
    }

    #[inline]
    fn segment_room(&self) -> usize {
        self.mss - self.output.end % self.mss
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        // The kernel cuts a call's bytes at each multiple of the segment size.
        let past_cut = (self.output.end + len) % self.mss;
        let cut_in_tail = (1..RECORD_TAIL).contains(&past_cut) && len > past_cut;
        let must_flush = cut_in_tail || self.output.end + len > BUFFER_LEN;
        if must_flush && !self.flush() || self.status != StreamStatus::Open || self.wants_fin {
            return None;
        }
        self.output.bytes.get_mut(self.output.end..self.output.end + len)
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        self.output.end += len;
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        if self.output.end == BUFFER_LEN && !self.flush()
            || self.status != StreamStatus::Open
            || self.wants_fin
        {
            return 0;
        }
        let room = &mut self.output.bytes[self.output.end..];
        let len = bytes.len().min(room.len());
        room[..len].copy_from_slice(&bytes[..len]);
        self.output.end += len;
        len
    }

    #[inline]
    fn received(&mut self) -> &[u8] {
        if self.input.len() == 0 && self.readable && self.status != StreamStatus::Connecting {
            self.fill();
        }
        self.input.waiting()
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.input.consume(len);
    }

    fn peer_closed(&self) -> bool {
        self.got_fin || self.hung_up && self.status == StreamStatus::Open
    }

    fn shutdown(&mut self) {
        self.wants_fin = true;
        self.flush();
    }

    #[inline]
    fn request_ack(&mut self) -> u64 {
        self.acks.request(self.output.len())
    }

    #[inline]
    fn acknowledged(&mut self) -> u64 {
        // Read first, so that no reply is seen before the ACK that it carries.
        self.received();
        self.acks.acknowledged(&self.socket, self.sent_fin)
    }

    fn tcp_traits(&self) -> TcpTraits {
        let peer_is_a_host =
            TcpInfo::of(self.socket.as_fd()).is_ok_and(|tcp| tcp.has_sack || tcp.has_timestamps);
        TcpTraits { peer_is_a_host, waits_out_delayed_acks: self.acks.are_reported }
    }

    fn backlog(&self) -> usize {
        self.output.len()
    }

    /// Handing bytes to the kernel is not enough: it resets a closed socket that data arrives on,
    /// and then forgets what it had still to send.
    fn is_drained(&self) -> bool {
        // A FIN counts as a byte, and a peer that has had all the data need not acknowledge it.
        let fin = usize::from(self.sent_fin);
        !self.has_output() && unacknowledged(self.socket.as_fd()).is_ok_and(|count| count <= fin)
    }
}
