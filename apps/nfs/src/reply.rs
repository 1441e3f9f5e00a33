//! Spreads a reply over the chunks that its call offered (RFC 8166 §3.4.6, §3.5.3, §4.3).

use placewire::{Buffer, Span};

use crate::header::{Chunk, Header};
use crate::limits::CREDITS;
use crate::results;
use crate::rpc::Procedure;
use crate::xdr::{Malformed, Parsed, padding};

/// The Writes, and then the Send, that carry one reply.
pub(crate) struct Delivery {
    pub(crate) writes: Vec<(Buffer, Span)>,
    pub(crate) send: Vec<u8>,
}

/// Fails as a whole, so a client never gets part of a result. `inline` limits the Send.
pub(crate) fn deliver(
    call: Header,
    procedure: Procedure,
    reply: Vec<u8>,
    inline: usize,
) -> Parsed<Delivery> {
    let mut header = Header { credits: CREDITS as u32, long: false, ..call };
    let mut results = results::locate(procedure, &reply, header.writes.len())?.into_iter();
    let (mut rest, mut consumed) = (Buffer::from(reply), 0);
    let (mut reduced, mut writes) = (Vec::new(), Vec::new());
    for chunk in &mut header.writes {
        // A chunk of no segments asks for its result inline (RFC 8166 §4.3.2.3).
        let Some(result) = results.next().filter(|_| !chunk.is_empty()) else {
            leave_unused(chunk);
            continue;
        };
        reduced.extend_from_slice(&take_front(&mut rest, result.start - consumed));
        fill(chunk, take_front(&mut rest, result.len()), &mut writes)?;
        consumed = result.end + take_front(&mut rest, padding(result.len())).len();
    }
    if consumed > 0 {
        reduced.extend_from_slice(&rest);
        rest = reduced.into();
    }

    let header_len = header.to_bytes().len();
    header.long = header_len + rest.len() > inline;
    let send = if header.long {
        let chunk = header.reply.as_mut().filter(|_| header_len <= inline);
        let chunk = chunk.ok_or(Malformed("the reply fits neither inline nor a Reply chunk"))?;
        fill(chunk, rest, &mut writes)?;
        header.to_bytes()
    } else {
        header.reply.iter_mut().for_each(leave_unused);
        [&header.to_bytes(), &rest[..]].concat()
    };
    Ok(Delivery { writes, send })
}

/// Cuts each segment down to what it gets of `bytes`.
fn fill(chunk: &mut Chunk, mut bytes: Buffer, writes: &mut Vec<(Buffer, Span)>) -> Parsed<()> {
    for segment in chunk {
        segment.len = segment.len.min(bytes.len() as u64);
        if segment.len > 0 {
            writes.push((take_front(&mut bytes, segment.len as usize), *segment));
        }
    }
    if bytes.is_empty() { Ok(()) } else { Err(Malformed("a chunk is too small for the reply")) }
}

fn leave_unused(chunk: &mut Chunk) {
    chunk.iter_mut().for_each(|segment| segment.len = 0);
}

fn take_front(buffer: &mut Buffer, len: usize) -> Buffer {
    let rest = buffer.split_off(len);
    std::mem::replace(buffer, rest)
}
