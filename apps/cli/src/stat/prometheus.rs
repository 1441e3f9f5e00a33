//! Answers in the text format of Prometheus, which wants all series of a metric together.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Write};

use serde_json::Value;

use super::answer::{Answer, list};
use super::metrics::{METRICS, Metric, Scope};
use crate::output::drives_terminal;

/// What the series of one endpoint may take of memory: room for 20,000 connections.
const MAX_OF_ENDPOINT: usize = 16 << 20;
const MAX_OF_ALL: usize = 64 << 20;

/// What a series takes beyond the text of its labels.
const SERIES_OVERHEAD: usize = 96;

/// By the metric's name and the labels. Objects with the same labels add up, so no series repeats.
type Series = BTreeMap<&'static str, BTreeMap<String, u64>>;

#[derive(Default)]
pub struct Exposition {
    series: Series,
    memory: usize,
    /// How many endpoints each process has shown.
    endpoints: HashMap<String, usize>,
}

/// The series of one endpoint.
struct Collector {
    /// The labels that all of them have.
    common: String,
    series: Series,
    memory: usize,
    limit: usize,
}

impl Exposition {
    /// False if there is no room for the answer, which is then left out whole.
    pub fn add(&mut self, answer: &Answer) -> bool {
        let (pid, program) = (label(&answer.endpoint["pid"]), label(&answer.endpoint["program"]));
        let number = self.endpoints.entry(pid.clone()).and_modify(|it| *it += 1).or_insert(0);
        let common = format!("pid=\"{pid}\",program=\"{program}\",endpoint=\"{number}\"");
        let limit = MAX_OF_ENDPOINT.min(MAX_OF_ALL - self.memory);
        let mut collector = Collector { common, series: Series::new(), memory: 0, limit };
        if collector.take_answer(answer).is_none() {
            return false;
        }
        self.memory += collector.memory;
        for (name, series) in collector.series {
            self.series.entry(name).or_default().extend(series);
        }
        true
    }

    /// `left_out` is how many endpoints could not be shown.
    pub fn write(&self, left_out: usize) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let help = "Endpoints that did not answer, or could not be shown.";
        write_head(&mut out, "endpoints_left_out", help)?;
        writeln!(out, "placewire_endpoints_left_out {left_out}")?;
        for Metric { name, help, .. } in METRICS.iter().flat_map(|(_, metrics)| *metrics) {
            let Some(series) = self.series.get(name) else { continue };
            write_head(&mut out, name, help)?;
            for (labels, value) in series {
                writeln!(out, "placewire_{name}{{{labels}}} {value}")?;
            }
        }
        out.flush()
    }
}

impl Collector {
    /// `None` at the limit.
    fn take_answer(&mut self, answer: &Answer) -> Option<()> {
        let (endpoint, gateway) = (&answer.endpoint, &answer.endpoint["nfs"]);
        for (scope, objects) in [
            (Scope::Endpoint, std::slice::from_ref(endpoint)),
            (Scope::Listener, list(endpoint, "listeners")),
            (Scope::Disk, list(&endpoint["srp"], "disks")),
            (Scope::Gateway, std::slice::from_ref(gateway)),
            (Scope::GatewayClient, list(gateway, "clients")),
        ] {
            objects.iter().try_for_each(|object| self.take(scope, object))?;
        }
        answer.connections().try_for_each(|connection| {
            self.take(Scope::ConnectionKind, &connection)?;
            self.take(Scope::Connection, &connection)
        })
    }

    fn take(&mut self, scope: Scope, object: &Value) -> Option<()> {
        let mut labels = self.common.clone();
        for (name, key) in scope.labels() {
            labels += &format!(",{name}=\"{}\"", label(&object[key]));
        }
        for metric in METRICS.iter().filter(|it| it.0 == scope).flat_map(|it| it.1) {
            let Some(value) = metric.key.map_or(Some(1), |key| number(&object[key])) else {
                continue;
            };
            let sum =
                self.series.entry(metric.name).or_default().entry(labels.clone()).or_insert_with(
                    || {
                        self.memory += labels.len() + SERIES_OVERHEAD;
                        0
                    },
                );
            *sum = sum.saturating_add(value);
        }
        (self.memory <= self.limit).then_some(())
    }
}

fn write_head(out: &mut impl Write, name: &str, help: &str) -> io::Result<()> {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(out, "# HELP placewire_{name} {help}\n# TYPE placewire_{name} {kind}")
}

fn number(value: &Value) -> Option<u64> {
    match value {
        Value::Bool(flag) => Some((*flag).into()),
        Value::Array(items) => Some(items.len() as u64),
        _ => value.as_u64(),
    }
}

/// The format has three escapes. Any other control is spelt out, as in the text for people.
fn label(value: &Value) -> String {
    let Some(text) = value.as_str() else {
        return value.as_u64().map_or(String::new(), |number| number.to_string());
    };
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\\' | '"' | '\n' => escaped.extend(character.escape_default()),
            _ if drives_terminal(character) => {
                escaped += &format!("\\{}", character.escape_default())
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
