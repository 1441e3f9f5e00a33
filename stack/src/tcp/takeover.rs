//! Carrying on a connection whose handshake the kernel has made.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use placewire_nic::takeover::Handshake;
use placewire_nic::{Checksum, Frame, NextHop, Recorder};
use placewire_sys::Time;
use placewire_sys::tcp_repair::SocketState;

use super::addresses::{FourTuple, FrameAddresses, Hop};
use super::flow::Flow;
use super::frame::{self, Parsed, Segment};
use super::handshake::Negotiated;
use super::header::{ACK, FIN, Header, Offer, PSH, RST, Stamps};
use super::host::Tcp;
use super::table::FlowId;
use super::timestamps::Timestamps;

/// Early bytes are played to the flow in pieces that any frame can describe.
const PIECE: usize = 16 * 1024;

/// A handshake that is the socket's own, and after which our frames would go as the kernel's did.
pub(crate) struct Takeover {
    ends: FourTuple,
    hop: Hop,
    negotiated: Negotiated,
    our_syn: Header,
    peer_syn: Header,
}

/// What the kernel has received after the handshake.
#[derive(Default)]
pub(crate) struct EarlyInput {
    pub(crate) bytes: Vec<u8>,
    pub(crate) has_fin: bool,
    pub(crate) has_reset: bool,
}

fn segment_in(bytes: &[u8]) -> Option<Segment<'_>> {
    match frame::parse(Frame { bytes, checksum: Checksum::Verified })? {
        Parsed::Segment(segment) => Some(segment),
        _ => None,
    }
}

/// Whether the two SYNs agree on the ECN of RFC 3168. Accurate ECN gives the flags other meanings.
pub(crate) fn sets_up_ecn(seen: &Handshake) -> bool {
    [&seen.peer_syn, &seen.our_syn].into_iter().all(|syn| {
        segment_in(syn).is_some_and(|syn| syn.header.sets_up_ecn() || !syn.header.has(ACK))
    })
}

impl Tcp {
    /// Compares what the port saw with what the socket says, and with what we would send. `None` if
    /// anything on the host has altered the packets, or sends them another way.
    pub(crate) fn inherit(
        &mut self,
        now: Time,
        (local, remote): (SocketAddr, SocketAddr),
        seen: &Handshake,
        state: &SocketState,
    ) -> Option<Takeover> {
        let (theirs, ours) = (segment_in(&seen.peer_syn)?, segment_in(&seen.our_syn)?);
        let (to_us, _) = frame::destination_and_fields(&seen.peer_syn)?;
        let (mac, ip_fields) = frame::destination_and_fields(&seen.our_syn)?;
        let (ends, context) = (FourTuple::new(local, remote), &mut self.demux.context);
        let (our_syn, peer_syn) = (ours.header, theirs.header);
        let since_syn = |seq: u32| seq.wrapping_sub(peer_syn.seq.wrapping_add(1)) as usize;
        let is_the_sockets = state.send_next == our_syn.seq.wrapping_add(1)
            && since_syn(state.receive_next).max(since_syn(state.receive_edge)) <= context.capacity
            && state.timestamp.is_some() == (our_syn.stamps.is_some() && peer_syn.stamps.is_some());
        // Whoever connects has to get the handshake's last ACK out as well.
        let is_complete = our_syn.has(ACK) || seen.our_syn_was_followed;
        let next_hop = context.routes.next_hop(now, ends.local, ends.remote);
        let goes_our_way = [to_us, ours.source_mac] == [self.port.mac(); 2]
            && matches!(next_hop, NextHop::Ready { mac: routed, .. } if routed == mac);
        let (peer_scale, our_scale) = state.window_scales.unzip();
        let stamps = state.timestamp.and(peer_syn.stamps);
        let negotiated = Negotiated {
            our_syn: our_syn.seq,
            peer_syn: peer_syn.seq,
            peer_offer: Offer {
                mss: Some(state.peer_mss),
                window_scale: peer_scale,
                sack: state.has_sack,
            },
            our_scale: our_scale.unwrap_or(0),
            peer_window: state.send_window.into(),
            timestamps: Timestamps::from_value(now, state.timestamp.unwrap_or(0), stamps),
            rtt: (state.rtt > 0).then(|| Duration::from_micros(state.rtt.into())),
            has_ecn: state.has_ecn,
        };
        let hop = Hop { mac, ip_fields };
        (is_the_sockets && is_complete && goes_our_way).then_some(Takeover {
            ends,
            hop,
            negotiated,
            our_syn,
            peer_syn,
        })
    }

    /// From here on the connection's frames come to us. Then call [`Tcp::catch_up`], or else
    /// [`Tcp::give_back`], before the next [`Tcp::receive`].
    pub(crate) fn take_over(&mut self, now: Time, it: &Takeover, token: u64) -> io::Result<FlowId> {
        self.add_flow(now, it.ends, token, |context| {
            Flow::accept(now, it.ends, it.hop, &it.negotiated, context)
        })
    }

    /// Leaves the connection with the kernel after all.
    pub(crate) fn give_back(&mut self, flow: FlowId) {
        self.demux.table.remove(flow.0);
        self.demux.table.steer(self.port.as_mut());
    }

    /// Plays what only the kernel has seen to the flow, and to the recorder.
    pub(crate) fn catch_up(
        &mut self,
        now: Time,
        it: &Takeover,
        early: &EarlyInput,
        recorder: Option<&Recorder>,
    ) {
        let Takeover { ends, hop, our_syn, peer_syn, .. } = *it;
        let ours = FrameAddresses { ends, source_mac: self.port.mac(), hop, is_ecn_capable: false };
        let theirs = FrameAddresses {
            ends: ends.reversed(),
            source_mac: hop.mac,
            hop: ours.source_mac.into(),
            ..ours
        };
        let make = |addresses: &FrameAddresses, header: &Header, payload: &[u8]| {
            let frame = addresses.frame(header, payload);
            recorder.inspect(|recorder| recorder.record(&frame));
            frame
        };
        let mut syns = [(&ours, our_syn), (&theirs, peer_syn)];
        syns.sort_by_key(|(_, syn)| syn.has(ACK));
        syns.iter().for_each(|(addresses, syn)| drop(make(addresses, syn, &[])));
        let [(opener, first), (_, second)] = syns;
        make(opener, &after(&first, &second), &[]);

        let scale = it.negotiated.peer_offer.window_scale.unwrap_or(0);
        let window = u16::try_from(it.negotiated.peer_window >> scale).unwrap_or(u16::MAX);
        let mut header = Header { window, ..after(&peer_syn, &our_syn) };
        let endings = [(early.has_fin, FIN), (early.has_reset, RST)];
        let endings = endings.into_iter().filter_map(|(has, flag)| has.then_some((flag, &[][..])));
        for (flag, payload) in early.bytes.chunks(PIECE).map(|piece| (PSH, piece)).chain(endings) {
            let bytes = &make(&theirs, &Header { flags: ACK | flag, ..header }, payload);
            self.demux.on_frame(
                now,
                Frame { bytes, checksum: Checksum::Verified },
                self.port.as_ref(),
                None,
            );
            header.seq = header.seq.wrapping_add(payload.len() as u32 + u32::from(flag == FIN));
        }
    }
}

/// The ACK with which the sender of `syn` follows the handshake.
fn after(syn: &Header, other: &Header) -> Header {
    let echo = |(own, other): (Stamps, Stamps)| Stamps { echo: other.value, ..own };
    Header {
        seq: syn.seq.wrapping_add(1),
        ack: other.seq.wrapping_add(1),
        flags: ACK,
        window: syn.window >> syn.offer.window_scale.unwrap_or(0),
        stamps: syn.stamps.zip(other.stamps).map(echo),
        ..Header::default()
    }
}
