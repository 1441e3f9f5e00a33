//! How completions and faults read in the terms of the verbs.

use placewire::{Completion, Error, ErrorKind, Operation};

use crate::sys::*;

/// What a completion queue knows of one of its queue pairs.
#[derive(Default)]
pub struct QpRecord {
    pub number: u32,
    /// The ids of flushed receives that the program is not to see yet. See [`crate::connection::direct`].
    pub withheld: Option<Vec<u64>>,
    pub has_failed_a_send: bool,
    /// As on InfiniBand, the first send that a departed peer cannot take has run out of retries.
    pub counts_retries: bool,
    /// Why we ended the connection ourselves, which the first send to fail will tell.
    pub send_error: Option<ibv_wc_status>,
    /// Who sends the datagrams.
    pub source: Option<Source>,
}

#[derive(Clone, Copy)]
pub struct Source {
    pub number: u32,
    pub is_ipv4: bool,
    /// How many of its receives have been polled, and how many it has used once it has closed.
    pub polled: u64,
    pub total: Option<u64>,
}

/// A completion, with what only the extended calls and the notifications show.
#[derive(Clone, Copy)]
pub struct Entry {
    pub wc: ibv_wc,
    pub timestamp: u64,
    pub is_solicited: bool,
}

impl QpRecord {
    /// Whether it is of a link that has closed, and whose receives have all been polled.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.source.is_some_and(|source| source.total == Some(source.polled))
    }

    /// `None` if the program is not to see it.
    #[inline(always)]
    pub fn describe(&mut self, completion: &Completion) -> Option<ibv_wc> {
        let (wr_id, byte_len) = (completion.id(), completion.byte_len() as u32);
        let mut wc = ibv_wc { wr_id, byte_len, qp_num: self.number, ..Default::default() };
        wc.opcode = match completion.operation() {
            Operation::Receive => {
                if let Some(stag) = completion.invalidated() {
                    (wc.wc_flags, wc.__bindgen_anon_1.invalidated_rkey) = (IBV_WC_WITH_INV, stag);
                }
                add_immediate(&mut wc, completion);
                self.source.iter_mut().for_each(|source| add_source(&mut wc, source));
                IBV_WC_RECV
            }
            Operation::ReceiveImmediate => {
                add_immediate(&mut wc, completion);
                IBV_WC_RECV_RDMA_WITH_IMM
            }
            Operation::Write => IBV_WC_RDMA_WRITE,
            Operation::Read => IBV_WC_RDMA_READ,
            Operation::FetchAdd => IBV_WC_FETCH_ADD,
            Operation::CompareSwap => IBV_WC_COMP_SWAP,
            Operation::Invalidate => IBV_WC_LOCAL_INV,
            Operation::Bind => IBV_WC_BIND_MW,
            _ => IBV_WC_SEND,
        };
        match completion.result() {
            Ok(()) => Some(wc),
            Err(error) => self.describe_failure(wc, &error),
        }
    }

    #[cold]
    fn describe_failure(&mut self, mut wc: ibv_wc, error: &Error) -> Option<ibv_wc> {
        let is_receive = wc.opcode & IBV_WC_RECV != 0;
        wc.status = status(error, wc.opcode);
        if let Some((layer, kind, code)) = error.terminate().map(|terminate| terminate.code()) {
            wc.vendor_err = u32::from_be_bytes([0, 0, layer << 4 | kind, code]);
        }
        let is_unnoticed = wc.status == IBV_WC_WR_FLUSH_ERR
            && matches!(cause_of(error), Cause::None | Cause::Local | Cause::NoReceive);
        if is_receive {
            if let Some(withheld) = self.withheld.as_mut().filter(|_| is_unnoticed) {
                withheld.push(wc.wr_id);
                return None;
            }
        } else if !std::mem::replace(&mut self.has_failed_a_send, true) {
            let retries = (is_unnoticed && self.counts_retries).then_some(IBV_WC_RETRY_EXC_ERR);
            wc.status = self.send_error.or(retries).unwrap_or(wc.status);
        }
        Some(wc)
    }
}

#[inline(always)]
fn add_immediate(wc: &mut ibv_wc, completion: &Completion) {
    if let Some(value) = completion.value() {
        (wc.wc_flags, wc.__bindgen_anon_1.imm_data) = (IBV_WC_WITH_IMM, (value as u32).to_be());
    }
}

fn add_source(wc: &mut ibv_wc, source: &mut Source) {
    source.polled += 1;
    wc.wc_flags |= IBV_WC_GRH;
    // Programs subtract the header, whatever a peer has sent.
    wc.byte_len = wc.byte_len.max(size_of::<ibv_grh>() as u32);
    // RoCE has no service levels. As on Mellanox's adapters it tells the kind of header, which UCX needs.
    (wc.src_qp, wc.sl) = (source.number, if source.is_ipv4 { 0b1010 } else { 0b1001 });
}

fn status(error: &Error, opcode: ibv_wc_opcode) -> ibv_wc_status {
    let is_receive = opcode & IBV_WC_RECV != 0;
    match (error.kind(), cause_of(error)) {
        (ErrorKind::TerminateReceived, Cause::NoReceive)
            if matches!(opcode, IBV_WC_SEND | IBV_WC_RDMA_WRITE) =>
        {
            IBV_WC_RNR_RETRY_EXC_ERR
        }
        (ErrorKind::InvalidInput, _) if opcode == IBV_WC_BIND_MW => IBV_WC_MW_BIND_ERR,
        (ErrorKind::Flushed, _) => IBV_WC_WR_FLUSH_ERR,
        (ErrorKind::LocalProtection, _) => IBV_WC_LOC_PROT_ERR,
        (ErrorKind::TerminateReceived, Cause::Protection) => IBV_WC_REM_ACCESS_ERR,
        (ErrorKind::TerminateReceived, Cause::Other) => IBV_WC_REM_OP_ERR,
        (ErrorKind::TerminateReceived, _) => IBV_WC_REM_INV_REQ_ERR,
        (ErrorKind::TerminateSent, Cause::TooLong) => IBV_WC_LOC_LEN_ERR,
        (ErrorKind::TerminateSent, _) if is_receive => IBV_WC_LOC_ACCESS_ERR,
        (ErrorKind::TerminateSent, _) => IBV_WC_BAD_RESP_ERR,
        (ErrorKind::InvalidInput, _) => IBV_WC_LOC_QP_OP_ERR,
        _ => IBV_WC_RETRY_EXC_ERR,
    }
}

#[derive(PartialEq, Eq)]
enum Cause {
    None,
    /// The end that terminated could not do its own work.
    Local,
    Protection,
    TooLong,
    NoReceive,
    Request,
    Other,
}

/// By the Terminate's layer, type and code (RFC 5040 §4.8).
fn cause_of(error: &Error) -> Cause {
    match error.terminate().map(|terminate| terminate.code()) {
        Some((0 | 1, 1, _)) => Cause::Protection,
        None => Cause::None,
        Some((0, 0, 0)) => Cause::Local,
        Some((1, 2, 2)) => Cause::NoReceive,
        Some((1, 2, 5)) => Cause::TooLong,
        Some((0 | 1, 2, _)) => Cause::Request,
        _ => Cause::Other,
    }
}

/// Whether on InfiniBand this end would not notice it, until it next sends.
pub fn is_the_peers(error: &Error) -> bool {
    matches!(
        (error.kind(), cause_of(error)),
        (ErrorKind::TerminateSent, Cause::NoReceive)
            | (ErrorKind::TerminateReceived, Cause::Local)
            | (
                ErrorKind::ConnectionLost | ErrorKind::TimedOut | ErrorKind::Unreachable,
                Cause::None
            )
    )
}

/// The asynchronous event for a connection that failed with `error`.
pub fn event_for(error: &Error, is_direct: bool) -> Option<ibv_event_type> {
    match cause_of(error) {
        // A completion tells of these.
        _ if error.kind() == ErrorKind::ConnectionLost => None,
        Cause::Local | Cause::NoReceive if is_direct => None,
        Cause::None => None,
        Cause::Protection => Some(IBV_EVENT_QP_ACCESS_ERR),
        Cause::TooLong | Cause::NoReceive | Cause::Request => Some(IBV_EVENT_QP_REQ_ERR),
        Cause::Local | Cause::Other => Some(IBV_EVENT_QP_FATAL),
    }
}
