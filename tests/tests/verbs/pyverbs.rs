//! rdma-core's own tests, on one host. docs/verbs.md explains those that do not pass.

use lab::Host;

use crate::rig::*;

const PASSES: usize = 46;
const FAILURES: [&str; 2] = ["test_mr_rereg_addr", "test_mr_rereg_pd"];

#[test]
fn rdma_cores_tests_give_the_documented_results() {
    let (_turn, host) = (alone(), Host::new());
    let directory = tempfile::tempdir().expect("a temporary directory");
    let unpack = "cp -r /usr/share/doc/rdma-core/tests . && gunzip tests/*.gz";
    host.command("sh").args(["-ec", unpack]).current_dir(&directory).succeed();
    let python = run(&host, "kernel").words("/usr/bin/python3 tests/run_tests.py -v");
    let output = python.current_dir(&directory).output();

    let lines = || output.stderr.lines();
    let failure = |line: &'_ str| {
        let rest = line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: "))?;
        rest.split(' ').next().map(str::to_owned)
    };
    assert_eq!(Vec::from_iter(lines().filter_map(failure)), FAILURES, "{output}");
    let passes = lines().filter(|line| *line == "ok" || line.ends_with("... ok")).count();
    // More pass on a machine that has huge pages.
    assert!(passes >= PASSES, "{passes} passed: {output}");
    assert_moved(&output, "kernel", 500_000);
}
