//! Shared memory between two ends on one host. The conformance suite runs over it too.

#[path = "../common/mod.rs"]
mod common;

mod choice;
mod lifetime;
mod trust;
mod waiting;
