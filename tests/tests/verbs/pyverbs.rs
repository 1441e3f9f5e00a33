//! rdma-core's own tests, on one host. docs/drop-in.md explains those that do not pass.

use std::collections::BTreeSet;
use std::path::Path;

use lab::{Bridge, Guest, Host, Link, Output};

use crate::rig::*;

const RUN_TESTS: &str = "/usr/bin/python3 tests/run_tests.py -v";

const ONLY_ON_RXE: [&str; 6] = [
    "test_create_uc_qp_ex_no_attr",
    "test_create_uc_qp_ex_with_attr",
    "test_create_uc_qp_no_attr",
    "test_create_uc_qp_with_attr",
    "test_qp_ex_rc_atomic_write",
    "test_query_uc_qp",
];

const ONLY_AS_ROCE: [&str; 3] = [
    "test_mr_rereg_pd",
    "test_post_receive_qp_state_bad_flow",
    "test_rdmacm_async_traffic_external_qp",
];

fn unpack(directory: &Path) {
    let unpack = "cp -r /usr/share/doc/rdma-core/tests . && gunzip tests/*.gz";
    Host::new().command("sh").args(["-ec", unpack]).current_dir(directory).succeed();
}

fn ours(options: &str) -> Output {
    let (_turn, net, prefix) = (alone(), pair(), installed());
    unpack(prefix.path());
    let python = run_with(&net.a, &prefix.path().join("bin/placewire"), options).unprivileged();
    python.words(RUN_TESTS).current_dir(&prefix).output()
}

/// The name of each test with this outcome, which follows whatever the test has printed.
fn with_outcome<'a>(output: &'a Output, outcomes: &[&str]) -> BTreeSet<&'a str> {
    let (mut found, mut name) = (BTreeSet::new(), "");
    for line in output.stderr.lines().take_while(|line| !line.starts_with("=====")) {
        name = line.split_once(" (tests.").map_or(name, |start| start.0);
        if line.rsplit("... ").next().is_some_and(|end| outcomes.contains(&end)) {
            found.insert(name);
        }
    }
    found
}

#[test]
fn as_roce_none_fails_and_all_but_six_that_pass_on_rxe_pass() {
    let net = Bridge::new(Link::default());
    let guest = Guest::boot_with_rxe(&net);
    unpack(guest.share());
    let (rxe, ours) =
        (guest.run(&format!("{RUN_TESTS} --dev rxe0 --gid 1")), ours("--as roce").success());
    let [theirs, passed] = [&rxe, &ours].map(|output| with_outcome(output, &["ok"]));
    println!("{} pass on rxe, and {} here", theirs.len(), passed.len());
    assert!(theirs.len() >= 80, "{rxe}");
    // A newer kernel may learn more, and that is worth hearing of.
    assert!(theirs.difference(&passed).all(|name| ONLY_ON_RXE.contains(name)), "{rxe}\n{ours}");
}

#[test]
fn as_iwarp_only_those_fail_that_expect_infinibands_ways() {
    let output = ours("");
    assert_eq!(with_outcome(&output, &["FAIL", "ERROR"]), ONLY_AS_ROCE.into(), "{output}");
    assert!(with_outcome(&output, &["ok"]).len() >= 85, "{output}");
}
