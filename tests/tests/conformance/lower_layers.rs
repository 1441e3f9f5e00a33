//! This suite's tests that do not concern MPA or TCP, run again over the other lower layers.

use lab::{Guest, Host, PATIENCE};

use crate::index::bodies_of;
use crate::rig::LOWER_LAYER;

const MODULES: &str =
    "closing extensions limits messages ordering protection queues terminates two_ends";

/// A test with one of these scripts MPA or TCP, or makes a network for a transport of its choice.
/// tests/tests/sctp and tests/tests/shm have the counterparts.
const SIGNS_OF_MPA: [&str; 6] =
    ["Startup", "peer_listener", "rig.connect(", "rig.dial(", "Transport::", "Rig::on("];

/// The arguments that run them, and their number.
fn tests_that_do_not_concern_mpa() -> (String, usize) {
    let mut tests = Vec::new();
    for module in MODULES.split(' ') {
        let mut bodies = bodies_of(module);
        bodies.retain(|(_, body)| !SIGNS_OF_MPA.iter().any(|sign| body.contains(sign)));
        tests.extend(bodies.iter().map(|(name, _)| format!("{module}::{name}")));
    }
    assert!(tests.len() > 100, "there are only {tests:#?}");
    (format!("--test-threads 3 --exact {}", tests.join(" ")), tests.len())
}

#[test]
fn the_tests_that_do_not_concern_mpa_pass_over_sctp() {
    let (arguments, count) = tests_that_do_not_concern_mpa();
    assert_eq!(Guest::run_own_tests(&[(LOWER_LAYER, "sctp")], &arguments), count);
}

#[test]
fn the_tests_that_do_not_concern_mpa_pass_over_shm() {
    let (arguments, count) = tests_that_do_not_concern_mpa();
    let suite = Host::new().command(std::env::current_exe().unwrap()).env(LOWER_LAYER, "shm");
    let output = suite.words(&arguments).timeout(10 * PATIENCE).succeed();
    assert!(output.stdout.contains(&format!(" {count} passed")), "{output}");
}
