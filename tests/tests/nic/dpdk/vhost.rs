//! A vhost-user device that joins this process's virtio_user port to a veth.
//!
//! Like vhost-net, it passes each virtio header on as it is, so the kernel judges what the driver
//! asks for. The port is in this process, so the addresses in its rings need no translation.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;
use std::{slice, thread};

use lab::{Host, INTERFACE};
use placewire_sys::fork::Private;
use placewire_sys::packet;
use socket2::Socket;

use crate::rig::is_ready;

/// Checksums and segmentation in both directions, merged buffers, and virtio 1.0.
const FEATURES: u64 = 1 | 1 << 1 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 12 | 1 << 15 | 1 << 32;
const GET_FEATURES: u32 = 1;
const SET_VRING_NUM: u32 = 8;
const SET_VRING_ADDR: u32 = 9;
const GET_VRING_BASE: u32 = 11;
const VERSION_1_REPLY: u32 = 5;
/// The kernel's header. The ring's has a count of buffers after it.
const HEADER: usize = 10;
const HAS_NEXT: u16 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Descriptor {
    address: usize,
    len: u32,
    flags: u16,
    next: u16,
}

/// A split virtqueue, whose buffers are used in order.
#[derive(Default)]
struct Queue {
    size: u16,
    /// The addresses of the descriptors, the used ring and the available ring.
    parts: Option<[usize; 3]>,
    position: u16,
}

impl Queue {
    fn word(&self, part: usize, index: usize) -> &AtomicU16 {
        // SAFETY: the driver keeps its rings until it has asked for their base, which clears `parts`.
        unsafe { AtomicU16::from_ptr((self.parts.unwrap()[part] as *mut u16).add(index)) }
    }

    fn available(&self) -> usize {
        let end = self.parts.map_or(self.position, |_| self.word(2, 1).load(Ordering::Acquire));
        end.wrapping_sub(self.position).into()
    }

    fn head(&self, ahead: usize) -> u16 {
        let slot = (usize::from(self.position) + ahead) % usize::from(self.size);
        self.word(2, 2 + slot).load(Ordering::Relaxed)
    }

    fn descriptor(&self, index: u16) -> Descriptor {
        // SAFETY: as for `word`, and the driver leaves an available descriptor alone.
        unsafe { *(self.parts.unwrap()[0] as *const Descriptor).add(index.into()) }
    }

    /// Gives back the next buffers, with how much was written to each.
    fn give_back(&mut self, lens: &[usize]) {
        for &len in lens {
            let at = 2 + 4 * usize::from(self.position % self.size);
            for (index, word) in (at..).zip([self.head(0), 0, len as u16, 0]) {
                self.word(1, index).store(word, Ordering::Relaxed);
            }
            self.position = self.position.wrapping_add(1);
        }
        self.word(1, 1).store(self.position, Ordering::Release);
    }

    fn transmit(&mut self, wire: &Socket) {
        while self.available() > 0 {
            let (mut frame, mut next) = (Vec::new(), Some(self.head(0)));
            while let Some(it) = next.map(|index| self.descriptor(index)) {
                // SAFETY: an available buffer is the device's until it is given back.
                frame
                    .extend(unsafe { slice::from_raw_parts(it.address as *const u8, it.len as _) });
                next = (it.flags & HAS_NEXT != 0).then_some(it.next);
            }
            frame.drain(HEADER..HEADER + 2);
            wire.send(&frame).expect("the kernel takes the frame and its header");
            self.give_back(&[0]);
        }
    }

    fn receive(&mut self, mut wire: &Socket, frame: &mut [u8]) {
        while self.available() > 40 && is_ready(&[wire.as_fd()]) {
            let len = wire.read(&mut frame[2..]).unwrap() + 2;
            let room = self.descriptor(self.head(0)).len as usize;
            frame.copy_within(2..HEADER + 2, 0);
            frame[HEADER..][..2].copy_from_slice(&(len.div_ceil(room) as u16).to_le_bytes());
            for (ahead, piece) in frame[..len].chunks(room).enumerate() {
                let buffer = self.descriptor(self.head(ahead)).address as *mut u8;
                // SAFETY: an available buffer is the device's, and all have the same room.
                unsafe { buffer.copy_from(piece.as_ptr(), piece.len()) };
            }
            self.give_back(&Vec::from_iter(frame[..len].chunks(room).map(<[u8]>::len)));
        }
    }
}

/// Serves one driver at `path`, until it leaves.
pub fn serve(path: &Path, host: &Host) {
    let (listener, wire) = (UnixListener::bind(path).unwrap(), packet_socket(host));
    thread::spawn(move || {
        let (mut control, _) = listener.accept().unwrap();
        let (mut queues, mut frame) = (<[Queue; 2]>::default(), vec![0; 1 << 17]);
        loop {
            while is_ready(&[control.as_fd()]) {
                if answer(&mut control, &mut queues).is_err() {
                    return;
                }
            }
            queues[0].receive(&wire, &mut frame);
            queues[1].transmit(&wire);
            thread::sleep(Duration::from_micros(200));
        }
    });
}

fn answer(control: &mut UnixStream, queues: &mut [Queue; 2]) -> std::io::Result<()> {
    let word = |bytes: &[u8], at: usize| u32::from_ne_bytes(*bytes[at..].first_chunk().unwrap());
    let mut header = [0; 12];
    control.read_exact(&mut header)?;
    let (request, mut body) = (word(&header, 0), vec![0; word(&header, 8) as usize]);
    control.read_exact(&mut body)?;
    let address = |at: usize| usize::from_ne_bytes(*body[at..].first_chunk().unwrap());
    let mut reply = |value: &[u8]| {
        let header = [request, VERSION_1_REPLY, 8].map(u32::to_ne_bytes);
        control.write_all(&[header.as_flattened(), value].concat())
    };
    let queue = || word(&body, 0) as usize;
    match request {
        GET_FEATURES => reply(&FEATURES.to_ne_bytes())?,
        SET_VRING_NUM => queues[queue()].size = word(&body, 4) as u16,
        SET_VRING_ADDR => queues[queue()].parts = Some([8, 16, 24].map(address)),
        GET_VRING_BASE => {
            queues[queue()] = Queue::default();
            reply(&body)?;
        }
        _ => {}
    }
    Ok(())
}

fn packet_socket(host: &Host) -> Private<Socket> {
    let interface = host.interface_index(INTERFACE);
    let socket = host.run(|| packet::open_sender(interface, 1 << 20)).unwrap();
    socket.set_recv_buffer_size(1 << 20).unwrap();
    packet::bind(&socket, interface, libc::ETH_P_ALL).unwrap();
    socket
}
