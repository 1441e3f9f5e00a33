//! The private data with which perf's connections start. Numbers are big-endian.

use placewire::Span;

use super::memory::Spans;
use super::plan::{Op, Plan};

/// Opens each request and acceptance. The last byte is the version.
const MAGIC: [u8; 8] = *b"pw-perf1";

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    /// Starts a test. This connection controls it.
    Open(Plan),
    /// Adds a lane to the test that has this token.
    Join { token: u64, lane: usize, spans: Spans },
}

/// The listener's answer to [`Request::Open`].
#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    Rdma { token: u64, spans: Spans },
    Stream { port: u16 },
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Option<Self> {
        bytes.strip_prefix(&MAGIC).map(Self)
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn count(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(self.bytes()?) as usize)
    }

    fn word(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn spans(&mut self) -> Option<Spans> {
        let mut span = || Span::from_bytes(&self.bytes::<20>()?).ok();
        Some(Spans { source: span()?, sink: span()? })
    }
}

fn count(value: usize) -> [u8; 4] {
    (value as u32).to_be_bytes()
}

fn spans_bytes(spans: &Spans) -> Vec<u8> {
    [spans.source.to_bytes(), spans.sink.to_bytes()].concat()
}

impl Request {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Open(plan) => {
                let kind = [b'O', plan.op as u8, plan.latency.into(), plan.verify.into()];
                let counts = [plan.size, plan.depth, plan.connections].map(count).concat();
                [&MAGIC[..], &kind, &counts, &plan.seed.to_be_bytes()].concat()
            }
            Self::Join { token, lane, spans } => {
                [&MAGIC[..], b"J", &token.to_be_bytes(), &count(*lane), &spans_bytes(spans)]
                    .concat()
            }
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes)?;
        match &reader.bytes()? {
            b"O" => {
                let [op, latency, verify] = reader.bytes()?;
                Some(Self::Open(Plan {
                    op: *Op::ALL.get(usize::from(op))?,
                    latency: latency != 0,
                    verify: verify != 0,
                    size: reader.count()?,
                    depth: reader.count()?,
                    connections: reader.count()?,
                    seed: reader.word()?,
                }))
            }
            b"J" => Some(Self::Join {
                token: reader.word()?,
                lane: reader.count()?,
                spans: reader.spans()?,
            }),
            _ => None,
        }
    }
}

impl Reply {
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Rdma { token, spans } => {
                [&MAGIC[..], b"R", &token.to_be_bytes(), &spans_bytes(spans)].concat()
            }
            Self::Stream { port } => [&MAGIC[..], b"S", &port.to_be_bytes()].concat(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes)?;
        match &reader.bytes()? {
            b"R" => Some(Self::Rdma { token: reader.word()?, spans: reader.spans()? }),
            b"S" => Some(Self::Stream { port: u16::from_be_bytes(reader.bytes()?) }),
            _ => None,
        }
    }
}
