//! Which transport a connection or a listener gets. Nothing falls back without saying why.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use placewire_nic::host::{self, Interface};

use super::bypass::{Attachment, Dpdk, ports};
use super::channel::{Candidate, Service};
use super::interfaces::{assess_ip, interface_at, interfaces, owner_of};
use super::network::{KernelPlan, Network};
use crate::{Error, ErrorKind, Result, Transport, TransportChoice};

pub(super) enum Selection {
    Kernel(KernelPlan),
    /// The bypass with this index, which makes its own handshakes.
    Bypass(usize),
    /// The peer is on this host, and shared memory is worth a try.
    Local,
}

impl Selection {
    fn kernel(reason: &str) -> Self {
        Self::Kernel(TransportChoice::new(Transport::Kernel, reason).into())
    }

    fn mptcp() -> Self {
        Self::Kernel(TransportChoice::new(Transport::Mptcp, AS_ASKED).into())
    }
}

pub(super) fn passed_over(cause: impl Display) -> TransportChoice {
    TransportChoice::new(Transport::Kernel, format!("packet was passed over: {cause}"))
}

pub(super) const AS_ASKED: &str = "as asked";

impl Network {
    /// Opens the port, and makes its tap the interface of every connection and listener.
    pub(crate) fn use_dpdk(&mut self, dpdk: &Dpdk) -> Result<()> {
        let (port, tap, mode) = dpdk.open()?;
        let tap = interface_at(tap)?;
        self.attach(Attachment::new(Transport::Dpdk, &tap, port, &mode)?)?;
        (self.settings.transport, self.settings.interface) = (Transport::Dpdk, Some(tap));
        Ok(())
    }

    /// Attaches them all at once, since a queue that had no engine yet would lose the others' frames.
    pub(crate) fn share_interface(networks: &mut [Self]) -> Result<()> {
        let settings = &networks[0].settings;
        let unnamed = || Error::invalid("xdp with several engines needs the name of its interface");
        let interface = settings.interface.as_ref().ok_or_else(unnamed)?;
        let attachments = ports::share_xdp(settings, interface, networks.len())?;
        networks
            .iter_mut()
            .zip(attachments)
            .try_for_each(|(network, it)| network.attach(it).map(drop))
    }

    /// Gives a link-local address its scope, and reads an IPv4-mapped one as IPv4.
    pub(super) fn complete(&self, address: SocketAddr) -> Result<SocketAddr> {
        match (crate::net::address::canonical(address), &self.settings.interface) {
            (SocketAddr::V6(mut address), named)
                if address.ip().is_unicast_link_local() && address.scope_id() == 0 =>
            {
                let text = || {
                    format!(
                        "{0} is link-local, so it needs an interface: write {0}%eth0",
                        address.ip()
                    )
                };
                let index = named.as_ref().ok_or_else(|| Error::invalid(text()))?.index;
                address.set_scope_id(index);
                Ok(address.into())
            }
            (address, _) => Ok(address),
        }
    }

    /// Also returns the source address that a bypass has to use.
    pub(super) fn select_outgoing(
        &mut self,
        remote: SocketAddr,
        source: Option<IpAddr>,
        service: Service,
    ) -> Result<(Selection, Option<IpAddr>)> {
        if self.settings.transport == Transport::Kernel {
            return Ok((Selection::kernel(AS_ASKED), source));
        }
        let find = |interface: Option<u32>| host::route(remote, source, interface);
        let named = self.settings.interface.as_ref().map(|interface| interface.index);
        if self.settings.transport == Transport::Mptcp {
            // A named interface gives the first path its address.
            let route = named.and_then(|_| find(named).ok()).filter(|route| !route.is_local);
            return Ok((Selection::mptcp(), source.or(route.map(|route| route.source))));
        }
        let route = match find(None) {
            Ok(route) if route.is_local && self.may_share_memory(service) => {
                return Ok((Selection::Local, source));
            }
            _ if self.settings.transport == Transport::Shm => {
                let text = format!("cannot connect to {remote}: shm reaches only this host");
                return Err(Error::new(ErrorKind::Unsupported, text));
            }
            Ok(route) if route.is_local => {
                return Ok((
                    Selection::kernel(
                        "the peer is on this host, where no frame passes an interface",
                    ),
                    source,
                ));
            }
            route if named.is_none() => route,
            _ => find(named),
        };
        let route =
            route.map_err(|error| Error::system(format_args!("connect to {remote}"), error));
        if self.settings.transport == Transport::Auto {
            // The route is only a guess at the port to watch. The socket finds its own way.
            let selection = route.and_then(|route| self.bypass_on(route.interface));
            return Ok((selection.or_else(|error| self.pass_over(error))?, source));
        }
        let route = route?;
        Ok((self.bypass_on(route.interface)?, Some(source.unwrap_or(route.source))))
    }

    pub(super) fn select_listening(&mut self, local: SocketAddr) -> Result<Selection> {
        if self.settings.transport == Transport::Kernel {
            return Ok(Selection::kernel(AS_ASKED));
        }
        if self.settings.transport == Transport::Mptcp {
            return Ok(Selection::mptcp());
        }
        if self.settings.transport == Transport::Shm {
            return Ok(Selection::Local);
        }
        if let Some(named) = &self.settings.interface {
            return self.bypass_on(named.index);
        }
        let found =
            if local.ip().is_unspecified() { self.sole_candidate() } else { owner_of(local) };
        match found {
            Ok(interface) => self.bypass_on(interface),
            Err(error) => self.pass_over(error),
        }
    }

    pub(super) fn may_share_memory(&self, service: Service) -> bool {
        service == Service::Rdma
            && matches!(self.settings.transport, Transport::Auto | Transport::Shm)
    }

    /// A port costs memory and may disturb its interface, so a listener on all addresses opens only one.
    fn sole_candidate(&self) -> Result<u32> {
        let mut candidates = interfaces()?;
        candidates.retain(|interface| !interface.is_loopback && assess_ip(interface).is_ok());
        let mut obstacle =
            Error::fixed(ErrorKind::Unsupported, "no Ethernet interface is up with an address");
        let transport = self.settings.transport;
        candidates.retain(|interface| {
            self.bypass_index(interface.index).is_some()
                || ports::assess(transport, interface).map_err(|error| obstacle = error).is_ok()
        });
        // A host's own bridges and VLANs mostly serve its guests, so its peers come by the plain port.
        let is_plain = |it: &Interface| !matches!(it.kind.as_deref(), Some("bridge" | "vlan"));
        if transport == Transport::Auto && candidates.iter().any(is_plain) {
            candidates.retain(is_plain);
        }
        match candidates.as_slice() {
            [] => Err(obstacle),
            [only] => Ok(only.index),
            several => {
                let names = several
                    .iter()
                    .map(|interface| interface.name.as_str())
                    .collect::<Vec<_>>()
                    .join(", ");
                Err(Error::invalid(format!(
                    "a bypass could use any of {names}; name one interface, or listen on its address"
                )))
            }
        }
    }

    fn bypass_index(&self, interface: u32) -> Option<usize> {
        self.bypasses.iter().position(|bypass| bypass.interface == interface)
    }

    fn bypass_on(&mut self, index: u32) -> Result<Selection> {
        if let Some(bypass) = self.bypass_index(index) {
            return Ok(self.select_bypass(bypass));
        }
        if let Some((_, error)) = self.failed_attachments.iter().find(|failed| failed.0 == index) {
            return self.pass_over(error.clone());
        }
        let interface = interface_at(index)?;
        match ports::open(&self.settings, &interface).and_then(|it| self.attach(it)) {
            Ok(bypass) => Ok(self.select_bypass(bypass)),
            Err(error) => {
                // A try takes many milliseconds, so `auto` repeats it only for a link that was down.
                if self.settings.transport == Transport::Auto && interface.is_up {
                    self.failed_attachments.push((index, error.clone()));
                }
                self.pass_over(error)
            }
        }
    }

    fn select_bypass(&self, index: usize) -> Selection {
        if self.bypasses[index].monitor.is_none() {
            return Selection::Bypass(index);
        }
        let choice = TransportChoice::new(Transport::Kernel, "until its handshake is over");
        Selection::Kernel(KernelPlan { choice, candidate: Some(Candidate::Takeover(index)) })
    }

    /// A transport that was asked for by name works or fails.
    fn pass_over(&self, error: Error) -> Result<Selection> {
        if self.settings.transport != Transport::Auto {
            return Err(error);
        }
        Ok(Selection::Kernel(passed_over(error).into()))
    }
}
