//! The numbers of queue pairs.
//!
//! One that a peer can name is a TCP port and one more byte, so that 256 share a listener. Those that
//! rdma_cm connects have numbers below any such.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Weak};

use placewire::{Endpoint, Listener};
use rustc_hash::FxHashMap;

use super::queue_pair::Qp;
use crate::abi::call::{Failure, INVALID, Result};
use crate::addresses::{BindOptions, Reservation};

const FIRST_NAMED: u32 = 1024 << 8;

/// How a queue pair finds its peers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Cm,
    /// `ibv_modify_qp` may name one.
    Direct,
    /// It listens on all addresses, so it cannot share a port with the others.
    Datagram,
}

struct Block {
    port: Reservation,
    reach: Reach,
    used: usize,
    last: u8,
    listeners: Vec<(SocketAddr, Listener)>,
}

#[derive(Default)]
pub struct Numbers {
    pairs: FxHashMap<u32, Weak<Qp>>,
    blocks: Vec<Block>,
    last_of_cm: u32,
}

/// Where the queue pair with this number listens, on the host that has `address`.
pub fn address_of(mut address: SocketAddr, number: u32) -> Result<SocketAddr> {
    if !(FIRST_NAMED..1 << 24).contains(&number) {
        let note = format!("queue pair {number} was not made by placewire's ibv_create_qp");
        return Err(Failure::noted(libc::EINVAL, note));
    }
    address.set_port((number >> 8) as u16);
    Ok(address)
}

impl Numbers {
    /// One that is free. It is the last to come round again.
    pub fn pick(&mut self, reach: Reach) -> Result<u32> {
        let pairs = &self.pairs;
        let is_free = |number: &u32| !pairs.contains_key(number);
        if reach == Reach::Cm {
            // 0 and 1 are InfiniBand's management queue pairs.
            let mut all = (self.last_of_cm.max(1) + 1..FIRST_NAMED).chain(2..=self.last_of_cm);
            self.last_of_cm = all.find(is_free).ok_or(Failure::plain(libc::ENOMEM))?;
            return Ok(self.last_of_cm);
        }
        let has_room = |block: &Block| block.reach == reach && block.used < 256;
        if !self.blocks.iter().any(has_room) {
            let port = Reservation::new((Ipv6Addr::UNSPECIFIED, 0).into(), BindOptions::default())
                .or_else(|_| {
                    Reservation::new((Ipv4Addr::UNSPECIFIED, 0).into(), BindOptions::default())
                })?;
            port.share()?;
            self.blocks.push(Block { port, reach, used: 0, last: 0, listeners: Vec::new() });
        }
        let block = self.blocks.iter_mut().find(|block| has_room(block)).ok_or(INVALID)?;
        let number = |step| {
            u32::from(block.port.address.port()) << 8 | u32::from(block.last.wrapping_add(step))
        };
        let number = (1..=255).chain([0]).map(number).find(is_free).ok_or(INVALID)?;
        block.last = number as u8;
        Ok(number)
    }

    fn block_of(&mut self, number: u32) -> Option<&mut Block> {
        self.blocks.iter_mut().find(|block| u32::from(block.port.address.port()) == number >> 8)
    }

    pub fn insert(&mut self, qp: &Arc<Qp>) {
        self.pairs.insert(qp.number, Arc::downgrade(qp));
        self.block_of(qp.number).into_iter().for_each(|block| block.used += 1);
    }

    pub fn remove(&mut self, number: u32) {
        self.pairs.remove(&number);
        if let Some(block) = self.block_of(number) {
            block.used -= 1;
            block.listeners.retain(|_| block.used > 0);
        }
    }

    pub fn get(&self, number: u32) -> Option<Arc<Qp>> {
        self.pairs.get(&number)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<Qp>> {
        self.pairs.values().filter_map(Weak::upgrade).collect()
    }

    /// Makes sure that peers reach a queue pair at one address of the host, or with `None` at all.
    pub fn listen(&mut self, endpoint: &Endpoint, number: u32, at: Option<SocketAddr>) -> Result {
        let block = self.block_of(number).ok_or(INVALID)?;
        let address = address_of(at.unwrap_or(block.port.address), number)?;
        if !block.listeners.iter().any(|listener| listener.0 == address) {
            block.listeners.push((address, endpoint.listen(address)?));
        }
        Ok(())
    }

    pub fn listener(&self, id: u64) -> Option<&Listener> {
        let mut all = self.blocks.iter().flat_map(|block| &block.listeners).map(|it| &it.1);
        all.find(|listener| listener.id() == id)
    }
}
