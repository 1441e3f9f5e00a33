//! The way to a peer that a program has named by its GID.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::device::PORT;
use super::domain::Pd;
use super::port::{self, gid_at};
use crate::abi::call::{Failure, Result};
use crate::abi::object::Object;
use crate::addresses::{gid_of, with_scope};
use crate::sys::*;

pub type Ah = Object<ibv_ah, Address>;

pub struct Address {
    pub path: Path,
    pub _pd: Arc<Pd>,
}

/// Both addresses have port 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    pub ours: SocketAddr,
    pub peer: SocketAddr,
    pub traffic_class: u8,
}

impl Path {
    pub fn new(&ibv_ah_attr { grh, is_global, .. }: &ibv_ah_attr) -> Result<Self> {
        let invalid = |note: String| Failure::noted(libc::EINVAL, note);
        // SAFETY: both forms of a GID are plain bytes.
        let gid = Ipv6Addr::from(unsafe { grh.dgid.raw });
        if is_global == 0 || gid.is_unspecified() {
            let note = "Ethernet has no LIDs, so name the peer by its GID (often -g 0)";
            return Err(invalid(note.into()));
        }
        let empty = || invalid(format!("GID {} is empty; see `ibv_devinfo -v`", grh.sgid_index));
        let local = gid_at(PORT.into(), grh.sgid_index.into())?.ok_or_else(empty)?;
        let (ours, peer) = (local.address, SocketAddr::new(gid.to_canonical(), 0));
        if peer.is_ipv4() != ours.is_ipv4() {
            return Err(invalid(format!("our GID {} cannot reach {}", ours.ip(), peer.ip())));
        }
        Ok(Self { ours, peer: with_scope(peer, local.interface), traffic_class: grh.traffic_class })
    }
}

/// What [`Path::new`] takes for these ends.
pub fn attributes(ours: IpAddr, peer: IpAddr, traffic_class: u8) -> Result<ibv_ah_attr> {
    let missing = || Failure::noted(libc::ENOENT, format!("{ours} is not among the GIDs"));
    let sgid_index = port::get()?.index_of(ours.to_canonical()).ok_or_else(missing)?;
    let dgid = ibv_gid { raw: gid_of(peer).octets() };
    let grh = ibv_global_route { dgid, sgid_index, traffic_class, hop_limit: 0xff, flow_label: 0 };
    Ok(ibv_ah_attr { grh, is_global: 1, port_num: PORT, ..Default::default() })
}
