//! Data arrives whole and in its place, however it is described.

use std::fs::{File, FileTimes};
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use placewire_srp::initiator::{self, Data, command};
use placewire_srp::scsi::Sense;

use crate::rig::{MIB, Rig, TEST_UNIT_READY, indirect, noise, outcome, serve};

#[test]
fn every_form_of_read_and_write_reaches_the_same_bytes() {
    let rig = Rig::new(8 * MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    // Each names 256 blocks from block 0x102 on.
    let forms: [(u8, &[u8]); 4] = [
        (0x08, &[0, 1, 2, 0]),
        (0x28, &[0, 0, 0, 1, 2, 0, 1, 0]),
        (0xa8, &[0, 0, 0, 1, 2, 0, 0, 1, 0]),
        (0x88, &[0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 1, 0]),
    ];
    for (read, fields) in forms {
        let bytes = noise(read.into(), 256 * 512);
        client.give(&[&[read + 2], fields].concat(), &bytes).unwrap();
        assert!(rig.image.bytes(0x102 * 512, bytes.len()) == bytes, "{read:#x}");
        assert!(client.take(&[&[read], fields].concat(), 256 * 512) == Ok(bytes), "{read:#x}");
    }
    for len in [512, 4096 + 512, MIB, 4 * MIB] {
        let (offset, bytes) = (8 * MIB - len, noise(len, len));
        client.write(offset, &bytes).unwrap();
        assert!(rig.image.bytes(offset, bytes.len()) == bytes, "{len}");
        assert!(client.read(offset, len) == Ok(bytes), "{len}");
    }
    let bytes = noise(9, 8192);
    let immediate = command(1, &initiator::write(512, 8192, true), Data::Immediate(&bytes));
    outcome(&client.call(immediate).unwrap()).unwrap();
    assert_eq!(rig.image.bytes(512, 8192), bytes);
}

/// The network's thread does cached reads, and a new access time could wait for the journal.
#[test]
fn a_read_leaves_the_images_inode_alone() {
    let rig = Rig::new(MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    client.write(0, &[1; 4096]).unwrap();
    let image = File::open(&rig.image.path).unwrap();
    image.set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
    assert_eq!(client.read(0, 4096).unwrap(), [1; 4096]);
    assert_eq!(image.metadata().unwrap().atime(), 0);
}

#[test]
fn a_disk_of_three_terabytes_has_its_last_block() {
    let size = 3 << 40;
    let rig = Rig::new(size);
    let (_target, client) = (rig.start(), rig.log_in(1));
    assert_eq!(client.take(&[0x25], 8).unwrap(), [0xff, 0xff, 0xff, 0xff, 0, 0, 2, 0]);
    let capacity = client.take(&[0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8], 8).unwrap();
    assert_eq!(capacity, (size / 512 - 1).to_be_bytes());
    client.write(size - 512, &[7; 512]).unwrap();
    assert_eq!(rig.image.bytes(size - 512, 512), [7; 512]);
}

#[test]
fn indirect_descriptors_gather_and_scatter_in_order() {
    let rig = Rig::new(8 * MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    for (count, cached) in [(2, 2), (254, 254), (6, 0), (2048, 12)] {
        // Backwards through memory, with gaps, and with lengths that fit no block.
        let lengths = [1, 2047].into_iter().cycle();
        let spans: Vec<_> = (0..count)
            .rev()
            .zip(lengths)
            .map(|(slot, len)| client.span(slot * 4096, len))
            .collect();
        let len = count * 1024;
        let bytes = noise(count, len);
        let mut rest = &bytes[..];
        for span in &spans {
            client.stage(span.offset, rest.split_off(..span.len as usize).unwrap());
        }
        let write = indirect(&client, &initiator::write(0, len, false), true, &spans, cached);
        outcome(&client.call(write).unwrap()).unwrap();
        assert!(rig.image.bytes(0, bytes.len()) == bytes, "{count} ranges");

        client.stage(0, &vec![0; count as usize * 4096]);
        let read = indirect(&client, &initiator::read(0, len), false, &spans, cached);
        outcome(&client.call(read).unwrap()).unwrap();
        let gathered: Vec<u8> = spans.iter().flat_map(|&span| client.bytes(span)).collect();
        assert!(gathered == bytes, "{count} ranges");
    }
}

#[test]
fn residues_say_how_much_of_a_buffer_was_used() {
    let rig = Rig::new(MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    let inquiry = [0x12, 0, 0, 0, 255, 0];
    let residue = |cdb: &[u8], data| client.call(command(1, cdb, data)).unwrap().residue;
    assert_eq!(residue(&inquiry, Data::In(client.span(0, 255))), 255 - 96);
    assert_eq!(residue(&initiator::write(0, 512, false), Data::Out(client.span(0, 600))), 88);
    assert_eq!(residue(&initiator::read(MIB, 512), Data::In(client.span(0, 512))), 512);
    let guarded = client.stage(0, &[0xee; 12]);
    assert_eq!(residue(&inquiry, Data::In(client.span(0, 10))), 10 - 96);
    assert_eq!(client.bytes(guarded)[8..], *b"PL\xee\xee");
}

#[test]
fn unmapping_frees_space_and_write_same_and_verify_agree() {
    let rig = Rig::new(4 * MIB);
    let (_target, client) = (rig.start(), rig.log_in(1));
    let allocated = || rig.image.path.metadata().unwrap().blocks() * 512;
    let block = noise(1, 512);
    client.give(&[0x41, 0, 0, 0, 0, 1, 0, 0x1f, 0xfe], &block).unwrap();
    let expected = [vec![0; 512], block.repeat(0x1ffe), vec![0; 512]].concat();
    assert!(rig.image.bytes(0, expected.len()) == expected);

    let compare = [0x2f, 0x02, 0, 0, 0, 5, 0, 0, 1];
    assert_eq!(client.give(&compare, &block), Ok(()));
    assert_eq!(client.give(&compare, &noise(2, 512)), Err(Sense(0xe, 0x1d, 0)));

    let unmap = |first: u64, count: u32| {
        let header = [0, 22, 0, 16, 0, 0, 0, 0];
        let list = [&header[..], &first.to_be_bytes(), &count.to_be_bytes(), &[0; 4]].concat();
        client.give(&[0x42, 0, 0, 0, 0, 0, 0, 0, 24], &list)
    };
    assert_eq!(unmap(4096, 4097), Err(Sense(5, 0x21, 0)));
    assert!(allocated() >= 4 * MIB);
    unmap(2048, 6144).unwrap();
    assert!(allocated() < 2 * MIB);
    assert!(rig.image.bytes(0, MIB as usize) == expected[..MIB as usize]);
}

#[test]
fn a_read_only_target_refuses_every_change() {
    let rig = Rig::new(MIB);
    let bytes = noise(1, MIB);
    std::fs::write(&rig.image.path, &bytes).unwrap();
    let _target = rig.start_with(serve(&rig.net.b, &rig.image.path).arg("--read-only"));
    let client = rig.log_in(1);
    for opcode in [0x0a, 0x2a, 0xaa, 0x8a, 0x41, 0x93, 0x42] {
        let mut cdb = [0; 16];
        cdb[0] = opcode;
        cdb[[4, 8, 8, 0, 13, 9][usize::from(opcode >> 5)]] = 1;
        assert_eq!(client.give(&cdb, &[0; 512]), Err(Sense(7, 0x27, 0)), "{opcode:#x}");
    }
    assert_eq!(client.take(&[0x1a, 0, 0x3f, 0, 4], 4).unwrap()[2] & 0x80, 0x80);
    assert!(client.read(0, MIB).unwrap() == bytes);
    assert!(rig.image.bytes(0, bytes.len()) == bytes);
}

#[test]
fn channels_join_and_a_fresh_login_replaces_only_its_own() {
    let rig = Rig::new(MIB);
    let _target = rig.start();
    let (first, stranger) = (rig.log_in(1), rig.log_in(2));
    let second = rig.try_login(&rig.login(1, true)).unwrap();
    first.write(0, &[1; 512]).unwrap();
    assert_eq!(second.read(0, 512).unwrap(), [1; 512]);

    // Every siw host has the same port identifier, so another address is another initiator.
    let request = rig.login(1, false);
    let by_ipv6 = (rig.net.b.v6, 5555).into();
    let namesake = rig.net.a.run(|| crate::rig::Client::connect(&rig.endpoint, by_ipv6, &request));
    let fresh = rig.log_in(1);
    assert_eq!([first.logout_reason(), second.logout_reason()], [4, 4]);
    for client in [fresh, stranger, namesake.unwrap()] {
        client.run(&TEST_UNIT_READY).unwrap();
    }
}
