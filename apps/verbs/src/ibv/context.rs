//! Opening the device, which hands C the table of the calls that its headers make inline.

use super::table::operation;
use crate::objects::port;
use crate::settings;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

use super::device::{device, query_device_ex};
use super::{completions, extended_completions, memory, posting, queue_pair};
use crate::abi::call::{Failure, Result, or_errno, or_minus_one, or_null, require};
use crate::objects::context::{AsyncQueue, ContextHandle};
use crate::sys::*;

/// Fills a slot whose call, inline in the header, would otherwise fail with no word of why.
macro_rules! refusal {
    ($name:literal, $style:ident, $result:ty) => {{
        extern "C" fn refuse() -> $result {
            $style($name, || Err(Failure::unsupported("this call")))
        }
        operation!(refuse)
    }};
    ($name:literal) => {
        refusal!($name, or_null, *mut c_void)
    };
}

#[expect(clippy::missing_transmute_annotations, reason = "each slot gives the type")]
pub fn open() -> Result<ContextHandle> {
    let events = Arc::new(settings::device().and_then(|_| AsyncQueue::new())?);
    port::get()?.tell(&events);
    let ops = ibv_context_ops {
        alloc_mw: operation!(memory::alloc_mw),
        bind_mw: operation!(posting::bind_mw),
        dealloc_mw: operation!(memory::dealloc_mw),
        poll_cq: operation!(completions::poll_cq),
        req_notify_cq: operation!(completions::req_notify_cq),
        post_srq_recv: operation!(posting::post_srq_recv),
        post_send: operation!(posting::post_send),
        post_recv: operation!(posting::post_recv),
        ..Default::default()
    };
    let context = ibv_context {
        device: device(),
        ops,
        // Programs copy it to import a device, and are then told that they cannot.
        cmd_fd: events.descriptor(),
        async_fd: events.descriptor(),
        num_comp_vectors: 1,
        // All ones says that the extended table lies before this structure.
        abi_compat: ptr::without_provenance_mut(usize::MAX),
        ..Default::default()
    };
    let extended = verbs_context {
        query_device_ex: operation!(query_device_ex),
        advise_mr: refusal!("ibv_advise_mr", or_errno, c_int),
        alloc_dm: refusal!("ibv_alloc_dm"),
        alloc_null_mr: refusal!("ibv_alloc_null_mr"),
        alloc_parent_domain: refusal!("ibv_alloc_parent_domain"),
        alloc_td: refusal!("ibv_alloc_td"),
        create_counters: refusal!("ibv_create_counters"),
        create_cq_ex: operation!(extended_completions::create_cq_ex),
        create_flow_action_esp: refusal!("ibv_create_flow_action_esp"),
        create_qp_ex: operation!(queue_pair::create_qp_ex),
        create_rwq_ind_table: refusal!("ibv_create_rwq_ind_table"),
        create_srq_ex: refusal!("ibv_create_srq_ex"),
        create_wq: refusal!("ibv_create_wq"),
        get_srq_num: refusal!("ibv_get_srq_num", or_errno, c_int),
        ibv_create_flow: refusal!("ibv_create_flow"),
        modify_cq: refusal!("ibv_modify_cq", or_errno, c_int),
        modify_qp_rate_limit: refusal!("ibv_modify_qp_rate_limit", or_errno, c_int),
        open_qp: refusal!("ibv_open_qp"),
        open_xrcd: refusal!("ibv_open_xrcd"),
        query_rt_values: operation!(extended_completions::query_rt_values),
        sz: size_of::<verbs_context>(),
        context,
        ..Default::default()
    };
    Ok(ContextHandle::new(extended, events))
}

pub extern "C" fn ibv_open_device(wanted: *mut ibv_device) -> *mut ibv_context {
    or_null("ibv_open_device", || require(wanted == device()).and_then(|()| Ok(open()?.public())))
}

pub extern "C" fn ibv_close_device(context: ContextHandle) -> c_int {
    or_minus_one("ibv_close_device", || {
        // SAFETY: C gives it up with this call.
        unsafe { context.close() }
    })
}
