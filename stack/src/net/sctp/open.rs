//! Opening SCTP sockets, to listen or to connect.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use placewire_nic::host::{self, Interface};
use placewire_sys::sctp::{Profile, Socket};
use rustc_hash::FxHashMap;
use socket2::SockRef;

use super::addresses::{given, has_sibling, is_link_local, nearest};
use super::{Peer, Port, Purpose, Sctp, SessionId};
use crate::iwarp::sctp::{Association, Pause, STREAMS};
use crate::iwarp::wire::chunk::ADAPTATION;
use crate::iwarp::wire::startup::Side;
use crate::net::channel::{Backend, Channel};
use crate::net::interfaces::interfaces;
use crate::net::poller::{Poller, Source};
use crate::net::settings::NetworkSettings;
use crate::{Error, ErrorKind, Result, Transport, TransportChoice};

const MISSING: Error = Error::fixed(
    ErrorKind::Unsupported,
    "this kernel has no SCTP; load it with `modprobe sctp`, or choose another transport",
);

fn new_socket(family: IpAddr, timeout: Duration) -> io::Result<Socket> {
    Socket::open(family, Profile { adaptation: ADAPTATION, streams: STREAMS, timeout })
}

/// Whether the kernel has SCTP. Asking makes it load the module, if it may.
pub(crate) fn assess() -> Result<()> {
    let explain = |error: io::Error| match error.raw_os_error() {
        Some(libc::ESOCKTNOSUPPORT | libc::EPROTONOSUPPORT) => MISSING,
        _ => Error::system("open an SCTP socket", error),
    };
    new_socket(Ipv4Addr::UNSPECIFIED.into(), Duration::ZERO).map(drop).map_err(explain)
}

/// As [`assess`], but it loads nothing.
pub(crate) fn is_loaded() -> Result<()> {
    if Path::new("/proc/net/sctp").exists() { Ok(()) } else { Err(MISSING) }
}

fn choice(addresses: &[SocketAddr]) -> TransportChoice {
    let reason = match addresses {
        [all] if all.ip().is_unspecified() => "on all addresses".into(),
        [one] => format!("on {} alone", one.ip()),
        _ => {
            let names: Vec<_> = addresses.iter().map(|one| one.ip().to_string()).collect();
            format!("on {}", names.join(", "))
        }
    };
    TransportChoice::new(Transport::Sctp, reason)
}

fn wildcard(like: SocketAddr) -> SocketAddr {
    let any: IpAddr =
        if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    (any, 0).into()
}

impl Port {
    /// `local` gets the port that the socket is bound to.
    fn bind(
        socket: Socket,
        mut local: SocketAddr,
        addresses: &[SocketAddr],
        (purpose, interfaces): (Purpose, &[Interface]),
    ) -> io::Result<Self> {
        local.set_port(socket.bind(addresses, local.port())?);
        Ok(Self {
            socket,
            local,
            choice: choice(addresses),
            purpose,
            host: interfaces.iter().flat_map(|interface| interface.addresses.clone()).collect(),
            peers: FxHashMap::default(),
            newcomer: None,
            is_readable: false,
            emptied: 0,
            pause: Pause::default(),
            free_space: 0,
            unchecked_space: 0,
        })
    }
}

impl Sctp {
    /// Returns the address with its port, and what the listener uses.
    pub(in crate::net) fn listen(
        &mut self,
        (settings, poller): (&NetworkSettings, &Poller),
        local: SocketAddr,
        listener: usize,
    ) -> Result<(SocketAddr, TransportChoice)> {
        let failed = |error| Error::system(format_args!("listen on {local}"), error);
        let socket = match new_socket(local.ip(), self.timeout) {
            Err(_) if local.ip() == Ipv6Addr::UNSPECIFIED => {
                return self.listen(
                    (settings, poller),
                    (Ipv4Addr::UNSPECIFIED, local.port()).into(),
                    listener,
                );
            }
            socket => socket.map_err(failed)?,
        };
        let (interfaces, subnets) = (interfaces()?, &settings.sctp_addresses);
        let mut addresses = vec![local];
        if !subnets.is_empty() {
            addresses.retain(|named| !named.ip().is_unspecified());
            let more = given(&interfaces, subnets, local)?;
            addresses.extend(more.into_iter().filter(|more| more.ip() != local.ip()));
        }
        let listen = || {
            let options = SockRef::from(&socket);
            options.set_reuse_address(true)?;
            if local.is_ipv6() {
                options.set_only_v6(false)?;
            }
            if let Some(name) = settings.device_for(local) {
                options.bind_device(Some(name.as_bytes()))?;
            }
            let port =
                Port::bind(socket, local, &addresses, (Purpose::Listening(listener), &interfaces))?;
            port.socket.listen(true).map(|()| port)
        };
        let is_narrow = subnets.is_empty() && has_sibling(&interfaces, local.ip());
        let key = listen().and_then(|port| self.add_port(port, poller)).map_err(failed)?;
        if is_narrow {
            settings.warnings.say(format_args!(
                "SCTP listens on {} alone, so its peers have one path; listen on all addresses, \
                 or name the others with --sctp-address",
                local.ip()
            ));
        }
        Ok((self.ports[key].local, self.ports[key].choice.clone()))
    }

    /// The port of `source` is of no use, since connections share their association's.
    pub(in crate::net) fn connect(
        &mut self,
        (settings, poller): (&NetworkSettings, &Poller),
        remote: SocketAddr,
        source: Option<IpAddr>,
        token: u64,
    ) -> Result<Channel> {
        let failed = |error| Error::system(format_args!("connect to {remote}"), error);
        let (mut route, mut device) = (host::route(remote, None, None), None);
        if let Some(named) = &settings.interface
            && !route.as_ref().is_ok_and(|route| route.is_local)
        {
            (route, device) = (host::route(remote, None, Some(named.index)), Some(named.clone()));
        }
        // The kernel picks each path's source itself, so any other has to be the only one.
        let usual = route.as_ref().ok().map(|route| route.source);
        let held_to = source.filter(|&source| Some(source) != usual);
        // An association may be alive on its other paths while no route leads to this address.
        if let Some(channel) = self.join((remote, held_to), token) {
            return Ok(channel);
        }
        let route = route.map_err(failed)?;

        // A link-local source shares the peer's scope.
        let mut local = remote;
        local.set_ip(held_to.unwrap_or(route.source));
        local.set_port(0);
        let (interfaces, subnets) = (interfaces()?, &settings.sctp_addresses);
        let is_alone = held_to.is_some() || route.is_local || is_link_local(remote.ip());
        let addresses = match (is_alone || device.is_some(), subnets.is_empty()) {
            (true, _) => vec![local],
            (false, true) => vec![wildcard(remote)],
            (false, false) => given(&interfaces, subnets, remote)?,
        };
        if !addresses[0].ip().is_unspecified() && !addresses.contains(&local) {
            local = nearest(&addresses, remote).unwrap_or(local);
        }

        let key = self.peers.vacant_key();
        let dial = || {
            let socket = new_socket(remote.ip(), self.timeout)?;
            if remote.is_ipv6() {
                SockRef::from(&socket).set_only_v6(false)?;
            }
            if let Some(device) = &device {
                SockRef::from(&socket).bind_device(Some(device.name.as_bytes()))?;
            }
            let port = Port::bind(socket, local, &addresses, (Purpose::Dialled(key), &interfaces))?;
            port.socket.connect(remote).map(|()| port)
        };
        let port = dial().and_then(|port| self.add_port(port, poller)).map_err(failed)?;
        let association = Association::new(Side::Initiator, self.budget.clone());
        self.peers.insert(Peer::new(association, port, remote, &self.ports[port]));
        self.dialled.entry((remote, held_to)).or_default().push(key);
        Ok(self.join((remote, held_to), token).expect("a new association has room"))
    }

    fn add_port(&mut self, port: Port, poller: &Poller) -> io::Result<usize> {
        poller.add(port.socket.as_fd(), Source::Sctp(self.ports.vacant_key()))?;
        Ok(self.ports.insert(port))
    }

    /// Starts a session on an outgoing association that has room.
    fn join(&mut self, way: (SocketAddr, Option<IpAddr>), token: u64) -> Option<Channel> {
        let id = self.dialled.get(&way)?.iter().find_map(|&peer| {
            Some(SessionId { peer, session: self.peers[peer].association.open_session(token)? })
        })?;
        Some(self.channel(id))
    }

    pub(super) fn channel(&self, id: SessionId) -> Channel {
        let Peer { local, remote, ref choice, .. } = self.peers[id.peer];
        Channel::new(Backend::Sctp(id), (local, remote), choice.clone())
    }

    /// The socket stays for as long as it carries connections.
    pub(in crate::net) fn unlisten(&mut self, listener: usize) {
        let mut ports = self.ports.iter_mut();
        let Some((key, port)) = ports.find(|port| port.1.purpose == Purpose::Listening(listener))
        else {
            return;
        };
        // If this fails, new associations are aborted as they come up.
        let _ = port.socket.listen(false);
        port.purpose = Purpose::Retired;
        for peer in port.peers.values().copied().collect::<Vec<_>>() {
            self.touch(peer);
        }
        self.spent.push(key);
    }
}
