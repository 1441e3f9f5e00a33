//! Short ways to run the program.

pub use lab::assert_one_sentence;
use lab::{Command, Host, Process, placewire};
use serde_json::Value;

pub const OPERATIONS: [&str; 5] = ["write", "read", "send", "atomic", "stream"];

/// Each client's transport with each listener's.
pub const PAIRINGS: [(&str, &str); 4] =
    [("xdp", "packet"), ("packet", "kernel"), ("kernel", "xdp"), ("kernel", "kernel")];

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

/// All that can be seen of a host's interfaces, XDP programs included.
pub fn interfaces(host: &Host) -> String {
    host.ip("-details address show") + &host.ip("-details link show")
}

/// How many bytes have left a node's interface.
pub fn sent_bytes(host: &Host) -> u64 {
    let links: Value = serde_json::from_str(&host.ip("-json -stats link show eth0")).unwrap();
    links[0]["stats64"]["tx"]["bytes"].as_u64().unwrap()
}

/// The value of `key` in each of a list's objects.
pub fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|object| object[key].clone()).collect()
}
