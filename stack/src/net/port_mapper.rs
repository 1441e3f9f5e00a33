//! The port mapper protocol of rdma-core's `iwpmd`.
//!
//! An adapter's host asks the peer for the real port before it connects, and waits ten seconds for an
//! answer. Its own listeners may be on other TCP ports than their programs named.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use libc::{BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, BPF_W};
use placewire_sys::socket::{namespace_of, set_option};
use placewire_sys::{Private, Time};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use socket2::{Domain, Protocol, SockFilter, Socket, Type};

use super::timing::PORT_QUERY_WAIT;

const UDP_PORT: u16 = 3935;
const UDP_HEADER: usize = 8;
const UDP_CHECKSUM_AT: i32 = 6;

/// The first byte has the type of a message, above the IP version.
const REQUEST: u8 = 0x00;
const ACCEPT: u8 = 0x10;
const ACK: u8 = 0x20;
/// Two bytes follow that only a request uses, then the accepting port, the connecting port, a handle,
/// and the connecting and accepting addresses. A request adds the address that really connects.
const ACCEPTING_PORT: std::ops::Range<usize> = 4..6;
const HANDLE: std::ops::Range<usize> = 8..16;
const LEN: usize = 48;

/// How many requests one round answers.
const BATCH: usize = 64;

fn first_byte(kind: u8, address: SocketAddr) -> u8 {
    kind | if address.is_ipv4() { 4 } else { 6 }
}

/// Tells peers that a listener's port is what it seems. It reads copies of the requests, so it takes
/// the UDP port neither from `iwpmd` nor from another listener.
pub(super) struct Answerer {
    socket: Private<Socket>,
    listener: SocketAddr,
}

impl Answerer {
    pub(super) fn open(listener: SocketAddr, device: Option<&str>) -> io::Result<Self> {
        let kind = Type::RAW.nonblocking();
        let socket = Private::open(|| {
            Socket::new(Domain::for_address(listener), kind, Some(Protocol::UDP))
        })?;
        let step =
            |code: u32, skip, value: usize| SockFilter::new(code as u16, 0, skip, value as u32);
        socket.attach_filter(&[
            // A broadcast would draw an answer from every host.
            step(
                BPF_LD | BPF_W | libc::BPF_ABS,
                0,
                (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as usize,
            ),
            step(BPF_JMP | BPF_JEQ, 6, libc::PACKET_HOST.into()),
            // Only an IPv4 header comes with the datagram.
            step(BPF_LDX | if listener.is_ipv4() { BPF_B | BPF_MSH } else { BPF_W }, 0, 0),
            step(BPF_LD | BPF_H | BPF_IND, 0, 2),
            step(BPF_JMP | BPF_JEQ, 3, UDP_PORT.into()),
            step(BPF_LD | BPF_H | BPF_IND, 0, UDP_HEADER + ACCEPTING_PORT.start),
            step(BPF_JMP | BPF_JEQ, 1, listener.port().into()),
            step(BPF_RET, 0, usize::MAX),
            step(BPF_RET, 0, 0),
        ])?;
        if listener.is_ipv6() {
            let at = UDP_CHECKSUM_AT.to_ne_bytes();
            set_option(socket.as_fd(), libc::IPPROTO_IPV6, libc::IPV6_CHECKSUM, &at)?;
        }
        device.map_or(Ok(()), |name| socket.bind_device(Some(name.as_bytes())))?;
        let mut address = listener;
        address.set_port(0);
        socket.bind(&address.into())?;
        Ok(Self { socket, listener })
    }

    pub(super) fn answer(&self, allows: &dyn Fn(IpAddr) -> bool) {
        let mut packet = [0; 256];
        for _ in 0..BATCH {
            let Ok((len, _, Some(from))) =
                net::recvfrom(&*self.socket, &mut packet, RecvFlags::empty())
            else {
                return;
            };
            if SocketAddr::try_from(from.clone()).is_ok_and(|from| allows(from.ip()))
                && let Some(reply) = self.reply_to(&packet[..len])
            {
                // The peer asks again if it is lost.
                let _ = net::sendto(&*self.socket, &reply, SendFlags::empty(), &from);
            }
        }
    }

    /// With its UDP header. It is no longer than the request, and so of no use for flooding another host.
    fn reply_to(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let start =
            if self.listener.is_ipv4() { usize::from(packet.first()? & 0xf) * 4 } else { 0 };
        let (udp, rest) = packet.get(start..)?.split_first_chunk::<UDP_HEADER>()?;
        let request = rest.first_chunk::<LEN>()?;
        let is_for_us = udp[2..4] == UDP_PORT.to_be_bytes()
            && request[0] == first_byte(REQUEST, self.listener)
            && request[ACCEPTING_PORT] == self.listener.port().to_be_bytes();
        let (len, accept) =
            (((UDP_HEADER + LEN) as u16).to_be_bytes(), first_byte(ACCEPT, self.listener));
        is_for_us.then(|| {
            [&udp[2..4], &udp[..2], &len, &[0, 0, accept, 0, 0, 0], &request[4..]].concat()
        })
    }
}

impl AsFd for Answerer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Asks a host that has refused a connection where its listener really is.
pub(crate) struct PortQuery {
    socket: Private<Socket>,
    remote: SocketAddr,
    handle: [u8; 8],
    pub(crate) deadline: Time,
}

impl PortQuery {
    /// `namespace` is that of the connection, which the thread that drives it may not be in.
    pub(super) fn send(
        now: Time,
        (local, remote): (SocketAddr, SocketAddr),
        namespace: u64,
        handle: [u8; 8],
    ) -> io::Result<Self> {
        let kind = Type::DGRAM.nonblocking();
        let socket = Private::open(|| Socket::new(Domain::for_address(remote), kind, None))?;
        if namespace_of(socket.as_fd())? != namespace {
            return Err(io::ErrorKind::NetworkUnreachable.into());
        }
        let [mut source, mut mapper] = [local, remote];
        source.set_port(0);
        mapper.set_port(UDP_PORT);
        socket.bind(&source.into())?;
        socket.connect(&mapper.into())?;
        let [ours, theirs] = [local, remote].map(|end| match end.ip() {
            IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
        let [our_port, their_port] = [local, remote].map(|end| end.port().to_be_bytes());
        let start = [first_byte(REQUEST, remote), 0];
        socket.send(
            &[&start[..], &our_port, &their_port, &our_port, &handle, &ours, &theirs, &ours]
                .concat(),
        )?;
        Ok(Self { socket, remote, handle, deadline: now + PORT_QUERY_WAIT })
    }

    /// Where to connect, which is where it was refused unless the mapper knows better. `None` while an
    /// answer may yet come. Only the port is believed, so that a peer cannot send us to another host.
    pub(crate) fn outcome(&self, now: Time) -> Option<SocketAddr> {
        let (mut answer, mut mapped) = ([0; LEN], self.remote);
        match net::recv(&*self.socket, &mut answer, RecvFlags::empty()) {
            Err(Errno::AGAIN) if now < self.deadline => return None,
            Ok((LEN, _))
                if answer[0] == first_byte(ACCEPT, mapped) && answer[HANDLE] == self.handle =>
            {
                mapped.set_port(u16::from_be_bytes([answer[4], answer[5]]));
                answer[0] = first_byte(ACK, mapped);
                let _ = self.socket.send(&answer);
            }
            _ => {}
        }
        Some(if mapped.port() == 0 { self.remote } else { mapped })
    }
}

impl AsFd for PortQuery {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
