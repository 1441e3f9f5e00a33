//! One smoltcp socket, in a world where none of its defects can show.
//!
//! smoltcp runs the connection's state machine, reassembles what arrives out of order, buffers what
//! the owner leaves unread, and computes the window. But it sees
//!
//! - a clock that stands still, so it never times out, rewinds or ends TIME-WAIT;
//! - none of the bytes that we send, which go from the [`SendRing`](super::send_ring::SendRing);
//! - none that the owner takes straight from the [`Inbox`], so its numbers fall behind the wire's;
//! - only vetted segments that fit its ring, under a plain IPv4 header written over the real one.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::{io, mem};

use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{self, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use super::header::{ACK, Block, FIN, Header, Offer, SYN, ahead};
use super::inbox::Inbox;
use crate::memory::ring::{Borrower, Lent, Pages};

const IP_LEN: usize = 20;
/// The room that smoltcp's headers need before a payload.
pub(super) const HEADROOM: usize = 40;
/// IPv6 can carry more than the plain header can describe.
const MAX_PAYLOAD: usize = u16::MAX as usize - HEADROOM;
/// Room for any packet without a payload.
const BARE_PACKET: usize = IP_LEN + 60;
/// A packet up to this long is copied, not rewritten in its frame: to write there means waiting for
/// the core that filled the frame to give its cache lines up.
const SHORT_PACKET: usize = 256;
const LOCAL: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const REMOTE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const PORT: u16 = 1;

/// The window scale that smoltcp chooses for a receive ring.
pub(super) fn window_scale(capacity: usize) -> u8 {
    (capacity.ilog2() + 1).saturating_sub(16) as u8
}

/// The `Interface` through which every socket is polled. It holds nothing of any of them.
pub(super) struct Poller(Interface);

impl Poller {
    pub(super) fn new() -> Self {
        let mut device = Device { input: None, output: &mut [], written: 0 };
        let mut interface =
            Interface::new(Config::new(HardwareAddress::Ip), &mut device, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(LOCAL.into(), 24)]));
        Self(interface)
    }
}

struct Set;

impl Borrower for Set {
    type Of<'bytes> = SocketSet<'bytes>;
}

pub(super) struct Socket {
    set: Lent<Set>,
    handle: SocketHandle,
    capacity: usize,
    /// In smoltcp's own numbering, the position after its SYN, or after its FIN once acknowledged.
    sent: u32,
    /// The next sequence number expected of the peer.
    expected: u32,
    /// The end of the furthest bytes that have been offered to smoltcp.
    furthest: u32,
    /// How far smoltcp's numbering of the peer's bytes is behind the wire's.
    bypassed: u32,
    /// Unread bytes in smoltcp's ring, and in the inbox. One or the other is empty.
    buffered: usize,
    run: Range<usize>,
    state: State,
    shift: u8,
    /// The window in smoltcp's latest segment, as scaled.
    window: u16,
    /// smoltcp holds nothing, has offered its whole ring, and has nothing more to say.
    is_at_rest: bool,
}

impl Socket {
    pub(super) fn new(capacity: usize) -> io::Result<Self> {
        let mut handle = SocketHandle::default();
        let set = Lent::<Set>::new(Pages::new(capacity)?, |bytes| {
            let (transmit, receive) = bytes.split_at_mut(0);
            let mut socket =
                tcp::Socket::new(tcp::SocketBuffer::new(receive), tcp::SocketBuffer::new(transmit));
            socket.set_nagle_enabled(false);
            socket.set_ack_delay(None);
            socket.listen(PORT).expect("a new socket can listen");
            let mut set = SocketSet::new(Vec::with_capacity(1));
            handle = set.add(socket);
            set
        });
        Ok(Self {
            set,
            handle,
            capacity,
            sent: 0,
            expected: 0,
            furthest: 0,
            bypassed: 0,
            buffered: 0,
            run: 0..0,
            state: State::Listen,
            shift: 0,
            window: 0,
            is_at_rest: false,
        })
    }

    #[inline]
    fn with<'this, R>(
        &'this mut self,
        action: impl for<'bytes> FnOnce(&'this mut tcp::Socket<'bytes>) -> R,
    ) -> R {
        let handle = self.handle;
        self.set.with(|set, _| action(set.get_mut(handle)))
    }

    /// Takes smoltcp through a handshake that is complete on the wire.
    pub(super) fn open(&mut self, poller: &mut Poller, peer_syn: u32, scaled: bool) {
        let offer = Offer { mss: Some(u16::MAX), window_scale: scaled.then_some(0), sack: true };
        self.input_bare(poller, Header { seq: peer_syn, flags: SYN, offer, ..Header::default() });
        let reply = self.output(poller, &mut [0; BARE_PACKET]).expect("smoltcp answers a SYN");
        self.shift = reply.offer.window_scale.unwrap_or(0);
        debug_assert!(!scaled || self.shift == window_scale(self.capacity));
        self.sent = reply.seq.wrapping_add(1);
        self.expected = reply.ack;
        self.furthest = reply.ack;
        self.window = self.widest_window();
        self.acknowledge_all(poller);
        self.is_at_rest = true;
    }

    fn widest_window(&self) -> u16 {
        u16::try_from(self.capacity >> self.shift).unwrap_or(u16::MAX)
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(super) fn expected(&self) -> u32 {
        self.expected
    }

    pub(super) fn unread(&self) -> usize {
        self.buffered + self.run.len()
    }

    pub(super) fn uses_inbox(&self) -> bool {
        !self.run.is_empty()
    }

    /// Whether bytes wait behind a gap.
    pub(super) fn has_gap(&self) -> bool {
        ahead(self.furthest, self.expected) > 0
    }

    pub(super) fn peer_closed(&self) -> bool {
        // A socket that has yet to be opened is listening.
        matches!(
            self.state,
            State::CloseWait | State::Closing | State::LastAck | State::TimeWait | State::Closed
        )
    }

    pub(super) fn is_time_wait(&self) -> bool {
        self.state == State::TimeWait
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state == State::Closed
    }

    /// Hands over `frame[payload]`, which starts at `seq`, and returns the block of bytes behind a
    /// gap that smoltcp reports in answer. The frame's headers may be overwritten.
    #[inline]
    pub(super) fn receive(
        &mut self,
        (poller, inbox): (&mut Poller, &mut Inbox),
        seq: u32,
        frame: &mut [u8],
        payload: Range<usize>,
    ) -> Option<Block> {
        // Header prediction: the next bytes, which smoltcp would only pass on.
        if self.is_at_rest
            && seq == self.expected
            && self.run.len() + payload.len() <= usize::from(self.window) << self.shift
            && inbox.append(&mut self.run, &frame[payload.clone()])
        {
            self.expected = self.expected.wrapping_add(payload.len() as u32);
            self.bypassed = self.bypassed.wrapping_add(payload.len() as u32);
            self.furthest = self.expected;
            return None;
        }
        self.leave_inbox(poller, inbox);
        self.buffer(poller, seq, frame, payload)
    }

    /// Moves the bytes that wait in the inbox to smoltcp, as if they had only just arrived.
    #[inline]
    pub(super) fn leave_inbox(&mut self, poller: &mut Poller, inbox: &mut Inbox) {
        let run = mem::take(&mut self.run);
        self.expected = self.expected.wrapping_sub(run.len() as u32);
        self.bypassed = self.bypassed.wrapping_sub(run.len() as u32);
        let mut start = run.start;
        while start < run.end {
            let end = run.end.min(start + MAX_PAYLOAD);
            self.buffer(poller, self.expected, inbox.bytes(), start..end);
            start = end;
        }
        debug_assert!(run.is_empty() || self.buffered == run.len(), "smoltcp had offered the room");
    }

    fn buffer(
        &mut self,
        poller: &mut Poller,
        seq: u32,
        frame: &mut [u8],
        payload: Range<usize>,
    ) -> Option<Block> {
        // smoltcp reads the unscaled window of its SYN as scaled, and would overrun its ring.
        let room = (self.capacity - self.buffered) as i64 - ahead(seq, self.expected);
        let len = payload.len().min(usize::try_from(room).ok().filter(|&room| room > 0)?);
        let len = len.min(MAX_PAYLOAD);
        let end = seq.wrapping_add(len as u32);
        if !self.has_gap() || ahead(end, self.furthest) > 0 {
            self.furthest = end;
        }
        self.is_at_rest = false;
        let packet = &mut frame[payload.start - HEADROOM..payload.start + len];
        let header = self.header(seq, ACK);
        let reply = if packet.len() <= SHORT_PACKET {
            let mut copy = [0; SHORT_PACKET];
            copy[..packet.len()].copy_from_slice(packet);
            self.input(poller, header, &mut copy[..packet.len()])
        } else {
            self.input(poller, header, packet)
        };
        let buffered = self.with(|socket| socket.recv_queue());
        self.expected = self.expected.wrapping_add((buffered - self.buffered) as u32);
        self.buffered = buffered;
        // smoltcp takes the window in this reply as told, and will not tell it again.
        let reply = reply?;
        self.window = reply.window;
        let Block { start, end } = *reply.blocks.as_slice().first()?;
        Some(Block {
            start: start.wrapping_add(self.bypassed),
            end: end.wrapping_add(self.bypassed),
        })
    }

    /// Hands over a FIN that follows the bytes received so far.
    pub(super) fn receive_fin(&mut self, poller: &mut Poller, inbox: &mut Inbox) {
        self.leave_inbox(poller, inbox);
        self.input_bare(poller, self.header(self.expected, FIN | ACK));
        self.expected = self.expected.wrapping_add(1);
        self.furthest = self.expected;
        // Until smoltcp has acknowledged a FIN at a shut window, it accepts no segment at all.
        self.hear_out(poller);
    }

    /// The window to advertise with [`Socket::expected`], as scaled.
    #[inline]
    pub(super) fn window(&mut self, poller: &mut Poller) -> u16 {
        if !self.is_at_rest {
            self.hear_out(poller);
        }
        self.window - ((self.run.len() + (1 << self.shift) - 1) >> self.shift) as u16
    }

    /// Lets smoltcp send the ACK, window update or FIN that it may have.
    fn hear_out(&mut self, poller: &mut Poller) {
        if let Some(header) = self.output(poller, &mut [0; BARE_PACKET]) {
            self.window = header.window;
        }
        self.is_at_rest =
            self.buffered == 0 && !self.has_gap() && self.window == self.widest_window();
    }

    pub(super) fn send_fin(&mut self, poller: &mut Poller) {
        self.state = self.with(|socket| {
            socket.close();
            socket.state()
        });
        self.hear_out(poller);
    }

    pub(super) fn fin_acknowledged(&mut self, poller: &mut Poller) {
        self.sent = self.sent.wrapping_add(1);
        self.acknowledge_all(poller);
    }

    #[inline]
    pub(super) fn received<'a>(&'a mut self, inbox: &'a mut Inbox) -> &'a [u8] {
        if self.buffered == 0 {
            return &inbox.bytes()[self.run.clone()];
        }
        self.with(|socket| socket.peek(usize::MAX).unwrap_or_default())
    }

    /// Discards bytes from the start of [`Socket::received`].
    #[inline(always)]
    pub(super) fn consume(&mut self, len: usize) {
        if self.buffered == 0 {
            self.run.start = self.run.end.min(self.run.start + len);
        } else if self.with(|socket| socket.recv(|_| (len, ()))).is_ok() {
            self.buffered -= len;
        }
    }

    pub(super) fn discard(&mut self) {
        self.run = 0..0;
        while self.buffered > 0 {
            let len = self.with(|socket| socket.peek(usize::MAX).map_or(0, <[u8]>::len));
            self.consume(len);
        }
    }

    /// Returns the ring's pages to the kernel, unless they hold bytes of the peer's.
    pub(super) fn give_back(&mut self) {
        if self.buffered == 0 && !self.has_gap() {
            self.set.give_back();
        }
    }

    fn header(&self, seq: u32, flags: u8) -> Header {
        let seq = seq.wrapping_sub(self.bypassed);
        Header { seq, ack: self.sent, flags, window: u16::MAX, ..Header::default() }
    }

    fn acknowledge_all(&mut self, poller: &mut Poller) {
        self.input_bare(poller, self.header(self.expected, ACK));
    }

    fn input_bare(&mut self, poller: &mut Poller, header: Header) {
        self.input(poller, header, &mut [0; BARE_PACKET][..IP_LEN + header.len()]);
    }

    #[inline]
    fn input(&mut self, poller: &mut Poller, header: Header, packet: &mut [u8]) -> Option<Header> {
        let [high, low] = (packet.len() as u16).to_be_bytes();
        packet[..12].copy_from_slice(&[0x45, 0, high, low, 0, 0, 0, 0, 64, 6, 0, 0]);
        packet[12..16].copy_from_slice(&REMOTE.octets());
        packet[16..IP_LEN].copy_from_slice(&LOCAL.octets());
        header.emit(PORT, PORT, &mut packet[IP_LEN..]);
        let mut device = Device { input: Some(packet), output: &mut [0; BARE_PACKET], written: 0 };
        self.set.with(|set, _| poller.0.poll_ingress_single(Instant::ZERO, &mut device, set));
        self.state = self.with(|socket| socket.state());
        device.header()
    }

    #[inline]
    fn output(&mut self, poller: &mut Poller, packet: &mut [u8]) -> Option<Header> {
        let mut device = Device { input: None, output: packet, written: 0 };
        self.set.with(|set, _| poller.0.poll_egress(Instant::ZERO, &mut device, set));
        device.header()
    }
}

/// A device for one packet in and one out. It always has room: smoltcp can hang if refused.
struct Device<'a> {
    input: Option<&'a [u8]>,
    output: &'a mut [u8],
    written: usize,
}

impl Device<'_> {
    #[inline]
    fn header(&self) -> Option<Header> {
        Some(Header::parse(self.output.get(IP_LEN..self.written)?)?.0)
    }
}

struct Input<'a>(&'a [u8]);

struct Output<'a> {
    packet: &'a mut [u8],
    written: &'a mut usize,
}

impl phy::Device for Device<'_> {
    type RxToken<'a>
        = Input<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Output<'a>
    where
        Self: 'a;

    fn receive(&mut self, now: Instant) -> Option<(Input<'_>, Output<'_>)> {
        Some((Input(self.input.take()?), self.transmit(now)?))
    }

    fn transmit(&mut self, _: Instant) -> Option<Output<'_>> {
        Some(Output { packet: self.output, written: &mut self.written })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = u16::MAX.into();
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

impl phy::RxToken for Input<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Output<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        *self.written = len;
        write(&mut self.packet[..len])
    }
}
