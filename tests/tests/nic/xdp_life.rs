//! Opening the AF_XDP port, being refused, and what happens to it later.
#![allow(unsafe_code)]

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use lab::{Host, Link, Pair, Signal, play, role, wait_until};
use placewire_nic::xdp::{XdpPort, XdpSettings, assess};
use placewire_nic::{Port, PortError};
use rustix::process::{
    Pid, Resource, Rlimit, WaitOptions, getrlimit, kill_process, setrlimit, waitpid,
};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::rig::*;

#[track_caller]
fn assert_refused<T>(outcome: Result<T, PortError>, kind: ErrorKind, words: &str) {
    let Err(error) = outcome else { panic!("not refused, though {words:?} was expected") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}: {error}");
}

fn assess_named(host: &Host, name: &str) -> Result<(), PortError> {
    let interface = interface_named(host, name);
    host.run(|| assess(&interface))
}

/// Leaves the calling thread just these capabilities.
fn keep_only(kept: CapabilitySet) {
    let mut sets = capabilities(None).unwrap();
    sets.effective &= kept;
    set_capabilities(None, sets).unwrap();
}

const NEEDED: CapabilitySet = CapabilitySet::NET_ADMIN
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::BPF)
    .union(CapabilitySet::PERFMON);

#[test]
fn assessing_changes_nothing_and_names_each_obstacle() {
    let Pair { a, b } = Pair::new(Link::default());
    let before = interface(&a);
    assess_named(&a, "eth0").unwrap();
    assert_eq!(interface(&a), before);

    assert_refused(assess_named(&a, "lo"), ErrorKind::Unsupported, "loopback");
    a.ip("tuntap add tun0 mode tun");
    assert_refused(assess_named(&a, "tun0"), ErrorKind::Unsupported, "not an Ethernet");
    let _port = open(&b);
    assert_refused(assess_named(&b, "eth0"), ErrorKind::ResourceBusy, "another XDP program");
    a.ip("link set eth0 down");
    assert_refused(assess_named(&a, "eth0"), ErrorKind::NetworkDown, "ip link set eth0 up");
    a.sh("ip link add br0 up type bridge; ip link set eth0 master br0 up");
    assert_refused(assess_named(&a, "br0"), ErrorKind::Unsupported, "is a bridge device");
    assert_refused(assess_named(&a, "eth0"), ErrorKind::Unsupported, "is a member");

    try_open(&a, &XdpSettings::default()).unwrap();
}

#[test]
fn the_capabilities_that_the_error_names_suffice() {
    let net = Pair::new(Link::default());
    let (interface, settings) = (interface(&net.a), XdpSettings::default());
    for missing in NEEDED.iter() {
        net.a.run(|| {
            keep_only(NEEDED.difference(missing));
            assert_refused(assess(&interface), ErrorKind::PermissionDenied, "run as root");
            let opened = XdpPort::open(&interface, &settings);
            assert_refused(opened, ErrorKind::PermissionDenied, "CAP_NET_RAW");
        });
    }
    net.a.run(|| {
        keep_only(NEEDED | CapabilitySet::IPC_LOCK);
        XdpPort::open(&interface, &settings).unwrap();
    });
}

/// The other tests have CAP_IPC_LOCK, so the process's limit does not touch them.
#[test]
fn a_locked_memory_limit_is_named_only_when_it_is_too_small() {
    let net = Pair::new(Link::default());
    let interface = interface(&net.a);
    // These rings take 256 KiB.
    let settings = XdpSettings { ring_size: Some(64), ..XdpSettings::default() };
    let limit_to = |bytes| {
        keep_only(NEEDED);
        let limit = Rlimit { current: Some(bytes), ..getrlimit(Resource::Memlock) };
        setrlimit(Resource::Memlock, limit).unwrap();
    };
    net.a.run(|| {
        limit_to(64 << 10);
        let words = "limit of 64 KiB: raise it with `ulimit -l`";
        assert_refused(XdpPort::open(&interface, &settings), ErrorKind::OutOfMemory, words);
        // The kernel still counts the memory of a port that has just closed.
        limit_to(384 << 10);
        for _ in 0..10 {
            XdpPort::open(&interface, &settings).unwrap();
        }
    });
}

#[test]
fn a_bad_ring_size_is_refused() {
    let net = Pair::new(Link::default());
    for ring_size in [0, 32, 1000, 65_536, u32::MAX].map(Some) {
        let settings = XdpSettings { ring_size, ..XdpSettings::default() };
        assert_refused(try_open(&net.a, &settings), ErrorKind::InvalidInput, "power of two");
    }
}

#[test]
fn a_second_port_is_refused_until_the_moment_the_first_closes() {
    let net = Pair::new(Link::default().queues(2));
    let (mut a, mut b) = (open(&net.a), open(&net.b));
    assert_refused(try_open(&net.b, &XdpSettings::default()), ErrorKind::ResourceBusy, "is busy");
    let (interface, settings) = (interface(&net.b), XdpSettings::default());
    for number in 0..5 {
        let flow = Flow::between(&a, &mut b);
        send(&mut a, &flow.frame(number, 100));
        assert_eq!(receive(&mut b), [flow.frame(number, 100)]);
        b = net.b.run(|| {
            drop(b);
            XdpPort::open(&interface, &settings).unwrap()
        });
    }
}

#[test]
fn opening_and_closing_print_nothing() {
    if role().is_some() {
        let net = Pair::new(Link::default().queues(2));
        // The second has to wait for the queues of the first.
        return (0..2).for_each(|_| drop(open(&net.a)));
    }
    let output = play(&Host::new(), "opener").succeed();
    assert!(output.stdout.contains("1 passed") && output.stderr.is_empty(), "{output}");
}

/// A forked copy of this process, killed when it is dropped.
struct Child(Pid);

impl Child {
    /// Returns once the child has done `work`. It then lives on with what that returned.
    fn fork<T>(work: impl FnOnce() -> T) -> Self {
        let (mut parent, mut child) = UnixStream::pair().unwrap();
        // SAFETY: the child ends without returning, and glibc keeps `malloc` usable in it.
        let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
            drop(parent);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let _ = child.write(&[outcome.is_ok().into()]);
            // SAFETY: both calls are allowed after a fork.
            unsafe {
                libc::sleep(lab::PATIENCE.as_secs() as u32);
                libc::_exit(0)
            }
        };
        drop(child);
        let (child, mut has_worked) = (Self(pid), [0]);
        parent.read_exact(&mut has_worked).expect("the child died");
        assert_eq!(has_worked, [1], "the child panicked");
        child
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
        let _ = waitpid(Some(self.0), WaitOptions::empty());
    }
}

#[test]
fn children_keep_neither_the_program_nor_the_queues() {
    let net = Pair::new(Link::default().queues(2));
    let port = open(&net.a);
    let _forked = Child::fork(|| ());
    // This goes through posix_spawn, which runs no fork handler.
    let mut spawned = std::process::Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    drop(port);
    open(&net.a);
    spawned.kill().and_then(|()| spawned.wait()).unwrap();
}

#[test]
fn a_child_forked_while_a_port_opens_keeps_no_queue() {
    let net = Pair::new(Link::default());
    for _ in 0..20 {
        let _children = std::thread::scope(|scope| {
            let opening = scope.spawn(|| open(&net.a));
            let fork = || (!opening.is_finished()).then(|| Child::fork(|| ()));
            let children: Vec<_> = std::iter::from_fn(fork).take(50).collect();
            drop(opening.join().unwrap());
            children
        });
        open(&net.a);
    }
}

#[test]
fn a_forked_child_cannot_disturb_the_port() {
    let net = Pair::new(Link::default());
    let (mut a, mut b) = (open(&net.a), Some(open(&net.b)));
    let flow = Flow::between(&a, b.as_mut().unwrap());
    send(&mut a, &flow.frame(2, 100));
    borrow(b.as_mut().unwrap());
    send(&mut a, &flow.frame(0, 100));
    drop(Child::fork(|| {
        let mut b = b.take().unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains("socket:["), "{maps}");
        b.release();
        b.unsteer(flow.to.1, None);
        assert!(b.steer(flow.from.1, None).is_err() && drain(&mut b).is_empty());
        assert!(b.reserve(100).is_none() && b.flush());
    }));
    let mut b = b.unwrap();
    assert_eq!(b.frame(0).bytes, flow.frame(2, 100));
    assert_eq!(receive(&mut b), [flow.frame(0, 100)]);
    send(&mut a, &flow.frame(1, 100));
    assert_eq!(receive(&mut b), [flow.frame(1, 100)]);
    net.b.ip("link set eth0 address 02:00:00:00:00:42");
    wait_until("the port to follow the address", || b.mac() == [2, 0, 0, 0, 0, 0x42]);
}

#[test]
fn the_interface_is_as_it_was_after_its_owner_is_killed() {
    let net = Pair::new(Link::default());
    let state = || [&net.a, &net.b].map(|host| (interface(host), host.sh("ethtool -k eth0")));
    let before = state();
    let owner = Child::fork(|| {
        net.a.enter();
        XdpPort::open(&before[0].0, &XdpSettings::default()).unwrap()
    });
    assert!(interface(&net.a).has_xdp_program);
    drop(owner);
    assert_eq!(state(), before);
    open(&net.a);
}

/// Sends several rings' worth, none of which may be held back.
fn assert_idle_while_dead(port: &mut XdpPort, flow: &Flow) {
    for _ in 0..1000 {
        assert!(queue(port, &flow.frame(0, 100)) && port.flush());
    }
    assert!(drain(port).is_empty() && !is_ready(&descriptors(port)));
}

#[test]
fn a_link_that_is_down_causes_no_spinning_and_works_again_later() {
    let net = Pair::new(Link::default());
    let (mut a, mut b) = (open_with_ring(&net.a, 64), open(&net.b));
    let flow = Flow::between(&a, &mut b);
    for (number, end) in [(1, &net.a), (2, &net.b)] {
        end.ip("link set eth0 down");
        assert_idle_while_dead(&mut a, &flow);
        end.ip("link set eth0 up");
        let frame = flow.frame(number, 100);
        send(&mut a, &frame);
        while !receive(&mut b).contains(&frame) {}
    }
    assert_eq!(a.counters().invalid_descriptors, 0);
}

#[test]
fn a_deleted_link_causes_no_spinning() {
    let net = Pair::new(Link::default().queues(2));
    let (mut a, mut b) = (open_with_ring(&net.a, 64), open(&net.b));
    let (flow, deleted) = (Flow::between(&a, &mut b), interface(&net.a));
    net.a.ip("link del eth0");
    assert_idle_while_dead(&mut a, &flow);
    let reopened = net.a.run(|| XdpPort::open(&deleted, &XdpSettings::default()));
    assert_refused(reopened, ErrorKind::NotFound, "eth0 is gone");
}
