//! A login gets the disk that it names, or none.

use std::fs::{self, File};

use lab::{Signal, placewire};
use placewire_srp::{TargetPort, initiator};

use crate::rig::{MIB, Rig, SERVE, Scratch, TEST_UNIT_READY, serve};

const UNABLE_TO_ASSOCIATE_CHANNEL: [u8; 4] = [0, 1, 0, 3];

#[track_caller]
fn assert_refused(rig: &Rig, named: TargetPort) {
    let error = rig.try_login(&initiator::login(named, 1, false)).err().expect("a refusal");
    assert_eq!(error.private_data().unwrap()[4..8], UNABLE_TO_ASSOCIATE_CHANNEL);
}

#[test]
fn a_login_to_another_disk_is_refused_and_ends_no_channel() {
    let (rig, other) = (Rig::new(MIB), Scratch::new(MIB));
    rig.start_with(serve(&rig.net.b, &other.path)).stop(Signal::TERM);
    let theirs = rig.port();
    let (target, client, ours) = (rig.start(), rig.log_in(1), rig.port());
    for named in [
        theirs,
        TargetPort { ioc_guid: theirs.id_ext, ..theirs },
        TargetPort { id_ext: theirs.id_ext, ..ours },
        TargetPort { ioc_guid: theirs.ioc_guid, ..ours },
        TargetPort { id_ext: 0, ioc_guid: 0 },
    ] {
        assert_refused(&rig, named);
    }
    target.wait_for_line("cannot log in: it names another disk");
    client.run(&TEST_UNIT_READY).unwrap();
}

#[test]
fn a_new_image_at_the_same_path_is_another_disk_unless_the_login_names_the_path() {
    let rig = Rig::new(MIB);
    rig.start().stop(Signal::TERM);
    let old = rig.port();
    fs::remove_file(&rig.image.path).unwrap();
    File::create(&rig.image.path).unwrap().set_len(MIB).unwrap();
    let _target = rig.start();
    assert_refused(&rig, old);
    let by_path = initiator::login(TargetPort { ioc_guid: old.id_ext, ..old }, 1, false);
    rig.try_login(&by_path).unwrap().run(&TEST_UNIT_READY).unwrap();
}

#[test]
fn another_device_under_the_same_name_is_another_disk() {
    let (rig, other) = (Rig::new(MIB), Scratch::new(MIB));
    // The loop device goes away by itself, since it is detached while the target has it open.
    let script = r#"device=$(losetup --find --show "$1"); exec 3<"$device"; losetup -d "$device"
        mount -t tmpfs none "$0"; cp -a "$device" "$0/sdb"; shift; exec "$@" "$0/sdb""#;
    let devices = Scratch::new(0);
    let start = |image: &Scratch| {
        let shell = rig.net.b.command("sh").args(["-ec", script]).arg(devices.directory.path());
        rig.start_with(shell.arg(&image.path).arg(placewire()).words(SERVE))
    };
    start(&rig.image).stop(Signal::TERM);
    let first = rig.port();
    let target = start(&other);
    assert_eq!(rig.port().id_ext, first.id_ext);
    assert_refused(&rig, first);
    target.stop(Signal::TERM);
    let _target = start(&rig.image);
    assert_eq!(rig.port(), first);
}
