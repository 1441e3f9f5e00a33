//! A disk that the test holds still: what has to wait for it does, and nothing else.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use lab::{Host, wait_until};
use placewire_srp::initiator::{self, Data, command, for_unit};
use placewire_srp::scsi::Unit;
use placewire_srp::{Medium, Target, TargetPort};

use crate::rig::{Client, SYNCHRONIZE_CACHE, TEST_UNIT_READY, endpoint, outcome};

const ABORT_TASK: u8 = 0x01;
const ORDERED: u8 = 2;
const PORT: TargetPort = TargetPort { id_ext: 1, ioc_guid: 2 };

/// The one block that can be read with no wait.
const CACHED: u64 = 4096;

#[derive(Default)]
struct State {
    /// The call that does not return.
    held: Mutex<&'static str>,
    /// The calls that have begun.
    calls: Mutex<Vec<&'static str>>,
    stopped: AtomicBool,
}

struct HeldDisk(Arc<State>);

impl HeldDisk {
    fn enter(&self, call: &'static str) -> io::Result<()> {
        self.0.calls.lock().unwrap().push(call);
        wait_until("the disk's release", || *self.0.held.lock().unwrap() != call);
        Ok(())
    }
}

impl Medium for HeldDisk {
    fn unit(&self) -> Unit {
        Unit { blocks: 1 << 20, read_only: false, serial: 1 }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.unit().blocks * 512)
    }

    fn cached_size(&self) -> Option<u64> {
        None
    }

    fn port(&self) -> TargetPort {
        PORT
    }

    fn read_cached(&self, offset: u64, out: &mut [u8]) -> bool {
        out.fill(0xca);
        offset == CACHED
    }

    fn read(&self, _: u64, out: &mut [u8]) -> io::Result<()> {
        out.fill(0x5a);
        self.enter("read")
    }

    fn write(&self, _: u64, _: &[u8]) -> io::Result<()> {
        self.enter("write")
    }

    fn punch(&self, _: u64, _: u64) -> io::Result<bool> {
        self.enter("punch").map(|()| true)
    }

    fn flush(&self) -> io::Result<()> {
        self.enter("flush")
    }
}

struct Bench {
    host: Host,
    address: SocketAddr,
    state: Arc<State>,
    second: Arc<State>,
}

impl Bench {
    fn holding(call: &'static str) -> Self {
        let (host, state) = (Host::new(), Arc::new(State::default()));
        let second = Arc::new(State::default());
        *state.held.lock().unwrap() = call;
        let (address, target) = host.run(|| {
            let endpoint = endpoint();
            let listener = endpoint.listen(([127, 0, 0, 1], 0).into()).unwrap();
            // The second is never held, and only a login that names both gets it.
            let disks = vec![HeldDisk(state.clone()), HeldDisk(second.clone())];
            (listener.address(), Target::new(&endpoint, listener, disks).unwrap())
        });
        let watched = state.clone();
        host.thread(move || target.run(|| watched.stopped.load(SeqCst), |_| ()));
        Self { host, address, state, second }
    }

    fn log_in(&self, port: u64, joins: bool) -> Client {
        let request = initiator::login(PORT, port, joins);
        self.host.run(|| Client::connect(&endpoint(), self.address, &request)).unwrap()
    }

    fn calls(&self) -> Vec<&'static str> {
        self.state.calls.lock().unwrap().clone()
    }

    #[track_caller]
    fn wait_for_calls(&self, calls: &[&str]) {
        wait_until(&format!("the calls {calls:?}"), || self.calls() == calls);
    }

    fn release(&self) {
        *self.state.held.lock().unwrap() = "";
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.release();
        self.state.stopped.store(true, SeqCst);
    }
}

fn write(tag: u64, fua: bool) -> Vec<u8> {
    command(tag, &initiator::write(0, 512, fua), Data::Immediate(&[1; 512]))
}

fn management(tag: u64, function: u8, task: u64) -> Vec<u8> {
    let mut unit = vec![0; 48];
    (unit[0], unit[30]) = (0x01, function);
    unit[8..16].copy_from_slice(&tag.to_be_bytes());
    unit[32..40].copy_from_slice(&task.to_be_bytes());
    unit
}

/// WRITE SAME(10) and UNMAP, each of which frees the first 65,535 blocks.
fn discards(tag: u64) -> [Vec<u8>; 2] {
    let list = [[0, 22, 0, 16, 0, 0, 0, 0], [0; 8], [0, 0, 0xff, 0xff, 0, 0, 0, 0]].concat();
    [
        command(tag, &[0x41, 0x08, 0, 0, 0, 0, 0, 0xff, 0xff], Data::Immediate(&[0; 512])),
        command(tag, &[0x42, 0, 0, 0, 0, 0, 0, 0, 24], Data::Immediate(&list)),
    ]
}

/// Two later commands are answered in turn, so nothing else was ready to be.
#[track_caller]
fn assert_nothing_is_answered(client: &Client) {
    for tag in [1000, 1001] {
        assert_eq!(client.call(command(tag, &TEST_UNIT_READY, Data::None)).unwrap().tag, tag);
    }
}

#[test]
fn fua_and_synchronize_cache_wait_for_a_flush_that_began_after_them() {
    let bench = Bench::holding("flush");
    let client = bench.log_in(1, false);
    client.send(write(10, true)).unwrap();
    bench.wait_for_calls(&["write", "flush"]);
    assert_eq!(client.call(write(11, false)).unwrap().tag, 11);
    client.send(command(12, &SYNCHRONIZE_CACHE, Data::None)).unwrap();
    assert_nothing_is_answered(&client);
    bench.release();
    for tag in [10, 12] {
        let response = client.response().unwrap();
        assert_eq!((response.tag, outcome(&response)), (tag, Ok(())));
    }
    assert_eq!(bench.calls(), ["write", "flush", "write", "flush"]);
}

#[test]
fn a_stuck_write_stops_neither_reads_nor_logins() {
    let bench = Bench::holding("write");
    let client = bench.log_in(1, false);
    client.send(write(10, false)).unwrap();
    bench.wait_for_calls(&["write"]);
    assert_eq!(client.read(512, 512).unwrap(), [0x5a; 512]);
    assert_eq!(bench.log_in(2, false).read(CACHED, 512).unwrap(), [0xca; 512]);
    bench.release();
    assert_eq!(client.response().unwrap().tag, 10);
}

/// Otherwise a client that has restarted would see a block change that it has not written.
#[test]
fn no_read_overtakes_a_change_from_a_lost_connection() {
    let write = command(10, &initiator::write(0, 8192, false), Data::Immediate(&[1; 8192]));
    let [fill, unmap] = discards(10);
    for (change, call) in [(write, "write"), (fill, "punch"), (unmap, "punch")] {
        let bench = Bench::holding(call);
        let lost = bench.log_in(1, false);
        lost.send(change).unwrap();
        bench.wait_for_calls(&[call]);
        let client = bench.log_in(1, false);
        for offset in [CACHED, 7680] {
            let sink = Data::In(client.span(0, 1024));
            client.send(command(offset, &initiator::read(offset, 1024), sink)).unwrap();
        }
        assert_nothing_is_answered(&client);
        client.read(64 << 20, 512).unwrap();
        assert_eq!(bench.calls(), [call, "read"]);
        bench.release();
        assert_eq!([(); 2].map(|()| client.response().unwrap().tag), [CACHED, 7680]);
        assert_eq!(client.read(CACHED, 512).unwrap(), [0xca; 512]);
    }
}

#[test]
fn a_queue_of_discards_does_not_all_go_before_another_clients_write() {
    for discard in discards(10) {
        let bench = Bench::holding("punch");
        let (greedy, other) = (bench.log_in(1, false), bench.log_in(2, false));
        (0..100).for_each(|_| greedy.send(discard.clone()).unwrap());
        for tag in [11, 12] {
            assert_eq!(greedy.call(management(tag, ABORT_TASK, 99)).unwrap().tag, tag);
        }
        other.send(write(10, false)).unwrap();
        assert_nothing_is_answered(&other);
        bench.release();
        assert_eq!(other.response().unwrap().tag, 10);
        (0..100).for_each(|_| outcome(&greedy.response().unwrap()).unwrap());
        let place = bench.calls().iter().position(|&call| call == "write").unwrap();
        assert!(place <= 8, "it came after {place} discards");
    }
}

#[test]
fn an_aborted_read_sends_nothing_and_returns_its_credit() {
    let bench = Bench::holding("read");
    let client = bench.log_in(1, false);
    let sink = client.span(0, 512);
    client.send(command(10, &initiator::read(0, 512), Data::In(sink))).unwrap();
    bench.wait_for_calls(&["read"]);
    client.send(management(11, ABORT_TASK, 10)).unwrap();
    assert_nothing_is_answered(&client);
    bench.release();
    let response = client.response().unwrap();
    assert_eq!((response.tag, response.code, response.credits), (11, Some(0), 2));
    assert_eq!(client.bytes(sink), [0; 512]);

    assert_eq!(client.call(management(12, ABORT_TASK, 99)).unwrap().code, Some(0));
    assert_eq!(client.call(management(13, 0x40, 0)).unwrap().code, Some(4));
}

#[test]
fn a_reset_aborts_the_tasks_on_all_of_one_initiators_channels() {
    for function in [0x02, 0x04, 0x08] {
        let bench = Bench::holding("write");
        let (first, second) = (bench.log_in(1, false), bench.log_in(1, true));
        let stranger = bench.log_in(2, false);
        for client in [&second, &stranger] {
            client.send(write(10, false)).unwrap();
            assert_nothing_is_answered(client);
        }
        first.send(management(11, function, 0)).unwrap();
        assert_nothing_is_answered(&first);
        bench.release();
        assert_eq!(first.response().unwrap().code, Some(0));
        assert_eq!(second.response().unwrap().status, 0x40);
        assert_eq!(stranger.response().unwrap().status, 0);
    }
}

#[test]
fn an_ordered_command_keeps_its_place() {
    let bench = Bench::holding("write");
    let client = bench.log_in(1, false);
    let mut ordered = command(11, &TEST_UNIT_READY, Data::None);
    ordered[29] = ORDERED;
    for unit in [write(10, false), ordered, command(12, &TEST_UNIT_READY, Data::None)] {
        client.send(unit).unwrap();
    }
    assert_eq!(client.call(management(13, ABORT_TASK, 99)).unwrap().tag, 13);
    bench.release();
    assert_eq!([(); 3].map(|()| client.response().unwrap().tag), [10, 11, 12]);
}

#[test]
fn a_request_without_a_credit_ends_the_channel() {
    let bench = Bench::holding("write");
    let client = bench.log_in(1, false);
    for tag in 0..=client.credits {
        client.send(write(tag.into(), false)).unwrap();
    }
    assert_eq!(client.logout_reason(), 0);
    bench.release();
    bench.log_in(1, false).write(0, &[1; 512]).unwrap();
}

#[test]
fn a_slow_disk_and_its_reset_neither_delay_nor_abort_another() {
    const RESET: u8 = 0x08;
    let bench = Bench::holding("write");
    let login = initiator::login(TargetPort::of_list(&[PORT; 2]), 1, false);
    let client = bench.host.run(|| Client::connect(&endpoint(), bench.address, &login)).unwrap();
    let answer = |request| client.call(request).map(|it| (it.tag, it.status, it.code)).unwrap();
    client.send(write(1, false)).unwrap();
    bench.wait_for_calls(&["write"]);
    assert_eq!(answer(for_unit(1, write(2, true))), (2, 0, None));
    assert_eq!(answer(for_unit(1, management(3, RESET, 0))), (3, 0, Some(0)));
    assert_eq!(answer(for_unit(1, management(4, ABORT_TASK, 1))), (4, 0, Some(0)));
    bench.release();
    assert_eq!(client.response().map(|it| (it.tag, it.status)).unwrap(), (1, 0));

    *bench.state.held.lock().unwrap() = "write";
    client.send(write(5, false)).unwrap();
    bench.wait_for_calls(&["write", "write"]);
    client.send(management(6, RESET, 0)).unwrap();
    assert_eq!(answer(for_unit(1, management(7, RESET, 0))), (7, 0, Some(0)));
    bench.release();
    assert_eq!([(); 2].map(|()| client.response().unwrap().tag), [5, 6]);
}

#[test]
fn a_disk_that_hangs_keeps_no_other_from_its_last_flush() {
    let bench = Bench::holding("flush");
    let login = initiator::login(TargetPort::of_list(&[PORT; 2]), 1, false);
    let client = bench.host.run(|| Client::connect(&endpoint(), bench.address, &login)).unwrap();
    for unit in [0, 1] {
        client.call(for_unit(unit, write(1, false))).unwrap();
    }
    drop(client);
    bench.state.stopped.store(true, SeqCst);
    wait_until("the second disk's flush", || bench.second.calls.lock().unwrap().contains(&"flush"));
}
