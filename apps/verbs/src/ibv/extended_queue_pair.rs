//! The `ibv_wr_` calls, which build a list of requests and then post it.

use std::ffi::c_int;
use std::{ptr, slice};

use super::posting::post_list;
use super::table::operation;
use crate::abi::call::{Failure, INVALID, Result, lock, or_errno, require};
use crate::abi::object::Handle;
use crate::objects::device::MAX_INLINE;
use crate::objects::queue_pair::Qp;
use crate::objects::requests::Requests;
use crate::sys::*;

/// Fails unless a queue pair of this kind can do all of `operations`.
pub fn require_operations(kind: ibv_qp_type, operations: u64) -> Result {
    let known = match kind {
        IBV_QPT_UD => IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM,
        _ => IBV_QP_EX_WITH_TSO - 1,
    };
    if operations & !u64::from(known) != 0 {
        return Err(Failure::unsupported("one of the send_ops_flags"));
    }
    Ok(())
}

#[expect(clippy::missing_transmute_annotations, reason = "each slot gives the type")]
pub fn add_operations(qp: &mut ibv_qp_ex) {
    (qp.wr_start, qp.wr_complete, qp.wr_abort) =
        (operation!(start), operation!(complete), operation!(abort));
    (qp.wr_send, qp.wr_send_imm, qp.wr_send_inv) =
        (operation!(send), operation!(send_imm), operation!(send_inv));
    (qp.wr_rdma_write, qp.wr_rdma_write_imm) = (operation!(rdma_write), operation!(rdma_write_imm));
    (qp.wr_atomic_cmp_swp, qp.wr_atomic_fetch_add) =
        (operation!(compare_swap), operation!(fetch_add));
    (qp.wr_rdma_read, qp.wr_bind_mw) = (operation!(rdma_read), operation!(bind_mw));
    (qp.wr_local_inv, qp.wr_set_ud_addr) = (operation!(local_inv), operation!(set_ud_addr));
    (qp.wr_set_sge, qp.wr_set_sge_list) = (operation!(set_sge), operation!(set_sge_list));
    qp.wr_set_inline_data = operation!(set_inline_data);
    qp.wr_set_inline_data_list = operation!(set_inline_data_list);
}

/// Null for one that is not extended.
pub extern "C" fn ibv_qp_to_qp_ex(qp: Handle<Qp>) -> *mut ibv_qp_ex {
    qp.inherited().ok().filter(|qp| qp.builder.is_some()).map_or(ptr::null_mut(), Qp::whole)
}

/// None of these calls can fail before `ibv_wr_complete`, or reach a cancellation point.
#[inline]
fn edit(qp: &Handle<Qp>, change: impl FnOnce(&Qp, &mut Requests)) {
    if let Ok(qp) = qp.get()
        && let Some(builder) = &qp.builder
    {
        change(qp, &mut lock(&builder.requests));
    }
}

/// `word` is the immediate data, or the key to invalidate.
#[inline]
fn add(qp: Handle<Qp>, opcode: ibv_wr_opcode, word: u32, fill: impl FnOnce(&mut ibv_send_wr)) {
    edit(&qp, |qp, requests| {
        // SAFETY: the calling thread has the session, and so these fields to itself.
        let (wr_id, flags) = unsafe { ((*qp.whole()).wr_id, (*qp.whole()).wr_flags) };
        let send_flags = flags & !IBV_SEND_INLINE;
        let mut request = ibv_send_wr { wr_id, opcode, send_flags, ..Default::default() };
        request.__bindgen_anon_1.imm_data = word;
        fill(&mut request);
        requests.list.push(request);
    });
}

fn add_rdma(qp: Handle<Qp>, opcode: ibv_wr_opcode, word: u32, at: (u32, u64)) {
    add(qp, opcode, word, |it| (it.wr.rdma.rkey, it.wr.rdma.remote_addr) = at);
}

fn add_atomic(qp: Handle<Qp>, opcode: ibv_wr_opcode, at: (u32, u64), operands: (u64, u64)) {
    add(qp, opcode, 0, |it| {
        (it.wr.atomic.rkey, it.wr.atomic.remote_addr) = at;
        (it.wr.atomic.compare_add, it.wr.atomic.swap) = operands;
    });
}

extern "C" fn send(qp: Handle<Qp>) {
    add(qp, IBV_WR_SEND, 0, |_| {});
}

extern "C" fn send_imm(qp: Handle<Qp>, value: u32) {
    add(qp, IBV_WR_SEND_WITH_IMM, value, |_| {});
}

extern "C" fn send_inv(qp: Handle<Qp>, key: u32) {
    add(qp, IBV_WR_SEND_WITH_INV, key, |_| {});
}

extern "C" fn local_inv(qp: Handle<Qp>, key: u32) {
    add(qp, IBV_WR_LOCAL_INV, key, |_| {});
}

extern "C" fn rdma_write(qp: Handle<Qp>, key: u32, address: u64) {
    add_rdma(qp, IBV_WR_RDMA_WRITE, 0, (key, address));
}

extern "C" fn rdma_write_imm(qp: Handle<Qp>, key: u32, address: u64, value: u32) {
    add_rdma(qp, IBV_WR_RDMA_WRITE_WITH_IMM, value, (key, address));
}

extern "C" fn rdma_read(qp: Handle<Qp>, key: u32, address: u64) {
    add_rdma(qp, IBV_WR_RDMA_READ, 0, (key, address));
}

extern "C" fn compare_swap(qp: Handle<Qp>, key: u32, address: u64, compare: u64, swap: u64) {
    add_atomic(qp, IBV_WR_ATOMIC_CMP_AND_SWP, (key, address), (compare, swap));
}

extern "C" fn fetch_add(qp: Handle<Qp>, key: u32, address: u64, add: u64) {
    add_atomic(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, (key, address), (add, 0));
}

extern "C" fn bind_mw(qp: Handle<Qp>, mw: *mut ibv_mw, key: u32, info: &ibv_mw_bind_info) {
    add(qp, IBV_WR_BIND_MW, 0, |request| {
        let union = &mut request.__bindgen_anon_2;
        (union.bind_mw.mw, union.bind_mw.rkey, union.bind_mw.bind_info) = (mw, key, *info);
    });
}

extern "C" fn set_ud_addr(qp: Handle<Qp>, ah: *mut ibv_ah, number: u32, qkey: u32) {
    edit(&qp, |_, requests| {
        if let Some(it) = requests.list.last_mut() {
            (it.wr.ud.ah, it.wr.ud.remote_qpn, it.wr.ud.remote_qkey) = (ah, number, qkey);
        }
    });
}

impl Requests {
    fn set_entries(&mut self, entries: &[ibv_sge], flags: u32) {
        if let Some(request) = self.list.last_mut() {
            request.sg_list = ptr::without_provenance_mut(self.entries.len());
            (request.num_sge, request.send_flags) =
                (entries.len() as c_int, request.send_flags | flags);
            self.entries.extend(entries);
        }
    }

    /// Puts addresses in place of the offsets, and chains the requests.
    fn link(&mut self, most_entries: u32) -> Result {
        let mut next = ptr::null_mut();
        for request in self.list.iter_mut().rev() {
            let entries = &mut self.entries[request.sg_list.addr()..][..request.num_sge as usize];
            require(entries.len() <= most_entries.max(1) as usize)?;
            if request.send_flags & IBV_SEND_INLINE != 0 {
                require(entries[0].length <= MAX_INLINE)?;
                entries[0].addr += self.inline.as_ptr().expose_provenance() as u64;
            }
            (request.sg_list, request.next) = (entries.as_mut_ptr(), next);
            next = request;
        }
        Ok(())
    }
}

/// # Safety
///
/// Unless `count` is 0, `first` must lead to that many.
unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

extern "C" fn set_sge(qp: Handle<Qp>, lkey: u32, addr: u64, length: u32) {
    edit(&qp, |_, requests| requests.set_entries(&[ibv_sge { addr, length, lkey }], 0));
}

unsafe extern "C" fn set_sge_list(qp: Handle<Qp>, count: usize, first: *const ibv_sge) {
    // SAFETY: the program vouches for its list.
    edit(&qp, |_, requests| requests.set_entries(unsafe { list(first, count) }, 0));
}

unsafe extern "C" fn set_inline_data(qp: Handle<Qp>, addr: *mut libc::c_void, length: usize) {
    // SAFETY: the program vouches for its bytes.
    unsafe { set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) };
}

unsafe extern "C" fn set_inline_data_list(
    qp: Handle<Qp>,
    count: usize,
    first: *const ibv_data_buf,
) {
    edit(&qp, |_, requests| {
        let start = requests.inline.len();
        // SAFETY: the program vouches for its list and its bytes.
        unsafe {
            // One byte too many is enough to fail.
            let len = |piece: &ibv_data_buf| piece.length.min(MAX_INLINE as usize + 1);
            list(first, count)
                .iter()
                .for_each(|it| requests.inline.extend(list(it.addr.cast::<u8>(), len(it))));
        }
        let entry =
            ibv_sge { addr: start as u64, length: (requests.inline.len() - start) as u32, lkey: 0 };
        requests.set_entries(&[entry], IBV_SEND_INLINE);
    });
}

extern "C" fn start(qp: Handle<Qp>) {
    qp.get().into_iter().flat_map(|qp| &qp.builder).for_each(|builder| builder.session.begin());
}

extern "C" fn abort(qp: Handle<Qp>) {
    edit(&qp, |qp, Requests { list, entries, inline }| {
        list.clear();
        entries.clear();
        inline.clear();
        qp.builder.iter().for_each(|builder| builder.session.end());
    });
}

/// Posts all of the list or none of it.
extern "C" fn complete(handle: Handle<Qp>) -> c_int {
    let error = or_errno("ibv_wr_complete", || {
        let qp = handle.get()?;
        let requests = &mut *lock(&qp.builder.as_ref().ok_or(INVALID)?.requests);
        requests.link(qp.capacity.max_send_sge)?;
        let count = requests.list.len();
        if count > 1 && qp.datagrams.is_none() && count > qp.queue_pair().sender().send_room() {
            return Err(Failure::plain(libc::ENOMEM));
        }
        // SAFETY: each request is as its opcode demands, or as the program has left it.
        unsafe { post_list(qp, requests.list.first(), None) }
    });
    abort(handle);
    error
}
