//! What the XDP program takes, and what it leaves to the kernel.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};

use lab::{Bridge, Link, Pair, wait_for, wait_until};
use placewire_nic::Port;
use placewire_nic::packet::PacketPort;
use placewire_nic::xdp::{XdpPort, XdpSettings};
use socket2::{Domain, Socket, Type};

use crate::frames::{ETHERNET_HEADER, Segment, TCP, UDP, ethernet, icmp, ip};
use crate::rig::*;

/// Sends packets from `a`, and sees whether the port or the kernel of `b` gets them.
struct Sorter {
    net: Pair,
    sender: XdpPort,
    port: XdpPort,
    kernel: Socket,
}

impl Sorter {
    fn new() -> Self {
        let net = Pair::new(Link::default());
        let every_protocol = i32::from((libc::ETH_P_ALL as u16).to_be()).into();
        let kernel = net.b.run(|| Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol)));
        let kernel = kernel.unwrap();
        kernel.set_nonblocking(true).unwrap();
        Self { sender: open(&net.a), port: open(&net.b), kernel, net }
    }

    /// The addresses of the peer and of the port, for each IP version.
    fn addresses(&self) -> [(IpAddr, IpAddr); 2] {
        let Pair { a, b } = &self.net;
        [(a.v4.into(), b.v4.into()), (a.v6.into(), b.v6.into())]
    }

    fn takes(&mut self, packet: &[u8]) -> bool {
        let frame = ethernet(self.sender.mac(), self.port.mac(), packet);
        send(&mut self.sender, &frame);
        let mut seen = [0; 2048];
        wait_for("the frame to arrive", || {
            while let Ok(len) = self.kernel.read(&mut seen) {
                if seen[..len] == frame {
                    // In generic mode a new peer's first frame is seen here on its way to the port.
                    return Some(drain(&mut self.port).contains(&frame));
                }
            }
            drain(&mut self.port).contains(&frame).then_some(true)
        })
    }

    fn takes_tcp_to(&mut self, address: &str, port: u16) -> bool {
        let to: IpAddr = address.parse().unwrap();
        let from = self.addresses()[usize::from(to.is_ipv6())].0;
        self.takes(&Segment::new((from, 1), (to, port)).packet())
    }
}

#[test]
fn only_tcp_to_a_steered_address_and_port_is_taken() {
    let mut sorter = Sorter::new();
    for (peer, own) in sorter.addresses() {
        let segment = Segment::new((peer, 1), (own, PORT)).packet();
        assert!(!sorter.takes(&segment));
        sorter.port.steer((own, PORT).into(), None).unwrap();
        assert!(sorter.takes(&segment));
        assert!(!sorter.takes(&Segment::new((peer, PORT), (own, PORT + 1)).packet()));
        assert!(!sorter.takes(&Segment::new((own, PORT), (peer, PORT)).packet()));
        assert!(!sorter.takes(&ip(peer, own, UDP, &segment[segment.len() - 20..])));
        assert!(!sorter.takes(&segment[..segment.len() - 17]), "cut inside the ports");
        sorter.port.unsteer((own, PORT).into(), None);
        assert!(!sorter.takes(&segment));
    }
}

#[test]
fn fragments_are_left_and_ipv4_options_are_skipped() {
    let mut sorter = Sorter::new();
    let [(peer, own), (peer6, own6)] = sorter.addresses();
    sorter.port.steer((own, PORT).into(), None).unwrap();
    sorter.port.steer((own6, PORT).into(), None).unwrap();
    let whole = Segment::new((peer, 1), (own, PORT)).packet();
    for flags_and_offset in [[0x20, 0], [0, 1]] {
        assert!(!sorter.takes(&[&whole[..6], &flags_and_offset, &whole[8..]].concat()));
    }
    assert!(sorter.takes(&[&[0x46], &whole[1..20], &[1, 1, 1, 1], &whole[20..]].concat()));
    let fragment = [&[TCP, 0, 0, 1, 0, 0, 0, 7], &whole[20..]].concat();
    assert!(!sorter.takes(&ip(peer6, own6, 44, &fragment)));
}

#[test]
fn icmp_errors_are_taken_if_they_quote_a_steered_flow() {
    let mut sorter = Sorter::new();
    let kinds = [(&[3, 11, 12][..], &[0, 5, 8][..]), (&[1, 2, 3, 4], &[128, 129, 137])];
    for ((peer, own), (errors, others)) in sorter.addresses().into_iter().zip(kinds) {
        sorter.port.steer((own, PORT).into(), None).unwrap();
        let ours = Segment::new((own, PORT), (peer, 1)).packet();
        let least_quote = &ours[..ours.len() - 12];
        for &kind in errors {
            assert!(sorter.takes(&icmp(peer, own, kind, least_quote)), "type {kind}");
        }
        for &kind in others {
            assert!(!sorter.takes(&icmp(peer, own, kind, &ours)), "type {kind}");
        }
        for not_ours in [
            Segment::new((own, PORT + 1), (peer, PORT)).packet(),
            Segment::new((peer, PORT), (own, PORT)).packet(),
            ip(own, peer, UDP, &ours[ours.len() - 20..]),
            ours[..ours.len() - 19].to_vec(),
        ] {
            assert!(!sorter.takes(&icmp(peer, own, errors[0], &not_ours)));
        }
    }
}

#[test]
fn a_wildcard_follows_the_addresses_of_the_interface() {
    let mut sorter = Sorter::new();
    sorter.port.steer((Ipv4Addr::UNSPECIFIED, PORT).into(), None).unwrap();
    assert!(sorter.takes_tcp_to("192.0.2.2", PORT));
    assert!(!sorter.takes_tcp_to("192.0.2.2", PORT + 1));
    assert!(!sorter.takes_tcp_to("2001:db8::2", PORT));
    sorter.port.steer((Ipv6Addr::UNSPECIFIED, PORT).into(), None).unwrap();
    assert!(sorter.takes_tcp_to("2001:db8::2", PORT) && sorter.takes_tcp_to("fe80::2", PORT));

    for (address, prefix) in [("198.51.100.9", 24), ("2001:db8:9::9", 64)] {
        assert!(!sorter.takes_tcp_to(address, PORT), "traffic to be forwarded");
        sorter.net.b.ip(&format!("address add {address}/{prefix} dev eth0"));
        wait_until("the new address", || sorter.takes_tcp_to(address, PORT));
        sorter.net.b.ip(&format!("address del {address}/{prefix} dev eth0"));
        wait_until("the address to go", || !sorter.takes_tcp_to(address, PORT));
    }
}

/// The bridge takes the tag out of the frame and passes it on beside it, as most adapters do.
#[test]
fn a_frame_of_another_vlan_is_left_to_the_kernel() {
    for kind in ["generic", "native", "packet", "takeover"] {
        let net = Bridge::new(Link::default());
        let (mut sender, interface) = (open(&net.a), crate::rig::interface(&net.b));
        let xdp =
            |busy_poll| try_open(&net.b, &XdpSettings { busy_poll, ..XdpSettings::default() });
        let mut port: Box<dyn Port> = match kind {
            "packet" => Box::new(net.b.run(|| PacketPort::open(&interface)).unwrap()),
            "takeover" => {
                Box::new(net.b.run(|| PacketPort::open_for_takeover(&interface)).unwrap().0)
            }
            _ => Box::new(
                xdp(kind == "native")
                    .inspect(|port| assert!(port.mode().starts_with(kind)))
                    .unwrap(),
            ),
        };
        for source in [7, 0] {
            let peer = (kind == "takeover").then(|| (net.a.v4, source).into());
            port.steer((net.b.v4, PORT).into(), peer).unwrap();
        }
        let frame = |source: u16| {
            let packet = Segment::new((net.a.v4, source), (net.b.v4, PORT)).packet();
            ethernet([2; 6], port.mac(), &packet)
        };
        let tagged = |vlan: u8| {
            let mut frame = frame(vlan.into());
            drop(frame.splice(12..12, [0x81, 0, 0x60, vlan]));
            frame
        };
        // VLAN 0 is none, and gives only a priority.
        let (frames, ours) = ([tagged(7), tagged(0)], frame(0));
        frames.iter().for_each(|frame| send(&mut sender, frame));
        assert_eq!(receive(port.as_mut()), [ours], "{kind}");
    }
}

#[test]
fn a_connection_is_steered_apart_from_the_others_on_its_port() {
    let mut sorter = Sorter::new();
    for (peer, own) in sorter.addresses() {
        sorter.port.steer((own, PORT).into(), Some((peer, 1).into())).unwrap();
        assert!(sorter.takes(&Segment::new((peer, 1), (own, PORT)).packet()));
        assert!(!sorter.takes(&Segment::new((peer, 2), (own, PORT)).packet()));
    }
}

#[test]
fn there_is_room_for_131072_entries() {
    let mut sorter = Sorter::new();
    let [(_, own), (_, own6)] = sorter.addresses();
    (0..=u16::MAX).for_each(|port| sorter.port.steer((own, port).into(), None).unwrap());
    let connect = |port| sorter.port.steer((own, PORT).into(), Some((own, port).into())).unwrap();
    (0..=u16::MAX).for_each(connect);
    assert!(sorter.takes_tcp_to("192.0.2.2", u16::MAX));
    let error = sorter.port.steer((own6, PORT).into(), None).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::QuotaExceeded, "{error}");
    sorter.port.unsteer((own, 1).into(), None);
    sorter.port.steer((own6, PORT).into(), None).unwrap();
}

#[test]
fn the_kernel_carries_on_beside_the_port() {
    let net = Pair::new(Link::default().mtu(9000));
    let mut port = open(&net.b);
    port.steer((Ipv4Addr::UNSPECIFIED, PORT).into(), None).unwrap();
    assert_eq!(port.max_frame(), 9000 + ETHERNET_HEADER);
    net.a.sh("ping -c1 -w60 -s20000 192.0.2.2; ping -c1 -w60 2001:db8::2");

    let listener = net.b.run(|| TcpListener::bind((net.b.v4, PORT + 1))).unwrap();
    let address = listener.local_addr().unwrap();
    let sender = net.a.thread(move || TcpStream::connect(address)?.write_all(&vec![7; 1 << 20]));
    let mut received = Vec::new();
    listener.accept().unwrap().0.read_to_end(&mut received).unwrap();
    sender.join().unwrap().unwrap();
    assert!(received == vec![7; 1 << 20]);
    assert!(drain(&mut port).is_empty());
}
