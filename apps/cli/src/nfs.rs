//! `placewire nfs`: a gateway from NFS over RDMA to any NFS server over TCP.

use std::net::{SocketAddr, TcpStream};

use placewire_nfs::{Gateway, Report, Server, Traffic, mount_command};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::listening;
use crate::options::{self, EndpointOptions};
use crate::output::{note, print};
use crate::timing::SERVER_PROBE;

const RDMA_PORT: u16 = 20049;
const TCP_PORT: u16 = 2049;

#[derive(clap::Args)]
pub struct Arguments {
    /// Take NFS clients over RDMA on this address [default port: 20049]
    #[arg(long, value_name = "ADDR")]
    listen: String,

    /// The NFS server to relay them to, over TCP [default port: 2049]
    #[arg(long, value_name = "ADDR")]
    server: String,

    /// Give every client the gateway's rights: the server sees its address and not theirs
    #[arg(long)]
    gateway_rights: bool,

    /// With --gateway-rights, connect from ports below 1024, for exports without `insecure`
    #[arg(long)]
    privileged_port: bool,

    #[command(flatten)]
    endpoint: EndpointOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // Each READ and WRITE has a buffer of its own, of up to 2 MiB.
    placewire_sys::keep_freed_memory(4 << 20, 32 << 20);
    if arguments.endpoint.allow.is_empty() {
        return Err(Failure::usage("NFS has no passwords, so name the clients with --allow CIDR"));
    }
    if arguments.privileged_port && !arguments.gateway_rights {
        return Err(Failure::usage(
            "--privileged-port vouches for every client, so it needs --gateway-rights",
        ));
    }
    let listen = options::address(&arguments.listen, RDMA_PORT)?;
    let server = answering(&options::addresses(&arguments.server, TCP_PORT)?);
    if server.ip().is_unspecified() || server.port() == 0 {
        return Err(Failure::usage(format_args!("--server needs a host and a port, not {server}")));
    }
    // First, so that a killed process's connections are reset before its translation goes: the
    // kernel releases the files with the lowest descriptors last.
    let arranged = arrange(arguments, server, listen)?;
    let endpoint = options::open(arguments.endpoint.builder())?;
    let gateway = Gateway::new(&endpoint, listen, arranged)?;
    let (monitor, gateway_rights) = (gateway.monitor(), arguments.gateway_rights);
    endpoint.show_in_stat("nfs", move || {
        describe(server, gateway_rights, &monitor.report()).to_string()
    });
    let listener = gateway.listener();
    for ip in
        listening::reachable(listener.address().ip(), arguments.endpoint.interface.as_deref())?
    {
        print(mount_command(SocketAddr::new(ip, listener.address().port())))?;
    }
    let stop = listening::announce(listener.address(), listener.transport())?;
    Ok(gateway.run(|| stop.is_requested(), |notice| note(notice))?)
}

/// The first of a name's addresses on which the server listens. If it is not up yet, the first of all.
fn answering(addresses: &[SocketAddr]) -> SocketAddr {
    let answers = |address: &&SocketAddr| TcpStream::connect_timeout(address, SERVER_PROBE).is_ok();
    *addresses.iter().filter(|_| addresses.len() > 1).find(answers).unwrap_or(&addresses[0])
}

fn arrange(arguments: &Arguments, server: SocketAddr, listen: SocketAddr) -> Result<Server> {
    if arguments.gateway_rights {
        return Server::with_gateway_rights(server, arguments.privileged_port).map_err(|error| {
            let need = "--privileged-port needs root or CAP_NET_BIND_SERVICE, and a free port";
            Failure::new(format_args!("{need}: {error}"))
        });
    }
    Server::with_client_rights(server, listen).map_err(|error| {
        Failure::new(format_args!(
            "cannot show the NFS server each client's address: {error}; \
             --gateway-rights does without, and gives every client the rights of this host"
        ))
    })
}

fn describe(server: SocketAddr, gateway_rights: bool, report: &Report) -> Value {
    let with_traffic = |mut object: Value, traffic: &Traffic| {
        object["calls"] = traffic.calls.into();
        object["replies"] = traffic.replies.into();
        object["refused_calls"] = traffic.refused.into();
        object["call_bytes"] = traffic.call_bytes.into();
        object["reply_bytes"] = traffic.reply_bytes.into();
        object
    };
    let clients = (report.clients.iter())
        .map(|(address, traffic)| with_traffic(json!({"address": address.to_string()}), traffic));
    let gateway = json!({
        "server": server.to_string(),
        "gateway_rights": gateway_rights,
        "clients": Value::from_iter(clients),
        "accepted_clients": report.accepted,
        "rejected_clients": report.rejected,
    });
    with_traffic(gateway, &report.total)
}
