//! The protocol alone, over memory: the CRC, framing and placement.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use placewire::internals::{self, Loopback, LoopbackSettings};
use placewire::{Access, Buffer, Span, Work};

/// TCP payloads at MTU 1500 and 9000.
const SEGMENT_SIZES: [usize; 2] = [1448, 8948];
const BULK: usize = 64 * 1024;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    crc(&mut criterion);
    framing(&mut criterion);
    placement(&mut criterion);
    criterion.final_summary();
}

fn crc(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("crc");
    for len in [64, SEGMENT_SIZES[0], SEGMENT_SIZES[1], BULK] {
        let bytes = pattern(len);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter(|| internals::crc(black_box(&bytes)));
        });
    }
}

/// From posting a Write to its FPDUs and its completion.
fn framing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("framing");
    for (name, settings, size) in cases() {
        let Connected { mut sender, target, .. } = Connected::new(settings, size);
        let mut source = Some(Buffer::from(pattern(size)));
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::new(name, size), |bencher| {
            bencher.iter(|| {
                sender.post(Work::write(source.take().unwrap(), target)).unwrap();
                source = sender.poll().unwrap().into_buffers().next();
                assert!(sender.take_output(|fpdus| black_box(fpdus).len()) > size);
            });
        });
    }
}

/// From a Write's FPDUs to registered memory, with one copy before that as into a receive ring.
fn placement(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("placement");
    for (name, settings, size) in cases() {
        let Connected { mut sender, mut receiver, target } = Connected::new(settings, size);
        // A Write has no sequence number, so the same one can arrive again and again.
        sender.post(Work::write(Buffer::from(pattern(size)), target)).unwrap();
        let fpdus = sender.take_output(<[u8]>::to_vec);
        receiver.feed(&fpdus);
        assert!(receiver.memory(target) == pattern(size), "the Write was not placed");
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(BenchmarkId::new(name, size), |bencher| {
            bencher.iter(|| receiver.feed(black_box(&fpdus)));
        });
        assert!(receiver.error().is_none(), "{:?}", receiver.error());
    }
}

/// A name, the settings of both ends, and the size of each Write.
fn cases() -> [(&'static str, LoopbackSettings, usize); 4] {
    let [standard, jumbo] =
        SEGMENT_SIZES.map(|segment_size| LoopbackSettings { segment_size, ..<_>::default() });
    [
        ("mtu-1500", standard, 64),
        ("mtu-1500", standard, BULK),
        ("mtu-9000", jumbo, BULK),
        ("no-crc", LoopbackSettings { crc: false, ..standard }, BULK),
    ]
}

struct Connected {
    sender: Loopback,
    receiver: Loopback,
    /// Open to the sender's Writes.
    target: Span,
}

impl Connected {
    fn new(settings: LoopbackSettings, size: usize) -> Self {
        let mut sender = Loopback::new(LoopbackSettings { initiator: true, ..settings }).unwrap();
        let mut receiver = Loopback::new(settings).unwrap();
        let pass = |from: &mut Loopback, to: &mut Loopback| {
            from.take_output(|bytes| {
                to.feed(bytes);
                bytes.len()
            })
        };
        while pass(&mut sender, &mut receiver) + pass(&mut receiver, &mut sender) > 0 {}
        let target = receiver.register(Buffer::zeroed(size), Access::REMOTE_WRITE);
        Self { sender, receiver, target }
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}
