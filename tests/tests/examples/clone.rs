//! What a newcomer does with a fresh clone, command by command.

use std::fs;

use lab::{Host, Signal};
use tempfile::TempDir;

use crate::reader::{README, Reader, Step, TUTORIAL, blocks};

const INSTALLING: &str = include_str!("../../../docs/install.md");
const LAST_RELEASE: &str = "09ca23f";

/// A reader in a clone of `HEAD`. Builds are barely optimised, which only saves time.
fn in_a_clone() -> (Reader, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path().display();
    let profile = format!(
        "export MAKEFLAGS= PREFIX='{here}/prefix' CARGO_INSTALL_ROOT='{here}/cargo' URL='file://{here}/placewire'
        export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_OPT_LEVEL=0
        export CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 CARGO_PROFILE_RELEASE_DEBUG=0; unset CARGO_TARGET_DIR"
    );
    let mut reader = Reader::new(folder.path(), profile);
    let checkout = env!("CARGO_MANIFEST_DIR").strip_suffix("/tests").unwrap();
    build(&reader, &format!("git -c 'safe.directory=*' clone -q '{checkout}' placewire"));
    reader.directory.push("placewire");
    (reader, folder)
}

fn build(reader: &Reader, script: &str) {
    reader.shell(&Host::current(), script).succeed();
}

#[track_caller]
fn assert_transfers(reader: &Reader, program: &str) {
    let command = |host, words| reader.shell(host, &format!("cd /; exec {program} ping {words}"));
    let server = command(&reader.net.b, "--listen 192.0.2.2").spawn();
    server.wait_for_line("listening on");
    let output = command(&reader.net.a, "192.0.2.2 --size 60000").succeed();
    assert!(
        output.stdout.contains("5 pings came back intact") && output.stderr.contains("over packet"),
        "{output}"
    );
    server.stop(Signal::TERM);
}

#[test]
#[ignore = "make test-manual"]
fn the_tutorial_works_and_so_do_the_last_releases_examples() {
    let (mut reader, _folder) = in_a_clone();
    reader.follow(TUTORIAL, |line| {
        if line.starts_with("cargo run") { Step::Run(line.into()) } else { Step::Build }
    });

    let old = format!(
        "git -C ../placewire show {LAST_RELEASE}:stack/examples/$name.rs >src/bin/$name.rs"
    );
    build(
        &reader,
        &format!(
            "for name in hello copy key-value; do {old}; done; cargo add indicatif@0.18; cargo build"
        ),
    );
    let (a, b) = (&reader.net.a, &reader.net.b);
    let run = |host, line| reader.shell(host, &format!("PATH=target/debug:$PATH; {line}"));
    assert_eq!(run(a, "hello").succeed().stdout, "hello, world\n");
    let servers = ["copy serve 192.0.2.2 Cargo.lock", "key-value serve 192.0.2.2:7000"]
        .map(|it| run(b, it).spawn());
    servers.iter().for_each(|server| drop(server.wait_for_line("listening on")));
    run(a, "copy fetch 192.0.2.2 copied; cmp copied Cargo.lock").succeed();
    let stored = run(a, "key-value put 192.0.2.2:7000 key value; key-value get 192.0.2.2:7000 key")
        .succeed();
    assert_eq!(stored.stdout, "value\n");
}

#[test]
#[ignore = "make test-manual"]
fn each_way_to_install_gives_a_program_that_works_elsewhere() {
    let (mut reader, folder) = in_a_clone();
    let ran = reader.follow(README, |line| match line.split_whitespace().nth(1) {
        Some("demo" | "install") => Step::Build,
        _ => Step::Elsewhere,
    });
    assert_eq!(ran, 2);
    let lines = blocks(INSTALLING).into_iter().flat_map(|block| block.text.lines());
    let cargo_install = lines.into_iter().find(|line| line.starts_with("cargo install")).unwrap();
    build(&reader, "make deb; dpkg-deb -x target/release/placewire_*.deb ../deb");
    build(&reader, &format!("export CARGO_TARGET_DIR=$PWD/target; cd /; {cargo_install}"));

    fs::remove_dir_all(&reader.directory).unwrap();
    reader.directory = folder.path().into();
    for place in ["prefix", "deb/usr", "cargo"] {
        assert_transfers(&reader, &format!("'{}'/{place}/bin/placewire", folder.path().display()));
    }
}
