//! The headers of ONC RPC messages (RFC 5531 §9).

use crate::xdr::{Malformed, Parsed, Reader, encode};

pub(crate) const NFS: u32 = 100_003;

const CALL: u32 = 0;
const REPLY: u32 = 1;
const MSG_ACCEPTED: u32 = 0;
const SUCCESS: u32 = 0;
const SYSTEM_ERR: u32 = 5;
const RPCSEC_GSS: u32 = 6;
const GSS_SERVICE_NONE: u32 = 1;

/// A call's header ends within this many bytes, since each of its two credentials has 400 at most.
pub(crate) const MAX_CALL_HEADER: usize = 24 + 2 * (8 + 400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Call,
    Reply,
}

/// The XID and the direction.
pub(crate) fn identify(message: &[u8]) -> Parsed<(u32, Direction)> {
    let mut reader = Reader::new(message);
    match (reader.word()?, reader.word()?) {
        (xid, CALL) => Ok((xid, Direction::Call)),
        (xid, REPLY) => Ok((xid, Direction::Reply)),
        _ => Err(Malformed("an RPC message is neither a call nor a reply")),
    }
}

/// What has to be known of a call to understand its reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Procedure {
    pub(crate) program: u32,
    pub(crate) version: u32,
    pub(crate) number: u32,
    /// GSS integrity or privacy wraps the results (RFC 8166 §8.2.2.3).
    pub(crate) wrapped: bool,
}

impl Procedure {
    pub(crate) fn of_call(xid: u32, call: &[u8]) -> Parsed<Self> {
        if identify(call)? != (xid, Direction::Call) {
            return Err(Malformed("it holds no RPC call with its own XID"));
        }
        let mut reader = Reader::new(call);
        reader.skip(12)?;
        let (program, version, number) = (reader.word()?, reader.word()?, reader.word()?);
        let (flavor, credential) = (reader.word()?, reader.opaque()?);
        // The service follows the version, the procedure and the sequence number (RFC 2203 §5).
        let service = call[credential].get(12..16);
        let wrapped = flavor == RPCSEC_GSS && service != Some(&GSS_SERVICE_NONE.to_be_bytes());
        skip_verifier(&mut reader)?;
        Ok(Self { program, version, number, wrapped })
    }

    /// NFS 3's SETATTR, and CREATE to LINK: carried out again, they have another outcome
    /// (RFC 1813 §4.5).
    pub(crate) fn is_non_idempotent(self) -> bool {
        (self.program, self.version) == (NFS, 3) && matches!(self.number, 2 | 8..=15)
    }
}

/// A reader at the results of a reply. `None` if the call was not carried out.
pub(crate) fn results(reply: &[u8]) -> Parsed<Option<Reader<'_>>> {
    let mut reader = Reader::new(reply);
    reader.skip(8)?;
    if reader.word()? != MSG_ACCEPTED {
        return Ok(None);
    }
    skip_verifier(&mut reader)?;
    Ok((reader.word()? == SUCCESS).then_some(reader))
}

fn skip_verifier(reader: &mut Reader) -> Parsed<()> {
    reader.skip(4)?;
    reader.opaque().map(drop)
}

/// The reply to a call that could not be delivered.
pub(crate) fn system_error(xid: u32) -> Vec<u8> {
    encode(&[xid, REPLY, MSG_ACCEPTED, 0, 0, SYSTEM_ERR])
}
