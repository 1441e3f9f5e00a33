//! Under default settings nothing is lost, nothing is let in, and no host is disturbed.
//!
//! `LAB_FULL=1` makes each way to die run 200 times. The tests that are marked as ignored need the
//! guest's kernel, and one test runs them there.

#[path = "../common/mod.rs"]
mod common;

mod acks;
mod deaths;
mod hosts;
mod listeners;
mod paths;
mod ports;
mod waiting;

#[test]
fn the_ignored_tests_pass_in_the_guest() {
    assert!(lab::Guest::run_own_tests(&[], "--ignored --nocapture --test-threads 1") > 0);
}
