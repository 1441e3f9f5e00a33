//! Lanes of plain TCP, for either end. The listener answers each batch with one byte, or with a
//! whole message in a latency test.

use std::io::{self, Read, Write};
use std::time::Duration;

use placewire::Stream;

use super::pattern::{Pattern, differences};
use super::plan::{Plan, Side};
use super::traffic::{Traffic, closed_early};
use crate::failure::Result;

/// The bytes repeat after this many. It is prime, so that no buffer's old bytes pass for new ones.
const PERIOD: usize = 131_071;

/// The most that one call reads or writes.
const STEP: usize = 128 << 10;

struct Lane {
    stream: Stream,
    /// How many bytes are still to be written.
    owed: usize,
    /// How many bytes of the peer's present turn have come.
    received: usize,
    /// Where each direction is in the period.
    write_at: usize,
    read_at: usize,
}

pub struct StreamTraffic {
    plan: Plan,
    /// How many bytes a turn has, from this end and from the peer.
    own_turn: usize,
    peer_turn: usize,
    lanes: Vec<Lane>,
    next_lane: usize,
    /// One period, and a step of the next.
    bytes: Vec<u8>,
    found: Vec<u8>,
    wrong_bytes: u64,
}

impl StreamTraffic {
    pub fn new(plan: Plan, side: Side) -> Self {
        let turn = |side| match side {
            Side::Listener if !plan.latency => 1,
            _ => plan.batch() * plan.size,
        };
        let mut bytes = vec![0; PERIOD];
        Pattern(plan.seed).fill(0, &mut bytes);
        Self {
            plan,
            own_turn: turn(side),
            peer_turn: turn(side.other()),
            lanes: Vec::new(),
            next_lane: 0,
            bytes: bytes.iter().copied().cycle().take(PERIOD + STEP).collect(),
            found: vec![0; STEP],
            wrong_bytes: 0,
        }
    }

    pub fn add_lane(&mut self, mut stream: Stream) {
        stream.set_timeout(Duration::ZERO);
        let at = Pattern::start(self.lanes.len(), 0);
        self.lanes.push(Lane { stream, owed: 0, received: 0, write_at: at, read_at: at });
    }

    fn write(&mut self, index: usize) -> Result<bool> {
        let lane = &mut self.lanes[index];
        let before = lane.owed;
        while lane.owed > 0 {
            let bytes = &self.bytes[lane.write_at..][..lane.owed.min(STEP)];
            let Some(len) = unless_blocked(lane.stream.write(bytes))? else { break };
            lane.owed -= len;
            lane.write_at = (lane.write_at + len) % PERIOD;
        }
        Ok(lane.owed < before)
    }

    fn read(&mut self, index: usize, turns: &mut Vec<usize>) -> Result<bool> {
        let lane = &mut self.lanes[index];
        // A peer that keeps to the plan sends no more than a window.
        let most = (self.peer_turn * self.plan.window()).min(STEP);
        let len = match unless_blocked(lane.stream.read(&mut self.found[..most]))? {
            None => return Ok(false),
            Some(0) => return Err(closed_early()),
            Some(len) => len,
        };
        if self.plan.verify {
            self.wrong_bytes += differences(&self.found[..len], &self.bytes[lane.read_at..][..len]);
            lane.read_at = (lane.read_at + len) % PERIOD;
        }
        lane.received += len;
        turns.extend(std::iter::repeat_n(index, lane.received / self.peer_turn));
        lane.received %= self.peer_turn;
        Ok(true)
    }
}

impl Traffic for StreamTraffic {
    fn launch(&mut self, lane: usize) -> Result<()> {
        self.lanes[lane].owed += self.own_turn;
        self.write(lane).map(drop)
    }

    /// Streams have no queue to tell which is ready, so each call visits the next.
    fn collect(&mut self, turns: &mut Vec<usize>) -> Result<bool> {
        let lane = self.next_lane;
        self.next_lane = (lane + 1) % self.plan.active_lanes();
        Ok(self.write(lane)? | self.read(lane, turns)?)
    }

    fn wrong_bytes(&self) -> u64 {
        self.wrong_bytes
    }

    fn failures(&mut self) -> u64 {
        0
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}
