//! What `srp-load`, `nfs-load` and `request-load` have in common.

use std::fmt;

use placewire::Transport;

use super::placewire::expected;
use super::{json, number_at};
use crate::Result;
use crate::sample::Sample;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// The transport that default settings have to lead to.
pub(super) fn bypass() -> String {
    expected(Transport::Auto)
}

pub(super) fn parse(output: &str, transport: &str) -> Result<Sample> {
    let report = json(output)?;
    if report["transport"] != transport {
        return Err(format!("it reports transport as {}, not {transport:?}", report["transport"]));
    }
    let number = |pointer| number_at(&report, pointer);
    Sample::throughput(number("/gbps")?, number("/messages_per_second")?, number("/seconds")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_a_run_over_another_transport() {
        let output =
            r#"{"transport": "kernel", "gbps": 8, "messages_per_second": 9, "seconds": 1}"#;
        assert_eq!(parse(output, "kernel"), Sample::throughput(8.0, 9.0, 1.0));
        assert!(parse(output, &bypass()).unwrap_err().ends_with(r#""kernel", not "packet""#));
    }
}
