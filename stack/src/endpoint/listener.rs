//! Listeners, and the connection requests that they yield.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Endpoint, Handshake, QueuePair};
use crate::engine::LinkId;
use crate::net::{Families, Service};
use crate::{ConnectionInfo, Error, Result, TransportChoice};

/// A port that is listened on, for RDMA or for plain TCP.
pub(super) struct Listening {
    pub(super) endpoint: Endpoint,
    pub(super) key: usize,
    pub(super) id: u64,
    pub(super) address: SocketAddr,
    pub(super) transport: TransportChoice,
}

impl Listening {
    pub(super) fn new(
        endpoint: &Endpoint,
        (address, families): (SocketAddr, Families),
        service: Service,
    ) -> Result<Self> {
        let mut engine = endpoint.lock();
        let (key, id) = engine.listen((address, families), service)?;
        let (address, transport) = engine.network.listening_on(key);
        Ok(Self { endpoint: endpoint.clone(), key, id, address, transport })
    }

    pub(super) fn wait(&self, timeout: Duration) -> Option<(LinkId, ConnectionInfo)> {
        self.endpoint.shared().wait(timeout, |engine| engine.take_incoming(self.key))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.endpoint.lock().unlisten(self.key);
    }
}

/// Takes RDMA connection requests on one port. Dropping it resets the peers whose requests
/// have not been taken, and leaves all others.
pub struct Listener(pub(super) Listening);

impl Listener {
    /// The number that its events carry.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The address, with the port that it really got.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The transport on which peers on other hosts are served.
    pub fn transport(&self) -> &TransportChoice {
        &self.0.transport
    }

    /// The oldest request, without waiting. If there is none, it first drives the connections.
    pub fn poll(&self) -> Option<ConnectionRequest> {
        self.wait(Duration::ZERO)
    }

    /// The oldest request, sleeping for up to `timeout` until there is one.
    pub fn wait(&self, timeout: Duration) -> Option<ConnectionRequest> {
        self.0.wait(timeout).map(|incoming| self.request(incoming))
    }

    pub(super) fn request(&self, (link, info): (LinkId, ConnectionInfo)) -> ConnectionRequest {
        ConnectionRequest { endpoint: self.0.endpoint.clone(), link, info, answered: false }
    }

    /// Why the latest connection that never became a request was dropped. It is told once.
    pub fn take_failure(&self) -> Option<Error> {
        self.0.endpoint.lock().take_failure(self.0.key)
    }
}

/// A peer that waits for an answer, for up to the endpoint's timeout. Dropping it rejects it.
pub struct ConnectionRequest {
    endpoint: Endpoint,
    link: LinkId,
    info: ConnectionInfo,
    answered: bool,
}

impl ConnectionRequest {
    /// Who asks, with their private data and read depths.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// Joins the peer to an idle queue pair of the same endpoint. It does not wait.
    ///
    /// # Errors
    ///
    /// The peer is rejected, and the queue pair is unchanged.
    ///
    /// - [`TimedOut`](crate::ErrorKind::TimedOut) or
    ///   [`ConnectionLost`](crate::ErrorKind::ConnectionLost): the request has expired, or the peer
    ///   has left.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput): the queue pair is not idle, or is
    ///   another endpoint's.
    /// - [`LimitReached`](crate::ErrorKind::LimitReached): the handshake passes a limit.
    pub fn accept(mut self, queue_pair: &QueuePair, handshake: impl Into<Handshake>) -> Result<()> {
        self.endpoint.require_same(&queue_pair.endpoint, "queue pair")?;
        let handshake = handshake.into();
        let mut engine = self.endpoint.lock();
        let Handshake { send_first_after, last_call, traffic_class, .. } = handshake;
        let offer = handshake.into_offer(&engine.settings);
        engine.set_traffic_class(self.link, traffic_class);
        engine.accept(self.link, queue_pair.key, &offer)?;
        let (now, connection) = (engine.now(), engine.connection(queue_pair.key));
        connection.set_last_call(last_call);
        if let Some(wait) = send_first_after {
            connection.send_first_at(now + wait);
        }
        self.answered = true;
        Ok(())
    }

    /// Turns the peer away, with private data that says why.
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if the request is gone, and
    /// [`LimitReached`](crate::ErrorKind::LimitReached) if the handshake passes a limit. The peer
    /// is then rejected without it.
    pub fn reject(mut self, handshake: impl Into<Handshake>) -> Result<()> {
        self.send_rejection(handshake.into())
    }

    fn send_rejection(&mut self, handshake: Handshake) -> Result<()> {
        let mut engine = self.endpoint.lock();
        let offer = handshake.into_offer(&engine.settings);
        engine.reject(self.link, &offer)?;
        self.answered = true;
        Ok(())
    }
}

impl Drop for ConnectionRequest {
    fn drop(&mut self) {
        if !self.answered {
            // It fails only if the request is gone already.
            let _ = self.send_rejection(Handshake::new());
        }
    }
}
