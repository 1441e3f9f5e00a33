//! What one run of one program measured.

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Bandwidth,
    MessageRate,
    Latency,
    TailLatency,
    CpuPerByte,
    WallTime,
    Memory,
}

impl Metric {
    pub const ALL: [Self; 7] = [
        Self::Bandwidth,
        Self::MessageRate,
        Self::Latency,
        Self::TailLatency,
        Self::CpuPerByte,
        Self::WallTime,
        Self::Memory,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Bandwidth => "gbps",
            Self::MessageRate => "million_messages_per_second",
            Self::Latency => "latency_us",
            Self::TailLatency => "latency_p99_us",
            Self::CpuPerByte => "cpu_ns_per_byte",
            Self::WallTime => "wall_seconds",
            Self::Memory => "resident_mib",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "Gb/s",
            Self::MessageRate => "million/s",
            Self::Latency | Self::TailLatency => "µs",
            Self::CpuPerByte => "ns/B",
            Self::WallTime => "s",
            Self::Memory => "MiB",
        }
    }
}

/// Every value in it is finite and above zero.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sample {
    values: Vec<(Metric, f64)>,
    /// How long the data flowed, in a test of throughput.
    seconds: Option<f64>,
}

impl Sample {
    pub fn throughput(gbps: f64, messages_per_second: f64, seconds: f64) -> Result<Self> {
        let values = [(Metric::Bandwidth, gbps), (Metric::MessageRate, messages_per_second / 1e6)];
        Self::checked(values.into(), Some(seconds))
    }

    pub fn latency(typical_us: f64, p99_us: Option<f64>) -> Result<Self> {
        let tail = p99_us.map(|p99| (Metric::TailLatency, p99));
        Self::checked([(Metric::Latency, typical_us)].into_iter().chain(tail).collect(), None)
    }

    pub fn job(seconds: f64, resident_mib: f64) -> Result<Self> {
        Self::checked(vec![(Metric::WallTime, seconds), (Metric::Memory, resident_mib)], None)
    }

    fn checked(values: Vec<(Metric, f64)>, seconds: Option<f64>) -> Result<Self> {
        match values.iter().find(|(_, value)| !(value.is_finite() && *value > 0.0)) {
            Some((metric, value)) => Err(format!("it measured {value} {}", metric.unit())),
            None => Ok(Self { values, seconds }),
        }
    }

    /// Adds the CPU time, given how many cores were busy in a run of so many seconds.
    pub fn charge(mut self, busy_cores: impl FnOnce(f64) -> Option<f64>) -> Self {
        let cores = self.seconds.and_then(busy_cores).filter(|&cores| cores > 0.0);
        if let (Some(cores), Some(gbps)) = (cores, self.get(Metric::Bandwidth)) {
            self.values.push((Metric::CpuPerByte, cores * 8.0 / gbps));
        }
        self
    }

    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.values.iter().find(|(known, _)| *known == metric).map(|&(_, value)| value)
    }

    /// The figure that the run was for.
    pub fn headline(&self) -> (Metric, f64) {
        self.values[0]
    }

    /// Higher is better.
    pub fn score(&self) -> f64 {
        match self.headline() {
            (Metric::Latency | Metric::WallTime, time) => -time,
            (_, rate) => rate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_busy_cores_at_a_gigabyte_a_second_cost_two_nanoseconds_a_byte() {
        let sample = Sample::throughput(8.0, 1e3, 1.0).unwrap().charge(|_| Some(2.0));
        assert_eq!(sample.get(Metric::CpuPerByte), Some(2.0));
    }

    #[test]
    fn a_run_that_measured_nothing_is_an_error() {
        assert_eq!(Sample::throughput(0.0, 0.0, 1.0).unwrap_err(), "it measured 0 Gb/s");
        assert_eq!(Sample::latency(1.0, Some(f64::NAN)).unwrap_err(), "it measured NaN µs");
    }

    #[test]
    fn lower_latency_is_better() {
        let score = |latency| Sample::latency(latency, None).unwrap().score();
        assert!(score(2.0) > score(3.0));
    }
}
