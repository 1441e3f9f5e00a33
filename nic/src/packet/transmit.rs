//! Sends frames through a packet socket, large ones with a virtio header that asks for the offloads.
//!
//! They pass the interface's qdisc. With `PACKET_QDISC_BYPASS` the kernel would drop a large frame
//! that the device cannot cut up, where it now cuts it itself.

use std::io::{self, IoSlice};
use std::ops::Range;

use placewire_sys::fork::Private;
use placewire_sys::packet::{self, VNET_HEADER_LEN};
use rustix::io::Errno;
use rustix::net::{MMsgHdr, SendAncillaryBuffer, SendFlags, send, sendmmsg};
use socket2::Socket;

use crate::LargeFrame;
use crate::port::ETHERNET_HEADER;

/// What leaves a frame within 64 KiB, behind IPv6 and a TCP header with timestamps.
pub(crate) const LARGE_PAYLOAD: usize = u16::MAX as usize - ETHERNET_HEADER - 72;
/// How much may wait for the device. The kernel doubles it, for its own bookkeeping.
const SEND_BUFFER: usize = 512 << 10;

const NEEDS_CSUM: u8 = 1;
const GSO_TCPV4: u8 = 1;
const GSO_TCPV6: u8 = 4;
const TCP_CHECKSUM_AT: usize = 16;

/// How many frames one system call sends. With many short ones that gains a quarter.
const BATCH: usize = 16;

pub(crate) struct Transmitter {
    socket: Private<Socket>,
    /// Each slot has an empty virtio header, and room for a frame.
    slots: Box<[u8]>,
    slot_len: usize,
    /// The frames that the socket has yet to take, and the length of each slot's.
    waiting: Range<usize>,
    lengths: [usize; BATCH],
}

impl Transmitter {
    pub fn open(interface: u32, max_frame: usize) -> io::Result<Self> {
        let socket = packet::open_sender(interface, SEND_BUFFER)?;
        let slot_len = (VNET_HEADER_LEN + max_frame).next_multiple_of(64);
        let slots = vec![0; BATCH * slot_len].into();
        Ok(Self { socket, slots, slot_len, waiting: 0..0, lengths: [0; BATCH] })
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.waiting.end == BATCH && !self.flush() {
            return None;
        }
        let slot = &mut self.slots[self.waiting.end * self.slot_len..][..self.slot_len];
        slot.get_mut(VNET_HEADER_LEN..VNET_HEADER_LEN + len)
    }

    #[inline]
    pub fn commit(&mut self, len: usize) {
        self.lengths[self.waiting.end] = VNET_HEADER_LEN + len;
        self.waiting.end += 1;
    }

    /// False if a frame still waits. One that fails for another cause is lost, as on a wire.
    #[inline]
    pub fn flush(&mut self) -> bool {
        while !self.waiting.is_empty() {
            match self.send_waiting() {
                Err(Errno::AGAIN) => return false,
                sent => self.waiting.start += sent.unwrap_or(1),
            }
        }
        self.waiting = 0..0;
        true
    }

    /// Returns how many have gone.
    #[inline]
    fn send_waiting(&self) -> Result<usize, Errno> {
        let frame = |index: usize| {
            &self.slots[index % BATCH * self.slot_len..][..self.lengths[index % BATCH]]
        };
        let Range { start, end } = self.waiting;
        if end - start == 1 {
            return send(&*self.socket, frame(start), SendFlags::empty()).map(|_| 1);
        }
        let frames: [_; BATCH] = std::array::from_fn(|index| [IoSlice::new(frame(start + index))]);
        let mut controls: [SendAncillaryBuffer; BATCH] = Default::default();
        let mut parts = frames.iter().zip(&mut controls);
        let mut messages: [_; BATCH] = std::array::from_fn(|_| {
            let (frame, control) = parts.next().expect("there are as many");
            MMsgHdr::new(frame, control)
        });
        sendmmsg(&*self.socket, &mut messages[..end - start], SendFlags::empty())
    }

    #[inline]
    pub fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        let LargeFrame { headers, tcp_at, payload: [first, second], segment } = frame;
        let kind = if headers[ETHERNET_HEADER] >> 4 == 4 { GSO_TCPV4 } else { GSO_TCPV6 };
        let numbers =
            [headers.len(), segment, tcp_at, TCP_CHECKSUM_AT].map(|it| (it as u16).to_ne_bytes());
        let kinds = [NEEDS_CSUM, kind];
        let parts = [&kinds, numbers.as_flattened(), headers, first, second].map(IoSlice::new);
        self.flush() && rustix::io::writev(&*self.socket, &parts) != Err(Errno::AGAIN)
    }
}
