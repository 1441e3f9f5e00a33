//! The DPDK port, over memif, af_packet and DPDK's own tap driver.
//!
//! DPDK starts once in a process, so each test runs its ends as copies of this program.

mod offloads;
mod vhost;

use std::env;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use lab::{Host, Link, Pair, Process, Signal, alone, play, role, wait_for, wait_until};
use placewire_nic::dpdk::{DpdkPort, DpdkSettings};
use placewire_nic::host::{self, HostRoutes};
use placewire_nic::{Checksum, Mac, NextHop, Port, Routes};
use placewire_sys::Time;
use rustix::thread::sched_getaffinity;

use crate::allocation::largest_allocation;
use crate::frames::{Segment, ethernet, icmp};
use crate::rig::*;

fn settings(device: &str, number: u8, mtu: usize) -> DpdkSettings {
    DpdkSettings {
        eal_arguments: format!("--no-huge -m 128 --no-pci '--vdev={device}'"),
        address: Some((Ipv4Addr::new(192, 0, 2, number).into(), 24)),
        gateway: None,
        mtu: Some(mtu),
    }
}

fn start(settings: &DpdkSettings) -> DpdkPort {
    DpdkPort::open(settings).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn assert_refused(settings: &DpdkSettings, kind: ErrorKind, words: &str) {
    let Err(error) = DpdkPort::open(settings) else { panic!("{settings:?} was accepted") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}: {error}");
}

/// Finds a neighbour through the tap, which works only if the kernel's frames pass both ways.
fn resolve(port: &mut DpdkPort, local: IpAddr, remote: IpAddr) -> (Mac, usize) {
    let (mut routes, start) = (HostRoutes::open(port.interface()).unwrap(), Instant::now());
    wait_for("the neighbour", || {
        drain(port);
        routes.follow();
        match routes.next_hop(Time(0) + start.elapsed(), local, remote) {
            NextHop::Ready { mac, mtu } => Some((mac, mtu)),
            _ => None,
        }
    })
}

/// The two ends of a memif link. Its socket is a file in their working directory.
struct Memif {
    host: Host,
    server: Process,
    directory: tempfile::TempDir,
}

impl Memif {
    const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), PORT);
    const CLIENT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), PORT);
    const MORE_ARGUMENTS: &str = "MEMIF_ARGUMENTS";
    const COPIES: &str = "net_memif driver, software checksums";
    const ZERO_COPY: &str = "net_memif driver, zero-copy, software checksums";

    fn start() -> Self {
        let (host, directory) = (Host::new(), tempfile::tempdir().unwrap());
        let server = play(&host, "server").current_dir(&directory).spawn();
        server.wait_for_line("serving");
        Self { host, server, directory }
    }

    fn run_client(&self, role: &str) {
        self.run_client_with(role, "");
    }

    fn run_client_with(&self, role: &str, arguments: &str) {
        let client = play(&self.host, role).env(Self::MORE_ARGUMENTS, arguments);
        let client = client.current_dir(&self.directory).succeed();
        assert!(client.stdout.contains("1 passed"), "{client}");
    }

    fn open(role: &str, number: u8, mtu: usize) -> DpdkPort {
        let socket = env::current_dir().unwrap().join("link").display().to_string();
        let more = env::var(Self::MORE_ARGUMENTS).unwrap_or_default();
        let device =
            format!("net_memif0,role={role},bsize=10240,socket={socket},socket-abstract=no{more}");
        start(&settings(&device, number, mtu))
    }

    /// Sends every frame back, cut to its own MTU, until it is killed. It never naps, so that a
    /// client's end always finds it polling.
    fn serve(mtu: usize) -> ! {
        let mut port = Self::open("server", 2, mtu);
        port.steer((Ipv4Addr::UNSPECIFIED, PORT).into(), None).unwrap();
        assert_eq!(port.mode(), Self::COPIES);
        println!("serving");
        loop {
            for frame in drain(&mut port) {
                let mut segment = Segment::parse(&frame, false);
                (segment.from, segment.to) = (segment.to, segment.from);
                segment.payload.truncate(port.max_frame() - 54);
                let echo =
                    ethernet(port.mac(), *frame[6..].first_chunk().unwrap(), &segment.packet());
                send(&mut port, &echo);
            }
        }
    }

    fn connect(mtu: usize) -> (DpdkPort, Flow) {
        let mut port = Self::open("client", 1, mtu);
        port.steer(Self::CLIENT, None).unwrap();
        // The kernel would not ask for an address that it has itself, on the server's tap.
        let server = host::interfaces().unwrap();
        let server = server.into_iter().find(|tap| tap.addresses.contains(&Self::SERVER.ip()));
        let flow =
            Flow { from: (port.mac(), Self::CLIENT), to: (server.unwrap().mac, Self::SERVER) };
        (port, flow)
    }

    /// Sends `count` frames, up to 200 at a time, and checks that `echoed` bytes of each return.
    fn echo(port: &mut DpdkPort, flow: &Flow, count: usize, echoed: usize) {
        let frames =
            Vec::from_iter((0..count.min(101)).map(|n| flow.frame(n, port.max_frame() - n)));
        let (mut sent, mut received) = (0, 0);
        while received < count {
            while sent < count.min(received + 200) && queue(port, &frames[sent % 101]) {
                sent += 1;
            }
            wait_until("the frames to leave", || port.flush());
            for echo in receive(port) {
                let frame = &frames[received % 101];
                assert!(echo[54..] == frame[54..frame.len().min(echoed)], "frame {received}");
                received += 1;
            }
        }
    }
}

fn echo_over_memif(server_mtu: usize, client_mtu: usize, count: usize) {
    match role().as_deref() {
        Some("server") => Memif::serve(server_mtu),
        Some(mode) => {
            let (mut port, flow) = Memif::connect(client_mtu);
            assert_eq!(port.mode(), mode);
            Memif::echo(&mut port, &flow, count, server_mtu + 14);
            let counters = port.counters();
            assert_eq!((counters.sent, counters.received), (count as u64, count as u64));
        }
        None => {
            let link = Memif::start();
            link.run_client_with(Memif::ZERO_COPY, ",zero-copy=yes");
            link.run_client(Memif::COPIES);
        }
    }
}

#[test]
fn zero_copy_suits_the_size_of_the_ring() {
    match role().as_deref() {
        Some("server") => Memif::serve(1500),
        Some(mode) => {
            let (mut port, flow) = Memif::connect(1500);
            assert_eq!(port.mode(), mode);
            (0..3).for_each(|_| Memif::echo(&mut port, &flow, 10, 1514));
        }
        None => {
            let link = Memif::start();
            link.run_client_with(Memif::COPIES, ",rsize=4,zero-copy=yes");
            link.run_client_with(Memif::ZERO_COPY, ",rsize=6,zero-copy=yes");
            link.run_client_with(Memif::ZERO_COPY, ",rsize=12,zero-copy=yes");
        }
    }
}

#[test]
fn memif_carries_frames_intact() {
    echo_over_memif(1500, 1500, 10_000);
}

#[test]
fn memif_carries_jumbo_frames_intact() {
    echo_over_memif(9000, 9000, 5000);
}

#[test]
fn a_frame_in_chained_buffers_is_joined() {
    // The server checks the TCP checksum of each frame, which is too long for one of its buffers.
    echo_over_memif(1500, 9000, 1000);
}

#[test]
fn a_batch_is_lent_without_allocating_and_outlasts_sending() {
    match role().as_deref() {
        Some("server") => Memif::serve(9000),
        Some(_) => {
            let (mut port, flow) = Memif::connect(9000);
            let (frame, other) = (flow.frame(0, 9014), flow.frame(1, 9014));
            // More than the pool has, so each has to go back to it.
            let exchange = || {
                for _ in 0..100 {
                    (0..40).for_each(|_| send(&mut port, &frame));
                    let mut received = 0;
                    while received < 40 {
                        received += borrow(&mut port);
                        assert!(port.frame(0).bytes[54..] == frame[54..]);
                    }
                }
            };
            assert_eq!(largest_allocation(exchange), 0);

            send(&mut port, &frame);
            assert_eq!(borrow(&mut port), 1);
            let lent = batch(&port, 1);
            assert_eq!(lent[0].1, Checksum::Unverified);
            (0..200).for_each(|_| send(&mut port, &other));
            assert!(batch(&port, 1) == lent);
        }
        None => Memif::start().run_client("client"),
    }
}

#[test]
fn a_memif_server_outlives_its_clients() {
    match role().as_deref() {
        Some("server") => Memif::serve(1500),
        Some(_) => {
            for _ in 0..40 {
                let (mut port, flow) = Memif::connect(1500);
                assert_eq!(port.mode(), Memif::ZERO_COPY);
                Memif::echo(&mut port, &flow, 10, 1514);
                (0..1000).for_each(|number| send(&mut port, &flow.frame(number, 1514)));
            }
        }
        None => {
            let link = Memif::start();
            link.run_client_with("client", ",zero-copy=yes");
            assert!(link.server.is_running());
        }
    }
}

/// A zero-copy client gives its server no room until it first receives.
#[test]
fn a_memif_server_waits_afresh_for_the_client_after_one_that_stalled() {
    match role().as_deref() {
        Some("server") => Memif::serve(1500),
        Some(_) => {
            let (mut port, flow) = Memif::connect(1500);
            send(&mut port, &flow.frame(0, 100));
            std::thread::sleep(Duration::from_millis(1500));
            drop(port);
            let (mut port, flow) = Memif::connect(1500);
            send(&mut port, &flow.frame(1, 100));
            std::thread::sleep(Duration::from_millis(50));
            assert_eq!(receive(&mut port)[0][54..], flow.frame(1, 100)[54..]);
        }
        None => Memif::start().run_client_with("client", ",zero-copy=yes"),
    }
}

#[test]
fn a_full_ring_holds_the_sender_back_but_a_dead_peer_does_not() {
    match role().as_deref() {
        Some("server") => Memif::serve(1500),
        Some(server) => {
            let server = rustix::process::Pid::from_raw(server.parse().unwrap()).unwrap();
            let (mut port, flow) = Memif::connect(1500);
            let frame = flow.frame(0, 100);
            rustix::process::kill_process(server, Signal::STOP).unwrap();
            let tasks = format!("/proc/{}/task", server.as_raw_pid());
            let has_stopped = |task: std::fs::DirEntry| {
                std::fs::read_to_string(task.path().join("stat")).unwrap().contains(") T ")
            };
            wait_until("the server to stop", || {
                std::fs::read_dir(&tasks).unwrap().flatten().all(has_stopped)
            });
            assert!((0..100_000).any(|_| !queue(&mut port, &frame)));
            wait_until("the port to give up on a frozen peer", || port.flush());
            rustix::process::kill_process(server, Signal::KILL).unwrap();
            assert!((0..100_000).all(|_| queue(&mut port, &frame) && port.flush()));
        }
        None => {
            let link = Memif::start();
            link.run_client(&link.server.id().to_string());
        }
    }
}

/// Puts this thread in `a`, whose own kernel is kept off the veth so that DPDK can have it.
fn af_packet(mtu: usize) -> (Pair, DpdkPort) {
    let net = Pair::new(Link::default().mtu(mtu as u32).offloads_off());
    net.a.leave_to_dpdk();
    net.a.enter();
    let device = "net_af_packet0,iface=eth0,blocksz=16384,framesz=16384";
    let gateway = Some(net.b.v4.into());
    let port = start(&DpdkSettings { gateway, ..settings(device, 1, mtu) });
    (net, port)
}

#[test]
fn af_packet_serves_a_kernel_peer_and_the_tap_carries_the_rest() {
    alone(|| {
        let affinity = sched_getaffinity(None).unwrap();
        let (net, mut port) = af_packet(9000);
        assert!(sched_getaffinity(None).unwrap() == affinity);
        let tap = host::interface(port.interface()).unwrap();
        assert_eq!((tap.mac, tap.mtu, port.mac()), (interface(&net.a).mac, 9000, tap.mac));

        let peer = (interface(&net.b).mac, 9000);
        assert_eq!(resolve(&mut port, net.a.v4.into(), net.b.v4.into()), peer);
        assert_eq!(resolve(&mut port, net.a.v4.into(), [198, 51, 100, 7].into()), peer);
        let ping = net.b.command("ping").words("-c1 -w60 -s8972 192.0.2.1").spawn();
        wait_until("the ping", || drain(&mut port).is_empty() && !ping.is_running());
        ping.wait().success();

        net.a.ip(&format!("address add 2001:db8::1/64 dev {} nodad", tap.name));
        assert_eq!(resolve(&mut port, net.a.v6.into(), net.b.v6.into()), peer);
        for local in [SocketAddr::from((net.a.v4, PORT)), (net.a.v6, PORT).into()] {
            port.steer(local, None).unwrap();
            assert_eq!(receive_from_kernel(&mut port, &net.b, local, 1 << 20), 9014);
        }
        drop(port);
        assert_eq!(host::interface(tap.index).unwrap_err().kind(), ErrorKind::NotFound);
    });
}

#[test]
fn only_steered_flows_are_taken_from_an_xdp_peer() {
    alone(|| {
        let (net, mut port) = af_packet(1500);
        let mut peer = open(&net.b);
        let (own, far, other) = (net.a.v4.into(), net.b.v4.into(), IpAddr::from([192, 0, 2, 9]));
        port.steer((Ipv4Addr::UNSPECIFIED, PORT).into(), None).unwrap();
        let to_us = Segment::new((far, 1), (own, PORT)).packet();
        let from_us = Segment::new((own, PORT), (far, 1)).packet();
        let mut frames: Vec<_> = (1..24).map(|len| to_us[..len].to_vec()).collect();
        frames.extend([
            Segment::new((far, PORT), (own, PORT + 1)).packet(),
            Segment::new((far, 1), (other, PORT)).packet(),
            icmp(far, own, 8, &from_us),
            icmp(far, own, 3, &to_us),
            icmp(far, own, 3, &from_us[..28]),
            to_us.clone(),
        ]);
        let (from, to) = (peer.mac(), port.mac());
        let frames = Vec::from_iter(frames.iter().map(|packet| ethernet(from, to, packet)));
        send(&mut peer, &ethernet(from, [2, 0, 0, 0, 0, 9], &to_us));
        frames.iter().for_each(|frame| send(&mut peer, frame));
        let mut taken = Vec::new();
        while taken.last() != frames.last() {
            taken.extend(receive(&mut port));
        }
        assert_eq!(taken, frames[frames.len() - 2..]);

        let flow = Flow::between(&port, &mut peer);
        send(&mut port, &flow.frame(0, 1514));
        assert!(receive(&mut peer) == [flow.frame(0, 1514)]);
    });
}

#[test]
fn a_device_with_offload_finishes_and_verifies_checksums() {
    alone(|| {
        let mut port = start(&settings("net_tap0,iface=wire", 1, 1500));
        assert!(port.offloads().checksums, "{}", port.mode());
        let peer = Host::new();
        let moved = std::process::Command::new("ip")
            .args(["link", "set", "wire", "netns", &peer.path(), "name", "eth0", "up"])
            .status();
        assert!(moved.unwrap().success());
        let mut peer = open(&peer);

        for (own, far) in [("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")] {
            let [own, far] = [own, far].map(|ip| SocketAddr::new(ip.parse().unwrap(), PORT));
            port.steer(own, None).and(peer.steer(far, None)).unwrap();
            let (own_mac, far_mac) = (port.mac(), peer.mac());
            let with_payload =
                |from, to| Segment { payload: vec![7; 101], ..Segment::new(from, to) };
            let spoil = |mut frame: Vec<u8>| {
                let checksum = frame.len() - 101 - 4;
                frame[checksum] ^= 0x55;
                frame
            };
            let out = ethernet(own_mac, far_mac, &with_payload(own, far).packet());
            send(&mut port, &spoil(out.clone()));
            assert_eq!(receive(&mut peer), [out]);
            let back = ethernet(far_mac, own_mac, &with_payload(far, own).packet());
            send(&mut peer, &spoil(back.clone()));
            send(&mut peer, &back);
            let mut frames = Vec::new();
            while frames.len() < 2 {
                frames.extend(receive_with_checksums(&mut port));
            }
            let spoilt = (spoil(back.clone()), Checksum::MayBeUnfinished);
            assert_eq!(frames, [spoilt, (back, Checksum::Verified)]);
        }
    });
}

#[test]
fn bad_settings_are_refused_and_the_port_still_opens() {
    alone(|| {
        let good = settings("net_memif0,role=server", 1, 1500);
        let (invalid, busy) = (ErrorKind::InvalidInput, ErrorKind::ResourceBusy);
        let with_arguments =
            |text: &str| DpdkSettings { eal_arguments: text.into(), ..good.clone() };
        assert_refused(&with_arguments("'--no-pci"), invalid, "unclosed quote");
        for (mtu, words) in [(9000, "`bsize=10240`"), (usize::MAX, "lower it"), (0, "too small")] {
            assert_refused(&DpdkSettings { mtu: Some(mtu), ..good.clone() }, invalid, words);
        }
        let (far, address) = (IpAddr::from([198, 51, 100, 1]), Some(([192, 0, 2, 1].into(), 33)));
        assert_refused(&DpdkSettings { gateway: Some(far), ..good.clone() }, invalid, "subnet");
        assert_refused(&DpdkSettings { address, ..good.clone() }, invalid, "192.0.2.1/33");
        assert_refused(&with_arguments("--no-huge --no-pci"), busy, "only once");
        let _port = start(&good);
        assert_refused(&good, busy, "is busy");
        assert_eq!(
            host::interfaces().unwrap().iter().filter(|i| i.name.starts_with("place")).count(),
            1
        );
    });
}

#[test]
fn arguments_that_name_no_port_are_refused() {
    alone(|| {
        let eal_arguments = "--no-huge -m 64 --no-pci".into();
        let settings = DpdkSettings { eal_arguments, ..DpdkSettings::default() };
        assert_refused(&settings, ErrorKind::NotFound, "no usable port");
    });
}

#[test]
fn a_memif_client_without_a_server_is_refused() {
    alone(|| {
        let error = DpdkPort::open(&settings("net_memif0,role=client", 1, 1500)).err().unwrap();
        assert!(error.to_string().contains("`role=server` first"), "{error}");
    });
}
