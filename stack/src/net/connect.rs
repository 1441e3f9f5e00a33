//! Opening a channel to a peer.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use placewire_sys::Time;
use placewire_sys::socket::namespace_of;
use rand_chacha::rand_core::RngCore;

use super::channel::Backend;
use super::kernel::{Socket, bound_address, drop_input, new_socket, set_traffic_class};
use super::network::KernelPlan;
use super::poller::Source;
use super::port_mapper::PortQuery;
use super::select::Selection;
use super::{Channel, Network, Origin, Service};
use crate::net::address::canonical;
use crate::tcp::capture::Sender;
use crate::{Error, Result, Transport};

impl Network {
    pub(crate) fn connect(
        &mut self,
        now: Time,
        (remote, Origin { address: source, traffic_class }): (SocketAddr, Origin),
        service: Service,
        token: u64,
    ) -> Result<Channel> {
        self.require_service(service)?;
        let remote = self.complete(remote)?;
        if remote.ip().is_unspecified() || remote.ip().is_multicast() || remote.port() == 0 {
            return Err(Error::invalid(format!(
                "cannot connect to {remote}: give the peer's own address and port"
            )));
        }
        let failed = |error: io::Error| Error::system(format_args!("connect to {remote}"), error);
        if let Some(last) = &mut self.simulated {
            last.set_port(last.port().wrapping_add(1) | 0x8000);
            let local = *last;
            let flow = self.bypasses[0].tcp.connect(now, local, remote, token).map_err(failed)?;
            return Ok(self.bypass_channel(0, flow));
        }
        let source = source.map(canonical);
        let wanted = source.map(|source| source.ip()).filter(|ip| !ip.is_unspecified());
        if self.settings.transport == Transport::Sctp {
            return self.sctp.connect((&self.settings, &self.poller), remote, wanted, token);
        }
        let (selection, source_ip) = self.select_outgoing(remote, wanted, service)?;
        let socket = new_socket(remote, self.settings.transport).map_err(failed)?;
        set_traffic_class(&socket, traffic_class);
        self.namespace = self.namespace.or_else(|| namespace_of(socket.as_fd()).ok());
        let port = source.map_or(0, |source| source.port());
        if let Some(ip) = source_ip.or(source.map(|source| source.ip()).filter(|_| port != 0)) {
            // A link-local source shares the peer's scope.
            let mut local = remote;
            local.set_ip(ip);
            local.set_port(port);
            if let (SocketAddr::V6(local), Selection::Bypass(index)) = (&mut local, &selection) {
                local.set_scope_id(self.bypasses[*index].interface);
            }
            socket.bind(&local.into()).map_err(failed)?;
        }
        match selection {
            Selection::Kernel(plan) => {
                self.connect_kernel(socket, remote, token, &plan).map_err(failed)
            }
            Selection::Local => match self.connect_local(socket, remote, token)? {
                Some(channel) => Ok(channel),
                None => self.connect(
                    now,
                    (remote, Origin { address: source, traffic_class }),
                    service,
                    token,
                ),
            },
            Selection::Bypass(index) => {
                // The socket keeps the port from anyone else. The kernel sees a packet port's frames
                // too, and would reset the connection if nothing listened.
                if self.settings.transport == Transport::Packet {
                    drop_input(&socket, None).and_then(|()| socket.listen(0)).map_err(failed)?;
                }
                let local = bound_address(&socket).map_err(failed)?;
                let tcp = &mut self.bypasses[index].tcp;
                let flow = tcp.connect(now, local, remote, token).map_err(failed)?;
                tcp.hold(flow, Arc::new(socket));
                tcp.set_traffic_class(flow, traffic_class);
                Ok(self.bypass_channel(index, flow))
            }
        }
    }

    /// For a channel that was refused. Its token is signalled when an answer comes.
    pub(crate) fn ask_port_mapper(
        &mut self,
        now: Time,
        channel: &Channel,
        token: u64,
    ) -> Option<PortQuery> {
        let &Channel { local, remote, backend, .. } = channel;
        let is_local = local.ip() == remote.ip() || remote.ip().is_loopback();
        if is_local || matches!(backend, Backend::Sctp(_) | Backend::Shm(_)) {
            return None;
        }
        let (namespace, handle) = (self.namespace?, self.random.next_u64().to_ne_bytes());
        let query = PortQuery::send(now, (local, remote), namespace, handle).ok()?;
        self.poller.add(query.as_fd(), Source::PortQuery(token as usize)).ok().map(|()| query)
    }

    /// For a connection that was accepted.
    pub(crate) fn set_traffic_class(&mut self, channel: &Channel, class: u8) {
        match channel.backend {
            Backend::Kernel(key) => set_traffic_class(&self.streams[key].socket, class),
            Backend::Bypass(index, flow) => self.bypasses[index].tcp.set_traffic_class(flow, class),
            Backend::Sctp(_) | Backend::Shm(_) => {}
        }
    }

    pub(super) fn connect_kernel(
        &mut self,
        socket: Socket,
        remote: SocketAddr,
        token: u64,
        plan: &KernelPlan,
    ) -> io::Result<Channel> {
        // All of a multipath connection's paths would be held to that interface.
        if let Some(interface) = &self.settings.interface
            && self.settings.transport != Transport::Mptcp
            && !placewire_nic::host::route(remote, None, None).is_ok_and(|route| route.is_local)
        {
            socket.bind_device(Some(interface.name.as_bytes()))?;
        }
        match socket.connect(&remote.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let local = bound_address(&socket)?;
        self.add_stream(socket, ((local, remote), Sender::Us), plan, token)
    }
}
