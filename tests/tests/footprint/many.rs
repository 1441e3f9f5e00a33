//! One engine with very many connections of our TCP, on the simulated link, which needs no
//! descriptor or port of the host's.

use std::net::SocketAddr;
use std::time::Duration;

use lab::{alone, resident};
use placewire::internals::{SimulatedHost, simulated_endpoint};
use placewire::{Access, Buffer, Endpoint, State, Work};
use placewire_nic::sim::{Interface, Network};

const CONNECTIONS: usize = 100_000;
const AT_ONCE: usize = 500;
/// One listener has too few peers' ports for them all.
const LISTENERS: usize = 4;

#[test]
fn one_engine_holds_100_000_connections() {
    alone(|| {
        let (network, before) = (Network::new(1), resident());
        let [near, far] = [(); 2].map(|()| network.add_host(Interface::default()));
        let [client, server] = [(near, 1), (far, 2)].map(|(host, seed)| {
            let clock = network.clone();
            let (port, routes) = (Box::new(network.port(host)), Box::new(network.routes(host)));
            let clock = Box::new(move || clock.now());
            let host = SimulatedHost { port, routes, address: host.ipv4(), clock, seed };
            simulated_endpoint(Endpoint::builder().max_connections(CONNECTIONS), host).unwrap()
        });
        let [(near_domain, near_queue), (far_domain, far_queue)] = [&client, &server]
            .map(|it| (it.protection_domain(), it.completion_queue(AT_ONCE).unwrap()));
        let region = far_domain.register(Buffer::zeroed(8), Access::REMOTE_ATOMIC).unwrap();
        let step = || {
            network.advance_to(network.now() + Duration::from_micros(50));
            while client.progress() | server.progress() {}
            assert!(network.now().0 < 60_000_000_000, "stalled");
        };
        let (mut ends, mut far_ends) = (Vec::new(), Vec::new());
        for port in 7174..7174 + LISTENERS as u16 {
            let listener = server.listen(SocketAddr::new(far.ipv4(), port)).unwrap();
            for _ in 0..CONNECTIONS / LISTENERS / AT_ONCE {
                let first = ends.len();
                ends.extend((0..AT_ONCE).map(|_| near_domain.queue_pair(&near_queue).unwrap()));
                ends[first..]
                    .iter()
                    .for_each(|end| end.start_connect(listener.address(), ()).unwrap());
                while ends[first..].iter().any(|end| end.state() != State::Connected) {
                    step();
                    while let Some(request) = listener.poll() {
                        far_ends.push(far_domain.queue_pair(&far_queue).unwrap());
                        request.accept(far_ends.last().unwrap(), ()).unwrap();
                    }
                }
            }
        }
        for some in ends.chunks(AT_ONCE) {
            some.iter().for_each(|end| end.post(Work::fetch_add((), region.span(), 1)).unwrap());
            for _ in some {
                let mut polls = std::iter::repeat_with(|| near_queue.poll().ok_or_else(step));
                polls.find_map(Result::ok).unwrap().result().unwrap();
            }
        }
        assert_eq!(server.counters().connections, CONNECTIONS);
        assert_eq!(region.deregister()[..], (CONNECTIONS as u64).to_ne_bytes());
        eprintln!("{} resident bytes each", (resident() - before) / (2 * CONNECTIONS));
    });
}
