//! Sends frames through a packet socket, large ones with a virtio header that asks for the offloads.
//!
//! They pass the interface's qdisc. With `PACKET_QDISC_BYPASS` the kernel would drop a large frame
//! that the device cannot cut up, where it now cuts it itself.

use std::io::{self, IoSlice};

use placewire_sys::fork::Private;
use placewire_sys::packet::{self, VNET_HEADER_LEN};
use rustix::io::Errno;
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

pub(crate) struct Transmitter {
    socket: Private<Socket>,
    /// An empty virtio header, and room for a frame.
    buffer: Box<[u8]>,
    /// The length of a frame in it that the socket has yet to take.
    waiting: Option<usize>,
}

impl Transmitter {
    pub fn open(interface: u32, max_frame: usize) -> io::Result<Self> {
        let socket = packet::open_sender(interface, SEND_BUFFER)?;
        Ok(Self { socket, buffer: vec![0; VNET_HEADER_LEN + max_frame].into(), waiting: None })
    }

    #[inline]
    pub fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.flush() {
            self.buffer.get_mut(VNET_HEADER_LEN..VNET_HEADER_LEN + len)
        } else {
            None
        }
    }

    /// Sends at once, since a system call for several frames would save little of what each costs.
    #[inline]
    pub fn commit(&mut self, len: usize) {
        self.waiting = Some(len);
        self.flush();
    }

    /// False if a frame still waits. One that fails for another cause is lost, as on a wire.
    #[inline]
    pub fn flush(&mut self) -> bool {
        let send = |len| {
            rustix::net::send(
                &*self.socket,
                &self.buffer[..VNET_HEADER_LEN + len],
                rustix::net::SendFlags::empty(),
            )
        };
        self.waiting = self.waiting.filter(|&len| send(len) == Err(Errno::AGAIN));
        self.waiting.is_none()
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
