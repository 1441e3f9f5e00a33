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
mod session;
mod stream;
mod traffic;
mod wire;

use std::time::Duration;

pub use self::client::Client;
pub use self::listener::serve;
pub use self::plan::{Op, Plan};
pub use self::report::Report;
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
    let (address, timeout) = (arguments.role.address(DEFAULT_PORT)?, arguments.endpoint.timeout);
    let plan = arguments.plan()?;
    // Each end drives the engine from its own loop, and may have only one core.
    let endpoint = options::open(arguments.endpoint.builder().background(false))?;
    if arguments.role.listen.is_some() {
        let listener = endpoint.listen(address).map_err(Failure::of_input)?;
        let stop = listening::announce(listener.address(), listener.transport())?;
        return serve(&endpoint, &listener, timeout, &stop, |line| note(line));
    }
    let client = Client::connect(&endpoint, address, plan, timeout)?;
    let stop = Stop::on_signals()?;
    note(format_args!("connected to {address} over {}", client.info().transport));
    let report = client.measure(arguments.seconds, &stop);
    if arguments.json {
        print_json(&report.to_json())?;
    } else {
        report.lines().into_iter().try_for_each(print)?;
    }
    // Closing would wait out the timeout a second time, for a peer that has failed.
    report.into_result().inspect_err(|_| std::mem::forget(endpoint))
}
