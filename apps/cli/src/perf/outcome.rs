//! What a client's run has come to: one test, a sweep or a comparison.

use placewire::Endpoint;
use serde_json::Value;

use super::report::Report;
use crate::failure::{Failure, Result};

#[derive(Default)]
pub struct Outcome {
    pub reports: Vec<Report>,
    /// The result for people.
    pub lines: Vec<String>,
    /// The result as JSON, unless nothing was measured.
    pub json: Option<Value>,
    /// What kept a test from starting.
    pub failure: Option<Failure>,
    /// That of the last test, if it is still open.
    pub endpoint: Option<Endpoint>,
}

impl Outcome {
    pub fn errors(&self) -> u64 {
        self.reports.iter().map(Report::errors).fold(0, u64::saturating_add)
    }

    /// Fails unless each test ran to its end with no error.
    pub fn into_result(self) -> Result<()> {
        let tests = self.reports.into_iter().try_for_each(Report::into_result);
        // Closing would wait out the timeout a second time, for a peer that has failed.
        tests.inspect_err(|_| std::mem::forget(self.endpoint)).and(self.failure.map_or(Ok(()), Err))
    }
}
