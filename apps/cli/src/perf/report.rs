//! The result of a test, for people and as JSON.

use std::time::Duration;

use hdrhistogram::Histogram;
use placewire::{ConnectionInfo, InterfaceReport, PathInfo, Transport};
use serde_json::{Value, json};

use super::plan::{Op, Plan};
use crate::failure::{Failure, Result};
use crate::units::show_size;

/// What one phase of a test has moved.
pub struct Totals {
    pub messages: u64,
    pub elapsed: Duration,
    /// In nanoseconds. Empty unless the test is of latency.
    pub round_trips: Histogram<u64>,
}

impl Totals {
    pub(super) fn new() -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        let round_trips = Histogram::new_with_max(HOUR, 3).expect("the bounds are valid");
        Self { messages: 0, elapsed: Duration::ZERO, round_trips }
    }
}

pub struct Report {
    pub(super) plan: Plan,
    /// How many ran the plan side by side.
    pub(super) threads: usize,
    pub(super) info: ConnectionInfo,
    pub(super) link_gbps: Option<f64>,
    pub(super) totals: Totals,
    pub(super) wrong_bytes: u64,
    /// How much work failed, and why the test ended early.
    pub(super) failures: u64,
    pub(super) failure: Option<Failure>,
}

/// The interface that has this end's address, if the peer is on another host.
pub fn interface_of(info: &ConnectionInfo) -> Option<InterfaceReport> {
    let interfaces = placewire::survey().ok().filter(|all| !is_on_this_host(info, all))?;
    interfaces.into_iter().find(|it| it.addresses.contains(&info.local.ip()))
}

pub fn is_on_this_host(info: &ConnectionInfo, interfaces: &[InterfaceReport]) -> bool {
    let peer = info.remote.ip();
    peer.is_loopback() || interfaces.iter().any(|it| it.addresses.contains(&peer))
}

/// The speed of that interface. With several paths, no one link is the limit.
pub fn link_gbps(info: &ConnectionInfo) -> Option<f64> {
    crate::info::link_gbps(&interface_of(info).filter(|_| info.paths.len() <= 1)?)
}

fn path_to_json(path: &PathInfo) -> Value {
    let local = path.local.map(|local| local.to_string());
    json!({"local": local, "remote": path.remote.to_string(), "up": path.is_up})
}

impl Report {
    /// The sum of two tests that ran at once.
    pub(super) fn beside(mut self, other: Self) -> Self {
        self.threads += other.threads;
        self.totals.messages += other.totals.messages;
        self.totals.elapsed = self.totals.elapsed.max(other.totals.elapsed);
        self.totals.round_trips += other.totals.round_trips;
        self.wrong_bytes = self.wrong_bytes.saturating_add(other.wrong_bytes);
        self.failures += other.failures;
        Self { failure: self.failure.or(other.failure), ..self }
    }

    pub fn transport(&self) -> Transport {
        self.info.transport.transport()
    }

    pub fn errors(&self) -> u64 {
        self.wrong_bytes.saturating_add(self.failures)
    }

    pub fn messages_per_second(&self) -> f64 {
        let Totals { messages, elapsed, .. } = self.totals;
        if messages == 0 { 0.0 } else { messages as f64 / elapsed.as_secs_f64() }
    }

    pub fn gbps(&self) -> f64 {
        self.messages_per_second() * self.plan.size as f64 * 8e-9
    }

    /// In microseconds: the whole of a Read or an atomic, and half of a ping-pong.
    pub fn latency(&self, quantile: f64) -> f64 {
        let nanoseconds = self.totals.round_trips.value_at_quantile(quantile) as f64;
        nanoseconds / if self.plan.op.has_response() { 1000.0 } else { 2000.0 }
    }

    /// Plain TCP has no CRC, whatever the control connection uses.
    pub fn has_crc(&self) -> bool {
        self.info.crc && self.plan.op != Op::Stream
    }

    pub fn to_json(&self) -> Value {
        let Plan { op, size, depth, connections, verify, .. } = self.plan;
        let mut object = json!({
            "transport": self.transport().to_string(),
            "op": op.name(),
            "size": size,
            "depth": depth,
            "connections": connections,
            "threads": self.threads,
            "crc": self.has_crc(),
            "verify": verify,
            "seconds": self.totals.elapsed.as_secs_f64(),
            "messages": self.totals.messages,
            "gbps": self.gbps(),
            "messages_per_second": self.messages_per_second(),
            "errors": self.errors(),
        });
        if self.plan.latency {
            object["latency_us"] = json!({"p50": self.latency(0.5), "p99": self.latency(0.99)});
        }
        if let Some(link) = self.link_gbps {
            (object["link_gbps"], object["link_share"]) =
                (link.into(), (self.gbps() / link).into());
        }
        if !self.info.paths.is_empty() {
            object["paths"] = self.info.paths.iter().map(path_to_json).collect();
        }
        object
    }

    pub fn lines(&self) -> Vec<String> {
        let Plan { op, size, depth, connections, verify, .. } = self.plan;
        let share = self.link_gbps.map_or(String::new(), |link| {
            format!(", {:.1}% of the link's {link} Gb/s", self.gbps() / link * 100.0)
        });
        let threads = if self.threads > 1 {
            format!(" on each of {} threads", self.threads)
        } else {
            String::new()
        };
        let mut lines = vec![
            format!(
                "{} over {}: size {}, depth {depth}, {connections} connection{}{threads}, CRC {}",
                op.name(),
                self.transport(),
                show_size(size),
                if connections == 1 { "" } else { "s" },
                if self.has_crc() { "on" } else { "off" },
            ),
            format!(
                "  messages   {:.0} a second, {} in {:.2} s",
                self.messages_per_second(),
                self.totals.messages,
                self.totals.elapsed.as_secs_f64()
            ),
        ];
        if self.plan.latency {
            lines.push(format!(
                "  latency    median {:.2} µs, 99th percentile {:.2} µs ({})",
                self.latency(0.5),
                self.latency(0.99),
                if op.has_response() { "the whole operation" } else { "half a round trip" }
            ));
        } else {
            lines.push(format!("  bandwidth  {:.3} Gb/s{share}", self.gbps()));
        }
        lines.extend(self.info.paths.iter().map(|path| format!("  path       {path}")));
        let checked = if verify { ", with every byte checked" } else { "" };
        lines.push(format!("  errors     {}{checked}", self.errors()));
        lines
    }

    /// What was measured, but for the size and the transport.
    pub fn title(&self) -> String {
        let Plan { op, latency, connections, verify, .. } = self.plan;
        let mut title = format!("{} {}", op.name(), if latency { "latency" } else { "bandwidth" });
        if latency {
            title +=
                if op.has_response() { " (the whole operation)" } else { " (half a round trip)" };
        }
        title += &format!(", {connections} connection{}", if connections == 1 { "" } else { "s" });
        if self.threads > 1 {
            title += &format!(" on each of {} threads", self.threads);
        }
        title + if verify { ", with every byte checked" } else { "" }
    }

    /// Fails unless the test ran to its end with no error.
    pub fn into_result(self) -> Result<()> {
        match (self.failure, self.wrong_bytes) {
            (Some(failure), _) => Err(failure),
            (None, 0) => Ok(()),
            (None, 1) => Err(Failure::new("1 byte arrived wrong")),
            (None, count) => Err(Failure::new(format_args!("{count} bytes arrived wrong"))),
        }
    }
}
