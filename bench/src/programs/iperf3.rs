//! Kernel TCP in bulk.

use std::fmt;

use lab::Link;

use super::{count_for, json, number_at};
use crate::plan::Measurement;
use crate::rig::{self, Rig};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**iperf3** runs one stream of kernel TCP, with and without `--zerocopy`, and \
    its receiver's figure counts. A message is one `write`, which the kernel may merge with others.";

const PORT: u16 = 5201;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offloads {
    On,
    Off,
}

struct Setting {
    congestion_control: &'static str,
    zero_copy: bool,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.congestion_control, if self.zero_copy { ", zero-copy" } else { "" })
    }
}

pub(crate) fn throughput(size: usize, mtu: u32, offloads: Offloads) -> Measurement {
    let link = Link::default().mtu(mtu);
    let (link, state, rough_gbps) = match offloads {
        Offloads::On => (link, "on", 16.0),
        Offloads::Off => (link.offloads_off(), "off", 6.0),
    };
    let name = format!("iperf3, {} writes, MTU {mtu}, offloads {state}", format::size(size));
    let settings = rig::congestion_controls().into_iter().flat_map(|congestion_control| {
        [false, true].map(|zero_copy| Setting { congestion_control, zero_copy })
    });
    let run = move |rig: &Rig, seconds: f64, setting: &Setting| {
        let pair = rig::veth(link, setting.congestion_control);
        let server = rig.server(&pair.b, "iperf3").words(&format!("-s -i 0 -B {}", pair.b.v4));
        let server = rig::listen(server, &pair.b, PORT)?;
        // It counts time in whole seconds.
        let length = if seconds < 0.5 {
            format!("--blockcount {}", count_for(seconds, size, 1.0, rough_gbps))
        } else {
            format!("--time {}", seconds.round())
        };
        let test = format!("-c {} -i 0 --json --length {size} {length}", pair.b.v4);
        let client = rig.client(&pair.a, "iperf3").words(&test);
        let client = client.args(setting.zero_copy.then_some("--zerocopy"));
        rig.measure(server, client, |output| parse(output, size, setting.congestion_control))
    };
    Measurement::best_of(name, METHOD, settings, run)
}

fn parse(output: &str, size: usize, congestion_control: &str) -> Result<Sample> {
    let report = json(output)?;
    if let Some(error) = report["error"].as_str() {
        return Err(error.into());
    }
    let used = &report["end"]["sender_tcp_congestion"];
    if used != congestion_control {
        return Err(format!("its congestion control was {used}, not {congestion_control}"));
    }
    let bits = number_at(&report, "/end/sum_received/bits_per_second")?;
    let seconds = number_at(&report, "/end/sum_received/seconds")?;
    Sample::throughput(bits / 1e9, bits / 8.0 / size as f64, seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTPUT: &str = r#"{"end": {"sum_sent": {"seconds": 1, "bits_per_second": 9e9},
        "sum_received": {"seconds": 1.5, "bits_per_second": 8e9}, "sender_tcp_congestion": "cubic"}}"#;

    #[test]
    fn counts_what_arrived() {
        assert_eq!(parse(OUTPUT, 1000, "cubic"), Sample::throughput(8.0, 1e6, 1.5));
    }

    #[test]
    fn a_setting_that_did_not_take_is_an_error() {
        assert!(parse(OUTPUT, 1000, "bbr").unwrap_err().contains("not bbr"));
    }

    #[test]
    fn passes_on_its_own_error() {
        let output = r#"{"end": {}, "error": "unable to connect"}"#;
        assert_eq!(parse(output, 1000, "cubic").unwrap_err(), "unable to connect");
    }
}
