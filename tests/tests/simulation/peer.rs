//! A stock smoltcp socket on a simulated port: a TCP that shares no protocol logic with ours.
//!
//! No packet is changed or held back on its way in or out. The defects that `stock.rs` shows are
//! kept away only by how the socket is set up and when it is polled.

use std::net::SocketAddr;
use std::time::Duration;

use placewire_nic::Port;
use placewire_nic::sim::{Host, Network, SimPort};
use placewire_sys::Time;
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::time::Instant;

use crate::scenario::PeerPlan;
use crate::stock_host::StockHost;

/// Its clock runs this much faster, so that its timeouts of 1 to 60 s stay far below ours.
const CLOCK_RATE: u32 = 100;
/// How long it is polled for output in TIME-WAIT: past its delayed ACK, and short of the end, which
/// would erase unread bytes. It still answers what comes in.
const TIME_WAIT_POLLING: Duration = Duration::from_millis(50);

const ETHERNET_LEN: usize = 14;

pub struct Peer {
    stock: StockHost,
    port: SimPort,
    header: Vec<u8>,
    transmits_until: Time,
}

fn instant(time: Time) -> Instant {
    Instant::from_micros(((time - Time(0)) * CLOCK_RATE).as_micros() as i64)
}

impl Peer {
    /// It has `address` on `host`, and sends all its frames to `other`.
    pub fn new(
        network: &Network,
        host: Host,
        address: SocketAddr,
        other: Host,
        plan: &PeerPlan,
    ) -> Self {
        let mut stock = StockHost::new(address.ip(), plan.interface.mtu, plan.buffer, plan.seed);
        stock.socket().set_nagle_enabled(plan.nagle);
        stock.socket().set_ack_delay(plan.ack_delay.map(|delay| (delay * CLOCK_RATE).into()));
        let mut port = network.port(host);
        port.steer(address, None).unwrap();
        let ethertype: u16 = if address.is_ipv4() { 0x0800 } else { 0x86dd };
        let header = [&other.mac()[..], &host.mac(), &ethertype.to_be_bytes()].concat();
        Self { stock, port, header, transmits_until: Time::NEVER }
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.stock.socket()
    }

    pub fn connect(&mut self, remote: SocketAddr, port: u16) {
        self.stock.connect(remote, port);
    }

    pub fn receive(&mut self, now: Time) {
        while let count @ 1.. = self.port.receive() {
            let packets = (0..count).map(|at| self.port.frame(at).bytes[ETHERNET_LEN..].to_vec());
            self.stock.queues.incoming.extend(packets);
        }
        self.stock.receive(instant(now));
    }

    pub fn transmit(&mut self, now: Time) {
        let socket = self.stock.socket();
        // A keep-alive revives a FIN that duplicate ACKs have left without a timer. With bytes in
        // flight it could send a wrong one.
        let awaits_only_fin = socket.send_queue() == 0
            && matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck);
        socket.set_keep_alive(awaits_only_fin.then_some(Duration::from_secs(1).into()));
        if socket.state() == State::TimeWait {
            self.transmits_until = self.transmits_until.min(now + TIME_WAIT_POLLING);
        }
        if now < self.transmits_until {
            self.stock.transmit(instant(now));
        }
        for packet in self.stock.queues.outgoing.drain(..) {
            let len = ETHERNET_LEN + packet.len();
            let frame = self.port.reserve(len).expect("the peer's ring never fills");
            frame[..ETHERNET_LEN].copy_from_slice(&self.header);
            frame[ETHERNET_LEN..].copy_from_slice(&packet);
            self.port.commit(len);
        }
        self.port.flush();
    }

    pub fn deadline(&mut self, now: Time) -> Time {
        let real =
            |at: Instant| Time(0) + Duration::from_micros(at.total_micros() as u64) / CLOCK_RATE;
        let deadline = self.stock.deadline(instant(now)).map(real);
        deadline.filter(|&at| at.max(now) < self.transmits_until).unwrap_or(Time::NEVER)
    }
}
