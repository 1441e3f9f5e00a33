//! Keeps an SRP target busy with sequential reads or writes, and prints what it moved as JSON.

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum, value_parser};
use placewire::{Endpoint, Transport};
use placewire_srp::TargetPort;
use placewire_srp::initiator::{self, Data, Initiator, Response, command};
use placewire_srp::limits::MAX_TRANSFER;
use placewire_srp::scsi::BLOCK;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PORT: u16 = 5555;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A write of up to this many bytes travels in its command, as it does from Linux.
const IMMEDIATE: u64 = 8192;
/// The run is also reported in this many parts, which shows a target that slows down.
const PARTS: usize = 10;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Operation {
    Read,
    Write,
}

/// Measures an SRP target with sequential commands on one channel.
#[derive(Parser)]
struct Arguments {
    /// The target [default port: 5555]
    address: String,
    /// The line that the target prints, or its id_ext and ioc_guid
    #[arg(long, value_name = "LINE")]
    disk: TargetPort,
    /// Writing destroys what the disk holds
    #[arg(long, default_value = "read")]
    op: Operation,
    /// The bytes in each command: a multiple of 512
    #[arg(long, default_value = "1048576")]
    #[arg(value_parser = value_parser!(u64).range(BLOCK..=MAX_TRANSFER as u64))]
    size: u64,
    /// The commands in flight
    #[arg(long, default_value = "8", value_parser = value_parser!(u64).range(1..=256))]
    depth: u64,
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
            eprintln!("srp-load: {error}");
            ExitCode::FAILURE
        }
    }
}

fn measure(arguments: &Arguments) -> Result<Value> {
    let &Arguments { op, size, depth, transport, .. } = arguments;
    let duration = Duration::try_from_secs_f64(arguments.seconds).ok().filter(|d| !d.is_zero());
    let duration = duration.ok_or("--seconds must be above 0")?;
    if !size.is_multiple_of(BLOCK) {
        return Err(format!("--size must be a multiple of {BLOCK}").into());
    }
    let endpoint = Endpoint::builder().transport(transport).background(false).open()?;
    let address = placewire::resolve(&arguments.address, PORT)?;
    let login = initiator::login(arguments.disk, std::process::id().into(), false);
    let mut channel = Initiator::connect(&endpoint, address, &login, size as usize, TIMEOUT)?;
    channel.expect_transfers(depth as usize, size as usize, op == Operation::Read);
    if depth > channel.credits.into() {
        return Err(format!("the target allows a depth of at most {}", channel.credits).into());
    }
    let places = capacity(&channel)? / size;
    if places == 0 {
        return Err("the disk is smaller than --size".into());
    }
    // All commands share one buffer, since nothing looks at the data.
    let payload = Vec::from_iter((0..size).map(|index| (index % 251) as u8));
    channel.memory.write_at(0, &payload);
    let send = |tag: u64| {
        let (offset, buffer) = (tag % places * size, channel.memory.span());
        let write = initiator::write(offset, size, false);
        channel.send(match op {
            Operation::Read => command(tag, &initiator::read(offset, size), Data::In(buffer)),
            Operation::Write if size <= IMMEDIATE => {
                command(tag, &write, Data::Immediate(&payload))
            }
            Operation::Write => command(tag, &write, Data::Out(buffer)),
        })
    };

    // As in `placewire perf`, a warm-up opens the congestion window and touches the buffers.
    (0..depth).try_for_each(send)?;
    (0..depth).try_for_each(|_| check(channel.response()?))?;

    let (start, mut sent, mut answered, mut parts) = (Instant::now(), depth, 0, [0; PARTS]);
    (0..depth).try_for_each(send)?;
    while answered < sent {
        check(channel.response()?)?;
        answered += 1;
        let part = start.elapsed().div_duration_f64(duration) * PARTS as f64;
        if let Some(count) = parts.get_mut(part as usize) {
            *count += 1;
            send(sent)?;
            sent += 1;
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    let gbps = |commands: u64, seconds: f64| (commands * size * 8) as f64 / seconds / 1e9;
    Ok(json!({
        "transport": channel.info.transport.transport().to_string(),
        "op": if op == Operation::Read { "read" } else { "write" },
        "size": size,
        "depth": depth,
        "seconds": seconds,
        "gbps": gbps(answered, seconds),
        "messages_per_second": answered as f64 / seconds,
        "gbps_by_tenth": parts.map(|count| gbps(count, arguments.seconds / PARTS as f64)),
    }))
}

/// The disk's size in bytes, by READ CAPACITY(16).
fn capacity(channel: &Initiator) -> Result<u64> {
    let cdb = [0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8];
    check(channel.call(command(0, &cdb, Data::In(channel.memory.span().slice(0, 8))))?)?;
    let mut last_block = [0; 8];
    channel.memory.read_at(0, &mut last_block);
    Ok(u64::from_be_bytes(last_block).saturating_add(1).saturating_mul(BLOCK))
}

fn check(response: Response) -> Result<()> {
    if response.status != 0 || response.residue != 0 {
        return Err(format!("a command failed: {response:x?}").into());
    }
    Ok(())
}
