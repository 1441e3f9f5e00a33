//! The listener of [`Connection`]s.

use std::fmt::Display;
use std::future::ready;
use std::net::SocketAddr;

use super::Connection;
use super::dial::{default_endpoint, try_each};
use crate::{Endpoint, Listener, ProtectionDomain, Result, TransportChoice};

/// Takes [`Connection`]s on one port. Dropping it leaves those that it has accepted open.
#[derive(Debug)]
pub struct Server {
    listener: Listener,
    domain: ProtectionDomain,
}

impl Endpoint {
    /// Like [`Server::bind`], with this endpoint's settings.
    ///
    /// # Errors
    ///
    /// The same.
    pub async fn bind(&self, address: impl Display) -> Result<Server> {
        let listener = try_each(address.to_string(), |address| ready(self.listen(address))).await?;
        Ok(Server { listener, domain: self.protection_domain() })
    }
}

impl Server {
    /// Listens on an address such as `192.0.2.1:7174`, or `:7174` for all of them. Port 0 picks a free one.
    /// Of a host name's addresses it takes the first that works. It uses the same endpoint as
    /// [`Connection::connect`].
    ///
    /// # Errors
    ///
    /// Those of [`resolve`](crate::resolve) and of [`Endpoint::listen`].
    pub async fn bind(address: impl Display) -> Result<Self> {
        default_endpoint()?.bind(address).await
    }

    /// The next connection. A client's `connect` returns only once this has taken it. Dropping the future
    /// leaves all clients waiting.
    ///
    /// # Errors
    ///
    /// [`System`](crate::ErrorKind::System) if the process is out of descriptors. Nothing that a client does is an error.
    pub async fn accept(&self) -> Result<Connection> {
        let connection = Connection::idle(self.domain.clone())?;
        loop {
            // It fails only for a client that has left.
            if self.listener.wait_async().await.accept(&connection.pair, ()).is_ok() {
                return Ok(connection);
            }
        }
    }

    /// The address, with the port that it really got.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// The transport on which peers on other hosts are served.
    pub fn transport(&self) -> &TransportChoice {
        self.listener.transport()
    }

    /// Memory that is registered here is open to all of the server's connections.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }
}
