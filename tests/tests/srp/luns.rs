//! Several disks in one target.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use lab::{Process, Signal, assert_one_sentence, placewire};
use placewire_srp::limits::MAX_DISKS;
use placewire_srp::scsi::Sense;
use placewire_srp::{TargetPort, initiator};

use crate::rig::{Client, MIB, Rig, Scratch, noise, serve};

const NO_SUCH_UNIT: Sense = Sense(5, 0x25, 0);
const SERVE: &str = "srp --transport kernel --listen 192.0.2.2 --allow 192.0.2.0/24";

fn start(rig: &Rig, images: &[&Scratch]) -> Process {
    let paths = images.iter().map(|image| &image.path);
    rig.start_with(rig.net.b.command(placewire()).words(SERVE).args(paths))
}

fn luns(client: &Client) -> Vec<u8> {
    let list = client.take(&[0xa0, 0, 0, 0, 0, 0, 0, 0, 4, 0], 1024).unwrap();
    assert_eq!(list[..4], (list.len() as u32 - 8).to_be_bytes());
    assert!(list[8..].chunks(8).all(|lun| lun[0] == 0 && lun[2..] == [0; 6]), "{list:?}");
    list[8..].chunks(8).map(|lun| lun[1]).collect()
}

/// The serial number, which the disk's NAA name has to agree with.
fn serial(client: &Client, lun: u8) -> u64 {
    let page = |page| client.take_from(lun, &[0x12, 1, page, 0, 64], 64).unwrap();
    let serial = u64::from_str_radix(str::from_utf8(&page(0x80)[4..]).unwrap(), 16).unwrap();
    assert_eq!(page(0x83)[8..], (3 << 60 | serial << 4 >> 4).to_be_bytes());
    serial
}

#[test]
fn each_file_is_a_unit_with_its_own_size_and_data() {
    let (rig, images) = (Rig::new(MIB), [1, 2, 3].map(|size| Scratch::new(size * MIB)));
    let (target, client) = (start(&rig, &images.each_ref()), rig.log_in(1));
    assert_eq!(luns(&client), [0, 1, 2]);
    for (lun, image) in (0..).zip(&images) {
        assert_eq!(client.capacity(lun), Ok(image.size()));
        client.write_to(lun, 0, &noise(lun.into(), MIB)).unwrap();
    }
    for (lun, image) in (0..).zip(&images) {
        let bytes = noise(lun.into(), MIB);
        assert!(client.take_from(lun, &initiator::read(0, MIB), MIB).unwrap() == bytes);
        assert!(image.bytes(0, bytes.len()) == bytes);
    }
    assert_eq!(client.write_to(3, 0, &[0; 512]), Err(NO_SUCH_UNIT));
    assert_eq!(client.take_from(3, &[0x12, 0, 0, 0, 36], 36).unwrap()[0], 0x7f);
    assert_eq!(target.stop(Signal::TERM).success().stdout.lines().count(), 1);
}

/// Clients store serial numbers, so this formula is promised. A blank identity is one too.
#[test]
fn a_serial_number_comes_from_the_machine_and_the_path_wherever_the_file_stands() {
    let (rig, other, identity) = (Rig::new(MIB), Scratch::new(MIB), Scratch::new(0));
    let script = r#"mount -t tmpfs none /etc; cp "$0" /etc/machine-id; exec "$@""#;
    for (machine, images) in [("\n", &[&rig.image][..]), ("5a\n", &[&other, &rig.image])] {
        fs::write(&identity.path, machine).unwrap();
        let shell = rig.net.b.command("/bin/sh").args(["-ec", script]).arg(&identity.path);
        let paths = images.iter().map(|image| &image.path);
        let _target = rig.start_with(shell.arg(placewire()).words(SERVE).args(paths));
        let client = rig.log_in(1);
        for (lun, image) in (0..).zip(images) {
            let path = image.path.canonicalize().unwrap();
            let bytes = machine.bytes().chain(path.as_os_str().as_bytes().iter().copied());
            let promised = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
            assert_eq!(serial(&client, lun), promised);
            let by_path = TargetPort { id_ext: promised, ioc_guid: promised };
            let alone = rig.try_login(&initiator::login(by_path, 2, false)).unwrap();
            assert_eq!(serial(&alone, 0), promised);
        }
    }
}

#[test]
fn an_old_line_gets_the_same_disks_under_the_same_numbers_or_is_refused() {
    let (rig, [a, b, c]) = (Rig::new(MIB), [(); 3].map(|()| Scratch::new(MIB)));
    let line_of = |images: &[&Scratch]| {
        start(&rig, images).stop(Signal::TERM).success();
        rig.port()
    };
    let (of_b, of_ab, of_ba, of_ac) =
        (line_of(&[&b]), line_of(&[&a, &b]), line_of(&[&b, &a]), line_of(&[&a, &c]));
    let target = start(&rig, &[&a, &b, &c]);
    assert!(target.wait_for_line("LUN 1 is").ends_with(&of_b.to_string()), "{target}");
    let log_in = |port| rig.try_login(&initiator::login(port, 1, false));
    let (alone, pair) = (log_in(of_b).unwrap(), log_in(of_ab).unwrap());
    assert_eq!((luns(&alone), luns(&pair)), (vec![0], vec![0, 1]));
    assert_eq!([serial(&alone, 0), serial(&pair, 1)], [of_b.id_ext; 2]);
    alone.write(0, &[7; 512]).unwrap();
    assert!(b.bytes(0, 512) == [7; 512] && a.bytes(0, 512) == [0; 512]);
    assert_eq!(alone.write_to(1, 0, &[7; 512]), Err(NO_SUCH_UNIT));
    assert!(log_in(of_ba).is_err() && log_in(of_ac).is_err());
}

#[test]
fn the_same_file_twice_and_too_many_are_refused() {
    let rig = Rig::new(MIB);
    let (path, serve) = (&rig.image.path, || serve(&rig.net.b, &rig.image.path));
    let [hard, soft] = ["hard", "soft"].map(|name| path.with_extension(name));
    fs::hard_link(path, &hard).and(std::os::unix::fs::symlink(path, &soft)).unwrap();
    for (again, options) in [(path, ""), (path, "--read-only"), (&hard, "--read-only"), (&soft, "")]
    {
        assert_one_sentence(&serve().arg(again).words(options).output(), 2, "are the same file");
    }
    assert_one_sentence(&serve().args([path; MAX_DISKS]).output(), 2, "up to 64 disks, not 65");
    assert_one_sentence(&serve().arg("missing.img").output(), 1, "missing.img");

    let images = [(); MAX_DISKS].map(|()| Scratch::new(512));
    let (_target, client) = (start(&rig, &images.each_ref()), rig.log_in(1));
    assert_eq!(luns(&client).len(), MAX_DISKS);
    client.write_to(63, 0, &[1; 512]).unwrap();
    assert_eq!(images[63].bytes(0, 512), [1; 512]);
}
