//! The RPC-over-RDMA transport header (RFC 8166 §4).

use placewire::Span;

use crate::limits::{CREDITS, MAX_SEGMENTS, MAX_WRITE_CHUNKS};
use crate::xdr::{Malformed, Parsed, Reader, encode};

const VERSION: u32 = 1;
const RDMA_MSG: u32 = 0;
const RDMA_NOMSG: u32 = 1;
const RDMA_DONE: u32 = 3;
const RDMA_ERROR: u32 = 4;
const ERR_VERS: u32 = 1;
const ERR_CHUNK: u32 = 2;

/// The length of a header with no chunk.
pub(crate) const SHORTEST: usize = 28;

pub(crate) type Chunk = Vec<Span>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) xid: u32,
    pub(crate) credits: u32,
    /// RDMA_NOMSG: the RPC message is in a chunk.
    pub(crate) long: bool,
    /// Each segment, after its position.
    pub(crate) reads: Vec<(u32, Span)>,
    pub(crate) writes: Vec<Chunk>,
    pub(crate) reply: Option<Chunk>,
}

/// What a Send from the client holds.
pub(crate) enum Message<'a> {
    Rpc(Header, &'a [u8]),
    /// The client refuses the callback with this XID.
    Error(u32),
    /// To be dropped in silence (RFC 8166 §4.5, §4.6.2).
    Void,
    Refused(Refusal),
}

/// Why a call gets RDMA_ERROR (RFC 8166 §4.5).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) xid: u32,
    version: u32,
    pub(crate) why: Malformed,
}

impl Refusal {
    pub(crate) fn new(xid: u32, why: Malformed) -> Self {
        Self { xid, version: VERSION, why }
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let error = match self.version {
            VERSION => &[ERR_CHUNK][..],
            _ => &[ERR_VERS, VERSION, VERSION],
        };
        encode(&[&[self.xid, self.version, CREDITS as u32, RDMA_ERROR], error].concat())
    }
}

impl<'a> Message<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Self {
        let mut reader = Reader::new(bytes);
        let [Ok(xid), Ok(version), Ok(credits), Ok(procedure)] = [(); 4].map(|()| reader.word())
        else {
            return Self::Void;
        };
        let refuse = |why| Self::Refused(Refusal { xid, version, why });
        match (version, procedure) {
            (VERSION, RDMA_ERROR) if reader.word().is_ok() => Self::Error(xid),
            (_, RDMA_ERROR) | (VERSION, RDMA_DONE) => Self::Void,
            _ if bytes.len() < SHORTEST => Self::Void,
            (VERSION, RDMA_MSG | RDMA_NOMSG) => {
                let long = procedure == RDMA_NOMSG;
                let mut header = Header { xid, credits, long, ..Header::default() };
                match header.parse_lists(&mut reader) {
                    Ok(()) => Self::Rpc(header, reader.rest()),
                    Err(why) => refuse(why),
                }
            }
            (VERSION, _) => refuse(Malformed("its procedure is unknown or retired")),
            _ => refuse(Malformed("its RPC-over-RDMA version is not 1")),
        }
    }
}

impl Header {
    fn parse_lists(&mut self, reader: &mut Reader) -> Parsed<()> {
        let mut segments = 0;
        let mut segment = |reader: &mut Reader| {
            segments += 1;
            if segments > MAX_SEGMENTS {
                return Err(Malformed("it has more than 64 segments"));
            }
            let (stag, len, offset) = (reader.word()?, reader.word()?.into(), reader.hyper()?);
            offset.checked_add(len).ok_or(Malformed("a segment wraps past 2^64"))?;
            Ok(Span { stag, offset, len })
        };
        while reader.flag()? {
            self.reads.push((reader.word()?, segment(reader)?));
        }
        let mut chunk = |reader: &mut Reader| -> Parsed<Chunk> {
            (0..reader.word()?).map(|_| segment(reader)).collect()
        };
        while reader.flag()? {
            if self.writes.len() == MAX_WRITE_CHUNKS {
                return Err(Malformed("it has more than 16 Write chunks"));
            }
            self.writes.push(chunk(reader)?);
        }
        self.reply = reader.flag()?.then(|| chunk(reader)).transpose()?;
        Ok(())
    }

    /// Without the Read list, which is empty in all that the gateway sends.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let procedure = if self.long { RDMA_NOMSG } else { RDMA_MSG };
        let mut words = vec![self.xid, VERSION, self.credits, procedure, 0];
        let put = |words: &mut Vec<u32>, chunk: &Chunk| {
            words.extend([1, chunk.len() as u32]);
            for &Span { stag, offset, len } in chunk {
                words.extend([stag, len as u32, (offset >> 32) as u32, offset as u32]);
            }
        };
        self.writes.iter().for_each(|chunk| put(&mut words, chunk));
        words.push(0);
        match &self.reply {
            Some(chunk) => put(&mut words, chunk),
            None => words.push(0),
        }
        encode(&words)
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &Span> {
        let reads = self.reads.iter().map(|(_, segment)| segment);
        reads.chain(self.writes.iter().chain(&self.reply).flatten())
    }

    /// The STag that the reply may invalidate. Of several, one may serve other calls too
    /// (RFC 8797 §4.1): Linux ends each odd Write chunk with the same few bytes of padding.
    pub(crate) fn sole_stag(&self) -> Option<u32> {
        let stag = self.segments().next()?.stag;
        self.segments().all(|segment| segment.stag == stag).then_some(stag)
    }
}
