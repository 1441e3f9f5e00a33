//! Many flows on one engine.

use super::rig::{CLIENT, Rig, SERVER, ms};

#[test]
fn bytes_that_wait_behind_a_gap_outlast_an_idle_time() {
    let mut rig = Rig::connected();
    let (mut first, until) = (None, rig.now() + ms(500));
    rig.filter(move |seen| {
        seen.len == 0 || seen.at > until || *first.get_or_insert(seen.header.seq) != seen.header.seq
    });
    rig.send(CLIENT, 10_000);
    assert!(rig.deliver(ms(2000)) > ms(500));
}

#[test]
fn ten_thousand_idle_flows_cost_no_polls() {
    // Long enough that no keep-alive falls within the test.
    let settings = crate::tcp::Settings { timeout: ms(60_000), ..Default::default() };
    let mut rig = Rig::with(1, &[placewire_nic::sim::Interface::default(); 2], settings);
    for _ in 0..10_000 {
        rig.open(CLIENT);
        rig.send(CLIENT, 100);
    }
    rig.run_for(ms(200));
    assert!(rig.nodes[SERVER].ends.iter().all(|end| end.received == 100));
    let polls = rig.nodes[SERVER].polls;
    rig.run_for(ms(1000));
    assert_eq!(rig.nodes[SERVER].polls, polls);
}
