//! Loads and attaches the XDP program of `steer.bpf.c`, and fills its maps.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use libbpf_sys::{BPF_XDP, XDP_FLAGS_DRV_MODE, XDP_FLAGS_SKB_MODE};

use crate::bpf::{self, Key, Map, Object, Steered};

const NAME: &CStr = c"placewire";

/// Where the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// In the driver.
    Native,
    /// In the kernel's receive path, which works with any driver.
    Generic,
}

/// The builds of the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Variant {
    Portable,
    /// For native mode, from Linux 6.8 on.
    ReadsVlanTags,
    /// For generic mode, from Linux 6.6 on.
    VetsPeers,
}

impl Variant {
    pub fn load(self, interface: u32) -> io::Result<Object> {
        let file: &[u8] = match self {
            Self::Portable => include_bytes!(concat!(env!("OUT_DIR"), "/portable.bpf.o")),
            Self::ReadsVlanTags => {
                include_bytes!(concat!(env!("OUT_DIR"), "/reads-vlan-tags.bpf.o"))
            }
            Self::VetsPeers => include_bytes!(concat!(env!("OUT_DIR"), "/vets-peers.bpf.o")),
        };
        Object::load(file, (self == Self::ReadsVlanTags).then_some((NAME, interface)))
    }
}

/// Attaches the second program of [`Variant::VetsPeers`], for as long as the link is open.
pub(super) fn attach_vetting(object: &Object, interface: u32) -> io::Result<OwnedFd> {
    let first = (libbpf_sys::BPF_TCX_INGRESS, libbpf_sys::BPF_F_BEFORE);
    bpf::attach(object.program(c"placewire_vet")?.as_fd(), interface, first)
}

/// The addresses that a wildcard stands for.
pub(super) struct OwnAddresses {
    map: Map<Key, u8>,
    listed: HashSet<IpAddr>,
}

impl OwnAddresses {
    pub fn of(object: &Object) -> io::Result<Self> {
        Ok(Self { map: object.map(c"addresses")?, listed: HashSet::new() })
    }

    /// Any beyond the map's 16,384 are left to the kernel.
    pub fn replace(&mut self, addresses: Vec<IpAddr>) {
        let key = |ip: IpAddr| Key::new((ip, 0).into(), None);
        let mut wanted = HashSet::from_iter(addresses);
        self.listed.difference(&wanted).for_each(|&gone| self.map.remove(&key(gone)));
        wanted.retain(|&ip| self.listed.contains(&ip) || self.map.insert(&key(ip), &0).is_ok());
        self.listed = wanted;
    }
}

/// The loaded program, which does nothing until it is attached.
pub(super) struct Program {
    code: OwnedFd,
    pub steered: Steered,
    sockets: Map<u32, RawFd>,
}

impl Program {
    pub fn of(object: &Object) -> io::Result<Self> {
        let (steered, sockets) = (Steered::of(object)?, object.map(c"sockets")?);
        Ok(Self { code: object.program(NAME)?, steered, sockets })
    }

    /// The program stays attached for as long as the returned link is open.
    pub fn attach(&self, interface: u32, mode: Mode) -> io::Result<OwnedFd> {
        let flags = if mode == Mode::Native { XDP_FLAGS_DRV_MODE } else { XDP_FLAGS_SKB_MODE };
        bpf::attach(self.code.as_fd(), interface, (BPF_XDP, flags))
    }

    pub fn redirect_to(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        self.sockets.insert(&queue, &socket.as_raw_fd())
    }
}
