//! Linux's `ib_srp`, on siw, with the target on AF_XDP.

use lab::{Bridge, Guest, Link, Process, Signal, placewire, wait_until};
use placewire_srp::TargetPort;

use crate::rig::{MIB, Scratch, noise, serve, serve_on_a_small_file_system, start};

/// `attach LINE` logs in and sets `disk`. `detach` logs out.
const FUNCTIONS: &str = r#"
set -e
attach() {
    # ib_srp forgets a target only some time after its SCSI host has gone.
    until refusal=$(echo -n "$1" 2>&1 >/sys/class/infiniband_srp/srp-siw0-1/add_target); do
        [[ $refusal == *'File exists'* ]] || { echo "$refusal" >&2; return 1; }
        sleep 0.02
    done
    until disk=(/dev/sd?); [[ -b $disk ]] && { : <"$disk"; } 2>/dev/null; do sleep 0.02; done
    # On a busy machine the guest cannot move a full queue within the usual 30 seconds.
    echo 300 >"/sys/block/${disk#/dev/}/device/timeout"
}
detach() {
    for port in /sys/class/srp_remote_ports/*; do echo 1 >"$port/delete"; done
    while host=(/sys/class/scsi_host/*); [[ -e $host ]]; do sleep 0.02; done
}
"#;

const FIO: &str = "fio --ioengine=libaio --direct=1 --iodepth=32 --rw=randwrite --verify=crc32c \
                   --verify_fatal=1 --verify_state_save=0 --end_fsync=1 --thread";

fn boot(net: &Bridge) -> Guest {
    let guest = Guest::boot(net);
    guest.run("modprobe -a ib_srp sd_mod ext4 brd").success();
    guest
}

#[track_caller]
fn run(guest: &Guest, script: &str) -> String {
    let output = guest.run(&format!("{FUNCTIONS}{script}"));
    assert!(output.code == 0, "{output}\n{}", guest.console());
    output.stdout
}

fn line_for(target: &Process, address: &str) -> String {
    target.wait_for_line(&format!("dest={address}"))
}

#[test]
fn linux_logs_in_20_times_and_keeps_a_sound_ext4_under_fio() {
    // The guest pays for each frame, and this test moves the most data.
    let net = Bridge::new(Link::default().mtu(9000));
    let image = Scratch::new(128 * MIB);
    let (target, guest) = (start(serve(&net.a, &image.path)), boot(&net));
    assert!(target.wait_for_line("listening on").contains("xdp"));
    let [v4, v6] = ["192.", "[2001:"].map(|address| line_for(&target, address));

    let logins = format!("for _ in {{1..10}}; do for line in '{v4}' '{v6}'; do");
    let sizes =
        run(&guest, &format!("{logins} attach $line; cat /sys/block/sd?/size; detach; done; done"));
    assert_eq!(sizes, "262144\n".repeat(20));
    assert_eq!(target.stderr().matches("logged in").count(), 20);

    let settings = "cat /sys/class/scsi_host/*/ch_count /sys/class/scsi_disk/*/{cache_type,FUA}";
    let make = "mkfs.ext4 -q $disk; mkdir /disk; mount $disk /disk";
    let settings = run(&guest, &format!("attach '{v4},ch_count=4'; {settings}; {make}"));
    assert_eq!(settings, "4\nwrite back\n1\n");
    for job in
        ["small --bs=4k --size=1M", "mixed --bsrange=4k-1M --size=12M", "large --bs=1M --size=32M"]
    {
        let report = run(&guest, &format!("cd /disk; {FIO} --name={job}"));
        assert!(report.contains("err= 0") && report.contains("READ: bw="), "{report}");
    }
    run(&guest, "umount /disk; detach");
    assert!(!guest.console().contains("ib_srp: failed"), "{}", guest.console());

    target.stop(Signal::TERM).success();
    let check = net.a.command("e2fsck").arg("-fn").arg(&image.path).succeed();
    assert!(check.stdout.contains(" 14/"), "fio's three files are missing: {check}");
}

#[test]
fn linux_and_sg3_utils_meet_errors_resets_and_a_killed_target() {
    let net = Bridge::new(Link::default());
    let guest = boot(&net);
    sg3_utils_get_their_answers(&net, &guest);
    two_disks_are_found_and_one_is_resized(&net, &guest);
    writes_go_on_after_kill_9(&net, &guest);
    a_full_disk_fails_the_write(&net, &guest);
    a_block_device_is_served_unless_it_is_mounted(&guest);
}

#[test]
fn linux_does_not_write_to_another_disk_that_appears_at_its_targets_address() {
    let net = Bridge::new(Link::default());
    let (ours, other) = (Scratch::new(MIB), Scratch::new(MIB));
    let (target, guest) = (start(serve(&net.a, &ours.path)), boot(&net));
    let line = line_for(&target, "192.");
    std::fs::write(guest.share().join("source"), noise(1, 4096)).unwrap();
    let keep_trying = "echo off >$port/fast_io_fail_tmo; echo 1 >$port/reconnect_delay";
    run(&guest, &format!("attach '{line}'; port=(/sys/class/srp_remote_ports/*); {keep_trying}"));
    target.stop(Signal::KILL);

    let target = start(serve(&net.a, &other.path));
    let writer = guest.spawn("dd if=source of=$(echo /dev/sd?) bs=4k oflag=direct conv=nocreat");
    let is_intact = || other.bytes(0, 4096) == [0; 4096];
    wait_until("two logins", || {
        assert!(is_intact(), "Linux wrote to the wrong disk");
        target.stderr().matches("it names another disk").count() >= 2
    });
    target.stop(Signal::TERM).success();

    let _target = start(serve(&net.a, &ours.path));
    writer.wait().success();
    assert!(ours.bytes(0, 4096) == noise(1, 4096) && is_intact());

    let TargetPort { id_ext, .. } = line.parse().unwrap();
    let by_path = format!("id_ext={id_ext:x},ioc_guid={id_ext:x},dest={}:5555", net.a.v4);
    run(&guest, &format!("detach; attach {by_path}; cmp -n 4096 source $disk; detach"));
}

fn sg3_utils_get_their_answers(net: &Bridge, guest: &Guest) {
    let image = Scratch::new(16 * MIB);
    let target = start(serve(&net.a, &image.path));
    let line = line_for(&target, "192.");
    let report = run(
        guest,
        &format!(
            "attach '{line}'
             for tool in sg_turs sg_inq 'sg_vpd --all' 'sg_readcap --16' sg_luns 'sg_modes -a' \
                 'sg_opcodes -n' sg_requests sg_sync 'sg_verify --count=8' 'sg_senddiag -t' \
                 'sg_start --start' 'sg_unmap -f --lba=0 --num=8' 'sg_write_same --lba=0 --num=8' \
                 'sg_reset --device --no-esc' 'sg_reset --host' sg_turs; do $tool $disk; done
             sg_logs $disk 2>&1 || echo logs: $?
             sg_raw -r 512 $disk 28 0 0 0 80 0 0 0 1 0 2>&1 || true
             detach"
        ),
    );
    for expected in [
        "Product identification: placewire srp",
        "Number of logical blocks=32768",
        "Maximum transfer length: 8192 blocks",
        "NAA",
        "Caching",
        "Write same(16)",
        "logs: 9",
        "Logical block address out of range",
    ] {
        assert!(report.contains(expected), "no {expected:?} in {report}");
    }
    target.stop(Signal::TERM).success();
}

fn two_disks_are_found_and_one_is_resized(net: &Bridge, guest: &Guest) {
    let (first, second) = (Scratch::new(MIB), Scratch::new(2 * MIB));
    let target = start(serve(&net.a, &first.path).arg(&second.path));
    // Linux names the disks in any order.
    let find = "for lun in 0 1; do
                    until block=(/sys/class/scsi_disk/*:$lun/device/block/*); dev=/dev/${block##*/}
                        [[ -b $dev ]] && { : <$dev; } 2>/dev/null; do sleep 0.02; done
                    blocks[lun]=$block
                done";
    let sizes = "cat ${blocks[0]}/size ${blocks[1]}/size";
    let write = |mib| {
        format!(
            "echo mark | dd of=$dev bs=4k seek=$(({mib} * 256)) oflag=direct conv=sync,nocreat,notrunc"
        )
    };
    let line = line_for(&target, "192.");
    let report =
        run(guest, &format!("attach '{line}'; {find}; {sizes}; {}; sg_inq $dev", write(1)));
    let own: TargetPort =
        target.wait_for_line("LUN 1 is").rsplit(' ').next().unwrap().parse().unwrap();
    assert!(
        report.starts_with("2048\n4096\n") && report.contains(&format!("{:016x}", own.id_ext)),
        "{report}"
    );
    assert_eq!(second.bytes(MIB, 4), b"mark");

    second.resize(4 * MIB);
    target.wait_for_line("LUN 1: the disk was resized");
    let rescan = "echo 1 >$block/device/rescan";
    let told = "dd if=$dev of=/dev/null count=1 iflag=direct; dmesg | grep -c ':1: Capacity data has changed'";
    let report = run(guest, &format!("{find}; {told}; {rescan}; {sizes}; {}", write(3)));
    assert_eq!((&*report, &*second.bytes(3 * MIB, 4)), ("1\n2048\n8192\n", &b"mark"[..]));

    second.resize(MIB);
    let report =
        run(guest, &format!("{find}; {} || echo failed; {rescan}; {sizes}; detach", write(3)));
    assert_eq!((&*report, second.size()), ("failed\n2048\n2048\n", MIB));
    target.stop(Signal::TERM).success();
}

fn writes_go_on_after_kill_9(net: &Bridge, guest: &Guest) {
    let (image, bytes) = (Scratch::new(5 * MIB), noise(1, 5 * MIB));
    std::fs::write(guest.share().join("source"), &bytes).unwrap();
    let target = start(serve(&net.a, &image.path));
    let line = line_for(&target, "192.");
    // The last blocks wait for the kill, so that it comes amid the writes on any machine. No block
    // is written twice, so that no lost write is made good.
    let writer = guest.spawn(&format!(
        "{FUNCTIONS}
         attach '{line}'
         port=(/sys/class/srp_remote_ports/*)
         echo off >$port/fast_io_fail_tmo; echo 1 >$port/reconnect_delay
         {{ head -c 4M source; until [[ -e killed ]]; do sleep 0.1; done; tail -c 1M source; }} |
             dd of=$disk bs=64k iflag=fullblock oflag=direct conv=nocreat"
    ));
    wait_until("the first writes", || image.bytes(MIB, 512) == bytes[1 << 20..][..512]);
    target.stop(Signal::KILL);
    std::fs::write(guest.share().join("killed"), "").unwrap();
    let target = start(serve(&net.a, &image.path));
    // Our TCP died without a word. An initiator that only waits for a response would learn of it
    // at the command's timeout, so make it send another.
    run(guest, "dd if=$(echo /dev/sd?) of=/dev/null count=1 iflag=direct");
    writer.wait().success();
    run(guest, "detach");
    assert!(image.bytes(0, bytes.len()) == bytes);
    assert!(target.stop(Signal::TERM).success().stderr.contains("logged in"));
}

fn a_full_disk_fails_the_write(net: &Bridge, guest: &Guest) {
    let scratch = Scratch::new(0);
    let target = start(serve_on_a_small_file_system(&net.a, scratch.directory.path()));
    let report = run(
        guest,
        &format!(
            "attach '{}'
             dd if=source of=$disk bs=1M oflag=direct conv=nocreat 2>&1 || true
             dd if=$disk bs=1M count=4 iflag=direct | cmp -n 4M - source
             detach",
            line_for(&target, "192.")
        ),
    );
    assert!(report.contains("No space left on device"), "{report}");
}

/// The guest has block devices to spare, so here it runs the target too.
fn a_block_device_is_served_unless_it_is_mounted(guest: &Guest) {
    std::fs::copy(placewire(), guest.share().join("placewire")).unwrap();
    let srp = format!(
        "./placewire srp --transport kernel --listen {0} --allow {0}/32 /dev/ram0",
        guest.v4
    );
    let report = run(
        guest,
        &format!(
            "mkfs.ext4 -q /dev/ram0; mkdir /ram; mount /dev/ram0 /ram; echo hello >/ram/file
             {srp} 2>&1 || true
             umount /ram
             mkfifo /run/line; {srp} >/run/line &
             exec 3</run/line; read -r line <&3; attach $line
             mount $disk /ram; cat /ram/file; umount /ram
             detach; kill $!; wait $!"
        ),
    );
    assert!(report.contains("it is mounted") && report.ends_with("hello\n"), "{report}");
}
