//! The latency of kernel TCP, with both ends spinning.

use crate::plan::Measurement;
use crate::rig::{self, CUBIC};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**Spinning kernel TCP** is `sockperf ping-pong --tcp --nonblocked`, with \
    offloads on and Nagle's algorithm off. Neither end ever sleeps. Its latency is half a round trip.";

const PORT: u16 = 11111;

pub(crate) fn latency(size: usize) -> Measurement {
    let name = format!("sockperf, {}, latency", format::size(size));
    Measurement::new(name, METHOD, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let common = format!("--tcp --nonblocked -i {} -p {PORT} -m {size}", pair.b.v4);
        let server = rig.server(&pair.b, "sockperf").arg("server").words(&common);
        let server = rig::listen(server, &pair.b, PORT)?;
        let test = format!("ping-pong {common} -t {}", seconds.ceil());
        rig.measure(&server, rig.client(&pair.a, "sockperf").words(&test), parse)
    })
}

fn parse(output: &str) -> Result<Sample> {
    let percentile = |rank: &str| {
        let prefix = format!("sockperf: ---> percentile {rank} =");
        let value = output.lines().find_map(|line| line.strip_prefix(&prefix)?.trim().parse().ok());
        value.ok_or(format!("its output lacks percentile {rank}"))
    };
    Sample::latency(percentile("50.000")?, Some(percentile("99.000")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_median_and_not_the_mean() {
        let output = "sockperf: Summary: Latency is 328.004 usec\n\
            sockperf: ---> percentile 99.900 = 8007.917\n\
            sockperf: ---> percentile 99.000 = 6014.370\n\
            sockperf: ---> percentile 50.000 =   41.747\n";
        assert_eq!(parse(output), Sample::latency(41.747, Some(6014.37)));
    }

    #[test]
    fn a_run_without_observations_is_an_error() {
        let why = parse("sockperf: No messages were received from the server.\n").unwrap_err();
        assert_eq!(why, "its output lacks percentile 50.000");
    }
}
