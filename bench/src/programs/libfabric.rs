//! libfabric's tcp provider.

use lab::Link;

use super::{cell, count_for};
use crate::plan::Measurement;
use crate::rig::{self, CUBIC};
use crate::sample::Sample;
use crate::{Result, format};

const METHOD: &str = "**libfabric** is `fi_pingpong -p tcp -e msg`, with offloads on. Its latency is \
    half a round trip, and is a mean, since it reports no median.";

const PORT: u16 = 47592;

pub(crate) fn latency(size: usize) -> Measurement {
    let name = format!("libfabric tcp, {}, MTU 1500, latency", format::size(size));
    Measurement::new(name, METHOD, move |rig, seconds| {
        let pair = rig::veth(Link::default(), CUBIC);
        let test = format!("-p tcp -e msg -S {size} -I {}", count_for(seconds, size, 25.0, 8.0));
        let server = rig::listen(rig.server(&pair.b, "fi_pingpong").words(&test), &pair.b, PORT)?;
        let client = rig.client(&pair.a, "fi_pingpong").words(&test).arg(pair.b.v4.to_string());
        rig.measure(server, client, parse)
    })
}

fn parse(output: &str) -> Result<Sample> {
    Sample::latency(cell(output, "usec/xfer", |line| line.split_whitespace().collect())?, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_time_of_one_transfer() {
        let output = "bytes   #sent   #ack     total       time     MB/sec    usec/xfer   Mxfers/sec\n\
                      64      1k      =1k      125k        0.12s      1.11      57.71       0.02\n";
        assert_eq!(parse(output), Sample::latency(57.71, None));
        assert_eq!(parse("").unwrap_err(), "its output lacks usec/xfer");
    }
}
