//! The `placewire` program, run as its users run it.

mod capabilities;
mod demo;
mod dpdk;
mod errors;
mod keys;
mod listeners;
mod networks;
mod options;
mod pcap;
mod perf;
mod ping;
mod rig;
mod stat;
mod troubleshooting;
mod typing;
