//! Keeps an NFS 3 server busy with sequential READs or WRITEs, over RDMA or over TCP, and prints
//! what it moved as JSON.

mod calls;
mod rdma;
mod tcp;
mod xdr;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, value_parser};
use placewire::Transport;
use serde_json::{Value, json};

use self::calls::{Channel, File, Operation};
use self::rdma::Rdma;
use self::tcp::Tcp;
use self::xdr::Result;

const RDMA_PORT: u16 = 20049;
const TCP_PORT: u16 = 2049;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Measures an NFS 3 server, or a gateway to it, with sequential calls on one connection.
#[derive(Parser)]
struct Arguments {
    /// The gateway, or with --tcp the server [default port: 20049, or 2049]
    address: String,
    /// Call the server over kernel TCP, with no RDMA
    #[arg(long, conflicts_with = "transport")]
    tcp: bool,
    /// The TCP port of MOUNT, on the same host
    #[arg(long, value_name = "PORT", default_value = "20048")]
    mount_port: u16,
    /// The exported directory
    #[arg(long, value_name = "PATH")]
    export: String,
    /// A file in that directory
    #[arg(long, value_name = "NAME")]
    file: String,
    /// Writing destroys what the file holds
    #[arg(long, default_value = "read")]
    op: Operation,
    /// The bytes in each call: a multiple of 4
    #[arg(long, default_value = "1048576", value_parser = value_parser!(u32).range(4..=1 << 20))]
    size: u32,
    /// The calls in flight
    #[arg(long, default_value = "16", value_parser = value_parser!(u32).range(1..=64))]
    depth: u32,
    /// How long to run
    #[arg(long, default_value = "2")]
    seconds: f64,
    /// auto, packet, xdp or kernel
    #[arg(long, default_value = "auto")]
    transport: Transport,
}

fn main() -> ExitCode {
    match measure(&Arguments::parse()) {
        Ok(report) => {
            println!("{report}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("nfs-load: {error}");
            ExitCode::FAILURE
        }
    }
}

fn measure(arguments: &Arguments) -> Result<Value> {
    let &Arguments { op, size, depth, .. } = arguments;
    let duration = Duration::try_from_secs_f64(arguments.seconds).ok().filter(|d| !d.is_zero());
    let duration = duration.ok_or("--seconds must be above 0")?;
    if !size.is_multiple_of(4) {
        return Err("--size must be a multiple of 4".into());
    }
    let (mut channel, file) = open(arguments)?;
    let (places, mut made) = (file.len / u64::from(size), 0);
    if places == 0 {
        return Err("the file is smaller than --size".into());
    }
    // Starts and ends with nothing in flight, and returns how many calls were answered.
    let mut run_until = |end: Instant| -> Result<u64> {
        let mut send = |channel: &mut dyn Channel| {
            made += 1;
            channel.send(&file.transfer(made as u32, op, made % places * u64::from(size), size))
        };
        (0..depth).try_for_each(|_| send(&mut *channel))?;
        let (mut sent, mut answered) = (u64::from(depth), 0);
        while answered < sent {
            calls::check_transfer(channel.receive()?, op, size)?;
            answered += 1;
            if Instant::now() < end {
                send(&mut *channel)?;
                sent += 1;
            }
        }
        Ok(answered)
    };

    // The warm-up opens the congestion window, and has the server start its threads.
    run_until(Instant::now() + duration / 10)?;
    let start = Instant::now();
    let answered = run_until(start + duration)? as f64;
    let seconds = start.elapsed().as_secs_f64();
    Ok(json!({
        "transport": channel.transport(),
        "op": if op == Operation::Read { "read" } else { "write" },
        "size": size,
        "depth": depth,
        "seconds": seconds,
        "gbps": answered * f64::from(size) * 8e-9 / seconds,
        "messages_per_second": answered / seconds,
    }))
}

fn open(arguments: &Arguments) -> Result<(Box<dyn Channel>, File)> {
    let &Arguments { tcp, mount_port, size, depth, transport, .. } = arguments;
    let (export, name) = (&arguments.export, &arguments.file);
    let address = placewire::resolve(&arguments.address, if tcp { TCP_PORT } else { RDMA_PORT })?;
    let mut mounter = Tcp::connect(SocketAddr::new(address.ip(), mount_port), Vec::new(), TIMEOUT)?;
    let directory = calls::mount(&mut mounter, 0, export)
        .map_err(|error| format!("cannot mount {export}: {error}"))?;
    let payload = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
    let mut channel: Box<dyn Channel> = if tcp {
        Box::new(Tcp::connect(address, payload, TIMEOUT)?)
    } else {
        Box::new(Rdma::connect(transport, address, payload, depth, TIMEOUT)?)
    };
    let file = File::look_up(&mut *channel, 0, &directory, name)
        .map_err(|error| format!("cannot look up {name}: {error}"))?;
    Ok((channel, file))
}
