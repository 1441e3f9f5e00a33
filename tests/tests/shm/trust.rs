//! A peer or a bystander that does not keep to the rules harms only its own connection.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{self, UnixListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lab::peer::{Carrier, RingPeer, Segment, Startup, memory_file, offer, offers_name};
use lab::{Host, PATIENCE, wait_for, wait_until};
use placewire::{Access, Buffer, ErrorKind, Grant, Listener, Transport, Work};
use placewire_sys::unix::receive_descriptor;
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use rustix::fs::SealFlags;
use rustix::thread::{Uid, set_thread_uid};
use socket2::{Domain, Socket, Type};

use crate::common::*;

struct Rig {
    side: Side,
    listener: Listener,
}

impl Rig {
    fn new() -> Self {
        let side = Side::new(&Host::new(), Transport::Shm);
        Self { listener: side.listen(Ipv4Addr::LOCALHOST), side }
    }

    fn open(&self) -> (End, RingPeer) {
        let (end, mut peer) =
            (self.side.end(), RingPeer::connect(&self.side.host, self.listener.address()));
        peer.send_startup(&Startup::request().enhanced(1, 1));
        end.accept(&self.listener);
        assert!(!peer.recv_startup().is_reject());
        peer.send(Segment::write(1, 0, b""));
        (end, peer)
    }

    fn assert_serves(&self) {
        let (near, far) = (self.side.end(), self.side.end());
        self.side.join(&near, &self.listener, &far);
        near.write_and_read_back(self.side.share(Buffer::zeroed(MIB)).span(), 3);
    }

    #[track_caller]
    fn assert_refuses(&self, cause: &str) {
        let error = wait_for("the listener's report", || self.listener.take_failure());
        assert!(error.to_string().contains(cause), "{error}");
        self.assert_serves();
    }
}

#[track_caller]
fn assert_garbled(end: &End, peer: &RingPeer) {
    let error = end.wait_closed(PATIENCE).expect("the end").unwrap_err();
    assert!(
        error.kind() == ErrorKind::Protocol && error.to_string().contains("garbled"),
        "{error}"
    );
    wait_until("the hang-up", || peer.has_hung_up());
}

fn tcp_socket() -> Socket {
    Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()
}

fn become_nobody() {
    set_thread_uid(Uid::from_raw(65_534)).unwrap();
}

#[test]
fn a_record_that_is_too_long_ends_its_connection() {
    let rig = Rig::new();
    for word in [65_534, 1 << 20, u32::MAX] {
        let (end, peer) = rig.open();
        peer.store(peer.next_record(), word);
        peer.ring();
        assert_garbled(&end, &peer);
    }
    rig.assert_serves();
}

#[test]
fn a_claim_to_have_read_what_was_not_written_ends_its_connection() {
    let rig = Rig::new();
    let (end, peer) = rig.open();
    peer.store(RingPeer::OUR_CONSUMED, 1 << 30);
    end.post(Work::send(Buffer::zeroed(MIB))).unwrap();
    assert_garbled(&end, &peer);
    rig.assert_serves();
}

/// With no word of 0, the ring would go round for ever.
#[test]
fn a_peer_that_leaves_a_full_lap_behind_is_not_read_for_ever() {
    let rig = Rig::new();
    for segment in [Segment::write(1, 0, b""), Segment::send(1, b"")] {
        let (end, mut peer) = rig.open();
        peer.fill_lap(&segment.bytes());
        peer.abort();
        let error = end.wait_closed(PATIENCE).expect("the end").unwrap_err();
        assert!(error.to_string().contains("garbled"), "{error}");
    }
}

/// It says that it has taken the rings, though the firewall keeps every socket from it.
#[test]
fn a_listener_that_tcp_does_not_reach_is_not_believed() {
    for (kind, rule) in [("filter", "drop"), ("nat", "redirect to :7002")] {
        let side = Side::new(&Host::new(), Transport::Auto);
        side.host.enter();
        let _listeners = [7001, 7002].map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
        let name = net::SocketAddr::from_abstract_name(offers_name(&side.host, 7001)).unwrap();
        let offers = UnixListener::bind_addr(&name).unwrap();
        side.host.nft(&format!(
            "table ip lab {{ chain output {{ type {kind} hook output priority 0; \
             tcp dport 7001 {rule}; }}; }}\n"
        ));
        let end = side.end();
        end.start_connect((Ipv4Addr::LOCALHOST, 7001).into(), ()).unwrap();
        let mut doorbell = offers.accept().unwrap().0;
        let file = File::from(receive_descriptor(doorbell.as_fd()).unwrap().unwrap());
        file.write_all_at(&[1], 0).unwrap();
        // An initiator that polls may have seen that, and hung up already.
        let _ = doorbell.write_all(&[0]);
        doorbell.set_read_timeout(Some(PATIENCE)).unwrap();
        let end_of_offer = doorbell.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end_of_offer, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)));
        let mut first_record = [0; 4];
        file.read_exact_at(&mut first_record, 64 << 10).unwrap();
        assert_eq!((first_record, end.transport()), ([0; 4], Transport::Kernel));
    }
}

#[test]
fn the_offers_of_refused_connections_do_not_pile_up() {
    let rig = Rig::new();
    let (host, port) = (&rig.side.host, rig.listener.address().port());
    host.nft(&format!(
        "table inet lab {{ chain input {{ type filter hook input priority 0; \
         tcp dport {port} reject with tcp reset; }}; }}\n"
    ));
    for _ in 0..50 {
        host.run(|| rig.side.end().connect(rig.listener.address(), ())).unwrap_err();
    }
    wait_until("the offers to be let go", || {
        host.sh("cat /proc/net/unix").matches("@placewire/shm/").count() < 5
    });
}

/// The offset flips between one that is allowed and one that is not, while the library reads it.
#[test]
fn a_header_that_changes_after_its_check_reaches_nothing_more() {
    const OPEN: usize = 64 * KIB;
    const LEN: usize = 4 * KIB;
    let rig = Rig::new();
    let region = rig.side.domain.register(Buffer::zeroed(3 * OPEN), Access::LOCAL_WRITE).unwrap();
    let window = region.window(OPEN, OPEN, Grant::new(Access::REMOTE_WRITE).base(1 << 20)).unwrap();
    let (span, mut accepted) = (window.span(), 0);
    for _ in 0..scaled(40, 1000) {
        let (end, mut peer) = rig.open();
        // The word of the offset that has bit 16.
        let low = |offset: u64| u32::from_ne_bytes(offset.to_be_bytes()[2..6].try_into().unwrap());
        for _ in 0..50 {
            let place = peer.next_record() + 12;
            peer.send(Segment::write(span.stag, span.offset, &[0xff; LEN]));
            for turn in 0..20_000 {
                peer.store(place, low(span.offset + ((turn % 64 / 63) << 16)));
            }
            peer.store(place, low(span.offset));
            if end.error().is_some() {
                break;
            }
            accepted += 1;
        }
    }
    drop(window);
    let memory = region.deregister();
    assert!(accepted > 0 && memory[OPEN..OPEN + LEN] == [0xff; LEN]);
    assert!(memory[..OPEN].iter().chain(&memory[OPEN + LEN..]).all(|&byte| byte == 0));
}

#[test]
fn scribbling_everywhere_disturbs_no_other_connection() {
    let rig = Rig::new();
    let secret = rig.side.domain.register(patterned(9, MIB), Access::REMOTE_WRITE).unwrap();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let (near, far) = (rig.side.end(), rig.side.end());
        rig.side.join(&near, &rig.listener, &far);
        let (region, is_over) = (rig.side.share(Buffer::zeroed(64 * KIB)), &is_over);
        scope.spawn(move || {
            let _far = far;
            while !is_over.load(Ordering::Relaxed) {
                near.write_and_read_back(region.span(), 1);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let scribbler = scope.spawn(|| {
            for seed in 0..scaled(30, 1000) {
                let (mut dice, (end, peer)) = (ChaCha12Rng::seed_from_u64(seed as u64), rig.open());
                end.post(Work::send(Buffer::zeroed(MIB))).unwrap();
                // Backwards, so that the first record to be read is written last.
                for offset in (0..RingPeer::LEN).step_by(4).rev() {
                    peer.store(offset, dice.next_u32() >> (seed % 3 * 8 + 8) | 1);
                }
                peer.ring();
                end.wait_closed(PATIENCE).expect("the end").unwrap_err();
            }
        });
        let outcome = scribbler.join();
        is_over.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    check(9, &secret.deregister());
}

/// Touching a page that the peer has cut off would raise SIGBUS.
#[test]
fn memory_that_could_shrink_or_has_another_size_is_refused() {
    let rig = Rig::new();
    let (address, host) = (rig.listener.address(), &rig.side.host);
    let name = offers_name(host, address.port());
    let on_disk = tempfile::tempfile().unwrap();
    on_disk.set_len(RingPeer::LEN as u64).unwrap();
    for file in
        [memory_file(RingPeer::LEN, SealFlags::GROW), memory_file(4096, SealFlags::SHRINK), on_disk]
    {
        let _sockets = host.run(|| offer(&name, tcp_socket(), address, &file));
        rig.assert_refuses("not a sealed file of the right size");
    }
}

#[test]
fn another_user_cannot_offer_rings_for_a_connection() {
    let rig = Rig::new();
    let (address, host) = (rig.listener.address(), &rig.side.host);
    let (name, file) =
        (offers_name(host, address.port()), memory_file(RingPeer::LEN, SealFlags::SHRINK));
    let _sockets = host.run(|| {
        let roots = tcp_socket();
        become_nobody();
        offer(&name, roots, address, &file)
    });
    rig.assert_refuses("may not be the peer");
}

#[test]
fn another_user_who_takes_a_listeners_name_gets_no_memory() {
    let host = Host::new();
    let (client, server) = (Side::new(&host, Transport::Auto), Side::new(&host, Transport::Kernel));
    let listener = server.listen(Ipv4Addr::LOCALHOST);
    let name = offers_name(&host, listener.address().port());
    let squatter = host.run(|| {
        become_nobody();
        UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(name).unwrap()).unwrap()
    });
    let (near, far) = (client.end(), server.end());
    client.join(&near, &listener, &far);
    assert_eq!(near.transport(), Transport::Kernel);
    assert_eq!(squatter.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
}

#[test]
fn offers_that_no_connection_follows_keep_nobody_out_and_are_not_hoarded() {
    lab::alone(|| {
        let rig = Rig::new();
        let (address, host) = (rig.listener.address(), &rig.side.host);
        let name = offers_name(host, address.port());
        let file = memory_file(RingPeer::LEN, SealFlags::SHRINK);
        let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 1));
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        let flood = host
            .run(|| Vec::from_iter((0..400).map(|_| offer(&name, tcp_socket(), nowhere, &file).0)));
        let before = descriptors();
        rig.assert_serves();
        assert!(descriptors() < before + 300, "{} after {before}", descriptors());
        drop(flood);
        rig.assert_serves();
        wait_until("the offers to be let go", || descriptors() < before - 350);
    });
}
