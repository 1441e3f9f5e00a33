//! Protection domains, regions and windows.

use super::watched;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};

use placewire::verbs::PostedWindow;
use placewire::{Access, Grant, MemoryRegion, Work};

use crate::abi::call::{Failure, INVALID, Result, guard, lock, or_errno, or_null, require};
use crate::abi::object::{Handle, Object, field, set_fields};
use crate::objects::context::ContextHandle;
use crate::objects::domain::{Domain, Pd};
use crate::sys::*;
use crate::{mappings, runtime};

pub type Mr = Object<ibv_mr, Mutex<Region>>;
pub type Mw = Object<ibv_mw, Window>;

pub struct Region {
    region: MemoryRegion,
    access: c_uint,
    pd: Arc<Pd>,
}

impl Region {
    fn require_no_window(&self) -> Result {
        if self.region.has_windows() {
            return Err(Failure::plain(libc::EBUSY));
        }
        Ok(())
    }
}

pub struct Window {
    window: PostedWindow,
    pd: Arc<Pd>,
}

pub fn new_domain(context: ContextHandle) -> Result<Arc<Pd>> {
    let (events, domain) = (context.events()?, runtime::get()?.endpoint.protection_domain());
    let public = ibv_pd { context: context.public(), handle: 0 };
    Ok(Pd::new(public, Domain { domain, context, events }))
}

pub extern "C" fn ibv_alloc_pd(context: ContextHandle) -> *mut ibv_pd {
    or_null("ibv_alloc_pd", || Ok(new_domain(context)?.publish()))
}

pub extern "C" fn ibv_dealloc_pd(pd: Handle<Pd>) -> c_int {
    or_errno("ibv_dealloc_pd", || pd.destroy())
}

pub fn rights(flags: c_uint) -> Access {
    let rights = [
        (IBV_ACCESS_LOCAL_WRITE, Access::LOCAL_WRITE),
        (IBV_ACCESS_REMOTE_READ, Access::REMOTE_READ),
        (IBV_ACCESS_REMOTE_WRITE, Access::REMOTE_WRITE),
        (IBV_ACCESS_REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    ];
    let granted = rights.into_iter().filter(|right| flags & right.0 != 0);
    granted.fold(Access::NONE, |all, right| all | right.1)
}

/// The terms for memory whose first byte peers call `base`.
fn grant(flags: c_uint, base: u64) -> Grant {
    Grant::new(rights(flags)).base(if flags & IBV_ACCESS_ZERO_BASED == 0 { base } else { 0 })
}

fn register(
    pd: Arc<Pd>,
    (address, len): (*mut c_void, usize),
    base: u64,
    access: c_uint,
) -> Result<Region> {
    let writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    require(access & writes == 0 || access & IBV_ACCESS_LOCAL_WRITE != 0)?;
    // As in Linux, where a window may be bound for writing.
    let is_written = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND) != 0;
    watched::before_registering()?;
    let buffer = mappings::buffer(address.cast(), len, is_written)?;
    let region = pd.domain.register(buffer, grant(access, base))?;
    Ok(Region { region, access, pd })
}

pub extern "C" fn ibv_reg_mr_iova2(
    pd: Handle<Pd>,
    addr: *mut c_void,
    length: usize,
    base: u64,
    access: c_uint,
) -> *mut ibv_mr {
    or_null("ibv_reg_mr", || {
        let region = register(pd.share()?, (addr, length), base, access)?;
        let (context, pd, key) =
            (region.pd.context.public(), region.pd.public(), region.region.span().stag);
        let public = ibv_mr { context, pd, addr, length, handle: key, lkey: key, rkey: key };
        Ok(Mr::new(public, Mutex::new(region)).publish())
    })
}

pub use ibv_reg_mr_iova2 as ibv_reg_mr_iova;

pub extern "C" fn ibv_reg_mr(
    pd: Handle<Pd>,
    address: *mut c_void,
    len: usize,
    access: c_uint,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, address, len, address as u64, access)
}

pub extern "C" fn ibv_rereg_mr(
    mr: Handle<Mr>,
    changes: c_uint,
    pd: Handle<Pd>,
    address: *mut c_void,
    len: usize,
    access: c_uint,
) -> c_int {
    let changed = guard("ibv_rereg_mr", || {
        require(changes & !IBV_REREG_MR_FLAGS_SUPPORTED == 0)?;
        let (mr, has) = (mr.get()?, |change| changes & change != 0);
        let mut old = lock(mr);
        old.require_no_window()?;
        let pd = if has(IBV_REREG_MR_CHANGE_PD) { pd.share()? } else { Arc::clone(&old.pd) };
        let access = if has(IBV_REREG_MR_CHANGE_ACCESS) { access } else { old.access };
        let (range, base) = if has(IBV_REREG_MR_CHANGE_TRANSLATION) {
            ((address, len), address as u64)
        } else {
            ((field!(mr, addr), field!(mr, length)), old.region.span().offset)
        };
        *old = register(pd, range, base, access)?;
        set_fields!(mr, pd = old.pd.public(), addr = range.0, length = range.1);
        // Programs expect the key to stay, and the old region has just given it up.
        old.region.reregister(grant(access, base).stag(field!(mr, lkey)))?;
        Ok(())
    });
    changed.map_or(IBV_REREG_MR_ERR_INPUT, |()| 0)
}

pub extern "C" fn ibv_dereg_mr(mr: Handle<Mr>) -> c_int {
    or_errno("ibv_dereg_mr", || {
        lock(mr.get()?).require_no_window()?;
        watched::before_deregistering(field!(mr.get()?, lkey))?;
        mr.destroy()
    })
}

pub extern "C" fn alloc_mw(pd: Handle<Pd>, type_: ibv_mw_type) -> *mut ibv_mw {
    or_null("ibv_alloc_mw", || {
        require(matches!(type_, IBV_MW_TYPE_1 | IBV_MW_TYPE_2))?;
        let (pd, window) = (pd.share()?, PostedWindow::new(&runtime::get()?.endpoint));
        let rkey = window.stag(0);
        let public =
            ibv_mw { context: pd.context.public(), pd: pd.public(), rkey, handle: rkey, type_ };
        Ok(Mw::new(public, Window { window, pd }).publish())
    })
}

pub extern "C" fn dealloc_mw(mw: Handle<Mw>) -> c_int {
    or_errno("ibv_dealloc_mw", || mw.destroy())
}

/// Work that binds `mw` under the low byte of `key`. One of type 2 serves only `queue_pair`.
pub fn binding(mw: &Mw, key: u32, info: &ibv_mw_bind_info, queue_pair: u64) -> Result<Work> {
    let grant = grant(info.mw_access_flags, info.addr);
    let grant = if field!(mw, type_) == IBV_MW_TYPE_2 { grant.only_for(queue_pair) } else { grant };
    if info.length == 0 {
        return Ok(mw.window.bind(key as u8, 0, 0, 0, grant));
    }
    // SAFETY: the program names one of its regions.
    let mr = unsafe { Handle::<Mr>::from_public(info.mr) }.share()?;
    let region = lock(&mr);
    require(region.access & IBV_ACCESS_MW_BIND != 0 && Arc::ptr_eq(&region.pd, &mw.pd))?;
    let whole = region.region.span();
    let start = info.addr.checked_sub(whole.offset).ok_or(INVALID)?;
    Ok(mw.window.bind(key as u8, whole.stag, start as usize, info.length as usize, grant))
}

/// Shows the key that a window of type 1 gets. For type 2 that is up to the program.
pub fn note_key(mw: &Mw, key: u32) {
    set_fields!(mw, rkey = mw.window.stag(key as u8));
}
