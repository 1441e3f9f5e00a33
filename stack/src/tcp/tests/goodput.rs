//! Goodput and fairness at 25 Gb/s, a round trip of 50 µs and MTU 1500, with default settings.

use placewire_nic::sim::Interface;

use super::rig::{CLIENT, Rig, SERVER, ms};
use crate::tcp::Settings;

/// In Gb/s for each client, over the first 200 ms.
fn goodputs(server: Interface, clients: &[Interface]) -> Vec<f64> {
    let mut rig = Rig::with(1, &[&[server], clients].concat(), Settings::default());
    for client in CLIENT..=clients.len() {
        rig.open(client);
    }
    for client in CLIENT..=clients.len() {
        rig.send(client, u64::MAX);
    }
    rig.run_for(ms(200));
    let rates =
        rig.nodes[SERVER].ends.iter().map(|end| end.received as f64 * 8.0 / 0.2e9).collect();
    println!("{rates:.2?} Gb/s, {:?}", rig.counters(CLIENT));
    rates
}

/// Frames are lost in both directions.
fn goodput_at(loss: f64) -> f64 {
    let mut interface = Interface::default();
    interface.uplink.loss = loss;
    goodputs(interface, &[interface])[0]
}

/// Senders at 100 Gb/s into a queue of 64 KiB.
fn tail_drop(senders: usize) -> Vec<f64> {
    let (mut server, mut client) = (Interface::default(), Interface::default());
    server.downlink.queue = 64 << 10;
    client.uplink.bits_per_second = 100_000_000_000;
    goodputs(server, &vec![client; senders])
}

#[test]
fn without_loss() {
    assert!(goodput_at(0.0) >= 23.0);
}

#[test]
fn at_one_loss_in_a_thousand() {
    assert!(goodput_at(0.001) >= 15.0);
}

#[test]
fn at_one_loss_in_a_hundred() {
    assert!(goodput_at(0.01) >= 10.0);
}

#[test]
fn under_tail_drop() {
    assert!(tail_drop(1)[0] >= 18.0);
}

#[test]
fn two_flows_share_a_bottleneck() {
    let rates = tail_drop(2);
    assert!(rates[0] <= 2.0 * rates[1] && rates[1] <= 2.0 * rates[0]);
    assert!(rates[0] + rates[1] >= 18.0);
}
