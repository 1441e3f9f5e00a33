//! Opening a connection: what each side offers, and the numbers that an outsider must not guess.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use placewire_sys::Time;

use super::addresses::FourTuple;
use super::header::{ACK, BASE_LEN, CWR, ECE, Header, Offer, SYN, Stamps};
use super::timestamps::Timestamps;

/// The outcome of a handshake.
pub(super) struct Negotiated {
    /// The sequence numbers of the two SYNs.
    pub our_syn: u32,
    pub peer_syn: u32,
    pub peer_offer: Offer,
    /// It counts only if the peer has offered one too.
    pub our_scale: u8,
    /// In bytes.
    pub peer_window: u64,
    pub timestamps: Timestamps,
    pub rtt: Option<Duration>,
    pub has_ecn: bool,
}

pub(super) struct Secret(pub [u8; 32]);

impl Secret {
    pub(super) fn hash(&self, value: impl Hash) -> u64 {
        // SipHash, keyed by the prefix.
        let mut hasher = DefaultHasher::new();
        (self.0, value).hash(&mut hasher);
        hasher.finish()
    }

    /// RFC 6528 §3, with a faster clock to suit the rate at which sequence numbers are used.
    pub(super) fn initial_sequence(&self, now: Time, ends: &FourTuple) -> u32 {
        (self.hash(ends) as u32).wrapping_add((now.0 / 64) as u32)
    }

    /// RFC 7323 §7.1.
    pub(super) fn timestamps(&self, ends: &FourTuple, peer: Option<Stamps>) -> Timestamps {
        Timestamps::new((self.hash(ends) >> 32) as u32, peer)
    }
}

/// The least scale with which a window can tell of `capacity` bytes.
pub(super) fn window_scale(capacity: usize) -> u8 {
    (capacity.ilog2() + 1).saturating_sub(16) as u8
}

/// All that we can do, with a receive buffer of `capacity` behind a link of `mtu`.
fn offer(ends: &FourTuple, mtu: usize, capacity: usize) -> Offer {
    let mss = mtu.saturating_sub(ends.ip_header_len() + BASE_LEN);
    let mss = Some(u16::try_from(mss).unwrap_or(u16::MAX));
    Offer { mss, window_scale: Some(window_scale(capacity)), sack: true }
}

pub(super) fn syn(ends: &FourTuple, mtu: usize, capacity: usize, seq: u32, stamp: u32) -> Header {
    let (offer, stamps) = (offer(ends, mtu, capacity), Some(Stamps { value: stamp, echo: 0 }));
    Header { seq, flags: SYN | ECE | CWR, window: u16::MAX, offer, stamps, ..Header::default() }
}

/// Answers `syn` with those of our options that it offers too.
pub(super) fn syn_ack(ours: Header, syn: &Header) -> Header {
    let window_scale = syn.offer.window_scale.and(ours.offer.window_scale);
    let echo = |(ours, theirs): (Stamps, Stamps)| Stamps { echo: theirs.value, ..ours };
    Header {
        ack: syn.seq.wrapping_add(1),
        flags: SYN | ACK | if syn.sets_up_ecn() { ECE } else { 0 },
        offer: Offer { window_scale, sack: syn.offer.sack, ..ours.offer },
        stamps: ours.stamps.zip(syn.stamps).map(echo),
        ..ours
    }
}
