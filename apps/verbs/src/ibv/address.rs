//! Address handles.

use std::ffi::c_int;
use std::net::IpAddr;

use crate::abi::call::{INVALID, Out, Result, or_errno, or_minus_one, or_null, put, require};
use crate::abi::object::Handle;
use crate::connection::datagram::HEADER_LEN;
use crate::objects::address::{Address, Ah, Path, attributes};
use crate::objects::context::ContextHandle;
use crate::objects::device::PORT;
use crate::objects::domain::Pd;
use crate::sys::*;

fn create(pd: Handle<Pd>, attributes: &ibv_ah_attr) -> Result<*mut ibv_ah> {
    require(attributes.port_num == PORT)?;
    let (pd, path) = (pd.share()?, Path::new(attributes)?);
    let public = ibv_ah { context: pd.context.public(), pd: pd.public(), handle: 0 };
    Ok(Ah::new(public, Address { path, _pd: pd }).publish())
}

pub extern "C" fn ibv_create_ah(pd: Handle<Pd>, attributes: Option<&ibv_ah_attr>) -> *mut ibv_ah {
    or_null("ibv_create_ah", || create(pd, attributes.ok_or(INVALID)?))
}

pub extern "C" fn ibv_destroy_ah(ah: Handle<Ah>) -> c_int {
    or_errno("ibv_destroy_ah", || ah.destroy())
}

/// The way back to the sender of a datagram, from [`crate::connection::datagram::header`].
fn way_back(wc: &ibv_wc, header: Option<&[u8; HEADER_LEN]>, port: u8) -> Result<ibv_ah_attr> {
    let header = header.filter(|_| wc.wc_flags & IBV_WC_GRH != 0 && port == PORT).ok_or(INVALID)?;
    fn address<const N: usize>(header: &[u8], at: usize) -> IpAddr
    where
        IpAddr: From<[u8; N]>,
    {
        IpAddr::from(std::array::from_fn(|index| header[at + index]))
    }
    match header[0] >> 4 {
        6 => attributes(
            address::<16>(header, 24),
            address::<16>(header, 8),
            header[0] << 4 | header[1] >> 4,
        ),
        _ => attributes(address::<4>(header, 36), address::<4>(header, 32), header[21]),
    }
}

pub extern "C" fn ibv_init_ah_from_wc(
    _: ContextHandle,
    port: u8,
    wc: &ibv_wc,
    header: Option<&[u8; HEADER_LEN]>,
    out: Out<ibv_ah_attr>,
) -> c_int {
    or_minus_one("ibv_init_ah_from_wc", || put(out, way_back(wc, header, port)?))
}

pub extern "C" fn ibv_create_ah_from_wc(
    pd: Handle<Pd>,
    wc: &ibv_wc,
    header: Option<&[u8; HEADER_LEN]>,
    port: u8,
) -> *mut ibv_ah {
    or_null("ibv_create_ah_from_wc", || create(pd, &way_back(wc, header, port)?))
}
