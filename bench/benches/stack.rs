//! The whole stack over the simulated link, with both ends on one thread.
//!
//! The link's time is virtual and costs nothing, so a figure is the CPU time of the two ends and of
//! the simulator's copies.

use std::net::SocketAddr;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use placewire::internals::{self, SimulatedHost};
use placewire::{
    Access, Buffer, CompletionQueue, Endpoint, Operation, ProtectionDomain, QueuePair, Span, State,
    Work,
};
use placewire_nic::sim::{Host, Interface, Network};
use placewire_sys::Time;

/// The MTU, the size of a message and the number of connections.
const CASES: [(usize, usize, usize); 4] =
    [(1500, 64, 1), (1500, 64 << 10, 1), (1500, 64 << 10, 100), (9000, 64 << 10, 1)];
/// How many messages each iteration moves. They are all posted at once, to the connections in turn.
const BATCH: usize = 100;
/// Frames gather between polls, as they do for an end that is busy.
const POLL_INTERVAL: Duration = Duration::from_micros(10);

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, operation) in
        [("write", Operation::Write), ("read", Operation::Read), ("send", Operation::Send)]
    {
        let mut group = criterion.benchmark_group(format!("stack/{name}"));
        for (mtu, size, connections) in CASES {
            let mut pair = Pair::connect(mtu, size, connections);
            let rights = Access::REMOTE_WRITE | Access::REMOTE_READ;
            let region = pair.server.domain.register(Buffer::zeroed(size), rights).unwrap();
            group.throughput(Throughput::Bytes((BATCH * size) as u64));
            let name = format!("mtu-{mtu}/connections-{connections}");
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| pair.move_batch(operation, region.span()));
            });
        }
    }
    criterion.final_summary();
}

struct End {
    endpoint: Endpoint,
    domain: ProtectionDomain,
    completions: CompletionQueue,
    queue_pairs: Vec<QueuePair>,
    idle: Vec<Buffer>,
}

impl End {
    fn new(network: &Network, host: Host, seed: u64, size: usize, connections: usize) -> Self {
        let clock = network.clone();
        let host = SimulatedHost {
            port: Box::new(network.port(host)),
            routes: Box::new(network.routes(host)),
            address: host.ipv4(),
            clock: Box::new(move || clock.now()),
            seed,
        };
        let endpoint = internals::simulated_endpoint(Endpoint::builder(), host).unwrap();
        let domain = endpoint.protection_domain();
        let completions = endpoint.completion_queue(32 * BATCH).unwrap();
        let queue_pairs =
            (0..connections).map(|_| domain.queue_pair(&completions).unwrap()).collect();
        let idle = (0..BATCH).map(|_| Buffer::from(vec![0x42; size])).collect();
        Self { endpoint, domain, completions, queue_pairs, idle }
    }

    /// Takes back the buffers of finished work, and counts its completions.
    fn reap(&mut self) -> usize {
        let mut count = 0;
        while let Some(completion) = self.completions.poll() {
            completion.result().unwrap();
            self.idle.extend(completion.into_buffers());
            count += 1;
        }
        count
    }
}

fn take_last(buffers: &mut Vec<Buffer>, count: usize) -> impl Iterator<Item = Buffer> {
    buffers.drain(buffers.len() - count..)
}

struct Pair {
    network: Network,
    client: End,
    server: End,
}

impl Pair {
    fn connect(mtu: usize, size: usize, connections: usize) -> Self {
        // As the xdp port has.
        let (network, transmit_ring) = (Network::new(1), 256);
        let [near, far] =
            [(); 2].map(|()| network.add_host(Interface { mtu, transmit_ring, ..<_>::default() }));
        let (client, server) = (
            End::new(&network, near, 1, size, connections),
            End::new(&network, far, 2, size, connections),
        );
        let pair = Self { network, client, server };
        let address = SocketAddr::new(far.ipv4(), 7174);
        let listener = pair.server.endpoint.listen(address).unwrap();
        for (near, far) in pair.client.queue_pairs.iter().zip(&pair.server.queue_pairs) {
            near.start_connect(address, ()).unwrap();
            while near.state() == State::Connecting {
                pair.advance();
                if let Some(request) = listener.poll() {
                    request.accept(far, ()).unwrap();
                }
                pair.client.endpoint.progress();
            }
        }
        pair
    }

    /// Returns once all of the batch has completed.
    fn move_batch(&mut self, operation: Operation, remote: Span) {
        let (mut expected, each) = (0, BATCH / self.client.queue_pairs.len());
        for (near, far) in self.client.queue_pairs.iter().zip(&self.server.queue_pairs) {
            for buffer in take_last(
                &mut self.server.idle,
                if operation == Operation::Send { each } else { 0 },
            ) {
                far.post_receive(0, buffer).unwrap();
                expected += 1;
            }
            let batch = take_last(&mut self.client.idle, each).map(|buffer| match operation {
                Operation::Write => Work::write(buffer, remote),
                Operation::Read => Work::read(buffer, remote),
                _ => Work::send(buffer),
            });
            near.post_all(&mut batch.collect()).unwrap();
            expected += each;
        }
        while expected > 0 {
            self.advance();
            expected -= self.client.reap() + self.server.reap();
        }
    }

    /// Moves on to the next frame or timer.
    fn advance(&self) {
        let timers = [&self.client, &self.server].map(|end| internals::deadline(&end.endpoint));
        let next = timers.into_iter().fold(self.network.next_event_time(), Time::min);
        assert!(next < Time::NEVER, "stalled: {:?}", self.client.queue_pairs[0].error());
        self.network.advance_to(next.max(self.network.now() + POLL_INTERVAL));
    }
}
