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
    assert!(goodput_at(0.001) >= 15.0);
}

#[test]
fn writes_at_one_loss_in_a_hundred() {
    assert!(goodput_at(0.01) >= 10.0);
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

/// Sixteen writers into a host that takes 1.2 µs of an engine's time for each frame. In Gb/s.
fn goodput_of_engines(count: usize) -> f64 {
    const BRIEF: Duration = Duration::from_millis(30);
    let mut world = World::new(1, false, Duration::from_micros(1));
    let frame_cost = Duration::from_nanos(1200);
    let host =
        world.network.add_host(Interface { queues: count, frame_cost, ..Interface::default() });
    let ports = (0..count).map(|queue| Box::new(world.network.port_on(host, queue)) as _);
    let address = SocketAddr::new(host.ipv4(), 7000);
    let mut listeners = Vec::new();
    for port in placewire_nic::share(ports.collect()).unwrap() {
        let engine = world.add_engine(host, Box::new(port), Endpoint::builder());
        listeners.push(engine.endpoint.listen(address).unwrap());
    }
    let client = world.add(Interface::default(), Endpoint::builder());
    let sources = Vec::from_iter((0..16).map(|_| End::new(client)));
    for (index, source) in (0u8..).zip(&sources) {
        source.pair.start_connect(address, [index]).unwrap();
    }
    let (mut sinks, end) = (Vec::new(), Time(0) + BRIEF);
    while world.network.now() < end {
        for (engine, listener) in world.machines.iter().zip(&listeners) {
            while let Some(request) = listener.poll() {
                let (source, sink) =
                    (&sources[usize::from(request.info().private_data[0])], End::new(engine));
                request.accept(&sink.pair, ()).unwrap();
                (0..2).for_each(|_| source.write_to(&sink));
                sinks.push((source, sink));
            }
        }
        world.machines[count].endpoint.progress();
        for (source, sink) in &sinks {
            while let Some(completion) = source.completions.poll() {
                completion.result().unwrap();
                source.write_to(sink);
            }
        }
        world.advance(end);
    }
    let bytes: u64 = sinks.iter().map(|(_, sink)| sink.pair.info().unwrap().bytes_received).sum();
    bytes as f64 * 8.0 / BRIEF.as_nanos() as f64
}

#[test]
fn two_engines_on_two_queues_take_nearly_twice_what_one_does() {
    let [one, two] = [1, 2].map(goodput_of_engines);
    println!("one engine: {one:.1} Gb/s, two: {two:.1}");
    assert!(one > 8.0 && two >= 1.8 * one);
}
