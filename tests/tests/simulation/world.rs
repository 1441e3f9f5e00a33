//! Endpoints on one simulated network, and the passing of their time.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use placewire::internals::{SimulatedHost, deadline, simulated_endpoint};
use placewire::{Endpoint, EndpointBuilder};
use placewire_nic::Port;
use placewire_nic::sim::{Host, Interface, Network};
use placewire_sys::Time;

/// An engine that asks for this many turns at one instant would spin on a real clock.
const MOST_TURNS_AT_ONCE: u32 = 10_000;

type Hook = Arc<Mutex<Option<Box<dyn FnMut() + Send>>>>;

pub struct Machine {
    pub host: Host,
    pub address: IpAddr,
    pub endpoint: Endpoint,
    on_clock: Hook,
}

impl Machine {
    /// Makes a call that blocks. Nothing else would move meanwhile, so `others` runs whenever the
    /// endpoint reads its clock.
    pub fn block<T>(
        &self,
        others: impl FnMut() + Send + 'static,
        call: impl FnOnce(&Endpoint) -> T,
    ) -> T {
        *self.on_clock.lock().unwrap() = Some(Box::new(others));
        let result = call(&self.endpoint);
        *self.on_clock.lock().unwrap() = None;
        result
    }
}

pub struct World {
    pub network: Network,
    pub machines: Vec<Machine>,
    seed: u64,
    ipv6: bool,
    /// The least time between two polls, so that frames also come in batches.
    poll_interval: Duration,
    turns_at_once: u32,
}

impl World {
    pub fn new(seed: u64, ipv6: bool, poll_interval: Duration) -> Self {
        let network = Network::new(seed);
        Self { network, machines: Vec::new(), seed, ipv6, poll_interval, turns_at_once: 0 }
    }

    pub fn address_of(&self, host: Host) -> IpAddr {
        if self.ipv6 { host.ipv6() } else { host.ipv4() }
    }

    pub fn add(&mut self, interface: Interface, builder: EndpointBuilder) -> &Machine {
        let host = self.network.add_host(interface);
        self.add_engine(host, Box::new(self.network.port(host)), builder)
    }

    pub fn add_engine(
        &mut self,
        host: Host,
        port: Box<dyn Port>,
        builder: EndpointBuilder,
    ) -> &Machine {
        let network = self.network.clone();
        let (address, on_clock) = (self.address_of(host), Hook::default());
        let hook = Arc::clone(&on_clock);
        let simulated = SimulatedHost {
            port,
            routes: Box::new(network.routes(host)),
            address,
            clock: Box::new(move || {
                if let Ok(Some(others)) = hook.lock().as_deref_mut() {
                    others();
                }
                network.now()
            }),
            seed: self.seed << 8 | self.machines.len() as u64,
        };
        let endpoint = simulated_endpoint(builder, simulated).unwrap();
        self.machines.push(Machine { host, address, endpoint, on_clock });
        &self.machines[self.machines.len() - 1]
    }

    /// Moves to the next frame or deadline, or to `wake` if that is sooner.
    pub fn advance(&mut self, wake: Time) {
        let now = self.network.now();
        let running = self.machines.iter().filter(|machine| !self.network.is_paused(machine.host));
        let deadlines = running.map(|machine| deadline(&machine.endpoint));
        let next = deadlines.fold(wake.min(self.network.next_event_time()), Time::min);
        assert!(next != Time::NEVER, "hang: nothing is left to happen");
        if next <= now {
            self.turns_at_once += 1;
            assert!(self.turns_at_once < MOST_TURNS_AT_ONCE, "hang: {}", self.spinners());
            self.network.advance_to(now);
        } else {
            self.turns_at_once = 0;
            self.network.advance_to(next.max(now + self.poll_interval));
        }
    }

    fn spinners(&self) -> String {
        let due = |machine: &&Machine| deadline(&machine.endpoint) <= self.network.now();
        let hosts: Vec<_> =
            self.machines.iter().filter(due).map(|machine| machine.address).collect();
        format!("time stands still, and the engines of {hosts:?} want another turn")
    }
}
