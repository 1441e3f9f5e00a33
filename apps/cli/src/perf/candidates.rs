//! Which transports `--compare` tries, and why it leaves the others out.
//!
//! `auto` goes first. Only it can tell that `packet` is safe for this peer, and its connection
//! shows where the peer is. Nothing that could harm the host is tried unless it was asked for.

use placewire::{ConnectionInfo, InterfaceReport, Transport};

use super::arguments::Arguments;
use super::plan::{Op, Plan};
use super::report::is_on_this_host;
use crate::failure::Result;
use crate::info::may_be_reset;

/// In the order in which they are tried. Those that change an interface come last.
pub const CANDIDATES: [Transport; 7] = [
    Transport::Shm,
    Transport::Packet,
    Transport::Kernel,
    Transport::Mptcp,
    Transport::Sctp,
    Transport::Xdp,
    Transport::Dpdk,
];

pub struct Circumstances<'a> {
    pub arguments: &'a Arguments,
    pub plan: Plan,
    pub interfaces: Vec<InterfaceReport>,
    /// The connection that `auto` has made.
    pub auto: Result<ConnectionInfo>,
}

impl Circumstances<'_> {
    /// Why a transport that `auto` did not take is not worth trying by name, if so.
    pub fn obstacle(&self, transport: Transport) -> Option<String> {
        let is_included = self.arguments.include.contains(&transport);
        let info = match (transport, &self.auto) {
            (Transport::Dpdk, _) if self.arguments.endpoint.dpdk.is_some() => return None,
            (Transport::Dpdk, _) if cfg!(feature = "dpdk") => {
                return Some("no port was named with --dpdk".into());
            }
            (Transport::Dpdk, _) => return Some("it is not built in".into()),
            (Transport::Sctp, _) if self.plan.op == Op::Stream => {
                return Some("a stream is plain TCP".into());
            }
            (Transport::Sctp, Ok(_)) => {
                return Some("this listener does not use it, and both ends have to".into());
            }
            // Trying would make the kernel load its module.
            (Transport::Sctp, Err(_)) => {
                return fault(self.interfaces.iter().find(|it| it.auto.is_some()), transport);
            }
            (_, Err(_)) if is_included => return None,
            (_, Err(failure)) => return Some(format!("auto has failed: {failure}")),
            (_, Ok(info)) => info,
        };
        match (transport, is_on_this_host(info, &self.interfaces)) {
            (Transport::Shm, false) => Some("the listener is not in this network namespace".into()),
            (Transport::Shm, true) if self.plan.op == Op::Stream => {
                Some("a stream is plain TCP".into())
            }
            (Transport::Shm, true) => Some(format!("under auto, {}", info.transport.reason())),
            (Transport::Packet | Transport::Xdp, true) => {
                Some("the listener is on this host, where no frame passes an interface".into())
            }
            (Transport::Packet | Transport::Xdp, false) if !is_included => {
                Some(self.caution(transport, info))
            }
            _ => None,
        }
    }

    /// It tells how to ask for the transport only if that could work.
    fn caution(&self, transport: Transport, info: &ConnectionInfo) -> String {
        let interface = self.interfaces.iter().find(|it| it.addresses.contains(&info.local.ip()));
        let risk = match interface {
            _ if transport == Transport::Packet => {
                format!(
                    "under auto, {}; by name it goes round the firewall and IPsec",
                    info.transport.reason()
                )
            }
            Some(it) if !may_be_reset(it) => {
                format!("it takes all queues of {}, and goes round the firewall and IPsec", it.name)
            }
            _ => {
                "it may reset the link and cut this host off, and goes round the firewall and IPsec"
                    .into()
            }
        };
        fault(interface, transport)
            .unwrap_or(format!("{risk}; add --include {transport} to try it"))
    }
}

/// What `info` would say against the transport.
fn fault(interface: Option<&InterfaceReport>, transport: Transport) -> Option<String> {
    let (_, verdict) = interface?.transports.iter().find(|it| it.0 == transport)?;
    verdict.as_ref().err().map(ToString::to_string)
}
