//! How `auto` moves a connection from the kernel to our TCP.
//!
//! No list could name all that a host does to a connection. So an ordinary socket connects or
//! accepts, and is taken over only if its handshake passed the port unaltered. If not, or if a step
//! fails, it is still a working connection of the kernel's.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use placewire_nic::host::IpsecPolicies;
use placewire_nic::takeover::EgressFilter;
use placewire_sys::Time;
use placewire_sys::tcp_repair::SocketState;

use super::bypass::Bypass;
use super::channel::{Backend, Candidate};
use super::kernel::{Socket, drop_input};
use super::poller::Source;
use super::select::passed_over;
use super::{Channel, Network};
use crate::stream::{StreamError, StreamStatus};
use crate::tcp::capture::Sender;
use crate::tcp::{EarlyInput, FlowId, KernelSocket, sets_up_ecn};

/// The kernel's socket, filtered both ways. It holds the port, shows in `ss`, and resets the connection
/// if this process dies.
struct TakenSocket {
    /// First, so that its reset goes while it is filtered. Connection tracking sees that reset, and so
    /// forgets the connection.
    _socket: Socket,
    filter: Box<dyn EgressFilter>,
}

impl KernelSocket for TakenSocket {
    #[inline]
    fn set_reset(&self, numbers: Option<(u32, u32)>) {
        self.filter.set_reset(numbers);
    }
}

impl Drop for TakenSocket {
    fn drop(&mut self) {
        self.filter.set_reset(None);
    }
}

impl Network {
    /// Decides on a channel that may move, if the time has come. True if it now has a carrier on which
    /// its start-up has to begin again.
    #[cold]
    pub(crate) fn settle(&mut self, now: Time, channel: &mut Channel) -> bool {
        match (channel.candidate, channel.backend) {
            (Some((Candidate::Shm(offer), _)), Backend::Kernel(key)) => {
                return self.settle_offer(channel, key, offer);
            }
            (Some((Candidate::Takeover(index), opener)), Backend::Kernel(key)) => {
                self.settle_takeover(now, channel, (key, index), opener);
            }
            _ => {}
        }
        false
    }

    /// Waits for the handshake to be over.
    fn settle_takeover(
        &mut self,
        now: Time,
        channel: &mut Channel,
        (key, index): (usize, usize),
        opener: Sender,
    ) {
        let status = self.streams[key].status();
        if status == StreamStatus::Connecting {
            return;
        }
        channel.candidate = None;
        match (status == StreamStatus::Open).then(|| self.take_over(now, index, key, channel)) {
            Some(Ok(flow)) => {
                channel.backend = Backend::Bypass(index, flow);
                channel.choice = self.bypasses[index].choice.clone();
                return;
            }
            Some(Err(cause)) => channel.choice = passed_over(cause),
            None => {}
        }
        self.start_capture(key, channel, opener);
    }

    /// Our TCP can only send plain text, so it gives up what a new policy covers.
    pub(super) fn follow_ipsec(&mut self, now: Time) {
        let Some(policies) = &mut self.ipsec else { return };
        let followed = policies.follow();
        if !matches!(followed, Ok(false)) {
            let is_covered = |local, remote| followed.is_err() || policies.cover(local, remote);
            for bypass in &mut self.bypasses {
                bypass.tcp.reset_flows(now, StreamError::Ipsec, is_covered);
            }
        }
    }

    /// An optional policy lets a handshake pass in plain text while it waits for its keys.
    fn check_ipsec(&mut self, local: SocketAddr, remote: SocketAddr) -> io::Result<()> {
        if self.ipsec.is_none()
            && let Some(policies) = IpsecPolicies::open()?
        {
            self.poller.add(policies.as_fd(), Source::Ipsec)?;
            self.ipsec = Some(policies);
        }
        match &self.ipsec {
            Some(it) if it.cover(local, remote) => {
                Err(io::Error::other("an IPsec policy covers it"))
            }
            _ => Ok(()),
        }
    }

    fn take_over(
        &mut self,
        now: Time,
        index: usize,
        key: usize,
        &Channel { local, remote, .. }: &Channel,
    ) -> io::Result<FlowId> {
        self.follow_ipsec(now);
        self.check_ipsec(local, remote)?;
        let Bypass { tcp, monitor, name, .. } = &mut self.bypasses[index];
        let monitor = monitor.as_mut().ok_or(io::ErrorKind::Unsupported)?;
        let (socket, token) = (&self.streams[key].socket, self.streams[key].token);
        // First, since it waits for the kernel to have sent the handshake's last ACK.
        let state = SocketState::of(socket.as_fd());
        let seen = monitor.handshake(local, remote).ok_or_else(|| {
            io::Error::other(format!(
                "the peer is on this host, or NAT, IPsec or a route kept the handshake from \
                 passing {name} both ways"
            ))
        })?;
        if seen.our_syn_was_marked {
            return Err(io::Error::other(
                "this host gives the connection's packets a mark or a priority",
            ));
        }
        if let Some(obstacle) = monitor.obstacle()? {
            return Err(io::Error::other(obstacle));
        }
        let state = state?;
        if state.has_ecn && !sets_up_ecn(&seen) {
            return Err(io::Error::other("our TCP has no Accurate ECN"));
        }
        let inheritance = tcp.inherit(now, (local, remote), &seen, &state).ok_or_else(|| {
            io::Error::other(format!(
                "this host alters or redirects the connection's packets on {name}"
            ))
        })?;
        // The frames turn to us before the socket drops them, so that none is lost in between. And
        // its output stops before it is read, so that it acknowledges nothing that we miss.
        let flow = tcp.take_over(now, &inheritance, token)?;
        let filter = monitor.filter_egress(local, remote);
        let filter = filter.and_then(|filter| drop_input(socket, None).map(|()| filter));
        let filter = filter.inspect_err(|_| tcp.give_back(flow))?;
        // Neither fails on a TCP socket. Unanswered probes would make the kernel reset it.
        let _ = (socket.set_keepalive(false), socket.set_linger(Some(Duration::ZERO)));
        let socket = self.remove_stream(key).socket;
        let early = read_early_input(&socket);
        let tcp = &mut self.bypasses[index].tcp;
        tcp.hold(flow, Arc::new(TakenSocket { _socket: socket, filter }));
        tcp.catch_up(now, &inheritance, &early, self.settings.recorder.as_ref());
        Ok(flow)
    }
}

/// No more than the window that the kernel has offered.
fn read_early_input(socket: &Socket) -> EarlyInput {
    let mut early = EarlyInput::default();
    match (&**socket).read_to_end(&mut early.bytes) {
        Ok(_) => early.has_fin = true,
        Err(error) => early.has_reset = error.kind() != io::ErrorKind::WouldBlock,
    }
    early
}
