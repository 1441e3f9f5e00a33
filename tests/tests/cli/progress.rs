//! The line that `perf` draws while it runs.

use lab::{Command, Host, placewire, wait_until};

use crate::rig::*;

/// `script` gives the command a terminal, and copies all that appears there to its own output.
fn on_a_terminal(host: &Host, words: &str) -> Command {
    let line = format!("'{}' perf 127.0.0.1 {words}", placewire().display());
    let script = host.command("script").env("TERM", "xterm").env("SHELL", "/bin/sh");
    script.args(["-qefc", &line, "/dev/null"])
}

#[test]
fn it_shows_the_rate_on_a_terminal_and_is_gone_before_the_result() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen 127.0.0.1");
    let shown = on_a_terminal(&host, "--seconds 0.01 --sizes 1k,2k").succeed().stdout;
    assert!(shown.contains("2 KiB over shm (2 of 2): warming up"), "{shown:?}");
    // What follows the last erasure of each line is what stays on the screen.
    let screen = String::from_iter(shown.lines().flat_map(|line| line.rsplit("\x1b[2K").next()));
    assert!(screen.contains("write bandwidth") && !screen.contains('%'), "{shown:?}");

    let client = on_a_terminal(&host, "--seconds 1000").spawn();
    wait_until("a rate", || client.stdout().contains(" Gb/s, "));
}

#[test]
fn it_stays_out_of_json_pipes_and_files() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen 127.0.0.1");
    for words in ["--json", "| cat", "2>/dev/null"] {
        let shown = on_a_terminal(&host, &format!("--seconds 0.01 {words}")).succeed().stdout;
        assert!(shown.contains("errors") && !shown.contains(['\x1b', '%']), "{shown:?}");
    }
    let output = program(&host, "perf 127.0.0.1 --seconds 0.01").env("TERM", "xterm").succeed();
    assert_eq!(output.stderr.lines().count(), 1, "{output}");
}
