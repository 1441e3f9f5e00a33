//! The lab: hosts, links and peers for the tests.
//!
//! Every host is an anonymous network namespace, so tests run in parallel with the same addresses
//! and leave nothing behind, after a panic or `kill -9` too. Whatever the lab cannot do, it panics
//! about, and says what it lacks.
//!
//! ```no_run
//! use lab::{Link, Pair, placewire};
//!
//! let net = Pair::new(Link::default());
//! let server = net.b.command(placewire()).args(["ping", "--listen", "192.0.2.2"]).spawn();
//! server.wait_for_line("listening on");
//! net.a.command(placewire()).args(["ping", "192.0.2.2", "--count", "3"]).succeed();
//! ```

pub mod peer;

mod bridge;
mod capture;
mod cluster;
mod delay;
mod guest;
mod host;
mod listing;
mod process;
mod prometheus;
mod roles;
mod topology;
mod two_links;
mod wait;

pub use bridge::Bridge;
pub use capture::{Capture, Pcap};
pub use cluster::Cluster;
pub use guest::{Guest, Job};
pub use host::Host;
pub use listing::assert_listing;
pub use process::{Command, Output, Process, assert_one_sentence, built, placewire};
pub use prometheus::{Sample, prometheus_samples};
pub use roles::{alone, play, resident, role};
pub use rustix::process::Signal;
pub use topology::{INTERFACE, Link, Node, Pair, Routed};
pub use two_links::{Cut, TwoLinks};
pub use wait::{PATIENCE, wait_for, wait_until};
