//! A scripted client and a scripted server, which share no encoder with the gateway.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use lab::{Link, PATIENCE, Pair, Process};
use placewire::{
    Access, Buffer, CompletionQueue, Endpoint, Grant, MemoryRegion, ProtectionDomain, QueuePair,
    Span, Transport, Work,
};

use crate::{PORT, start_gateway};

pub const MSG: u32 = 0;
pub const NOMSG: u32 = 1;
pub const ERROR: u32 = 4;
pub const CREDITS: u32 = 64;

/// Linux's private data: remote invalidation, and 4 KiB each way.
pub const LINUX: [u8; 8] = [0xf6, 0xab, 0x0e, 0x18, 1, 1, 3, 3];

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub fn opaque(bytes: &[u8]) -> Vec<u8> {
    [&words(&[bytes.len() as u32]), bytes, &[0; 3][..(4 - bytes.len() % 4) % 4]].concat()
}

/// The 40 bytes that start a call to NFS.
pub fn call(xid: u32, version: u32, procedure: u32) -> Vec<u8> {
    words(&[xid, 0, 2, 100_003, version, procedure, 0, 0, 0, 0])
}

/// A successful reply.
pub fn reply(xid: u32, results: &[&[u8]]) -> Vec<u8> {
    [words(&[xid, 1, 0, 0, 0, 0]), results.concat()].concat()
}

pub fn err_chunk(xid: u32) -> Vec<u8> {
    words(&[xid, 1, CREDITS, ERROR, 2])
}

/// The chunk lists of a header.
#[derive(Clone, Copy, Default)]
pub struct Lists<'a> {
    pub reads: &'a [(u32, Span)],
    pub writes: &'a [&'a [Span]],
    pub reply: Option<&'a [Span]>,
}

impl Lists<'_> {
    pub fn message(self, xid: u32, procedure: u32, body: &[u8]) -> Vec<u8> {
        let segment = |span: &Span| {
            [span.stag, span.len as u32, (span.offset >> 32) as u32, span.offset as u32]
        };
        let chunk = |spans: &[Span]| -> Vec<u32> {
            [1, spans.len() as u32].into_iter().chain(spans.iter().flat_map(segment)).collect()
        };
        let mut header = vec![xid, 1, CREDITS, procedure];
        for (position, span) in self.reads {
            header.extend([1, *position].into_iter().chain(segment(span)));
        }
        header.push(0);
        header.extend(self.writes.iter().flat_map(|spans| chunk(spans)));
        header.push(0);
        header.extend(self.reply.map_or(vec![0], chunk));
        [&words(&header), body].concat()
    }
}

/// A message with no chunk.
pub fn short(xid: u32, body: &[u8]) -> Vec<u8> {
    Lists::default().message(xid, MSG, body)
}

pub struct Rig {
    pub net: Pair,
    pub gateway: Process,
    pub server: Option<TcpListener>,
}

impl Rig {
    pub fn new(options: &str) -> Self {
        let net = Pair::new(Link::default().offloads_off());
        let server = Some(net.b.run(|| TcpListener::bind("[::]:2049")).unwrap());
        let gateway = start_gateway(&net.b, &format!("--server 127.0.0.1 {options}"));
        Self { net, gateway, server }
    }

    pub fn connect(&self) -> Session {
        self.connect_with(&LINUX).unwrap()
    }

    pub fn connect_with(&self, private_data: &[u8]) -> placewire::Result<Session> {
        self.connect_to((self.net.b.v4, PORT).into(), private_data)
    }

    pub fn connect_to(
        &self,
        address: SocketAddr,
        private_data: &[u8],
    ) -> placewire::Result<Session> {
        // With no background thread, a client that does not poll takes nothing.
        let builder = Endpoint::builder().transport(Transport::Kernel).background(false);
        let endpoint = self.net.a.run(|| builder.timeout(PATIENCE).open())?;
        let (domain, completions) = (endpoint.protection_domain(), endpoint.completion_queue(512)?);
        let queue_pair = domain.queue_pair(&completions)?;
        for _ in 0..2 * CREDITS {
            queue_pair.post_receive(0, Buffer::zeroed(4096))?;
        }
        let accepted = self.net.a.run(|| queue_pair.connect(address, private_data))?;
        assert_eq!(accepted.private_data, LINUX);
        let (server, _) = self.server.as_ref().unwrap().accept().unwrap();
        server.set_read_timeout(Some(PATIENCE)).unwrap();
        server.set_nodelay(true).unwrap();
        Ok(Session { domain, completions, queue_pair, server })
    }
}

/// Both ends of one connection through the gateway.
pub struct Session {
    domain: ProtectionDomain,
    completions: CompletionQueue,
    pub queue_pair: QueuePair,
    pub server: TcpStream,
}

impl Drop for Session {
    /// Spares the endpoint its wait for a peer that a test has left stalled.
    fn drop(&mut self) {
        self.queue_pair.abort();
    }
}

impl Session {
    fn register(&self, buffer: Buffer, access: Access) -> MemoryRegion {
        self.domain.register(buffer, Grant::new(access).base(0xffff_8880_0000_0000)).unwrap()
    }

    pub fn source(&self, bytes: &[u8]) -> MemoryRegion {
        self.register(bytes.into(), Access::REMOTE_READ)
    }

    /// Filled with 0xee.
    pub fn sink(&self, len: usize) -> MemoryRegion {
        self.register(vec![0xee; len].into(), Access::REMOTE_WRITE)
    }

    pub fn send(&self, message: &[u8]) {
        self.queue_pair.post(Work::send(Buffer::from(message)).signalled(false)).unwrap();
        self.queue_pair.reclaim();
    }

    #[track_caller]
    pub fn receive(&self) -> Vec<u8> {
        let completion = self.completions.wait(PATIENCE).expect("a message from the gateway");
        completion.result().unwrap();
        let len = completion.byte_len();
        self.queue_pair.post_receive(0, Buffer::zeroed(4096)).unwrap();
        completion.into_buffers().next().unwrap()[..len].to_vec()
    }

    /// Waits until the gateway has ended the connection, with no further message.
    #[track_caller]
    pub fn expect_end(&self) {
        let completion = self.completions.wait(PATIENCE).expect("the connection's end");
        assert!(completion.result().is_err(), "a message of {} bytes", completion.byte_len());
    }

    /// Runs the server's side, while the client serves Reads and takes Writes.
    pub fn serving<T: Send>(&self, work: impl FnOnce(&TcpStream) -> T + Send) -> T {
        std::thread::scope(|scope| {
            let server = scope.spawn(|| work(&self.server));
            while !server.is_finished() {
                self.queue_pair.wait_closed(std::time::Duration::from_millis(1));
            }
            server.join().unwrap()
        })
    }

    pub fn server_takes(&self) -> Vec<u8> {
        self.serving(read_record).unwrap()
    }

    pub fn server_sends(&self, message: &[u8]) {
        self.serving(|server| write_record(server, message)).unwrap();
    }

    /// Makes a call that the server answers with `answer`, and returns the gateway's Send.
    #[track_caller]
    pub fn exchange(&self, lists: Lists, call: &[u8], answer: &[u8]) -> Vec<u8> {
        self.send(&lists.message(u32::from_be_bytes(call[..4].try_into().unwrap()), MSG, call));
        assert_eq!(self.server_takes(), call);
        self.server_sends(answer);
        self.receive()
    }

    /// Shows that the connection works, and that nothing else was on its way to either end.
    #[track_caller]
    pub fn ping(&self) {
        let answer = reply(999, &[]);
        assert_eq!(self.exchange(Lists::default(), &call(999, 3, 0), &answer), short(999, &answer));
    }
}

pub fn read_record(mut server: &TcpStream) -> io::Result<Vec<u8>> {
    let mut mark = [0; 4];
    server.read_exact(&mut mark)?;
    let mut record = vec![0; (u32::from_be_bytes(mark) ^ 1 << 31) as usize];
    server.read_exact(&mut record).map(|()| record)
}

/// In two fragments, cut at an odd place.
pub fn write_record(mut server: &TcpStream, message: &[u8]) -> io::Result<()> {
    let (first, last) = message.split_at(5);
    server.write_all(&[&words(&[5]), first, &words(&[1 << 31 | last.len() as u32]), last].concat())
}
