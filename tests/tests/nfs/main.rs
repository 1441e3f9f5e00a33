//! `placewire nfs`, between Linux's client and real servers, and between scripted ones.

mod chunks;
mod command;
mod faults;
mod ganesha;
mod linux;
mod nfs3;
mod repeats;
mod rig;
mod rights;

use lab::{Command, Host, Process};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

const PORT: u16 = 20049;
const MIB: usize = 1 << 20;

fn nfs(host: &Host, options: &str) -> Command {
    host.command(lab::placewire()).arg("nfs").words(options)
}

/// Starts a gateway on AF_XDP for all of the lab's near addresses.
fn start_gateway(host: &Host, options: &str) -> Process {
    let common = "--transport xdp --listen [::] --allow 192.0.2.0/24 --allow 2001:db8::/64";
    let gateway = nfs(host, common).words(options).spawn();
    assert!(gateway.wait_for_line("listening on").contains("over xdp"), "{gateway}");
    gateway
}

/// Bytes that differ with their length.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    ChaCha8Rng::seed_from_u64(len as u64).fill_bytes(&mut bytes);
    bytes
}
