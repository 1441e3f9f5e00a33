//! An unmodified smoltcp interface with one TCP socket, on two queues of IP packets.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

use smoltcp::iface::{
    Config, Interface, PollIngressSingleResult, PollResult, SocketHandle, SocketSet,
};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

pub type Packet = Vec<u8>;

pub struct Queues {
    pub incoming: VecDeque<Packet>,
    pub outgoing: Vec<Packet>,
    /// It refuses all but the answers to what comes in.
    pub is_full: bool,
    mtu: usize,
}

pub struct StockHost {
    pub queues: Queues,
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
}

impl StockHost {
    /// Each of the socket's buffers has `buffer` bytes. It has no congestion control.
    pub fn new(address: IpAddr, mtu: usize, buffer: usize, seed: u64) -> Self {
        let (incoming, outgoing) = Default::default();
        let mut queues = Queues { incoming, outgoing, is_full: false, mtu };
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let mut interface = Interface::new(config, &mut queues, Instant::ZERO);
        let network = IpCidr::new(address.into(), 24);
        interface.update_ip_addrs(|addresses| addresses.push(network).unwrap());
        let ring = || SocketBuffer::new(vec![0; buffer]);
        let (mut sockets, mut socket) = (SocketSet::new(Vec::new()), Socket::new(ring(), ring()));
        socket.set_congestion_control(CongestionControl::None);
        Self { queues, interface, handle: sockets.add(socket), sockets }
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    pub fn connect(&mut self, remote: SocketAddr, port: u16) {
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        socket.connect(self.interface.context(), (remote.ip(), remote.port()), port).unwrap();
    }

    /// Takes all incoming packets. No timer runs.
    pub fn receive(&mut self, now: Instant) {
        let Self { interface, queues, sockets, .. } = self;
        while interface.poll_ingress_single(now, queues, sockets) != PollIngressSingleResult::None {
        }
    }

    /// Runs the timers, and sends all that it can.
    pub fn transmit(&mut self, now: Instant) {
        let Self { interface, queues, sockets, .. } = self;
        while interface.poll_egress(now, queues, sockets) != PollResult::None {}
    }

    pub fn deadline(&mut self, now: Instant) -> Option<Instant> {
        self.interface.poll_at(now, &self.sockets)
    }
}

pub struct Received(Packet);
pub struct Room<'a>(&'a mut Vec<Packet>);

impl RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for Room<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        write(self.0.push_mut(vec![0; len]))
    }
}

impl Device for Queues {
    type RxToken<'a> = Received;
    type TxToken<'a> = Room<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received, Room<'_>)> {
        Some((Received(self.incoming.pop_front()?), Room(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Room<'_>> {
        (!self.is_full).then_some(Room(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, self.mtu);
        capabilities
    }
}
