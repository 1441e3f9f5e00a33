//! `placewire perf`.

use lab::{Bridge, Command, Host, Link, TwoLinks};
use placewire::Transport;
use serde_json::json;

use super::memif::Memif;
use super::{json, number_at};
use crate::Result;
use crate::format::size;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};
use crate::sample::Sample;

const METHOD: &str = "**placewire** is `placewire perf` with the CRC on, which `shm` has none of. Its bandwidth counts only \
    the payload that reached the other side. Its latency is half a round trip. The lossy \
    link is a bridge that drops TCP frames at random in both directions, with offloads off. \
    A link with a stated rate is a veth pair shaped by `tc tbf`.";

const SERVER: &str = "192.0.2.2";

/// The transport that a connection has to report, if it was asked to use this one.
pub(super) fn expected(transport: Transport) -> String {
    if transport == Transport::Auto { Transport::Packet } else { transport }.to_string()
}

#[derive(Clone, Copy)]
pub(crate) struct Perf {
    pub transport: Transport,
    /// `Write`, `Read` or `Send`.
    pub operation: &'static str,
    pub size: usize,
    pub connections: u32,
    /// The percentage of frames that a bridge between the ends drops. Not for DPDK.
    pub loss: Option<f64>,
    /// The rate in Mb/s of each of two links between the ends. Only for the kernel's transports.
    pub two_links_at: Option<u32>,
    /// Both ends are on one host, and meet at its own address.
    pub is_local: bool,
}

impl Perf {
    /// Writes over one connection.
    pub fn writes(transport: Transport, size: usize) -> Self {
        Self {
            transport,
            operation: "Write",
            size,
            connections: 1,
            loss: None,
            two_links_at: None,
            is_local: false,
        }
    }

    pub fn latency(self) -> Measurement {
        let name = format!("{}, latency", self.name());
        Measurement::new(name, METHOD, move |rig, seconds| self.run(rig, seconds, true))
    }

    pub fn throughput(self) -> Measurement {
        Measurement::new(self.name(), METHOD, move |rig, seconds| self.run(rig, seconds, false))
    }

    fn name(self) -> String {
        let Self { transport, operation, connections, .. } = self;
        let mut name = format!("placewire {transport}, {} {operation}", size(self.size));
        name.extend((connections > 1).then(|| format!(", {connections} connections")));
        name.extend(self.loss.map(|percent| format!(", {percent}% loss")));
        name.extend(self.two_links_at.map(|mbps| format!(", links of {mbps} Mb/s")));
        name.extend(self.is_local.then_some(", one host"));
        name
    }

    fn run(self, rig: &Rig, seconds: f64, latency: bool) -> Result<Sample> {
        let between = |client: &Host, server: &Host, join: &dyn Fn(Command, &str) -> Command| {
            let hosts = [client, server];
            let perf = format!("perf --transport {}", self.transport);
            let server = join(rig.server(server, &rig.placewire).words(&perf), "server");
            let server = server.args(["--listen", SERVER]).spawn();
            server.wait_for_line("listening on");
            let client = join(rig.client(client, &rig.placewire).words(&perf), "client");
            let client = client.words(&self.test(seconds, latency)).args(&rig.perf_arguments);
            rig.measure(&server, client, |output| {
                if !matches!(self.transport, Transport::Kernel | Transport::Mptcp) && !self.is_local
                {
                    rig::check_bypassed(hosts)?;
                }
                self.parse(output, latency)
            })
        };
        let link = Link::default();
        if self.transport == Transport::Dpdk {
            let memif = Memif::new(rig)?;
            between(&memif.client, &memif.server, &|end, role| {
                let address = if role == "server" { SERVER } else { "192.0.2.1" };
                end.current_dir(&memif.directory)
                    .arg(format!("--dpdk={}", Memif::arguments(role)))
                    .words(&format!("--address {address}/24 --mtu 1500"))
            })
        } else if let Some(percent) = self.loss {
            let bridge = Bridge::new(link.offloads_off());
            rig::set_congestion_control([&bridge.a, &bridge.b], CUBIC);
            bridge.lose_percent(percent);
            let sample = between(&bridge.a, &bridge.b, &|end, _| end)?;
            (bridge.dropped() > 0).then_some(sample).ok_or("the bridge dropped nothing".into())
        } else if let Some(mbps) = self.two_links_at {
            let net = TwoLinks::new(link);
            rig::set_congestion_control([&net.a, &net.b], CUBIC);
            for node in [&net.a, &net.b] {
                node.ip(&format!("route replace 198.51.100.0/24 dev eth1 congctl {CUBIC}"));
            }
            net.shape(mbps);
            net.set_up_mptcp();
            between(&net.a, &net.b, &|end, _| end)
        } else {
            let pair = rig::veth(CUBIC);
            between(if self.is_local { &pair.b } else { &pair.a }, &pair.b, &|end, _| end)
        }
    }

    fn test(self, seconds: f64, latency: bool) -> String {
        let Self { size, connections, .. } = self;
        format!(
            "{SERVER} --json --op {} --size {size} --connections {connections} --seconds {seconds} {}",
            self.operation.to_lowercase(),
            if latency { "--latency" } else { "" }
        )
    }

    fn parse(self, output: &str, latency: bool) -> Result<Sample> {
        let report = json(output)?;
        let is_shared = self.is_local && self.transport == Transport::Auto;
        for (key, wanted) in [
            ("transport", json!(expected(if is_shared { Transport::Shm } else { self.transport }))),
            ("op", json!(self.operation.to_lowercase())),
            ("size", json!(self.size)),
            ("connections", json!(self.connections)),
            ("crc", json!(!is_shared)),
            ("errors", json!(0)),
        ] {
            if report[key] != wanted {
                return Err(format!("it reports {key} as {}, not {wanted}", report[key]));
            }
        }
        let number = |pointer| number_at(&report, pointer);
        if latency {
            Sample::latency(number("/latency_us/p50")?, Some(number("/latency_us/p99")?))
        } else {
            Sample::throughput(
                number("/gbps")?,
                number("/messages_per_second")?,
                number("/seconds")?,
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = r#"{"transport": "xdp", "op": "write", "size": 64, "connections": 1,
        "crc": true, "seconds": 2.0, "gbps": 0.07, "messages_per_second": 140000,
        "latency_us": {"p50": 3.5, "p99": 6.0}, "errors": 0}"#;

    #[test]
    fn reads_latency_and_throughput() {
        let perf = Perf::writes(Transport::Xdp, 64);
        assert_eq!(perf.parse(OUTPUT, true), Sample::latency(3.5, Some(6.0)));
        assert_eq!(perf.parse(OUTPUT, false), Sample::throughput(0.07, 140e3, 2.0));
    }

    #[test]
    fn auto_has_to_end_up_on_a_packet_socket() {
        let over =
            |name| Perf::writes(Transport::Auto, 64).parse(&OUTPUT.replace("xdp", name), true);
        assert!(over("packet").is_ok());
        assert_eq!(
            over("kernel").unwrap_err(),
            r#"it reports transport as "kernel", not "packet""#
        );
    }

    #[test]
    fn refuses_a_run_that_was_not_the_one_asked_for() {
        for (right, wrong, why) in [
            ("xdp", "kernel", r#"it reports transport as "kernel", not "xdp""#),
            ("true", "false", "it reports crc as false, not true"),
            ("s\": 0}", "s\": 3}", "it reports errors as 3, not 0"),
            ("gbps", "mbps", "its output lacks /gbps"),
        ] {
            let output = OUTPUT.replace(right, wrong);
            assert_eq!(Perf::writes(Transport::Xdp, 64).parse(&output, false).unwrap_err(), why);
        }
    }
}
