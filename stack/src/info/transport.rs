//! The names of the ways to the wire.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Error, Result};

/// A way to the peer. All but SCTP and shared memory speak iWARP over TCP, so the two ends need not agree.
///
/// It displays as its name in lower case. It parses from that in either case, and from anything
/// else fails with [`InvalidInput`](crate::ErrorKind::InvalidInput).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// A kernel socket connects or accepts, so the host's firewall, NAT and IPsec decide as for any
    /// program. [`Transport::Packet`] then takes the connection over, if its packets passed unaltered
    /// through an Ethernet interface, and [`Transport::Shm`] if the peer is placewire on this host.
    /// Otherwise it stays [`Transport::Kernel`].
    #[default]
    Auto,
    /// Our own TCP over AF_XDP. It needs privilege, takes all of an interface's queues, may reset
    /// its link, and goes round the host's firewall and IPsec.
    Xdp,
    /// Our own TCP over the port that [`EndpointBuilder::dpdk`](crate::EndpointBuilder::dpdk) names.
    Dpdk,
    /// The kernel's TCP. It needs no privilege.
    Kernel,
    /// The kernel's multipath TCP, which spreads a connection over several links and outlives the
    /// loss of one. A peer without it gets plain TCP, and the connection reports that.
    Mptcp,
    /// The kernel's SCTP (RFC 5043), which moves a connection to another link when its own fails.
    /// Both ends have to choose it.
    Sctp,
    /// Our own TCP over a packet socket. It needs privilege, changes nothing on the interface,
    /// shares it with any other process, and goes round the host's firewall and IPsec.
    Packet,
    /// Rings in memory that the two processes share. The peer has to be placewire in the same network
    /// namespace, with this transport or [`Transport::Auto`]. It needs no privilege.
    Shm,
    /// Our own TCP over a simulated link.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    Simulated,
}

impl Transport {
    const NAMED: [Self; 8] = [
        Self::Auto,
        Self::Packet,
        Self::Xdp,
        Self::Dpdk,
        Self::Shm,
        Self::Kernel,
        Self::Mptcp,
        Self::Sctp,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Packet => "packet",
            Self::Xdp => "xdp",
            Self::Dpdk => "dpdk",
            Self::Shm => "shm",
            Self::Kernel => "kernel",
            Self::Mptcp => "mptcp",
            Self::Sctp => "sctp",
            #[cfg(feature = "internals")]
            Self::Simulated => "simulated",
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named =
            Self::NAMED.into_iter().find(|known| known.name().eq_ignore_ascii_case(text.trim()));
        let names = || Self::NAMED.map(Self::name).join(", ");
        named.ok_or_else(|| {
            Error::invalid(format!("{text:?} is not a transport; choose from {}", names()))
        })
    }
}

/// The transport that was taken, and why. It displays as both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransportChoice {
    transport: Transport,
    reason: Arc<str>,
}

impl TransportChoice {
    pub(crate) fn new(transport: Transport, reason: impl Into<Arc<str>>) -> Self {
        Self { transport, reason: reason.into() }
    }

    /// Never [`Transport::Auto`].
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// How it is set up, or why a faster one was passed over.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for TransportChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.transport, self.reason)
    }
}
