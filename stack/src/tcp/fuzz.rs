//! Runs arbitrary bytes as a script of frames and calls against one engine.
//!
//! Checksums are made right, and sequence numbers count from those that the engine last sent, so
//! that a script gets past the filters. Each byte of a stream follows from its position, so a wrong
//! one is caught in both directions.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use placewire_nic::sim::{Host, Interface, Network};
use placewire_nic::{Checksum, Frame, Unreachable};
use smoltcp::wire::ETHERNET_HEADER_LEN as ETHERNET_LEN;

use super::addresses::{FourTuple, FrameAddresses};
use super::checksum::Sum;
use super::frame::{self, Parsed};
use super::header::{ACK, Block, FIN, Header, Offer, PSH, SYN, Stamps};
use super::{Event, FlowId, Settings, Tcp};
use crate::stream::{ByteStream, MAX_RECORD, StreamStatus};

/// Panics if the engine does, or if it hangs, sends a malformed frame or passes on a wrong byte.
pub fn feed(data: &[u8]) {
    let mut script = Script(data);
    let mut run = Run::new(script.byte());
    run.open(&mut script);
    while !script.0.is_empty() {
        run.step(&mut script);
    }
    run.finish();
}

/// Reads as zeros once it is used up.
struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn number(&mut self) -> u16 {
        u16::from_be_bytes([self.byte(), self.byte()])
    }

    /// Mostly zero or small, and of either sign.
    fn offset(&mut self) -> u32 {
        match self.byte() % 8 {
            0..=3 => 0,
            4 => self.byte() as i8 as u32,
            5 => u32::from(self.byte()) * 1448,
            6 => (i32::from(self.number() as i16) * 4) as u32,
            _ => u32::from(self.number()) << 16,
        }
    }

    fn size(&mut self) -> usize {
        usize::from(self.number()) >> (self.byte() % 16)
    }
}

fn byte_at(position: u32) -> u8 {
    (position.wrapping_mul(0x9e37_79b9) >> 24) as u8
}

fn bytes_from(position: u32) -> impl Iterator<Item = u8> {
    (0..).map(move |offset| byte_at(position.wrapping_add(offset)))
}

/// What the engine has sent.
#[derive(Clone, Copy, Default)]
struct Heard {
    syn: u32,
    latest: Header,
    len: u32,
}

struct Run {
    network: Network,
    hosts: [Host; 2],
    /// As the peer sees them.
    ends: FourTuple,
    tcp: Tcp,
    heard: Arc<Mutex<Heard>>,
    flow: Option<FlowId>,
    peer_syn: u32,
    written: u32,
    /// `None` if the stream may hold anything: a frame was damaged, or the script gives the SYN.
    read: Option<u32>,
}

impl Run {
    fn new(choices: u8) -> Self {
        let network = Network::new(0);
        let mtu = if choices & 1 == 0 { 1500 } else { 9000 };
        let transmit_ring = if choices & 2 == 0 { 256 } else { 2 };
        let interface = Interface { mtu, transmit_ring, ..Interface::default() };
        let hosts @ [host, peer] = [(); 2].map(|()| network.add_host(interface));
        let address = if choices & 4 == 0 { Host::ipv4 } else { Host::ipv6 };
        let ends =
            FourTuple::new(SocketAddr::new(address(peer), 2), SocketAddr::new(address(host), 1));
        let settings = Settings { buffer_size: 0, max_flows: 4, ..Settings::default() };
        let (port, routes) = (Box::new(network.port(host)), Box::new(network.routes(host)));
        let mut tcp = Tcp::new(port, routes, settings, [0; 32]);
        tcp.listen(ends.remote(), 0, Arc::new(|_| true)).expect("the port is free");
        let heard = Arc::new(Mutex::new(Heard::default()));
        let noted = heard.clone();
        network.set_tap(Some(Box::new(move |_, _, frame| {
            let Some(Parsed::Segment(segment)) =
                frame::parse(Frame { bytes: frame, checksum: Checksum::Unverified })
            else {
                panic!("the engine sent a malformed frame");
            };
            let (mut heard, payload) = (noted.lock().unwrap(), segment.payload);
            if segment.header.flags == SYN {
                heard.syn = segment.header.seq;
            }
            let position = segment.header.seq.wrapping_sub(heard.syn).wrapping_sub(1);
            let right = payload.iter().copied().eq(bytes_from(position).take(payload.len()));
            assert!(right, "the engine sent a wrong byte");
            (heard.latest, heard.len) = (segment.header, payload.len() as u32);
            false
        })));
        Self {
            network,
            hosts,
            ends,
            tcp,
            heard,
            flow: None,
            peer_syn: 0,
            written: 0,
            read: Some(0),
        }
    }

    fn heard(&self) -> Heard {
        *self.heard.lock().unwrap()
    }

    /// Ends any flow, and opens one in either direction.
    fn open(&mut self, script: &mut Script<'_>) {
        self.flow.take().into_iter().for_each(|flow| self.tcp.abort(flow));
        self.ends.local_port = self.ends.local_port.wrapping_add(1).max(2);
        self.wait(Duration::from_secs(11));
        let choices = script.byte();
        (self.peer_syn, self.written, self.read) = (script.offset().wrapping_sub(2), 0, Some(0));
        let offer = Offer {
            mss: (choices & 1 == 0).then(|| 1460 ^ script.size() as u16),
            window_scale: (choices & 2 == 0).then(|| script.byte() ^ 7),
            sack: choices & 4 == 0,
        };
        let stamps = (choices & 8 == 0).then_some(Stamps { value: 0, echo: 0 });
        let mut header = Header {
            seq: self.peer_syn,
            flags: SYN,
            window: 60_000,
            offer,
            stamps,
            ..Header::default()
        };
        let active = choices & 16 != 0;
        if active {
            let (local, remote) = (self.ends.remote(), self.ends.local());
            self.flow = self.tcp.connect(self.network.now(), local, remote, 0).ok();
        } else {
            self.inject(&self.frame(&header, 0));
        }
        self.poll();
        let syn = self.heard().latest.seq;
        self.heard.lock().unwrap().syn = syn;
        (header.ack, header.flags) = (syn.wrapping_add(1), if active { SYN | ACK } else { ACK });
        header.seq = header.seq.wrapping_add(u32::from(!active));
        if choices < 240 {
            self.inject(&self.frame(&header, 0));
        }
        while let Some(event) = self.tcp.next_event() {
            if let Event::Accepted { flow, .. } = event {
                self.flow = Some(flow);
            }
        }
        if self.flow.is_none_or(|flow| self.tcp.stream(flow).status() != StreamStatus::Open) {
            self.read = None;
        }
    }

    fn step(&mut self, script: &mut Script<'_>) {
        match script.byte() {
            0..=99 => self.network.inject(self.hosts[0], &self.scripted_frame(script)),
            100..=139 => self.inject(&self.scripted_frame(script)),
            140..=147 => {
                let frame = self.damage(self.scripted_frame(script), script);
                self.read = None;
                self.inject(&frame);
            }
            148..=153 => self.inject(&self.icmp(script)),
            154..=177 => self.wait(Duration::from_micros(1 << (script.byte() % 21))),
            178..=179 => {
                let faults = [None, None, Some(Unreachable::LinkDown), Some(Unreachable::LinkGone)];
                self.network.set_fault(self.hosts[0], faults[usize::from(script.byte() % 4)]);
            }
            180 => self.open(script),
            181 => {
                let now = self.network.now();
                self.flow.take().into_iter().for_each(|flow| self.tcp.release(now, flow));
            }
            call => self.call(call, script.size()),
        }
        match script.byte() {
            0..=159 => self.poll(),
            // The next call finds the frames still lent.
            160..=191 => _ = self.tcp.receive(self.network.now()),
            _ => {}
        }
    }

    fn call(&mut self, call: u8, size: usize) {
        let Some(mut stream) = self.flow.map(|flow| self.tcp.stream(flow)) else { return };
        let fresh = bytes_from(self.written);
        match call {
            182 => stream.shutdown(),
            183..=199 => self.written += stream.write(&fresh.take(size).collect::<Vec<_>>()) as u32,
            200..=229 => {
                let Some(room) = stream.reserve(size.min(MAX_RECORD)) else { return };
                room.iter_mut().zip(fresh).for_each(|(slot, byte)| *slot = byte);
                stream.commit(size);
                self.written += size as u32;
            }
            _ => {
                let bytes = stream.received();
                let len = bytes.len().min(size);
                if let Some(read) = &mut self.read {
                    let right = bytes[..len].iter().copied().eq(bytes_from(*read).take(len));
                    assert!(right, "the engine delivered a wrong byte");
                    *read += len as u32;
                }
                stream.consume(len);
            }
        }
    }

    fn scripted_frame(&self, script: &mut Script<'_>) -> Vec<u8> {
        let (Heard { latest, len, .. }, choices) = (self.heard(), script.byte());
        let sent = latest.seq.wrapping_add(len + u32::from(latest.has(SYN | FIN)));
        let mut header = Header {
            seq: latest.ack.wrapping_add(script.offset()),
            ack: sent.wrapping_sub(script.offset()),
            flags: if choices < 250 { ACK | (choices & PSH) } else { script.byte() },
            window: !(script.size() as u16) * u16::from(!choices.is_multiple_of(11)),
            stamps: latest.stamps.map(|stamps| Stamps {
                value: stamps.echo.wrapping_add(script.offset() % 32),
                echo: stamps.value.wrapping_sub(script.offset()),
            }),
            ..Header::default()
        };
        for _ in 0..choices % 4 {
            let end = sent.wrapping_sub(script.offset());
            header.blocks.push(Block { start: end.wrapping_sub(script.offset()), end });
        }
        self.frame(&header, if choices & 16 == 0 { script.size().min(65_400) } else { 0 })
    }

    fn frame(&self, header: &Header, len: usize) -> Vec<u8> {
        let [destination_mac, source_mac] = self.hosts.map(Host::mac);
        let addresses = FrameAddresses {
            ends: self.ends,
            source_mac,
            hop: destination_mac.into(),
            is_ecn_capable: false,
        };
        let position = header.seq.wrapping_sub(self.peer_syn).wrapping_sub(1);
        addresses.frame(header, &Vec::from_iter(bytes_from(position).take(len)))
    }

    /// Changes bytes of the headers, and perhaps cuts the frame short.
    fn damage(&self, mut frame: Vec<u8>, script: &mut Script<'_>) -> Vec<u8> {
        for _ in 0..=script.byte() % 4 {
            let at = usize::from(script.byte()) % frame.len().min(120);
            frame[at] = script.byte();
        }
        self.mend_checksums(&mut frame, 6, 16);
        frame.truncate(frame.len().saturating_sub(usize::from(script.byte().saturating_sub(200))));
        frame
    }

    /// An error that quotes the engine's latest segment.
    fn icmp(&self, script: &mut Script<'_>) -> Vec<u8> {
        let [source_mac, destination_mac] = self.hosts.map(Host::mac);
        let ends = FourTuple::new(self.ends.remote(), self.ends.local());
        let addresses =
            FrameAddresses { ends, source_mac, hop: destination_mac.into(), is_ecn_capable: false };
        let header = Header {
            seq: self.heard().latest.seq.wrapping_sub(script.offset()),
            ..Header::default()
        };
        let quoted = &addresses.frame(&header, &[])[ETHERNET_LEN..];
        let (protocol, protocol_at) = if ends.local.is_ipv4() { (1, 9) } else { (58, 6) };
        let [high, low] = (script.size() as u16).to_be_bytes();
        let icmp = [1 + script.byte() % 3, 4 ^ (script.offset() as u8), 0, 0, 0, 0, high, low];
        let mut frame = self.frame(&Header::default(), icmp.len() + quoted.len() - header.len());
        frame[ETHERNET_LEN + protocol_at] = protocol;
        frame.truncate(ETHERNET_LEN + ends.ip_header_len());
        frame.extend(icmp.iter().chain(quoted));
        self.mend_checksums(&mut frame, protocol, 2);
        frame
    }

    fn mend_checksums(&self, frame: &mut [u8], protocol: u8, field: usize) {
        let (ip, body) = frame[ETHERNET_LEN..].split_at_mut(self.ends.ip_header_len());
        let addresses = if self.ends.local.is_ipv4() {
            ip[10..12].fill(0);
            let checksum = Sum::default().bytes(ip).field();
            ip[10..12].copy_from_slice(&checksum);
            &ip[12..]
        } else {
            &ip[8..]
        };
        let pseudo =
            Sum::default().bytes(addresses).number(protocol.into()).number(body.len() as u16);
        body[field..field + 2].fill(0);
        let checksum = if protocol == 1 { Sum::default() } else { pseudo }.bytes(body).field();
        body[field..field + 2].copy_from_slice(&checksum);
    }

    /// Goes round the simulated kernel, which would keep a damaged frame to itself.
    fn inject(&mut self, frame: &[u8]) {
        let frame = Frame { bytes: frame, checksum: Checksum::MayBeUnfinished };
        self.tcp.demux.on_frame(self.network.now(), frame, self.tcp.port.as_ref(), None);
    }

    fn poll(&mut self) {
        let now = self.network.now();
        self.tcp.follow_routes(now);
        self.tcp.receive(now);
        while let Some(event) = self.tcp.next_event() {
            if let Event::Accepted { flow, .. } = event {
                self.tcp.release(now, flow);
            }
        }
        self.tcp.transmit(now);
    }

    fn wait(&mut self, span: Duration) {
        let end = self.network.now() + span;
        for _ in 0..1_000_000 {
            self.poll();
            if self.network.now() >= end {
                return;
            }
            self.network.advance_to(self.tcp.deadline().min(end));
        }
        panic!("the engine is in a busy loop");
    }

    fn finish(&mut self) {
        let now = self.network.now();
        self.flow.take().into_iter().for_each(|flow| self.tcp.release(now, flow));
        self.wait(Duration::from_secs(11));
        assert!(self.tcp.demux.table.flows.is_empty(), "a flow outlived the timeout");
        assert!(!self.tcp.is_lingering());
        assert_eq!(self.tcp.port().counters().invalid_descriptors, 0);
    }
}

#[cfg(test)]
mod tests {
    use rand_chacha::ChaCha8Rng;
    use rand_chacha::rand_core::{RngCore, SeedableRng};

    #[test]
    fn random_scripts_run_clean() {
        crate::tcp::tests::for_seeds(2000, |seed| {
            let mut script = [0; 4096];
            ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut script);
            super::feed(&script);
        });
    }
}
