//! Runs the client's tests, one at a time, each on all the threads.

use std::cell::OnceCell;
use std::net::SocketAddr;

use placewire::{Endpoint, EndpointBuilder, ErrorKind};

use super::arguments::Arguments;
use super::client::Client;
use super::meter;
use super::outcome::Outcome;
use super::plan::Plan;
use super::report::Report;
use super::threads::{on_each, port_of_thread};
use crate::failure::Result;
use crate::options::{self, EndpointOptions};
use crate::output::{note, print};
use crate::progress;
use crate::stop::Stop;
use crate::units::show_size;

/// Each end drives the engine from its own loop, and may have only one core.
pub fn builder(options: &EndpointOptions, threads: usize) -> EndpointBuilder {
    options.builder().background(false).engines(threads)
}

pub struct Runner<'a> {
    pub arguments: &'a Arguments,
    addresses: Vec<SocketAddr>,
    /// Until there is something to report, a signal just ends the process.
    stop: OnceCell<Stop>,
}

impl<'a> Runner<'a> {
    pub fn new(arguments: &'a Arguments, addresses: Vec<SocketAddr>) -> Self {
        Self { arguments, addresses, stop: OnceCell::new() }
    }

    pub fn is_interrupted(&self) -> bool {
        self.stop.get().is_some_and(Stop::is_requested)
    }

    /// A client for each thread. From here on, a signal only ends the test early.
    pub fn connect(&self, endpoint: &Endpoint, plan: Plan) -> Result<Vec<Client>> {
        let (addresses, threads) = (&self.addresses, self.arguments.threads);
        let timeout = self.arguments.endpoint.timeout;
        let clients = on_each(endpoint, (0..threads).collect(), |engine, thread| {
            let addresses = addresses.iter().map(|&address| port_of_thread(address, thread));
            Client::connect(engine, &addresses.collect::<Result<Vec<_>>>()?, plan, timeout).map_err(
                |mut failure| {
                    if thread > 0 && failure.kind == Some(ErrorKind::Refused) {
                        failure.cause += &format!(" (give the listener --threads {threads} too)");
                    }
                    failure
                },
            )
        });
        let clients = clients.into_iter().collect::<Result<_>>()?;
        if self.stop.get().is_none() {
            let _ = self.stop.set(Stop::on_signals()?);
        }
        Ok(clients)
    }

    /// `place` ends the title of the progress line.
    pub fn measure(
        &self,
        endpoint: &Endpoint,
        mut clients: Vec<Client>,
        plan: Plan,
        place: &str,
    ) -> Report {
        let (stop, seconds) =
            (self.stop.get().cloned().unwrap_or_default(), self.arguments.seconds);
        let meters = Vec::from_iter(clients.iter().map(|client| client.meter.clone()));
        let transport = clients[0].info().transport.transport();
        let work = || {
            // The rates add up only if all start together.
            on_each(endpoint, clients.iter_mut().collect(), |_, it| it.warm_up(seconds, &stop));
            let reports = on_each(endpoint, clients, |_, client| client.measure(seconds, &stop));
            reports.into_iter().reduce(Report::beside).expect("there is a thread")
        };
        if self.arguments.json || !progress::has_audience() {
            return work();
        }
        let title = format!("{} over {transport}{place}", show_size(plan.size));
        progress::during(title, || meter::status(&meters, &plan, seconds), work)
    }

    /// Adds lines to the result, and prints them at once unless JSON was asked for.
    pub fn show(&self, outcome: &mut Outcome, lines: Vec<String>) -> Result<()> {
        outcome.lines.extend(lines.iter().cloned());
        if self.arguments.json { Ok(()) } else { lines.iter().try_for_each(print) }
    }

    /// Opens the endpoint that the user's options describe. The outcome keeps it open.
    pub fn open(&self, outcome: &mut Outcome) -> Result<Endpoint> {
        let endpoint = options::open(builder(&self.arguments.endpoint, self.arguments.threads))?;
        Ok(outcome.endpoint.insert(endpoint).clone())
    }

    pub fn note_connected(&self, clients: &[Client]) {
        let info = clients[0].info();
        note(format_args!("connected to {} over {}", info.remote, info.transport));
    }
}
