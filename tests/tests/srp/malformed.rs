//! Bad requests get SRP's or SCSI's own error, and other initiators carry on.

use placewire::{ErrorKind, Span};
use placewire_srp::initiator::{self, Data, command};
use placewire_srp::limits::{MAX_CHANNELS_PER_HOST, MAX_TRANSFER};
use placewire_srp::scsi::Sense;

use crate::rig::{MIB, Rig, TEST_UNIT_READY, indirect, noise, outcome};

const BAD_UNIT: Sense = Sense(5, 0x0e, 0x03);
const BAD_FIELD: Sense = Sense(5, 0x24, 0);
const OUT_OF_RANGE: Sense = Sense(5, 0x21, 0);

fn patched(mut unit: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    unit[at..at + bytes.len()].copy_from_slice(bytes);
    unit
}

fn refusal(rig: &Rig, request: &[u8]) -> u32 {
    let error = rig.try_login(request).err().expect("a refusal");
    assert_eq!(error.kind(), ErrorKind::Rejected, "{error}");
    let answer = error.private_data().unwrap();
    assert_eq!((answer[0], answer.len()), (0xc2, 32));
    u32::from_be_bytes(answer[4..8].try_into().unwrap())
}

#[test]
fn bad_logins_are_refused_with_their_reason() {
    let rig = Rig::new(MIB);
    let (_target, bystander) = (rig.start(), rig.log_in(1));
    let good = || rig.login(1, false).to_vec();
    for (request, reason) in [
        (Vec::new(), 0x1_0000),
        (good()[..47].into(), 0x1_0000),
        (patched(good(), 11, &[2]), 0x1_0000),
        (patched(good(), 12, &[0; 4]), 0x1_0000),
        (patched(good(), 12, &[0xff; 4]), 0x1_0002),
        (patched(good(), 9, &[0x16]), 0x1_0004),
    ] {
        assert_eq!(refusal(&rig, &request), reason, "{request:02x?}");
    }
    let joining = rig.login(1, true);
    let more: Vec<_> =
        (1..MAX_CHANNELS_PER_HOST).map(|_| rig.try_login(&joining).unwrap()).collect();
    assert_eq!(refusal(&rig, &joining), 0x1_0006);
    bystander.run(&TEST_UNIT_READY).unwrap();
    // At the limit too, an initiator that has restarted gets back in.
    rig.log_in(1).run(&TEST_UNIT_READY).unwrap();
    drop(more);
}

#[test]
fn a_unit_that_cannot_be_answered_ends_its_channel_alone() {
    let rig = Rig::new(MIB);
    let (target, bystander) = (rig.start(), rig.log_in(1));
    let good = || command(1, &TEST_UNIT_READY, Data::None);
    for (unit, reason) in [
        (Vec::new(), 8),
        (good()[..47].into(), 8),
        (vec![0x01; 40], 8),
        (patched(good(), 0, &[0x77]), 2),
        (patched(good(), 0, &[0x41]), 3),
    ] {
        let client = rig.log_in(2);
        client.send(unit).unwrap();
        assert_eq!(client.logout_reason(), reason);
        bystander.run(&TEST_UNIT_READY).unwrap();
    }
    target.wait_for_line("is logged out: it sent a request of an unknown type");

    // RDMAP itself ends these: a request longer than agreed, and memory that does not exist.
    let nowhere = Span { stag: 0x1234_5678, offset: 0, len: 512 };
    for unit in [
        [good(), vec![0; 20_000]].concat(),
        command(1, &initiator::write(0, 512, false), Data::Out(nowhere)),
        command(1, &initiator::read(0, 512), Data::In(nowhere)),
    ] {
        let error = rig.log_in(2).call(unit).unwrap_err();
        assert!(error.to_string().to_lowercase().contains("terminate"), "{error}");
        assert_eq!(bystander.read(0, 512).unwrap(), [0; 512]);
    }
}

#[test]
fn bad_descriptors_and_ranges_get_sense_data_and_change_nothing() {
    let rig = Rig::new(8 * MIB);
    let (target, client) = (rig.start(), rig.log_in(1));
    let before = target.peak_memory();
    let span = client.stage(0, &[0xaa; 1024]);
    let write = initiator::write(0, 1024, false);
    let direct = |cdb: &[u8]| command(1, cdb, Data::Out(span));
    let halves = [span.slice(0, 512), span.slice(512, 512)];
    let listed = |cached| indirect(&client, &write, true, &halves, cached);
    let immediate = command(1, &write, Data::Immediate(&[0xaa; 1024]));
    let cases = [
        ("a descriptor cut short", direct(&write)[..60].into(), BAD_UNIT),
        ("an unknown format", patched(direct(&write), 5, &[0x70]), BAD_UNIT),
        ("the wrong direction", patched(direct(&write), 5, &[0x01]), BAD_UNIT),
        ("a CDB past the end", patched(direct(&write), 31, &[0xfc]), BAD_UNIT),
        ("a range that wraps", patched(direct(&write), 48, &[0xff; 8]), BAD_UNIT),
        ("too little data", direct(&initiator::write(0, 1536, false)), BAD_UNIT),
        ("too little room", command(1, &initiator::read(0, 1536), Data::In(span)), BAD_UNIT),
        ("more entries than bytes", patched(listed(2), 6, &[255]), BAD_UNIT),
        ("a huge table", patched(listed(0), 60, &[0xff, 0xff, 0xff, 0xf0]), BAD_UNIT),
        ("part of an entry", patched(listed(0), 63, &[33]), BAD_UNIT),
        ("an empty table", patched(listed(0), 63, &[0]), BAD_UNIT),
        ("a wrong total", patched(listed(2), 64, &[0, 0, 8, 0]), BAD_UNIT),
        ("a wrong total, fetched", patched(listed(0), 64, &[0xff; 4]), BAD_UNIT),
        ("missing immediate data", patched(immediate, 48, &[0xff; 4]), BAD_UNIT),
        (
            "a write across the end",
            direct(&initiator::write(8 * MIB - 512, 1024, false)),
            OUT_OF_RANGE,
        ),
        ("a read past the end", direct(&initiator::read(8 * MIB, 512)), OUT_OF_RANGE),
        ("blocks that wrap", patched(direct(&write), 34, &[0xff; 8]), OUT_OF_RANGE),
        ("bytes that wrap", patched(direct(&write), 34, &[0, 0x80]), OUT_OF_RANGE),
        ("a long transfer", direct(&initiator::read(0, MAX_TRANSFER as u64 + 512)), BAD_FIELD),
        ("protection information", patched(direct(&write), 33, &[0x20]), BAD_FIELD),
        ("an unknown opcode", direct(&[0xc7]), Sense(5, 0x20, 0)),
        ("another unit", patched(direct(&write), 21, &[1]), Sense(5, 0x25, 0)),
    ];
    for (what, unit, sense) in cases {
        let response = client.call(unit).unwrap();
        assert_eq!((outcome(&response), response.credits), (Err(sense), 1), "{what}");
    }
    assert!(std::fs::read(&rig.image.path).unwrap() == vec![0; 8 << 20]);
    assert!(target.peak_memory() < before + (16 << 20));
    outcome(&client.call(listed(0)).unwrap()).unwrap();
    assert_eq!(rig.image.bytes(0, 1024), [0xaa; 1024]);
}

#[test]
fn a_full_queue_of_the_longest_commands_runs_in_bounded_memory() {
    let rig = Rig::new(8 * MIB);
    let (target, client) = (rig.start(), rig.log_in(1));
    let bytes = noise(1, 4 * MIB);
    client.write(0, &bytes).unwrap();
    let before = target.peak_memory();
    let (source, sink) = (client.span(0, 4 * MIB), client.span(4 * MIB, 4 * MIB));
    for tag in 0..u64::from(client.credits) / 2 {
        let write = initiator::write(4 * MIB, 4 * MIB, false);
        client.send(command(2 * tag, &write, Data::Out(source))).unwrap();
        client.send(command(2 * tag + 1, &initiator::read(0, 4 * MIB), Data::In(sink))).unwrap();
    }
    for _ in 0..client.credits {
        outcome(&client.response().unwrap()).unwrap();
    }
    assert!(client.bytes(sink) == bytes);
    let growth = target.peak_memory() - before;
    assert!(growth < 48 << 20, "512 MiB of commands took {growth} bytes");
}
