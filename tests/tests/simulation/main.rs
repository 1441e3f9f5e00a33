//! Whole endpoints on a simulated network, in virtual time.
//!
//! A seed decides a scenario: the hosts, the faults of their links, and a random
//! program for each direction of each connection. A run carries it out through
//! the public API, and compares every completion and every byte with what the model foretold.
//! In some seeds a stock smoltcp socket also exchanges bytes with one of the endpoints.

mod dice;
mod exchange;
mod goodput;
mod lane;
mod loans;
mod model;
mod peer;
mod program;
mod receives;
mod run;
mod scenario;
mod seeds;
mod stock;
mod stock_host;
mod world;
