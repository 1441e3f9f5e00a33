//! The [`TcpMonitor`] of a packet port: the other half of `takeover.bpf.c`.
#![allow(unsafe_code)]

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapOptions, MmapRaw};
use placewire_sys::fork::{self, Private};
use placewire_sys::socket::set_option;
use placewire_sys::unix::send_descriptors;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use slab::Slab;

use crate::bpf::{self, Key, MOST_STEERED, Map, Object, Steered, too_many_steered};
use crate::host;
use crate::port::error::Cause;
use crate::takeover::{EgressFilter, Handshake, TcpMonitor};

/// `struct syn`: the frame's length, whether another segment followed it, whether it was marked, and the frame.
type Syn = [u8; 128];

/// A hook takes 63, and the host's other tools have to find room there.
const MOST_PROGRAMS: u32 = 48;

const RESETS_LEN: usize = MOST_STEERED * size_of::<AtomicU64>();

struct Monitor {
    _ingress: Private<OwnedFd>,
    syns: Map<Key, Syn>,
    way_out: host::Egress,
    egress: Arc<Egress>,
}

/// The program that the kernel's own frames pass, and its maps.
struct Egress {
    _link: Private<OwnedFd>,
    taken: Map<Key, u32>,
    resets: MmapRaw,
    /// The indexes into `resets` that are in use.
    indexes: Mutex<Slab<()>>,
    generation: u32,
}

struct FilteredFlow {
    egress: Arc<Egress>,
    key: Key,
    index: usize,
}

/// The programs, which do nothing until they are attached.
pub(super) fn load() -> Result<Object, Cause> {
    let file = include_bytes!(concat!(env!("OUT_DIR"), "/takeover.bpf.o"));
    Object::load(file, None).map_err(|error| explain("loading its programs", error))
}

fn explain(step: &'static str, error: io::Error) -> Cause {
    match error.raw_os_error() {
        Some(libc::EINVAL | libc::ENOSYS) => Cause::NoTakeoverSupport,
        _ => Cause::of(step, error),
    }
}

/// Makes `socket` get the frames of what is steered, and watches the kernel's on the interface.
pub(super) fn attach(
    socket: BorrowedFd<'_>,
    interface: u32,
) -> Result<(Steered, Box<dyn TcpMonitor>), Cause> {
    let object = load()?;
    for hook in [libbpf_sys::BPF_TCX_INGRESS, libbpf_sys::BPF_TCX_EGRESS] {
        if bpf::count_programs(interface, hook)
            .map_err(|error| explain("counting its programs", error))?
            >= MOST_PROGRAMS
        {
            return Err(Cause::ManyPrograms);
        }
    }
    let filter = object.program(c"placewire_take")?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_BPF, &filter.as_raw_fd().to_ne_bytes())?;
    let monitor = Monitor::attach(&object, interface)
        .map_err(|error| explain("attaching its programs", error))?;
    Ok((Steered::of(&object)?, Box::new(monitor)))
}

impl Monitor {
    fn attach(object: &Object, interface: u32) -> io::Result<Self> {
        let (program, resets) =
            (object.program(c"placewire_out")?, object.map::<u32, u64>(c"resets")?);
        let (syns, taken) = (object.map(c"syns")?, object.map(c"taken")?);
        let way_out = host::Egress::open(interface)?;
        // First on the way in and last on the way out, they see the frames as our socket does.
        let (incoming, first) = (
            object.program(c"placewire_in")?,
            (libbpf_sys::BPF_TCX_INGRESS, libbpf_sys::BPF_F_BEFORE),
        );
        let _ingress = Private::open(|| bpf::attach(incoming.as_fd(), interface, first))?;
        let egress = (libbpf_sys::BPF_TCX_EGRESS, 0);
        let _link = Private::open(|| close_last(bpf::attach(program.as_fd(), interface, egress)?))?;
        let resets = MmapOptions::new().len(RESETS_LEN).map_raw(resets.as_fd().as_raw_fd())?;
        let (indexes, generation) = (Mutex::default(), fork::generation());
        let egress = Arc::new(Egress { _link, taken, resets, indexes, generation });
        Ok(Self { _ingress, syns, way_out, egress })
    }
}

/// Returns a socket that has `file` in its queue, unread. A process that ends releases all its own
/// files before those that they held, so its TCP sockets send their resets while `file` is open.
fn close_last(file: OwnedFd) -> io::Result<OwnedFd> {
    let (sender, holder) =
        net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    send_descriptors(sender.as_fd(), &[file.as_fd()])?;
    Ok(holder)
}

impl TcpMonitor for Monitor {
    fn handshake(&mut self, local: SocketAddr, remote: SocketAddr) -> Option<Handshake> {
        let mut key = Key::new(local, Some(remote));
        let incoming = self.syns.take(&key);
        key.is_outgoing = true;
        let (outgoing, incoming) = self.syns.take(&key).zip(incoming)?;
        let frame = |[len, _, _, frame @ ..]: Syn| frame.get(..len.into()).map(<[u8]>::to_vec);
        let (peer_syn, our_syn) = (frame(incoming)?, frame(outgoing)?);
        Some(Handshake {
            peer_syn,
            our_syn,
            our_syn_was_followed: outgoing[1] != 0,
            our_syn_was_marked: outgoing[2] != 0,
        })
    }

    fn obstacle(&mut self) -> io::Result<Option<String>> {
        self.way_out.obstacle()
    }

    fn filter_egress(
        &mut self,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> io::Result<Box<dyn EgressFilter>> {
        let mut indexes = self.egress.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        if indexes.len() == MOST_STEERED {
            return Err(too_many_steered());
        }
        let index = indexes.insert(());
        drop(indexes);
        let (egress, key) = (Arc::clone(&self.egress), Key::new(local, Some(remote)));
        let flow = FilteredFlow { egress, key, index };
        flow.set_reset(None);
        self.egress.taken.insert(&key, &(index as u32))?;
        Ok(Box::new(flow))
    }
}

impl FilteredFlow {
    /// A forked child shares the maps with its parent.
    #[inline]
    fn is_inherited(&self) -> bool {
        self.egress.generation != fork::generation()
    }
}

impl EgressFilter for FilteredFlow {
    #[inline]
    fn set_reset(&self, numbers: Option<(u32, u32)>) {
        let both = numbers.map_or(0, |(seq, ack)| u64::from(seq) << 32 | u64::from(ack));
        if !self.is_inherited() {
            // SAFETY: the index is below `MOST_STEERED`, and the mapping lives as long as `egress`.
            let reset =
                unsafe { &*self.egress.resets.as_ptr().cast::<AtomicU64>().add(self.index) };
            reset.store(both.to_be(), Ordering::Relaxed);
        }
    }
}

impl Drop for FilteredFlow {
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.egress.taken.remove(&self.key);
            self.egress.indexes.lock().unwrap_or_else(PoisonError::into_inner).remove(self.index);
        }
    }
}
