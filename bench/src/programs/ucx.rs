//! UCX over kernel TCP.

use std::fmt;

use lab::{Command, INTERFACE, Link};

use super::{cell, count_for};
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**UCX** is `ucx_perftest` (`ucp_put_lat`, `tag_lat` and `ucp_put_bw`) with \
    `UCX_TLS=tcp`, polling, and offloads on. For throughput it is also tried with Nagle's algorithm \
    (`UCX_TCP_NODELAY=n`), which is not its default. Its latency is half a round trip.";

const PORT: u16 = 13337;

struct Setting {
    congestion_control: &'static str,
    nagle: bool,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.congestion_control, if self.nagle { ", Nagle" } else { "" })
    }
}

pub(crate) fn put_latency(size: usize) -> Measurement {
    latency("put", "ucp_put_lat", size)
}

pub(crate) fn tagged_latency(size: usize) -> Measurement {
    latency("tagged send", "tag_lat", size)
}

fn latency(operation: &str, test: &'static str, size: usize) -> Measurement {
    let name = format!("UCX, {} {operation}, MTU 1500, latency", format::size(size));
    Measurement::new(name, METHOD, move |rig, seconds| {
        let setting = Setting { congestion_control: CUBIC, nagle: false };
        run(rig, &setting, (test, size, count_for(seconds, size, 40.0, 5.0)), parse_latency)
    })
}

pub(crate) fn put_throughput(size: usize) -> Measurement {
    let name = format!("UCX, {} put, MTU 1500", format::size(size));
    let settings = rig::congestion_controls().into_iter().flat_map(|congestion_control| {
        [false, true].map(|nagle| Setting { congestion_control, nagle })
    });
    Measurement::best_of(name, METHOD, settings, move |rig, seconds, setting| {
        let count = count_for(seconds, size, if setting.nagle { 1.5 } else { 7.0 }, 12.0);
        run(rig, setting, ("ucp_put_bw", size, count), |output| parse_throughput(output, size))
    })
}

fn run(
    rig: &Rig,
    setting: &Setting,
    (test, size, count): (&str, usize, u64),
    parse: impl FnOnce(&str) -> Result<Sample>,
) -> Result<Sample> {
    let pair = rig::veth(Link::default(), setting.congestion_control);
    let over_tcp = |end: Command| {
        let end = end.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", INTERFACE);
        end.env("UCX_TCP_NODELAY", if setting.nagle { "n" } else { "y" })
    };
    let server = rig::listen(over_tcp(rig.server(&pair.b, "ucx_perftest")), &pair.b, PORT)?;
    let test = format!("{} -t {test} -s {size} -n {count} -w {} -f -v", pair.b.v4, count / 10 + 1);
    rig.measure(server, over_tcp(rig.client(&pair.a, "ucx_perftest")).words(&test), parse)
}

fn column(output: &str, heading: &str) -> Result<f64> {
    // Its warnings go to standard output too, each after a time in brackets.
    let table = Vec::from_iter(output.lines().filter(|line| !line.starts_with('['))).join("\n");
    cell(&table, heading, |line| line.split(',').collect())
}

fn parse_latency(output: &str) -> Result<Sample> {
    Sample::latency(column(output, "50.0_percentile_lat")?, None)
}

fn parse_throughput(output: &str, size: usize) -> Result<Sample> {
    let rate = column(output, "overall_mr")?;
    Sample::throughput(rate * size as f64 * 8.0 / 1e9, rate, column(output, "iterations")? / rate)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = "\
        iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n\
        50000,22.773,5.0,10.0,190.73,95.37,200000,100000\n\
        [1700000000.1] [host:1:0] UCX  WARN  a remark\n";

    #[test]
    fn reads_the_median_and_the_whole_run() {
        assert_eq!(parse_latency(OUTPUT), Sample::latency(22.773, None));
        assert_eq!(parse_throughput(OUTPUT, 1000), Sample::throughput(0.8, 1e5, 0.5));
    }

    #[test]
    fn headings_alone_are_an_error() {
        let why = parse_throughput(OUTPUT.lines().next().unwrap(), 64).unwrap_err();
        assert_eq!(why, "its output lacks overall_mr");
    }
}
