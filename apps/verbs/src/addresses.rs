//! Socket addresses between C and Rust, and the host's own addresses.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::{io, ptr};

use placewire_sys::Private;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::abi::call::{Failure, INVALID, Result};
use crate::settings;
use crate::sys::{sockaddr, sockaddr_storage};

/// A pointer from C that is null, or leads to a whole socket address of its family.
#[repr(transparent)]
pub struct CAddress(*const sockaddr);

impl CAddress {
    /// # Safety
    ///
    /// `address` must be as the type says, for as long as the result lives.
    pub unsafe fn new(address: *const sockaddr) -> Self {
        Self(address)
    }

    /// `None` for null, and for AF_UNSPEC.
    pub fn read(&self) -> Result<Option<SocketAddr>> {
        if self.0.is_null() {
            return Ok(None);
        }
        // SAFETY: by the type's invariant, the family tells which structure is there.
        unsafe {
            match i32::from(self.0.cast::<libc::sa_family_t>().read_unaligned()) {
                libc::AF_UNSPEC => Ok(None),
                libc::AF_INET => {
                    let c = self.0.cast::<libc::sockaddr_in>().read_unaligned();
                    let ip = Ipv4Addr::from(u32::from_be(c.sin_addr.s_addr));
                    Ok(Some((ip, u16::from_be(c.sin_port)).into()))
                }
                libc::AF_INET6 => {
                    let c = self.0.cast::<libc::sockaddr_in6>().read_unaligned();
                    let (ip, port) = (c.sin6_addr.s6_addr.into(), u16::from_be(c.sin6_port));
                    Ok(Some(SocketAddrV6::new(ip, port, 0, c.sin6_scope_id).into()))
                }
                _ => Err(Failure::plain(libc::EAFNOSUPPORT)),
            }
        }
    }
}

/// The address in C's form, and its length.
pub fn to_c(address: SocketAddr) -> (sockaddr_storage, u32) {
    let (address, mut storage) = (SockAddr::from(address), sockaddr_storage::default());
    let (from, len) = (address.as_ptr().cast::<u8>(), address.len());
    // SAFETY: `address` has `len` bytes, and any address fits a `sockaddr_storage`.
    unsafe { ptr::copy_nonoverlapping(from, (&raw mut storage).cast(), len as usize) };
    (storage, len)
}

/// The scope of a link-local address.
pub fn link_of(address: SocketAddr) -> Option<u32> {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => Some(v6.scope_id()),
        _ => None,
    }
}

pub fn with_scope(mut address: SocketAddr, scope: u32) -> SocketAddr {
    if let SocketAddr::V6(v6) = &mut address
        && v6.ip().is_unicast_link_local()
    {
        v6.set_scope_id(scope);
    }
    address
}

/// What `rdma_set_option` has said of binding.
#[derive(Clone, Copy, Default)]
pub struct BindOptions {
    pub reuses_address: bool,
    pub is_v6_only: bool,
}

/// Holds a TCP port, without listening, until a listener or a connection takes it over.
pub struct Reservation {
    socket: Private<Socket>,
    pub address: SocketAddr,
}

impl Reservation {
    pub fn new(address: SocketAddr, options: BindOptions) -> Result<Self> {
        let socket =
            Private::open(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
        if address.is_ipv6() {
            socket.set_only_v6(options.is_v6_only)?;
        }
        // First without reuse, or the kernel would let the next socket that asks for it in unchecked.
        // But RDMA has no TIME-WAIT, so what old connections have left must not be in the way.
        socket.bind(&address.into()).or_else(|_| {
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())
        })?;
        socket.set_reuse_address(options.reuses_address)?;
        Ok(Self { address: socket.local_addr()?.as_socket().ok_or(INVALID)?, socket })
    }

    /// Lets a listener have the port.
    pub fn share(&self) -> Result {
        Ok(self.socket.set_reuse_address(true)?)
    }
}

/// An address of this host. A link-local one has its scope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local {
    pub address: SocketAddr,
    pub interface: u32,
}

impl Local {
    pub fn gid(&self) -> Ipv6Addr {
        gid_of(self.address.ip())
    }
}

pub fn gid_of(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

/// The addresses of the interfaces that are up, or of the one that the settings name. Those that
/// reach furthest come first: IPv4, global IPv6, link-local, loopback.
pub fn locals() -> Result<Vec<Local>> {
    let named = settings::options()?.interface;
    let (mut first, mut found) = (ptr::null_mut(), Vec::new());
    // SAFETY: the list is valid from `getifaddrs` to `freeifaddrs`, and each entry has a name.
    unsafe {
        if libc::getifaddrs(&raw mut first) != 0 {
            return Err(io::Error::last_os_error().into());
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let name = CStr::from_ptr(entry.ifa_name).to_bytes();
            if let Ok(Some(address)) = CAddress(entry.ifa_addr.cast()).read()
                && entry.ifa_flags & libc::IFF_RUNNING as u32 != 0
                && named.as_ref().is_none_or(|named| named.as_bytes() == name)
            {
                found.push(Local { address, interface: libc::if_nametoindex(entry.ifa_name) });
            }
        }
        libc::freeifaddrs(first);
    }
    found.sort_by_key(|&Local { address, .. }| {
        (address.ip().is_loopback(), link_of(address).is_some(), address.is_ipv6())
    });
    Ok(found)
}
