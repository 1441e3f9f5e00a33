//! How the gateway connects to the NFS server, and whom the server takes it for.

mod as_client;
mod as_gateway;
mod connect;
mod nat;
mod origin;
mod sockets;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use self::as_client::AsClient;
pub(crate) use self::connect::Connecting;
use self::connect::connect;
use self::origin::canonical;
pub(crate) use self::origin::{Origin, Role};
use crate::upstream::Upstream;

enum Rights {
    Clients(AsClient),
    Gateways { privileged_port: bool },
}

/// The NFS server, and the rights that the gateway's clients have there.
pub struct Server {
    pub(crate) address: SocketAddr,
    rights: Rights,
}

impl Server {
    /// The server will see each client's own address, and a privileged port only if the client has
    /// used one. `listen` is the address that the gateway will listen on.
    ///
    /// # Errors
    ///
    /// If the server is on another host or listens only where no client could reach it, or the
    /// kernel will not translate addresses for this process.
    pub fn with_client_rights(address: SocketAddr, listen: SocketAddr) -> io::Result<Self> {
        let address = canonical(address);
        Ok(Self {
            address,
            rights: Rights::Clients(AsClient::arrange(address, canonical(listen))?),
        })
    }

    /// The server will see the gateway's address for every client, and with `privileged_port` a
    /// port below 1024.
    ///
    /// # Errors
    ///
    /// If the process may not bind such a port, or none is free.
    pub fn with_gateway_rights(address: SocketAddr, privileged_port: bool) -> io::Result<Self> {
        if privileged_port {
            as_gateway::socket(address, true, Ipv4Addr::UNSPECIFIED.into(), Role::Own)?;
        }
        Ok(Self { address, rights: Rights::Gateways { privileged_port } })
    }

    pub(crate) fn start_connect(&mut self, origin: Origin, role: Role) -> io::Result<Connecting> {
        match &mut self.rights {
            Rights::Clients(as_client) => as_client.start_connect(self.address, origin, role),
            &mut Rights::Gateways { privileged_port } => {
                let socket =
                    as_gateway::socket(self.address, privileged_port, origin.client, role)?;
                connect(&socket, self.address)?;
                Ok(Connecting { socket, translation: None })
            }
        }
    }

    /// Takes a connection that has turned writable.
    pub(crate) fn establish(&mut self, connecting: Connecting) -> io::Result<Upstream> {
        if let Some(error) = connecting.socket.take_error()? {
            return Err(error);
        }
        if let Rights::Clients(as_client) = &mut self.rights {
            as_client.confirm(&connecting)?;
        }
        Upstream::new(connecting.socket)
    }
}
