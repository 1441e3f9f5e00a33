//! Looking up names, and making an identifier with its queue pair from the answer.

use crate::timing::RESOLVE_TIMEOUT;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::net::{IpAddr, SocketAddr};
use std::ptr;

use super::id::rdma_destroy_id;
use super::queues::{rdma_destroy_qp, rdma_destroy_srq};
use super::route::find_route;
use crate::abi::call::{Failure, INVALID, Out, Result, guard, or_minus_one, put, require};
use crate::abi::events::Pointer;
use crate::abi::object::{Handle, field, set_fields};
use crate::addresses::{CAddress, to_c};
use crate::objects::cm_id::Id;
use crate::objects::domain::Pd;
use crate::runtime;
use crate::sys::*;

/// From libc's allocator, since libfabric frees and replaces parts of an answer itself.
fn allocate<T>(value: T) -> Result<*mut T> {
    // SAFETY: malloc's memory is aligned for any C structure, and is written only if it exists.
    unsafe {
        let memory = ptr::NonNull::new(libc::malloc(size_of::<T>()).cast::<T>());
        let memory = memory.ok_or(Failure::plain(libc::ENOMEM))?;
        memory.write(value);
        Ok(memory.as_ptr())
    }
}

fn allocate_address(address: Option<SocketAddr>) -> Result<(*mut sockaddr, u32)> {
    let Some((storage, len)) = address.map(to_c) else { return Ok((ptr::null_mut(), 0)) };
    Ok((allocate(storage)?.cast(), len))
}

/// The source and the destination of `info`.
///
/// # Safety
///
/// Each must be null, or a whole address, unless its length is 0.
unsafe fn ends_of(info: &rdma_addrinfo) -> Result<(Option<SocketAddr>, Option<SocketAddr>)> {
    let read = |address, len| match len {
        0 => Ok(None),
        // SAFETY: the caller vouches for them.
        _ => unsafe { CAddress::new(address) }.read(),
    };
    Ok((read(info.ai_src_addr, info.ai_src_len)?, read(info.ai_dst_addr, info.ai_dst_len)?))
}

/// # Safety
///
/// `node` must be null, or a string.
unsafe fn may_ask_dns(node: *const c_char, hints: &rdma_addrinfo) -> bool {
    if node.is_null() || hints.ai_flags as u32 & RAI_NUMERICHOST != 0 {
        return false;
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(node) }.to_string_lossy().parse::<IpAddr>().is_err()
}

/// The first address of a name, or the error of `getaddrinfo`.
///
/// # Safety
///
/// `node` and `service` must be null, or strings.
unsafe fn look_up(
    (node, service): (*const c_char, *const c_char),
    hints: &rdma_addrinfo,
) -> std::result::Result<SocketAddr, c_int> {
    let flag = |ours: u32, theirs| if hints.ai_flags as u32 & ours == 0 { 0 } else { theirs };
    let mut found = ptr::null_mut();
    // SAFETY: zeros are valid hints, and the answer is valid from a success until it is freed.
    unsafe {
        let wanted = libc::addrinfo {
            ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE)
                | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
            ai_family: hints.ai_family,
            ai_socktype: libc::SOCK_STREAM,
            ..std::mem::zeroed()
        };
        match libc::getaddrinfo(node, service, &wanted, &raw mut found) {
            0 => {
                let address = CAddress::new((*found).ai_addr.cast()).read();
                libc::freeaddrinfo(found);
                address.ok().flatten().ok_or(libc::EAI_FAMILY)
            }
            error => Err(error),
        }
    }
}

pub unsafe extern "C" fn rdma_getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
    out: Out<*mut rdma_addrinfo>,
) -> c_int {
    let answer = guard("rdma_getaddrinfo", || {
        let is_named = !node.is_null() || !service.is_null();
        require(is_named || hints.is_some())?;
        let hints = hints.copied().unwrap_or_default();
        // SAFETY: the program vouches for its hints.
        let (mut source, mut remote) = unsafe { ends_of(&hints) }?;
        if is_named {
            let is_passive = hints.ai_flags as u32 & RAI_PASSIVE != 0;
            // SAFETY: the program vouches for its strings.
            runtime::hand_over_if(|| unsafe { may_ask_dns(node, &hints) });
            // SAFETY: the program vouches for its strings.
            match unsafe { look_up((node, service), &hints) } {
                Ok(address) if is_passive => source = Some(address),
                Ok(address) => remote = Some(address),
                Err(error) => return Ok(error),
            }
        }
        if let Some(route) = remote.filter(|_| source.is_none()).map(|to| find_route(None, to)) {
            source = route.ok().map(|route| route.0);
        }
        let family =
            |address: SocketAddr| if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let or = |given: c_int, default: u32| if given == 0 { default as c_int } else { given };
        let is_datagram =
            hints.ai_port_space == RDMA_PS_UDP as c_int || hints.ai_qp_type == IBV_QPT_UD as c_int;
        let (qp_type, space) =
            if is_datagram { (IBV_QPT_UD, RDMA_PS_UDP) } else { (IBV_QPT_RC, RDMA_PS_TCP) };
        let ((ai_src_addr, ai_src_len), (ai_dst_addr, ai_dst_len)) =
            (allocate_address(source)?, allocate_address(remote)?);
        let info = rdma_addrinfo {
            ai_flags: hints.ai_flags,
            ai_family: remote.or(source).map_or(hints.ai_family, family),
            ai_qp_type: or(hints.ai_qp_type, qp_type),
            ai_port_space: or(hints.ai_port_space, space),
            ai_src_addr,
            ai_src_len,
            ai_dst_addr,
            ai_dst_len,
            ..Default::default()
        };
        put(out, allocate(info)?).map(|()| 0)
    });
    answer.unwrap_or(-1)
}

pub unsafe extern "C" fn rdma_freeaddrinfo(mut next: *mut rdma_addrinfo) {
    // SAFETY: each entry, and each of its parts, is null or came from malloc.
    unsafe {
        while let Some(&info) = next.as_ref() {
            let parts: [*mut c_void; 7] = [
                info.ai_src_addr.cast(),
                info.ai_dst_addr.cast(),
                info.ai_src_canonname.cast(),
                info.ai_dst_canonname.cast(),
                info.ai_route,
                info.ai_connect,
                next.cast(),
            ];
            parts.into_iter().for_each(|part| libc::free(part));
            next = info.ai_next;
        }
    }
}

pub unsafe extern "C" fn rdma_create_ep(
    out: Out<*mut rdma_cm_id>,
    info: Option<&rdma_addrinfo>,
    pd: Handle<Pd>,
    mut init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    or_minus_one("rdma_create_ep", || {
        let (info, pd) = (info.ok_or(INVALID)?, pd.share_unless_null()?);
        // SAFETY: the program vouches for its addresses.
        let (source, remote) = unsafe { ends_of(info) }?;
        let id = Id::create(None, ptr::null_mut(), info.ai_port_space as u32)?;
        init.iter_mut().for_each(|init| init.qp_type = field!(id, qp_type));
        let prepare = || {
            if info.ai_flags as u32 & RAI_PASSIVE != 0 {
                let mut state = id.state();
                id.bind(&mut state, source.ok_or(INVALID)?)?;
                if let Some(pd) = pd {
                    set_fields!(id, pd = pd.public());
                }
                state.template = init.map(|init| Pointer(Box::into_raw(Box::new(*init))));
                return Ok(());
            }
            id.resolve_address(source, remote.ok_or(INVALID)?, RESOLVE_TIMEOUT)?;
            id.resolve_route()?;
            // SAFETY: the program vouches for its queues.
            init.map_or(Ok(()), |init| unsafe { id.create_queue_pair(pd, init, None) })
        };
        prepare().inspect_err(|_| drop(id.close()))?;
        put(out, id.publish())
    })
}

pub unsafe extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    // SAFETY: the program gives up one of its identifiers, and only the last call frees it.
    let handle = || unsafe { Handle::from_public(id) };
    rdma_destroy_qp(handle());
    rdma_destroy_srq(handle());
    rdma_destroy_id(handle());
}
