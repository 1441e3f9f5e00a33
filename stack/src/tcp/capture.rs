//! Records a connection that has no frames, or none that we see, as frames that Wireshark reads.
//!
//! The bytes and their times are those of our system calls. The segments round them are made up.

use std::net::SocketAddr;
use std::time::SystemTime;

use placewire_nic::Recorder;

use super::addresses::{FourTuple, FrameAddresses};
use super::header::{ACK, FIN, Header, Offer, PSH, RST, SYN};

/// With its headers, a segment has to fit an IP packet.
const MAX_PAYLOAD: usize = 65_480;

/// Who sent something.
#[derive(Clone, Copy)]
pub(crate) enum Sender {
    Us,
    Peer,
}

pub(crate) struct SyntheticCapture {
    recorder: Recorder,
    /// These three are by [`Sender`].
    addresses: [SocketAddr; 2],
    next_seq: [u32; 2],
    has_closed: [bool; 2],
    /// Who sent the SYN, until the handshake is finished.
    opener: Option<Sender>,
    /// The frames so far, while the connection may yet move to a carrier that records it afresh.
    held: Option<Vec<Vec<u8>>>,
}

impl Sender {
    fn other(self) -> Self {
        match self {
            Self::Us => Self::Peer,
            Self::Peer => Self::Us,
        }
    }
}

impl SyntheticCapture {
    /// Nothing is written before [`SyntheticCapture::release`], or the drop.
    pub(crate) fn held(
        recorder: Recorder,
        (local, remote): (SocketAddr, SocketAddr),
        opener: Sender,
    ) -> Self {
        // A new start tells Wireshark that the same ports now carry another connection.
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u32;
        let mut capture = Self {
            recorder,
            addresses: [local, remote],
            next_seq: [start; 2],
            has_closed: [false; 2],
            opener: Some(opener),
            held: Some(Vec::new()),
        };
        capture.segment(opener, SYN, &[]);
        capture
    }

    pub(crate) fn release(&mut self) {
        self.held.take().iter().flatten().for_each(|frame| self.recorder.record(frame));
        self.recorder.flush();
    }

    /// Ends it with nothing written.
    pub(crate) fn discard(mut self) {
        self.held = None;
    }

    #[cold]
    pub(crate) fn data(&mut self, sender: Sender, bytes: &[u8]) {
        self.finish_handshake();
        bytes.chunks(MAX_PAYLOAD).for_each(|payload| self.segment(sender, PSH | ACK, payload));
    }

    #[cold]
    pub(crate) fn fin(&mut self, sender: Sender) {
        if !std::mem::replace(&mut self.has_closed[sender as usize], true) {
            self.finish_handshake();
            self.segment(sender, FIN | ACK, &[]);
        }
    }

    #[cold]
    pub(crate) fn reset(&mut self, sender: Sender) {
        self.segment(sender, RST | ACK, &[]);
    }

    fn finish_handshake(&mut self) {
        if let Some(opener) = self.opener.take() {
            self.segment(opener.other(), SYN | ACK, &[]);
            self.segment(opener, ACK, &[]);
        }
    }

    fn segment(&mut self, sender: Sender, flags: u8, payload: &[u8]) {
        let (from, to) = (sender as usize, sender.other() as usize);
        // There are no bare ACKs, so only the widest window never looks full.
        let offer = Offer { mss: Some(MAX_PAYLOAD as u16), window_scale: Some(14), sack: false };
        let header = Header {
            seq: self.next_seq[from],
            ack: if flags & ACK != 0 { self.next_seq[to] } else { 0 },
            flags,
            window: u16::MAX,
            offer: if flags & SYN != 0 { offer } else { Offer::default() },
            ..Header::default()
        };
        let ends = FourTuple::new(self.addresses[from], self.addresses[to]);
        let addresses =
            FrameAddresses { ends, source_mac: [0; 6], hop: [0; 6].into(), is_ecn_capable: false };
        let frame = addresses.frame(&header, payload);
        if let Some(held) = &mut self.held {
            held.push(frame);
        } else {
            self.recorder.record(&frame);
            self.recorder.flush();
        }
        let len = payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0);
        self.next_seq[from] = header.seq.wrapping_add(len);
    }
}

impl Drop for SyntheticCapture {
    fn drop(&mut self) {
        self.release();
    }
}
