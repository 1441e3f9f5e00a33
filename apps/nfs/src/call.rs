//! Puts a call together from its inline bytes and its Read chunks (RFC 8166 §3.4.5, §3.5.3).

use std::collections::VecDeque;

use placewire::Span;

use crate::header::Header;
use crate::limits::MAX_MESSAGE;
use crate::xdr::{Malformed, Parsed, padding};

/// A stretch of an RPC call.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    Here(Vec<u8>),
    /// Still in the client's memory.
    Remote(Span),
}

impl Piece {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Here(bytes) => bytes.len() as u64,
            Self::Remote(span) => span.len,
        }
    }

    fn take_front(&mut self, len: u64) -> Self {
        match self {
            Self::Here(bytes) => Self::Here(bytes.drain(..len as usize).collect()),
            Self::Remote(span) => {
                let front = span.slice(0, len);
                *span = span.slice(len, span.len - len);
                Self::Remote(front)
            }
        }
    }
}

/// The pieces of the whole call, in order. None is empty, and they are within [`MAX_MESSAGE`].
pub(crate) fn lay_out(header: &Header, inline: &[u8]) -> Parsed<Vec<Piece>> {
    let remote = |&(_, segment): &(u32, Span)| Piece::Remote(segment);
    let mut chunks = header.reads.chunk_by(|one, next| one.0 == next.0).peekable();
    // What the other chunks were taken out of.
    let mut reduced: VecDeque<_> = match (header.long, chunks.next_if(|chunk| chunk[0].0 == 0)) {
        (false, None) => [Piece::Here(inline.to_vec())].into(),
        (true, Some(chunk)) if inline.is_empty() => chunk.iter().map(remote).collect(),
        _ => return Err(Malformed("the call must be either inline or in a position-zero chunk")),
    };
    let (mut pieces, mut len) = (Vec::new(), 0);
    for chunk in chunks {
        let position = u64::from(chunk[0].0);
        if position < len || position == 0 || !position.is_multiple_of(4) {
            return Err(Malformed("a Read chunk is out of order, overlaps or is not aligned"));
        }
        while len < position {
            let next =
                reduced.front_mut().ok_or(Malformed("a Read chunk is past the call's end"))?;
            let piece = next.take_front(next.len().min(position - len));
            reduced.pop_front_if(|rest| rest.len() == 0);
            len += piece.len();
            pieces.push(piece);
        }
        pieces.extend(chunk.iter().map(remote));
        len += chunk.iter().map(|(_, segment)| segment.len).sum::<u64>();
        let pad = padding(len as usize);
        pieces.push(Piece::Here(vec![0; pad]));
        len += pad as u64;
    }
    pieces.extend(reduced);
    pieces.retain(|piece| piece.len() > 0);
    if pieces.iter().map(Piece::len).sum::<u64>() > MAX_MESSAGE as u64 {
        return Err(Malformed("the call is longer than 2 MiB"));
    }
    Ok(pieces)
}
