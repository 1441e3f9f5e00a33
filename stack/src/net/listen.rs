//! Listening: on a kernel socket always, and on a bypass too where one was asked for.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use placewire_sys::Time;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::channel::Candidate;
use super::kernel::mptcp::open_to_joins;
use super::kernel::{Socket, bound_address, bound_socket, drop_input};
use super::network::{Acceptor, KernelPlan};
use super::poller::Source;
use super::port_mapper::Answerer;
use super::select::{AS_ASKED, Selection};
use super::shm::Offers;
use super::siblings::{Sibling, Siblings, locked};
use super::timing::ACCEPT_RETRY;
use super::{Families, Network, Service, Signal};
use crate::net::address::canonical;
use crate::tcp::FlowId;
use crate::tcp::capture::Sender;
use crate::{Error, Result, Transport, TransportChoice};

/// How many connections one round accepts, so that the backlog is checked in between.
const ACCEPT_BATCH: usize = 64;

impl Acceptor {
    fn addresses(&self) -> impl Iterator<Item = SocketAddr> + use<> {
        let both = self.local.ip() == Ipv6Addr::UNSPECIFIED && self.families == Families::Both;
        std::iter::once(self.local)
            .chain(both.then_some((Ipv4Addr::UNSPECIFIED, self.local.port()).into()))
    }
}

fn has_waiting(listening: &Socket) -> bool {
    poll(&mut [PollFd::new(&**listening, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

impl Network {
    /// Returns the key that [`Signal::Accepted`] will carry.
    pub(crate) fn listen(
        &mut self,
        (local, families): (SocketAddr, Families),
        service: Service,
    ) -> Result<usize> {
        self.require_service(service)?;
        let mut local = self.complete(local)?;
        let key = self.acceptors.vacant_key();
        let (mut socket, mut joins) = (None, false);
        let siblings = self.siblings.clone();
        let mut siblings = siblings.as_ref().map(Siblings::lock);
        let selection = if self.simulated.is_some() {
            Selection::Bypass(0)
        } else if self.settings.transport == Transport::Sctp {
            let choice;
            (local, choice) = self.sctp.listen((&self.settings, &self.poller), local, key)?;
            Selection::Kernel(choice.into())
        } else {
            // The port comes first: nothing is attached for a listener that cannot start.
            joins = siblings.as_ref().is_some_and(|all| all.iter().any(|it| it.local == local))
                && self.acceptors.iter().all(|(_, own)| own.local != local);
            let bound = self.reserve_port((local, families), joins);
            let bound = bound.map_err(|it| Error::system(format_args!("listen on {local}"), it))?;
            (socket, local) = (Some(bound.0), bound.1);
            self.select_listening(local)?
        };
        let (bypass, plan) = match selection {
            Selection::Kernel(plan) => (None, plan),
            Selection::Local => (None, TransportChoice::new(Transport::Shm, AS_ASKED).into()),
            Selection::Bypass(index) => {
                let reason =
                    "the peer is on this host, or came by another interface than the listener's";
                (Some(index), TransportChoice::new(Transport::Kernel, reason).into())
            }
        };
        let sharing = socket.as_ref().filter(|_| self.may_share_memory(service));
        let offers = match sharing.map(|socket| Offers::open(socket.as_fd())).transpose() {
            Err(error) if self.settings.transport == Transport::Shm => {
                return Err(Error::system(format_args!("listen on {local}"), error));
            }
            offers => offers.unwrap_or_default().map(|offers| Arc::new(Mutex::new(offers))),
        };
        if let (Some(siblings), Some(socket)) = (&mut siblings, &socket) {
            let offers = offers.as_ref().map(Arc::downgrade).unwrap_or_default();
            siblings.push(Sibling { local, socket: Arc::downgrade(socket), offers });
        }
        let mut acceptor =
            Acceptor { socket, local, families, bypass, plan, offers, port_mappers: Vec::new() };
        if service == Service::Rdma
            && acceptor.socket.is_some()
            && !joins
            && !local.ip().is_loopback()
        {
            // Without the privilege for it, an adapter connects once it has given up asking.
            let open = |address| Answerer::open(address, self.settings.device_for(local)).ok();
            acceptor.port_mappers = acceptor.addresses().filter_map(open).collect();
        }
        if let Some(index) = bypass {
            let tcp = &mut self.bypasses[index].tcp;
            for address in acceptor.addresses() {
                if let Err(error) = tcp.listen(address, key as u64, Arc::clone(&self.allows)) {
                    acceptor
                        .addresses()
                        .take_while(|done| *done != address)
                        .for_each(|done| tcp.unlisten(done));
                    return Err(Error::system(format_args!("listen on {local}"), error));
                }
            }
        }
        // The socket listens last. A peer that it took while the bypass was still attaching
        // would then have its segments steered away from the kernel.
        let listening = acceptor.socket.as_ref().map_or(Ok(()), |socket| {
            if let Some(index) = bypass.filter(|_| self.settings.transport == Transport::Packet) {
                drop_input(socket, Some(self.bypasses[index].interface))?;
            }
            socket.listen(i32::MAX)?;
            if let Some(offers) = &acceptor.offers {
                self.poller.add(locked(offers).as_fd(), Source::Acceptor(key))?;
            }
            for mapper in &acceptor.port_mappers {
                self.poller.add(mapper.as_fd(), Source::PortMapper(key))?;
            }
            self.poller.add(socket.as_fd(), Source::Acceptor(key))
        });
        self.acceptors.insert(acceptor);
        listening.map(|()| key).map_err(|error| {
            self.unlisten(key, Time::NEVER);
            Error::system(format_args!("listen on {local}"), error)
        })
    }

    /// A socket that is bound to the address, and that address with its port. Only one that `joins` a
    /// sibling offers to share the port, so the first to bind finds any other program there.
    fn reserve_port(
        &mut self,
        (local, families): (SocketAddr, Families),
        joins: bool,
    ) -> io::Result<(Arc<Socket>, SocketAddr)> {
        let transport = self.settings.transport;
        self.multipath.free_port(local.port());
        self.closed_listeners.retain(|(_, socket)| socket.strong_count() > 0);
        let closed = self.closed_listeners.iter().position(|closed| closed.0 == local);
        if let Some(socket) =
            closed.and_then(|at| self.closed_listeners.swap_remove(at).1.upgrade())
        {
            return Ok((socket, local));
        }
        // The other paths of a multipath connection come by other interfaces.
        let device = self.settings.device_for(local).filter(|_| transport != Transport::Mptcp);
        let mut socket = bound_socket((local, families), transport, device, joins)?;
        let local = bound_address(&socket)?;
        if transport == Transport::Mptcp && families == Families::Both {
            socket = open_to_joins(socket);
        }
        if self.siblings.is_some() {
            socket.set_reuse_port(true)?;
        }
        Ok((Arc::new(socket), local))
    }

    /// Whether a multipath listener takes a first path to this address.
    fn serves(&self, address: IpAddr) -> bool {
        let named = self.settings.interface.as_ref().filter(|_| !address.is_loopback());
        named.is_none_or(|named| named.addresses.contains(&address))
    }

    pub(crate) fn listening_on(&self, key: usize) -> (SocketAddr, TransportChoice) {
        let acceptor = &self.acceptors[key];
        let bypass = match acceptor.plan.candidate {
            Some(Candidate::Takeover(index)) => Some(index),
            _ => acceptor.bypass,
        };
        if self.settings.transport == Transport::Auto
            && acceptor.offers.is_some()
            && acceptor.local.ip().is_loopback()
        {
            let reason = "for peers that are placewire, and kernel for any other";
            return (acceptor.local, TransportChoice::new(Transport::Shm, reason));
        }
        let choice = bypass.map_or(&acceptor.plan.choice, |index| &self.bypasses[index].choice);
        (acceptor.local, choice.clone())
    }

    pub(crate) fn unlisten(&mut self, key: usize, now: Time) {
        let acceptor = self.acceptors.remove(key);
        self.sctp.unlisten(key);
        if let Some(index) = acceptor.bypass {
            acceptor.addresses().for_each(|address| self.bypasses[index].tcp.unlisten(address));
        }
        acceptor.offers.iter().for_each(|offers| self.poller.remove(locked(offers).as_fd()));
        acceptor.port_mappers.iter().for_each(|mapper| self.poller.remove(mapper.as_fd()));
        if let Some(socket) = &acceptor.socket {
            self.poller.remove(socket.as_fd());
            if self.settings.transport == Transport::Packet {
                // It has to listen on for as long as accepted flows hold it, or the kernel resets them.
                let _ = drop_input(socket, None);
                while socket.accept().is_ok() {}
                self.closed_listeners.push((acceptor.local, Arc::downgrade(socket)));
            } else if !self.multipath.retire(socket, now) {
                // It stops listening, and stays bound for as long as accepted flows hold it.
                let _ = socket.shutdown(Shutdown::Read);
            }
        }
    }

    pub(super) fn accept_from_bypass(&mut self, key: usize, bypass: usize, flow: FlowId) -> Signal {
        let tcp = &mut self.bypasses[bypass].tcp;
        if let Some(socket) = self.acceptors.get(key).and_then(|acceptor| acceptor.socket.clone()) {
            tcp.hold(flow, socket);
        }
        Signal::Accepted { listener: key, channel: self.bypass_channel(bypass, flow) }
    }

    /// Accepts on all listeners by `time`, that of `stat` too, since no further edge tells of
    /// connections that wait.
    pub(crate) fn accept_again(&mut self, time: Time) {
        self.accept_again_at = self.accept_again_at.min(time);
    }

    /// For when the process is out of descriptors or memory.
    pub(crate) fn accept_later(&mut self, now: Time) {
        self.accept_again(now + ACCEPT_RETRY);
    }

    pub(super) fn accept_from_kernel(&mut self, key: usize, now: Time) {
        let Some(acceptor) = self.acceptors.get(key) else { return };
        acceptor.offers.iter().for_each(|offers| locked(offers).drop_stale());
        let (Some(listening), plan) = (acceptor.socket.clone(), acceptor.plan.clone()) else {
            return;
        };
        let own = acceptor.local.ip();
        for _ in 0..ACCEPT_BATCH {
            let mut remote = None;
            let accepted = Socket::open(|| {
                let (socket, from) = listening.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?;
                remote = from.as_socket().map(canonical);
                Ok::<_, io::Error>(socket)
            });
            match accepted {
                Ok(socket) => {
                    let ends = remote.map(|remote| (own, remote));
                    let signal = ends.and_then(|ends| self.admit(key, socket, ends, plan.clone()));
                    self.signals.extend(signal);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // The kernel looks for a descriptor before it looks for a connection.
                Err(_) if !has_waiting(&listening) => return,
                Err(error) => {
                    let error = Error::system("accept a connection", error);
                    self.signals.push_back(Signal::Exhausted { listener: key, error });
                    return self.accept_later(now);
                }
            }
        }
        self.accept_again(now);
    }

    fn admit(
        &mut self,
        listener: usize,
        socket: Socket,
        (own, remote): (IpAddr, SocketAddr),
        mut plan: KernelPlan,
    ) -> Option<Signal> {
        let local = bound_address(&socket).ok()?;
        // A socket that is open to joins has more addresses than its listener.
        let is_stray = !own.is_unspecified() && own != local.ip()
            || self.settings.transport == Transport::Mptcp && !self.serves(local.ip());
        if !(self.allows)(remote.ip()) || is_stray {
            let _ = socket.set_linger(Some(Duration::ZERO));
            return None;
        }
        self.admit_local(listener, socket, (local, remote), &mut plan).map_or_else(
            |socket| {
                let channel =
                    self.add_stream(socket, ((local, remote), Sender::Peer), &plan, 0).ok()?;
                Some(Signal::Accepted { listener, channel })
            },
            Some,
        )
    }
}
