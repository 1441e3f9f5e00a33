//! Endpoints on a simulated link, in virtual time.

use std::net::IpAddr;

use placewire_nic::{Port, Routes};
use placewire_sys::Time;

use crate::engine::Clock;
use crate::{Endpoint, EndpointBuilder, Result};

/// One host of a simulated network.
pub struct SimulatedHost {
    /// Its port.
    pub port: Box<dyn Port>,
    /// Its routes.
    pub routes: Box<dyn Routes>,
    /// The address that it connects from.
    pub address: IpAddr,
    /// Reads the virtual time.
    pub clock: Box<dyn Fn() -> Time + Send>,
    /// Decides every random number that the endpoint draws.
    pub seed: u64,
}

/// An endpoint in virtual time. It moves only when it is polled, so do not wait on it.
pub fn simulated_endpoint(builder: EndpointBuilder, host: SimulatedHost) -> Result<Endpoint> {
    let mut seed = [0; 32];
    seed[..8].copy_from_slice(&host.seed.to_le_bytes());
    let mut clock = Some(Clock::Virtual(host.clock));
    let clock = || clock.take().expect("there is one engine");
    let mut engines = builder.background(false).engines(1).build(clock, seed)?;
    engines[0].network.simulate(host.port, host.routes, host.address)?;
    Endpoint::start(engines)
}

/// Runs `work` with the engine locked, so that a test can see what waits for that lock.
pub fn while_locked<T>(endpoint: &Endpoint, work: impl FnOnce() -> T) -> T {
    endpoint.with_engine(|_| work())
}

/// When [`Endpoint::progress`] has to run even if no frame arrives.
pub fn deadline(endpoint: &Endpoint) -> Time {
    endpoint.with_engine(|engine| engine.deadline())
}

/// How many events and completions wait, so that a caller can take them without driving the engine.
pub fn queued(endpoint: &Endpoint) -> (usize, usize) {
    endpoint.with_engine(|engine| {
        let resources = &engine.resources;
        let events = resources.events.as_ref().map_or(0, |events| events.items.len());
        (events, resources.completions.iter().map(|(_, queue)| queue.items.len()).sum())
    })
}
