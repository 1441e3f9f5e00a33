//! libbpf's objects, maps and links, behind safe calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, ptr};

use libbpf_sys as bpf;

/// `MOST_STEERED` in `frame.bpf.h`.
pub(crate) const MOST_STEERED: usize = 1 << 17;

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}

/// `struct key` in `frame.bpf.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Key {
    addresses: [[u8; 16]; 2],
    ports: [[u8; 2]; 2],
    is_ipv6: bool,
    pub is_outgoing: bool,
}

impl Key {
    pub fn new(local: SocketAddr, remote: Option<SocketAddr>) -> Self {
        let address = |end: SocketAddr| match end.ip().to_canonical() {
            IpAddr::V4(ip) => std::array::from_fn(|at| *ip.octets().get(at).unwrap_or(&0)),
            IpAddr::V6(ip) => ip.octets(),
        };
        Self {
            addresses: [address(local), remote.map_or([0; 16], address)],
            ports: [local.port(), remote.map_or(0, |it| it.port())].map(u16::to_be_bytes),
            is_ipv6: local.ip().to_canonical().is_ipv6(),
            is_outgoing: false,
        }
    }
}

/// A map whose keys and values have been checked to be of the sizes of `K` and `V`.
pub(crate) struct Map<K, V>(OwnedFd, PhantomData<(K, V)>);

impl<K, V> Map<K, V> {
    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        let (key, value) = (ptr::from_ref(key).cast(), ptr::from_ref(value).cast());
        // SAFETY: the key and the value have the sizes that the map declares.
        check(unsafe { bpf::bpf_map_update_elem(self.0.as_raw_fd(), key, value, 0) }).map(drop)
    }

    pub fn remove(&self, key: &K) {
        // SAFETY: the key has the size that the map declares.
        unsafe { bpf::bpf_map_delete_elem(self.0.as_raw_fd(), ptr::from_ref(key).cast()) };
    }
}

impl<K, const N: usize> Map<K, [u8; N]> {
    pub fn take(&self, key: &K) -> Option<[u8; N]> {
        let mut value = [0; N];
        let (key, to) = (ptr::from_ref(key).cast(), value.as_mut_ptr().cast());
        // SAFETY: the key and the value have the sizes that the map declares.
        let found = unsafe { bpf::bpf_map_lookup_and_delete_elem(self.0.as_raw_fd(), key, to) };
        (found == 0).then_some(value)
    }
}

impl<K, V> AsFd for Map<K, V> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The connections and listeners whose frames a program takes.
pub(crate) struct Steered(Map<Key, u8>);

impl Steered {
    pub fn of(object: &Object) -> io::Result<Self> {
        object.map(c"steered").map(Self)
    }

    pub fn insert(&self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        self.0.insert(&Key::new(local, remote), &0).map_err(|error| {
            if error.raw_os_error() == Some(libc::E2BIG) { too_many_steered() } else { error }
        })
    }

    pub fn remove(&self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.0.remove(&Key::new(local, remote));
    }
}

pub(crate) fn too_many_steered() -> io::Error {
    let why = "a port serves at most 131,072 connections and listeners on one interface";
    io::Error::new(io::ErrorKind::QuotaExceeded, why)
}

/// The program stays attached for as long as the returned link is open.
pub(crate) fn attach(
    program: BorrowedFd<'_>,
    interface: u32,
    (attach_type, flags): (bpf::bpf_attach_type, u32),
) -> io::Result<OwnedFd> {
    let sz = size_of::<bpf::bpf_link_create_opts>() as _;
    let options = bpf::bpf_link_create_opts { sz, flags, ..Default::default() };
    let (program, interface) = (program.as_raw_fd(), interface.cast_signed());
    // SAFETY: the options state their own size, and point to nothing.
    let link = check(unsafe { bpf::bpf_link_create(program, interface, attach_type, &options) })?;
    // SAFETY: the descriptor is new, and has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}

/// How many programs one of an interface's hooks has.
pub(crate) fn count_programs(interface: u32, hook: bpf::bpf_attach_type) -> io::Result<u32> {
    let (mut count, none) = (0, ptr::null_mut());
    // SAFETY: with no room for them it writes no ids, and only the count.
    check(unsafe {
        bpf::bpf_prog_query(interface.cast_signed(), hook, 0, none, none, &raw mut count)
    })?;
    Ok(count)
}

/// libbpf's view of a compiled file. Never null.
pub(crate) struct Object(*mut bpf::bpf_object);

impl Object {
    /// The program that `bound` names is loaded for that interface alone, and may ask its driver.
    pub fn load(file: &'static [u8], bound: Option<(&CStr, u32)>) -> io::Result<Self> {
        // SAFETY: without a printer libbpf keeps off the program's standard error. The bytes are
        // static, and null options are allowed.
        let object = unsafe {
            bpf::libbpf_set_print(None);
            bpf::bpf_object__open_mem(file.as_ptr().cast(), file.len() as _, ptr::null())
        };
        if object.is_null() {
            return Err(io::Error::last_os_error());
        }
        let object = Self(object);
        if let Some((name, interface)) = bound {
            let program = object.find_program(name)?;
            // SAFETY: the program belongs to the object, which is open and not yet loaded.
            check(unsafe {
                bpf::bpf_program__set_ifindex(program, interface);
                let flags = bpf::bpf_program__flags(program) | bpf::BPF_F_XDP_DEV_BOUND_ONLY;
                bpf::bpf_program__set_flags(program, flags)
            })?;
        }
        // SAFETY: the object is open.
        check(unsafe { bpf::bpf_object__load(object.0) })?;
        Ok(object)
    }

    fn find_program(&self, name: &CStr) -> io::Result<*mut bpf::bpf_program> {
        // SAFETY: the object is open.
        let program = unsafe { bpf::bpf_object__find_program_by_name(self.0, name.as_ptr()) };
        if program.is_null() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(program) }
    }

    pub fn program(&self, name: &CStr) -> io::Result<OwnedFd> {
        // SAFETY: the program belongs to the object, which is open.
        self.duplicate(unsafe { bpf::bpf_program__fd(self.find_program(name)?) })
    }

    pub fn map<K, V>(&self, name: &CStr) -> io::Result<Map<K, V>> {
        // SAFETY: the object is open, and the map is used only if it is not null.
        let (descriptor, sizes) = unsafe {
            let map = bpf::bpf_object__find_map_by_name(self.0, name.as_ptr());
            assert!(!map.is_null(), "the object was built with this map");
            (bpf::bpf_map__fd(map), [bpf::bpf_map__key_size(map), bpf::bpf_map__value_size(map)])
        };
        assert_eq!(sizes.map(|size| size as usize), [size_of::<K>(), size_of::<V>()]);
        Ok(Map(self.duplicate(descriptor)?, PhantomData))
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
