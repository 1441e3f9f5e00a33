//! Starting programs under `placewire run`, and reading what they report.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lab::{Command, Host, Link, Output, Pair, Process, placewire, wait_until};

/// Most of these programs spin, so two of them fill a small machine.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn pair() -> Pair {
    Pair::new(Link::default())
}

/// `placewire run` with a report, ready for the program and its arguments.
pub fn run(host: &Host, transport: &str) -> Command {
    run_with(host, &placewire(), &format!("--transport {transport}"))
}

pub fn run_with(host: &Host, program: &Path, options: &str) -> Command {
    // Under sudo the build's directory is another user's, and `run` puts no links there.
    let cache = std::env::temp_dir().join("placewire-tests");
    let command = host.command(program).env("XDG_CACHE_HOME", cache);
    // perftest times the CPU at each size, which takes minutes on a busy machine.
    let command = command.timeout(Duration::from_secs(600));
    command.words("run --report --timeout 30").words(options).arg("--")
}

pub fn over_xdp(host: &Host, words: &str) -> Command {
    run(host, "xdp").words(words)
}

/// Waits until `server` listens on a TCP port, as every iWARP listener does too.
#[track_caller]
pub fn wait_for_port(host: &Host, server: &Process, port: u16) {
    wait_until("the listener", || {
        assert!(server.is_running(), "the server ended: {}{}", server.stdout(), server.stderr());
        !host.sh(&format!("ss -Hltn sport = :{port}")).is_empty()
    });
}

/// Runs a server on `b` and its client on `a`, over XDP. Both have to succeed.
#[track_caller]
pub fn converse(net: &Pair, port: u16, server: &str, client: &str) -> [Output; 2] {
    let server = over_xdp(&net.b, server).spawn();
    wait_for_port(&net.b, &server, port);
    finish(server, over_xdp(&net.a, client))
}

#[track_caller]
pub fn finish(server: Process, client: Command) -> [Output; 2] {
    let client = client.output();
    assert!(client.code == 0, "{client}\nthe server: {}{}", server.stdout(), server.stderr());
    [server.wait().success(), client]
}

/// The bytes that each reporting process has sent and received on `transport`.
pub fn reports(output: &Output, transport: &str) -> Vec<(u64, u64)> {
    let number = |line: &str, key: &str| {
        let value = line.split_whitespace().find_map(|word| word.strip_prefix(key));
        value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {key} in {line}"))
    };
    let lines =
        output.stderr.lines().filter(|line| line.contains(&format!("transport={transport} ")));
    lines.map(|line| (number(line, "bytes_sent="), number(line, "bytes_received="))).collect()
}

/// Checks that at least `bytes` went through us, in the two directions together.
#[track_caller]
pub fn assert_moved(output: &Output, transport: &str, bytes: u64) {
    let moved: u64 =
        reports(output, transport).iter().map(|(sent, received)| sent + received).sum();
    assert!(moved >= bytes.max(1), "{moved} of {bytes} bytes went over {transport}: {output}");
    assert!(!output.stderr.contains("moved nothing"), "{output}");
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/verbs/programs").join(name)
}

/// Builds one of our C programs against the system's own libraries, once.
pub fn compile(compiler: &str, name: &str, libraries: &str) -> PathBuf {
    static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let variant = if libraries.contains("-fsanitize") { "sanitized" } else { compiler };
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(variant).join(name);
    std::fs::create_dir_all(program.parent().expect("a directory")).expect("a directory");
    if !built.contains(&program) {
        let files =
            [source(&format!("{name}.c")).into_os_string(), "-o".into(), program.clone().into()];
        let command = Host::new().command(compiler).words("-Wall -Wextra -Werror -pthread");
        command.args(files.iter().map(OsStr::new)).words(libraries).succeed();
        built.push(program.clone());
    }
    program
}

/// A copy of the program in bin/ and of its library in lib/, which any user can reach.
pub fn installed() -> tempfile::TempDir {
    let prefix = tempfile::tempdir().expect("a temporary directory");
    let script = r#"chmod 755 "$0"; install -D "$1" "$0/bin/placewire"; install -Dt "$0/lib/placewire" "$2""#;
    let files = [prefix.path().into(), placewire(), lab::built("libplacewire_verbs.so")];
    Host::new().command("sh").args(["-ec", script]).args(files).succeed();
    prefix
}

#[track_caller]
pub fn assert_has_row(table: &str, size: &str) {
    let has_row = table.lines().any(|line| line.split_whitespace().next() == Some(size));
    assert!(has_row, "no result for {size} bytes: {table}");
}
