//! Which frames a packet port takes when it makes its own handshakes: those for its local ends.
//!
//! A socket of the kernel's keeps each of them from any other program. A classic filter, which needs
//! no privilege, sorts frames by their port, and we look at the address.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH,
    BPF_RET, BPF_W,
};
use rustc_hash::{FxHashMap, FxHashSet};
use socket2::{SockFilter, Socket};

use crate::port::{Steering, ends};

/// With more ports than this the filter passes all TCP, so that it stays quick to run and replace.
const MOST_PORTS: usize = 256;

pub(super) struct LocalEnds {
    steering: Steering,
    /// The peers of each end, with `None` for its listener.
    users: FxHashMap<SocketAddr, FxHashSet<Option<SocketAddr>>>,
}

impl LocalEnds {
    pub fn new(socket: &Socket, interface: u32) -> io::Result<Self> {
        let this = Self { steering: Steering::new(interface)?, users: FxHashMap::default() };
        this.refilter(socket).map(|()| this)
    }

    pub fn insert(
        &mut self,
        socket: &Socket,
        local: SocketAddr,
        remote: Option<SocketAddr>,
    ) -> io::Result<()> {
        let is_new = !self.users.contains_key(&local);
        self.users.entry(local).or_default().insert(remote);
        self.steering.insert(local, None);
        if is_new && self.users.len() <= MOST_PORTS + 1 {
            self.refilter(socket).inspect_err(|_| self.remove(socket, local, remote))?;
        }
        Ok(())
    }

    pub fn remove(&mut self, socket: &Socket, local: SocketAddr, remote: Option<SocketAddr>) {
        if self.users.get_mut(&local).is_some_and(|users| users.remove(&remote) && users.is_empty())
        {
            self.users.remove(&local);
            self.steering.remove(local, None);
            if self.users.len() <= MOST_PORTS {
                // The old filter only passes more.
                let _ = self.refilter(socket);
            }
        }
    }

    #[inline]
    pub fn takes(&mut self, frame: &[u8]) -> bool {
        ends(frame).is_some_and(|ends| self.steering.takes(ends))
    }

    fn refilter(&self, socket: &Socket) -> io::Result<()> {
        let jump = |test: u32, value: i32, yes, no| {
            SockFilter::new((BPF_JMP | test) as u16, yes, no, value as u32)
        };
        let step = |code: u32, value: i32| SockFilter::new(code as u16, 0, 0, value as u32);
        let load = |size, at| step(BPF_LD | size | BPF_ABS, at);
        let (take, leave) = (|| step(BPF_RET, -1), || step(BPF_RET, 0));
        let mut filter = vec![
            load(BPF_W, libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE),
            jump(BPF_JEQ, libc::PACKET_HOST.into(), 0, 18),
            load(BPF_W, libc::SKF_AD_OFF + libc::SKF_AD_VLAN_TAG_PRESENT),
            jump(BPF_JEQ, 0, 2, 0),
            // VLAN 0 is only a priority.
            load(BPF_W, libc::SKF_AD_OFF + libc::SKF_AD_VLAN_TAG),
            jump(BPF_JSET, 0xfff, 14, 0),
            load(BPF_H, 12),
            jump(BPF_JEQ, libc::ETH_P_IP, 0, 5),
            load(BPF_B, 23),
            jump(BPF_JEQ, libc::IPPROTO_ICMP, 11, 0),
            jump(BPF_JEQ, libc::IPPROTO_TCP, 0, 9),
            step(BPF_LDX | BPF_B | BPF_MSH, 14),
            step(BPF_JMP | BPF_JA, 9),
            jump(BPF_JEQ, libc::ETH_P_IPV6, 0, 6),
            load(BPF_B, 20),
            jump(BPF_JEQ, libc::IPPROTO_ICMPV6, 5, 0),
            jump(BPF_JEQ, libc::IPPROTO_HOPOPTS, 4, 0),
            jump(BPF_JEQ, libc::IPPROTO_TCP, 0, 2),
            step(BPF_LDX | BPF_W, 40),
            step(BPF_JMP | BPF_JA, 2),
            leave(),
            take(),
            // The destination port, behind an IP header of the length in X.
            step(BPF_LD | BPF_H | BPF_IND, 16),
        ];
        if self.users.len() > MOST_PORTS {
            filter.push(take());
        } else {
            let ports: BTreeSet<u16> = self.users.keys().map(SocketAddr::port).collect();
            filter.extend(
                ports.into_iter().flat_map(|port| [jump(BPF_JEQ, port.into(), 0, 1), take()]),
            );
            filter.push(leave());
        }
        socket.attach_filter(&filter)
    }
}
