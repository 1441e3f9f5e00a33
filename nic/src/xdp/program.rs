//! Loads and attaches the XDP program of `steer.bpf.c`, and fills its maps.
#![allow(unsafe_code)]

use std::collections::HashSet;
use std::ffi::{CStr, c_int};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;

use libbpf_sys as bpf;

static OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/steer.bpf.o"));

/// Where the program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hook {
    /// In the driver.
    Native,
    /// In the kernel's receive path, which works with any driver.
    Generic,
}

/// `struct key` in `steer.bpf.c`.
#[repr(C)]
struct Key {
    address: [u8; 16],
    port: [u8; 2],
    is_ipv6: u16,
}

impl Key {
    fn new(ip: IpAddr, port: u16) -> Self {
        let (ip, mut address) = (ip.to_canonical(), [0; 16]);
        match ip {
            IpAddr::V4(ip) => address[..4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => address = ip.octets(),
        }
        Self { address, port: port.to_be_bytes(), is_ipv6: ip.is_ipv6().into() }
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// A map from [`Key`] to one unused byte.
struct KeySet(OwnedFd);

impl KeySet {
    fn insert(&self, key: &Key) -> io::Result<()> {
        let (key, value) = (ptr::from_ref(key).cast(), ptr::from_ref(&0u8).cast());
        // SAFETY: the key and the value have the sizes that the map declares.
        check(unsafe { bpf::bpf_map_update_elem(self.0.as_raw_fd(), key, value, 0) }).map(drop)
    }

    fn remove(&self, key: &Key) {
        // SAFETY: the key has the size that the map declares.
        unsafe { bpf::bpf_map_delete_elem(self.0.as_raw_fd(), ptr::from_ref(key).cast()) };
    }
}

/// The addresses that a wildcard stands for.
pub(super) struct OwnAddresses {
    map: KeySet,
    listed: HashSet<IpAddr>,
}

impl OwnAddresses {
    /// Any beyond the map's 16,384 are left to the kernel.
    pub fn replace(&mut self, addresses: Vec<IpAddr>) {
        let mut wanted = HashSet::from_iter(addresses);
        for &gone in self.listed.difference(&wanted) {
            self.map.remove(&Key::new(gone, 0));
        }
        wanted.retain(|&ip| self.listed.contains(&ip) || self.map.insert(&Key::new(ip, 0)).is_ok());
        self.listed = wanted;
    }
}

/// The loaded program, which does nothing until it is attached.
pub(super) struct Program {
    code: OwnedFd,
    steered: KeySet,
    sockets: OwnedFd,
}

impl Program {
    pub fn load() -> io::Result<(Self, OwnAddresses)> {
        let object = Object::load()?;
        let program = Self {
            code: object.program(c"placewire")?,
            steered: KeySet(object.map(c"steered")?),
            sockets: object.map(c"sockets")?,
        };
        let map = KeySet(object.map(c"addresses")?);
        Ok((program, OwnAddresses { map, listed: HashSet::new() }))
    }

    /// The program stays attached for as long as the returned link is open.
    pub fn attach(&self, interface: u32, hook: Hook) -> io::Result<OwnedFd> {
        let options = bpf::bpf_link_create_opts {
            sz: size_of::<bpf::bpf_link_create_opts>() as _,
            flags: match hook {
                Hook::Native => bpf::XDP_FLAGS_DRV_MODE,
                Hook::Generic => bpf::XDP_FLAGS_SKB_MODE,
            },
            ..Default::default()
        };
        let (code, interface) = (self.code.as_raw_fd(), interface.cast_signed());
        // SAFETY: the options state their own size, and point to nothing.
        let link = check(unsafe { bpf::bpf_link_create(code, interface, bpf::BPF_XDP, &options) })?;
        // SAFETY: the descriptor is new, and has no other owner.
        Ok(unsafe { OwnedFd::from_raw_fd(link) })
    }

    pub fn deliver_to(&self, queue: u32, socket: BorrowedFd<'_>) -> io::Result<()> {
        let socket = socket.as_raw_fd();
        let (key, value) = (ptr::from_ref(&queue).cast(), ptr::from_ref(&socket).cast());
        // SAFETY: the key and the value have the four bytes that the map declares.
        check(unsafe { bpf::bpf_map_update_elem(self.sockets.as_raw_fd(), key, value, 0) })
            .map(drop)
    }

    pub fn steer(&self, local: SocketAddr) -> io::Result<()> {
        self.steered.insert(&Key::new(local.ip(), local.port())).map_err(|error| {
            if error.raw_os_error() != Some(libc::E2BIG) {
                return error;
            }
            let why = "xdp serves at most 65,536 local addresses and ports on one interface";
            io::Error::new(io::ErrorKind::QuotaExceeded, why)
        })
    }

    pub fn unsteer(&self, local: SocketAddr) {
        self.steered.remove(&Key::new(local.ip(), local.port()));
    }
}

/// libbpf's view of the compiled file. Never null.
struct Object(*mut bpf::bpf_object);

impl Object {
    fn load() -> io::Result<Self> {
        // SAFETY: without a printer libbpf keeps off the program's standard error. The bytes are
        // static, and null options are allowed.
        let object = unsafe {
            bpf::libbpf_set_print(None);
            bpf::bpf_object__open_mem(OBJECT.as_ptr().cast(), OBJECT.len() as _, ptr::null())
        };
        if object.is_null() {
            return Err(io::Error::last_os_error());
        }
        let object = Self(object);
        // SAFETY: the object is open.
        check(unsafe { bpf::bpf_object__load(object.0) })?;
        Ok(object)
    }

    fn program(&self, name: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the object is open, and a missing program's null is answered with an error.
        self.duplicate(unsafe {
            bpf::bpf_program__fd(bpf::bpf_object__find_program_by_name(self.0, name.as_ptr()))
        })
    }

    fn map(&self, name: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the object is open.
        self.duplicate(unsafe { bpf::bpf_object__find_map_fd_by_name(self.0, name.as_ptr()) })
    }

    fn duplicate(&self, descriptor: c_int) -> io::Result<OwnedFd> {
        let descriptor = check(descriptor)?;
        // SAFETY: the object keeps its descriptors open until it is closed.
        unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        unsafe { bpf::bpf_object__close(self.0) };
    }
}
