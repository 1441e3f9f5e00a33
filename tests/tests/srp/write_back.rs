//! Data that the kernel could not write back is never read as what was there before.

use lab::placewire;
use placewire_srp::scsi::Sense;

use crate::rig::{MIB, Rig, SERVE, SYNCHRONIZE_CACHE, noise};

/// Makes `$device`, of 64 MiB, which has room for 2. It goes away with its last user.
const THIN_DEVICE: &str = r#"mount -t tmpfs none "$0"; cd "$0"; mkdir small
    mount -t tmpfs -o size=2M none small; truncate -s 64M small/thin
    device=$(losetup --find --show small/thin); exec 3<"$device"; losetup -d "$device""#;

const BARE: &str = r#"ln -s "$device" disk; ln -s "$device" cached"#;

/// A file system on the device, with an image whose blocks are allocated there but have no room.
const EXT4: &str = r#"mount -o remount,size=64M small
    mkfs.ext4 -q -b 4096 -O ^has_journal "$device"
    mkdir ext4; mount -o errors=continue "$device" ext4; mkdir ext4/upper ext4/work
    ln -s ext4/upper/image cached; head -c 16M /dev/zero >cached; sync -f ext4
    fallocate --dig-holes small/thin; mount -o remount,size=2M small"#;

fn overlay(options: &str) -> String {
    let layers = "lowerdir=lower,upperdir=ext4/upper,workdir=ext4/work";
    format!(
        "{EXT4}; mkdir lower merged; mount -t overlay -o {layers}{options} none merged
         ln -s merged/image disk"
    )
}

/// `setup` makes `disk` for the target, and `cached` for the file that has its pages.
fn no_read_is_stale(setup: &str, wrapper: &str) {
    let rig = Rig::new(MIB);
    let directory = rig.image.directory.path();
    let script = format!("{THIN_DEVICE}\n{setup}\nexec {wrapper} \"$@\" disk");
    let shell = rig.net.b.command("unshare").args(["--mount", "sh", "-ec", &script]);
    let target = rig.start_with(shell.arg(directory).arg(placewire()).words(SERVE));
    let client = rig.log_in(1);
    client.write(0, &[1; 512]).unwrap();
    assert_eq!(client.read(0, 512).unwrap(), [1; 512]);

    client.write(4 * MIB, &noise(1, 4 * MIB)).unwrap();
    let evict = "! sync cached; dd if=cached iflag=nocache count=0";
    let shell = rig.net.b.command("nsenter").words("--mount --root --wd --target");
    shell.arg(target.id().to_string()).args(["sh", "-c", evict]).succeed();
    for len in [512, MIB, 512] {
        assert_eq!(client.read(7 * MIB, len).map(|bytes| bytes[0]), Err(Sense(3, 0x11, 0)));
    }
    target.wait_for_line("could not write data back");
    assert_eq!(client.run(&SYNCHRONIZE_CACHE), Err(Sense(3, 0x0c, 0)));
}

#[test]
fn on_a_block_device() {
    no_read_is_stale(BARE, "");
}

#[test]
fn on_ext4() {
    no_read_is_stale(&format!("{EXT4}; ln -s cached disk"), "");
}

#[test]
fn on_overlayfs() {
    no_read_is_stale(&overlay(""), "");
}

#[test]
fn on_a_volatile_overlayfs() {
    no_read_is_stale(&overlay(",volatile"), "");
}

#[test]
fn in_a_sandbox_that_forbids_sync_file_range() {
    let forbid = "-e sync_file_range -e inject=sync_file_range:error=EPERM";
    no_read_is_stale(BARE, &format!("strace -f --seccomp-bpf -o /dev/null {forbid}"));
}
