//! UCX over kernel TCP.

use std::{fmt, fs};

use lab::{Command, INTERFACE};

use super::count_for;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**UCX** is `ucx_perftest -t ucp_put_bw` with `UCX_TLS=tcp`, polling, and \
    offloads on. It is also tried with BBR, and with Nagle's algorithm (`UCX_TCP_NODELAY=n`), which \
    is not its default.";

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

/// Those that are worth a try, whichever of them is this machine's default.
fn congestion_controls() -> Vec<&'static str> {
    let available = fs::read_to_string("/proc/sys/net/ipv4/tcp_available_congestion_control");
    let has_bbr = available.is_ok_and(|names| names.split_whitespace().any(|name| name == "bbr"));
    [CUBIC].into_iter().chain(has_bbr.then_some("bbr")).collect()
}

pub(crate) fn put_throughput(size: usize) -> Measurement {
    let name = format!("UCX, {} put", format::size(size));
    let settings = congestion_controls().into_iter().flat_map(|congestion_control| {
        [false, true].map(|nagle| Setting { congestion_control, nagle })
    });
    Measurement::best_of(name, METHOD, settings, move |rig, seconds, setting| {
        let count = count_for(seconds, size, if setting.nagle { 1.5 } else { 7.0 }, 12.0);
        run(rig, setting, size, count)
    })
}

fn run(rig: &Rig, setting: &Setting, size: usize, count: u64) -> Result<Sample> {
    let pair = rig::veth(setting.congestion_control);
    let over_tcp = |end: Command| {
        let end = end.env("UCX_TLS", "tcp").env("UCX_NET_DEVICES", INTERFACE);
        end.env("UCX_TCP_NODELAY", if setting.nagle { "n" } else { "y" })
    };
    let server = rig::listen(over_tcp(rig.server(&pair.b, "ucx_perftest")), &pair.b, PORT)?;
    let test =
        format!("{} -t ucp_put_bw -s {size} -n {count} -w {} -f -v", pair.b.v4, count / 10 + 1);
    let client = over_tcp(rig.client(&pair.a, "ucx_perftest")).words(&test);
    rig.measure(&server, client, |output| parse(output, size))
}

/// The number under `heading` in the table's last row.
fn column(output: &str, heading: &str) -> Result<f64> {
    // Its warnings go to standard output too, each after a time in brackets.
    let mut rows = output.lines().filter(|line| !line.starts_with('['));
    let column = rows.find_map(|row| row.split(',').position(|cell| cell == heading));
    let number = column.and_then(|at| rows.next_back()?.split(',').nth(at)?.trim().parse().ok());
    number.ok_or(format!("its output lacks {heading}"))
}

fn parse(output: &str, size: usize) -> Result<Sample> {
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
    fn reads_the_rate_of_the_whole_run() {
        assert_eq!(parse(OUTPUT, 1000), Sample::throughput(0.8, 1e5, 0.5));
    }

    #[test]
    fn headings_alone_are_an_error() {
        let why = parse(OUTPUT.lines().next().unwrap(), 64).unwrap_err();
        assert_eq!(why, "its output lacks overall_mr");
    }
}
