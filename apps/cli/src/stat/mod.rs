//! `placewire stat`: the endpoints of running processes, what they serve, and their connections.

mod answer;
mod metrics;
mod prometheus;
mod text;

use std::io::{self, BufWriter, Write};
use std::iter;

use placewire_sys::inspect;

use self::answer::Answer;
use self::prometheus::Exposition;
use crate::failure::{Failure, Result};
use crate::output::{failure, json_text, note};
use crate::timing::STAT_TIMEOUT;
use crate::units;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show only these processes, and fail if one of them cannot be shown [default: all]
    #[arg(value_name = "PID")]
    #[arg(value_parser = |text: &str| units::count(text, 1..=i32::MAX as usize).map(|id| id as u32))]
    pids: Vec<u32>,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,

    /// Print the result as metrics, in the text format of Prometheus
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (mut missing, mut problems) = (arguments.pids.clone(), Vec::new());
    let (mut shown, mut exposition, mut too_large) = (0, Exposition::default(), Vec::new());
    let answers = inspect::ask(&arguments.pids, STAT_TIMEOUT).filter_map(|reply| {
        let pid = reply.pid;
        missing.retain(|wanted| *wanted != pid);
        Answer::parse(reply).map_err(|why| problems.push(format!("process {pid} {why}"))).ok()
    });
    let mut answers = answers.inspect(|_| shown += 1);
    if arguments.json {
        write_json(answers).map_err(failure)?;
    } else if arguments.prometheus {
        let left_out = answers.filter(|answer| !exposition.add(answer));
        too_large.extend(left_out.map(|answer| answer.endpoint["pid"].to_string()));
    } else {
        answers.try_for_each(|answer| text::show_endpoint(&answer))?;
    }
    problems.extend(
        too_large.iter().map(|pid| format!("process {pid} has too many metrics to be shown")),
    );
    problems.extend(missing.iter().map(|pid| format!("process {pid} has no endpoint to be seen")));
    if arguments.prometheus {
        exposition.write(problems.len()).map_err(failure)?;
    } else if !arguments.json && shown == 0 && problems.is_empty() {
        note("no process has a placewire endpoint");
    }
    problems.iter().for_each(|problem| note(format_args!("placewire: {problem}")));
    if problems.is_empty() || arguments.pids.is_empty() { Ok(()) } else { Err(Failure::new("")) }
}

fn write_json(answers: impl Iterator<Item = Answer>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let commas = || iter::once("").chain(iter::repeat(","));
    out.write_all(b"{\"endpoints\":[")?;
    for (answer, comma) in answers.zip(commas()) {
        let mut unclosed = json_text(&answer.endpoint);
        unclosed.pop();
        write!(out, "{comma}{unclosed},\"connections\":[")?;
        for (connection, comma) in answer.connections().zip(commas()) {
            write!(out, "{comma}{}", json_text(&connection))?;
        }
        out.write_all(b"]}")?;
    }
    out.write_all(b"]}\n")?;
    out.flush()
}
