//! The command line of `perf`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::ArgPredicate;
use placewire::Transport;
use placewire::limits::MAX_ENGINES;

use super::plan::{self, Op, Plan};
use super::sizes::Sizes;
use crate::failure::{Failure, Result};
use crate::options::{EndpointOptions, Role};
use crate::output::note;
use crate::units;

/// The default of `--seconds` for each size, so that a sweep is over in about ten.
const SWEEP_SECONDS: Option<&str> = Some("0.5");

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub role: Role,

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

    /// Measure each size from 64 bytes to 1 MiB, doubling, and show a table and a chart
    #[arg(long, conflicts_with_all = ["listen", "size"])]
    sweep: bool,

    /// Sweep these sizes: a list such as 1k,4k,64k, or a range such as 64..4M, which doubles
    #[arg(long, value_name = "LIST", conflicts_with_all = ["listen", "size"])]
    #[arg(value_parser = Sizes::parse, allow_negative_numbers = true)]
    sizes: Option<Sizes>,

    /// Measure each transport that works and is safe to try, and name the best
    #[arg(long, conflicts_with_all = ["listen", "sweep", "sizes"])]
    pub compare: bool,

    /// With --compare, also try xdp, which may reset the link, or packet where auto would not.
    /// Both go round the host's firewall and IPsec
    #[arg(long, value_name = "NAME", requires = "compare", value_delimiter = ',')]
    #[arg(value_parser = on_request_only, conflicts_with_all = ["listen", "sweep", "sizes"])]
    pub include: Vec<Transport>,

    /// How long to measure, after a short warm-up. In a sweep it is for each size, and 0.5 by default
    #[arg(default_value_if("sweep", "true", SWEEP_SECONDS))]
    #[arg(default_value_if("sizes", ArgPredicate::IsPresent, SWEEP_SECONDS))]
    #[arg(long, value_name = "S", default_value = "2", conflicts_with = "listen")]
    #[arg(value_parser = units::seconds, allow_negative_numbers = true)]
    pub seconds: Duration,

    /// The most messages in flight on each connection [default: 2 MiB over all connections]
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
    pub threads: usize,

    /// Also write the result, and what this host is, to a file for a bug report or to share
    #[arg(long, value_name = "FILE", conflicts_with = "listen")]
    pub report: Option<PathBuf>,

    /// Check every byte of every message
    #[arg(long, conflicts_with = "listen")]
    verify: bool,

    /// Print the result as one JSON object
    #[arg(long, conflicts_with = "listen")]
    pub json: bool,

    #[command(flatten)]
    pub endpoint: EndpointOptions,
}

impl Arguments {
    /// The sizes of a sweep, if this is one.
    pub fn swept(&self) -> Option<Sizes> {
        self.sizes.clone().or_else(|| self.sweep.then(Sizes::default))
    }

    /// A test for each size.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let plans = match self.swept() {
            None => vec![self.plan(self.size)?],
            Some(_) if self.op == Op::Atomic => {
                return Err(Failure::usage(
                    "an atomic always has 8 bytes, so it has no sizes to sweep",
                ));
            }
            Some(sizes) => {
                sizes.0.into_iter().map(|size| self.plan(Some(size))).collect::<Result<_>>()?
            }
        };
        if self.size.is_some_and(|size| size != plans[0].size) {
            note("an atomic has 8 bytes, whatever --size says");
        }
        if self.latency && self.depth > Some(1) {
            note("--latency keeps one message in flight");
        }
        Ok(plans)
    }

    fn plan(&self, size: Option<usize>) -> Result<Plan> {
        let mut plan = Plan::new(self.op, self.latency, size, self.connections);
        plan.verify = self.verify;
        plan.depth = self.depth.filter(|_| !self.latency).unwrap_or(plan.depth);
        plan.check().map_err(Failure::usage)?;
        Ok(plan)
    }
}

fn on_request_only(text: &str) -> Result<Transport, &'static str> {
    let named = text.parse().ok().filter(|it| matches!(it, Transport::Packet | Transport::Xdp));
    named.ok_or("only packet and xdp have to be asked for")
}
