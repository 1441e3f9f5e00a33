//! A host name with several addresses, of which only the last has a listener.

use std::ffi::OsStr;
use std::fs;

use lab::{Command, Host, Link, Pair, assert_one_sentence, built, placewire};
use tempfile::TempDir;

/// One has no route, and one refuses. Each command has mounts of its own.
fn with_names(host: &Host, folder: &TempDir, program: impl AsRef<OsStr>) -> Command {
    let hosts =
        "198.51.100.1 far\n192.0.2.2 far\n2001:db8::2 far\n127.0.0.1 localhost\n::1 localhost\n";
    fs::write(folder.path().join("hosts"), hosts).unwrap();
    fs::write(folder.path().join("host.conf"), "multi on\n").unwrap();
    let script = r#"mount --bind hosts /etc/hosts; RESOLV_HOST_CONF=$PWD/host.conf exec "$@""#;
    host.command("unshare")
        .args(["--mount", "sh", "-ec", script, "sh"])
        .arg(program)
        .current_dir(folder)
}

#[test]
fn the_programs_try_every_address() {
    let (net, folder) = (Pair::new(Link::default()), tempfile::tempdir().unwrap());
    let client = |words: &str| with_names(&net.a, &folder, placewire()).words(words).output();
    let failed = client("ping far");
    for address in ["198.51.100.1", "192.0.2.2", "2001:db8::2"] {
        assert_one_sentence(&failed, 1, address);
    }
    for (command, options) in [("ping", "--count 1"), ("perf", "--seconds 0.1")] {
        let listener =
            net.b.command(placewire()).args([command, "--listen", "2001:db8::2"]).spawn();
        listener.wait_for_line("listening on");
        let output = client(&format!("{command} far {options}")).success();
        assert!(output.stderr.contains("connected to [2001:db8::2]"), "{output}");
    }
}

#[test]
fn a_connection_tries_every_address() {
    let (host, folder) = (Host::new(), tempfile::tempdir().unwrap());
    let server = host.command(built("examples/board-server")).arg("[::1]:7175").spawn();
    server.wait_for_line("listening on");
    let client =
        with_names(&host, &folder, built("examples/board-client")).words("localhost:7175 hello");
    assert_eq!(client.succeed().stdout, "\"hello\"\n");
}
