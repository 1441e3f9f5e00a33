//! Turning a request of the verbs into the endpoint's work.

use std::ffi::c_uint;
use std::slice;
use std::sync::atomic::Ordering;

use placewire::{Buffer, QueuePair, ScatterList, Span, Work};

use super::entries::{entries, scatter_list};
use super::memory::{self, Mw};
use crate::abi::call::{Failure, Result, lock, require};
use crate::abi::object::{Handle, field};
use crate::objects::device::MAX_INLINE;
use crate::objects::queue_pair::{Ends, Qp};
use crate::sys::*;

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
pub unsafe fn copy_inline(
    qp: &Qp,
    queue_pair: &QueuePair,
    entries: &[ibv_sge],
) -> Result<ScatterList> {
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
pub unsafe fn work_for(qp: &Qp, ends: &Ends, request: &ibv_send_wr) -> Result<Work> {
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
                return copy_inline(qp, ends.sender(), entries);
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
            memory::binding(mw.get()?, binding.rkey, &binding.bind_info, ends.id())?
        }
        IBV_WR_SEND_WITH_IMM => {
            Work::send_with_immediate(memory(true)?, u32::from_be(word)).solicited(solicited)
        }
        _ => return Err(Failure::noted(libc::EINVAL, format!("opcode {opcode} is not supported"))),
    };
    Ok(with_flags(qp, work.id(request.wr_id), request.send_flags))
}

#[inline(always)]
pub fn with_flags(qp: &Qp, work: Work, flags: c_uint) -> Work {
    let signalled = qp.signals_all || flags & IBV_SEND_SIGNALED != 0;
    let confirmed = (signalled || qp.limits_retries.load(Ordering::Relaxed))
        && qp.confirms.load(Ordering::Relaxed);
    work.signalled(signalled).confirmed(confirmed).fenced(flags & IBV_SEND_FENCE != 0)
}
