//! `placewire perf`: the client picks a test, and the listener follows.
//!
//! A test has one control connection and any number of *lanes*, which carry the traffic. The
//! client launches *batches* of messages on the lanes, and a batch counts only once it is known to
//! have arrived. A latency test is the same with one message in flight.

mod client;
mod control;
mod listener;
mod memory;
mod pattern;
mod plan;
mod rdma;
mod report;
mod report_file;
mod session;
mod stream;
mod threads;
mod traffic;
mod wire;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use placewire::Endpoint;
use placewire::limits::MAX_ENGINES;

pub use self::client::Client;
pub use self::listener::serve;
pub use self::plan::{Op, Plan};
pub use self::report::Report;
use self::report_file::ReportFile;
use self::threads::on_each;
use crate::failure::{Failure, Result};
use crate::options::{self, EndpointOptions, Role};
use crate::output::{note, print, print_json};
use crate::stop::Stop;
use crate::{listening, units};

const DEFAULT_PORT: u16 = 18515;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    role: Role,

    /// write, read, send, atomic, or stream for plain TCP
    #[arg(long, default_value = "write", value_parser = Op::parse, conflicts_with = "listen")]
    op: Op,

    /// Measure latency, with one message in flight on the first connection
    #[arg(long, conflicts_with = "listen")]
    latency: bool,

    /// The size of a message, such as 4096, 4k or 1MiB [default: 64k, or 64 with --latency]
    #[arg(long, conflicts_with = "listen", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| units::size(text, 0..=plan::MAX_SIZE))]
    size: Option<usize>,

    /// How long to measure, after a short warm-up
    #[arg(long, value_name = "S", default_value = "2", conflicts_with = "listen")]
    #[arg(value_parser = units::seconds, allow_negative_numbers = true)]
    seconds: Duration,

    /// The most messages in flight on each connection [default: enough to fill the link]
    #[arg(long, value_name = "N", conflicts_with = "listen", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| units::count(text, 1..=plan::MAX_DEPTH))]
    depth: Option<usize>,

    /// How many connections to open
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "listen")]
    #[arg(value_parser = |text: &str| units::count(text, 1..=plan::MAX_CONNECTIONS))]
    #[arg(allow_negative_numbers = true)]
    connections: usize,

    /// Run this many tests at once, each on a thread, an engine and a port of its own. Give it at both ends
    #[arg(long, value_name = "N", default_value = "1", allow_negative_numbers = true)]
    #[arg(value_parser = |text: &str| units::count(text, 1..=MAX_ENGINES))]
    threads: usize,

    /// Also write the result, and what this host is, to a file for a bug report or to share
    #[arg(long, value_name = "FILE", conflicts_with = "listen")]
    report: Option<PathBuf>,

    /// Check every byte of every message
    #[arg(long, conflicts_with = "listen")]
    verify: bool,

    /// Print the result as one JSON object
    #[arg(long, conflicts_with = "listen")]
    json: bool,

    #[command(flatten)]
    endpoint: EndpointOptions,
}

impl Arguments {
    fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::new(self.op, self.latency, self.size, self.connections);
        plan.verify = self.verify;
        if self.size.is_some_and(|size| size != plan.size) {
            note("an atomic has 8 bytes, whatever --size says");
        }
        match self.depth {
            Some(2..) if self.latency => note("--latency keeps one message in flight"),
            Some(depth) => plan.depth = depth,
            None => {}
        }
        plan.check().map_err(Failure::usage)?;
        Ok(plan)
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (address, plan) = (arguments.role.address(DEFAULT_PORT)?, arguments.plan()?);
    port_of_thread(address, arguments.threads - 1)?;
    let file = arguments.report.as_deref().map(ReportFile::create).transpose()?;
    // Each end drives the engine from its own loop, and may have only one core.
    let builder = arguments.endpoint.builder().background(false).engines(arguments.threads);
    let endpoint = options::open(builder);
    if arguments.role.listen.is_some() {
        return listen(&endpoint?, address, arguments.endpoint.timeout);
    }
    let (endpoint, outcome) = match endpoint {
        Ok(endpoint) => (Some(endpoint.clone()), measure(&endpoint, address, plan, arguments)),
        Err(failure) => (None, Err(failure)),
    };
    let written = file.map_or(Ok(()), |file| file.write(endpoint.as_ref(), &outcome));
    let report = outcome?;
    if arguments.json {
        print_json(&report.to_json())?;
    } else {
        report.lines().into_iter().try_for_each(print)?;
    }
    // Closing would wait out the timeout a second time, for a peer that has failed.
    report.into_result().inspect_err(|_| std::mem::forget(endpoint)).and(written)
}

/// The threads' ports follow each other, so that each client thread has a listener thread to itself.
fn port_of_thread(mut address: SocketAddr, thread: usize) -> Result<SocketAddr> {
    let port = u16::try_from(usize::from(address.port()) + thread);
    address.set_port(
        port.map_err(|_| Failure::usage("each thread needs the next port: choose a lower one"))?,
    );
    Ok(address)
}

fn listen(endpoint: &Endpoint, mut address: SocketAddr, timeout: Duration) -> Result<()> {
    let mut listeners = Vec::new();
    for (thread, engine) in endpoint.engines().iter().enumerate() {
        listeners.push(engine.listen(port_of_thread(address, thread)?).map_err(Failure::of_input)?);
        address = listeners[0].address();
    }
    let stop = listening::announce(address, listeners[0].transport())?;
    let served = on_each(endpoint, listeners, |engine, listener| {
        serve(engine, &listener, timeout, &stop, |line| note(line)).inspect_err(|_| stop.request())
    });
    served.into_iter().collect()
}

fn measure(
    endpoint: &Endpoint,
    address: SocketAddr,
    plan: Plan,
    arguments: &Arguments,
) -> Result<Report> {
    let clients = on_each(endpoint, (0..arguments.threads).collect(), |engine, thread| {
        let address = port_of_thread(address, thread)?;
        Client::connect(engine, address, plan, arguments.endpoint.timeout).map_err(|mut failure| {
            if thread > 0 {
                failure.cause +=
                    &format!(" (give the listener --threads {} too)", arguments.threads);
            }
            failure
        })
    });
    let mut clients = clients.into_iter().collect::<Result<Vec<_>>>()?;
    let stop = Stop::on_signals()?;
    note(format_args!("connected to {address} over {}", clients[0].info().transport));
    // The rates add up only if all start together.
    on_each(endpoint, clients.iter_mut().collect(), |_, it| it.warm_up(arguments.seconds, &stop));
    let reports = on_each(endpoint, clients, |_, client| client.measure(arguments.seconds, &stop));
    Ok(reports.into_iter().reduce(Report::beside).expect("there is a thread"))
}
