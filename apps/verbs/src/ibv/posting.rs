//! Posting work: the path of every message.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering;

use placewire::{ErrorKind, Work};

use super::entries::{entries, scatter_list};
use super::memory::{self, Mw};
use super::watched;
use super::work::{copy_inline, with_flags, work_for};
use crate::abi::call::{Failure, Out, Result, lock, or_errno, put, require};
use crate::abi::object::{Handle, field};
use crate::connection::{datagram, outage};
use crate::log::log_once;
use crate::objects::address::Ah;
use crate::objects::datagrams::{Datagrams, Destination};
use crate::objects::device::MTU;
use crate::objects::queue_pair::{Ends, Qp};
use crate::objects::shared_receives::Srq;
use crate::sys::*;
use crate::{check, runtime, settings};

/// Has the request with this id fail in its turn, which ends the connection.
#[cold]
fn fail(qp: &Qp, ends: &Ends, id: u64, status: ibv_wc_status, why: &'static str) -> Result {
    require(ends.sender().send_room() > 0).map_err(|_| Failure::plain(libc::ENOMEM))?;
    qp.choose_send_error(ends, status);
    ends.sender().post(Work::failure(why).id(id))?;
    if qp.datagrams.is_some() {
        ends.abort();
    }
    Ok(())
}

/// Programs expect bad local memory to fail in a completion.
#[cold]
fn refuse(qp: &Qp, ends: &Ends, id: u64, error: placewire::Error) -> Result {
    if error.kind() != ErrorKind::LocalProtection {
        return Err(error.into());
    }
    log_once(format!("ibv_post_send: {error}"));
    fail(qp, ends, id, IBV_WC_LOC_PROT_ERR, "its work named memory that is not registered for that")
}

#[inline]
unsafe fn post_one(qp: &Qp, ends: &Ends, request: &ibv_send_wr) -> Result {
    // SAFETY: the caller vouches for the request.
    let work = unsafe { work_for(qp, ends, request) }?;
    ends.sender().post(work).or_else(|refusal| refuse(qp, ends, request.wr_id, refusal.into()))
}

/// It is copied, and completes at once, whatever then becomes of it.
unsafe fn post_datagram(qp: &Qp, datagrams: &Datagrams, request: &ibv_send_wr) -> Result {
    let (id, has) = (request.wr_id, |flag| request.send_flags & flag != 0);
    require(matches!(request.opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM))?;
    // SAFETY: the program vouches for its address handle and its list, and the rest is plain numbers.
    let (to, path, word, entries) = unsafe {
        let (to, word) = (request.wr.ud, request.__bindgen_anon_1.imm_data);
        let path = Handle::<Ah>::from_public(to.ah).get()?.path;
        (to, path, word, entries(request.sg_list, request.num_sge, qp.capacity.max_send_sge)?)
    };
    let complete = |ends: &Ends| {
        if qp.signals_all || has(IBV_SEND_SIGNALED) {
            qp.send_cq.queue.add_send(ends, id);
        }
    };
    let (ends, len) = (qp.queue_pair(), entries.iter().map(|it| it.length as usize).sum());
    if ends.state() == placewire::State::Closed {
        return Ok(ends.post(Work::send(()).id(id))?);
    }
    if len > MTU {
        // Some adapters fail it, but rxe only drops it.
        let text =
            format!("a datagram of {len} bytes is longer than the MTU of {MTU}, and was dropped");
        if settings::is_checking() {
            check::report("ibv_post_send", text)
        } else {
            log_once(text)
        }
        complete(&ends);
        return Ok(());
    }
    let memory = match has(IBV_SEND_INLINE) {
        // SAFETY: the program vouches for the memory of inline data.
        true => unsafe { copy_inline(qp, &ends, entries) }?,
        false => scatter_list(entries),
    };
    let mut bytes = datagram::header(path, len).to_vec();
    if let Err(error) = qp.pd.domain.gather(memory, &mut bytes) {
        return refuse(qp, &ends, id, error);
    }
    drop(ends);
    // With its highest bit set, it stands for the queue pair's own.
    let qkey =
        if to.remote_qkey >> 31 == 0 { to.remote_qkey } else { lock(&qp.link).attributes.qkey };
    let (runtime, to) = (runtime::get()?, Destination { path, number: to.remote_qpn, qkey });
    let dial = || datagram::dial(&mut runtime.registry(), qp.number, to).map_err(Failure::log).ok();
    let is_up = qp.watch.is_none() || !outage::is_on();
    if let Some(link) = is_up.then(|| datagram::link_to(datagrams, &to).or_else(dial)).flatten() {
        datagram::send(&runtime.endpoint, &link, bytes, |bytes| {
            match request.opcode {
                IBV_WR_SEND => Work::send(bytes),
                _ => Work::send_with_immediate(bytes, u32::from_be(word)),
            }
            .solicited(has(IBV_SEND_SOLICITED))
        });
    }
    complete(&qp.queue_pair());
    Ok(())
}

/// The way of datagrams, and of all work under `--fault` or `--check`.
unsafe fn post_apart(qp: &Qp, request: &ibv_send_wr) -> Result {
    if let Some(status) = watched::fault_for_send(qp)? {
        return fail(qp, &qp.queue_pair(), request.wr_id, status, "a fault was asked for");
    }
    // SAFETY: the caller vouches for the request.
    unsafe {
        match &qp.datagrams {
            Some(datagrams) => watched::send(qp, request, || post_datagram(qp, datagrams, request)),
            None => watched::send(qp, request, || post_one(qp, &qp.queue_pair(), request)),
        }
    }
}

thread_local! {
    /// Kept between postings, so that none allocates.
    static BATCH: Cell<VecDeque<Work>> = const { Cell::new(VecDeque::new()) };
}

/// Posts the start of a list at once, so that small messages share frames, and returns how many
/// went. What stops it is left to [`post_one`].
unsafe fn post_batch<'a>(
    qp: &Qp,
    ends: &Ends,
    list: impl Iterator<Item = &'a ibv_send_wr>,
) -> usize {
    let mut batch = BATCH.try_with(Cell::take).unwrap_or_default();
    // SAFETY: the caller vouches for the requests.
    batch.extend(list.map_while(|request| unsafe { work_for(qp, ends, request) }.ok()));
    let offered = batch.len();
    let _ = ends.sender().post_all(&mut batch);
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

/// # Safety
///
/// `first` must start a list of requests that are filled in as their opcodes demand.
#[inline]
pub unsafe fn post_list(
    qp: &Qp,
    first: Option<&ibv_send_wr>,
    bad: Out<*const ibv_send_wr>,
) -> Result {
    // SAFETY: the caller vouches for the list, and for each request.
    unsafe {
        let list = || std::iter::successors(first, |request| request.next.as_ref());
        if !qp.may_send() {
            return post_each(list(), bad, |_| require(false));
        }
        qp.has_sent.store(true, Ordering::Relaxed);
        if qp.datagrams.is_some() || qp.watch.is_some() {
            return post_each(list(), bad, |request| post_apart(qp, request));
        }
        let ends = qp.queue_pair();
        let posted = if list().nth(1).is_some() { post_batch(qp, &ends, list()) } else { 0 };
        post_each(list().skip(posted), bad, |request| post_one(qp, &ends, request))
    }
}

pub unsafe extern "C" fn post_send(
    qp: Handle<Qp>,
    first: Option<&ibv_send_wr>,
    bad: Out<*const ibv_send_wr>,
) -> c_int {
    or_errno("ibv_post_send", || match qp.get() {
        // SAFETY: the program vouches for its list.
        Ok(qp) => unsafe { post_list(qp, first, bad) },
        Err(failure) => post_each(first.into_iter(), bad, |_| Err(failure.clone())),
    })
}

pub extern "C" fn bind_mw(qp: Handle<Qp>, mw: Handle<Mw>, bind: &ibv_mw_bind) -> c_int {
    or_errno("ibv_bind_mw", || {
        let (qp, mw) = (qp.get()?, mw.get()?);
        require(qp.may_send())?;
        let (key, ibv_mw_bind { wr_id, send_flags, .. }) =
            (field!(mw, rkey).wrapping_add(1), *bind);
        let post = || {
            let ends = qp.queue_pair();
            let work = memory::binding(mw, key, &bind.bind_info, ends.id())?;
            Ok(ends.sender().post(with_flags(qp, work.id(wr_id), send_flags))?)
        };
        let request =
            ibv_send_wr { wr_id, send_flags, opcode: IBV_WR_BIND_MW, ..Default::default() };
        // SAFETY: the request has no entries.
        unsafe { watched::send(qp, &request, post) }?;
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
    post: impl Fn(u64, &[ibv_sge]) -> Result,
) -> Result {
    // SAFETY: the caller vouches for the list.
    unsafe {
        post_each(std::iter::successors(first, |request| request.next.as_ref()), bad, |request| {
            let entries = entries(request.sg_list, request.num_sge, most_entries)?;
            post(request.wr_id, entries)
        })
    }
}

#[inline]
fn post_receive(qp: &Qp, id: u64, entries: &[ibv_sge]) -> Result {
    require(qp.state.load(Ordering::Relaxed) != IBV_QPS_RESET || !settings::is_roce())?;
    let post = || match &qp.datagrams {
        Some(own) if qp.srq.is_none() && qp.state.load(Ordering::Relaxed) != IBV_QPS_ERR => {
            Ok(own.receives.post_receive(id, scatter_list(entries))?)
        }
        _ => Ok(qp.queue_pair().post_receive(id, scatter_list(entries))?),
    };
    if qp.watch.is_some() { watched::receive(qp, entries, post) } else { post() }
}

pub unsafe extern "C" fn post_recv(
    qp: Handle<Qp>,
    first: Option<&ibv_recv_wr>,
    bad: Out<*const ibv_recv_wr>,
) -> c_int {
    or_errno("ibv_post_recv", || {
        let most = qp.inherited()?.capacity.max_recv_sge;
        let post = |id, entries: &_| post_receive(qp.get()?, id, entries);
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
        watched::before_shared_receive(srq.get()?)?;
        let post =
            |id, entries: &_| Ok(srq.get()?.queue.post_receive(id, scatter_list(entries))?);
        // SAFETY: the program vouches for its list.
        unsafe { post_receives(first, bad, most, post) }
    })
}
