//! `placewire stat`: the endpoints of running processes, and their connections.

use std::io::{self, BufWriter, Write};
use std::iter;

use placewire_sys::inspect::{self, AskError, Reply};
use serde_json::{Map, Value};

use crate::failure::{Failure, Result};
use crate::output::{failure, note, print};
use crate::timing::STAT_TIMEOUT;
use crate::units;

/// Room for 5,000 listeners, which share the first line.
const MAX_LINE: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show only these processes, and fail if one of them cannot be shown [default: all]
    #[arg(value_name = "PID")]
    #[arg(value_parser = |text: &str| units::count(text, 1..=i32::MAX as usize).map(|id| id as u32))]
    pids: Vec<u32>,

    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// A process's answer. Any user can send one, and parsed JSON can take 90 times the memory of its
/// text, so only one answer is held, and its connections are parsed one at a time.
struct Answer {
    endpoint: Value,
    lines: String,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (mut missing, mut problems) = (arguments.pids.clone(), Vec::new());
    let mut shown = 0;
    let answers = inspect::ask(&arguments.pids, STAT_TIMEOUT).filter_map(|reply| {
        let pid = reply.pid;
        missing.retain(|wanted| *wanted != pid);
        Answer::parse(reply).map_err(|why| problems.push(format!("process {pid} {why}"))).ok()
    });
    let mut answers = answers.inspect(|_| shown += 1);
    if arguments.json {
        write_json(answers).map_err(failure)?;
    } else {
        answers.try_for_each(|answer| show_endpoint(&answer))?;
    }
    problems.extend(missing.iter().map(|pid| format!("process {pid} has no endpoint to be seen")));
    if !arguments.json && shown == 0 && problems.is_empty() {
        note("no process has a placewire endpoint");
    }
    problems.iter().for_each(|problem| note(format_args!("placewire: {problem}")));
    if problems.is_empty() || arguments.pids.is_empty() { Ok(()) } else { Err(Failure::new("")) }
}

fn object(line: &str) -> Result<Map<String, Value>, AskError> {
    let line = Some(line).filter(|line| line.len() <= MAX_LINE);
    line.and_then(|line| serde_json::from_str(line).ok()).ok_or(AskError::Garbled)
}

impl Answer {
    /// Who answered is taken from the kernel, and not from the answer.
    fn parse(reply: Reply) -> Result<Self, AskError> {
        let lines = reply.description?;
        lines.lines().skip(1).try_for_each(|line| object(line).map(drop))?;
        let mut endpoint = object(lines.lines().next().unwrap_or_default())?;
        endpoint.remove("connections");
        let mut endpoint = Value::Object(endpoint);
        let name = std::fs::read(format!("/proc/{}/comm", reply.pid)).unwrap_or_default();
        endpoint["program"] = String::from_utf8_lossy(&name).trim_end_matches('\n').into();
        (endpoint["pid"], endpoint["uid"]) = (reply.pid.into(), reply.user.into());
        Ok(Self { endpoint, lines })
    }

    fn connections(&self) -> impl Iterator<Item = Value> {
        self.lines.lines().skip(1).flat_map(object).map(Value::Object)
    }
}

fn write_json(answers: impl Iterator<Item = Answer>) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let commas = || iter::once("").chain(iter::repeat(","));
    out.write_all(b"{\"endpoints\":[")?;
    for (answer, comma) in answers.zip(commas()) {
        let mut unclosed = answer.endpoint.to_string();
        unclosed.pop();
        write!(out, "{comma}{unclosed},\"connections\":[")?;
        for (connection, comma) in answer.connections().zip(commas()) {
            write!(out, "{comma}{connection}")?;
        }
        out.write_all(b"]}")?;
    }
    out.write_all(b"]}\n")?;
    out.flush()
}

fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn transport(object: &Value) -> String {
    format!("{} ({})", text(object, "transport"), text(object, "reason"))
}

fn show_endpoint(answer: &Answer) -> Result<()> {
    let it = &answer.endpoint;
    print(format_args!("{}[{}], user {}", text(it, "program"), it["pid"], it["uid"]))?;
    for listener in list(it, "listeners") {
        let address = text(listener, "address");
        print(format_args!("  listening on {address} over {}", transport(listener)))?;
    }
    answer.connections().try_for_each(|connection| show_connection(&connection))?;
    if it["frames_sent"] != 0 || it["frames_received"] != 0 || it["frames_dropped"] != 0 {
        print(format_args!(
            "  frames: {} sent, {} of them again; {} received, {} dropped, {} with a bad checksum",
            it["frames_sent"],
            it["retransmissions"],
            it["frames_received"],
            it["frames_dropped"],
            it["bad_checksums"]
        ))?;
    }
    it["last_error"].as_str().map_or(Ok(()), |error| print(format_args!("  last error: {error}")))
}

fn show_connection(it: &Value) -> Result<()> {
    let [local, remote, state] = ["local", "remote", "state"].map(|key| text(it, key));
    print(format_args!("  {local} with {remote}, {state}, over {}", transport(it)))?;
    if let Some(negotiated) = it.get("negotiated") {
        let on = |key: &str| if negotiated[key] == true { "on" } else { "off" };
        print(format_args!(
            "    revision {}, CRC {}, markers out {} and in {}, peer-to-peer {}, IRD {}, ORD {}",
            negotiated["mpa_revision"],
            on("crc"),
            on("sends_markers"),
            on("receives_markers"),
            on("peer_to_peer"),
            negotiated["ird"],
            negotiated["ord"]
        ))?;
    }
    let bytes = it.get("bytes_sent").map_or(String::new(), |sent| {
        format!("bytes sent {sent}, bytes received {}, ", it["bytes_received"])
    });
    print(format_args!("    {bytes}retransmissions {}", it["retransmissions"]))?;
    for path in list(it, "paths") {
        let from = path["local"].as_str().map_or(String::new(), |local| format!("{local} "));
        let state = if path["up"] == true { "up" } else { "down" };
        print(format_args!("    path {from}to {}, {state}", text(path, "remote")))?;
    }
    it["error"].as_str().map_or(Ok(()), |error| print(format_args!("    error: {error}")))
}
