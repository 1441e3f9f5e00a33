//! Listing and querying the device.

use std::ffi::{c_char, c_int};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::offset_of;
use std::ptr;
use std::sync::OnceLock;

use placewire::limits::MAX_COMPLETIONS;

use super::extended_completions::CLOCK_KHZ;
use crate::abi::call::{Failure, Out, guard, or_errno, or_minus_one, put, require};
use crate::addresses::Local;
use crate::objects::context::ContextHandle;
use crate::objects::device::{GIDS, MAX_READ_DEPTH, MAX_SGE, MAX_WORK, NAME, NODE, PORT};
use crate::objects::port::{self, gid_at};
use crate::settings::is_roce;
use crate::sys::*;

const DEFAULT_PKEY: u16 = 0xffff;

/// libefa reads the private fields that follow the public ones, and must find zeros.
#[repr(C)]
struct Device(ibv_device, [u64; 32]);

fn text<const N: usize>(text: &[u8]) -> [c_char; N] {
    std::array::from_fn(|index| text.get(index).map_or(0, |&byte| byte as c_char))
}

pub(super) fn device() -> *mut ibv_device {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let describe = || ibv_device {
        node_type: if is_roce() { IBV_NODE_CA } else { IBV_NODE_RNIC },
        transport_type: if is_roce() { IBV_TRANSPORT_IB } else { IBV_TRANSPORT_IWARP },
        name: text(NAME.to_bytes()),
        dev_name: text(NODE.as_bytes()),
        dev_path: text(format!("/sys/class/infiniband_verbs/{NODE}").as_bytes()),
        ibdev_path: text(&[b"/sys/class/infiniband/", NAME.to_bytes()].concat()),
        ..Default::default()
    };
    ptr::from_ref(DEVICE.get_or_init(|| Device(describe(), [0; 32]))).cast_mut().cast()
}

/// A list of one pointer and a null, which [`ibv_free_device_list`] frees.
pub fn list_of<T>(only: *mut T, count: Out<c_int>) -> *mut *mut T {
    let _ = put(count, 1);
    Box::into_raw(Box::new([only, ptr::null_mut()])).cast()
}

pub extern "C" fn ibv_get_device_list(count: Out<c_int>) -> *mut *mut ibv_device {
    list_of(device(), count)
}

pub extern "C" fn ibv_free_device_list(_list: Option<Box<[usize; 2]>>) {}

pub extern "C" fn ibv_get_device_name() -> *const c_char {
    NAME.as_ptr()
}

pub extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Made from the host's first address, and marked as locally administered.
pub extern "C" fn ibv_get_device_guid() -> u64 {
    let mut hasher = DefaultHasher::new();
    guard("ibv_get_device_guid", || Ok(port::get()?.first_address().map(|it| it.gid())))
        .hash(&mut hasher);
    (hasher.finish() >> 8 | 0x02 << 56).to_be()
}

pub extern "C" fn ibv_is_fork_initialized() -> ibv_fork_status {
    IBV_FORK_UNNEEDED
}

fn device_attributes() -> ibv_device_attr {
    const MANY: c_int = 1 << 16;
    let (guid, depth) = (ibv_get_device_guid(), MAX_READ_DEPTH.into());
    ibv_device_attr {
        fw_ver: text(env!("CARGO_PKG_VERSION").as_bytes()),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: isize::MAX as u64,
        page_size_cap: !0xfff,
        // Programs expect a vendor. This is "pw", in the locally administered range.
        vendor_id: 0x02_7077,
        // perftest makes the `ibv_wr_` calls only on parts that it knows, of whatever vendor.
        vendor_part_id: 4113,
        max_qp: MANY,
        max_qp_wr: MAX_WORK as c_int,
        device_cap_flags: IBV_DEVICE_MEM_WINDOW
            | IBV_DEVICE_MEM_WINDOW_TYPE_2B
            | IBV_DEVICE_MEM_MGT_EXTENSIONS
            | IBV_DEVICE_SYS_IMAGE_GUID
            | IBV_DEVICE_PORT_ACTIVE_EVENT
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | IBV_DEVICE_SRQ_RESIZE,
        max_sge: MAX_SGE as c_int,
        max_sge_rd: MAX_SGE as c_int,
        max_cq: MANY,
        max_cqe: MAX_COMPLETIONS as c_int,
        max_mr: 1 << 19,
        max_mw: 1 << 19,
        max_pd: MANY,
        max_qp_rd_atom: depth,
        max_qp_init_rd_atom: depth,
        max_res_rd_atom: depth * MANY,
        atomic_cap: IBV_ATOMIC_HCA,
        max_ah: MANY,
        max_srq: MANY,
        max_srq_wr: MAX_WORK as c_int,
        max_srq_sge: MAX_SGE as c_int,
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    }
}

pub extern "C" fn ibv_query_device(_: ContextHandle, out: Out<ibv_device_attr>) -> c_int {
    or_errno("ibv_query_device", || put(out, device_attributes()))
}

/// The caller's structure has `size` bytes, which depend on the headers that it was built with.
pub(super) unsafe extern "C" fn query_device_ex(
    _: ContextHandle,
    _input: *const ibv_query_device_ex_input,
    out: *mut u8,
    size: usize,
) -> c_int {
    or_errno("ibv_query_device_ex", || {
        require(!out.is_null() && size >= size_of::<ibv_device_attr>())?;
        let orig_attr = device_attributes();
        let attributes = ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: orig_attr.device_cap_flags.into(),
            phys_port_cnt_ex: 1,
            completion_timestamp_mask: u64::MAX,
            hca_core_clock: CLOCK_KHZ,
            ..Default::default()
        };
        // SAFETY: the caller has room for `size` bytes.
        unsafe {
            out.write_bytes(0, size);
            out.copy_from((&raw const attributes).cast(), size.min(size_of_val(&attributes)));
        }
        Ok(())
    })
}

/// The exported call fills only the older, shorter form of the structure.
type OldPortAttributes = [u8; offset_of!(ibv_port_attr, flags)];

pub extern "C" fn ibv_query_port(_: ContextHandle, port: u8, out: Out<OldPortAttributes>) -> c_int {
    const DISABLED: u8 = 3;
    const LINK_UP: u8 = 5;
    let is_active = guard("ibv_query_port", || Ok(port::get()?.is_active())).unwrap_or(false);
    let attributes = ibv_port_attr {
        state: if is_active { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
        max_mtu: IBV_MTU_4096,
        active_mtu: IBV_MTU_4096,
        gid_tbl_len: GIDS as c_int,
        port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
        max_msg_sz: 1 << 31,
        pkey_tbl_len: 1,
        max_vl_num: 1,
        // One lane of 10 Gb/s. The fields must hold something, and no link is meant.
        active_width: 1,
        active_speed: 4,
        phys_state: if is_active { LINK_UP } else { DISABLED },
        link_layer: IBV_LINK_LAYER_ETHERNET as u8,
        ..Default::default()
    };
    // SAFETY: the older form is a prefix of the newer, with no padding.
    let old = unsafe { std::mem::transmute_copy(&attributes) };
    or_errno("ibv_query_port", || require(port == PORT).and_then(|()| put(out, old)))
}

fn gid_entry(local: Local, gid_index: u32) -> ibv_gid_entry {
    let (gid, port_num) = (ibv_gid { raw: local.gid().octets() }, PORT.into());
    let (gid_type, ndev_ifindex) =
        (if is_roce() { IBV_GID_TYPE_ROCE_V2 } else { IBV_GID_TYPE_IB }, local.interface);
    ibv_gid_entry { gid, gid_index, port_num, gid_type, ndev_ifindex }
}

pub extern "C" fn ibv_query_gid(
    _: ContextHandle,
    port: u8,
    index: u32,
    out: Out<[u8; 16]>,
) -> c_int {
    or_minus_one("ibv_query_gid", || {
        put(out, gid_at(port.into(), index)?.map_or([0; 16], |local| local.gid().octets()))
    })
}

pub extern "C" fn ibv_query_gid_type(
    _: ContextHandle,
    port: u8,
    index: u32,
    out: Out<c_int>,
) -> c_int {
    // sysfs knows only RoCE v2, and all that came before it.
    let kind = |local: Option<Local>| (local.is_some() && is_roce()).into();
    or_minus_one("ibv_query_gid_type", || put(out, kind(gid_at(port.into(), index)?)))
}

pub extern "C" fn _ibv_query_gid_ex(
    _: ContextHandle,
    port: u32,
    index: u32,
    out: Out<ibv_gid_entry>,
    flags: u32,
    entry_size: usize,
) -> c_int {
    or_errno("ibv_query_gid_ex", || {
        require(flags == 0 && entry_size >= size_of::<ibv_gid_entry>())?;
        put(out, gid_entry(gid_at(port, index)?.ok_or(Failure::plain(libc::ENODATA))?, index))
    })
}

pub unsafe extern "C" fn _ibv_query_gid_table(
    _: ContextHandle,
    entries: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    entry_size: usize,
) -> isize {
    let filled = guard("ibv_query_gid_table", || {
        let locals = Vec::from_iter(port::get()?.gids());
        require(flags == 0 && entry_size >= size_of::<ibv_gid_entry>() && locals.len() <= room)?;
        for (place, &(index, local)) in locals.iter().enumerate() {
            // SAFETY: the caller has room for `room` entries of that size.
            unsafe { entries.byte_add(place * entry_size).write(gid_entry(local, index)) };
        }
        Ok(locals.len() as isize)
    });
    filled.unwrap_or_else(|errno| -errno as isize)
}

pub extern "C" fn ibv_query_pkey(_: ContextHandle, port: u8, index: c_int, out: Out<u16>) -> c_int {
    or_minus_one("ibv_query_pkey", || {
        require(port == PORT && index == 0).and_then(|()| put(out, DEFAULT_PKEY))
    })
}

pub extern "C" fn ibv_get_pkey_index(_: ContextHandle, port: u8, pkey: u16) -> c_int {
    or_minus_one("ibv_get_pkey_index", || require(port == PORT && pkey == DEFAULT_PKEY))
}
