//! Kernel TCP in bulk.

use super::{count_for, json, number_at};
use crate::plan::Measurement;
use crate::rig::{self, CUBIC};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**iperf3** runs one stream of kernel TCP with the link's offloads on, and its \
    receiver's figure counts. Targets are set against its ordinary writes of 1 MiB. With `--zerocopy` \
    it sends from the page cache by `sendfile`. A message is one write, which the kernel may merge \
    with others.";

const PORT: u16 = 5201;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writes {
    Ordinary,
    ZeroCopy,
}

pub(crate) fn throughput(size: usize, writes: Writes) -> Measurement {
    let flag = (writes == Writes::ZeroCopy).then_some("--zerocopy");
    let mut name = format!("iperf3, {} writes", format::size(size));
    name.extend(flag.map(|flag| format!(", {flag}")));
    Measurement::new(name, METHOD, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let server = rig.server(&pair.b, "iperf3").words(&format!("-s -i 0 -B {}", pair.b.v4));
        let server = rig::listen(server, &pair.b, PORT)?;
        // It counts time in whole seconds.
        let length = if seconds < 0.25 {
            format!("--blockcount {}", count_for(seconds, size, 1.0, 16.0))
        } else {
            format!("--time {}", seconds.round().max(1.0))
        };
        let test = format!("-c {} -i 0 --json --length {size} {length}", pair.b.v4);
        let client = rig.client(&pair.a, "iperf3").words(&test).args(flag);
        rig.measure(&server, client, |output| parse(output, size))
    })
}

fn parse(output: &str, size: usize) -> Result<Sample> {
    let report = json(output)?;
    if let Some(error) = report["error"].as_str() {
        return Err(error.into());
    }
    let used = &report["end"]["sender_tcp_congestion"];
    if used != CUBIC {
        return Err(format!("its congestion control was {used}, not {CUBIC}"));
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
        assert_eq!(parse(OUTPUT, 1000), Sample::throughput(8.0, 1e6, 1.5));
    }

    #[test]
    fn a_setting_that_did_not_take_is_an_error() {
        assert!(parse(&OUTPUT.replace(CUBIC, "bbr"), 1000).unwrap_err().contains("not cubic"));
    }

    #[test]
    fn passes_on_its_own_error() {
        let output = r#"{"end": {}, "error": "unable to connect"}"#;
        assert_eq!(parse(output, 1000).unwrap_err(), "unable to connect");
    }
}
