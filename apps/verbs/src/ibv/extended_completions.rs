//! Extended completion queues, which are read a field at a time, and the device's clock.

use std::ffi::c_int;

use rustix::time::{ClockId, clock_gettime};

use super::table::operation;
use crate::abi::call::{Failure, INVALID, or_errno, or_null, require};
use crate::abi::object::Handle;
use crate::abi::public::ExtendedCq;
use crate::objects::completions::{CompletionChannel, Cq};
use crate::objects::context::ContextHandle;
use crate::sys::*;

/// The device's clock is the host's monotonic one, and counts nanoseconds.
pub const CLOCK_KHZ: u64 = 1_000_000;

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn now() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// Makes a function that reads the current completion.
macro_rules! reader {
    ($result:ty, |$cq:ident| $value:expr) => {{
        extern "C" fn read($cq: &ExtendedCq) -> $result {
            $value
        }
        operation!(read)
    }};
}

fn immediate(wc: &ibv_wc) -> u32 {
    // SAFETY: both members are plain numbers.
    unsafe { wc.__bindgen_anon_1.imm_data }
}

#[expect(clippy::missing_transmute_annotations, reason = "each slot gives the type")]
fn add_operations(cq: &mut ibv_cq_ex) {
    (cq.start_poll, cq.next_poll, cq.end_poll) =
        (operation!(start_poll), operation!(next_poll), operation!(end_poll));
    cq.read_opcode = reader!(ibv_wc_opcode, |cq| cq.current.opcode);
    cq.read_vendor_err = reader!(u32, |cq| cq.current.vendor_err);
    cq.read_byte_len = reader!(u32, |cq| cq.current.byte_len);
    cq.read_imm_data = reader!(u32, |cq| immediate(&cq.current));
    cq.read_qp_num = reader!(u32, |cq| cq.current.qp_num);
    cq.read_src_qp = reader!(u32, |cq| cq.current.src_qp);
    cq.read_wc_flags = reader!(u32, |cq| cq.current.wc_flags);
    cq.read_slid = reader!(u32, |cq| cq.current.slid.into());
    cq.read_sl = reader!(u8, |cq| cq.current.sl);
    cq.read_dlid_path_bits = reader!(u8, |cq| cq.current.dlid_path_bits);
    cq.read_completion_ts = reader!(u64, |cq| cq.timestamp);
    cq.read_completion_wallclock_ns =
        reader!(u64, |cq| nanoseconds(ClockId::Realtime) - (now() - cq.timestamp));
}

pub extern "C" fn create_cq_ex(
    context: ContextHandle,
    init: Option<&ibv_cq_init_attr_ex>,
) -> *mut ibv_cq {
    or_null("ibv_create_cq_ex", || {
        let init = init.ok_or(INVALID)?;
        let times =
            IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
        if init.wc_flags & !u64::from(IBV_WC_STANDARD_FLAGS | times) != 0 {
            return Err(Failure::unsupported("a VLAN, a flow tag or tag matching in a completion"));
        }
        if init.comp_mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 {
            return Err(Failure::unsupported("a parent domain"));
        }
        require(init.comp_vector == 0)?;
        // SAFETY: the program vouches for its channel.
        let channel = unsafe { Handle::<CompletionChannel>::from_public(init.channel) };
        let cq =
            Cq::create(context, init.cqe as c_int, init.cq_context, channel.share_unless_null()?)?;
        if init.wc_flags & u64::from(times) != 0 {
            cq.queue.set_clock(now);
        }
        // SAFETY: the program does not have the queue yet, and nothing else reads this structure.
        add_operations(unsafe { &mut (*cq.whole()).public });
        Ok(cq.publish())
    })
}

/// ENOENT if there is none.
fn advance(name: &str, cq: &Handle<Cq>) -> c_int {
    or_errno(name, || {
        let (cq, mut found) = (cq.get()?, None);
        cq.poll(1, |entry| found = Some(entry))?;
        let (entry, whole) = (found.ok_or(Failure::plain(libc::ENOENT))?, cq.whole());
        // SAFETY: the calling thread has the session, and so these fields to itself.
        unsafe {
            ((*whole).public.status, (*whole).public.wr_id) = (entry.wc.status, entry.wc.wr_id);
            ((*whole).current, (*whole).timestamp) = (entry.wc, entry.timestamp);
        }
        Ok(())
    })
}

extern "C" fn start_poll(cq: Handle<Cq>) -> c_int {
    let Ok(object) = cq.inherited() else { return libc::EINVAL };
    object.polling.begin();
    let error = advance("ibv_start_poll", &cq);
    if error != 0 {
        object.polling.end();
    }
    error
}

extern "C" fn next_poll(cq: Handle<Cq>) -> c_int {
    advance("ibv_next_poll", &cq)
}

extern "C" fn end_poll(cq: Handle<Cq>) {
    cq.inherited().into_iter().for_each(|cq| cq.polling.end());
}

pub extern "C" fn query_rt_values(_: ContextHandle, values: &mut ibv_values_ex) -> c_int {
    let now = clock_gettime(ClockId::Monotonic);
    values.comp_mask &= IBV_VALUES_MASK_RAW_CLOCK;
    (values.raw_clock.tv_sec, values.raw_clock.tv_nsec) = (now.tv_sec, now.tv_nsec);
    0
}
