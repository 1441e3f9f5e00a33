//! Listeners, and the handshakes that they have under way. Those are no flows yet.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use placewire_nic::{Mac, NextHop};
use placewire_sys::Time;
use rustc_hash::FxHashMap;

use super::addresses::{FourTuple, is_unicast};
use super::context::Context;
use super::cookie;
use super::frame::Segment;
use super::handshake::{self, Negotiated, window_scale};
use super::header::{ACK, ECE, Header, RST, SYN};
use super::rtt::back_off;
use super::timing::{COOKIE_PERIOD, INITIAL_RTO};

/// Beyond this many handshakes, a SYN is answered with a cookie and forgotten.
pub(super) const BACKLOG: usize = 1024;

pub(super) type Allow = Arc<dyn Fn(IpAddr) -> bool + Send + Sync>;

struct Listener {
    token: u64,
    allow: Allow,
}

struct HalfOpen {
    syn: Header,
    reply: Header,
    mac: Mac,
    started: Time,
    retry_at: Time,
    retries: u32,
}

/// A handshake that has just completed.
pub(super) struct Arrival {
    pub token: u64,
    pub negotiated: Negotiated,
}

pub(super) struct Listeners {
    listeners: FxHashMap<SocketAddr, Listener>,
    half_open: FxHashMap<FourTuple, HalfOpen>,
    sweep_at: Time,
    /// Cookies are only believed while some may be out.
    cookies_until: Time,
}

impl Listeners {
    pub(super) fn new() -> Self {
        let (listeners, half_open) = Default::default();
        Self { listeners, half_open, sweep_at: Time::NEVER, cookies_until: Time(0) }
    }

    pub(super) fn check_free(&self, local: SocketAddr) -> io::Result<()> {
        if self.listeners.contains_key(&local) {
            Err(io::ErrorKind::AddrInUse.into())
        } else {
            Ok(())
        }
    }

    pub(super) fn add(&mut self, local: SocketAddr, token: u64, allow: Allow) {
        self.listeners.insert(local, Listener { token, allow });
    }

    pub(super) fn remove(&mut self, local: SocketAddr) -> bool {
        let removed = self.listeners.remove(&local).is_some();
        self.half_open.retain(|ends, _| find(&self.listeners, ends).is_some());
        removed
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        self.sweep_at
    }

    /// Answers a segment that belongs to no flow. `room` says whether another flow may be made.
    pub(super) fn on_segment(
        &mut self,
        now: Time,
        segment: &Segment,
        room: bool,
        context: &mut Context,
    ) -> Option<Arrival> {
        let Segment { ends, header, .. } = segment;
        if !is_unicast(ends.remote) || !is_unicast(ends.local) || ends.remote_port == 0 {
            return None;
        }
        if header.has(RST) {
            if self.half_open.get(ends).is_some_and(|open| open.reply.ack == header.seq) {
                self.half_open.remove(ends);
            }
            return None;
        }
        let found = find(&self.listeners, ends).filter(|it| room && (it.allow)(ends.remote));
        match (found.map(|it| it.token), header.flags & (SYN | ACK)) {
            (Some(_), SYN) => {
                self.answer_syn(now, segment, context);
                return None;
            }
            (Some(token), ACK) => {
                if let Some(negotiated) = self.complete(now, segment, context) {
                    return Some(Arrival { token, negotiated });
                }
                // It may have overtaken the one segment that matches its cookie.
                if now < self.cookies_until {
                    return None;
                }
            }
            _ => {}
        }
        context.control.push(*ends, segment.source_mac, header.reset(segment.payload.len()));
        None
    }

    /// The answer goes back to where the SYN came from, so that it never waits for a neighbour.
    fn answer_syn(&mut self, now: Time, segment: &Segment, context: &mut Context) {
        let &Segment { ends, header: syn, source_mac: mac, .. } = segment;
        if let Some(open) = self.half_open.get_mut(&ends).filter(|open| open.syn.seq == syn.seq) {
            open.retries += 1;
            return context.control.push(ends, mac, open.reply);
        }
        let remember = self.half_open.len() < BACKLOG || self.half_open.contains_key(&ends);
        let (seq, mtu) = if remember {
            let mtu = match context.routes.next_hop(now, ends.local, ends.remote) {
                NextHop::Ready { mtu, .. } => mtu.min(context.port_mtu),
                _ => context.port_mtu,
            };
            (context.secret.initial_sequence(now, &ends), mtu)
        } else {
            self.cookies_until = now + 2 * COOKIE_PERIOD;
            context.counters.syn_cookies += 1;
            (cookie::bake(&context.secret, now, &ends, syn.seq, syn.offer), context.port_mtu)
        };
        let stamp = context.secret.timestamps(&ends, None).value(now);
        let mut reply =
            handshake::syn_ack(handshake::syn(&ends, mtu, context.capacity, seq, stamp), &syn);
        if !remember {
            // A cookie has no bit left for it.
            reply.flags &= !ECE;
        }
        context.control.push(ends, mac, reply);
        if remember {
            let retry_at = now + INITIAL_RTO;
            let open = HalfOpen { syn, reply, mac, started: now, retry_at, retries: 0 };
            self.half_open.insert(ends, open);
            self.sweep_at = self.sweep_at.min(retry_at);
        }
    }

    fn complete(&mut self, now: Time, segment: &Segment, context: &Context) -> Option<Negotiated> {
        let Segment { ends, header, .. } = segment;
        let our_syn = header.ack.wrapping_sub(1);
        let (peer_syn, peer_offer, stamps, rtt) = match self.half_open.get(ends) {
            Some(open) if open.reply.seq == our_syn => {
                let rtt = (open.retries == 0).then(|| now - open.started);
                (open.syn.seq, open.syn.offer, open.syn.stamps, rtt)
            }
            _ if now < self.cookies_until => {
                let syn = header.seq.wrapping_sub(1);
                (syn, cookie::check(&context.secret, now, ends, syn, our_syn)?, header.stamps, None)
            }
            _ => return None,
        };
        let has_ecn = self
            .half_open
            .remove(ends)
            .is_some_and(|open| open.reply.seq == our_syn && open.reply.sets_up_ecn());
        if self.half_open.is_empty() {
            self.sweep_at = Time::NEVER;
        }
        let peer_window = u64::from(header.window) << peer_offer.window_scale.unwrap_or(0);
        let timestamps = context.secret.timestamps(ends, stamps);
        let our_scale = window_scale(context.capacity);
        Some(Negotiated {
            our_syn,
            peer_syn,
            peer_offer,
            our_scale,
            peer_window,
            timestamps,
            rtt,
            has_ecn,
        })
    }

    /// Repeats the answers that are due, and forgets the handshakes that have timed out.
    pub(super) fn sweep(&mut self, now: Time, context: &mut Context) {
        self.half_open.retain(|ends, open| {
            if open.retry_at <= now {
                open.retries += 1;
                open.retry_at =
                    now + back_off(INITIAL_RTO, open.retries, context.settings.timeout / 4);
                context.control.push(*ends, open.mac, open.reply);
            }
            now < open.started + context.settings.timeout
        });
        self.sweep_at = if self.half_open.is_empty() { Time::NEVER } else { now + INITIAL_RTO };
    }
}

fn find<'a>(
    listeners: &'a FxHashMap<SocketAddr, Listener>,
    ends: &FourTuple,
) -> Option<&'a Listener> {
    let any: IpAddr = if ends.local.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let wildcard = SocketAddr::new(any, ends.local_port);
    listeners.get(&ends.local()).or_else(|| listeners.get(&wildcard))
}
