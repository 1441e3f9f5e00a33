//! Short ways to run the program.

use std::time::{Duration, Instant};

use lab::{Command, Host, Output, Process, placewire};
use serde_json::Value;

pub const OPERATIONS: [&str; 5] = ["write", "read", "send", "atomic", "stream"];

/// Each client's transport with each listener's.
pub const PAIRINGS: [(&str, &str); 4] =
    [("xdp", "xdp"), ("xdp", "kernel"), ("kernel", "xdp"), ("kernel", "kernel")];

pub fn program(host: &Host, words: &str) -> Command {
    host.command(placewire()).words(words)
}

/// Starts a listener, and waits until it is ready.
#[track_caller]
pub fn ready(listener: Command) -> Process {
    let listener = listener.spawn();
    listener.wait_for_line("listening on");
    listener
}

#[track_caller]
pub fn listen(host: &Host, words: &str) -> Process {
    ready(program(host, words))
}

/// A short `perf --verify`.
pub fn perf(host: &Host, words: &str) -> Command {
    program(host, "perf --verify --json --seconds 0.1").words(words)
}

/// Runs a client that has to move data without an error, and returns its report.
#[track_caller]
pub fn passes(client: Command) -> Value {
    let output = client.succeed();
    let report = output.json();
    assert!(report["errors"] == 0 && report["messages"].as_u64() > Some(0), "{output}");
    report
}

/// Checks that the program failed with `status` and said only one line, which has `cause`.
#[track_caller]
pub fn assert_one_sentence(output: &Output, status: i32, cause: &str) {
    let is_one_line = output.stdout.is_empty() && output.stderr.lines().count() == 1;
    assert!(output.code == status && is_one_line && output.stderr.contains(cause), "{output}");
}

/// The share of a core that a process uses over the next two seconds.
pub fn cpu_share(process: &Process) -> f64 {
    let used = || -> u64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let nanoseconds = threads.map(|thread| {
            let times = std::fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
            times.split(' ').next().unwrap().parse::<u64>().unwrap()
        });
        nanoseconds.sum()
    };
    let (before, start) = (used(), Instant::now());
    assert!(before > 0, "the kernel keeps no scheduler statistics");
    std::thread::sleep(Duration::from_secs(2));
    (used() - before) as f64 / start.elapsed().as_nanos() as f64
}

/// All that can be seen of a host's interfaces, XDP programs included.
pub fn interfaces(host: &Host) -> String {
    host.ip("-details address show") + &host.ip("-details link show")
}

/// How many bytes have left a node's interface.
pub fn sent_bytes(host: &Host) -> u64 {
    let links: Value = serde_json::from_str(&host.ip("-json -stats link show eth0")).unwrap();
    links[0]["stats64"]["tx"]["bytes"].as_u64().unwrap()
}
