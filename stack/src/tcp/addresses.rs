//! What names a flow, and where its frames go.

use std::net::{IpAddr, SocketAddr};

use placewire_nic::Mac;
use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN};

/// What names a flow. An IPv6 scope is no part of it, since a port is one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FourTuple {
    pub local: IpAddr,
    pub remote: IpAddr,
    pub local_port: u16,
    pub remote_port: u16,
}

impl FourTuple {
    pub(super) fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let (local_port, remote_port) = (local.port(), remote.port());
        Self { local: local.ip(), remote: remote.ip(), local_port, remote_port }
    }

    pub(super) fn local(&self) -> SocketAddr {
        SocketAddr::new(self.local, self.local_port)
    }

    pub(super) fn remote(&self) -> SocketAddr {
        SocketAddr::new(self.remote, self.remote_port)
    }

    pub(super) fn reversed(&self) -> Self {
        Self::new(self.remote(), self.local())
    }

    pub(super) fn ip_header_len(&self) -> usize {
        if self.local.is_ipv4() { IPV4_HEADER_LEN } else { IPV6_HEADER_LEN }
    }
}

pub(super) fn is_unicast(address: IpAddr) -> bool {
    let broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    !(broadcast || address.is_multicast() || address.is_unspecified())
}

/// The fields of an IP header that a host's settings choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IpFields {
    pub hop_limit: u8,
    pub dscp: u8,
}

impl IpFields {
    pub(super) const DEFAULT: Self = Self { hop_limit: 64, dscp: 0 };
}

/// Where an outgoing frame goes next, and with which IP fields.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub mac: Mac,
    pub ip_fields: IpFields,
}

impl From<Mac> for Hop {
    fn from(mac: Mac) -> Self {
        Self { mac, ip_fields: IpFields::DEFAULT }
    }
}

/// Everything that addresses an outgoing frame.
#[derive(Clone, Copy)]
pub(super) struct FrameAddresses {
    pub ends: FourTuple,
    pub source_mac: Mac,
    pub hop: Hop,
    /// A router may mark it, where it would have dropped it (RFC 3168 §5).
    pub is_ecn_capable: bool,
}
