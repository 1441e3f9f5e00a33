//! The programs in stack/examples, between two hosts.

use std::fs;

use lab::{Command, Host, Link, Pair, Process, Signal, built};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

fn example(host: &Host, name: &str) -> Command {
    host.command(built(&format!("examples/{name}")))
}

#[track_caller]
fn serve_over_packet(server: Command) -> Process {
    let server = server.spawn();
    assert!(server.wait_for_line("listening on").contains("over packet"), "{server}");
    server
}

#[test]
fn hello_needs_no_privilege_and_is_the_manuals_program() {
    assert_eq!(example(&Host::new(), "hello").unprivileged().succeed().stdout, "hello, world\n");
    let (_, code) = include_str!("../../../stack/examples/hello.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../docs/queue-pairs.md").contains(code));
}

#[test]
fn copy_copies_files_of_any_length() {
    let (net, folder) = (Pair::new(Link::default()), tempfile::tempdir().unwrap());
    let copy = |host, words| example(host, "copy").words(words).current_dir(&folder);
    for len in [0, 1, 1 << 20, (20 << 20) + 3] {
        let mut bytes = vec![0; len];
        ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut bytes);
        fs::write(folder.path().join("original"), &bytes).unwrap();
        let server = serve_over_packet(copy(&net.b, "serve 192.0.2.2 original"));
        copy(&net.a, "fetch 192.0.2.2 copy").succeed();
        server.wait().success();
        assert!(fs::read(folder.path().join("copy")).unwrap() == bytes, "{len} bytes");
    }
    let unserved = copy(&net.a, "fetch 192.0.2.2 original").output();
    assert!(unserved.code == 1 && unserved.stderr.contains("refused"), "{unserved}");
    assert_ne!(fs::metadata(folder.path().join("original")).unwrap().len(), 0);
}

/// Linux tells such a user that every page is in memory.
#[test]
fn copy_serves_a_file_of_another_user() {
    let (host, folder) = (Host::new(), tempfile::tempdir().unwrap());
    let served = std::path::Path::new("/usr/bin/bash");
    let server = example(&host, "copy").words("serve ::1").arg(served).unprivileged().spawn();
    server.wait_for_line("listening on");
    example(&host, "copy").words("fetch ::1 copy").current_dir(&folder).succeed();
    server.wait().success();
    assert!(fs::read(folder.path().join("copy")).unwrap() == fs::read(served).unwrap());
}

#[test]
fn copy_shows_its_progress_on_a_terminal() {
    let (host, folder) = (Host::new(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("original"), vec![1; 3 << 20]).unwrap();
    let server = example(&host, "copy").words("serve ::1 original").current_dir(&folder).spawn();
    server.wait_for_line("listening on");
    let terminal = host.command("script").args(["-qec", r#""$COPY" fetch ::1 copy"#, "/dev/null"]);
    let terminal = terminal.env("COPY", built("examples/copy")).env("TERM", "xterm");
    let output = terminal.current_dir(&folder).succeed();
    assert!(output.stdout.contains("3.00 MiB/3.00 MiB"), "{output}");
}

#[test]
fn the_store_keeps_what_clients_put_in_one_bucket_at_once() {
    let net = Pair::new(Link::default());
    let server = serve_over_packet(example(&net.b, "key-value").words("serve 192.0.2.2"));
    let client = |verb| example(&net.a, "key-value").args([verb, "192.0.2.2"]);
    // "Aa" and "BB" have the same hash, and so have all of these.
    let keys = (0..8).map(|n| [1, 2, 4].map(|bit| if n & bit == 0 { "Aa" } else { "BB" }).concat());
    let keys: Vec<_> = keys.collect();
    let put = |key: &String| client("put").args([key, &format!("value of {key}")]).spawn();
    for put in keys.iter().map(put).collect::<Vec<_>>() {
        put.wait().success();
    }
    for key in &keys {
        assert_eq!(client("get").arg(key).succeed().stdout, format!("value of {key}\n"));
    }
    client("put").args([&keys[0], ""]).succeed();
    assert_eq!(client("get").arg(&keys[0]).succeed().stdout, "\n");
    let missing = client("get").arg("C#AaAa").output();
    assert!(missing.code == 1 && missing.stderr.contains("no such key"), "{missing}");
    server.stop(Signal::TERM);
}
