//! The end that sends pings, and checks what comes back.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use placewire::{Access, Buffer, CompletionQueue, Endpoint, QueuePair, Span, Work, try_addresses};

use super::wire::{MESSAGE_LEN, advertise, handshake};
use crate::failure::{Failure, Result, with_reason};
use crate::output::{note, print};
use crate::stop::Stop;

struct Connection {
    pair: QueuePair,
    completions: CompletionQueue,
    peer: SocketAddr,
    timeout: Duration,
}

impl Connection {
    /// Names memory to the listener, and waits for its go-ahead.
    fn offer(&self, memory: Span) -> Result<()> {
        let Self { pair, completions, peer, timeout } = self;
        drop(pair.reclaim());
        pair.post_receive(0, Buffer::zeroed(MESSAGE_LEN))?;
        pair.post(Work::send(advertise(memory)).signalled(false))?;
        let Some(completion) = completions.wait(*timeout) else {
            return Err(Failure::new(format_args!("{peer} did not answer a ping in {timeout:?}")));
        };
        let closed = || Failure::new(format_args!("{peer} closed the connection during a ping"));
        completion.result().map_err(|_| pair.error().map_or_else(closed, Failure::new))
    }
}

/// A `count` of 0 goes on until a signal.
pub fn run(
    endpoint: &Endpoint,
    addresses: &[SocketAddr],
    count: usize,
    size: usize,
    timeout: Duration,
) -> Result<()> {
    let (domain, completions) = (endpoint.protection_domain(), endpoint.completion_queue(4)?);
    let source = domain.register(Buffer::zeroed(size), Access::REMOTE_READ)?;
    let sink = domain.register(Buffer::zeroed(size), Access::REMOTE_WRITE)?;
    let connected = try_addresses(addresses, |peer| {
        let pair = domain.queue_pair(&completions)?;
        pair.connect(peer, handshake()).map(|info| (pair, info, peer))
    });
    let (pair, info, peer) = connected.map_err(with_reason)?;
    let stop = Stop::on_signals()?;
    let crc = if info.crc { "on" } else { "off" };
    let framing = match info.transport.transport() {
        placewire::Transport::Sctp | placewire::Transport::Shm => String::new(),
        _ => format!(", MPA revision {}, CRC {crc}", info.mpa_revision),
    };
    note(format_args!("connected to {peer} over {}{framing}", info.transport));
    let connection = Connection { pair, completions, peer, timeout };
    let (mut done, mut total) = (0, Duration::ZERO);
    while (count == 0 || done < count) && !stop.is_requested() {
        let sent = text(done, size);
        source.write_at(0, &sent);
        let mut echoed: Vec<u8> = sent.iter().map(|byte| !byte).collect();
        sink.write_at(0, &echoed);
        let start = Instant::now();
        connection.offer(source.span())?;
        connection.offer(sink.span())?;
        let elapsed = start.elapsed();
        sink.read_at(0, &mut echoed);
        (done, total) = (done + 1, total + elapsed);
        if let Some(at) = sent.iter().zip(&echoed).position(|(sent, echoed)| sent != echoed) {
            let cause = format_args!("ping {done} came back from {peer} wrong, from byte {at} on");
            return Err(Failure::new(cause));
        }
        print(format_args!("{size} bytes from {peer}: ping {done}, {:.1} µs", micros(elapsed)))?;
    }
    for path in connection.pair.info().iter().flat_map(|info| &info.paths) {
        note(format_args!("path {path}"));
    }
    let (mean, plural) = (micros(total) / done.max(1) as f64, if done == 1 { "" } else { "s" });
    print(format_args!("{done} ping{plural} came back intact, in {mean:.1} µs on average"))
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// A C string that fills `size` bytes, since an `rping` server echoes only up to the first zero.
/// The letters repeat after a prime number of them, and shift with each ping.
fn text(ping: usize, size: usize) -> Vec<u8> {
    let letters = (b'A'..=b'y').take(53).cycle().skip(ping % 53);
    format!("rdma-ping-{ping}: ").bytes().chain(letters).take(size - 1).chain([0]).collect()
}
