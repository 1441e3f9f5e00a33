//! A killed target, a full disk and I/O errors: never a lost write, and never wrong data.

use std::time::Duration;

use lab::{Signal, placewire};
use placewire::{Endpoint, Transport};
use placewire_srp::initiator::{self, Data, command};
use placewire_srp::scsi::Sense;

use crate::rig::{
    CAPACITY_CHANGED, Client, MIB, Rig, SERVE, SYNCHRONIZE_CACHE, TEST_UNIT_READY, noise, outcome,
    serve_on_a_small_file_system,
};

const READ_ERROR: Sense = Sense(3, 0x11, 0);
const WRITE_ERROR: Sense = Sense(3, 0x0c, 0);

#[test]
fn no_acknowledged_write_is_lost_to_kill_9() {
    const SIZE: u64 = 128 << 10;
    const WRITES: u64 = 120;
    let rig = Rig::new(WRITES * SIZE);
    let mut target = rig.start();
    for round in 0..5 {
        let (client, bytes) = (rig.log_in(1), noise(round, WRITES * SIZE));
        let source = client.stage(0, &bytes);
        let send = |tag| {
            let data = Data::Out(source.slice(tag * SIZE, SIZE));
            client.send(command(tag, &initiator::write(tag * SIZE, SIZE, false), data)).unwrap();
        };
        (0..32).for_each(send);
        let mut acknowledged = Vec::new();
        for tag in 32..40 + 20 * round {
            acknowledged.push(client.response().unwrap());
            send(tag);
        }
        target.stop(Signal::KILL);
        target = rig.start();
        // An idle connection learns that its peer is gone only by sending.
        client.send(command(WRITES, &TEST_UNIT_READY, Data::None)).unwrap();
        acknowledged.extend(std::iter::from_fn(|| client.response().ok()));
        let again = rig.log_in(1);
        for response in acknowledged {
            outcome(&response).unwrap();
            let offset = response.tag * SIZE;
            let found = again.read(offset, SIZE).unwrap();
            assert!(found == bytes[offset as usize..][..SIZE as usize], "{response:?}");
        }
    }
}

#[test]
fn a_full_disk_is_an_error_until_space_is_freed() {
    let rig = Rig::new(MIB);
    let target =
        rig.start_with(serve_on_a_small_file_system(&rig.net.b, rig.image.directory.path()));
    let (client, bytes) = (rig.log_in(1), noise(1, 3 * MIB));
    client.write(0, &bytes).unwrap();
    assert_eq!(client.write(8 * MIB, &bytes), Err(Sense(7, 0x27, 7)));
    target.wait_for_line("No space left");
    assert!(client.read(0, 3 * MIB).unwrap() == bytes);

    let unmap_the_first_write = [0x41, 0x08, 0, 0, 0, 0, 0, 0x18, 0];
    client.give(&unmap_the_first_write, &[0; 512]).unwrap();
    client.write(8 * MIB, &bytes).unwrap();
    assert!(client.read(8 * MIB, 3 * MIB).unwrap() == bytes);
}

#[test]
fn a_read_that_comes_up_short_is_an_error_and_sends_no_data() {
    let rig = Rig::new(2 * MIB);
    let (target, client) = (rig.start(), rig.log_in(1));
    client.write(0, &noise(1, 2 * MIB)).unwrap();
    rig.image.resize(MIB);
    assert_eq!(client.read(MIB - 512, 1024), Err(CAPACITY_CHANGED));
    assert_eq!(client.bytes(client.span(0, 1024)), [0xee; 1024]);
    target.wait_for_line("now has 1048576 bytes");
    assert_eq!(client.read(0, 512).unwrap(), noise(1, 512));
}

/// Linux reports a failed write-back to one fdatasync only, and so does this.
#[test]
fn after_a_failed_flush_nothing_succeeds() {
    let rig = Rig::new(MIB);
    let injection =
        "-f --seccomp-bpf -o /dev/null -e fdatasync -e inject=fdatasync:error=EIO:when=2";
    let strace = rig.net.b.command("strace").words(injection);
    let target = rig.start_with(strace.arg(placewire()).words(SERVE).arg(&rig.image.path));
    let client = rig.log_in(1);
    client.run(&SYNCHRONIZE_CACHE).unwrap();
    client.write(0, &[1; 512]).unwrap();
    assert_eq!(client.give(&initiator::write(0, 512, true), &[2; 512]), Err(WRITE_ERROR));
    target.wait_for_line("cannot flush the disk: the kernel could not write data back: Input/out");
    assert_eq!(client.run(&SYNCHRONIZE_CACHE), Err(WRITE_ERROR));
    assert_eq!(client.write(0, &[3; 512]), Err(WRITE_ERROR));
    assert_eq!(client.read(0, 512), Err(READ_ERROR));
}

#[test]
fn an_initiator_that_stalls_amid_a_long_transfer_takes_no_core_and_stops_no_other() {
    let rig = Rig::new(MIB);
    let (target, other) = (rig.start(), rig.log_in(1));
    // With no background thread, it serves no Read until it polls.
    let builder = Endpoint::builder().transport(Transport::Kernel).background(false);
    let login = rig.login(2, false);
    let stalled = rig.net.a.run(|| Client::connect(&builder.open()?, rig.address, &login)).unwrap();
    let bytes = noise(1, MIB);
    let data = Data::Out(stalled.stage(0, &bytes));
    stalled.send(command(1, &initiator::write(0, MIB, false), data)).unwrap();
    assert_eq!(other.read(0, 512).unwrap(), [0; 512]);

    assert!(target.cpu_share(Duration::from_secs(1)) < 0.1, "it spins");
    outcome(&stalled.response().unwrap()).unwrap();
    assert!(rig.image.bytes(0, bytes.len()) == bytes);
}
