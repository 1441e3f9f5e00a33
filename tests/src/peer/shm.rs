//! The initiator's end of a pair of rings, as docs/shm.md describes them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix};
use socket2::{Domain, Socket, Type};

use super::tcp::SILENCE;
use super::{Carrier, Startup};
use crate::{Host, PATIENCE};

const LAP: usize = 256 << 10;
const RINGS: [usize; 2] = [64 << 10, 384 << 10];
const TAKEN: usize = 0;
/// The control words of each ring, and their places there.
const CONTROLS: [usize; 2] = [128, 640];
const CONSUMED: usize = 0;
const CLOSED: usize = 384;

/// A file of `len` bytes in memory, with these seals.
pub fn memory_file(len: usize, seals: SealFlags) -> File {
    let file = File::from(memfd_create("lab", MemfdFlags::ALLOW_SEALING).expect("a memfd"));
    file.set_len(len as u64).expect("its length");
    fcntl_add_seals(&file, seals).expect("its seals");
    file
}

/// The name at which the listener on this port takes offers.
pub fn offers_name(host: &Host, port: u16) -> String {
    let socket = host.sh(&format!("ss -Hltne sport = :{port}"));
    let cookie = socket.split_whitespace().find_map(|word| word.strip_prefix("sk:"));
    format!("placewire/shm/1/{}", cookie.expect("a listener"))
}

/// Offers `file` for a TCP socket, and connects that. Returns the doorbell and the socket.
pub fn offer(listener: &str, tcp: Socket, to: SocketAddr, file: &File) -> (UnixStream, Socket) {
    let named = |name: &str| SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("a name");
    let doorbell = Socket::new(Domain::UNIX, Type::STREAM, None).expect("a Unix socket");
    let own = format!("placewire/shm/1/{:x}", tcp.cookie().expect("a cookie"));
    rustix::net::bind(&doorbell, &named(&own)).expect("our name");
    rustix::net::connect(&doorbell, &named(listener)).expect("a listener that takes offers");
    let (mut space, files) = ([MaybeUninit::uninit(); 64], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(&doorbell, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())
        .expect("the offer");
    // A listener that refuses the offer may have reset the connection by the time this looks.
    let _ = tcp.connect(&to.into());
    (doorbell.into(), tcp)
}

/// It polls, and rings the doorbell after every change.
pub struct RingPeer {
    /// It stays mapped until the test ends.
    words: &'static [AtomicU32],
    /// `None` once it is aborted.
    doorbell: Option<UnixStream>,
    written: usize,
    consumed: usize,
}

fn after(position: usize, len: usize) -> usize {
    (position + 4 + len).next_multiple_of(64).min((position / LAP + 1) * LAP)
}

fn poll_for(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
    }
    true
}

impl RingPeer {
    /// The length of the file.
    pub const LEN: usize = 704 << 10;
    /// Where the other end reads how much we have consumed.
    pub const OUR_CONSUMED: usize = CONTROLS[1] + CONSUMED;

    /// Connects to a listener of `host`, which has to take the rings.
    #[track_caller]
    pub fn connect(host: &Host, address: SocketAddr) -> Self {
        let (file, name) =
            (memory_file(Self::LEN, SealFlags::SHRINK), offers_name(host, address.port()));
        let (doorbell, _tcp) = host.run(|| {
            let tcp = Socket::new(Domain::for_address(address), Type::STREAM, None);
            offer(&name, tcp.expect("a socket"), address, &file)
        });
        doorbell.set_nonblocking(true).expect("a doorbell that does not block");
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, is never unmapped, and is reached only as atomics.
        let words = unsafe {
            let start = mmap(std::ptr::null_mut(), Self::LEN, rights, MapFlags::SHARED, &file, 0);
            std::slice::from_raw_parts(start.expect("a mapping").cast(), Self::LEN / 4)
        };
        let peer = Self { words, doorbell: Some(doorbell), written: 0, consumed: 0 };
        assert!(poll_for(PATIENCE, || peer.load(TAKEN) != 0), "the rings were not taken");
        peer
    }

    fn load(&self, offset: usize) -> u32 {
        self.words[offset / 4].load(SeqCst)
    }

    /// Writes any word of the memory, and does not ring.
    pub fn store(&self, offset: usize, value: u32) {
        self.words[offset / 4].store(value, SeqCst);
    }

    /// Where the next record's word will be.
    pub fn next_record(&self) -> usize {
        RINGS[0] + self.written % LAP
    }

    /// Wakes the other end.
    pub fn ring(&self) {
        let _ = self.doorbell.as_ref().expect("a connection that is not aborted").write(&[0]);
    }

    /// Whether the other end has let go of the connection.
    pub fn has_hung_up(&self) -> bool {
        let mut doorbell = self.doorbell.as_ref().expect("a connection that is not aborted");
        loop {
            match doorbell.read(&mut [0; 256]) {
                Ok(1..) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return false,
                _ => return true,
            }
        }
    }

    #[track_caller]
    fn push(&mut self, record: &[u8]) {
        let next = after(self.written, record.len());
        let has_room = || next + 64 <= self.load(CONTROLS[0] + CONSUMED) as usize + LAP;
        if !has_room() {
            self.ring();
            assert!(poll_for(PATIENCE, has_room), "the ring stays full");
        }
        self.store(RINGS[0] + next % LAP, 0);
        self.put(self.next_record(), record);
        self.written = next;
    }

    fn put(&self, start: usize, record: &[u8]) {
        for (chunk, offset) in record.chunks(4).zip((start + 4..).step_by(4)) {
            let mut word = [0; 4];
            word[..chunk.len()].copy_from_slice(chunk);
            self.store(offset, u32::from_ne_bytes(word));
        }
        self.store(start, record.len() as u32 + 1);
    }

    /// Puts a short record on every line of the ring, the next one to be read last.
    pub fn fill_lap(&mut self, record: &[u8]) {
        for ahead in (0..LAP).step_by(64).rev() {
            self.put(RINGS[0] + (self.written + ahead) % LAP, record);
        }
    }

    fn has_input(&self) -> bool {
        self.load(RINGS[1] + self.consumed % LAP) != 0 || self.load(CONTROLS[1] + CLOSED) != 0
    }

    /// Sends a Request.
    pub fn send_startup(&mut self, request: &Startup) {
        self.send_ulpdus(&[request.bytes()]);
    }

    /// Takes the Reply.
    #[track_caller]
    pub fn recv_startup(&mut self) -> Startup {
        Startup::read(&mut &self.recv_ulpdu().expect("a Reply")[..]).expect("a whole Reply")
    }
}

impl Carrier for RingPeer {
    #[track_caller]
    fn send_ulpdus(&mut self, ulpdus: &[Vec<u8>]) {
        ulpdus.iter().for_each(|ulpdu| self.push(ulpdu));
        self.ring();
    }

    #[track_caller]
    fn recv_ulpdu(&mut self) -> Option<Vec<u8>> {
        assert!(poll_for(PATIENCE, || self.has_input() || self.has_hung_up()), "a long silence");
        assert!(self.has_input(), "the connection was aborted");
        let start = RINGS[1] + self.consumed % LAP;
        let len = self.load(start).checked_sub(1)? as usize;
        let words = (start + 4..).step_by(4).map(|offset| self.load(offset));
        let record = words.flat_map(u32::to_ne_bytes).take(len).collect();
        self.consumed = after(self.consumed, len);
        self.store(Self::OUR_CONSUMED, self.consumed as u32);
        self.ring();
        Some(record)
    }

    #[track_caller]
    fn expect_silence(&mut self) {
        assert!(!poll_for(SILENCE, || self.has_input() || self.has_hung_up()), "expected silence");
    }

    fn finish(&mut self) {
        self.store(CONTROLS[0] + CLOSED, 1);
        self.ring();
    }

    fn abort(&mut self) {
        // A child of another test may hold a copy for a moment.
        let _ = self.doorbell.take().expect("a connection").shutdown(std::net::Shutdown::Both);
    }
}
