//! Prints the latency of one AF_XDP connection among 10,000 idle ones, beside that of a lone one.
//!
//! As root: `cargo run --release -p placewire-tests --example many-connections`
//!
//! The two take turns, and one thread polls both ends, so a figure is the time of both together.

#[path = "../tests/common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use lab::{Link, Pair};
use placewire::{Buffer, Endpoint, MemoryRegion, Transport, Work};

use crate::common::{End, Side};

const IDLE: usize = 10_000;
const TURNS: usize = 21;
const READS_IN_A_TURN: usize = 10_000;

struct Network {
    /// The first is the active one. The others only exchange keep-alives.
    connections: Vec<(End, End)>,
    region: MemoryRegion,
    times: Vec<Duration>,
}

impl Network {
    fn new(idle: usize) -> Self {
        let net = Pair::new(Link::default());
        let settings = || Endpoint::builder().transport(Transport::Xdp);
        let (a, b) = (Side::with(&net.a, settings()), Side::with(&net.b, settings()));
        let (listener, region) = (b.listen(net.b.v4), b.share(Buffer::zeroed(64)));
        let connections = a.connect_many(&b, &listener, 1 + idle);
        Self { connections, region, times: Vec::new() }
    }

    /// Returns the median of this turn.
    fn take_turn(&mut self) -> Duration {
        let ((near, far), mut buffer) = (&self.connections[0], Buffer::zeroed(64));
        let first = self.times.len();
        for _ in 0..READS_IN_A_TURN {
            let start = Instant::now();
            near.post(Work::read(buffer, self.region.span())).unwrap();
            let completion = loop {
                far.completions.poll();
                if let Some(completion) = near.completions.poll() {
                    break completion;
                }
            };
            self.times.push(start.elapsed());
            completion.result().unwrap();
            buffer = completion.into_buffers().next().unwrap();
        }
        percentile(&mut self.times[first..], 50)
    }
}

fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    *times.select_nth_unstable(times.len() * percent / 100).1
}

fn main() {
    let (mut lone, mut crowded) = (Network::new(0), Network::new(IDLE));
    let turn = |_| crowded.take_turn().div_duration_f64(lone.take_turn());
    let mut ratios = Vec::from_iter((0..TURNS).map(turn));
    ratios.sort_by(f64::total_cmp);
    for (idle, network) in [(0, &mut lone), (IDLE, &mut crowded)] {
        let [p50, p99] = [50, 99].map(|percent| percentile(&mut network.times, percent));
        println!("64-byte Read beside {idle} idle connections: median {p50:.2?}, 99% {p99:.2?}");
    }
    let (least, median, greatest) = (ratios[0], ratios[TURNS / 2], ratios[TURNS - 1]);
    println!("ratio of medians: {median:.2} ({least:.2} to {greatest:.2} over {TURNS} turns)");
}
