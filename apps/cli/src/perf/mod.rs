//! `placewire perf`: the client picks a test, and the listener follows.
//!
//! A test has one control connection and any number of *lanes*, which carry the traffic. The
//! client launches *batches* of messages on the lanes, and a batch counts only once it is known to
//! have arrived. A latency test is the same with one message in flight.

mod arguments;
mod candidates;
mod client;
mod compare;
mod control;
mod listener;
mod memory;
mod meter;
mod outcome;
mod pattern;
mod plan;
mod rdma;
mod report;
mod report_file;
mod runner;
mod session;
mod sizes;
mod stream;
mod sweep;
mod table;
mod threads;
mod traffic;
mod wire;

use std::net::SocketAddr;
use std::time::Duration;

use placewire::Endpoint;

pub use self::arguments::Arguments;
pub use self::client::Client;
pub use self::listener::serve;
use self::outcome::Outcome;
pub use self::plan::{Op, Plan};
pub use self::report::Report;
use self::report_file::ReportFile;
use self::runner::Runner;
use self::threads::{on_each, port_of_thread};
use crate::failure::{Failure, Result};
use crate::output::{note, print_json};
use crate::{listening, options};

const DEFAULT_PORT: u16 = 18515;

pub fn run(arguments: &Arguments) -> Result<()> {
    let (addresses, plans) = (arguments.role.addresses(DEFAULT_PORT)?, arguments.plans()?);
    let address = addresses[0];
    port_of_thread(address, arguments.threads - 1)?;
    if arguments.role.listen.is_some() {
        let endpoint = options::open(runner::builder(&arguments.endpoint, arguments.threads))?;
        return listen(&endpoint, address, arguments.endpoint.timeout);
    }
    if arguments.compare {
        compare::check(&arguments.endpoint)?;
    }
    let file = arguments.report.as_deref().map(ReportFile::create).transpose()?;
    let (runner, mut outcome) = (Runner::new(arguments, addresses), Outcome::default());
    let ran = if arguments.compare {
        compare::run(&runner, plans[0], &mut outcome)
    } else if arguments.swept().is_some() {
        sweep::run(&runner, &plans, &mut outcome)
    } else {
        run_one(&runner, plans[0], &mut outcome)
    };
    outcome.failure = ran.err();
    let written = file.map_or(Ok(()), |file| file.write(&outcome));
    let printed = outcome.json.as_ref().filter(|_| arguments.json).map_or(Ok(()), print_json);
    outcome.into_result().and(printed).and(written)
}

fn run_one(runner: &Runner, plan: Plan, outcome: &mut Outcome) -> Result<()> {
    let endpoint = runner.open(outcome)?;
    let clients = runner.connect(&endpoint, plan)?;
    runner.note_connected(&clients);
    let report = runner.measure(&endpoint, clients, plan, "");
    let lines = report.lines();
    outcome.json = Some(report.to_json());
    outcome.reports.push(report);
    runner.show(outcome, lines)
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
