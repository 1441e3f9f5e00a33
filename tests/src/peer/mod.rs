//! A scripted iWARP peer over an ordinary kernel socket, of TCP or of SCTP, or over shared memory.
//!
//! It is written from the RFCs and shares no code with the product. It sends whatever it is told
//! to, right or wrong, and panics on receiving an FPDU whose pad, CRC or markers are wrong.
//!
//! ```no_run
//! use lab::peer::{Carrier, Peer, ReadRequest, Segment, Startup};
//! # let (host, address) = (lab::Host::new(), "192.0.2.2:7174".parse().unwrap());
//!
//! let mut peer = Peer::connect(&host, address);
//! peer.send_startup(&Startup::request().crc());
//! assert_eq!(peer.recv_startup(), Startup::reply().crc());
//! peer.send(Segment::read_request(1, ReadRequest::EMPTY));
//! peer.expect(Segment::read_response(1, 0, b""));
//! ```

mod carrier;
mod framing;
mod sctp;
mod segment;
mod shm;
mod startup;
mod tcp;

pub use carrier::Carrier;
pub use framing::{Framing, crc32c};
pub use sctp::{Association, AssociationListener, Chunk, DDP_ADAPTATION, Session};
pub use segment::{Atomic, Buffer, ReadRequest, Segment, opcode};
pub use shm::{RingPeer, memory_file, offer, offers_name};
pub use startup::{Rtr, Startup};
pub use tcp::{Peer, PeerListener};

/// Parses hexadecimal words. The word `xx*n` stands for `n` copies of a byte.
pub fn hex(text: &str) -> Vec<u8> {
    let word = |word: &str| {
        let (digits, copies) = word.split_once('*').unwrap_or((word, "1"));
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).expect("hexadecimal");
        let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect();
        bytes.repeat(copies.parse().expect("a count"))
    };
    text.split_whitespace().flat_map(word).collect()
}

#[cfg(test)]
mod vectors;
