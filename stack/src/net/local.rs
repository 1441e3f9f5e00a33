//! How a connection within one network namespace moves from the kernel's TCP to shared memory.
//!
//! The initiator offers rings, and then connects as any socket would, so the host's firewall still
//! decides. The listener takes the rings as it accepts, and the initiator resets the TCP connection.

use std::fmt::Display;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::channel::{Backend, Candidate};
use super::kernel::Socket;
use super::network::{Acceptor, KernelPlan};
use super::shm::has_listener;
use super::siblings::locked;
use super::{Channel, Network, Signal};
use crate::stream::{ByteStream, StreamError, StreamStatus};
use crate::tcp::capture::Sender;
use crate::{Error, ErrorKind, Result, Transport, TransportChoice};

pub(super) fn shared() -> TransportChoice {
    TransportChoice::new(Transport::Shm, "the peer is placewire on this host")
}

fn passed_over(cause: impl Display) -> TransportChoice {
    let reason = format!("the peer is on this host, and shm was passed over: {cause}");
    TransportChoice::new(Transport::Kernel, reason)
}

impl Network {
    /// Connects `socket` to an address of this host. `None` if it has to be done again, with a new socket.
    pub(super) fn connect_local(
        &mut self,
        socket: Socket,
        remote: SocketAddr,
        token: u64,
    ) -> Result<Option<Channel>> {
        let mut found_nobody = false;
        let is_named = self.settings.transport == Transport::Shm;
        let failed = |error| Error::system(format_args!("connect to {remote}"), error);
        let (offer, choice) = match self.shm.offer((socket.as_fd(), remote), token, &self.poller) {
            Ok(Some(key)) => (Some(key), shared()),
            Ok(None) => {
                found_nobody = true;
                (None, passed_over("the kernel knew of no listener at that address"))
            }
            Err(error) if is_named => {
                let attempt = format!("connect to {remote} by shared memory");
                let is_unfit = error.kind() == std::io::ErrorKind::Other;
                let error = Error::system(attempt, error);
                let kind = if is_unfit { ErrorKind::Unsupported } else { error.kind() };
                return Err(Error::new(kind, error.to_string()));
            }
            Err(error) => (None, passed_over(error)),
        };
        let plan = KernelPlan { choice, candidate: offer.map(Candidate::Shm) };
        let channel = self.connect_kernel(socket, remote, token, &plan).map_err(|error| {
            offer.into_iter().for_each(|key| self.shm.remove(key, false, &self.poller));
            failed(error)
        })?;
        // One that has started in between has had no offer, and would leave the connection on TCP.
        if found_nobody && has_listener(remote) {
            self.abort(channel);
            return Ok(None);
        }
        if let (true, None, Backend::Kernel(key)) = (is_named, offer, channel.backend) {
            self.streams[key].fail_with(StreamError::Refused);
        }
        Ok(Some(channel))
    }

    /// Decides on an initiator's channel, once the listener has. True if it has moved.
    pub(super) fn settle_offer(&mut self, channel: &mut Channel, key: usize, offer: usize) -> bool {
        // First, since the listener takes the rings before it does anything on TCP.
        let mut stream = self.stream(channel);
        let has_tcp_answered = !stream.received().is_empty() || stream.peer_closed();
        let has_failed = matches!(stream.status(), StreamStatus::Failed(_));
        let answer = self.shm.answer_to_offer(offer);
        let Some(is_taken) = answer.or((has_tcp_answered || has_failed).then_some(false)) else {
            return false;
        };
        channel.candidate = None;
        if is_taken && self.shm.has_arrived(offer, (channel.local, channel.remote)) {
            let mut stream = self.remove_stream(key);
            let _ = stream.socket.set_linger(Some(Duration::ZERO));
            stream.capture.take().into_iter().for_each(|capture| capture.discard());
            self.move_to_rings(channel, offer, Sender::Us);
            return true;
        }
        self.shm.remove(offer, false, &self.poller);
        channel.choice = passed_over("the listener did not take it");
        let stream = &mut self.streams[key];
        stream.record(|capture| capture.release());
        let has_cause =
            matches!(stream.status(), StreamStatus::Failed(it) if it != StreamError::Reset);
        if self.settings.transport == Transport::Shm && !has_cause {
            stream.refuse_input(StreamError::NotShared);
        }
        false
    }

    /// What becomes of a connection that a listener has accepted. The socket comes back if it is to
    /// stay on TCP.
    pub(super) fn admit_local(
        &mut self,
        listener: usize,
        socket: Socket,
        ends: (SocketAddr, SocketAddr),
        plan: &mut KernelPlan,
    ) -> Result<Signal, Socket> {
        let Acceptor { offers: Some(own), local, .. } = &self.acceptors[listener] else {
            return Err(socket);
        };
        let all = match &self.siblings {
            Some(siblings) => siblings.offers_at(*local),
            None => vec![Arc::clone(own)],
        };
        let take = |offers: &Arc<_>| {
            self.shm.take_offer(&mut locked(offers), ends, &self.poller).transpose()
        };
        let outcome = all.iter().find_map(take).transpose();
        if !matches!(outcome, Ok(Some(_))) && self.settings.transport != Transport::Shm {
            if let Err(error) = outcome
                && (ends.0.ip() == ends.1.ip() || ends.1.ip().is_loopback())
            {
                *plan = passed_over(error).into();
            }
            return Err(socket);
        }
        // A reset leaves no socket in TIME-WAIT.
        let _ = socket.set_linger(Some(Duration::ZERO));
        let cause = match outcome {
            Ok(Some(key)) => {
                let mut channel = Channel::new(Backend::Shm(key), ends, shared());
                self.shm.hold_tcp(key, socket);
                self.move_to_rings(&mut channel, key, Sender::Peer);
                return Ok(Signal::Accepted { listener, channel });
            }
            Ok(None) => "it is not placewire on this host with the transport auto or shm".into(),
            Err(error) => error.to_string(),
        };
        let text = format!("refused a connection from {}: {cause}", ends.1);
        Ok(Signal::Refused { listener, error: Error::new(ErrorKind::Unsupported, text) })
    }

    fn move_to_rings(&mut self, channel: &mut Channel, key: usize, opener: Sender) {
        channel.backend = Backend::Shm(key);
        let mut capture = self.new_capture(channel, opener);
        capture.iter_mut().for_each(|capture| capture.release());
        self.shm.start_capture(key, capture);
    }
}
