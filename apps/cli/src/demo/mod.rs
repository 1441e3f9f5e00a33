//! `placewire demo`: perf's client and listener in one process, with every byte checked.

mod hosts;

use std::thread;

use placewire::{Endpoint, Listener};
use serde_json::json;

use self::hosts::Host;
use crate::failure::Result;
use crate::output::{note, print, print_json};
use crate::perf::{self, Client, Op, Plan, Report};
use crate::stop::Stop;
use crate::timing::{DEMO_TEST, DEMO_TIMEOUT};

const OPERATIONS: [(Op, &str); 4] = [
    (Op::Write, "RDMA Write"),
    (Op::Read, "RDMA Read"),
    (Op::Send, "Send"),
    (Op::Atomic, "Atomic"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let [near, far] = match Host::pair() {
        Ok(hosts) => {
            note("Two network namespaces on a veth pair, which vanish when this program ends.");
            hosts
        }
        Err(cause) => {
            note(format_args!("Running over loopback, because {cause}."));
            [Host::LOOPBACK; 2]
        }
    };
    let open = || Endpoint::builder().background(false).open();
    let (server, listener) = far.run(|| {
        let server = open()?;
        let listener = server.listen((far.address, 0).into())?;
        Ok((server, listener))
    })?;
    note(format_args!(
        "iWARP from {} to {} over {}",
        near.address,
        far.address,
        listener.transport()
    ));
    let stop = Stop::default();
    let reports = thread::scope(|scope| {
        scope.spawn(|| {
            let served = far.run(|| perf::serve(&server, &listener, DEMO_TIMEOUT, &stop, |_| {}));
            served.unwrap_or_else(note);
        });
        let reports = near.run(|| measure_all(&open()?, &listener, !arguments.json));
        stop.request();
        reports
    })?;
    let (transport, errors) = (reports[0].transport(), reports.iter().map(Report::errors).sum());
    if arguments.json {
        let tests: Vec<_> = reports.iter().map(Report::to_json).collect();
        print_json(&json!({"transport": transport.to_string(), "errors": errors, "tests": tests}))?;
    } else {
        print_summary(errors, reports[0].has_crc())?;
    }
    reports.into_iter().try_for_each(Report::into_result)
}

fn measure_all(endpoint: &Endpoint, listener: &Listener, show: bool) -> Result<Vec<Report>> {
    let row = |[name, latency, rate, bandwidth]: [&str; 4]| {
        let line = format_args!("{name:10}{latency:>15}{rate:>19}{bandwidth:>19}");
        if show { print(line) } else { Ok(()) }
    };
    let measure = |op, latency, size| -> Result<Report> {
        let plan = Plan { verify: true, ..Plan::new(op, latency, Some(size), 1) };
        let client = Client::connect(endpoint, &[listener.address()], plan, DEMO_TIMEOUT)?;
        Ok(client.measure(DEMO_TEST, &Stop::default()))
    };
    note("");
    row(["", "64 B latency", "64 B messages", "64 KiB bandwidth"])?;
    let mut reports = Vec::new();
    for (op, name) in OPERATIONS {
        let (latency, rate) = (measure(op, true, 64)?, measure(op, false, 64)?);
        let bulk = (op != Op::Atomic).then(|| measure(op, false, 64 << 10)).transpose()?;
        row([
            name,
            &format!("{:.1} µs", latency.latency(0.5)),
            &format!("{:.2} million/s", rate.messages_per_second() / 1e6),
            &bulk.as_ref().map_or("-".into(), |bulk| format!("{:.1} Gb/s", bulk.gbps())),
        ])?;
        reports.extend([latency, rate].into_iter().chain(bulk));
        if reports.iter().any(|report| report.errors() > 0) {
            break;
        }
    }
    Ok(reports)
}

fn print_summary(errors: u64, has_crc: bool) -> Result<()> {
    print("")?;
    let checks = if has_crc { "The CRC was on and every" } else { "Every" };
    print(format_args!("{errors} errors. {checks} byte was checked, within these times."))?;
    print("Latency is the median: one way for Write and Send, there and back for the others.")?;
    print("An atomic has 8 bytes. Each end spins, so these figures need two idle cores.")?;
    print("")?;
    print(
        "Between two hosts: `placewire perf --listen ADDR` on one, `placewire perf ADDR` on the other.",
    )
}
