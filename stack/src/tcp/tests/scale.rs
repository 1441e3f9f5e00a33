//! Many flows on one engine.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::rig::{CLIENT, Rig, SERVER, ms};
use crate::stream::ByteStream;

/// Counts the pages in memory among those of `len` bytes from `address`.
fn resident_pages(address: usize, len: usize) -> usize {
    let page = rustix::param::page_size();
    let mut entries = vec![0; len / page * 8];
    let map = File::open("/proc/self/pagemap").expect("this test needs /proc/self/pagemap");
    map.read_exact_at(&mut entries, (address / page * 8) as u64).unwrap();
    entries.as_chunks().0.iter().filter(|entry| u64::from_ne_bytes(**entry) >> 63 == 1).count()
}

#[test]
fn an_idle_flow_gives_its_pages_back_and_works_on() {
    let mut rig = Rig::connected();
    let sending = rig.stream(CLIENT).reserve(1).unwrap().as_ptr().addr();
    // Only bytes that are left unread reach the receive ring.
    rig.program(CLIENT, |end| end.read_limit = 0);
    rig.send(SERVER, 1);
    rig.run_for(ms(1));
    let receiving = rig.stream(CLIENT).received().as_ptr().addr();
    let resident = || [sending, receiving].map(|ring| resident_pages(ring, 1 << 20));
    for _ in 0..2 {
        [CLIENT, SERVER].into_iter().for_each(|node| rig.send(node, 1 << 20));
        rig.program(CLIENT, |end| end.read_limit = end.received);
        rig.run_for(ms(2));
        rig.program(CLIENT, |end| end.read_limit = u64::MAX);
        rig.deliver(ms(2));
        assert_eq!(resident(), [(1 << 20) / rustix::param::page_size(); 2]);
        rig.run_for(ms(101));
        assert_eq!(resident(), [0; 2]);
    }
}

#[test]
fn bytes_that_wait_behind_a_gap_keep_their_pages() {
    let mut rig = Rig::connected();
    let (mut first, until) = (None, rig.now() + ms(500));
    rig.filter(move |seen| {
        seen.len == 0 || seen.at > until || *first.get_or_insert(seen.header.seq) != seen.header.seq
    });
    rig.send(CLIENT, 10_000);
    assert!(rig.deliver(ms(2000)) > ms(500));
}

#[test]
fn ten_thousand_idle_flows_cost_few_mappings_and_no_polls() {
    // Long enough that no keep-alive falls within the test.
    let settings = crate::tcp::Settings { timeout: ms(60_000), ..Default::default() };
    let mut rig = Rig::with(1, &[placewire_nic::sim::Interface::default(); 2], settings);
    for _ in 0..10_000 {
        rig.open(CLIENT);
        rig.send(CLIENT, 100);
    }
    rig.run_for(ms(200));
    assert!(rig.nodes[SERVER].ends.iter().all(|end| end.received == 100));
    // Both ends are in this process, and the kernel allows 65,530.
    assert!(fs::read_to_string("/proc/self/maps").unwrap().lines().count() < 10_000);
    let polls = rig.nodes[SERVER].polls;
    rig.run_for(ms(1000));
    assert_eq!(rig.nodes[SERVER].polls, polls);
}
