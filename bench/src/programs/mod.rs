//! One module for each program: how to run it at its best, and how to read its output.

pub(crate) mod iperf3;
pub(crate) mod load;
mod memif;
pub(crate) mod mpi;
pub(crate) mod nfs;
pub(crate) mod placewire;
pub(crate) mod raw;
pub(crate) mod requests;
pub(crate) mod sockperf;
pub(crate) mod srp;
pub(crate) mod ucx;
pub(crate) mod verbs;

use serde_json::Value;

use crate::Result;

/// How many messages fill about `seconds`, for a program that takes a count and not a time.
fn count_for(seconds: f64, size: usize, microseconds_each: f64, gbps: f64) -> u64 {
    let each = microseconds_each * 1e-6 + size as f64 * 8.0 / (gbps * 1e9);
    (seconds / each).ceil() as u64
}

fn json(output: &str) -> Result<Value> {
    serde_json::from_str(output).map_err(|e| format!("its output is not JSON: {e}"))
}

fn number_at(report: &Value, pointer: &str) -> Result<f64> {
    report.pointer(pointer).and_then(Value::as_f64).ok_or(format!("its output lacks {pointer}"))
}
