//! Runs arbitrary bytes as a script for both ends of an association, with any reordering between.
//!
//! Each segment names its session and its place, so one that is lost, late or on the wrong session
//! is caught. Once the script has forged a chunk, only panics and leaks count.

use std::convert::Infallible;
use std::sync::atomic::Ordering;

use super::{Association, Budget};
use crate::iwarp::lower::{Input, LowerLayer, StartupFrame, Verdict};
use crate::iwarp::wire::chunk::{CONTROL, SEGMENT};
use crate::iwarp::wire::startup::Side;
use crate::stream::{StreamError, StreamStatus};

/// So few that they are used again and again.
const STREAMS: u16 = 3;

/// Panics if a session does, passes on a wrong segment, or is left over in the end.
///
/// # Panics
///
/// If it finds a fault.
pub fn feed(data: &[u8]) {
    let budget = Budget::default();
    let mut ends = [Side::Initiator, Side::Responder].map(|side| End::new(side, &budget));
    let mut script = data.iter().copied();
    let may_forge = script.next().is_some_and(|mode| mode % 4 == 0);
    let (mut is_honest, mut names) = (true, 0..);
    while let (Some(action), Some(argument)) = (script.next(), script.next()) {
        let [first, second] = &mut ends;
        let (end, other) = if action & 0x80 == 0 { (first, second) } else { (second, first) };
        let at = usize::from(argument);
        match action % 16 {
            0 => end.open(names.next().unwrap_or(0)),
            1..=5 => end.transmit(other, at, is_honest),
            6 if may_forge => {
                let protocol = [SEGMENT, CONTROL, CONTROL, 0][at % 4];
                let bytes: Vec<u8> = script.by_ref().take(at / 16).collect();
                end.receive(&(u16::from(argument / 4 % 4), protocol, bytes));
                is_honest = false;
            }
            call => end.call(at, call, is_honest),
        }
    }
    for _ in 0..8 {
        for _ in 0..2 {
            let [end, other] = &mut ends;
            end.owners.drain(..).for_each(|owner| end.association.release(owner.key));
            while end.transmit_all(other) {}
            ends.reverse();
        }
    }
    for End { association, .. } in ends.iter().filter(|_| is_honest) {
        assert!(association.sessions.is_empty(), "a session outlives both its owners");
    }
    drop(ends);
    assert_eq!(budget.0.load(Ordering::Relaxed), 0);
}

type Wired = (u16, u32, Vec<u8>);

struct Owner {
    key: usize,
    /// The initiator's name for the session, once it is known.
    name: Option<u32>,
    is_running: bool,
    sent: u32,
    received: u32,
}

struct End {
    side: Side,
    association: Association,
    owners: Vec<Owner>,
    in_flight: Vec<Wired>,
}

fn payload(name: Option<u32>, place: u32) -> [u8; 8] {
    (u64::from(name.unwrap_or(0)) << 32 | u64::from(place)).to_be_bytes()
}

impl End {
    fn new(side: Side, budget: &Budget) -> Self {
        let mut association = Association::new(side, budget.clone());
        association.establish(STREAMS);
        Self { side, association, owners: Vec::new(), in_flight: Vec::new() }
    }

    fn own(&mut self, key: usize, name: Option<u32>) {
        self.owners.push(Owner { key, name, is_running: false, sent: 0, received: 0 });
    }

    fn open(&mut self, name: u32) {
        if let Some(key) = self.association.open_session(0) {
            let request =
                StartupFrame { private_data: name.to_be_bytes().into(), ..StartupFrame::default() };
            self.association.layer(key).send_startup(&request);
            self.own(key, Some(name));
        }
    }

    fn receive(&mut self, (stream, protocol, bytes): &Wired) {
        if let Some(key) = self.association.receive(*stream, *protocol, bytes) {
            self.own(key, None);
        }
        self.association.take_woken().for_each(drop);
    }

    /// Delivers one chunk of those in flight.
    fn transmit(&mut self, to: &mut Self, at: usize, is_honest: bool) {
        while let Some((chunk, _)) = self.association.next_chunk() {
            self.in_flight.push((chunk.stream, chunk.protocol, chunk.bytes.into()));
            self.association.chunk_taken();
        }
        if !self.in_flight.is_empty() {
            to.receive(&self.in_flight.remove(at % self.in_flight.len()));
        } else if self.association.awaits_acknowledgement() {
            self.association.acknowledge(self.association.chunks_taken());
        }
        let violation = to.association.sessions.iter().find_map(|(_, session)| session.violation);
        assert!(!is_honest || violation.is_none(), "an honest peer is accused: {violation:?}");
    }

    /// True if there was anything to do.
    fn transmit_all(&mut self, to: &mut Self) -> bool {
        let is_busy = self.association.next_chunk().is_some()
            || !self.in_flight.is_empty()
            || self.association.awaits_acknowledgement();
        self.transmit(to, 0, false);
        is_busy
    }

    fn call(&mut self, at: usize, call: u8, is_honest: bool) {
        let Some(index) = at.checked_rem(self.owners.len()) else { return };
        let owner = &mut self.owners[index];
        let mut layer = self.association.layer(owner.key);
        match call {
            13 if at.is_multiple_of(4) => layer.shutdown(),
            14 if at.is_multiple_of(4) => self.association.release(self.owners.remove(index).key),
            15 if at.is_multiple_of(4) => self.association.abort(self.owners.remove(index).key),
            _ if !owner.is_running => {
                let Ok(Some(startup)) = layer.take_startup() else { return };
                let name = startup.private_data.first_chunk().copied().map(u32::from_be_bytes);
                assert!(!is_honest || owner.name.is_none_or(|own| Some(own) == name));
                let reject = if self.side == Side::Responder { call == 7 } else { startup.reject };
                let is_answered = self.side == Side::Initiator
                    || layer.send_startup(&StartupFrame { reject, ..startup });
                (owner.name, owner.is_running) = (name, is_answered && !reject);
            }
            ..=10 => {
                let Ok(went) = layer.send(8, |out, _| {
                    out.copy_from_slice(&payload(owner.name, owner.sent));
                    Ok::<_, Infallible>(())
                });
                owner.sent += u32::from(went);
            }
            _ => {
                let input = layer.receive(|segment| {
                    assert!(!is_honest || segment.head == payload(owner.name, owner.received));
                    if (owner.received as usize + at).is_multiple_of(5) {
                        return Verdict::Held;
                    }
                    owner.received += 1;
                    Verdict::Taken
                });
                let is_breach =
                    matches!(layer.status(), StreamStatus::Failed(StreamError::Sctp(_)));
                assert!(!is_honest || !is_breach && !matches!(input, Input::Corrupt(_)));
            }
        }
    }
}
