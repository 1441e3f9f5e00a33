//! The kernel's multipath TCP (RFC 8684). Its sockets carry bytes as any kernel stream does, so
//! this is only what differs: how paths get in, how they are reported, and when to give up.

use crate::net::channel::Families;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use placewire_sys::Time;
use placewire_sys::tcp_info::{MptcpLimits, Subflow, TcpInfo, subflows};
use rustc_hash::FxHashMap;
use slab::Slab;
use socket2::TcpKeepalive;

use super::socket::{Socket, bound_address, bound_socket, keep_alive, new_socket, probe_interval};
use super::stream::KernelStream;
use crate::net::settings::NetworkSettings;
use crate::net::timing::JOINING;
use crate::net::warnings::Warnings;
use crate::stream::StreamStatus;
use crate::{ConnectionInfo, Error, ErrorKind, PathInfo, Result, Transport, TransportChoice};

/// A path that keep-alives have given up does not come back, so they get the most tries allowed.
const PROBES: u32 = 127;

/// The timeout is cut into this many steps, in which the next three are given.
const STEPS: u32 = 16;
/// From this much silence on, a connection is looked at on every step.
const SUSPECT: u32 = 7;
/// It is lost after this much silence, if every path has waited this long for an answer. Both
/// leave room for a late look within the timeout.
const LOST: u32 = 14;
const UNANSWERED: u32 = 6;

const NO_SUBFLOWS: &str = "this host allows no other; run `ip mptcp limits set subflows 4`";
const NO_ADDRESSES: &str = "run `ip mptcp limits set subflows 4 add_addr_accepted 4` here, and \
    on the peer `ip mptcp endpoint add ADDRESS dev LINK signal` for each link";
const NO_JOIN: &str = "run `ip mptcp limits set subflows 4 add_addr_accepted 4` on both hosts and \
    `ip mptcp endpoint add ADDRESS dev LINK signal` for each of the listener's links, and check \
    that those addresses can be reached";

/// Whether the calling thread's network namespace has MPTCP.
pub(crate) fn assess() -> Result<()> {
    let unsupported = |text| Err(Error::fixed(ErrorKind::Unsupported, text));
    match new_socket((Ipv4Addr::UNSPECIFIED, 0).into(), Transport::Mptcp) {
        // This option came last of those that are needed.
        Ok(socket) if socket.set_tcp_nodelay(true).is_ok() => Ok(()),
        Ok(_) => unsupported("this kernel's MPTCP is too old; use Linux 5.17 or later"),
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOPROTOOPT) => {
                unsupported("MPTCP is switched off; run `sysctl net.mptcp.enabled=1`")
            }
            Some(libc::EPROTONOSUPPORT | libc::EINVAL) => {
                unsupported("this kernel has no MPTCP; use one that is built with CONFIG_MPTCP")
            }
            _ => Err(Error::system("open an MPTCP socket", error)),
        },
    }
}

/// The kernel lets a path join only where a socket listens at its address and port. So a listener
/// on one address trades its socket for one on all, and turns away new connections to the others.
pub(in crate::net) fn open_to_joins(socket: Socket) -> Socket {
    let widened = |local: SocketAddr| {
        let all: IpAddr = match local.ip() {
            ip if ip.is_loopback() || ip.is_unspecified() => return None,
            IpAddr::V6(ip) if ip.is_unicast_link_local() => return None,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        bound_socket(((all, local.port()).into(), Families::Both), Transport::Mptcp, None, false)
            .ok()
    };
    bound_address(&socket).ok().and_then(widened).unwrap_or(socket)
}

/// The timers of an endpoint's multipath connections.
#[derive(Default)]
pub(in crate::net) struct Multipath {
    /// By the key of the stream.
    watches: FxHashMap<usize, Watch>,
    looks: BTreeSet<(Time, usize)>,
    /// The sockets of closed listeners that paths may still join through, each until its time.
    retired: Vec<(Time, Arc<Socket>)>,
}

struct Watch {
    peer: IpAddr,
    is_initiator: bool,
    look_at: Time,
    /// When it ought to have all its paths. Never, until it is open.
    joined_by: Time,
    /// Since when each look has found every path waiting for an answer.
    unanswered_since: Time,
}

impl Multipath {
    #[inline]
    pub(in crate::net) fn deadline(&self) -> Time {
        let look = self.looks.first().map_or(Time::NEVER, |first| first.0);
        self.retired.iter().fold(look, |soonest, retired| soonest.min(retired.0))
    }

    /// Takes the place of `TCP_USER_TIMEOUT`, which these sockets refuse.
    pub(in crate::net) fn watch(
        &mut self,
        key: usize,
        stream: &KernelStream,
        peer: IpAddr,
        timeout: Duration,
    ) {
        let probe = probe_interval(timeout);
        let probes = TcpKeepalive::new().with_time(probe).with_interval(probe).with_retries(PROBES);
        // An older kernel refuses this, and then an idle connection finds out when it next sends.
        let _ = stream.socket.set_tcp_keepalive(&probes);
        let watch = Watch {
            peer,
            is_initiator: stream.status() == StreamStatus::Connecting,
            look_at: Time::default(),
            joined_by: Time::NEVER,
            unanswered_since: Time::NEVER,
        };
        self.looks.insert((watch.look_at, key));
        self.watches.insert(key, watch);
    }

    pub(in crate::net) fn forget(&mut self, key: usize) {
        if let Some(watch) = self.watches.remove(&key) {
            self.looks.remove(&(watch.look_at, key));
        }
    }

    /// Keeps a listener's socket open while a connection is new, since a program may close its
    /// listener as soon as it has accepted. False if there is no need.
    pub(in crate::net) fn retire(&mut self, socket: &Arc<Socket>, now: Time) -> bool {
        let is_needed = self.watches.values().any(|watch| now < watch.joined_by);
        if is_needed {
            self.retired.push((now + JOINING, Arc::clone(socket)));
        }
        is_needed
    }

    /// Makes way for a new listener.
    pub(in crate::net) fn free_port(&mut self, port: u16) {
        self.close_retired(|_, socket| bound_address(socket).is_ok_and(|ours| ours.port() == port));
    }

    fn close_retired(&mut self, is_over: impl Fn(Time, &Socket) -> bool) {
        for (_, socket) in self.retired.extract_if(.., |(until, socket)| is_over(*until, socket)) {
            let _ = socket.shutdown(Shutdown::Read);
        }
    }

    /// Does what is due, and tells `wake` the token of each stream that has failed.
    #[cold]
    pub(in crate::net) fn on_timer(
        &mut self,
        now: Time,
        streams: &mut Slab<KernelStream>,
        settings: &NetworkSettings,
        mut wake: impl FnMut(u64),
    ) {
        self.close_retired(|until, _| until <= now);
        while let Some(&(_, key)) = self.looks.first().filter(|first| first.0 <= now) {
            self.looks.pop_first();
            let Some(mut watch) = self.watches.remove(&key) else { continue };
            let stream = &mut streams[key];
            let pause = Self::look(stream, &mut watch, now, settings);
            if matches!(stream.status(), StreamStatus::Failed(_)) {
                wake(stream.token);
            }
            if let Some(pause) = pause {
                watch.look_at = now + pause.max(Duration::from_millis(1));
                self.looks.insert((watch.look_at, key));
                self.watches.insert(key, watch);
            }
        }
    }

    /// Returns how soon to look again, if ever.
    fn look(
        stream: &mut KernelStream,
        watch: &mut Watch,
        now: Time,
        settings: &NetworkSettings,
    ) -> Option<Duration> {
        let (warnings, timeout) = (&settings.warnings, settings.tcp.timeout);
        let step = timeout / STEPS;
        match stream.status() {
            StreamStatus::Connecting => return Some(step.min(JOINING / 10)),
            StreamStatus::Failed(_) => return None,
            StreamStatus::Open => watch.joined_by = watch.joined_by.min(now + JOINING),
        }
        if MptcpLimits::of(stream.socket.as_fd()).is_none() {
            let _ = keep_alive(&stream.socket, &settings.tcp);
            warn_of_fallback(warnings, watch.peer);
            return None;
        }
        let mut paths = subflows(stream.socket.as_fd()).ok()?;
        paths.retain(|path| !path.tcp.is_connecting);
        if paths.len() == 1 && now >= watch.joined_by && !stream.peer_closed() {
            warn_of_one_path(
                warnings,
                watch.peer,
                obstacle(&stream.socket, watch).unwrap_or(NO_JOIN),
            );
        }
        // Silence alone proves nothing, since probes may be rare, and each needs time for its answer.
        let is_unanswered = paths.iter().all(|path| path.tcp.timeouts > 0 || path.tcp.probes > 0);
        watch.unanswered_since =
            if is_unanswered { watch.unanswered_since.min(now) } else { Time::NEVER };
        let silence = paths.iter().map(|path| path.tcp.silence).min().unwrap_or(timeout);
        let limit = settings.tcp.stall_timeout() / STEPS;
        let is_lost = silence >= LOST * limit && now - watch.unanswered_since >= UNANSWERED * limit;
        // With no path left after the peer's close, all that it sent is here to be read.
        if is_lost && !(paths.is_empty() && stream.peer_closed()) {
            stream.fail(&io::ErrorKind::TimedOut.into());
            return None;
        }
        let pause = (SUSPECT * step).saturating_sub(silence).max(step);
        Some(if now < watch.joined_by { pause.min(watch.joined_by - now) } else { pause })
    }

    /// Adds the paths of the stream with this key, or tells that it is plain TCP.
    pub(in crate::net) fn describe(
        &self,
        (key, stream): (usize, &KernelStream),
        info: &mut ConnectionInfo,
        warnings: &Warnings,
    ) {
        let peer = info.remote.ip();
        let Ok(paths) = subflows(stream.socket.as_fd()) else {
            info.transport = TransportChoice::new(Transport::Kernel, "it fell back from mptcp");
            // The kernel also falls back while its SYNs have no answer.
            if stream.status() == StreamStatus::Open {
                warn_of_fallback(warnings, peer);
            }
            return;
        };
        info.paths = paths.iter().map(path_info).collect();
        info.retransmissions = paths.iter().map(|path| u64::from(path.tcp.retransmissions)).sum();
        // Said at once where it is certain, since the connection may not last until the timer.
        if paths.len() == 1
            && stream.status() == StreamStatus::Open
            && let Some(watch) = self.watches.get(&key)
            && let Some(cure) = obstacle(&stream.socket, watch)
        {
            warn_of_one_path(warnings, peer, cure);
        }
    }
}

fn warn_of_fallback(warnings: &Warnings, peer: IpAddr) {
    warnings.say(format_args!(
        "the connection with {peer} fell back from mptcp to plain TCP, on one link; choose \
             mptcp there too, and let no firewall between strip TCP option 30"
    ));
}

fn warn_of_one_path(warnings: &Warnings, peer: IpAddr, cure: &str) {
    let warning = format_args!("the mptcp connection with {peer} has only one path: {cure}");
    warnings.say(warning);
}

/// The cure, if this host's settings rule a second path out.
fn obstacle(socket: &Socket, watch: &Watch) -> Option<&'static str> {
    match MptcpLimits::of(socket.as_fd())? {
        MptcpLimits { subflows: 0, .. } => Some(NO_SUBFLOWS),
        MptcpLimits { accepted_addresses: 0, subflow_endpoints: 0, .. } if watch.is_initiator => {
            Some(NO_ADDRESSES)
        }
        _ => None,
    }
}

fn path_info(subflow: &Subflow) -> PathInfo {
    let TcpInfo { is_connecting, timeouts, probes, .. } = subflow.tcp;
    PathInfo {
        local: Some(subflow.local),
        remote: subflow.remote,
        // The answer to one probe may be on its way.
        is_up: !is_connecting && timeouts == 0 && probes < 2,
    }
}
