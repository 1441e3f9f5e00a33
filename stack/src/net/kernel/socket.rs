//! Making and setting up the kernel's TCP sockets.

use crate::net::channel::Families;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use placewire_sys::Private;
use socket2::{Domain, Protocol, SockFilter, TcpKeepalive, Type};

use crate::net::address::canonical;
use crate::{Transport, tcp};

/// A forked child that kept one would keep its connection open after we have died.
pub(in crate::net) type Socket = Private<socket2::Socket>;

impl tcp::KernelSocket for Socket {}

pub(in crate::net) fn new_socket(address: SocketAddr, transport: Transport) -> io::Result<Socket> {
    let kind = Type::STREAM.nonblocking();
    let protocol = (transport == Transport::Mptcp).then_some(Protocol::MPTCP);
    Private::open(|| socket2::Socket::new(Domain::for_address(address), kind, protocol))
}

/// 0 leaves it as it is. A socket of IPv6 may carry IPv4, and each option fails where it has no use.
pub(in crate::net) fn set_traffic_class(socket: &Socket, class: u8) {
    if class != 0 {
        let _ = (socket.set_tos_v4(class.into()), socket.set_tclass_v6(class.into()));
        // Linux derives one from the TOS, and `auto` would take it for the host's wish.
        let _ = socket.set_priority(0);
    }
}

pub(in crate::net) fn probe_interval(timeout: Duration) -> Duration {
    (timeout / 4).clamp(Duration::from_secs(1), Duration::from_secs(3600))
}

/// Probes find a dead peer while idle; the user timeout decides when to give up.
pub(in crate::net) fn keep_alive(socket: &Socket, settings: &tcp::Settings) -> io::Result<()> {
    let tcp::Settings { timeout, outlasts_timeout: false, .. } = *settings else { return Ok(()) };
    let probe = probe_interval(timeout);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe).with_interval(probe))?;
    socket.set_tcp_user_timeout(Some(timeout.min(Duration::from_millis(i32::MAX as u64))))
}

/// `device` comes first, since only then can the address be one of a VRF's.
pub(in crate::net) fn bound_socket(
    (local, families): (SocketAddr, Families),
    transport: Transport,
    device: Option<&str>,
    joins_others: bool,
) -> io::Result<Socket> {
    let socket = match new_socket(local, transport) {
        Err(_) if local.ip() == Ipv6Addr::UNSPECIFIED => {
            let any = (Ipv4Addr::UNSPECIFIED, local.port()).into();
            return bound_socket((any, families), transport, device, joins_others);
        }
        socket => socket?,
    };
    socket.set_reuse_address(true)?;
    if joins_others {
        socket.set_reuse_port(true)?;
    }
    if local.is_ipv6() {
        socket.set_only_v6(families == Families::Own)?;
    }
    device.map_or(Ok(()), |name| socket.bind_device(Some(name.as_bytes())))?;
    socket.bind(&local.into())?;
    Ok(socket)
}

pub(in crate::net) fn bound_address(socket: &Socket) -> io::Result<SocketAddr> {
    socket.local_addr()?.as_socket().map(canonical).ok_or(io::ErrorKind::InvalidData.into())
}

/// Keeps the kernel's TCP from seeing, and so from answering, what arrives for the socket by one
/// interface, or by any.
pub(in crate::net) fn drop_input(socket: &Socket, interface: Option<u32>) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, SKF_AD_IFINDEX, SKF_AD_OFF};
    let step = |code: u32, skip, value| SockFilter::new(code as u16, skip, 0, value);
    let filter = [
        step(BPF_LD | BPF_ABS, 0, (SKF_AD_OFF + SKF_AD_IFINDEX).cast_unsigned()),
        step(BPF_JMP | BPF_JEQ, 1, interface.unwrap_or(0)),
        step(BPF_RET, 0, u32::MAX),
        step(BPF_RET, 0, 0),
    ];
    socket.attach_filter(&filter[if interface.is_some() { 0 } else { 3 }..])
}
