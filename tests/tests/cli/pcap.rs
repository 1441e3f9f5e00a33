//! `--pcap`, as tshark reads it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use lab::{Host, Link, Pair, Pcap, Signal};

use crate::rig::*;

const PINGS: usize = 3;
/// Enough for each Write and Read Response to take several segments and system calls.
const SIZE: usize = 65_535;

/// Every FPDU of the pings has to be there, with a good CRC unless the two ends have agreed on none.
#[track_caller]
fn assert_holds_the_pings(file: &Path) {
    let tree = Pcap::open(file).tshark(&["-V", "-o", "tcp.check_checksum:TRUE"]);
    for fault in ["Malformed", "Bad CRC", "incorrect", "Expert Info (Error", "not captured"] {
        assert!(!tree.contains(fault), "tshark says {fault:?} of {}", file.display());
    }
    for once in ["Request frame header", "Reply frame header"] {
        assert_eq!(tree.matches(once).count(), 1, "{once} in {}", file.display());
    }
    let has_crc = tree.contains("CRC flag: True");
    let with_crc = if has_crc { tree.matches("= OpCode: ").count() } else { 0 };
    assert_eq!(tree.matches("Good CRC32").count(), with_crc);
    let lengths = tree.lines().filter_map(|line| line.strip_prefix("Data (")?.split(' ').next());
    let payload: usize = lengths.map(|len| len.parse::<usize>().unwrap()).sum();
    assert_eq!(payload, PINGS * (2 * SIZE + 4 * 16), "in {}", file.display());
}

#[test]
fn each_end_of_each_transport_records_iwarp() {
    for (transport, address) in
        [("xdp", "192.0.2.2"), ("kernel", "2001:db8::2"), ("mptcp", "192.0.2.2")]
    {
        let (net, directory) = (Pair::new(Link::default()), tempfile::tempdir().unwrap());
        let [near, far] = ["near", "far"].map(|name| directory.path().join(name));
        let ping =
            |host, words: &str| program(host, &format!("ping {words} --transport {transport}"));
        let server =
            ready(ping(&net.b, &format!("--listen {address}")).env("PLACEWIRE_PCAP", &far));
        ping(&net.a, &format!("{address} --count {PINGS} --size {SIZE}"))
            .arg("--pcap")
            .arg(&near)
            .succeed();
        // Nothing may wait for the process to end in good order.
        server.wait_for_line(&format!("after {PINGS} pings"));
        server.stop(Signal::KILL);
        [&near, &far].into_iter().for_each(|file| assert_holds_the_pings(file));
        assert_eq!(fs::metadata(near).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn each_end_of_shared_memory_records_it_as_iwarp_over_tcp() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let ping = |words: &str| program(&host, &format!("ping {words}")).current_dir(&directory);
    let server = ready(ping("--listen 127.0.0.1 --transport shm --pcap far"));
    ping(&format!("127.0.0.1 --count {PINGS} --size {SIZE} --pcap near")).succeed();
    server.wait_for_line(&format!("after {PINGS} pings"));
    server.stop(Signal::KILL);
    ["near", "far"].into_iter().for_each(|end| assert_holds_the_pings(&directory.path().join(end)));
}

#[test]
fn a_dpdk_port_is_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let ping = |words: &str, role: &str| {
        let socket = directory.path().join("link");
        let port = format!("net_memif0,role={role},socket={},socket-abstract=no", socket.display());
        let command = program(&Host::new(), &format!("ping {words}")).current_dir(&directory);
        command.arg(format!("--dpdk=--no-huge -m 128 --no-pci '--vdev={port}'"))
    };
    let _server = ready(ping("--listen 192.0.2.2 --address 192.0.2.2/24", "server"));
    let test =
        format!("192.0.2.2 --address 192.0.2.1/24 --count {PINGS} --size {SIZE} --pcap near");
    ping(&test, "client").succeed();
    assert_holds_the_pings(&directory.path().join("near"));
}

#[test]
fn it_replaces_only_a_capture_that_is_not_in_use() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let ping = |words: &str| program(&host, &format!("ping {words}")).current_dir(&directory);
    let _server = ready(ping("--listen 127.0.0.1 --pcap busy"));
    for _ in 0..2 {
        ping(&format!("127.0.0.1 --count {PINGS} --size {SIZE} --pcap twice")).succeed();
    }
    assert_holds_the_pings(&directory.path().join("twice"));

    fs::write(directory.path().join("thesis"), "my work").unwrap();
    for (words, status, cause) in [
        ("--pcap thesis", 2, "is not a capture"),
        ("--pcap busy", 1, "another process is using it"),
        ("--pcap nowhere/file", 1, "cannot record to nowhere/file: No such file"),
        ("--pcap /dev/full", 1, "No space left"),
        ("--pcap new --transport sctp", 2, "tcpdump"),
    ] {
        assert_one_sentence(&ping(&format!("127.0.0.1 {words}")).output(), status, cause);
    }
    assert_eq!(fs::read_to_string(directory.path().join("thesis")).unwrap(), "my work");
    assert!(!directory.path().join("new").exists());
}

#[test]
fn a_reader_that_leaves_ends_the_recording_and_not_the_connection() {
    let host = Host::new();
    let _server = listen(&host, "ping --listen 127.0.0.1");
    let script = r#""$0" ping 127.0.0.1 --count 20 --size 60k --pcap >(head -c 100 >/dev/null)"#;
    let output = host.command("bash").args(["-c", script]).arg(lab::placewire()).succeed();
    assert_eq!(output.stderr.matches("ends here: Broken pipe").count(), 1, "{output}");
}

fn make_pipe(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o666.into()).unwrap();
}

#[test]
fn a_file_that_others_could_read_becomes_private() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("old");
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o644)).unwrap();
    let _server = ready(program(&host, "ping --listen 127.0.0.1 --pcap").arg(&file));
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn what_another_user_left_in_a_shared_directory_is_refused() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let path = |name| directory.path().join(name);
    fs::set_permissions(&directory, Permissions::from_mode(0o1777)).unwrap();
    File::create(path("file")).unwrap();
    symlink("target", path("link")).unwrap();
    make_pipe(&path("pipe"));
    let ping = |name| program(&host, "ping 127.0.0.1 --pcap").arg(path(name)).output();
    for name in ["file", "link", "pipe"] {
        lchown(path(name), Some(65_534), None).unwrap();
        assert_one_sentence(&ping(name), 2, "belongs to another user");
    }
    assert!(!path("target").exists());

    // As under sudo, in the user's own directory.
    lchown(&directory, Some(65_534), None).unwrap();
    assert_one_sentence(&ping("link"), 1, "refused");
    assert!(path("target").exists());
}

#[test]
fn a_pipe_that_is_not_read_holds_nothing_up_for_good() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let pipe = directory.path().join("pipe");
    make_pipe(&pipe);
    let _server = listen(&host, "ping --listen 127.0.0.1");
    let ping = |words: &str| program(&host, words).arg("--pcap").arg(&pipe);
    assert_one_sentence(&ping("ping 127.0.0.1 --timeout 0.5").output(), 1, "nothing reads");

    let _stalled = File::options().read(true).write(true).open(&pipe).unwrap();
    let first = ready(ping("ping --listen 127.0.0.1:7000"));
    assert_one_sentence(&ping("ping 127.0.0.1").output(), 1, "another process is using it");
    first.stop(Signal::TERM);
    let output = ping("ping 127.0.0.1 --count 20 --size 60k --timeout 6").succeed();
    assert_eq!(output.stderr.matches("ends here: its reader").count(), 1, "{output}");
}

#[test]
fn the_limit_on_file_size_ends_the_recording_and_not_the_process() {
    let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
    let _server = listen(&host, "ping --listen 127.0.0.1");
    let limited = host.command("prlimit").arg("--fsize=100000").arg(lab::placewire());
    let ping = limited.words("ping 127.0.0.1 --count 5 --size 60k --pcap file");
    let output = ping.current_dir(&directory).succeed();
    assert_eq!(output.stderr.matches("ends here: File too large").count(), 1, "{output}");
}
