//! Calls from the server to the client, under credits of their own (RFC 8167).

use std::collections::VecDeque;

use crate::header::{self, Header};
use crate::limits::{MAX_WAITING_CALLBACKS, REVERSE_CREDITS};

#[derive(Default)]
pub(crate) struct Backchannel {
    /// Each Send, after its XID.
    waiting: VecDeque<(u32, Vec<u8>)>,
    unanswered: Vec<u32>,
    granted: usize,
}

impl Backchannel {
    /// False if it cannot go: callbacks use no chunks (RFC 8167 §5.3), and only so many wait.
    pub(crate) fn queue(&mut self, xid: u32, call: &[u8], inline: usize) -> bool {
        if header::SHORTEST + call.len() > inline || self.waiting.len() == MAX_WAITING_CALLBACKS {
            return false;
        }
        let header = Header { xid, credits: REVERSE_CREDITS as u32, ..Header::default() };
        self.waiting.push_back((xid, [&header.to_bytes(), call].concat()));
        true
    }

    /// The next Send that has a credit. There is one before the first grant (RFC 8166 §3.3.3).
    pub(crate) fn next_send(&mut self) -> Option<Vec<u8>> {
        let has_credit = self.unanswered.len() < self.granted.clamp(1, REVERSE_CREDITS);
        let (xid, send) = self.waiting.pop_front_if(|_| has_credit)?;
        self.unanswered.push(xid);
        Some(send)
    }

    /// Notes the client's answer, and any credits that it grants. False if nothing was asked.
    pub(crate) fn answered(&mut self, xid: u32, credits: Option<u32>) -> bool {
        let Some(at) = self.unanswered.iter().position(|&asked| asked == xid) else { return false };
        self.unanswered.swap_remove(at);
        self.granted = credits.map_or(self.granted, |credits| credits as usize);
        true
    }
}
