//! Posting work: the path of every message.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering;
use std::{ptr, slice};

use placewire::{Buffer, ErrorKind, QueuePair, ScatterList, Span, Work};

use super::memory;
use super::memory::Mw;
use crate::abi::call::{Failure, Out, Result, lock, or_errno, put, require};
use crate::abi::object::{Handle, field};
use crate::log::log_once;
use crate::objects::device::MAX_INLINE;
use crate::objects::queue_pair::Qp;
use crate::objects::shared_receives::Srq;
use crate::objects::status::SendError;
use crate::sys::*;

/// # Safety
///
/// Unless `count` is 0, `first` must lead to that many entries, which outlive the result.
#[inline]
unsafe fn entries<'a>(first: *const ibv_sge, count: c_int, most: u32) -> Result<&'a [ibv_sge]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!first.is_null() && count as u32 <= most.max(1))?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(first, count as usize) })
}

#[inline(always)]
fn scatter_list(entries: &[ibv_sge]) -> ScatterList {
    let span = |sge: &ibv_sge| Span { stag: sge.lkey, offset: sge.addr, len: sge.length.into() };
    let mut list = entries.first().map(span).map(ScatterList::from).unwrap_or_default();
    entries.iter().skip(1).for_each(|sge| list.push(span(sge)));
    list
}

/// Unsignalled work gives its buffers back with the next completion, which may never come.
#[cold]
fn find_buffer(qp: &Qp, queue_pair: &QueuePair) -> Buffer {
    let mut idle = queue_pair.reclaim();
    let buffer = idle.next().unwrap_or_else(|| Buffer::zeroed(MAX_INLINE as usize));
    lock(&qp.send_cq.spare).extend(idle);
    buffer
}

/// Copies inline data, which needs no registration and may change as soon as it is posted.
///
/// # Safety
///
/// The entries must name readable memory.
#[inline]
unsafe fn copy_inline(qp: &Qp, queue_pair: &QueuePair, entries: &[ibv_sge]) -> Result<ScatterList> {
    let len: u64 = entries.iter().map(|sge| u64::from(sge.length)).sum();
    require(len <= MAX_INLINE.into())?;
    let spare = lock(&qp.send_cq.spare).pop();
    let mut buffer = spare.unwrap_or_else(|| find_buffer(qp, queue_pair));
    buffer.set_len(len as usize);
    let mut filled = 0;
    for sge in entries.iter().filter(|sge| sge.length > 0) {
        // SAFETY: the caller vouches for it.
        let bytes = unsafe { slice::from_raw_parts(sge.addr as *const u8, sge.length as usize) };
        buffer[filled..][..bytes.len()].copy_from_slice(bytes);
        filled += bytes.len();
    }
    Ok(buffer.into())
}

/// # Safety
///
/// `request` must be filled in as its opcode demands, here and in all functions that take one.
#[inline(always)]
unsafe fn work_for(qp: &Qp, queue_pair: &QueuePair, request: &ibv_send_wr) -> Result<Work> {
    let (opcode, has) = (request.opcode, |flag| request.send_flags & flag != 0);
    // SAFETY: the unions hold plain numbers, of which the opcode says which count.
    let (rdma, atomic, word) =
        unsafe { (request.wr.rdma, request.wr.atomic, request.__bindgen_anon_1.imm_data) };
    let remote = Span { stag: rdma.rkey, offset: rdma.remote_addr, len: u64::MAX };
    let target = Span { stag: atomic.rkey, offset: atomic.remote_addr, len: 8 };
    let memory = |may_inline: bool| {
        // SAFETY: the program vouches for its list, and for the memory of inline data.
        unsafe {
            let entries = entries(request.sg_list, request.num_sge, qp.capacity.max_send_sge)?;
            if may_inline && has(IBV_SEND_INLINE) {
                return copy_inline(qp, queue_pair, entries);
            }
            Ok(scatter_list(entries))
        }
    };
    // Adapters take a longer entry for the result of an atomic, and fill its first 8 bytes.
    let result = || {
        // SAFETY: the program vouches for its list.
        let entries = unsafe { entries(request.sg_list, request.num_sge, 1) }?;
        let first = entries.first().map(|sge| ibv_sge { length: sge.length.min(8), ..*sge });
        Ok::<_, Failure>(scatter_list(first.as_slice()))
    };
    let solicited = has(IBV_SEND_SOLICITED);
    let work = match opcode {
        IBV_WR_SEND => Work::send(memory(true)?).solicited(solicited),
        IBV_WR_SEND_WITH_INV => {
            Work::send(memory(true)?).with_invalidate(word).solicited(solicited)
        }
        IBV_WR_RDMA_WRITE => Work::write(memory(true)?, remote),
        IBV_WR_RDMA_WRITE_WITH_IMM => Work::write(memory(true)?, remote)
            .with_immediate(u32::from_be(word).into())
            .solicited(solicited),
        IBV_WR_RDMA_READ => Work::read(memory(false)?, remote),
        IBV_WR_ATOMIC_FETCH_AND_ADD => Work::fetch_add(result()?, target, atomic.compare_add),
        IBV_WR_ATOMIC_CMP_AND_SWP => {
            Work::compare_swap(result()?, target, atomic.compare_add, atomic.swap)
        }
        IBV_WR_LOCAL_INV => Work::invalidate(word),
        IBV_WR_BIND_MW => {
            // SAFETY: the opcode says that this member counts, and it names a window.
            let (binding, mw) = unsafe {
                let binding = request.__bindgen_anon_2.bind_mw;
                (binding, Handle::<Mw>::from_public(binding.mw))
            };
            require(field!(mw.get()?, type_) == IBV_MW_TYPE_2)?;
            memory::binding(mw.get()?, binding.rkey, &binding.bind_info, queue_pair.id())?
        }
        IBV_WR_SEND_WITH_IMM => {
            let note = "iWARP has no Send with immediate data; use IBV_WR_RDMA_WRITE_WITH_IMM";
            return Err(Failure::noted(libc::EINVAL, note));
        }
        _ => return Err(Failure::noted(libc::EINVAL, format!("iWARP has no opcode {opcode}"))),
    };
    Ok(with_flags(qp, work.id(request.wr_id), request.send_flags))
}

#[inline(always)]
fn with_flags(qp: &Qp, work: Work, flags: c_uint) -> Work {
    let signalled = qp.signals_all || flags & IBV_SEND_SIGNALED != 0;
    // Without rdma_cm, a Write that has completed has been placed. See `crate::connection::direct`.
    let confirmed = signalled && qp.is_direct.load(Ordering::Relaxed);
    work.signalled(signalled).confirmed(confirmed).fenced(flags & IBV_SEND_FENCE != 0)
}

/// The target of empty work. Some adapters refuse STag 0 even there.
const NOWHERE: Span = Span { stag: 1, offset: 0, len: 0 };

/// Programs expect bad local memory to fail in a completion, which ends the connection.
#[cold]
fn refuse(qp: &Qp, queue_pair: &QueuePair, id: u64, error: placewire::Error) -> Result {
    if error.kind() != ErrorKind::LocalProtection {
        return Err(error.into());
    }
    log_once(format!("ibv_post_send: {error}"));
    qp.abort_with(queue_pair, SendError { work: Some(id), status: IBV_WC_LOC_PROT_ERR });
    Ok(queue_pair.post(Work::write((), NOWHERE).id(id))?)
}

#[inline]
unsafe fn post_one(qp: &Qp, queue_pair: &QueuePair, request: &ibv_send_wr) -> Result {
    // SAFETY: the caller vouches for the request.
    let work = unsafe { work_for(qp, queue_pair, request) }?;
    queue_pair.post(work).or_else(|refusal| refuse(qp, queue_pair, request.wr_id, refusal.into()))
}

thread_local! {
    /// Kept between postings, so that none allocates.
    static BATCH: Cell<VecDeque<Work>> = const { Cell::new(VecDeque::new()) };
}

/// Posts the start of a list at once, so that small messages share frames, and returns how many
/// went. What stops it is left to [`post_one`].
unsafe fn post_batch<'a>(
    qp: &Qp,
    queue_pair: &QueuePair,
    list: impl Iterator<Item = &'a ibv_send_wr>,
) -> usize {
    let mut batch = BATCH.try_with(Cell::take).unwrap_or_default();
    // SAFETY: the caller vouches for the requests.
    batch.extend(list.map_while(|request| unsafe { work_for(qp, queue_pair, request) }.ok()));
    let offered = batch.len();
    let _ = queue_pair.post_all(&mut batch);
    let posted = offered - batch.len();
    batch.clear();
    let _ = BATCH.try_with(|kept| kept.set(batch));
    posted
}

/// Posts each of a list, and names the first that fails in `bad`.
#[inline]
fn post_each<'a, R: 'a>(
    list: impl Iterator<Item = &'a R>,
    bad: Out<*const R>,
    mut post: impl FnMut(&R) -> Result,
) -> Result {
    for request in list {
        if let Err(failure) = post(request) {
            let _ = put(bad, ptr::from_ref(request));
            return Err(failure);
        }
    }
    Ok(())
}

pub unsafe extern "C" fn post_send(
    qp: Handle<Qp>,
    first: Option<&ibv_send_wr>,
    bad: Out<*const ibv_send_wr>,
) -> c_int {
    or_errno("ibv_post_send", || {
        // SAFETY: the program vouches for its list.
        let list = || std::iter::successors(first, |request| unsafe { request.next.as_ref() });
        let qp = match qp.get().and_then(|qp| require(qp.may_send()).map(|()| qp)) {
            Ok(qp) => qp,
            Err(failure) => return post_each(list(), bad, |_| Err(failure.clone())),
        };
        qp.has_sent.store(true, Ordering::Relaxed);
        let queue_pair = qp.queue_pair();
        // SAFETY: the program vouches for each request.
        unsafe {
            let is_batch = list().nth(1).is_some();
            let posted = if is_batch { post_batch(qp, &queue_pair, list()) } else { 0 };
            post_each(list().skip(posted), bad, |request| post_one(qp, &queue_pair, request))
        }
    })
}

pub extern "C" fn bind_mw(qp: Handle<Qp>, mw: Handle<Mw>, bind: &ibv_mw_bind) -> c_int {
    or_errno("ibv_bind_mw", || {
        let (qp, mw) = (qp.get()?, mw.get()?);
        require(qp.may_send())?;
        let (queue_pair, key) = (qp.queue_pair(), field!(mw, rkey).wrapping_add(1));
        let work = memory::binding(mw, key, &bind.bind_info, queue_pair.id())?;
        queue_pair.post(with_flags(qp, work.id(bind.wr_id), bind.send_flags))?;
        memory::note_key(mw, key);
        Ok(())
    })
}

/// # Safety
///
/// `first` must start a well-formed list.
#[inline]
unsafe fn post_receives(
    first: Option<&ibv_recv_wr>,
    bad: Out<*const ibv_recv_wr>,
    most_entries: u32,
    post: impl Fn(u64, ScatterList) -> Result,
) -> Result {
    // SAFETY: the caller vouches for the list.
    unsafe {
        post_each(std::iter::successors(first, |request| request.next.as_ref()), bad, |request| {
            let entries = entries(request.sg_list, request.num_sge, most_entries)?;
            post(request.wr_id, scatter_list(entries))
        })
    }
}

pub unsafe extern "C" fn post_recv(
    qp: Handle<Qp>,
    first: Option<&ibv_recv_wr>,
    bad: Out<*const ibv_recv_wr>,
) -> c_int {
    or_errno("ibv_post_recv", || {
        let most = qp.inherited()?.capacity.max_recv_sge;
        let post = |id, memory| Ok(qp.get()?.queue_pair().post_receive(id, memory)?);
        // SAFETY: the program vouches for its list.
        unsafe { post_receives(first, bad, most, post) }
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: Handle<Srq>,
    first: Option<&ibv_recv_wr>,
    bad: Out<*const ibv_recv_wr>,
) -> c_int {
    or_errno("ibv_post_srq_recv", || {
        let most = srq.inherited()?.max_sge;
        let post = |id, memory| Ok(srq.get()?.queue.post_receive(id, memory)?);
        // SAFETY: the program vouches for its list.
        unsafe { post_receives(first, bad, most, post) }
    })
}
