//! The way to one peer: its next hop, and its MTU (RFC 1191, RFC 8201).

use placewire_nic::{Mac, NextHop, Routes, Unreachable};
use placewire_sys::Time;

use super::addresses::{FourTuple, Hop, IpFields};
use super::timing::{PATH_MTU_LIFETIME, PATH_REFRESH};

pub(super) struct Path {
    pub ip_fields: IpFields,
    mac: Option<Mac>,
    fault: Option<Unreachable>,
    port_mtu: usize,
    route_mtu: usize,
    learnt_mtu: Option<(usize, Time)>,
    refresh_at: Time,
}

impl Path {
    /// `mac` is where the peer's frames came from, if any did. It serves until the routes answer.
    pub(super) fn new(port_mtu: usize, mac: Option<Mac>) -> Self {
        let (ip_fields, refresh_at) = (IpFields::DEFAULT, Time(0));
        Self {
            ip_fields,
            mac,
            fault: None,
            port_mtu,
            route_mtu: port_mtu,
            learnt_mtu: None,
            refresh_at,
        }
    }

    /// Where frames go, unless they cannot.
    #[inline]
    pub(super) fn next_hop(&self) -> Option<Hop> {
        self.mac.filter(|_| self.fault.is_none()).map(|mac| Hop { mac, ip_fields: self.ip_fields })
    }

    /// Why frames cannot go, if they cannot.
    pub(super) fn fault(&self) -> Option<Unreachable> {
        self.fault.or(self.mac.is_none().then_some(Unreachable::NoNeighbour))
    }

    /// The MTU of the first hop.
    pub(super) fn route_mtu(&self) -> usize {
        self.route_mtu
    }

    pub(super) fn mtu(&self) -> usize {
        self.learnt_mtu.map_or(self.route_mtu, |(mtu, _)| mtu.min(self.route_mtu))
    }

    #[inline]
    pub(super) fn is_stale(&self, now: Time) -> bool {
        now >= self.refresh_at
    }

    pub(super) fn refresh(&mut self, now: Time, ends: &FourTuple, routes: &mut dyn Routes) {
        self.refresh_at = now + PATH_REFRESH;
        self.learnt_mtu.take_if(|(_, expiry)| *expiry <= now);
        match routes.next_hop(now, ends.local, ends.remote) {
            NextHop::Ready { mac, mtu } => {
                (self.mac, self.fault) = (Some(mac), None);
                self.route_mtu = mtu.min(self.port_mtu);
            }
            NextHop::Resolving => {
                self.fault.take_if(|fault| *fault != Unreachable::NoNeighbour);
            }
            NextHop::Unreachable(fault) => self.fault = Some(fault),
        }
    }

    /// Takes in a router's error. The floor keeps a forged one from making segments tiny.
    pub(super) fn too_big(&mut self, now: Time, ends: &FourTuple, mtu: usize) {
        let mtu = mtu.max(if ends.local.is_ipv4() { 576 } else { 1280 });
        if mtu < self.mtu() {
            self.learnt_mtu = Some((mtu, now + PATH_MTU_LIFETIME));
        }
    }
}
