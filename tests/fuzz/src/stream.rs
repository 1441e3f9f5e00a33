//! A running connection under a stream of FPDUs. Whatever they hold:
//!
//! - memory changes only where an intact segment with the right to do so has asked for it;
//! - the output does not depend on memory that the peer may not read;
//! - the output is well framed, and a Terminate is the last of it;
//! - all work completes once and in order, and the connection ends when the peer does.

use std::time::Duration;

use lab::peer::{Framing, Rtr, Segment, Startup, opcode};
use placewire::internals::{Loopback, LoopbackSettings};
use placewire::{Access, State};

use crate::arena::Arena;
use crate::messages::Messages;
use crate::program::Program;
use crate::script::Script;

pub fn run(data: &[u8]) {
    let responses = Run::play(data, 0x5a);
    if !responses.is_empty() {
        assert!(responses == Run::play(data, 0xc3), "memory was read without a right");
    }
}

struct Run {
    connection: Loopback,
    arena: Arena,
    program: Program,
    messages: Messages,
    outgoing: Framing,
    incoming: Framing,
    /// Bytes on their way to the connection.
    wire: Vec<u8>,
    /// Set once an FPDU is sure to fail its CRC, after which nothing may be placed.
    damaged: bool,
    hung_up: bool,
    terminated: bool,
    /// The payloads of the Read and Atomic Responses.
    responses: Vec<u8>,
}

impl Run {
    fn play(data: &[u8], secret: u8) -> Vec<u8> {
        let script = &mut Script(data);
        let mut run = Self::connect(script, secret);
        // A few steps after the end show that a closed connection stays so.
        let mut steps_after_end = 0;
        while !script.0.is_empty() && steps_after_end < 4 {
            run.step(script);
            run.program.poll(&mut run.connection);
            steps_after_end += usize::from(run.connection.state() == State::Closed);
        }
        run.finish()
    }

    fn connect(script: &mut Script, secret: u8) -> Self {
        let settings = script.settings();
        let peer_startup = peer_startup(script, &settings);
        let mut connection = Loopback::new(settings).unwrap();
        let arena = Arena::new(&mut connection, secret);
        let crc = settings.crc || peer_startup.wants_crc();
        if settings.initiator {
            connection.take_output(|_| {});
        }
        connection.feed(&peer_startup.bytes());
        if !settings.initiator {
            connection.take_output(|_| {});
        }
        Self {
            connection,
            arena,
            program: Program::default(),
            messages: Messages::default(),
            outgoing: Framing { crc, markers: settings.markers, offset: 0 },
            incoming: Framing { crc, markers: peer_startup.wants_markers(), offset: 0 },
            wire: Vec::new(),
            damaged: false,
            hung_up: false,
            terminated: false,
            responses: Vec::new(),
        }
    }

    fn step(&mut self, script: &mut Script) {
        let Self { connection, arena, program, .. } = self;
        match script.byte() % 32 {
            0..=11 => {
                self.queue_message(script);
                self.deliver(self.wire.len());
            }
            12..=14 => self.queue_message(script),
            15..=17 => self.deliver(script.length().min(self.wire.len())),
            18..=21 => program.receive(script, connection, arena),
            22..=25 => program.post(script, connection, arena),
            26..=29 => drop(self.listen()),
            30 => connection.advance(Duration::from_millis(script.pick(&[1, 30, 600, 6000]))),
            _ => match script.byte() % 4 {
                0 => connection.disconnect(),
                1 => self.hang_up(),
                2 => self.queue_damaged(script),
                _ => self.queue_raw(script.bytes(600)),
            },
        }
    }

    fn queue_message(&mut self, script: &mut Script) {
        for ulpdu in self.messages.next(script, &self.arena) {
            let header_len =
                if ulpdu.first().is_some_and(|first| first & 0x80 != 0) { 14 } else { 18 };
            if ulpdu.len() >= header_len && !self.damaged {
                self.arena.allow(&Segment::parse(&ulpdu));
            }
            self.wire.extend(self.outgoing.frame(&ulpdu));
        }
    }

    /// A message in which one bit is flipped after the CRC was made.
    fn queue_damaged(&mut self, script: &mut Script) {
        let Some(ulpdu) = self.messages.next(script, &self.arena).pop() else { return };
        let mut fpdu = self.outgoing.frame(&ulpdu);
        let at = script.up_to(fpdu.len() - 1);
        fpdu[at] ^= 1 << (script.byte() % 8);
        // Another length, which a marker may come before, moves the CRC to bytes of the script.
        if self.outgoing.crc && at >= 6 {
            self.damaged = true;
            self.wire.extend(fpdu);
        } else {
            self.outgoing.offset -= fpdu.len();
            self.queue_raw(&fpdu);
        }
    }

    /// Nobody can tell what the stream means after these, so only the rights still count.
    fn queue_raw(&mut self, bytes: &[u8]) {
        if !self.damaged {
            self.arena.allow_any(Access::REMOTE_WRITE);
            self.arena.allow_any(Access::REMOTE_ATOMIC);
        }
        self.outgoing.offset += bytes.len();
        self.wire.extend(bytes);
    }

    fn deliver(&mut self, len: usize) {
        if !self.hung_up {
            self.connection.feed(self.wire.drain(..len).as_slice());
        }
    }

    fn hang_up(&mut self) {
        self.hung_up = true;
        self.connection.hang_up();
    }

    /// Takes the connection's output. True if there was any.
    fn listen(&mut self) -> bool {
        let output = self.connection.take_output(<[u8]>::to_vec);
        let mut rest = &output[..];
        while let Some(ulpdu) = self.incoming.deframe(&mut rest).expect("a whole FPDU") {
            assert!(!self.terminated, "a segment followed the Terminate");
            let segment = Segment::parse(&ulpdu);
            self.terminated = segment.opcode() == opcode::TERMINATE;
            if matches!(segment.opcode(), opcode::READ_RESPONSE | opcode::ATOMIC_RESPONSE) {
                self.responses.extend(&segment.payload);
            }
            self.messages.hear(segment);
        }
        !output.is_empty()
    }

    fn finish(mut self) -> Vec<u8> {
        self.deliver(self.wire.len());
        self.hang_up();
        while self.listen() {}
        // Long enough for a Send that waits for a receive.
        self.connection.advance(Duration::from_secs(1));
        while self.listen() {}
        assert_eq!(self.connection.state(), State::Closed);
        assert!(!self.terminated || self.connection.error().is_some(), "a Terminate had no cause");
        self.program.finish(&mut self.connection);
        self.arena.check(&mut self.connection);
        self.responses
    }
}

/// A start-up frame that the connection has no reason to refuse.
fn peer_startup(script: &mut Script, settings: &LoopbackSettings) -> Startup {
    let plain = if settings.initiator { Startup::reply() } else { Startup::request() };
    let plain = plain.with_flags(script.byte() & 0xc6);
    if !settings.enhanced {
        return plain;
    }
    let enhanced =
        plain.enhanced(script.pick(&[16, 0, 1, 0x3fff]), script.pick(&[16, 0, 1, 0x3fff]));
    if !settings.peer_to_peer {
        return enhanced;
    }
    enhanced.peer_to_peer(script.pick(&[&Rtr::ALL[..], &[Rtr::Send], &[Rtr::Write], &[Rtr::Read]]))
}
