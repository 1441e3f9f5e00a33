//! The `placewire` program, run as its users run it.

mod capabilities;
mod compare;
mod demo;
mod dpdk;
mod errors;
mod hints;
mod keys;
mod listeners;
mod networks;
mod options;
mod pcap;
mod perf;
mod ping;
mod progress;
mod rig;
mod stat;
mod sweep;
mod troubleshooting;
mod typing;
