//! What `placewire stat` shows of a target.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use lab::{placewire, prometheus_samples, wait_for};
use serde_json::json;

use crate::rig::{MIB, OUT_OF_RANGE, Rig, serve};

#[test]
fn it_shows_each_disk_with_its_counts_and_a_name_stays_text() {
    let rig = Rig::new(MIB);
    let odd = rig.image.path.with_file_name(OsStr::from_bytes(b"\"\\\n\x1b[2J\xc2\x9b\xff.img"));
    File::create(&odd).unwrap().set_len(2 * MIB).unwrap();
    let target = rig.start_with(serve(&rig.net.b, &rig.image.path).arg(&odd));
    let client = rig.log_in(1);
    client.write_to(1, 0, &[1; 4096]).unwrap();
    client.read(0, 1024).unwrap();
    assert_eq!(client.read(MIB, 512), Err(OUT_OF_RANGE));
    let stat = |options: &str| {
        let command =
            || rig.net.b.command(placewire()).words(&format!("stat {} {options}", target.id()));
        let output = wait_for("an answer", || Some(command().output()).filter(|it| it.code == 0));
        assert!(output.stdout.chars().all(|it| it == '\n' || !it.is_control()), "{output}");
        output
    };

    let disks = &stat("--json").json()["endpoints"][0]["srp"]["disks"];
    let keys = [
        "lun",
        "size",
        "read_only",
        "commands",
        "bytes_read",
        "bytes_written",
        "errors",
        "disk_errors",
    ];
    assert_eq!(json!(keys.map(|key| &disks[0][key])), json!([0, MIB, false, 2, 1024, 0, 1, 0]));
    assert_eq!(json!(keys.map(|key| &disks[1][key])), json!([1, 2 * MIB, false, 1, 0, 4096, 0, 0]));
    assert_eq!(disks[1]["path"], *odd.to_string_lossy());

    let text = stat("").stdout;
    assert!(
        text.contains(&format!("LUN 0: {}, 1 MiB, writable", rig.image.path.display())),
        "{text}"
    );
    assert!(text.contains("commands 2, bytes read 1024, bytes written 0, errors 1"), "{text}");

    let samples = prometheus_samples(&stat("--prometheus").stdout);
    let written =
        Vec::from_iter(samples.iter().filter(|it| it.name == "placewire_srp_written_bytes_total"));
    assert_eq!(Vec::from_iter(written.iter().map(|it| it.value)), [0, 4096]);
    assert!(
        written[1].labels["path"].ends_with("/\"\\\n\\u{1b}[2J\\u{9b}\u{fffd}.img"),
        "{written:?}"
    );
    assert!(!target.stderr().contains('\x1b'), "{target}");
}
