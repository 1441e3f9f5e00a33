//! An image that grows or shrinks while it is served.

use placewire_srp::scsi::Sense;

use crate::rig::{CAPACITY_CHANGED, MIB, OUT_OF_RANGE, Rig, Scratch, TEST_UNIT_READY, serve};

#[test]
fn each_initiator_is_told_once_and_only_of_that_disk() {
    let (rig, other) = (Rig::new(MIB), Scratch::new(MIB));
    let target = rig.start_with(serve(&rig.net.b, &rig.image.path).arg(&other.path));
    let (first, second) = (rig.log_in(1), rig.log_in(2));
    let sibling = rig.try_login(&rig.login(1, true)).unwrap();
    drop(rig.log_in(3));
    rig.image.resize(2 * MIB + 100);
    // No command is needed for it to notice.
    target.wait_for_line("LUN 0: the disk was resized, and now has 2097152 bytes");

    assert_eq!(first.capacity(1), Ok(MIB));
    first.take(&[0x12, 0, 0, 0, 36], 36).unwrap();
    first.take(&[0xa0, 0, 0, 0, 0, 0, 0, 0, 0, 64], 64).unwrap();
    assert_eq!(first.write(0, &[1; 512]), Err(CAPACITY_CHANGED));
    assert_eq!(rig.image.bytes(0, 512), [0; 512]);
    assert_eq!(sibling.capacity(0), Ok(2 * MIB));
    first.write(2 * MIB - 512, &[1; 512]).unwrap();

    let sense = second.take(&[0x03, 0, 0, 0, 18], 18).unwrap();
    assert_eq!(Sense(sense[2], sense[12], sense[13]), CAPACITY_CHANGED);
    second.run(&TEST_UNIT_READY).unwrap();

    assert_eq!(rig.log_in(3).run(&TEST_UNIT_READY), Err(CAPACITY_CHANGED), "it was away");
    rig.log_in(4).run(&TEST_UNIT_READY).unwrap();
}

#[test]
fn nothing_passes_the_new_end_even_straight_after_a_shrink() {
    let rig = Rig::new(4 * MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    let unmap = [[0, 22, 0, 16, 0, 0, 0, 0], 4096_u64.to_be_bytes(), [0, 0, 0, 8, 0, 0, 0, 0]];
    let attempts: [&dyn Fn() -> Result<(), Sense>; 6] = [
        &|| client.write(3 * MIB, &[1; 512]),
        &|| client.write(MIB - 512, &[1; 1024]),
        &|| client.give(&[0x41, 0, 0, 0, 0, 0, 0, 0x10, 0], &[1; 512]),
        &|| client.give(&[0x42, 0, 0, 0, 0, 0, 0, 0, 24], &unmap.concat()),
        &|| client.read(MIB - 512, 1024).map(drop),
        &|| client.run(&[0x2f, 0, 0, 0, 0x10, 0, 0, 0, 1]),
    ];
    for attempt in attempts {
        rig.image.resize(MIB);
        assert_eq!([attempt(), attempt()], [Err(CAPACITY_CHANGED), Err(OUT_OF_RANGE)]);
        assert_eq!((rig.image.size(), client.capacity(0)), (MIB, Ok(MIB)));
        assert!(rig.image.bytes(0, 1 << 20).iter().all(|&byte| byte == 0));
        rig.image.resize(4 * MIB);
        assert_eq!(lab::wait_for("the growth", || client.capacity(0).err()), CAPACITY_CHANGED);
        assert_eq!(client.capacity(0), Ok(4 * MIB));
    }

    rig.image.resize(0);
    assert_eq!(client.write(0, &[1; 512]), Err(CAPACITY_CHANGED));
    assert_eq!(client.capacity(0), Err(Sense(2, 0x3a, 0)));
    assert_eq!((client.write(0, &[1; 512]), rig.image.size()), (Err(OUT_OF_RANGE), 0));
}
