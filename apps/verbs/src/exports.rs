//! The symbols. The build script lists all that the system's two libraries have, with their
//! versions. Those that are imported here are real, and each other one is a refusal.

use refusals::*;

// The device has no index in the kernel, which programs take in their stride.
use self::absent as ibv_get_device_index;
// The answer is 0, for no promise of order.
use self::nothing as ibv_query_qp_data_in_order;
// Programs try these on any device, and expect most to lack them.
use self::{unsupported as ibv_query_ece, unsupported as ibv_set_ece};
// Memory is not pinned, so `fork` needs no care. Vendors' libraries log when they load.
use self::{
    nothing as __verbs_log, nothing as ibv_dofork_range, nothing as ibv_dontfork_range,
    nothing as ibv_fork_init,
};
use crate::cm::channel::{
    rdma_ack_cm_event, rdma_create_event_channel, rdma_destroy_event_channel, rdma_get_cm_event,
    rdma_migrate_id,
};
use crate::cm::connection::{
    rdma_accept, rdma_connect, rdma_disconnect, rdma_establish, rdma_get_request, rdma_listen,
    rdma_notify, rdma_reject,
};
use crate::cm::id::{
    rdma_create_id, rdma_destroy_id, rdma_free_devices, rdma_get_devices, rdma_get_remote_ece,
    rdma_set_local_ece, rdma_set_option,
};
use crate::cm::lookup::{rdma_create_ep, rdma_destroy_ep, rdma_freeaddrinfo, rdma_getaddrinfo};
use crate::cm::queues::{
    rdma_create_qp, rdma_create_qp_ex, rdma_create_srq, rdma_destroy_qp, rdma_destroy_srq,
    rdma_init_qp_attr,
};
use crate::cm::route::{
    rdma_bind_addr, rdma_get_dst_port, rdma_get_src_port, rdma_resolve_addr, rdma_resolve_route,
};
use crate::cm::rsocket::rpoll;
use crate::ibv::address::{
    ibv_create_ah, ibv_create_ah_from_wc, ibv_destroy_ah, ibv_init_ah_from_wc,
};
use crate::ibv::asynchronous::{ibv_ack_async_event, ibv_get_async_event};
use crate::ibv::completions::{
    ibv_ack_cq_events, ibv_create_comp_channel, ibv_create_cq, ibv_destroy_comp_channel,
    ibv_destroy_cq, ibv_get_cq_event, ibv_resize_cq,
};
use crate::ibv::context::{ibv_close_device, ibv_open_device};
use crate::ibv::device::{
    _ibv_query_gid_ex, _ibv_query_gid_table, ibv_free_device_list, ibv_get_device_guid,
    ibv_get_device_list, ibv_get_device_name, ibv_get_pkey_index, ibv_get_sysfs_path,
    ibv_is_fork_initialized, ibv_query_device, ibv_query_gid, ibv_query_gid_type, ibv_query_pkey,
    ibv_query_port,
};
use crate::ibv::extended_queue_pair::ibv_qp_to_qp_ex;
use crate::ibv::memory::{
    ibv_alloc_pd, ibv_dealloc_pd, ibv_dereg_mr, ibv_reg_mr, ibv_reg_mr_iova, ibv_reg_mr_iova2,
    ibv_rereg_mr,
};
use crate::ibv::modify::ibv_modify_qp;
use crate::ibv::queue_pair::{ibv_create_qp, ibv_destroy_qp, ibv_query_qp};
use crate::ibv::shared_receives::{ibv_create_srq, ibv_destroy_srq, ibv_modify_srq, ibv_query_srq};
use crate::names::{
    ibv_event_type_str, ibv_node_type_str, ibv_port_state_str, ibv_wc_status_str, rdma_event_str,
};
use crate::rates::{ibv_rate_to_mbps, ibv_rate_to_mult, mbps_to_ibv_rate, mult_to_ibv_rate};
use crate::sysfs::ibv_read_sysfs_file;

extern "C" fn nothing() -> usize {
    0
}

extern "C" fn unsupported() -> std::ffi::c_int {
    libc::EOPNOTSUPP
}

extern "C" fn absent() -> std::ffi::c_int {
    crate::abi::call::or_minus_one("", || Err(crate::abi::call::Failure::plain(libc::ENOENT)))
}

#[allow(dead_code, reason = "the real functions hide theirs")]
mod refusals {
    use std::ffi::c_void;

    use crate::abi::call::{Failure, Result, or_errno, or_minus_one, or_null};

    /// Vendors' libraries register their drivers when they load, which is no cause for a line.
    fn refusal<T>(name: &str) -> Result<T> {
        if name.starts_with("verbs_register_driver") {
            return Err(Failure::plain(libc::EOPNOTSUPP));
        }
        Err(Failure::unsupported("this call"))
    }

    macro_rules! refuse {
        ($name:ident, or_null) => {
            refuse!($name, or_null, *mut c_void);
        };
        // As wide as a register, since some of these calls return an int and some an ssize_t.
        ($name:ident, $style:ident) => {
            refuse!($name, $style, isize);
        };
        ($name:ident, $style:ident, $result:ty) => {
            pub extern "C" fn $name() -> $result {
                $style(stringify!($name), || refusal(stringify!($name))) as $result
            }
        };
    }

    include!(concat!(env!("OUT_DIR"), "/refusals.rs"));
}

/// A symbol can be given a version only in the assembly that defines it.
macro_rules! define {
    ($name:ident, $versioned:expr, $section:literal, $kind:literal, $body:expr $(, $target:ident)?) => {
        std::arch::global_asm!(
            concat!(".pushsection ", $section),
            ".balign 8",
            concat!(".globl ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %", $kind),
            concat!(stringify!($name), ":"),
            $body,
            concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
            concat!(".symver ", stringify!($name), ", ", $versioned),
            ".popsection",
            $(sym $target)?
        );
    };
}

macro_rules! export {
    ($name:ident, $version:literal) => {
        define!(
            $name,
            concat!(stringify!($name), "@@@", $version),
            ".text",
            "function",
            jump!(),
            $name
        );
    };
    ($name:ident) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn entry() {
        std::arch::naked_asm!(jump!(), sym $name)
            }
        };
    };
}

macro_rules! export_data {
    ($name:ident) => {
        const _: () = {
            #[unsafe(export_name = stringify!($name))]
            static DATA: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        };
    };
}

/// Not as the default version, so that a program which only looks for libfabric does not find it.
macro_rules! export_fi_getinfo {
    ($name:ident, $version:literal) => {
        unsafe extern "C" fn $name(a: u32, b: usize, c: usize, d: u64, e: usize, f: usize) -> i32 {
            // SAFETY: the arguments are the caller's.
            unsafe { crate::fabric::fi_getinfo(concat!($version, "\0"), (a, b, c, d, e, f)) }
        }
        define!($name, concat!("fi_getinfo@", $version), ".text", "function", jump!(), $name);
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
