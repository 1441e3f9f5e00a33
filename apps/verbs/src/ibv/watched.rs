//! What `--fault` and `--check` do around each call.

use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::Ordering;

use placewire::State;
use placewire_options::faults::Effect;

use super::entries::{entries, scatter_list};
use crate::abi::call::{Failure, Result, lock};
use crate::abi::object::field;
use crate::check::{self, News, PostedSend};
use crate::connection::{late, lifecycle, outage};
use crate::faults::Schedule;
use crate::log::log_once;
use crate::objects::completions::Cq;
use crate::objects::queue_pair::Qp;
use crate::objects::registry::Registry;
use crate::objects::shared_receives::Srq;
use crate::objects::status::Entry;
use crate::sys::*;
use crate::{runtime, settings};

/// Counts an event, and tells of the fault that it meets.
fn next_fault(schedule: &mut Option<Schedule>, event: &str, of: Option<&Qp>) -> Option<Effect> {
    let (fault, number) = schedule.as_mut()?.next()?;
    let owner = of.map_or("the process".into(), |qp| format!("queue pair {}", qp.number));
    log_once(format!("fault: {fault}, at {event} {number} of {owner}"));
    Some(fault.effect)
}

/// The status with which the next request has to fail.
pub fn fault_for_send(qp: &Qp) -> Result<Option<ibv_wc_status>> {
    // A request that finds no room is posted again, and must not count twice.
    let Some(watch) = qp.watch.as_ref().filter(|_| qp.queue_pair().sender().send_room() > 0) else {
        return Ok(None);
    };
    let runtime = runtime::get()?;
    let mut registry = runtime.registry();
    if let Some(Effect::PortDown(length)) = next_fault(&mut registry.sends, "request", None) {
        outage::begin(&mut registry, length)?;
        runtime.wakeup.wake();
    }
    drop(registry);
    let effect = next_fault(&mut lock(watch).sends, "request", Some(qp));
    Ok(match effect {
        Some(Effect::SendError(status)) => Some(status),
        Some(_) => Some(IBV_WC_RETRY_EXC_ERR),
        None => (qp.datagrams.is_none() && outage::is_on()).then_some(IBV_WC_RETRY_EXC_ERR),
    })
}

pub fn before_registering() -> Result {
    if settings::is_watching()
        && next_fault(&mut runtime::get()?.registry().registrations, "registration", None).is_some()
    {
        return Err(Failure::plain(libc::ENOMEM));
    }
    Ok(())
}

fn news(qp: &Qp) -> News {
    News::now(qp.queue_pair().both().filter_map(|end| end.info()).map(|it| it.bytes_received).sum())
}

fn digest(qp: &Qp, entries: &[ibv_sge]) -> Option<u64> {
    let (mut bytes, mut hasher) = (Vec::new(), DefaultHasher::new());
    qp.pd.domain.gather(scatter_list(entries), &mut bytes).ok()?;
    hasher.write(&bytes);
    Some(hasher.finish())
}

fn check_unchanged(qp: &Qp, send: &PostedSend) {
    // The news last, so that it covers whatever a peer has changed.
    if send.digest.is_some_and(|before| digest(qp, &send.entries).is_some_and(|now| now != before))
        && send.news == news(qp)
    {
        let (id, number) = (send.id, qp.number);
        let text = format!(
            "the buffer of wr_id {id} on queue pair {number} was changed before its completion"
        );
        check::report("ibv_post_send", text);
    }
}

fn check_depth(call: &str, cq: &Cq, needed: usize) {
    let cqe = field!(cq, cqe);
    if needed > cqe as usize {
        check::report(
            call,
            format_args!("a completion queue of {cqe} entries is too small for its work"),
        );
    }
}

/// # Safety
///
/// The request's list of entries must be well formed.
pub unsafe fn send(qp: &Qp, request: &ibv_send_wr, post: impl FnOnce() -> Result) -> Result {
    let Some(watch) = qp.watch.as_ref().filter(|_| settings::is_checking()) else { return post() };
    let has = |flag| request.send_flags & flag != 0;
    let (is_sent, is_filled) = (
        matches!(request.opcode, IBV_WR_RDMA_WRITE..=IBV_WR_SEND_WITH_IMM | IBV_WR_SEND_WITH_INV),
        matches!(request.opcode, IBV_WR_RDMA_READ..=IBV_WR_ATOMIC_FETCH_AND_ADD),
    );
    let count = if is_filled || is_sent && !has(IBV_SEND_INLINE) { request.num_sge } else { 0 };
    // SAFETY: the caller vouches for it.
    let entries = unsafe { entries(request.sg_list, count, qp.capacity.max_send_sge) }?.to_vec();
    let (news, digest) = (news(qp), digest(qp, &entries).filter(|_| is_sent));
    let is_signalled = qp.signals_all || has(IBV_SEND_SIGNALED);
    // Before the posting, since another thread may poll its completion at once.
    let mut before = lock(watch);
    before.ledger.sends.back().inspect(|last| check_unchanged(qp, last));
    before.ledger.sends.push_back(PostedSend {
        id: request.wr_id,
        is_signalled,
        entries,
        digest,
        news,
    });
    drop(before);
    let outcome = post();
    let sends = &mut lock(watch).ledger.sends;
    if outcome.is_err() {
        sends.pop_back();
    }
    // A program that signals nothing must not fill the memory.
    sends.drain(..sends.len().saturating_sub(qp.capacity.max_send_wr.max(1) as usize));
    check_depth("ibv_post_send", &qp.send_cq, sends.iter().filter(|it| it.is_signalled).count());
    outcome
}

pub fn receive(qp: &Qp, entries: &[ibv_sge], post: impl FnOnce() -> Result) -> Result {
    let Some(watch) = qp.watch.as_ref().filter(|_| settings::is_checking()) else { return post() };
    runtime::get()?.endpoint.progress();
    lifecycle::check_held_send(qp, "ibv_post_recv");
    let mut watch = lock(watch);
    post()?;
    watch.ledger.receives.push_back(entries.iter().map(|entry| entry.lkey).collect());
    Ok(())
}

pub fn before_shared_receive(srq: &Srq) -> Result {
    if settings::is_checking() && srq.queue.available() == 0 {
        let runtime = runtime::get()?;
        runtime.endpoint.progress();
        let registry = runtime.registry();
        for qp in registry.numbers.all() {
            if qp.srq.as_ref().is_some_and(|own| own.public() == srq.public()) {
                lifecycle::check_held_send(&qp, "ibv_post_srq_recv");
            }
        }
    }
    Ok(())
}

pub fn before_deregistering(key: u32) -> Result {
    if !settings::is_checking() {
        return Ok(());
    }
    let registry = runtime::get()?.registry();
    for qp in registry.numbers.all() {
        let is_running = matches!(qp.state.load(Ordering::Relaxed), IBV_QPS_RTR | IBV_QPS_RTS)
            && !matches!(qp.queue_pair().state(), State::Closing | State::Closed);
        if let Some(watch) = qp.watch.as_ref().filter(|_| is_running)
            && let Some(user) = lock(watch).ledger.user_of(key, news(&qp))
        {
            let text = format!("{user} on queue pair {} still needs this memory", qp.number);
            check::report("ibv_dereg_mr", text);
        }
    }
    Ok(())
}

pub fn poll(cq: &Cq, room: usize) -> Result<Vec<Entry>> {
    let (mut entries, mut waiting) = (Vec::new(), 0);
    if let Some(mut late) = late::settle(cq) {
        let count = late.due.len().min(room);
        entries.extend(late.due.drain(..count));
        waiting = late.due.len();
    } else {
        cq.take(room, |entry| entries.push(entry));
    }
    if entries.is_empty() {
        return Ok(entries);
    }
    if settings::is_checking() {
        let taken = entries.iter().filter(|entry| entry.wc.status == IBV_WC_SUCCESS).count();
        check_depth("ibv_poll_cq", cq, taken + waiting + cq.queue.count(|it| it.result().is_ok()));
    }
    let registry = &mut *runtime::get()?.registry();
    entries.iter_mut().for_each(|entry| complete(registry, &mut entry.wc));
    Ok(entries)
}

fn complete(registry: &mut Registry, wc: &mut ibv_wc) {
    let Some(qp) = registry.numbers.get(wc.qp_num) else { return };
    let Some(mut watch) = qp.watch.as_deref().map(lock) else { return };
    if wc.opcode & IBV_WC_RECV != 0 && wc.status == IBV_WC_SUCCESS {
        if watch.has_failed {
            wc.status = IBV_WC_WR_FLUSH_ERR;
        } else if let Some(Effect::ReceiveError(status)) =
            next_fault(&mut watch.receives, "receive", Some(&qp))
        {
            (wc.status, watch.has_failed) = (status, true);
            lifecycle::fail(registry, &qp);
        }
    }
    watch.ledger.complete(wc).iter().for_each(|send| check_unchanged(&qp, send));
}
