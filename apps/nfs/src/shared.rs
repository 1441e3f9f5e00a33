//! The connection that carries the non-idempotent NFS 3 calls of all clients of one origin.
//!
//! NFS 3 has no sessions. The server knows a repeated REMOVE by its source port, and otherwise
//! carries it out again. Nothing tells which of a host's lost connections a new one replaces, so
//! such calls from all of them leave by one port.

use std::collections::{HashMap, VecDeque};
use std::io;

use placewire::Buffer;
use rustix::event::{PollFd, PollFlags};

use crate::limits::CREDITS;
use crate::record::Record;
use crate::relay::SharedCall;
use crate::rpc::{self, Direction};
use crate::server::{Connecting, Server};
use crate::upstream::{READ_BUDGET, Upstream};

pub(crate) struct Shared {
    connecting: Option<Connecting>,
    upstream: Option<Upstream>,
    unwritten: VecDeque<Buffer>,
    /// By XID, the client that waits for the reply.
    callers: HashMap<u32, u64>,
}

impl Shared {
    pub(crate) fn new(connecting: Connecting) -> Self {
        let (unwritten, callers) = Default::default();
        Self { connecting: Some(connecting), upstream: None, unwritten, callers }
    }

    /// Takes what it has room for. A call stays while another client waits under the same XID,
    /// since the reply would not tell whose it is.
    pub(crate) fn take_calls(&mut self, client: u64, calls: &mut Vec<SharedCall>) {
        for call in std::mem::take(calls) {
            if self.unwritten.len() < CREDITS
                && *self.callers.entry(call.xid).or_insert(client) == client
            {
                self.unwritten.push_back(call.record);
            } else {
                calls.push(call);
            }
        }
    }

    pub(crate) fn callers(&self) -> impl Iterator<Item = u64> {
        self.callers.values().copied()
    }

    pub(crate) fn forget(&mut self, client: u64) {
        self.callers.retain(|_, caller| *caller != client);
    }

    pub(crate) fn interest(&self) -> Option<PollFd<'_>> {
        let connecting =
            self.connecting.as_ref().map(|connecting| PollFd::new(connecting, PollFlags::OUT));
        connecting.or_else(|| self.upstream.as_ref()?.interest())
    }

    pub(crate) fn note_ready(&mut self, flags: PollFlags, server: &mut Server) -> io::Result<()> {
        if let Some(connecting) = self.connecting.take_if(|_| !flags.is_empty()) {
            self.upstream = Some(server.establish(connecting)?);
        } else if let Some(upstream) = &mut self.upstream {
            upstream.note_ready(flags);
        }
        Ok(())
    }

    /// Moves what can move, and gives each reply to `answer` with its client. True if it tried to.
    pub(crate) fn advance(&mut self, mut answer: impl FnMut(u64, Record)) -> io::Result<bool> {
        let Some(upstream) = &mut self.upstream else { return Ok(false) };
        let can_write = upstream.writable && !self.unwritten.is_empty();
        let busy = can_write || upstream.readable;
        if can_write {
            upstream.write(&mut self.unwritten)?;
        }
        for _ in 0..READ_BUDGET {
            if !upstream.readable {
                break;
            }
            let Some(record) = upstream.read()? else { continue };
            let Ok((xid, Direction::Reply)) = rpc::identify(&record.bytes) else {
                return Err(io::Error::other("it sent something that is no RPC reply"));
            };
            if let Some(client) = self.callers.remove(&xid) {
                answer(client, record);
            }
        }
        Ok(busy)
    }
}
