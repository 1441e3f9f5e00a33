//! The command: what it prints, what it refuses, and how it stops.

use lab::{Signal, placewire};

use crate::rig::{MIB, Rig, Scratch, serve};

#[test]
fn it_prints_the_clients_line_and_logs_initiators_out_when_it_stops() {
    let rig = Rig::new(MIB);
    let run = |signal| {
        let (target, client) = (rig.start(), rig.log_in(1));
        target.signal(signal);
        assert_eq!(client.logout_reason(), 0);
        target.wait().success().stdout
    };
    let lines = run(Signal::INT);
    let destinations = ["dest=192.0.2.2:5555,", "dest=[2001:db8::2]:5555,"];
    assert_eq!(lines.lines().count(), 2, "{lines}");
    for (line, destination) in lines.lines().zip(destinations) {
        assert!(line.starts_with("id_ext=") && line.contains(destination), "{line}");
    }
    assert_eq!(run(Signal::TERM), lines, "the disk keeps its identity");
}

#[test]
fn it_says_why_it_cannot_serve_a_file() {
    let rig = Rig::new(MIB);
    let _holder = rig.start();
    let (empty, odd) = (Scratch::new(0), Scratch::new(1000));
    for (path, cause) in [
        (&*empty.path.with_extension("missing"), "No such file"),
        (empty.directory.path(), "neither a regular file nor a block device"),
        (&empty.path, "0 bytes is not a positive multiple of 512"),
        (&odd.path, "1000 bytes is not a positive multiple of 512"),
        (&rig.image.path, "another program holds it"),
    ] {
        let output = serve(&rig.net.a, path).output();
        assert!(output.code == 1 && output.stderr.contains(cause), "{output}");
    }
}

#[test]
fn only_allowed_addresses_get_in() {
    let rig = Rig::new(MIB);
    let srp =
        || rig.net.b.command(placewire()).words("srp --listen 192.0.2.2").arg(&rig.image.path);
    let output = srp().output();
    assert!(output.code == 2 && output.stderr.contains("--allow"), "{output}");
    let _target = rig.start_with(srp().words("--allow 192.0.2.77/32"));
    assert!(rig.try_login(&rig.login(1, false)).is_err());
}
