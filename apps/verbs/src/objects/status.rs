//! How completions and faults read in the terms of the verbs.

use placewire::{Completion, Error, ErrorKind, Operation};

use crate::sys::*;

/// What a completion queue knows of one of its queue pairs.
#[derive(Default)]
pub struct QpRecord {
    pub number: u32,
    /// The ids of flushed receives that the program is not to see yet. See [`crate::connection::direct`].
    pub withheld: Option<Vec<u64>>,
    /// A send was flushed while receives were withheld.
    pub has_failed_a_send: bool,
    /// Why we ended the connection ourselves, which one flushed send has yet to tell.
    pub send_error: Option<SendError>,
}

#[derive(Clone, Copy)]
pub struct SendError {
    /// `None` for whichever is first.
    pub work: Option<u64>,
    pub status: ibv_wc_status,
}

impl QpRecord {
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
                IBV_WC_RECV
            }
            Operation::ReceiveImmediate => {
                let value = (completion.value().unwrap_or(0) as u32).to_be();
                (wc.wc_flags, wc.__bindgen_anon_1.imm_data) = (IBV_WC_WITH_IMM, value);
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
        wc.status = self.status(error, wc.wr_id, is_receive);
        if (wc.opcode, wc.status) == (IBV_WC_BIND_MW, IBV_WC_LOC_QP_OP_ERR) {
            wc.status = IBV_WC_MW_BIND_ERR;
        }
        if let Some((layer, kind, code)) = error.terminate().map(|terminate| terminate.code()) {
            wc.vendor_err = u32::from_be_bytes([0, 0, layer << 4 | kind, code]);
        } else if let Some(withheld) = &mut self.withheld
            && wc.status == IBV_WC_WR_FLUSH_ERR
        {
            if is_receive {
                withheld.push(wc.wr_id);
                return None;
            }
            if !std::mem::replace(&mut self.has_failed_a_send, true) {
                wc.status = IBV_WC_RETRY_EXC_ERR;
            }
        }
        Some(wc)
    }

    fn status(&mut self, error: &Error, id: u64, is_receive: bool) -> ibv_wc_status {
        let applies =
            |send_error: &mut SendError| !is_receive && send_error.work.is_none_or(|at| at == id);
        if let Some(send_error) = self.send_error.take_if(applies) {
            self.has_failed_a_send = true;
            return send_error.status;
        }
        match (error.kind(), cause_of(error)) {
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
}

enum Cause {
    Protection,
    TooLong,
    Request,
    Other,
}

/// By the Terminate's layer, type and code (RFC 5040 §4.8).
fn cause_of(error: &Error) -> Cause {
    match error.terminate().map(|terminate| terminate.code()) {
        Some((0 | 1, 1, _)) => Cause::Protection,
        Some((1, 2, 5)) => Cause::TooLong,
        Some((0 | 1, 2, _)) => Cause::Request,
        _ => Cause::Other,
    }
}

/// The asynchronous event for a connection that failed with `error`.
pub fn event_for(error: &Error) -> ibv_event_type {
    match cause_of(error) {
        Cause::Protection => IBV_EVENT_QP_ACCESS_ERR,
        Cause::TooLong | Cause::Request => IBV_EVENT_QP_REQ_ERR,
        Cause::Other => IBV_EVENT_QP_FATAL,
    }
}
