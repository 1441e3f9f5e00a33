//! RDMA Write payload at 25 Gb/s, a round trip of 50 µs and MTU 1500, with default settings.
//!
//! A frame of 1,514 bytes carries 1,448 of TCP payload, of which MPA takes 6 and DDP 14. So no
//! implementation gets more than 25 x 1,428 / 1,514 = 23.58 Gb/s on this link.

use std::net::SocketAddr;
use std::time::Duration;

use placewire::{Access, Buffer, CompletionQueue, Endpoint, MemoryRegion, QueuePair, Work};
use placewire_nic::sim::Interface;
use placewire_sys::Time;

use crate::world::{Machine, World};

const MESSAGE: usize = 64 << 10;
const SPAN: Duration = Duration::from_millis(100);

struct End {
    completions: CompletionQueue,
    pair: QueuePair,
    region: MemoryRegion,
}

impl End {
    fn new(machine: &Machine) -> Self {
        let domain = machine.endpoint.protection_domain();
        let completions = machine.endpoint.completion_queue(64).unwrap();
        let region = domain.register(Buffer::zeroed(MESSAGE), Access::REMOTE_WRITE).unwrap();
        Self { pair: domain.queue_pair(&completions).unwrap(), completions, region }
    }

    fn write_to(&self, peer: &Self) {
        self.pair.post(Work::write(self.region.span(), peer.region.span())).unwrap();
    }
}

/// The Gb/s that each client places in the server's memory, slow start included.
fn goodputs(case: &str, server: Interface, clients: &[Interface]) -> Vec<f64> {
    let mut world = World::new(1, false, Duration::from_micros(1));
    let machine = world.add(server, Endpoint::builder());
    let listener = machine.endpoint.listen(SocketAddr::new(machine.address, 7000)).unwrap();
    let sinks: Vec<_> = clients.iter().map(|_| End::new(machine)).collect();
    let mut sources = Vec::new();
    for (&interface, sink) in clients.iter().zip(&sinks) {
        let source = End::new(world.add(interface, Endpoint::builder()));
        source.pair.start_connect(listener.address(), [sources.len() as u8]).unwrap();
        (0..32).for_each(|_| source.write_to(sink));
        sources.push(source);
    }
    let end = Time(0) + SPAN;
    while world.network.now() < end {
        while let Some(request) = listener.poll() {
            let sink = &sinks[usize::from(request.info().private_data[0])];
            request.accept(&sink.pair, ()).unwrap();
        }
        for (source, sink) in sources.iter().zip(&sinks) {
            while let Some(completion) = source.completions.poll() {
                completion.result().unwrap();
                source.write_to(sink);
            }
        }
        world.advance(end);
    }
    let rate = |sink: &End| sink.pair.info().unwrap().bytes_received as f64 * 8.0;
    let rates: Vec<_> = sinks.iter().map(|sink| rate(sink) / SPAN.as_nanos() as f64).collect();
    println!("{case}: {rates:.2?} Gb/s");
    rates
}

/// Frames are lost in both directions.
fn goodput_at(loss: f64) -> f64 {
    let mut interface = Interface::default();
    interface.uplink.loss = loss;
    goodputs(&format!("{}% loss", loss * 100.0), interface, &[interface])[0]
}

/// Senders at 100 Gb/s into a queue of 64 KiB.
fn tail_drop(senders: usize) -> Vec<f64> {
    let (mut server, mut client) = (Interface::default(), Interface::default());
    server.downlink.queue = 64 << 10;
    client.uplink.bits_per_second = 100_000_000_000;
    goodputs("tail drop", server, &vec![client; senders])
}

#[test]
fn writes_fill_a_link_without_loss() {
    assert!(goodput_at(0.0) >= 23.0);
}

#[test]
fn writes_at_one_loss_in_a_thousand() {
    assert!(goodput_at(0.001) >= 7.0);
}

#[test]
fn writes_at_one_loss_in_a_hundred() {
    assert!(goodput_at(0.01) >= 2.3);
}

#[test]
fn writes_under_tail_drop() {
    assert!(tail_drop(1)[0] >= 18.0);
}

#[test]
fn two_writers_share_a_bottleneck() {
    let rates = tail_drop(2);
    assert!(rates[0] <= 2.0 * rates[1] && rates[1] <= 2.0 * rates[0]);
    assert!(rates[0] + rates[1] >= 18.0);
}
